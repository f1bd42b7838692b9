//! Looks up a cursor column in the catalogs: its index, its time zone, its sequence, and who writes its rows.

use tidemark_protocol::cursor::Transactions;
use tidemark_protocol::{Error, Failure, Result};
use tidemark_sql::backend::{CursorFacts, CursorSupport, OpenTransactions};
use tidemark_sql::read::CursorColumn;
use tidemark_table::{Column, CursorKind, StreamOptions};

use super::{OpenTable, citus, transactions};
use crate::quote;
use crate::storage::Storage;
use crate::table::TableKind;

/// The id of the collation "C", which sorts by bytes.
const C_COLLATION: u32 = 950;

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
        let encodes_text = cursor.kind == CursorKind::Text && !self.database.facts.sorts_as_utf8;
        let sql = self.facts_query(source.number, cursor, options, encodes_text);
        let row = self.database.query_one(&sql).await?;
        let is_indexed = row.flag(0);
        let has_remote_writers = row.flag(1);
        let has_sequence = row.get(2).is_some();
        let has_unordered_sequence = row.flag(2);
        let can_be_indexed = self.table.kind != TableKind::Derived && !encodes_text;
        let index_remedy = (!is_indexed && can_be_indexed).then(|| {
            format!(
                "Run: CREATE INDEX ON {} ({});",
                self.name,
                cursor.expression.replace("::text", "")
            )
        });
        let has_other_collation = cursor.kind == CursorKind::Text && source.collation != C_COLLATION;
        if has_unordered_sequence {
            return Err(Error::config(
                "the sequence behind the cursor has a CACHE above 1, cycles or counts down, so it hands out \
                 old numbers, and those rows would be missed. Run ALTER SEQUENCE … CACHE 1 NO CYCLE, or use \
                 another cursor or Xmin.",
            ));
        }
        if self.may_be_distributed() {
            citus::require_known_coordinator(&self.database).await?;
            if has_sequence {
                citus::refuse_numbers_from_workers(self, &column.name).await?;
            }
        }
        let hidden_writers = if self.table.has_storage(Storage::Fork) {
            Some("on a server that is not known to be PostgreSQL")
        } else if self.database.facts.is_standby {
            Some("on a standby")
        } else if has_remote_writers {
            Some("behind a subscription, a foreign table or a materialized view")
        } else {
            None
        };
        let mut now = "now()".to_owned();
        let mut mark = "highest".to_owned();
        if matches!(cursor.kind, CursorKind::Date | CursorKind::LocalTime) {
            let zone = quote::text(&cursor_zone(self, options).await?);
            now = format!("(now() AT TIME ZONE {zone})");
            if cursor.kind == CursorKind::LocalTime {
                // Near a daylight saving change, the mark stays behind by the size of the shift. The shift
                // is how far the six local hours around the highest value differ from six real hours.
                let elapsed = format!(
                    "(highest + '3h') AT TIME ZONE {zone} - (highest - interval '3h') AT TIME ZONE {zone}"
                );
                mark = format!("highest - greatest({elapsed} - '6h', interval '6h' - ({elapsed}))");
            }
        }
        Ok(CursorFacts {
            is_indexed,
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
    /// A query for three facts about a cursor: whether an index serves it, whether rows are written on
    /// another server, and whether its sequence can go backwards. The last is NULL if the column has no
    /// sequence.
    fn facts_query(
        &self,
        number: i16,
        cursor: &CursorColumn,
        options: &StreamOptions,
        encodes_text: bool,
    ) -> String {
        let oid = self.table.oid;
        let leads_index = match options.cursor_fallback {
            None if encodes_text => "false".to_owned(),
            None => format!("indkey[0] = {number} AND indcollation[0] IN (0, {C_COLLATION})"),
            Some(_) => format!(
                "replace(pg_get_indexdef(indexrelid, 1, true), '\"', '') = {}",
                quote::text(&cursor.expression.replace('"', ""))
            ),
        };
        let is_unordered = match cursor.kind {
            CursorKind::Integer | CursorKind::Decimal => unordered_sequence_query(oid, number),
            _ => "NULL".to_owned(),
        };
        // If the stream has a filter, a partial index is assumed to match it.
        let is_usable = if options.filter.is_some() {
            "true"
        } else {
            "indpred IS NULL"
        };
        let copied_parts = if self.table.kind == TableKind::Table && !self.table.has_children {
            format!("SELECT FROM pg_subscription_rel WHERE srrelid = {oid}")
        } else {
            copied_parts_query(&self.table.relations())
        };
        // Access method 403 is the B-tree.
        format!(
            "SELECT EXISTS (SELECT FROM pg_index JOIN pg_class c ON c.oid = indexrelid
                            WHERE indrelid = {oid} AND relam = 403 AND indisvalid AND {is_usable} AND {leads_index}),
                    EXISTS ({copied_parts}), ({is_unordered})"
        )
    }

    /// Whether the table's rows may be written through other nodes of a Citus cluster.
    fn may_be_distributed(&self) -> bool {
        let is_view_in_cluster =
            self.table.kind == TableKind::Derived && self.database.facts.platform.has_citus;
        is_view_in_cluster || self.table.has_storage(Storage::Distributed)
    }
}

