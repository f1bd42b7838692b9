//! A table, or another FROM expression, as one stream reads it.

use std::sync::Arc;

use tidemark_protocol::{Batches, Error, Result, Settings, StreamSettings, StreamWriter, Turn};
use tidemark_table::cursor::Period;
use tidemark_table::{StreamOptions, Table, catalog_key};

use super::full_refresh::window_column;
use super::scan::MIN_ROWS;
use super::{LARGE_TABLE_BYTES, ReadMode, Selection, StreamState};
use crate::FromItem;
use crate::backend::{Backend, OpenedTable, RawRow, RowSink, TableSize, TextRow};

/// The rows in a first chunk, before their width is known.
const FIRST_NARROW_ROWS: u64 = 2_000;
const FIRST_WIDE_ROWS: u64 = 50;

/// The rows of one stream, with its settings and the way to query them.
pub struct Relation<B> {
    /// Runs the queries.
    pub backend: B,
    /// The columns and keys.
    pub table: Table,
    /// The stream's window and lookback.
    pub settings: StreamSettings,
    /// The stream's filter and other SQL settings.
    pub options: StreamOptions,
    /// Set if the dates limit another column than the stream's cursor. They are then part of the filter, and
    /// `settings` has none.
    pub period: Option<Period>,
    /// Whether a comparison must also send the unchanged rows between the dates.
    pub(super) is_restated: bool,
    pub(super) mode: ReadMode,
    pub(super) from: FromItem,
    /// The user's filter as a condition, or `true`.
    pub(super) filter: String,
    /// The columns that identify a row in the destination. Empty in a snapshot, because the CDC run checks
    /// the key.
    pub(super) key: Vec<String>,
    /// Whether `key` was the table's primary key when the catalog was made, and no longer is.
    pub(super) has_lost_key: bool,
    pub(super) size: TableSize,
    pub(super) batches: Batches,
    pub(super) turn: Turn,
    /// How many attempts in a row have failed. Chunks shrink with each failure, in case it was a timeout.
    pub(super) failures: u32,
}

impl<B: Backend> Relation<B> {
    /// The server must have accepted the [`filter_trial`](StreamOptions::filter_trial) of `options`.
    pub(crate) fn new(
        opened: OpenedTable<B>,
        mode: ReadMode,
        settings: &Settings,
        options: StreamOptions,
        stream: &StreamWriter<StreamState<B>>,
        failures: u32,
    ) -> Arc<Self> {
        let OpenedTable {
            backend,
            table,
            from,
            size,
        } = opened;
        let configured_key = options.primary_key.clone();
        let mut relation = Self {
            settings: StreamSettings::default(),
            period: None,
            is_restated: false,
            key: Vec::new(),
            has_lost_key: false,
            filter: options.condition().unwrap_or_else(|| "true".to_owned()),
            batches: stream.batches(),
            turn: stream.turn().clone(),
            backend,
            table,
            options,
            mode,
            from,
            size,
            failures,
        };
        if !relation.is_snapshot() {
            relation.settings = settings.stream(&relation.table.id);
            relation.is_restated = settings.is_restatement();
            relation.key = catalog_key(stream.configured());
            // The user vouches for a key that the config names.
            let is_vouched_for =
                !configured_key.is_empty() && configured_key.iter().all(|name| relation.key.contains(name));
            relation.has_lost_key = !is_vouched_for && relation.table.has_lost_key(stream.configured());
        }
        Arc::new(relation)
    }

    /// For a read by a cursor: if the stream has a `window_column`, makes the dates a filter on that column.
    pub(super) async fn filter_by_dates(mut self: Arc<Self>) -> Result<Arc<Self>> {
        let Some(name) = self.options.window_column.clone() else {
            return Ok(self);
        };
        let Some(column) = window_column(&self).await? else {
            return Ok(self);
        };
        let relation =
            Arc::get_mut(&mut self).ok_or_else(|| Error::system("A table is shared before its read"))?;
        let dates = std::mem::take(&mut relation.settings.window).ranges();
        relation.filter = column.select::<B>(&relation.filter, &dates).condition();
        relation.period = Some(Period { column: name, dates });
        Ok(self)
    }

