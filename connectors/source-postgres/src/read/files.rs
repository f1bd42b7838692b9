//! The files that hold a table's rows: its own, or those of its partitions and children.

use std::time::Duration;

use md5::{Digest, Md5};
use tidemark_protocol::Result;
use tidemark_sql::backend::TableSize;

use super::OpenTable;
use crate::database::{Database, Row};
use crate::storage::Storage;
use crate::table::Table;

/// How long the size query may take before a warning says that the table is probably locked.
const SILENT_WAIT: Duration = Duration::from_secs(5);

/// A query of the `pg_class c` rows that hold a table's data.
fn parts_query(table: &Table, select_list: &str) -> String {
    format!(
        "WITH RECURSIVE tree(oid) AS (SELECT {}::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = oid) \
         SELECT {select_list} FROM tree JOIN pg_class c USING (oid) WHERE c.relkind <> 'p'",
        table.oid
    )
}

/// Estimates a table's size. Rows count as wide if the table has TOAST data, or is not plain heap.
pub(super) async fn size(database: &Database, table: &Table) -> Result<TableSize> {
    let totals = "coalesce(sum(greatest(reltuples, 0)::int8), 0), coalesce(sum(pg_relation_size(c.oid)), 0), \
                      bool_or(pg_relation_size(reltoastrelid) > 0)";
    let sql = parts_query(table, totals);
    let mut query = std::pin::pin!(database.query_one(&sql));
    let row = match tokio::time::timeout(SILENT_WAIT, &mut query).await {
        Ok(row) => row?,
        Err(_) => {
            log::warn!(
                "Stream {} is waiting for its table, which is probably locked. pg_blocking_pids() shows by \
                 whom. To fail instead, add `options=-c lock_timeout=10s` to `jdbc_url_params`.",
                table.id
            );
            query.await?
        }
    };
    Ok(TableSize {
        rows: row.parse(0)?,
        bytes: row.parse(1)?,
        has_wide_rows: row.flag(2) || !table.is_plain(),
    })
}

/// The files that hold a table's rows at one moment.
pub(super) struct Files {
    /// Identifies the cluster and the files. A rewrite, a TRUNCATE or a new partition changes this name.
    pub(super) name: String,
    /// The length of each file.
    pub(super) pages: Vec<u64>,
    pub(super) next_xid: u64,
    /// Whether all the files are plain heap, and so hold all the rows.
    pub(super) is_plain: bool,
}

impl Files {
    pub(super) fn query(open: &OpenTable) -> String {
        let select_list = format!(
            "string_agg(c.oid || ':' || pg_relation_filenode(c.oid), ',' ORDER BY c.oid), \
             coalesce(json_agg(coalesce(pg_relation_size(c.oid), 0) / current_setting('block_size')::int), '[]'), \
             pg_snapshot_xmax(pg_current_snapshot()), bool_and({} = 'heap')",
            Storage::expression(&open.database.facts.platform)
        );
        parts_query(&open.table, &select_list)
    }

    pub(super) fn from_row(open: &OpenTable, row: &Row) -> Result<Self> {
        // Saved state holds this digest. It is computed here because a server in FIPS mode has no `md5()`.
        let digest = u128::from_be_bytes(Md5::digest(row.text(0)).into());
        Ok(Self {
            name: format!("{}/{digest:032x}", open.database.facts.identity),
            pages: row.json(1)?,
            next_xid: row.parse(2)?,
            is_plain: row.flag(3),
        })
    }

    pub(super) fn longest(&self) -> u64 {
        self.pages.iter().copied().max().unwrap_or(0)
    }

    /// The end of a range that begins at the page `start`, and takes at most `limit` pages from all the files
    /// together. A range is at least one page long.
    pub(super) fn end_of_range(&self, start: u64, limit: u64) -> u64 {
        let taken = |end: u64| -> u64 {
            self.pages
                .iter()
                .map(|pages| end.min(*pages).saturating_sub(start))
                .sum()
        };
        let ends: Vec<u64> = (start + 1..=start + limit).collect();
        let fitting_ends = ends.partition_point(|end| taken(*end) <= limit);
        start + fitting_ends.max(1) as u64
    }

    pub(super) async fn load(open: &OpenTable) -> Result<Self> {
        Self::from_row(open, &open.database.query_one(&Self::query(open)).await?)
    }
}

/// The condition for rows that transaction `xid` or a later one wrote.
pub(super) fn written_since(xid: u64) -> String {
    format!("age(xmin) BETWEEN 0 AND age('{}'::xid)", xid as u32)
}
