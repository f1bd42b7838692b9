//! What a SQL source supplies for one table to be read: its dialect, its rows, and what its server can tell.

use chrono::{DateTime, Utc};
use serde_json::Value;
use tidemark_protocol::cursor::{Cursor, Transactions};
use tidemark_protocol::{ConfiguredStream, Error, Malformed, Record, Result};

use crate::basis::Basis;
use crate::read::{CursorColumn, Selection};
use crate::{Column, CursorKind, StreamOptions};

/// Values as the server prints them.
pub type TextRow = Vec<Option<String>>;

/// How a server spells names and values. Whatever the text, each result is one name or one value.
pub trait Dialect {
    /// Whether an index serves `(a, b) > (1, 2)`.
    const COMPARES_ROWS: bool;

    /// A quoted identifier.
    fn name(name: &str) -> String;

    /// A literal for a cursor's value as the server printed it.
    fn value(kind: CursorKind, printed: &str) -> String;

    /// A literal for a time, to compare with a cursor of this kind.
    fn time(kind: CursorKind, time: DateTime<Utc>) -> String;

    /// The expression that prints a key column so that [`key_value`](Self::key_value) can spell it again.
    fn key_text(column: &Column) -> String {
        Self::name(&column.name)
    }

    /// A literal that compares, in the column's own order, as the value that was printed.
    fn key_value(column: &Column, printed: &str) -> String;

    /// An expression that hashes a column's value, or a part of a long one, and is the same after the type was widened.
    fn hash(column: &Column) -> String;

    /// The condition for a row that is not sent with a plain null in this column.
    fn has_value(name: &str) -> String;

    /// A column as a cursor, with the column that stands in where it is NULL.
    fn cursor(&self, column: &Column, fallback: Option<&Column>, kind: CursorKind) -> CursorColumn;

    /// A cursor's value from a [`RawRow`], unless it counts as NULL.
    fn decode(kind: CursorKind, raw: &[u8]) -> Result<Option<Cursor>, Malformed>;
}

/// A row as the server sent it.
pub trait RawRow {
    /// Writes the selected columns, which come first.
    fn encode(&self, record: &mut Record<'_>) -> Result<()>;

    /// The bytes of one field, unless it is NULL.
    fn field(&self, index: usize) -> Result<Option<&[u8]>, Malformed>;
}

/// Takes the rows of a query.
pub trait RowSink: Send {
    /// Takes one, and says whether [`make_room`](Self::make_room) must be awaited before the next.
    fn add(&mut self, row: &impl RawRow) -> Result<bool>;

    /// Hands on the rows so far.
    fn make_room(&mut self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// Runs the queries of one table.
pub trait Rows: Dialect + Send + Sync + 'static {
    /// A connection that is set aside for one chunk.
    type Transaction: Send + 'static;

    /// How many transactions can be open at once.
    fn connections(&self) -> usize;

    /// The expression that fetches each selected column, as [`RawRow::encode`] takes it.
    fn select_list(&self) -> Vec<String>;

    /// Begins a transaction for reading some of `selection`, and gives the last row of `probe`, which may be empty.
    fn begin(
        &self,
        selection: &Selection,
        probe: &str,
    ) -> impl Future<Output = Result<(Self::Transaction, Option<TextRow>)>> + Send;

    /// Ends a transaction that has no more to do.
    fn finish(transaction: Self::Transaction) -> impl Future<Output = ()> + Send;

    /// Runs `SELECT {query}`, which sees all that was committed before it, and ends the transaction.
    fn fetch(
        &self,
        transaction: Self::Transaction,
        query: &str,
        sink: &mut impl RowSink,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// What a server tells of where a table's rows lie. Its answers are saved in state as they are.
pub trait Storage: Rows {
    /// The start of a walk over a table that has no key, if there is a way to make one.
    fn first_pages(&self) -> impl Future<Output = Result<Option<Value>>> + Send {
        async { Ok(None) }
    }

    /// Whether the rest of such a walk still means the same rows.
    fn pages_fit(&self, _left: &Value) -> impl Future<Output = Result<bool>> + Send {
        async { Ok(false) }
    }

    /// The transaction and condition for the next pages, of at most `rows` rows, and what is left after them.
    fn next_pages(
        &self,
        _left: &Value,
        _selection: &Selection,
        _rows: u64,
    ) -> impl Future<Output = Result<(Self::Transaction, String, Option<Value>)>> + Send {
        async { Err(Error::system("This source cannot read by pages")) }
    }
}

/// What a server tells of a table's identity and definition.
pub trait Describe: Rows + Sized {
    /// The places of the selected columns.
    fn selected(&self) -> &[usize];

    /// The basis of the table as it was opened. Parts that differ from those in `saved` are examined.
    fn basis(&self, key: Vec<String>, saved: Option<&Basis>) -> impl Future<Output = Result<Basis>> + Send;

    /// Opens the table that now has this one's name.
    fn reopen(&self, configured: &ConfiguredStream) -> impl Future<Output = Result<Self>> + Send;

    /// The condition for the rows in some of the basis's parts, if they can be told from the others.
    fn in_parts(&self, _ids: &[&str]) -> Option<String> {
        None
    }
}

/// What a server tells of a cursor and of those who write it.
pub trait Writers: Rows {
    /// Looks the cursor up in the catalogs, and warns of any danger that [`CursorFacts`] has no field for.
    fn cursor_facts(
        &self,
        column: &Column,
        cursor: &CursorColumn,
        options: &StreamOptions,
    ) -> impl Future<Output = Result<CursorFacts>> + Send;

    /// Lists the open transactions. One of `awaited` that may go on under another id is listed under its old one too.
    ///
    /// It must fail rather than see less than `facts` promised, since a transaction that is not listed counts as ended.
    fn open_transactions(
        &self,
        facts: &CursorFacts,
        awaited: &[&Transactions],
    ) -> impl Future<Output = Result<Listing>> + Send;
}

/// What the catalogs say about a cursor.
pub struct CursorFacts {
    /// Whether an index finds its ranges.
    pub is_indexed: bool,
    /// How to give it an index, if it lacks one and could have one.
    pub index_remedy: Option<String>,
    /// Whether it is text that the column's collation orders otherwise than its bytes do.
    pub defies_collation: bool,
    /// Whether its values are an encoding of the column's text, which another tool's bookmark cannot be compared with.
    pub encodes_text: bool,
    /// Why its writers cannot all be seen, to end the sentence "Not all open transactions can be seen …".
    pub unseen_writers: Option<&'static str>,
    /// The server's present, in the cursor's terms.
    pub now: String,
    /// The mark, as an expression of a time named `highest`. It is lower while daylight saving moves the clocks.
    pub mark: String,
}

/// Open transactions.
#[derive(Default)]
pub struct Listing {
    /// Their ids.
    pub transactions: Transactions,
    /// A description of each by its id.
    pub names: Vec<(String, String)>,
    /// No running transaction began before this.
    pub earliest: Option<DateTime<Utc>>,
}

/// All that a table is read through.
pub trait Backend: Storage + Writers + Describe {}

impl<T: Storage + Writers + Describe> Backend for T {}
