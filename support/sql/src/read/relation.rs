//! A table as one stream reads it.

use std::sync::Arc;

use tidemark_protocol::{Batches, Result, Settings, StreamSettings, StreamWriter};

use super::{Selection, State};
use crate::backend::{Backend, RawRow, RowSink, TextRow};
use crate::columns::catalog_key;
use crate::{StreamOptions, Table};

/// The rows in a first chunk, before their width is known.
const FIRST_NARROW_ROWS: u64 = 2_000;
const FIRST_WIDE_ROWS: u64 = 50;

/// A table's size, as far as the server's statistics know it.
pub struct Size {
    /// Its rows.
    pub rows: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Whether a row may be more than a few kilobytes.
    pub has_wide_rows: bool,
}

/// A table, the settings of its stream, and the way to its rows.
pub struct Relation<B> {
    /// The connector's side.
    pub backend: B,
    /// The table.
    pub table: Table,
    /// The shared settings of its stream.
    pub settings: StreamSettings,
    /// The SQL ones.
    pub options: StreamOptions,
    /// The quoted, qualified name.
    pub(super) name: String,
    /// The user's filter as a condition, or `true`.
    pub(super) filter: String,
    /// The columns that the destination knows a row by. A snapshot leaves those to its log.
    pub(super) key: Vec<String>,
    /// Whether those were the table's primary key when the catalog was made, and no longer are.
    pub(super) has_lost_key: bool,
    pub(super) size: Size,
    pub(super) batches: Batches,
    /// How many attempts in a row have failed. Chunks shrink with each, in case they timed out.
    pub(super) failures: u32,
    /// In a snapshot, what takes the place of each row's closing brace.
    pub(super) trailer: Option<Vec<u8>>,
}

/// A query that the server takes, as one statement, only if a filter is one whole expression.
///
/// It has no parentheses, since those would let `a) OR (b` pass. The line break ends a comment.
pub fn filter_trial(table: &str, filter: &str) -> String {
    format!("SELECT 1 FROM {table} WHERE CASE WHEN {filter}\n THEN true END LIMIT 0")
}

impl<B: Backend> Relation<B> {
    /// The filter in `options` must have passed its [`filter_trial`]. A snapshot has a `trailer`, and no window.
    pub fn new(
        (backend, table, size): (B, Table, Size),
        settings: &Settings,
        options: StreamOptions,
        stream: &StreamWriter<State>,
        failures: u32,
        trailer: Option<&[u8]>,
    ) -> Arc<Self> {
        let (key, has_lost_key) = match trailer {
            Some(_) => (Vec::new(), false),
            None => (
                catalog_key(stream.configured()),
                table.destination_key(stream.configured()).is_err(),
            ),
        };
        let parts = table.id.namespace.iter().chain([&table.id.name]);
        Arc::new(Self {
            key,
            has_lost_key,
            name: parts.map(|part| B::name(part)).collect::<Vec<_>>().join("."),
            filter: options.condition().unwrap_or_else(|| "true".to_owned()),
            settings: trailer.map_or_else(
                || settings.stream(&table.id).clone(),
                |_| StreamSettings::default(),
            ),
            trailer: trailer.map(<[u8]>::to_vec),
            batches: stream.batches(),
            failures,
            backend,
            table,
            options,
            size,
        })
    }

    /// How many rows are sure to fit in a chunk.
    pub(super) fn first_chunk_rows(&self) -> u64 {
        if self.size.has_wide_rows {
            FIRST_WIDE_ROWS
        } else {
            FIRST_NARROW_ROWS
        }
    }

    /// A subquery for the cursor of the row that has `skipped` higher ones, of those that meet a condition.
    /// Unlike `max`, this form reads an index from its end on every server.
    pub(super) fn highest(&self, cursor: &str, condition: &str, skipped: u32) -> String {
        let Self { name, filter, .. } = self;
        format!(
            "(SELECT {cursor} FROM {name} WHERE {filter} AND {condition} AND {cursor} IS NOT NULL ORDER BY 1 DESC LIMIT 1 OFFSET {skipped})"
        )
    }

    /// Runs a query for at most one row.
    pub(super) async fn probe(&self, selection: &Selection, sql: &str) -> Result<Option<TextRow>> {
        let (transaction, row) = self.backend.begin(selection, sql).await?;
        B::finish(transaction).await;
        Ok(row)
    }

    /// Runs `SELECT {query}` for one row, and gives its values in the form that the table's rows have.
    pub(super) async fn fetch_raw<const N: usize>(&self, query: &str) -> Result<[Option<Vec<u8>>; N]> {
        struct Values<const N: usize>([Option<Vec<u8>>; N]);
        impl<const N: usize> RowSink for Values<N> {
            fn add(&mut self, row: &impl RawRow) -> Result<bool> {
                for (index, value) in self.0.iter_mut().enumerate() {
                    *value = row.field(index)?.map(<[u8]>::to_vec);
                }
                Ok(false)
            }
        }
        let (transaction, _) = self
            .backend
            .begin(&Selection::of(self.filter.clone()), "")
            .await?;
        let mut values = Values([const { None }; N]);
        self.backend.fetch(transaction, query, &mut values).await?;
        Ok(values.0)
    }

    /// Reports the table's size, if the server's statistics know it.
    pub(super) fn estimate(&self, stream: &StreamWriter<State>) {
        if self.size.rows > 0 && self.options.filter.is_none() {
            stream.estimate(self.size.rows, self.size.bytes);
        }
    }
}
