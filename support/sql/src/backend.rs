//! The traits that a connector implements for one opened table: running its queries, and describing it.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use tidemark_protocol::cursor::Transactions;
use tidemark_protocol::{ConfiguredStream, Error, Malformed, Record, Result, StreamWriter};
use tidemark_table::basis::Basis;
use tidemark_table::{Column, Saveable, StreamOptions, Table};

use crate::read::{CursorColumn, Relation, Selection, StreamState};
use crate::{Dialect, FromItem};

/// Values as the server prints them.
pub type TextRow = Vec<Option<String>>;

/// A stream's table, checked against the catalog and ready to be read.
pub struct OpenedTable<B> {
    /// Runs the queries.
    pub backend: B,
    /// The columns and keys.
    pub table: Table,
    /// What the queries read from.
    pub from: FromItem,
    /// Decides the size of the first chunk, and feeds progress bars.
    pub size: TableSize,
}

/// A table's size, as far as the server's statistics know it.
pub struct TableSize {
    /// The number of rows, or 0 if it is not known.
    pub rows: u64,
    /// The bytes that the rows take.
    pub bytes: u64,
    /// Whether a row may be more than a few kilobytes.
    pub has_wide_rows: bool,
}

/// A row as the server sent it.
pub trait RawRow {
    /// Writes the selected columns, which come first in the row.
    fn encode(&self, record: &mut Record<'_>) -> Result<()>;

    /// The bytes of one field, or `None` for NULL.
    fn field(&self, index: usize) -> Result<Option<&[u8]>, Malformed>;
}

/// Receives the rows of a query.
pub trait RowSink: Send {
    /// Adds a row. Returns true if [`flush`](Self::flush) must be awaited before the next row.
    fn add(&mut self, row: &impl RawRow) -> Result<bool>;

