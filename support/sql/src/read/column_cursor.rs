//! Finds the mark of a cursor column, and the transactions that may still write below the mark.

use chrono::{TimeDelta, Utc};
use tidemark_protocol::cursor::{Bookmark, Cursor, Observation};
use tidemark_protocol::{Error, Result};
use tidemark_table::Column;
use tidemark_table::cursor::lookback::{self, DEFAULT_LOOKBACK, lookback_for};
use tidemark_table::cursor::{Highest, Mark, Writers, horizon};

use super::by_cursor::Access;
use super::mark::{self, Probe};
use super::{CursorColumn, LARGE_TABLE_BYTES, OpenWriters, Relation, SqlCursorState};
use crate::backend::{Backend, CursorFacts};

/// How far the floor of a first read stays below the oldest open transaction. A date, or a time without a
/// zone, can be earlier than the instant at which it was written.
const FLOOR_MARGIN: TimeDelta = TimeDelta::days(2);
/// A smaller table is scanned in a few milliseconds.
const LARGE_TABLE_ROWS: u64 = 50_000;

/// With no index, up to this many rows are taken in one scan, and more in chunks that can be resumed.
const MAX_UNORDERED_ROWS: i128 = 50_000;

/// The cursor column of one read.
pub(super) struct ColumnCursor<'a, B> {
    relation: &'a Relation<B>,
    writers: &'a OpenWriters,
    source_column: &'a Column,
    pub(super) column: CursorColumn,
    facts: CursorFacts,
    /// What [`find_mark`](Self::find_mark) last found.
    probe: Probe,
}

impl<'a, B: Backend> ColumnCursor<'a, B> {
    /// Checks the column `name`, and tells the user what it will cost or miss.
    pub(super) async fn open(
        relation: &'a Relation<B>,
        writers: &'a OpenWriters,
        name: &str,
    ) -> Result<Self> {
        let Relation {
            backend,
            table,
            options,
            settings,
            ..
        } = relation;
        let id = &table.id;
        let source_column = table.cursor_named(name)?;
        let Some(kind) = source_column.cursor else {
            return Err(Error::config(format!(
                "column `{}` cannot be a cursor, because values of its type do not rise as rows change. \
                 Pick a date, timestamp, integer, numeric or text column.",
                source_column.name
            )));
        };
        let mut column = backend.cursor(source_column, table.fallback_column(options, kind)?, kind);
        source_column.require_dates_for(&settings.window)?;

        let facts = backend.cursor_facts(source_column, &column, options).await?;
        if kind.is_time() {
            column.is_present = format!("{} <= {} AND {}", column.expression, facts.now, column.is_present);
        }
        if let Some(remedy) = &facts.index_remedy
            && (relation.size.rows > LARGE_TABLE_ROWS || relation.size.bytes > LARGE_TABLE_BYTES)
        {
            log::warn!(
                "Stream {id}: the cursor has no index, so every run scans the whole table twice. {remedy}"
            );
        }
        match (facts.hidden_writers, settings.lookback) {
            (Some(circumstance), None) => log::info!(
                "Stream {id}: not all open transactions can be seen {circumstance}, so each run looks back \
                 15 minutes. Set `lookback` if a transaction that writes can last longer."
            ),
            (None, Some(_)) if !kind.is_time() => {
                log::warn!("Stream {id}: `lookback` has no effect, because the cursor is not a date.");
            }
            _ => {}
        }
        Ok(Self {
            relation,
            writers,
            source_column,
            column,
            facts,
            probe: Probe::default(),
        })
    }

    /// The column's name, if the cursor is just the column's value. Only then can another tool's bookmark be
    /// used.
    pub(super) fn plain_name(&self) -> Option<&str> {
        let is_plain = self.relation.options.cursor_fallback.is_none() && !self.facts.encodes_text;
        is_plain.then_some(&self.source_column.name)
    }

    /// The server's present, if the cursor is a time.
    pub(super) async fn now(&self) -> Result<Option<Cursor>> {
        if !self.column.kind.is_time() {
            return Ok(None);
        }
        mark::now(self.relation, &self.facts).await
    }

    pub(super) async fn find_mark(&mut self, bookmark: &Bookmark) -> Result<Mark> {
        let pending = self.relation.settings.window.ranges().minus(bookmark.delivered());
        self.probe = mark::probe(self.relation, &self.column, &self.facts, &pending).await?;
        Ok(Mark {
            value: self.probe.mark.clone(),
            highest: self.probe.highest.clone().map_or(Highest::Empty, Highest::Value),
        })
    }

