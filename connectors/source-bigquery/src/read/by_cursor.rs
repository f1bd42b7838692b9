//! Syncs a stream by a cursor column.
//!
//! The mark and the rows come from one snapshot, and the bookmark follows `tidemark_protocol::cursor`. BigQuery
//! shows no open transactions, so the lookback alone guards against a row that commits late. A checkpoint saves
//! the whole delivery with the position, so a resumed read finishes under the window and mark that it began with.
//!
//! A new basis is saved only in one position with the bookmark that it leaves valid, so a kill forgets no change.

use chrono::{TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use tidemark_protocol::cursor::{Bookmark, Cursor, Delivery, Observation, Ranges};
use tidemark_protocol::{Error, Result, StreamId, StreamWriter};
use tidemark_sql::CursorKind;
use tidemark_sql::basis::Basis;
use tidemark_sql::read::{Definition, Inherited, lookback_for};

use super::condition::{self, CursorColumn};
use super::layout::Layout;
use super::scan::{Remainder, Scan};
use super::snapshot::Snapshot;
use super::unchanged::LastRead;
use super::{Reading, State, mark, past};
use crate::storage::Fault;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Position {
    definition: Definition,
    bookmark: Bookmark,
    #[serde(skip_serializing_if = "Option::is_none")]
    basis: Option<Basis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_read: Option<LastRead>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unfinished: Option<Unfinished>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Unfinished {
    columns: String,
    read: LastRead,
    delivery: Delivery,
    remainder: Remainder,
}

impl Position {
    pub(super) fn summary(&self) -> String {
        let unfinished = if self.unfinished.is_some() {
            ", in the middle of a read"
        } else {
            ""
        };
        format!(
            "{}: {}{unfinished}",
            self.definition.cursor.replace('`', ""),
            self.bookmark.delivered()
        )
    }

    pub(super) fn shrink(&mut self, max_hashes: usize) {
        self.bookmark.shrink(
            self.unfinished
                .as_mut()
                .map(|unfinished| &mut unfinished.delivery),
            max_hashes,
        );
    }

    pub(super) fn is_unfinished(&self) -> bool {
        self.unfinished.is_some()
    }

    fn start_again(&mut self, stream: &StreamId, cause: &str) {
        log::warn!("Stream {stream} is sent again from the beginning, because {cause}.");
        (self.bookmark, self.last_read, self.unfinished) = (Bookmark::default(), None, None);
    }

    fn layout(&self, reading: &Reading<'_>, column: &CursorColumn, tracked: Ranges) -> Layout {
        let added = self.basis.iter().flat_map(Basis::added_columns);
        Layout::new(reading, &reading.selected, Some((column, tracked))).with_added(added)
    }

    fn save(&self, stream: &mut StreamWriter<State>) -> Result<()> {
        stream.checkpoint(&State::Cursor(Box::new(self.clone())))
    }
}

pub(super) async fn read(reading: &Reading<'_>, stream: &mut StreamWriter<State>) -> Result<(), Fault> {
    let column = cursor_column(reading, stream)?;
    let id = &reading.shape.id;
    let mut position = resume(reading, &column, stream.state()?)?;
    let mut basis = past::present_basis(reading, stream.configured())?;
    let (saved, delivered) = (position.basis.as_ref(), position.bookmark.delivered());
    if let Some(cause) = past::cause_to_resend(reading, &column, &mut basis, saved, delivered).await? {
        position.start_again(id, &cause);
    }
    if let Some(saved) = &position.basis
        && !basis.added_columns().eq(saved.added_columns())
    {
        // The remembered rows lie outside the delivered ranges, and may have values in a new column too.
        position.last_read = None;
    }
    position.basis = Some(basis);

    let widest = position.layout(reading, &column, Ranges::default());
    if let Some(unfinished) = position
        .unfinished
        .take()
        .filter(|saved| reading.means.saved_read && saved.columns == widest.signature())
    {
        log::info!("Stream {id} first finishes its interrupted read, in that read's window.");
        let layout = position.layout(reading, &column, unfinished.delivery.tracked());
        deliver(reading, layout, unfinished, &mut position, stream).await?;
    }
    while read_changes(reading, &column, &mut position, stream).await? == Outcome::NumberingRestarted {
        position.start_again(
            id,
            "no row reaches its bookmark any more, as when a numbering starts over",
        );
    }
    Ok(())
}

#[derive(PartialEq)]
enum Outcome {
    Done,
    /// Nothing was sent. An empty bookmark never leads to this.
    NumberingRestarted,
}

async fn read_changes(
    reading: &Reading<'_>,
    column: &CursorColumn,
    position: &mut Position,
    stream: &mut StreamWriter<State>,
) -> Result<Outcome, Fault> {
    let (widest, id) = (
        position.layout(reading, column, Ranges::default()),
        &reading.shape.id,
    );
    let (window, lookback) = (
        reading.settings.window.ranges(),
        lookback_for(reading.settings.lookback, true, column.kind),
    );
    let pending = position
        .bookmark
        .clone()
        .begin(&window, lookback, Observation::default())
        .pending()
        .clone();
    if pending.is_empty()
        || position
            .last_read
            .as_ref()
            .is_some_and(|last| last.still_holds(reading, &pending))
    {
        log::info!("Stream {id} is unchanged since its last read, so it has 0 bytes billed.");
        position.save(stream)?;
        return Ok(Outcome::Done);
    }
    let time = reading.source.rest.clock().snapshot().await;
    let partitions = match &position.last_read {
        Some(last) => last.written_partitions(reading, column, &pending).await,
        None => None,
    };
    let mut snapshot = Snapshot::new(
        reading,
        Some(time),
        &widest,
        condition::all([column.within(&pending), partitions]),
    );
    // Opened first, because a session costs nothing until it is read, and may be over the cap.
    let remainder = snapshot.open(&widest, None).await?;
    let probe = mark::probe(reading, column, &mut snapshot, time).await?;
    // The bookmark of a number or a text stays below the highest rows, so some row is always at or above it.
    if !column.kind.is_time() && !probe.has_cursors && position.bookmark.settled().is_some() {
        snapshot.discard().await;
        return Ok(Outcome::NumberingRestarted);
    }
    let is_repeat = position
        .last_read
        .as_ref()
        .is_some_and(|last| last.covers(&pending));
    let later = match reading.settings.window.end().filter(|_| is_repeat) {
        Some(end) => mark::past(reading, column, end, time).await?,
        None => None,
    };
    let read = LastRead::new(&reading.table, time, pending);
    if !probe.has_rows && later.is_none() {
        snapshot.discard().await;
        position.last_read = Some(read);
        position.save(stream)?;
        return Ok(Outcome::Done);
    }

    let mut seen = Observation::default();
    seen.mark = probe.mark.max(later).max(position.bookmark.settled().cloned());
    seen.horizon = column
        .kind
        .is_time()
        .then(|| Cursor::Time(time + TimeDelta::days(1)));
    let mut delivery = position.bookmark.begin(&window, lookback, seen);
    if let Some(mut survey) = delivery.survey() {
        let (layout, narrower) = (
            position.layout(reading, column, survey.ranges()),
            column.within(&survey.ranges()),
        );
        let remainder = snapshot.open(&layout, narrower).await?;
        let mut scan = Scan::start(reading.source, layout, remainder)?;
        while let Some(rows) = scan.next().await? {
            rows.tracked
                .iter()
                .for_each(|row| survey.add(row.cursor.as_ref(), row.fingerprint));
            reading.batches.discard(rows.batch);
        }
        survey.finish();
    }
    let layout = position.layout(reading, column, delivery.tracked());
    let unfinished = Unfinished {
        columns: widest.signature(),
        read,
        delivery,
        remainder,
    };
    deliver(reading, layout, unfinished, position, stream).await?;
    Ok(Outcome::Done)
}

async fn deliver(
    reading: &Reading<'_>,
    layout: Layout,
    mut unfinished: Unfinished,
    position: &mut Position,
    stream: &mut StreamWriter<State>,
) -> Result<(), Fault> {
    let mut scan = Scan::start(reading.source, layout, unfinished.remainder.clone())?;
    while let Some(mut rows) = scan.next().await? {
        rows.tracked
            .iter_mut()
            .for_each(|row| unfinished.read.remember(&reading.table, row.partition.take()));
        let repeats = rows
            .tracked
            .into_iter()
            .filter(|row| !unfinished.delivery.admit(row.cursor.as_ref(), row.fingerprint));
        rows.batch
            .remove(&repeats.map(|row| row.span).collect::<Vec<_>>());
        stream.send(rows.batch).await?;
        if scan.is_checkpoint_due() {
            let unfinished = Some(Unfinished {
                remainder: scan.remainder.clone(),
                ..unfinished.clone()
            });
            Position {
                unfinished,
                ..position.clone()
            }
            .save(stream)?;
        }
    }
    position.bookmark.finish(unfinished.delivery);
    position.last_read = Some(unfinished.read);
    position.save(stream)?;
    if let Some(result) = &scan.remainder.result {
        reading.source.rest.discard(result).await;
    }
    Ok(())
}

fn cursor_column(reading: &Reading<'_>, stream: &StreamWriter<State>) -> Result<CursorColumn> {
    let Reading {
        table,
        shape,
        options,
        ..
    } = reading;
    let source_column = shape.cursor_column(stream.configured())?;
    let (name, id) = (&source_column.name, &shape.id);
    let kind = source_column.cursor.ok_or_else(|| {
        Error::config(format!(
            "column `{name}` cannot be a cursor. Pick a date, timestamp, integer or numeric column, or text with no \
             collation."
        ))
    })?;
    let column = CursorColumn::new(table, source_column, shape.fallback_column(options, kind)?, kind);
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

/// The saved position if it still applies, and otherwise the start.
fn resume(reading: &Reading<'_>, column: &CursorColumn, saved: Option<State>) -> Result<Position> {
    let definition = Definition {
        cursor: column.name(),
        kind: column.kind,
        filter: reading.options.filter.clone(),
    };
    let id = &reading.shape.id;
    let bookmark = match saved {
        Some(State::Cursor(saved)) if definition.continues(&saved.definition, id) => return Ok(*saved),
        Some(State::Inherited(inherited)) => {
            let name =
                (column.places.len() == 1).then(|| reading.shape.columns[column.places[0]].name.as_str());
            let now = column
                .kind
                .is_time()
                .then(|| mark::zone(reading, column).map(|zone| mark::present(Utc::now(), zone)))
                .transpose()?;
            match inherited.value(name, column.kind)? {
                Some(value) if now.is_some_and(|now| value > now) => {
                    log::warn!(
                        "Stream {id} starts again from the beginning, because the inherited bookmark, {value}, is in the future, so \
                         the connector that saved it has been skipping rows."
                    );
                    Bookmark::default()
                }
                Some(value) => Bookmark::below(value),
                None => Inherited::start_again(id),
            }
        }
        _ => Bookmark::default(),
    };
    Ok(Position {
        definition,
        bookmark,
        basis: None,
        last_read: None,
        unfinished: None,
    })
}