    pub(super) fn is_snapshot(&self) -> bool {
        matches!(self.mode, ReadMode::Snapshot { .. })
    }

    /// How many rows are sure to fit in a chunk.
    pub(super) fn first_chunk_rows(&self) -> u64 {
        if self.size.has_wide_rows {
            FIRST_WIDE_ROWS
        } else {
            FIRST_NARROW_ROWS
        }
    }

    /// Whether a read of the table is worth opening all connections for. Further logins would cost a small table
    /// more than they save.
    pub(super) fn is_large(&self) -> bool {
        self.size.bytes > LARGE_TABLE_BYTES
    }

    /// Divides the size of a chunk by four for each attempt that has failed.
    pub(super) fn after_failures(&self, rows: u64) -> u64 {
        (rows >> (2 * self.failures)).max(MIN_ROWS)
    }

    /// The names of the selected columns.
    pub(super) fn selected_names(&self) -> impl Iterator<Item = &str> {
        let columns = self.table.columns_at(self.backend.selected());
        columns.map(|column| column.name.as_str())
    }

    /// `SELECT {list}` of the rows that pass the filter and meet `condition`.
    pub(super) fn select(&self, list: &str, condition: &str) -> String {
        format!(
            "SELECT {list} FROM {} WHERE {} AND {condition}",
            self.from.expression, self.filter
        )
    }

    /// A subquery for the highest cursor among the rows that meet `condition`, after skipping `skipped` rows.
    /// Unlike `max`, this form reads an index from its end on every server.
    pub(super) fn highest(&self, cursor: &str, condition: &str, skipped: u32) -> String {
        let rows = self.select(cursor, &format!("{condition} AND {cursor} IS NOT NULL"));
        format!(
            "({})",
            B::limit(&format!("{rows} ORDER BY 1 DESC"), 1, skipped.into())
        )
    }

    /// Whether a row passes the filter and meets `condition`.
    pub(super) async fn has_row(&self, condition: &str) -> Result<bool> {
        let sql = B::limit(&self.select("1", condition), 1, 0);
        let row = self.probe(&Selection::of(self.filter.clone()), &sql).await?;
        Ok(row.is_some())
    }

    /// Runs a query for at most one row.
    pub(super) async fn probe(&self, selection: &Selection, sql: &str) -> Result<Option<TextRow>> {
        let (transaction, row) = self.backend.begin(selection, sql).await?;
        B::finish(transaction).await;
        Ok(row)
    }

    /// Runs `SELECT {query}` for one row, and gives its values in the encoding that the table's rows have.
    pub(super) async fn fetch_raw<const N: usize>(&self, query: &str) -> Result<[Option<Vec<u8>>; N]> {
        let (mut transaction, _) = self
            .backend
            .begin(&Selection::of(self.filter.clone()), "")
            .await?;
        let mut values = RawValues([const { None }; N]);
        self.backend.fetch(&mut transaction, query, &mut values).await?;
        B::finish(transaction).await;
        Ok(values.0)
    }

    /// Reports the table's size, if the server's statistics know it.
    pub(super) fn estimate(&self, stream: &StreamWriter<StreamState<B>>) {
        if self.size.rows > 0 && self.options.filter.is_none() && self.period.is_none() {
            stream.estimate(self.size.rows, self.size.bytes);
        }
    }
}

struct RawValues<const N: usize>([Option<Vec<u8>>; N]);

impl<const N: usize> RowSink for RawValues<N> {
    fn add(&mut self, row: &impl RawRow) -> Result<bool> {
        for (index, value) in self.0.iter_mut().enumerate() {
            *value = row.field(index)?.map(<[u8]>::to_vec);
        }
        Ok(false)
    }
}