    pub(super) fn access(&self) -> Access {
        match self.probe.pending_rows {
            Some(Cursor::Integer(rows)) if rows > MAX_UNORDERED_ROWS => Access::Table,
            _ if self.facts.is_indexed => Access::Index,
            _ => Access::OneQuery,
        }
    }

    pub(super) async fn observe(
        &self,
        state: &mut SqlCursorState<B>,
        mut mark: Option<Cursor>,
    ) -> Result<Writers> {
        let (id, name) = (&self.relation.table.id, &self.source_column.name);
        if self.probe.leaves_out_nulls {
            log::warn!(
                "Stream {id}: rows whose cursor `{name}` is NULL are left out, because NULL sorts before \
                 `start_date`. Set `cursor_fallback`, or read them with a window that has no `start_date`."
            );
        }
        if self.facts.has_other_collation && self.is_out_of_byte_order(&state.bookmark, mark.as_ref()).await?
        {
            log::warn!(
                "Stream {id}: the values of `{name}` do not rise in the order of their bytes, so every run \
                 compares the whole table with what was sent. Use a date or a number as the cursor, or give \
                 the column a binary collation."
            );
            mark = None;
            state.bookmark.fall_back_to(None);
        }
        let were_hidden = state.extra.writers_hidden;
        let seen = self.list_writers(&state.bookmark, mark, were_hidden).await?;
        // A bookmark from a standby may have passed transactions that were hidden there. So on the primary it
        // keeps its lookback until the open transactions have ended.
        let are_hidden = self.facts.hidden_writers.is_some() || (were_hidden && !seen.open.is_empty());
        state.extra.writers_hidden = are_hidden;
        Ok(Writers { seen, are_hidden })
    }

    /// Whether some row sorts below the bookmark or the mark by its bytes, but above it by the collation.
    async fn is_out_of_byte_order(&self, bookmark: &Bookmark, mark: Option<&Cursor>) -> Result<bool> {
        let name = B::name(&self.source_column.name);
        let cursor = &self.column.expression;
        let mut bounds: Vec<_> = bookmark.settled().into_iter().chain(mark).collect();
        bounds.dedup();
        for bound in bounds {
            let bound = B::value(self.column.kind, &bound.to_string());
            let from_bound = self.relation.select(&name, &format!("{cursor} >= {bound}"));
            let first = B::limit(&format!("{from_bound} ORDER BY {cursor}"), 1, 0);
            if self
                .relation
                .has_row(&format!("{cursor} < {bound} AND {name} > ({first})"))
                .await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Lists the open transactions if the bookmark can move, and decides how far below the mark to keep
    /// reading.
    async fn list_writers(
        &self,
        bookmark: &Bookmark,
        mark: Option<Cursor>,
        were_hidden: bool,
    ) -> Result<Observation> {
        let Relation {
            backend,
            settings,
            size,
            ..
        } = self.relation;
        let kind = self.column.kind;
        let sees_all_writers = self.facts.hidden_writers.is_none();
        let can_advance = bookmark.can_advance(mark.as_ref());
        let has_default_lookback = kind.is_time() && settings.lookback.is_none();
        // An earlier run saw this mark, and it is older than the lookback. So no application can still write
        // below it.
        let is_quiet = has_default_lookback
            && sees_all_writers
            && !can_advance
            && mark < self.probe.now.as_ref().map(|now| now.minus(DEFAULT_LOOKBACK));
        let ends_lookback = is_quiet && bookmark.has_gap_below_mark(&settings.window.ranges(), mark.as_ref());

        let mut seen = Observation::default();
        if can_advance || ends_lookback || (were_hidden && sees_all_writers) {
            let waited = self
                .writers
                .wait(backend, &self.facts, bookmark.awaited())
                .await?;
            // Rows below the floor count as delivered despite the open transactions. Without a floor, every
            // row of a large first read would be tracked in buckets, and each change would resend a bucket.
            if bookmark.settled().is_none() && kind.is_time() && size.rows > LARGE_TABLE_ROWS {
                let bound = waited.open_since.map(Cursor::Time).min(mark.clone());
                seen.floor = bound.map(|bound| bound.minus(FLOOR_MARGIN));
            }
            seen.open = waited.open;
            seen.listing = waited.latest;
        }
        if has_default_lookback && !(is_quiet && seen.open.is_empty()) {
            seen.grace = lookback_for(Some(DEFAULT_LOOKBACK), false, kind);
        }
        let now = Utc::now();
        lookback::list_hidden_writers(&mut seen, bookmark.awaited(), now);
        if !sees_all_writers && !kind.is_time() {
            lookback::wait_for_hidden_writers(&mut seen, settings.lookback, now);
        }
        seen.mark = mark;
        seen.horizon = horizon(kind, now);
        Ok(seen)
    }
}
