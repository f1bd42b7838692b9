//! Cuts a table without a key into ranges of its pages.
//!
//! An update moves a row, perhaps from a page that is yet to be read to one that was. So the ranges
//! take only row versions from before the read began, which never move, and one last query takes
//! all the newer ones. A rewrite moves every row; it changes the file nodes, and the read starts again.

use serde::{Deserialize, Serialize};
use tidemark_protocol::Result;

use super::relation::Relation;
use crate::database::Row;
use crate::table::Kind;

/// The most rows that fit on a page of 8 kB.
const ROWS_PER_PAGE: u64 = 291;

/// Transaction ids compare correctly only within half of their 32-bit circle.
const LONGEST_XID_DISTANCE: u64 = 1 << 30;

/// The pages that are left to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PageSpan {
    /// Names the cluster and the files that the page numbers refer to.
    storage: String,
    /// Every transaction below this id had ended when the read began.
    horizon: u64,
    next: u64,
    end: u64,
}

/// Where a table's rows lie at one moment.
pub(super) struct Storage {
    name: String,
    files: u64,
    pages: u64,
    oldest_open: u64,
    next_xid: u64,
    is_local: bool,
}

impl Storage {
    pub(super) fn query(relation: &Relation) -> String {
        relation.storage_query(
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
            oldest_open: row.parse(3)?,
            next_xid: row.parse(4)?,
            is_local: row.flag(5),
        })
    }

    pub(super) async fn load(relation: &Relation) -> Result<Self> {
        Self::from_row(relation, &relation.database.query_one(&Self::query(relation)).await?)
    }
}

impl PageSpan {
    /// The whole table, if it can be read by pages. Before Postgres 14 each range would scan all of it.
    pub(super) async fn start(relation: &Relation) -> Result<Option<Self>> {
        let table = &relation.table;
        if table.kind == Kind::Derived
            || !table.is_wholly_readable
            || relation.database.facts.version < 14_00_00
        {
            return Ok(None);
        }
        let storage = Storage::load(relation).await?;
        let span = Self { storage: storage.name, horizon: storage.oldest_open, next: 0, end: storage.pages };
        Ok(storage.is_local.then_some(span))
    }

    /// Whether the rows still lie where they did.
    pub(super) fn fits(&self, storage: &Storage) -> bool {
        let distance = storage.next_xid.checked_sub(self.horizon);
        self.storage == storage.name && distance.is_some_and(|distance| distance < LONGEST_XID_DISTANCE)
    }

    /// The condition for the next range of at most `rows` rows, and what is left after it.
    pub(super) fn cut(self, storage: &Storage, rows: u64) -> (String, Option<Self>) {
        let is_newer = format!("age(xmin) BETWEEN 0 AND age('{}'::xid)", self.horizon as u32);
        if self.next >= self.end {
            let nothing_was_written = storage.next_xid == self.horizon;
            return (if nothing_was_written { "false".to_owned() } else { is_newer }, None);
        }
        let next = self.next + (rows / ROWS_PER_PAGE / storage.files.max(1)).max(1);
        let condition =
            format!("ctid >= '({},0)'::tid AND ctid < '({next},0)'::tid AND NOT {is_newer}", self.next);
        (condition, Some(Self { next, ..self }))
    }
}
