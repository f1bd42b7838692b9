//! The files that hold a table's rows: its own, or those of its partitions and children.

use std::time::Duration;

use tidemark_protocol::Result;

use super::relation::Relation;
use crate::database::{Database, Row};
use crate::table::Table;

/// The rows in a first chunk, before their width is known. Rows that lie whole in their pages are narrow.
const FIRST_NARROW_ROWS: u64 = 2_000;
const FIRST_WIDE_ROWS: u64 = 50;

/// How long the first look at a table may take before the log says what it is probably waiting for.
const SILENT_WAIT: Duration = Duration::from_secs(5);

/// A query of the `pg_class c` rows that hold a table's data.
pub(super) fn parts_query(table: &Table, select_list: &str) -> String {
    format!(
        "WITH RECURSIVE tree(oid) AS (SELECT {}::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = oid) \
         SELECT {select_list} FROM tree JOIN pg_class c USING (oid) WHERE c.relkind <> 'p'",
        table.oid
    )
}

/// A table's size, as far as the server's statistics know it.
pub(super) struct Size {
    pub(super) rows: u64,
    pub(super) bytes: u64,
    /// How many rows are sure to fit in a chunk.
    pub(super) first_chunk_rows: u64,
}

impl Size {
    pub(super) async fn load(database: &Database, table: &Table) -> Result<Self> {
        let totals = "coalesce(sum(greatest(reltuples, 0)::int8), 0), coalesce(sum(pg_relation_size(c.oid)), 0), \
                      bool_or(pg_relation_size(reltoastrelid) > 0)";
        let sql = parts_query(table, totals);
        let mut query = std::pin::pin!(database.query_one(&sql));
        let row = match tokio::time::timeout(SILENT_WAIT, &mut query).await {
            Ok(row) => row?,
            Err(_) => {
                log::warn!(
                    "Stream {} is waiting for its table, which is probably locked. pg_blocking_pids() shows by whom. \
                     To fail instead, add `options=-c lock_timeout=10s` to `jdbc_url_params`.",
                    table.id
                );
                query.await?
            }
        };
        let first_chunk_rows = if row.flag(2) { FIRST_WIDE_ROWS } else { FIRST_NARROW_ROWS };
        Ok(Self { rows: row.parse(0)?, bytes: row.parse(1)?, first_chunk_rows })
    }
}

/// Where a table's rows lie at one moment.
pub(super) struct Storage {
    /// Names the cluster and the files. A rewrite, a TRUNCATE or a new partition changes it.
    pub(super) name: String,
    pub(super) files: u64,
    /// The length of the longest file.
    pub(super) pages: u64,
    pub(super) oldest_open_xid: u64,
    pub(super) next_xid: u64,
    pub(super) is_local: bool,
}

impl Storage {
    pub(super) fn query(relation: &Relation) -> String {
        parts_query(
            &relation.table,
            "md5(string_agg(c.oid || ':' || pg_relation_filenode(c.oid), ',' ORDER BY c.oid)), count(*), \
             coalesce(max(pg_relation_size(c.oid)), 0) / current_setting('block_size')::int, \
             pg_snapshot_xmin(pg_current_snapshot()), pg_snapshot_xmax(pg_current_snapshot()), \
             bool_and(c.relkind <> 'f')",
        )
    }

    pub(super) fn from_row(relation: &Relation, row: &Row) -> Result<Self> {
        Ok(Self {
            name: format!("{}/{}", relation.database.facts.identity, row.text(0)),
            files: row.parse(1)?,
            pages: row.parse(2)?,
            oldest_open_xid: row.parse(3)?,
            next_xid: row.parse(4)?,
            is_local: row.flag(5),
        })
    }

    pub(super) async fn load(relation: &Relation) -> Result<Self> {
        Self::from_row(relation, &relation.database.query_one(&Self::query(relation)).await?)
    }
}

/// The condition for rows that transaction `xid` or a later one wrote.
pub(super) fn written_since(xid: u64) -> String {
    format!("age(xmin) BETWEEN 0 AND age('{}'::xid)", xid as u32)
}
