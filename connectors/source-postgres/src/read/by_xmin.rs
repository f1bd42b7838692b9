//! Syncs a table by `xmin`, the id of the transaction that wrote each row.
//!
//! Widened to 64 bits, that id is a cursor that never has to wait for open transactions: every transaction
//! below a snapshot's `xmin` has ended. Ids are comparable only within one unbroken history of the server,
//! which [`Lineage`] checks. Rows that joined the table with old ids, as in an attached partition, are found
//! by comparing the table with its saved basis.

use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tidemark_protocol::cursor::{Bookmark, Bound, Cursor};
use tidemark_protocol::{Error, Failure, Result, StreamWriter};
use tidemark_sql::backend::Backend;
use tidemark_sql::read::{CursorColumn, SqlCursorState, StreamState, by_system_cursor};
use tidemark_table::CursorKind;
use tidemark_table::cursor::{CursorDefinition, CursorState, Inherited};

use super::OpenTable;
use super::inherited::InheritedXmin;
use crate::basis::MAX_XID_DISTANCE;
use crate::quote;
use crate::table::POLICY_APPLIES_TO_ROLE;

type Relation = tidemark_sql::read::Relation<OpenTable>;

/// More ids than a server can assign between two WAL flushes. After a crash, it may assign those ids again.
const UNFLUSHED_XIDS: i128 = 1_000_000;

/// A promotion shows in `pg_control_recovery` at once, and in `timeline_id` after the next checkpoint.
pub(super) const TIMELINE: &str = "SELECT greatest(timeline_id, min_recovery_end_timeline) FROM pg_control_checkpoint(), pg_control_recovery()";

/// Identifies the server history in which a bookmark's transaction ids are valid.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lineage {
    /// The cluster and its timeline. A failover or a restore starts a new timeline, which reuses ids.
    history: String,
    /// When the server's statistics were last reset. Every crash resets them.
    statistics_reset: String,
    #[serde(default, rename = "parts", skip_serializing)]
    _parts_in_0_1_0: IgnoredAny,
    #[serde(default, rename = "covered", skip_serializing)]
    _covered_in_0_1_0: IgnoredAny,
}

/// The server's history and transaction ids at the start of the read.
struct ServerSnapshot {
    lineage: Lineage,
    oldest_open: u64,
    next_xid: u64,
}

impl Backend for OpenTable {
    type Lineage = Lineage;
    type InheritedPosition = InheritedXmin;

    async fn read_by_system_cursor(
        relation: Arc<Relation>,
        stream: &mut StreamWriter<StreamState<Self>>,
    ) -> Result<()> {
        read(relation, stream).await
    }
}

async fn read(relation: Arc<Relation>, stream: &mut StreamWriter<StreamState<OpenTable>>) -> Result<()> {
    let table = &relation.backend.table;
    relation
        .settings
        .window
        .require_unbounded("Xmin has no dates. Name a date column as the stream's `window_column`")?;
    refuse_volatile_conditions(&relation).await?;
    let definition = CursorDefinition {
        cursor: "xmin".to_owned(),
        kind: CursorKind::Integer,
        filter: relation.options.filter.clone(),
        period: relation.period.clone(),
    };
    let server = ServerSnapshot::load(&relation).await?;
    let mut state: SqlCursorState<OpenTable> = match stream.state()? {
        Some(StreamState::Cursor(saved)) => saved.resume(definition, &table.id),
        Some(StreamState::Inherited(inherited)) => {
            let xid = match inherited {
                Inherited::Other(xmin) => xmin.full_id(server.next_xid),
                _ => None,
            };
            let mut state: SqlCursorState<OpenTable> = CursorState::new(definition);
            state.inherit_value(xid.map(|xid| Cursor::Integer(xid.into())), &table.id);
            // With a lineage set, the inherited id is checked for wraparound below.
            state.extra.lineage = Some(server.lineage.clone());
            state
        }
        _ => CursorState::new(definition),
    };
    if let Some(saved) = state.extra.lineage.replace(server.lineage.clone()) {
        server.rewind_if_history_broke(&saved, &mut state, &relation);
    }
    let mark = Cursor::Integer(server.oldest_open.into());
    by_system_cursor(&relation, server.column(), mark, state, stream).await
}

