//! Observes the mark: the highest cursor in the data that later writes cannot fall behind.

use tidemark_protocol::cursor::{Cursor, Ranges};
use tidemark_protocol::{Error, Result};

use super::chunks::Selection;
use super::cursor_column::{CursorColumn, CursorKind};
use super::relation::Relation;
use crate::encode::wire;
use crate::quote;
use crate::table::{Column, Kind};

/// The id of the collation "C".
const BYTE_ORDER: u32 = 950;

/// A number or a text has no clock to show that it is too high, as one typed in by hand may be. So the
/// mark stays this many rows below the top.
const DOUBTED_ROWS: u32 = 100;

/// What the catalogs say about a cursor.
pub(super) struct CursorFacts {
    pub(super) is_indexed: bool,
    /// Where the rows are read, if their writers cannot be seen from there.
    pub(super) unseen_writers: Option<&'static str>,
    /// The zone of a cursor without one, as a literal.
    zone: Option<String>,
}

/// What one look at the data found.
pub(super) struct Probe {
    /// The highest value that is not in the future.
    pub(super) highest: Option<Cursor>,
    /// That value, or a lower one where it cannot be trusted.
    pub(super) mark: Option<Cursor>,
    /// The number of rows to read, where finding the mark took a scan of the table anyway.
    pub(super) pending_rows: Option<i64>,
    pub(super) leaves_out_nulls: bool,
}

