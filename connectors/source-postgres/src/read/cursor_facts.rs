//! What the catalogs say about a cursor: its index, its zone, its sequence and where its rows come from.

use tidemark_protocol::cursor::Transactions;
use tidemark_protocol::{Error, Result};
use tidemark_sql::backend::{CursorFacts, CursorSupport, OpenTransactions};
use tidemark_sql::read::CursorColumn;
use tidemark_table::{Column, CursorKind, StreamOptions};

use super::{OpenTable, citus, transactions};
use crate::quote;
use crate::storage::Storage;
use crate::table::Kind;

/// The id of the collation "C".
const BYTE_ORDER: u32 = 950;

impl CursorSupport for OpenTable {
    async fn cursor_facts(
        &self,
        column: &Column,
        cursor: &CursorColumn,
        options: &StreamOptions,
    ) -> Result<CursorFacts> {
        let source = self
            .table
            .column(&column.name)
            .ok_or_else(|| Error::system("The cursor is not among the columns"))?;
        let (oid, number) = (self.table.oid, source.number);
        let encodes_text = cursor.kind == CursorKind::Text && !self.database.facts.sorts_as_utf8;
        let leads_index = match options.cursor_fallback {
            None if encodes_text => "false".to_owned(),
            None => format!("indkey[0] = {number} AND indcollation[0] IN (0, {BYTE_ORDER})"),
            Some(_) => format!(
                "replace(pg_get_indexdef(indexrelid, 1, true), '\"', '') = {}",
                quote::text(&cursor.expression.replace('"', ""))
            ),
        };
        let is_out_of_order = match cursor.kind {
            CursorKind::Integer | CursorKind::Decimal => disorderly_sequence_query(oid, number),
            _ => "NULL".to_owned(),
        };
        // With a filter, a partial index is taken to have been made for it.
        let is_usable = if options.filter.is_some() {
            "true"
        } else {
            "indpred IS NULL"
        };
        let is_plain = self.table.kind == Kind::Table && !self.table.has_children;
        let is_copied = match is_plain {
            true => format!("SELECT FROM pg_subscription_rel WHERE srrelid = {oid}"),
            false => copied_parts_query(oid),
        };
        let sql = format!(
            "SELECT EXISTS (SELECT FROM pg_index JOIN pg_class c ON c.oid = indexrelid
                            WHERE indrelid = {oid} AND relam = 403 AND indisvalid AND {is_usable} AND {leads_index}),
                    EXISTS ({is_copied}), ({is_out_of_order})"
        );
        let row = self.database.query_one(&sql).await?;
        let can_be_indexed = self.table.kind != Kind::Derived && !encodes_text;
        let index_remedy = (!row.flag(0) && can_be_indexed).then(|| {
            format!(
                "Run: CREATE INDEX ON {} ({});",
                self.name,
                cursor.expression.replace("::text", "")
            )
        });
        let has_other_collation = cursor.kind == CursorKind::Text && source.collation != BYTE_ORDER;
        if row.flag(2) {
            return Err(Error::config(
                "the sequence behind the cursor has a CACHE above 1, cycles or counts down, so it hands out old numbers, \
                 and those rows would be missed. Run ALTER SEQUENCE … CACHE 1 NO CYCLE, or use another cursor or Xmin.",
            ));
        }
        if self.may_be_distributed() {
            citus::require_known_coordinator(&self.database).await?;
            let has_sequence = row.get(2).is_some();
            if has_sequence {
                citus::refuse_numbers_from_workers(self, &column.name).await?;
            }
        }
        let hidden_writers = match (self.database.facts.is_standby, row.flag(1)) {
            _ if self.table.has_storage(Storage::Fork) => {
                Some("on a server that is not known to be PostgreSQL")
            }
            (true, _) => Some("on a standby"),
            (_, true) => Some("behind a subscription, a foreign table or a materialized view"),
            _ => None,
        };
        let (mut now, mut mark) = ("now()".to_owned(), "highest".to_owned());
        if matches!(cursor.kind, CursorKind::Date | CursorKind::LocalTime) {
            let zone = quote::text(&zone(self, options).await?);
            now = format!("(now() AT TIME ZONE {zone})");
            if cursor.kind == CursorKind::LocalTime {
                // Six hours on the clock take longer than that when one repeats, and less when one is skipped.
                let elapsed = format!(
                    "(highest + '3h') AT TIME ZONE {zone} - (highest - interval '3h') AT TIME ZONE {zone}"
                );
                mark = format!("highest - greatest({elapsed} - '6h', interval '6h' - ({elapsed}))");
            }
        }
        Ok(CursorFacts {
            is_indexed: row.flag(0),
            index_remedy,
            has_other_collation,
            encodes_text,
            hidden_writers,
            now,
            mark,
        })
    }

    async fn open_transactions(
        &self,
        _: &CursorFacts,
        awaited: &[&Transactions],
    ) -> Result<OpenTransactions> {
        transactions::list(&self.database, self.may_be_distributed(), awaited).await
    }
}

