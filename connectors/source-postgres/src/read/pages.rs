//! Cuts a table without a key into ranges of its pages.
//!
//! An update moves a row, perhaps from a page that is yet to be read to one that was. So the ranges
//! take only row versions from before the read began, which never move, and one last query takes
//! all the newer ones. A rewrite moves every row; it changes the file nodes, and the read starts again.
//!
//! Only plain heap tables are read this way. Even there the files' size only says where to cut: the last query also
//! takes any row beyond the last range, and a table whose files are empty is read by a query like any other.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Result};
use tidemark_sql::backend::{Chunk, Pages};
use tidemark_sql::read::Selection;

use super::files::{self, Files};
use super::{OpenTable, transactions};
use crate::basis::LONGEST_XID_DISTANCE;
use crate::database::Transaction;

/// The most rows that fit on a page of 8 kB.
const ROWS_PER_PAGE: u64 = 291;

/// Limits on listing the open transactions. Past them, all rows since the oldest count as new.
const MOST_XIDS_ASKED: u64 = 1_000_000;
const MOST_XIDS_LISTED: usize = 1_000;

/// The pages that are left to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PageSpan {
    /// Names the cluster and the files that the page numbers refer to.
    storage: String,
    /// When the read began, every transaction below this id had ended, but for those in `open`.
    horizon: u64,
    open: Vec<u32>,
    next: u64,
    end: u64,
}

impl Pages for OpenTable {
    type PageSpan = PageSpan;

    async fn first_pages(&self) -> Result<Option<PageSpan>> {
        PageSpan::start(self).await
    }

    async fn pages_fit(&self, span: &PageSpan) -> Result<bool> {
        Ok(self.table.has_pages() && span.fits(&Files::load(self).await?))
    }

    async fn next_pages(
        &self,
        span: PageSpan,
        selection: &Selection,
        rows: u64,
    ) -> Result<Chunk<Transaction, PageSpan>> {
        let (transaction, row) = self.lock(selection, &Files::query(self)).await?;
        let files = row
            .map(|row| Files::from_row(self, &row))
            .transpose()?
            .filter(|files| span.fits(files));
        let files = files.ok_or_else(|| {
            Error::transient("the table was rewritten during the read. Run the sync again.")
        })?;
        let (condition, rest) = span.cut(&files, rows);
        Ok(Chunk {
            transaction,
            condition,
            rest,
        })
    }
}

impl PageSpan {
    /// The whole table, if it can be read by pages. Before Postgres 14 each range would scan all of it.
    async fn start(source: &OpenTable) -> Result<Option<Self>> {
        let table = &source.table;
        if !table.has_pages() || source.database.facts.version < 14_00_00 {
            return Ok(None);
        }
        // The size comes second, so that it counts the pages of every transaction that is taken as ended.
        let (horizon, open) = open_transactions(source).await?;
        let storage = Files::load(source).await?;
        let span = Self {
            storage: storage.name,
            horizon,
            open,
            next: 0,
            end: storage.pages,
        };
        Ok((storage.is_plain && storage.pages > 0).then_some(span))
    }

    /// Whether the rows still lie where they did.
    fn fits(&self, storage: &Files) -> bool {
        let distance = storage.next_xid.checked_sub(self.horizon);
        storage.is_plain
            && self.storage == storage.name
            && distance.is_some_and(|distance| distance < LONGEST_XID_DISTANCE)
    }

    /// The condition for the next range of at most `rows` rows, and what is left after it.
    fn cut(self, storage: &Files, rows: u64) -> (String, Option<Self>) {
        let open = self.open.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let is_newer = format!(
            "({} OR xmin = ANY ('{{{open}}}'::xid[]))",
            files::written_since(self.horizon)
        );
        if self.next >= self.end {
            let nothing_was_written = storage.next_xid == self.horizon && self.open.is_empty();
            let is_beyond = format!("ctid >= '({},0)'::tid", self.next);
            return (
                if nothing_was_written {
                    is_beyond
                } else {
                    format!("({is_beyond} OR {is_newer})")
                },
                None,
            );
        }
        let next = self.next + (rows / ROWS_PER_PAGE / storage.files.max(1)).max(1);
        let condition = format!(
            "ctid >= '({},0)'::tid AND ctid < '({next},0)'::tid AND NOT {is_newer}",
            self.next
        );
        (condition, Some(Self { next, ..self }))
    }
}

/// An id, and those below it that are still open. A snapshot's own list would leave out savepoints.
async fn open_transactions(source: &OpenTable) -> Result<(u64, Vec<u32>)> {
    let database = &source.database;
    let Range {
        start: oldest,
        end: next,
    } = transactions::id_span(database).await?;
    if oldest < next && next - oldest <= MOST_XIDS_ASKED {
        let sql = format!(
            "SELECT id % 4294967296 FROM generate_series({oldest}::int8, {next} - 1) AS id \
             WHERE pg_xact_status(id::text::xid8) = 'in progress' LIMIT {MOST_XIDS_LISTED}"
        );
        let open = database.query(&sql).await?;
        if open.len() < MOST_XIDS_LISTED {
            return Ok((next, open.iter().map(|row| row.parse(0)).collect::<Result<_>>()?));
        }
    }
    Ok((oldest, Vec::new()))
}
