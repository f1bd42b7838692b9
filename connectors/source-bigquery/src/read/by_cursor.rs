//! Incremental reads: a BigQuery table as a source for the shared cursor driver.
//!
//! The [`mark`] and the rows come from one snapshot, so every row that the mark covers is in the read.
//! BigQuery does not show open transactions, so only the lookback protects against a row that commits late.
//! Every scan is billed, so a table is skipped if its metadata shows no change.

use chrono::{DateTime, Utc};
use tidemark_protocol::cursor::{Cursor, Delivery, Observation, Ranges};
use tidemark_protocol::{Error, Result, StreamWriter};
use tidemark_table::CursorKind;
use tidemark_table::basis::Basis;
use tidemark_table::cursor::lookback::lookback_for;
use tidemark_table::cursor::{
    self, CursorDefinition, CursorScan, CursorSource, CursorState, Highest, Mark, Pass, TableReview,
    TrackedBatch, Writers,
};

use super::condition::{self, CursorColumn};
use super::cursor_state::{BigQueryCursorState, CursorExtra, Progress};
use super::layout::Layout;
use super::scan::Scan;
use super::snapshot::Snapshot;
use super::unchanged::LastRead;
use super::{ReadContext, StreamState, mark, table_changes};
use crate::storage::ReadError;

pub(super) async fn read(
    context: &ReadContext<'_>,
    stream: &mut StreamWriter<StreamState>,
) -> Result<(), ReadError> {
    let column = cursor_column(context, stream)?;
    let id = &context.common.id;
    let definition = CursorDefinition {
        cursor: column.name(),
        kind: column.kind,
        filter: context.options.filter.clone(),
        period: context.period.clone().map(|(period, _)| period),
    };
    let state = match stream.state()? {
        Some(StreamState::Cursor(saved)) => saved.resume(definition, id),
        Some(StreamState::Inherited(inherited)) => {
            let name = match column.indexes[..] {
                [only] => Some(context.common.columns[only].name.as_str()),
                _ => None,
            };
            let mut now = None;
            if column.kind.is_time() {
                now = Some(mark::wall_clock(Utc::now(), mark::zone(context, &column)?));
            }
            CursorState::inherit(definition, &inherited, name, now, id)?
        }
        _ => CursorState::new(definition),
    };
    let basis = table_changes::current_basis(context, stream.configured())?;
    let mut table = CursorTable {
        context,
        column,
        basis,
        opened: None,
    };
    cursor::read(&mut table, state, &context.settings, stream).await
}

struct CursorTable<'a> {
    context: &'a ReadContext<'a>,
    column: CursorColumn,
    /// The table's current identity, key and columns.
    basis: Basis,
    /// Set by `find_mark` when there are rows to read.
    opened: Option<OpenedRows<'a>>,
}

/// The rows that may be new, in the snapshot from which the mark was taken.
struct OpenedRows<'a> {
    snapshot: Snapshot<'a>,
    time: DateTime<Utc>,
    start: Progress,
}

impl<'a> CursorTable<'a> {
    fn layout(&self, state: &BigQueryCursorState, tracked: Ranges) -> Layout {
        let added = state.extra.basis.iter().flat_map(Basis::added_columns);
        Layout::new(
            self.context,
            &self.context.selected,
            Some((&self.column, tracked)),
        )
        .with_added(added)
    }

    /// The cursor ranges that are still to be read. Begins a delivery on a copy of the bookmark to learn
    /// them.
    fn pending_ranges(&self, state: &BigQueryCursorState) -> Ranges {
        let settings = &self.context.settings;
        let lookback = lookback_for(settings.lookback, true, self.column.kind);
        let mut bookmark = state.bookmark.clone();
        let delivery = bookmark.begin(&settings.window.ranges(), lookback, Observation::default());
        delivery.pending().clone()
    }