/// Fails if a row can start to pass the filter or a row policy without being written. Xmin would miss that
/// row.
///
/// This can happen if the condition uses the time, another table, or a function that may read either.
async fn refuse_volatile_conditions(relation: &Relation) -> Result<()> {
    let OpenTable { database, table, .. } = &relation.backend;
    let filter = &relation.options.filter;
    if filter.is_none() && !table.has_row_security {
        return Ok(());
    }
    let sql = format!(
        r"SELECT origin FROM (
            SELECT 'its `filter`' AS origin, lower({}) AS condition
            UNION ALL SELECT format('the row policy %I', polname), lower(pg_get_expr(polqual, polrelid)) FROM pg_policy
            WHERE polrelid = {} AND polcmd IN ('r', '*') AND row_security_active(polrelid)
              AND {POLICY_APPLIES_TO_ROLE}) AS conditions
          WHERE condition ~ '''(now|today|yesterday|tomorrow)'''
             OR regexp_replace(condition, '''[^'']*''', '', 'g') ~ '\m(select|table|current_date|current_time|current_timestamp|localtime|localtimestamp)\M'
             OR EXISTS (SELECT FROM regexp_matches(condition, '(\w+)\s*\(', 'g') AS called(name)
                        JOIN pg_proc ON proname = name[1] AND proname <> ALL ('{{current_setting, concat, concat_ws, format, to_char}}')
                        GROUP BY proname HAVING bool_and(provolatile <> 'i') OR proname = 'age')",
        quote::text(filter.as_deref().unwrap_or_default()),
        table.oid
    );
    let sql = format!("SET LOCAL standard_conforming_strings = on; {sql}");
    match database.query(&sql).await?.first() {
        None => Ok(()),
        Some(row) => Err(Error::config(format!(
            "{} depends on the time, on another table or on a function that may read those. So a row can \
             begin to pass it without being written, and Xmin would miss that row. Use a cursor or a full \
             refresh.",
            row.text(0)
        ))),
    }
}

impl ServerSnapshot {
    async fn load(relation: &Relation) -> Result<Self> {
        let OpenTable { database, table, .. } = &relation.backend;
        if !table.has_system_columns() {
            return Err(Error::config(
                "Xmin cannot read a view, a foreign table, or a table on which the role has only column \
                 grants. Use the `Compare` method, a cursor or a full refresh.",
            ));
        }
        table.require_heap_rows("Xmin")?;
        let timeline = match database.query_one(TIMELINE).await {
            Ok(row) => row.text(0).to_owned(),
            Err(error) if error.failure() == Failure::Transient => return Err(error),
            Err(error) => {
                let remedy = "Xmin could not notice a failover, after which it would miss rows. Let the role execute \
                              pg_control_checkpoint() and pg_control_recovery(), or use a cursor";
                return Err(Error::config(format!("{remedy}: {error}")).with_cause(error));
            }
        };
        let now = database
            .query_one("SELECT pg_snapshot_xmin(s), pg_snapshot_xmax(s), stats_reset FROM pg_current_snapshot() s, pg_stat_archiver")
            .await?;
        let history = format!("{}/{timeline}", database.facts.identity);
        let lineage = Lineage {
            history,
            statistics_reset: now.text(2).to_owned(),
            _parts_in_0_1_0: IgnoredAny,
            _covered_in_0_1_0: IgnoredAny,
        };
        Ok(Self {
            lineage,
            oldest_open: now.parse(0)?,
            next_xid: now.parse(1)?,
        })
    }

    /// Moves the bookmark back to the last id that can still be trusted.
    fn rewind_if_history_broke(
        &self,
        saved: &Lineage,
        state: &mut SqlCursorState<OpenTable>,
        relation: &Relation,
    ) {
        let Some(Cursor::Integer(settled)) = state.bookmark.settled() else {
            return;
        };
        let delivered = delivered_below(state);
        let next_xid = i128::from(self.next_xid);
        let (bookmark, cause) = if saved.history != self.lineage.history {
            (
                Bookmark::default(),
                "everything again, because the server has failed over or was restored",
            )
        } else if next_xid - delivered.unwrap_or(*settled) >= MAX_XID_DISTANCE.into() {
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
        state.rewind(bookmark);
    }

    /// The expression for a row's 64-bit `xmin`. Ids wrap around, so one that seems to be in the future is
    /// very old.
    fn column(&self) -> CursorColumn {
        let wide = self.oldest_open;
        let narrow = wide as u32;
        let expression = format!(
            "(CASE WHEN age(xmin) < 0 THEN -1::int8 << 40 ELSE {wide}::int8 + age('{narrow}'::xid) - age(xmin) END)"
        );
        CursorColumn::plain(expression, CursorKind::Integer, false)
    }
}

/// The id below which every row was delivered, if the bookmark is one such range.
fn delivered_below(state: &SqlCursorState<OpenTable>) -> Option<i128> {
    match state.bookmark.delivered().as_slice() {
        [(_, Bound::Before(Cursor::Integer(end)))] => Some(*end),
        _ => None,
    }
}
