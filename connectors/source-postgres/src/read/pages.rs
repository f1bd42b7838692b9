//! Cuts a table without a key into ranges of its pages.
//!
//! An update moves a row, perhaps from an unread page to one that was already read. So the ranges take only
//! row versions from before the read began, which never move, and one last query takes all newer versions. A
//! table rewrite moves every row, but also changes the file ids, which restarts the read.
//!
//! Only plain heap tables are read this way. Even for those, the file size only decides where to cut: the
//! last query also takes any row beyond the last range, and a table with empty files is read by a plain
//! query.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Result};
use tidemark_sql::backend::{Chunk, Pages};
use tidemark_sql::read::Selection;

use super::files::{self, Files};
use super::queries::ChunkTransaction;
use super::{OpenTable, transactions};
use crate::basis::MAX_XID_DISTANCE;

/// The most rows that fit on a page of 8 kB.
const ROWS_PER_PAGE: u64 = 291;

/// Limits on listing the open transactions. Beyond them, every row since the oldest open one counts as new.
const MAX_XIDS_CHECKED: u64 = 1_000_000;
const MAX_XIDS_LISTED: usize = 1_000;

/// The pages that are left to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PageSpan {
    /// The [`Files::name`] of the files that the page numbers refer to.
    storage: String,
    /// When the read began, every transaction below this id had ended, except those in `open`.
    horizon: u64,
    open: Vec<u32>,
    /// The first unread page.
    next: u64,
    /// The number of pages when the read began.
    end: u64,
}

impl Pages for OpenTable {
    type PageSpan = PageSpan;

    async fn first_pages(&self) -> Result<Option<PageSpan>> {
        PageSpan::start(self).await
    }

    async fn pages_fit(&self, span: &PageSpan) -> Result<bool> {
        Ok(self.table.has_pages() && span.is_valid_for(&Files::load(self).await?))
    }

    async fn next_pages(
        &self,
        span: PageSpan,
        selection: &Selection,
        rows: u64,
    ) -> Result<Chunk<ChunkTransaction, PageSpan>> {
        let (transaction, row) = self.lock(selection, &Files::query(self)).await?;
        let files = row.map(|row| Files::from_row(self, &row)).transpose()?;
        let Some(files) = files.filter(|files| span.is_valid_for(files)) else {
            return Err(Error::transient(
                "the table was rewritten during the read. Run the sync again.",
            ));
        };
        let (condition, rest) = span.cut(&files, rows);
        Ok(Chunk {
            transaction,
            condition,
            rest,
        })
    }
}

impl PageSpan {
    /// The whole table, if it can be read by pages. Before Postgres 14, each range would be a full scan.
    async fn start(source: &OpenTable) -> Result<Option<Self>> {
        let table = &source.table;
        // Only a small table is read before its turn, and one query takes all of it.
        if !table.has_pages() || !source.turn.has_come() || source.database.facts.version < 14_00_00 {
            return Ok(None);
        }
        // The size is read second, so that it includes the pages of every transaction that counts as ended.
        let (horizon, open) = open_transactions(source).await?;
        let files = Files::load(source).await?;
        if !files.is_plain || files.longest() == 0 {
            return Ok(None);
        }
        Ok(Some(Self {
            end: files.longest(),
            storage: files.name,
            horizon,
            open,
            next: 0,
        }))
    }

    /// Whether the page numbers still refer to the same rows, and the transaction ids have not wrapped
    /// around.
    fn is_valid_for(&self, files: &Files) -> bool {
        let distance = files.next_xid.checked_sub(self.horizon);
        files.is_plain
            && self.storage == files.name
            && distance.is_some_and(|distance| distance < MAX_XID_DISTANCE)
    }

    /// The condition for the next range of at most `rows` rows, and what is left after it.
    fn cut(self, files: &Files, rows: u64) -> (String, Option<Self>) {
        let open = self.open.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let is_newer = format!(
            "({} OR xmin = ANY ('{{{open}}}'::xid[]))",
            files::written_since(self.horizon)
        );
        if self.next >= self.end {
            let nothing_was_written = files.next_xid == self.horizon && self.open.is_empty();
            let is_beyond = format!("ctid >= '({},0)'::tid", self.next);
            if nothing_was_written {
                return (is_beyond, None);
            }
            return (format!("({is_beyond} OR {is_newer})"), None);
        }
        let next = files.end_of_range(self.next, rows / ROWS_PER_PAGE);
        let condition = format!(
            "ctid >= '({},0)'::tid AND ctid < '({next},0)'::tid AND NOT {is_newer}",
            self.next
        );
        (condition, Some(Self { next, ..self }))
    }
}

/// A horizon id, and the ids below it that are still open. A snapshot's own list leaves out subtransactions.
async fn open_transactions(source: &OpenTable) -> Result<(u64, Vec<u32>)> {
    let database = &source.database;
    let Range {
        start: oldest,
        end: next,
    } = transactions::id_span(database).await?;
    if oldest < next && next - oldest <= MAX_XIDS_CHECKED {
        let sql = format!(
            "SELECT id % 4294967296 FROM generate_series({oldest}::int8, {next} - 1) AS id \
             WHERE pg_xact_status(id::text::xid8) = 'in progress' LIMIT {MAX_XIDS_LISTED}"
        );
        let open = database.query(&sql).await?;
        if open.len() < MAX_XIDS_LISTED {
            return Ok((next, open.iter().map(|row| row.parse(0)).collect::<Result<_>>()?));
        }
    }
    Ok((oldest, Vec::new()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(name: &str, next_xid: u64) -> Files {
        Files {
            name: name.to_owned(),
            pages: vec![2],
            next_xid,
            is_plain: true,
        }
    }

    fn span() -> PageSpan {
        PageSpan {
            storage: "a".to_owned(),
            horizon: 100,
            open: vec![90],
            next: 0,
            end: 2,
        }
    }

    #[test]
    fn ranges_leave_newer_rows_to_the_last_query() {
        let is_newer = "(age(xmin) BETWEEN 0 AND age('100'::xid) OR xmin = ANY ('{90}'::xid[]))";
        let (first, rest) = span().cut(&files("a", 100), 2 * ROWS_PER_PAGE);
        assert_eq!(
            first,
            format!("ctid >= '(0,0)'::tid AND ctid < '(2,0)'::tid AND NOT {is_newer}")
        );
        let (last, rest) = rest.unwrap().cut(&files("a", 100), 1);
        assert_eq!(last, format!("(ctid >= '(2,0)'::tid OR {is_newer})"));
        assert!(rest.is_none());
    }

    #[test]
    fn only_the_files_that_reach_into_a_range_make_it_shorter() {
        let mut files = files("a", 100);
        files.pages = [vec![10; 99], vec![1000]].concat();
        assert_eq!(files.end_of_range(0, 200), 2);
        assert_eq!(files.end_of_range(0, 5), 1);
        assert_eq!(files.end_of_range(9, 200), 110);
        assert_eq!(files.end_of_range(110, 200), 310);
    }

    #[test]
    fn a_rewrite_or_a_break_in_transaction_ids_invalidates_a_span() {
        assert!(span().is_valid_for(&files("a", 101)));
        assert!(!span().is_valid_for(&files("b", 101)));
        assert!(!span().is_valid_for(&files("a", 99)));
        assert!(!span().is_valid_for(&files("a", 100 + MAX_XID_DISTANCE)));
    }
}
