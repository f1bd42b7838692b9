//! Syncs a table by `xmin`, the id of the transaction that wrote each row.
//!
//! Widened to 64 bits, that id is a cursor whose mark needs no wait: every transaction below a
//! snapshot's `xmin` has ended. An id says when a row was written, though, not when it joined this
//! table, and only within one unbroken history of the server. The [`Lineage`] notices both cases.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidemark_protocol::cursor::{Bookmark, Cursor, Cut, Observation, Ranges};
use tidemark_protocol::{Error, Failure, Result, StreamWriter};
use tidemark_sql::CursorKind;
use tidemark_sql::read::{Access, CursorColumn, Definition, Position, Reader, State};

use super::pages::LONGEST_XID_DISTANCE;
use super::{OpenTable, inherited, storage};

type Relation = tidemark_sql::read::Relation<OpenTable>;

/// More ids than a server can hand out between two flushes of its log. A crash lets it reuse those.
const UNFLUSHED_XIDS: i128 = 1_000_000;

/// What a bookmark of transaction ids depends on.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Lineage {
    /// The cluster and its timeline. A failover or a restore starts a new one, which reuses ids.
    history: String,
    /// When the server's statistics were last reset, as every crash does.
    statistics_reset: String,
    /// The tables that hold the rows, each with the id of the transaction that attached it.
    parts: BTreeSet<(u32, u32)>,
    /// Those of them that the bookmark covers.
    covered: BTreeSet<(u32, u32)>,
}

/// The server at one moment.
struct Present {
    lineage: Lineage,
    oldest_open: u64,
    next_xid: u64,
}

pub(super) async fn read(relation: Arc<Relation>, stream: &mut StreamWriter<State>) -> Result<()> {
    let (table, filter) = (&relation.backend.table, &relation.options.filter);
    relation
        .settings
        .window
        .require_unbounded("Xmin has no dates. Use the `Standard` method with a date cursor")?;
    if filter.is_some() || table.has_row_security {
        log::warn!(
            "Stream {}: Xmin sees only rows that are written. One that begins to pass the `filter` or a row policy \
             without being changed is missed. If that can happen, use a cursor or a full refresh.",
            table.id
        );
    }
    let saved = stream.state()?;
    let definition =
        Definition { cursor: "xmin".to_owned(), kind: CursorKind::Integer, filter: filter.clone() };
    let mut position = Position::resume(saved.as_ref(), definition, &table.id);
    let mut lineage: Option<Lineage> = position.lineage.as_ref().map(super::saved).transpose()?;
    let present = Present::load(&relation).await?;
    if let Some(State::Inherited(inherited)) = &saved {
        position.bookmark = inherited::xmin_bookmark(inherited, &table.id, present.next_xid);
        lineage = Some(Lineage { covered: present.lineage.parts.clone(), ..present.lineage.clone() });
    }
    if let Some(lineage) = &lineage {
        present.distrust_broken_history(lineage, &mut position, &relation);
    }

    let column = present.column(lineage.as_ref(), &position);
    if (Reader { relation: &relation, column: &column, stream }).finish_interrupted(&mut position).await? {
        cover_parts(&mut lineage, &mut position, stream)?;
    }

    let column = present.column(lineage.as_ref(), &position);
    let mut lineage = Some(Lineage {
        covered: lineage.map(|lineage| lineage.covered).unwrap_or_default(),
        ..present.lineage
    });
    position.lineage = Some(json!(lineage));
    let mut seen = Observation::default();
    seen.mark = Some(Cursor::Integer(present.oldest_open.into()));
    let delivery = position.bookmark.begin(&Ranges::all(), TimeDelta::zero(), seen);
    Reader { relation: &relation, column: &column, stream }
        .deliver(&mut position, delivery, Access::Table)
        .await?;
    cover_parts(&mut lineage, &mut position, stream)
}

/// Saves a read that has ended. It covered the parts that the table had when it began.
fn cover_parts(
    lineage: &mut Option<Lineage>,
    position: &mut Position,
    stream: &mut StreamWriter<State>,
) -> Result<()> {
    if let Some(lineage) = lineage {
        lineage.covered.clone_from(&lineage.parts);
        position.lineage = Some(json!(lineage));
    }
    position.save(stream)
}

