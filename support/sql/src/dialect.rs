//! The parts of SQL that differ between servers.

use chrono::{DateTime, Utc};
use tidemark_protocol::cursor::Cursor;
use tidemark_protocol::{Malformed, StreamId};
use tidemark_table::{Column, CursorKind, QueryStream};

use crate::read::CursorColumn;

/// How a server writes names and values. Each result must be a single name or value whatever the input, so
/// that no input can inject SQL.
pub trait Dialect {
    /// Whether an index serves `(a, b) > (1, 2)`.
    const COMPARES_ROWS: bool;

    /// A quoted identifier.
    fn name(name: &str) -> String;

    /// A `SELECT` that skips the first `offset` rows of `query`, and gives at most `rows` of the rest.
    fn limit(query: &str, rows: u64, offset: u64) -> String {
        match offset {
            0 => format!("{query} LIMIT {rows}"),
            _ => format!("{query} LIMIT {rows} OFFSET {offset}"),
        }
    }

    /// A literal for a cursor's value, given the text that the server printed for it.
    fn value(kind: CursorKind, printed: &str) -> String;

    /// A literal for a time, to compare with a cursor of this kind.
    fn time(kind: CursorKind, time: DateTime<Utc>) -> String;

    /// The expression that prints a key column in the form that [`key_value`](Self::key_value) takes.
    fn key_text(column: &Column) -> String {
        Self::name(&column.name)
    }

    /// Whether the index of the paging key sorts this column against the direction of the key's first column.
    /// A server that [compares rows](Self::COMPARES_ROWS) must offer no such key.
    fn is_reversed(_column: &Column) -> bool {
        false
    }

    /// A literal that compares, in the column's own order, as the value that was printed.
    fn key_value(column: &Column, printed: &str) -> String;

    /// An expression that hashes a column's value, or a part of a long one. Widening the type must not change
    /// it.
    fn hash(column: &Column) -> String;

    /// The condition for a row in which the named column is not NULL.
    fn has_value(name: &str) -> String;

    /// A column as a cursor, with the column that stands in where it is NULL.
    fn cursor(&self, column: &Column, fallback: Option<&Column>, kind: CursorKind) -> CursorColumn;

    /// A cursor's value from a [`RawRow`](crate::backend::RawRow), or `None` if it counts as NULL.
    fn decode(kind: CursorKind, raw: &[u8]) -> Result<Option<Cursor>, Malformed>;
}

/// What a stream's queries read from: a table, or any other expression that may follow `FROM`.
pub struct FromItem {
    /// The text after `FROM`, such as `"public"."orders"` or `(SELECT …) AS q`.
    pub expression: String,
    /// What qualifies a column's name: the table's name, or the expression's alias.
    pub qualifier: String,
}

impl FromItem {
    /// A query's result.
    pub fn query(query: &QueryStream) -> Self {
        Self {
            expression: query.subquery(),
            qualifier: QueryStream::ALIAS.to_owned(),
        }
    }

    /// The table or view with a stream's name.
    pub fn table<D: Dialect>(id: &StreamId) -> Self {
        let name = match &id.namespace {
            Some(schema) => format!("{}.{}", D::name(schema), D::name(&id.name)),
            None => D::name(&id.name),
        };
        Self {
            expression: name.clone(),
            qualifier: name,
        }
    }
}