    /// Passes on the rows added so far. This can wait a long time, so drop the last row first to free its
    /// memory.
    fn flush(&mut self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// Runs the queries of one table.
pub trait Queries: Dialect + Sized + Send + Sync + 'static {
    /// A connection that is set aside for one chunk.
    type Transaction: Send + 'static;

    /// How many transactions can be open at once.
    fn connections(&self) -> usize;

    /// Says that all of them will soon be needed. See [`Pool::open_all`](crate::pool::Pool::open_all).
    fn open_connections(&self) {}

    /// See [`Pool::is_distant`](crate::pool::Pool::is_distant).
    fn is_distant(&self) -> bool {
        false
    }

    /// The expression that fetches each selected column, in the form that [`RawRow::encode`] takes.
    fn select_list(&self) -> Vec<String>;

    /// Begins a transaction for reading part of `selection`. Runs the query `probe` in it, unless that is
    /// empty, and returns its last row.
    fn begin(
        &self,
        selection: &Selection,
        probe: &str,
    ) -> impl Future<Output = Result<(Self::Transaction, Option<TextRow>)>> + Send;

    /// Ends a transaction, and gives its connection back.
    fn finish(transaction: Self::Transaction) -> impl Future<Output = ()> + Send;

    /// Runs `SELECT {query}`, which must see all that was committed before it.
    fn fetch(
        &self,
        transaction: &mut Self::Transaction,
        query: &str,
        sink: &mut impl RowSink,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// Cuts a table that has no key into ranges of its storage. The defaults read such a table in one query.
pub trait Pages: Queries {
    /// The pages that are left to read, as state saves them. Use [`NotUsed`](tidemark_table::cursor::NotUsed)
    /// with the default methods.
    type PageSpan: Saveable;

    /// All of the table's pages, if it can be read that way.
    fn first_pages(&self) -> impl Future<Output = Result<Option<Self::PageSpan>>> + Send {
        async { Ok(None) }
    }

    /// Whether a saved span is still valid: the table has not been rewritten since.
    fn pages_fit(&self, _span: &Self::PageSpan) -> impl Future<Output = Result<bool>> + Send {
        async { Ok(false) }
    }

    /// Takes pages of at most `rows` rows off the front of a span.
    fn next_pages(
        &self,
        _span: Self::PageSpan,
        _selection: &Selection,
        _rows: u64,
    ) -> impl Future<Output = Result<Chunk<Self::Transaction, Self::PageSpan>>> + Send {
        async { Err(Error::system("This source cannot read by pages")) }
    }
}

/// One query's worth of rows.
pub struct Chunk<T, R> {
    /// The transaction to read the rows in.
    pub transaction: T,
    /// The SQL condition that narrows the selection down to these rows.
    pub condition: String,
    /// What is left of the read after this chunk.
    pub rest: Option<R>,
}

/// Describes a table's identity and definition, so that changes of them are noticed.
pub trait Describe: Queries {
    /// The indexes of the selected columns.
    fn selected(&self) -> &[usize];

    /// The basis of the table as it was opened. For each part that differs from `saved`, it also finds out
    /// what the part contains.
    fn basis(&self, key: Vec<String>, saved: Option<&Basis>) -> impl Future<Output = Result<Basis>> + Send;

    /// Opens the table that now has this table's name. `None` if there is none.
    fn reopen(&self, configured: &ConfiguredStream) -> impl Future<Output = Result<Option<Self>>> + Send;

    /// The condition for the rows in some of the basis's parts, if they can be told from the others.
    fn in_parts(&self, _ids: &[&str]) -> Option<String> {
        None
    }
}

/// Describes a cursor column, and the transactions that may write to it.
pub trait CursorSupport: Queries {
    /// Looks the cursor up in the catalogs. It also warns of any risk that [`CursorFacts`] has no field for.
    fn cursor_facts(
        &self,
        column: &Column,
        cursor: &CursorColumn,
        options: &StreamOptions,
    ) -> impl Future<Output = Result<CursorFacts>> + Send;

    /// Lists the open transactions. If one of `awaited` may be continuing under a new id, its old id is
    /// listed too.
    ///
    /// A transaction that is not listed counts as ended. So this must fail if it can see fewer transactions
    /// than `facts` says it can.
    fn open_transactions(
        &self,
        facts: &CursorFacts,
        awaited: &[&Transactions],
    ) -> impl Future<Output = Result<OpenTransactions>> + Send;
}

/// What the catalogs say about a cursor.
pub struct CursorFacts {
    /// Whether an index finds ranges of the cursor.
    pub is_indexed: bool,
    /// How to add an index, if there is none and there could be one.
    pub index_remedy: Option<String>,
    /// Whether the cursor is text whose collation may differ from the order of its bytes.
    pub has_other_collation: bool,
    /// Whether the cursor is an encoding of the column's text, which another tool's bookmark cannot be
    /// compared with.
    pub encodes_text: bool,
    /// Set if some writers are hidden. It is worded to end the sentence "Not all open transactions can be
    /// seen …".
    pub hidden_writers: Option<&'static str>,
    /// An expression for the server's present, in the cursor's zone.
    pub now: String,
    /// A SQL expression that computes the mark from a time column named `highest`. The mark is below
    /// `highest` around a daylight saving change.
    pub mark: String,
}

/// One listing of a server's open transactions.
#[derive(Default)]
pub struct OpenTransactions {
    /// The transactions' ids.
    pub transactions: Transactions,
    /// Pairs of an id and a description for users.
    pub names: Vec<(String, String)>,
    /// No running transaction began before this time.
    pub earliest: Option<DateTime<Utc>>,
}

/// What comparing a table with its row index needs of the server. The defaults suit a server that keeps no
/// version in its rows: every row is then read and hashed.
pub trait CompareSupport: Queries {
    /// The expression for where a row is stored. It is used only together with [`version`](Self::version).
    const ADDRESS: &'static str = "NULL";

    /// Whether a hash of a row's raw fields can stand in for its version, which saves encoding an unchanged row.
    /// The fields and the table's definition must then decide the record alone.
    const HASHES_RAW_ROWS: bool = false;

    /// Asks the server about the table as it is now. `key` names the columns of the stream's key.
    fn compare_facts(&self, key: &[String]) -> impl Future<Output = Result<CompareFacts>> + Send;

    /// Appends the JSON that a record has for the selected column with this index.
    fn encode_value(&self, index: usize, raw: Option<&[u8]>, out: &mut Vec<u8>) -> Result<()>;

    /// An expression for a 64-bit integer: a hash of `seed` and of something that changes whenever the row is
    /// written. It is used only if [`CompareFacts::history`] is set.
    fn version(&self, _seed: u64) -> String {
        "0".to_owned()
    }

    /// A condition that finds the rows at some values of [`ADDRESS`](Self::ADDRESS) quickly. It may match
    /// other rows too.
    fn at_addresses(_addresses: &[Vec<u8>]) -> String {
        "true".to_owned()
    }
}

/// What the server says about a table that is to be compared.
#[derive(Default)]
pub struct CompareFacts {
    /// The server's clock, in microseconds since 1970.
    pub now_micros: i64,
    /// Changes if the server may sort the key differently, although its types and collations are the same.
    pub collation: String,
    /// Set if rows have versions. It changes if a version may have been used again, as after a failover.
    pub history: Option<String>,
    /// Whether row security may hide rows from the login.
    pub has_row_security: bool,
}

/// Everything that a read needs of a table. A system cursor is a value that the server keeps in every row,
/// such as `xmin`. A server with none uses [`NotUsed`](tidemark_table::cursor::NotUsed) for both types.
pub trait Backend: Pages + CursorSupport + CompareSupport + Describe {
    /// Identifies the server's history. Values of the system cursor are comparable only within one history.
    type Lineage: Saveable;
    /// Another tool's position in a system cursor.
    type InheritedPosition: Saveable;

    /// Checks the lineage, finds the mark, and calls [`by_system_cursor`](crate::read::by_system_cursor).
    fn read_by_system_cursor(
        _relation: Arc<Relation<Self>>,
        _stream: &mut StreamWriter<StreamState<Self>>,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Err(Error::system("This source has no system cursor")) }
    }
}