impl CursorFacts {
    pub(super) async fn load(relation: &Relation, source: &Column, column: &CursorColumn) -> Result<Self> {
        let (id, oid, number) = (&relation.table.id, relation.table.oid, source.number);
        let leads_index = match relation.options.cursor_fallback {
            None => format!("indkey[0] = {number} AND indcollation[0] IN (0, {BYTE_ORDER})"),
            Some(_) => format!(
                "replace(pg_get_indexdef(indexrelid, 1, true), '\"', '') = {}",
                quote::text(&column.expression.replace('"', ""))
            ),
        };
        let is_out_of_order = match column.kind {
            CursorKind::Integer | CursorKind::Decimal => disorderly_sequence_query(oid, number),
            _ => "false".to_owned(),
        };
        // With a filter, a partial index is taken to have been made for it.
        let is_usable = if relation.options.filter.is_some() { "true" } else { "indpred IS NULL" };
        let is_plain = relation.table.kind == Kind::Table && !relation.table.has_children;
        let is_copied = match is_plain {
            true => format!("SELECT FROM pg_subscription_rel WHERE srrelid = {oid}"),
            false => copied_parts_query(oid),
        };
        let sql = format!(
            "SELECT EXISTS (SELECT FROM pg_index JOIN pg_class c ON c.oid = indexrelid
                            WHERE indrelid = {oid} AND relam = 403 AND indisvalid AND {is_usable} AND {leads_index}),
                    EXISTS ({is_copied}), ({is_out_of_order})"
        );
        let row = relation.database.query_one(&sql).await?;
        if !row.flag(0) && relation.table.kind != Kind::Derived {
            log::warn!(
                "Stream {id}: the cursor has no index, so every run scans the whole table twice. Run: \
                 CREATE INDEX ON {} ({});",
                relation.name,
                column.expression.replace("::text", "")
            );
        }
        if column.kind == CursorKind::Text && source.collation != BYTE_ORDER {
            log::warn!(
                "Stream {id}: a text cursor is compared by its bytes, not by its collation. That suits ISO dates and \
                 ids of one length and case; with other text, pick another cursor or rows can be missed."
            );
        }
        if row.flag(2) {
            log::warn!(
                "Stream {id}: the sequence behind the cursor has a CACHE above 1, cycles or counts down, so it hands out old \
                 numbers, and those rows are missed. Run ALTER SEQUENCE … CACHE 1, or use another cursor."
            );
        }
        let unseen_writers = match (relation.database.facts.is_standby, row.flag(1)) {
            (true, _) => Some("on a standby"),
            (_, true) => Some("behind a subscription, a foreign table or a materialized view"),
            _ => None,
        };
        let has_no_zone = matches!(column.kind, CursorKind::Date | CursorKind::LocalTime);
        let zone = if has_no_zone { Some(quote::text(&zone(relation).await?)) } else { None };
        Ok(Self { is_indexed: row.flag(0), unseen_writers, zone })
    }

    /// The server's present, in the cursor's terms.
    pub(super) fn now(&self) -> String {
        self.zone.as_ref().map_or_else(|| "now()".to_owned(), |zone| format!("(now() AT TIME ZONE {zone})"))
    }

    pub(super) async fn probe(
        &self,
        relation: &Relation,
        column: &CursorColumn,
        pending: &Ranges,
    ) -> Result<Probe> {
        let (table, filter, cursor) = (&relation.name, &relation.filter, &column.expression);
        let present = &column.is_present;
        let is_left_out = match column.is_nullable && !relation.settings.window.ranges().contains(None) {
            true => format!("{cursor} IS NULL"),
            false => "false".to_owned(),
        };
        // A view may have an index underneath, which only the plain form can use.
        let found = if self.is_indexed || relation.table.kind == Kind::Derived {
            format!(
                "SELECT max({cursor}), NULL::int8, EXISTS (SELECT FROM {table} WHERE {filter} AND {is_left_out}) \
                 FROM {table} WHERE {filter} AND {present}"
            )
        } else {
            format!(
                "SELECT max({cursor}) FILTER (WHERE {present}), count(*) FILTER (WHERE {}), bool_or({is_left_out}) \
                 FROM {table} WHERE {filter}",
                column.select("true", pending).condition()
            )
        };
        // Near the end of daylight saving, local time is about to repeat: stay behind by as much as it does.
        let mark = match (&self.zone, column.kind) {
            (Some(zone), CursorKind::LocalTime) => format!(
                "highest - greatest('0', (highest + '3h') AT TIME ZONE {zone} - (highest - interval '3h') AT TIME ZONE {zone} - '6h')"
            ),
            (_, kind) if kind.is_time() => "highest".to_owned(),
            _ => format!(
                "(SELECT {cursor} FROM {table} WHERE {filter} AND {present} AND {cursor} IS NOT NULL ORDER BY 1 DESC OFFSET {DOUBTED_ROWS} LIMIT 1)"
            ),
        };
        let select = format!(
            "SELECT highest, {mark}, pending, nulls FROM ({found}) AS found(highest, pending, nulls)"
        );
        let [highest, mark, pending_rows, nulls] =
            relation.fetch_binary(&Selection::of(filter.clone()), &select).await?;
        Ok(Probe {
            highest: highest.map(|raw| column.decode(&raw)).transpose()?,
            mark: mark.map(|raw| column.decode(&raw)).transpose()?,
            pending_rows: pending_rows.map(|raw| wire::integer(&raw)).transpose()?,
            leaves_out_nulls: nulls.is_some_and(|raw| raw == [1]),
        })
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

/// The sequences that feed a column are those that it owns and those that its default names.
fn disorderly_sequence_query(oid: u32, number: i16) -> String {
    format!(
        "SELECT bool_or(seqcache > 1 OR seqcycle OR seqincrement < 0) FROM pg_sequence WHERE seqrelid IN (
           SELECT objid FROM pg_depend
           WHERE refclassid = 'pg_class'::regclass AND refobjid = {oid} AND refobjsubid = {number}
           UNION ALL SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = d.tableoid AND objid = d.oid
           WHERE adrelid = {oid} AND adnum = {number})"
    )
}

async fn zone(relation: &Relation) -> Result<String> {
    let (id, database) = (&relation.table.id, &relation.database);
    if let Some(zone) = &relation.options.cursor_timezone {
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
