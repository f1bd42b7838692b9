//! A BigQuery table as the cursor driver reads it.
//!
//! The mark and the rows come from one snapshot. BigQuery shows no open transactions, so the lookback alone guards
//! against a row that commits late. Every scan is billed, so a table that its metadata shows unchanged is not read.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidemark_protocol::cursor::{Cursor, Delivery, Observation, Ranges};
use tidemark_protocol::{Error, Result, StreamWriter};
use tidemark_table::CursorKind;
use tidemark_table::basis::Basis;
use tidemark_table::cursor::lookback::lookback_for;
use tidemark_table::cursor::{
    self, CursorDefinition, CursorScan, CursorSource, CursorState, ExtraState, Highest, Mark, Pass,
    TableReview, TrackedBatch, Writers,
};

use super::condition::{self, CursorColumn};
use super::layout::Layout;
use super::scan::{ResumePoint, Scan};
use super::snapshot::Snapshot;
use super::unchanged::LastRead;
use super::{Reading, State, mark, past};
use crate::storage::Fault;

pub(crate) type BigQueryCursorState = CursorState<CursorExtra>;

/// What is saved beside the bookmark.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct CursorExtra {
    #[serde(skip_serializing_if = "Option::is_none")]
    basis: Option<Basis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_read: Option<LastRead>,
}

impl ExtraState for CursorExtra {
    type ResumePoint = Progress;
    type Unfinished = Unfinished;

    fn forget_deliveries(&mut self) {
        self.last_read = None;
    }
}

/// How far a delivery has come.
#[derive(Clone)]
pub(crate) struct Progress {
    /// The signature of the layout that the read began with.
    columns: String,
    read: LastRead,
    rest: ResumePoint,
}

/// A delivery and its [`Progress`], as state has them.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Unfinished {
    columns: String,
    read: LastRead,
    delivery: Delivery,
    #[serde(rename = "remainder")]
    rest: ResumePoint,
}

impl From<(Delivery, Progress)> for Unfinished {
    fn from((delivery, Progress { columns, read, rest }): (Delivery, Progress)) -> Self {
        Self {
            columns,
            read,
            delivery,
            rest,
        }
    }
}

impl From<Unfinished> for (Delivery, Progress) {
    fn from(
        Unfinished {
            columns,
            read,
            delivery,
            rest,
        }: Unfinished,
    ) -> Self {
        (delivery, Progress { columns, read, rest })
    }
}

pub(super) async fn read(reading: &Reading<'_>, stream: &mut StreamWriter<State>) -> Result<(), Fault> {
    let column = cursor_column(reading, stream)?;
    let id = &reading.common.id;
    let definition = CursorDefinition {
        cursor: column.name(),
        kind: column.kind,
        filter: reading.options.filter.clone(),
    };
    let state = match stream.state()? {
        Some(State::Cursor(saved)) => saved.resume(definition, id),
        Some(State::Inherited(inherited)) => {
            let name = match column.places[..] {
                [only] => Some(reading.common.columns[only].name.as_str()),
                _ => None,
            };
            let mut now = None;
            if column.kind.is_time() {
                now = Some(mark::present(Utc::now(), mark::zone(reading, &column)?));
            }
            CursorState::inherit(definition, &inherited, name, now, id)?
        }
        _ => CursorState::new(definition),
    };
    let basis = past::present_basis(reading, stream.configured())?;
    let mut table = CursorTable {
        reading,
        column,
        basis,
        opened: None,
    };
    cursor::read(&mut table, state, reading.settings, stream).await
}

struct CursorTable<'a> {
    reading: &'a Reading<'a>,
    column: CursorColumn,
    /// The table as it is now.
    basis: Basis,
    /// Set once the mark is found.
    opened: Option<OpenedRows<'a>>,
}

/// The rows that may be new, at the moment at which the mark was found.
struct OpenedRows<'a> {
    snapshot: Snapshot<'a>,
    time: DateTime<Utc>,
    start: Progress,
}

