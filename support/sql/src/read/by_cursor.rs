//! Syncs a stream by a cursor column.
//!
//! The steps keep the order that `tidemark_protocol::cursor` requires: the mark, then the open
//! transactions, then the rows.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use tidemark_protocol::cursor::{Cursor, Observation};
use tidemark_protocol::{Error, Result, StreamWriter};

use super::lookback::{self, DEFAULT_LOOKBACK, lookback_for};
use super::mark::Probe;
use super::{
    Access, CursorColumn, Definition, OpenWriters, Position, Reader, Relation, Selection, State, mark,
};
use crate::backend::{Backend, CursorFacts};
use crate::{Column, CursorKind};

/// Allows for a date, and for a time without a zone, lying before the instant at which it was written.
const FLOOR_MARGIN: TimeDelta = TimeDelta::days(2);
const LARGE_TABLE_ROWS: u64 = 50_000;

/// With no index, up to this many rows are taken in one scan, and more in chunks that can be resumed.
const MOST_UNORDERED_ROWS: i128 = 50_000;

pub(super) async fn read<B: Backend>(
    relation: Arc<Relation<B>>,
    writers: &OpenWriters,
    stream: &mut StreamWriter<State>,
) -> Result<()> {
    let (source_column, mut column) = cursor_column(&relation, stream)?;
    let facts = relation
        .backend
        .cursor_facts(source_column, &column, &relation.options)
        .await?;
    if column.kind.is_time() {
        column.is_present = format!("{} <= {} AND {}", column.expression, facts.now, column.is_present);
    }
    warn_of_missing_index(&relation, &facts);
    explain_lookback(&relation, &column, &facts);

    let saved = stream.state()?;
    let definition = Definition {
        cursor: column.expression.clone(),
        kind: column.kind,
        filter: relation.options.filter.clone(),
    };
    let mut position = Position::resume(saved.as_ref(), definition, &relation.table.id);
    let mut reader = Reader {
        relation: &relation,
        column: &column,
        sees_rewrites: false,
        stream,
    };
    let is_confirmed = reader.catch_up(&mut position).await?;
    if position.is_outdated {
        return Ok(());
    }

    let window = relation.settings.window.ranges();
    let mut probe = mark::probe(
        &relation,
        &column,
        &facts,
        &window.minus(position.bookmark.delivered()),
    )
    .await?;
    if let Some(State::Inherited(inherited)) = &saved {
        let is_comparable = relation.options.cursor_fallback.is_none() && !facts.encodes_text;
        let name = is_comparable.then_some(source_column.name.as_str());
        position.bookmark = inherited.bookmark(&relation.table.id, name, column.kind, &probe)?;
    }
    if probe.leaves_out_nulls {
        log::warn!(
            "Stream {}: rows whose cursor `{}` is NULL are left out, because NULL sorts before `start_date`. Set \
             `cursor_fallback`, or read them with a window that has no `start_date`.",
            relation.table.id,
            source_column.name
        );
    }
    follow_falling_cursor(&relation, &mut position, &probe, column.kind, is_confirmed);
    if facts.defies_collation
        && is_out_of_byte_order(&relation, source_column, &column, &position, &probe).await?
    {
        log::warn!(
            "Stream {}: the values of `{}` do not rise in the order of their bytes, so every run compares the whole \
             table with what was sent. Use a date or a number as the cursor, or give the column a binary collation.",
            relation.table.id,
            source_column.name
        );
        probe.mark = None;
        position.bookmark.fall_back_to(None);
    }
    let access = match probe.pending_rows {
        Some(Cursor::Integer(rows)) if rows > MOST_UNORDERED_ROWS => Access::Table,
        _ if facts.is_indexed => Access::Index,
        _ => Access::OneQuery,
    };
    let seen = observe(&relation, writers, &position, &facts, &column, &probe).await?;
    // A bookmark that was set on a standby keeps its lookback on the primary, until all that was open has ended.
    position.is_blind = facts.unseen_writers.is_some() || (position.is_blind && !seen.open.is_empty());
    let lookback = lookback_for(relation.settings.lookback, position.is_blind, column.kind);
    let delivery = position.bookmark.begin(&window, lookback, seen);
    reader.deliver(&mut position, delivery, access).await?;
    position.save(stream)
}

/// Takes the bookmark back if the table now ends below it, since new rows can then get delivered values.
fn follow_falling_cursor<B>(
    relation: &Relation<B>,
    position: &mut Position,
    probe: &Probe,
    kind: CursorKind,
    is_confirmed: bool,
) {
    if probe.highest.is_none() {
        position.bookmark.fall_back_to(None);
    } else if !kind.is_time() && probe.highest.as_ref() < position.bookmark.settled() {
        if is_confirmed {
            // Only the newest rows were deleted.
            position.bookmark.fall_back_to(probe.highest.clone());
        } else {
            log::warn!(
                "Stream {} starts again from the beginning, because its highest cursor is below the bookmark, as \
                 after a restart of the numbering.",
                relation.table.id
            );
            position.start_again();
        }
    }
}