impl OpenTable {
    /// Whether its rows may be written through other nodes of a Citus cluster.
    fn may_be_distributed(&self) -> bool {
        let is_view_in_cluster = self.table.kind == Kind::Derived && self.database.facts.platform.has_citus;
        is_view_in_cluster || self.table.has_storage(Storage::Distributed)
    }
}

/// Finds any part of a relation whose rows were written somewhere else.
fn copied_parts_query(oid: u32) -> String {
    format!(
        "WITH RECURSIVE parts(oid) AS (
           SELECT {oid}::oid
           UNION SELECT part FROM parts, LATERAL (
             SELECT inhrelid FROM pg_inherits WHERE inhparent = parts.oid
             UNION ALL SELECT refobjid FROM pg_rewrite r JOIN pg_depend ON classid = r.tableoid AND objid = r.oid
             WHERE ev_class = parts.oid AND refclassid = 'pg_class'::regclass) AS found(part))
         SELECT FROM parts JOIN pg_class USING (oid)
         WHERE relkind IN ('f', 'm') OR oid IN (SELECT srrelid FROM pg_subscription_rel)"
    )
}

/// The sequences that feed a column are those that it owns and those that its default names. With none, it gives NULL.
fn disorderly_sequence_query(oid: u32, number: i16) -> String {
    format!(
        "SELECT bool_or(seqcache > 1 OR seqcycle OR seqincrement < 0) FROM pg_sequence WHERE seqrelid IN (
           SELECT objid FROM pg_depend
           WHERE refclassid = 'pg_class'::regclass AND refobjid = {oid} AND refobjsubid = {number}
           UNION ALL SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = d.tableoid AND objid = d.oid
           WHERE adrelid = {oid} AND adnum = {number})"
    )
}

async fn zone(open: &OpenTable, options: &StreamOptions) -> Result<String> {
    let (id, database) = (&open.table.id, &open.database);
    if let Some(zone) = &options.cursor_timezone {
        // Postgres would read an offset such as +05:00 or UTC+5 as west of Greenwich.
        let is_name = zone.contains('/') || !zone.contains(|character: char| character.is_ascii_digit());
        let sql = format!("SELECT now() AT TIME ZONE {}", quote::text(zone));
        return match database.query(&sql).await {
            Err(error) if error.failure() == tidemark_protocol::Failure::Transient => Err(error),
            Ok(_) if is_name => Ok(zone.clone()),
            _ => Err(Error::config(format!(
                "`cursor_timezone` is `{zone}`, which is not the name of a zone. Use one such as America/Denver or UTC."
            ))),
        };
    }
    // The driver overrides this connection's zone at login, which hides the server's. What is left to see
    // is the database's own setting, and the log's zone, which is the server's unless one was changed alone.
    let sql = "SELECT coalesce((
                 SELECT substr(setting, length('timezone=') + 1) FROM pg_db_role_setting, unnest(setconfig) AS setting
                 WHERE setrole = 0 AND setting ILIKE 'timezone=%'
                   AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
                 ORDER BY setdatabase DESC LIMIT 1), current_setting('log_timezone'))";
    let zone = database.query_one(sql).await?.text(0).to_owned();
    log::info!(
        "Stream {id}: the cursor has no zone, and is taken to be in {zone}. If it is not, set `cursor_timezone`."
    );
    Ok(zone)
}