impl<'a> CursorTable<'a> {
    fn layout(&self, state: &BigQueryCursorState, tracked: Ranges) -> Layout {
        let added = state.extra.basis.iter().flat_map(Basis::added_columns);
        Layout::new(
            self.reading,
            &self.reading.selected,
            Some((&self.column, tracked)),
        )
        .with_added(added)
    }

    fn opened(&mut self) -> Result<&mut OpenedRows<'a>> {
        self.opened
            .as_mut()
            .ok_or_else(|| Error::system("Rows were asked for before the mark"))
    }

    fn start(&self, layout: Layout, from: Progress) -> Result<CursorPass<'a>, Fault> {
        let Progress { columns, read, rest } = from;
        let scan = Scan::start(self.reading.source, layout, rest)?;
        Ok(CursorPass {
            reading: self.reading,
            scan,
            columns,
            read,
        })
    }
}

impl<'a> CursorSource for CursorTable<'a> {
    type Extra = CursorExtra;
    type StreamState = State;
    type Error = Fault;
    type Scan = CursorPass<'a>;

    async fn review(&mut self, state: &mut BigQueryCursorState) -> Result<TableReview, Fault> {
        let (saved, delivered) = (state.extra.basis.as_ref(), state.bookmark.delivered());
        let comparison = past::compare(self.reading, &self.column, &mut self.basis, saved, delivered).await?;
        if saved.is_some_and(|saved| !self.basis.added_columns().eq(saved.added_columns())) {
            // The remembered rows lie outside the delivered ranges, and may have values in a new column too.
            state.extra.last_read = None;
        }
        state.extra.basis = Some(self.basis.clone());
        Ok(TableReview {
            comparison,
            key: self.basis.key.clone(),
            is_confirmed: false,
        })
    }

    async fn find_mark(&mut self, state: &mut BigQueryCursorState) -> Result<Option<Mark>, Fault> {
        let (reading, column) = (self.reading, &self.column);
        let window = &reading.settings.window;
        let lookback = lookback_for(reading.settings.lookback, true, column.kind);
        let trial = state
            .bookmark
            .clone()
            .begin(&window.ranges(), lookback, Observation::default());
        let pending = trial.pending().clone();
        let last_read = state.extra.last_read.as_ref();
        if pending.is_empty() || last_read.is_some_and(|last| last.still_holds(reading, &pending)) {
            log::info!(
                "Stream {} is unchanged since its last read, so it has 0 bytes billed.",
                reading.common.id
            );
            return Ok(None);
        }
        let time = reading.source.rest.clock().snapshot().await;
        let partitions = match last_read {
            Some(last) => last.written_partitions(reading, column, &pending).await,
            None => None,
        };
        let widest = self.layout(state, Ranges::default());
        let rows = condition::all([column.within(&pending), partitions]);
        let mut snapshot = Snapshot::new(reading, Some(time), &widest, rows);
        // Opened first, because a session costs nothing until it is read, and may be over the cap.
        let rest = snapshot.open(&widest, None).await?;
        let probe = mark::probe(reading, column, &mut snapshot, time).await?;
        // The bookmark of a number or a text stays below the highest rows, so some row is always at or above it.
        if !column.kind.is_time() && !probe.has_cursors && state.bookmark.settled().is_some() {
            snapshot.discard().await;
            return Ok(Some(Mark {
                value: None,
                highest: Highest::BelowBookmark,
            }));
        }
        let is_repeat = last_read.is_some_and(|last| last.covers(&pending));
        let later = match window.end() {
            Some(end) if is_repeat => mark::past(reading, column, end, time).await?,
            _ => None,
        };
        let read = LastRead::new(&reading.table, time, pending);
        if !probe.has_rows && later.is_none() {
            snapshot.discard().await;
            state.extra.last_read = Some(read);
            return Ok(None);
        }
        let start = Progress {
            columns: widest.signature(),
            read,
            rest,
        };
        self.opened = Some(OpenedRows {
            snapshot,
            time,
            start,
        });
        let value = probe.mark.max(later).max(state.bookmark.settled().cloned());
        Ok(Some(Mark {
            value,
            highest: Highest::Unknown,
        }))
    }