/// A query for the parts of some relations whose rows are first written somewhere else.
fn copied_parts_query(relations: &str) -> String {
    format!(
        "WITH RECURSIVE parts(oid) AS (
           SELECT unnest({relations})
           UNION SELECT part FROM parts, LATERAL (
             SELECT inhrelid FROM pg_inherits WHERE inhparent = parts.oid
             UNION ALL SELECT refobjid FROM pg_rewrite r JOIN pg_depend ON classid = r.tableoid AND objid = r.oid
             WHERE ev_class = parts.oid AND refclassid = 'pg_class'::regclass) AS found(part))
         SELECT FROM parts JOIN pg_class USING (oid)
         WHERE relkind IN ('f', 'm') OR oid IN (SELECT srrelid FROM pg_subscription_rel)"
    )
}

/// A query for whether a sequence that the column owns, or that its default names, can assign numbers out of
/// order. The result is NULL if there is no such sequence.
fn unordered_sequence_query(oid: u32, number: i16) -> String {
    format!(
        "SELECT bool_or(seqcache > 1 OR seqcycle OR seqincrement < 0) FROM pg_sequence WHERE seqrelid IN (
           SELECT objid FROM pg_depend
           WHERE refclassid = 'pg_class'::regclass AND refobjid = {oid} AND refobjsubid = {number}
           UNION ALL SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = d.tableoid AND objid = d.oid
           WHERE adrelid = {oid} AND adnum = {number})"
    )
}

/// The time zone of a cursor whose type has none: `cursor_timezone`, or else the server's zone.
async fn cursor_zone(open: &OpenTable, options: &StreamOptions) -> Result<String> {
    let id = &open.table.id;
    let database = &open.database;
    if let Some(zone) = &options.cursor_timezone {
        // Postgres would read an offset such as +05:00 or UTC+5 as west of Greenwich.
        let is_name = zone.contains('/') || !zone.contains(|character: char| character.is_ascii_digit());
        let sql = format!("SELECT now() AT TIME ZONE {}", quote::text(zone));
        return match database.query(&sql).await {
            Err(error) if error.failure() == Failure::Transient => Err(error),
            Ok(_) if is_name => Ok(zone.clone()),
            _ => Err(Error::config(format!(
                "`cursor_timezone` is `{zone}`, which is not the name of a zone. Use one such as \
                 America/Denver or UTC."
            ))),
        };
    }
    // The login sets this connection's zone, which hides the server's. Two things are still
    // visible: the database's own setting, and `log_timezone`, which equals the server's zone unless only one
    // was changed.
    let sql = "SELECT coalesce((
                 SELECT substr(setting, length('timezone=') + 1) FROM pg_db_role_setting, unnest(setconfig) AS setting
                 WHERE setrole = 0 AND setting ILIKE 'timezone=%'
                   AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
                 ORDER BY setdatabase DESC LIMIT 1), current_setting('log_timezone'))";
    let zone = database.query_one(sql).await?.text(0).to_owned();
    log::info!(
        "Stream {id}: the cursor has no zone, and is taken to be in {zone}. If it is not, set \
         `cursor_timezone`."
    );
    Ok(zone)
}