    fn opened(&mut self) -> Result<&mut OpenedRows<'a>> {
        self.opened
            .as_mut()
            .ok_or_else(|| Error::system("Rows were asked for before the mark"))
    }

    fn start(&self, layout: Layout, from: Progress) -> Result<CursorPass<'a>, ReadError> {
        Ok(CursorPass {
            context: self.context,
            scan: Scan::start(self.context.source, layout, from.resume_point)?,
            columns: from.columns,
            read: from.read,
        })
    }
}

impl<'a> CursorSource for CursorTable<'a> {
    type Extra = CursorExtra;
    type StreamState = StreamState;
    type Error = ReadError;
    type Scan = CursorPass<'a>;

    async fn review(&mut self, state: &mut BigQueryCursorState) -> Result<TableReview, ReadError> {
        let saved = state.extra.basis.as_ref();
        let delivered = state.bookmark.delivered();
        let comparison =
            table_changes::compare(self.context, &self.column, &mut self.basis, saved, delivered).await?;
        if saved.is_some_and(|saved| !self.basis.added_columns().eq(saved.added_columns())) {
            // The check for values in new columns covered only the delivered ranges. The rows that the
            // bookmark remembers lie outside them and may have such values too, so the table must not be
            // skipped.
            state.extra.last_read = None;
        }
        state.extra.basis = Some(self.basis.clone());
        Ok(TableReview {
            comparison,
            key: self.basis.key.clone(),
            is_confirmed: false,
        })
    }

    async fn find_mark(&mut self, state: &mut BigQueryCursorState) -> Result<Option<Mark>, ReadError> {
        let context = self.context;
        let column = &self.column;
        let pending = self.pending_ranges(state);
        let last_read = state.extra.last_read.as_ref();
        if pending.is_empty() || last_read.is_some_and(|last| last.is_current(context, &pending)) {
            log::info!(
                "Stream {} is unchanged since its last read, so it has 0 bytes billed.",
                context.common.id
            );
            return Ok(None);
        }
        let time = context.source.rest.clock().snapshot().await;
        let partitions = match last_read {
            Some(last) => last.written_partitions(context, column, &pending).await,
            None => None,
        };
        let full_layout = self.layout(state, Ranges::default());
        let rows = condition::all([column.within(&pending), partitions]);
        let mut snapshot = Snapshot::new(context, Some(time), &full_layout, rows);
        // Open the session for the rows before paying for the probe. Opening is free, and it shows whether
        // the read would exceed `maximum_bytes_billed`.
        let resume_point = snapshot.open(&full_layout, None).await?;
        let probe = mark::probe(context, column, &mut snapshot, time).await?;
        // A numeric or text bookmark stays below the highest rows, so some row should be at or above it. If
        // none is, the numbering has restarted.
        if !column.kind.is_time() && !probe.has_cursors && state.bookmark.settled().is_some() {
            snapshot.discard().await;
            return Ok(Some(Mark {
                value: None,
                highest: Highest::BelowBookmark,
            }));
        }
        let is_repeat = last_read.is_some_and(|last| last.covers(&pending));
        let mark_after_window = match context.settings.window.end() {
            Some(end) if is_repeat => mark::after_window(context, column, end, time).await?,
            _ => None,
        };
        let read = LastRead::new(&context.table, time, pending);
        if !probe.has_rows && mark_after_window.is_none() {
            snapshot.discard().await;
            state.extra.last_read = Some(read);
            return Ok(None);
        }
        let start = Progress {
            columns: full_layout.signature(),
            read,
            resume_point,
        };
        self.opened = Some(OpenedRows {
            snapshot,
            time,
            start,
        });
        let value = probe
            .mark
            .max(mark_after_window)
            .max(state.bookmark.settled().cloned());
        Ok(Some(Mark {
            value,
            highest: Highest::Unknown,
        }))
    }

    async fn observe(
        &mut self,
        _: &mut BigQueryCursorState,
        mark: Option<Cursor>,
    ) -> Result<Writers, ReadError> {
        let seen = Observation {
            mark,
            horizon: cursor::horizon(self.column.kind, self.opened()?.time),
            ..Observation::default()
        };
        Ok(Writers {
            seen,
            are_hidden: true,
        })
    }