    async fn observe(&mut self, _: &mut BigQueryCursorState, mark: Option<Cursor>) -> Result<Writers, Fault> {
        let mut seen = Observation::default();
        seen.mark = mark;
        seen.horizon = cursor::horizon(self.column.kind, self.opened()?.time);
        Ok(Writers {
            seen,
            are_hidden: true,
        })
    }

    async fn scan(
        &mut self,
        state: &BigQueryCursorState,
        pass: Pass<'_>,
        _: &StreamWriter<State>,
    ) -> Result<CursorPass<'a>, Fault> {
        let mut from = self.opened()?.start.clone();
        let layout = match pass {
            Pass::Deliver(delivery) => self.layout(state, delivery.tracked()),
            Pass::Survey(ranges) => {
                let layout = self.layout(state, ranges.clone());
                let narrower = self.column.within(ranges);
                from.rest = self.opened()?.snapshot.open(&layout, narrower).await?;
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
    ) -> Result<Option<CursorPass<'a>>, Fault> {
        let layout = self.layout(state, delivery.tracked());
        if !self.reading.means.saved_read || from.columns != layout.signature() {
            return Ok(None);
        }
        self.start(layout, from).map(Some)
    }

    async fn finish(
        &mut self,
        state: &mut BigQueryCursorState,
        pass: &CursorPass<'a>,
        _: &StreamWriter<State>,
    ) -> Result<(), Fault> {
        state.extra.last_read = Some(pass.read.clone());
        Ok(())
    }
}

/// A running scan, which also notes the partitions that its tracked rows lie in.
struct CursorPass<'a> {
    reading: &'a Reading<'a>,
    scan: Scan,
    columns: String,
    read: LastRead,
}

impl CursorScan for CursorPass<'_> {
    type ResumePoint = Progress;
    type Error = Fault;

    async fn next(&mut self) -> Result<Option<TrackedBatch>, Fault> {
        let Some(rows) = self.scan.next().await? else {
            return Ok(None);
        };
        for value in &rows.partitions {
            self.read.remember(&self.reading.table, value);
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
            rest: self.scan.remainder.clone(),
        })
    }

    async fn close(self) {
        if let Some(result) = &self.scan.remainder.result {
            self.reading.source.rest.discard(result).await;
        }
    }
}

fn cursor_column(reading: &Reading<'_>, stream: &StreamWriter<State>) -> Result<CursorColumn> {
    let Reading {
        table,
        common,
        options,
        ..
    } = reading;
    let source_column = common.cursor_column(stream.configured())?;
    let (name, id) = (&source_column.name, &common.id);
    let kind = source_column.cursor.ok_or_else(|| {
        Error::config(format!(
            "column `{name}` cannot be a cursor. Pick a date, timestamp, integer or numeric column, or text with no \
             collation."
        ))
    })?;
    let column = CursorColumn::new(table, source_column, common.fallback_column(options, kind)?, kind);
    source_column.require_dates_for(&reading.settings.window)?;
    if column.kind.is_time() {
        mark::warn_of_nulls(reading, &column);
        if reading.settings.lookback.is_none() {
            log::info!(
                "Stream {id}: BigQuery shows no open transactions, so each run looks back 15 minutes. Set `lookback` if a row \
                 can arrive later than that behind the newest."
            );
        }
    } else {
        let order = if column.kind == CursorKind::Text {
            ", by its bytes,"
        } else {
            ""
        };
        log::warn!(
            "Stream {id}: BigQuery shows no open transactions, and `lookback` applies only to dates. So a row that arrives \
             after many with a higher `{name}`{order} is missed. Use a timestamp cursor if there is one."
        );
    }
    Ok(column)
}