/// Whether a row lies below the bookmark or the mark by its bytes, and above by the column's collation.
async fn is_out_of_byte_order<B: Backend>(
    relation: &Relation<B>,
    source_column: &Column,
    column: &CursorColumn,
    position: &Position,
    probe: &Probe,
) -> Result<bool> {
    let (name, cursor) = (B::name(&source_column.name), &column.expression);
    let rows = format!("FROM {} WHERE {}", relation.name, relation.filter);
    let mut bounds: Vec<_> = position
        .bookmark
        .settled()
        .into_iter()
        .chain(&probe.mark)
        .collect();
    bounds.dedup();
    for bound in bounds {
        let bound = B::value(column.kind, &bound.to_string());
        let sql = format!(
            "SELECT 1 {rows} AND {cursor} < {bound} AND {name} > \
             (SELECT {name} {rows} AND {cursor} >= {bound} ORDER BY {cursor} LIMIT 1) LIMIT 1"
        );
        if relation
            .probe(&Selection::of(relation.filter.clone()), &sql)
            .await?
            .is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn cursor_column<'a, B: Backend>(
    relation: &'a Relation<B>,
    stream: &StreamWriter<State>,
) -> Result<(&'a Column, CursorColumn)> {
    let source_column = relation.table.cursor_column(stream.configured())?;
    let kind = source_column.cursor.ok_or_else(|| {
        Error::config(format!(
            "column `{}` cannot be a cursor, because values of its type do not rise as rows change. \
             Pick a date, timestamp, integer, numeric or text column.",
            source_column.name
        ))
    })?;
    let column = relation.backend.cursor(
        source_column,
        relation.table.fallback_column(&relation.options, kind)?,
        kind,
    );
    if relation.options.window_column.is_some() {
        log::info!(
            "Stream {}: `window_column` has no effect, because dates apply to the cursor.",
            relation.table.id
        );
    }
    source_column.require_dates_for(&relation.settings.window)?;
    Ok((source_column, column))
}

fn warn_of_missing_index<B>(relation: &Relation<B>, facts: &CursorFacts) {
    let id = &relation.table.id;
    if let Some(remedy) = &facts.index_remedy {
        log::warn!(
            "Stream {id}: the cursor has no index, so every run scans the whole table twice. {remedy}"
        );
    }
}

/// Says where the lookback is not what the user may think.
fn explain_lookback<B: Backend>(relation: &Relation<B>, column: &CursorColumn, facts: &CursorFacts) {
    let (id, configured) = (&relation.table.id, relation.settings.lookback);
    match (facts.unseen_writers, configured) {
        (Some(place), None) => log::info!(
            "Stream {id}: not all open transactions can be seen {place}, so each run looks back 15 minutes. Set \
             `lookback` if a transaction that writes can last longer."
        ),
        (None, Some(_)) if !column.kind.is_time() => {
            log::warn!("Stream {id}: `lookback` has no effect, because the cursor is not a date.");
        }
        _ => {}
    }
}

async fn observe<B: Backend>(
    relation: &Relation<B>,
    writers: &OpenWriters,
    position: &Position,
    facts: &CursorFacts,
    column: &CursorColumn,
    probe: &Probe,
) -> Result<Observation> {
    let (mut seen, mark, bookmark) = (Observation::default(), probe.mark.clone(), &position.bookmark);
    let has_default_lookback = column.kind.is_time() && relation.settings.lookback.is_none();
    // An earlier run saw this mark, and it is older than the lookback. So no application can still write below it.
    let is_quiet = has_default_lookback
        && facts.unseen_writers.is_none()
        && !bookmark.can_advance(mark.as_ref())
        && mark < probe.now.as_ref().map(|now| now.minus(DEFAULT_LOOKBACK));
    let ends_lookback =
        is_quiet && bookmark.has_gap_below_mark(&relation.settings.window.ranges(), mark.as_ref());
    let has_come_into_view = position.is_blind && facts.unseen_writers.is_none();
    if has_come_into_view || ends_lookback || bookmark.can_advance(mark.as_ref()) {
        let waited = writers.wait(&relation.backend, facts, bookmark.awaited()).await?;
        // Otherwise a large first read would be remembered only in buckets, and each change would resend one.
        if bookmark.settled().is_none() && column.kind.is_time() && relation.size.rows > LARGE_TABLE_ROWS {
            let bound = waited.open_since.map(Cursor::Time).min(mark.clone());
            seen.floor = bound.map(|bound| bound.minus(FLOOR_MARGIN));
        }
        (seen.open, seen.listing) = (waited.open, waited.latest);
    }
    if has_default_lookback && !(is_quiet && seen.open.is_empty()) {
        seen.grace = lookback_for(Some(DEFAULT_LOOKBACK), false, column.kind);
    }
    let now = Utc::now();
    lookback::list_unseen_writers(&mut seen, bookmark.awaited(), now);
    if facts.unseen_writers.is_some() && !column.kind.is_time() {
        lookback::wait_for_unseen_writers(&mut seen, relation.settings.lookback, now);
    }
    (seen.mark, seen.horizon) = (mark, column.horizon(now));
    Ok(seen)
}