    async fn scan(
        &mut self,
        state: &BigQueryCursorState,
        pass: Pass<'_>,
        _: &StreamWriter<StreamState>,
    ) -> Result<CursorPass<'a>, ReadError> {
        let mut from = self.opened()?.start.clone();
        let layout = match pass {
            Pass::Deliver(delivery) => self.layout(state, delivery.tracked()),
            Pass::Survey(ranges) => {
                let layout = self.layout(state, ranges.clone());
                let narrower = self.column.within(ranges);
                from.resume_point = self.opened()?.snapshot.open(&layout, narrower).await?;
                layout
            }
        };
        self.start(layout, from)
    }

    async fn resume(
        &mut self,
        state: &BigQueryCursorState,
        delivery: &Delivery,
        from: Progress,
    ) -> Result<Option<CursorPass<'a>>, ReadError> {
        let layout = self.layout(state, delivery.tracked());
        if !self.context.allowed.saved_read || from.columns != layout.signature() {
            return Ok(None);
        }
        self.start(layout, from).map(Some)
    }

    async fn finish(
        &mut self,
        state: &mut BigQueryCursorState,
        pass: &CursorPass<'a>,
        _: &StreamWriter<StreamState>,
    ) -> Result<(), ReadError> {
        state.extra.last_read = Some(pass.read.clone());
        Ok(())
    }
}

/// A running scan that also records which partitions hold its tracked rows.
struct CursorPass<'a> {
    context: &'a ReadContext<'a>,
    scan: Scan,
    columns: String,
    read: LastRead,
}

impl CursorScan for CursorPass<'_> {
    type ResumePoint = Progress;
    type Error = ReadError;

    async fn next(&mut self) -> Result<Option<TrackedBatch>, ReadError> {
        let Some(rows) = self.scan.next().await? else {
            return Ok(None);
        };
        for value in &rows.partitions {
            self.read.remember(&self.context.table, value);
        }
        Ok(Some(rows.records))
    }

    fn checkpoint(&mut self, _: bool) -> Option<Progress> {
        if !self.scan.is_checkpoint_due() {
            return None;
        }
        Some(Progress {
            columns: self.columns.clone(),
            read: self.read.clone(),
            resume_point: self.scan.resume_point.clone(),
        })
    }

    async fn close(self) {
        self.scan.finish(self.context.source).await;
    }
}

/// Resolves and checks the stream's cursor column, and logs the limits that apply to it.
fn cursor_column(context: &ReadContext<'_>, stream: &StreamWriter<StreamState>) -> Result<CursorColumn> {
    let ReadContext {
        table,
        common,
        options,
        ..
    } = context;
    let source_column = common.cursor_column(stream.configured())?;
    let (name, id) = (&source_column.name, &common.id);
    let kind = source_column.cursor.ok_or_else(|| {
        Error::config(format!(
            "column `{name}` cannot be a cursor. Pick a date, timestamp, integer or numeric column, or text \
             with no collation."
        ))
    })?;
    let column = CursorColumn::new(table, source_column, common.fallback_column(options, kind)?, kind);
    source_column.require_dates_for(&context.settings.window)?;
    if column.kind.is_time() {
        mark::warn_of_nulls(context, &column);
        if context.settings.lookback.is_none() {
            log::info!(
                "Stream {id}: BigQuery shows no open transactions, so each run looks back 15 minutes. Set \
                 `lookback` if a row can arrive later than that behind the newest."
            );
        }
    } else {
        let order = if column.kind == CursorKind::Text {
            ", by its bytes,"
        } else {
            ""
        };
        log::warn!(
            "Stream {id}: BigQuery shows no open transactions, and `lookback` applies only to dates. So a \
             row that arrives after many with a higher `{name}`{order} is missed. Use a timestamp cursor if \
             there is one."
        );
    }
    Ok(column)
}