impl Present {
    async fn load(relation: &Relation) -> Result<Self> {
        let OpenTable { database, table, .. } = &relation.backend;
        let parts = storage::parts_query(
            table,
            "c.oid, coalesce((SELECT max(xmin::text) FROM pg_inherits WHERE inhrelid = c.oid), '0'), c.relkind = 'f'",
        );
        let parts = database.query(&parts).await?;
        if !table.has_system_columns() || parts.iter().any(|part| part.flag(2)) {
            return Err(Error::config(
                "Xmin cannot read a view, a foreign table, or a table on which the role has only column grants. \
                 Use full refresh, or the `Standard` method with a cursor.",
            ));
        }
        let parts = parts.iter().map(|part| Ok((part.parse(0)?, part.parse(1)?))).collect::<Result<_>>()?;
        // A promotion shows in the second at once, and in the first after the next checkpoint.
        let timeline = "SELECT greatest(timeline_id, min_recovery_end_timeline) FROM pg_control_checkpoint(), pg_control_recovery()";
        let timeline = match database.query_one(timeline).await {
            Ok(row) => row.text(0).to_owned(),
            Err(error) if error.failure() == Failure::Transient => return Err(error),
            Err(error) => {
                log::warn!(
                    "Stream {}: a failover cannot be noticed, so clear the state after one. {error}",
                    relation.table.id
                );
                String::new()
            }
        };
        let now = database
            .query_one("SELECT pg_snapshot_xmin(s), pg_snapshot_xmax(s), stats_reset FROM pg_current_snapshot() s, pg_stat_archiver")
            .await?;
        let history = format!("{}/{timeline}", database.facts.identity);
        let lineage =
            Lineage { history, statistics_reset: now.text(2).to_owned(), parts, covered: BTreeSet::new() };
        Ok(Self { lineage, oldest_open: now.parse(0)?, next_xid: now.parse(1)? })
    }

    /// Moves the bookmark back as far as its ids can no longer be trusted.
    fn distrust_broken_history(&self, saved: &Lineage, position: &mut Position, relation: &Relation) {
        let Some(Cursor::Integer(settled)) = position.bookmark.settled() else {
            return;
        };
        let (delivered, next_xid) = (delivered_below(position), i128::from(self.next_xid));
        let (bookmark, cause) = if saved.history != self.lineage.history {
            (Bookmark::default(), "everything again, because the server has failed over or was restored")
        } else if next_xid - delivered.unwrap_or(*settled) >= LONGEST_XID_DISTANCE.into() {
            (
                Bookmark::default(),
                "everything again, because transaction ids may have wrapped around since the last sync",
            )
        } else if saved.statistics_reset != self.lineage.statistics_reset || next_xid < *settled {
            let trusted =
                delivered.map(|delivered| Cursor::Integer(delivered.min(next_xid) - UNFLUSHED_XIDS));
            (
                trusted.map(Bookmark::below).unwrap_or_default(),
                "recent rows again, because the server may have crashed",
            )
        } else {
            return;
        };
        log::warn!("Stream {} reads {cause}.", relation.table.id);
        position.rewind(bookmark);
    }

    /// A row's 64-bit `xmin`. Ids are on a circle, so one that seems to lie ahead is very old.
    fn column(&self, saved: Option<&Lineage>, position: &Position) -> CursorColumn {
        let (wide, narrow) = (self.oldest_open, self.oldest_open as u32);
        let mut expression = format!(
            "(CASE WHEN age(xmin) < 0 THEN -1::int8 << 40 ELSE {wide}::int8 + age('{narrow}'::xid) - age(xmin) END)"
        );
        if let (Some(saved), Some(pending_from)) = (saved, delivered_below(position)) {
            let joined: Vec<_> =
                self.lineage.parts.difference(&saved.covered).map(|(oid, _)| oid.to_string()).collect();
            if !joined.is_empty() {
                // However old their rows are, the parts that have joined the table were never read.
                let joined = joined.join(",");
                expression = format!(
                    "greatest({expression}, CASE WHEN tableoid = ANY ('{{{joined}}}') THEN {pending_from}::int8 END)"
                );
            }
        }
        CursorColumn::plain(expression, CursorKind::Integer, false)
    }
}

fn delivered_below(position: &Position) -> Option<i128> {
    match position.bookmark.delivered().as_slice() {
        [(_, Cut::Before(Cursor::Integer(end)))] => Some(*end),
        _ => None,
    }
}
