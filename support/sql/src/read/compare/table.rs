//! A table that is being compared: its key, its queries, and how their rows are taken apart.

use std::sync::Arc;

use serde_json::json;
use tidemark_protocol::cursor::Cursor;
use tidemark_protocol::{ConfiguredStream, Error, FieldType, Malformed, Result};
use tidemark_table::basis::Basis;
use tidemark_table::row_index::{FoundRow, Key, KeyColumns, RowHasher};
use tidemark_table::{Column, CursorKind};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::order::KeyOrder;
use super::records::DeletionEncoder;
use super::{Progress, Trailers};
use crate::backend::{Backend, CompareFacts, RawRow, RowSink};
use crate::read::Relation;
use crate::read::full_refresh::window_column;
use crate::read::scan::{MAX_ROWS, MIN_ROWS};

/// The rows in a range that no index finds. Each query may read the whole table, so ranges are as large as
/// memory allows, and only one is read at a time.
const UNINDEXED_ROWS: u64 = 200_000;

/// A very large table gets at most about this many ranges, however wide its rows are. Each range takes about
/// 100 bytes of the state or the manifest.
const MAX_RANGES: u64 = 15_000;

pub(crate) struct ComparedTable<B> {
    pub(super) relation: Arc<Relation<B>>,
    pub(super) key: KeyColumns,
    pub(super) order: KeyOrder,
    /// The order's [signature](KeyOrder::signature).
    pub(super) order_signature: String,
    pub(super) hasher: RowHasher,
    pub(super) trailers: Trailers,
    pub(super) deletions: DeletionEncoder,
    /// Whether a key can come back in another spelling that a destination takes as the same, as with `1.0` and
    /// `1.00`, or `bob` and `Bob`. Its deletion must then be sent before the new row.
    pub(crate) can_respell_keys: bool,
    /// The expression for a row's version, if the server keeps versions.
    pub(super) version: Option<String>,
    /// The condition for a row inside the stream's dates.
    pub(super) in_window: String,
    /// Selects whole rows.
    pub(super) rows: SelectList,
    /// Selects keys and versions, and last each row's address.
    pub(super) versions: SelectList,
    /// Selects keys alone.
    keys: SelectList,
    /// For each column of the key, its index among the selected columns.
    key_columns: Vec<usize>,
    /// Whether a hash of a row's raw fields stands in for its version. A private value could be guessed from it.
    pub(super) hashes_raw_rows: bool,
    /// A hash of the table's definition when it was opened.
    definition: u64,
    /// The part of every row's version that does not come from the row.
    seed: u64,
}

/// What a query selects, and which field is which.
pub(super) struct SelectList {
    sql: String,
    key: Vec<usize>,
    version: Option<usize>,
    in_window: Option<usize>,
    pub(super) last_field: usize,
}

impl SelectList {
    fn new(mut list: Vec<String>, key: Vec<usize>, extras: [Option<&str>; 3]) -> Self {
        let [version, in_window, _address] = extras.map(|expression| {
            list.push(expression?.to_owned());
            Some(list.len() - 1)
        });
        Self {
            sql: list.join(", "),
            key,
            version,
            in_window,
            last_field: list.len() - 1,
        }
    }
}

impl<B: Backend> ComparedTable<B> {
    pub(crate) async fn open(
        relation: Arc<Relation<B>>,
        key: KeyColumns,
        facts: &CompareFacts,
        progress: &Progress,
        trailers: Trailers,
    ) -> Result<Self> {
        let Relation { backend, table, .. } = &*relation;
        let selected = || relation.selected_names();
        let mut key_columns = Vec::new();
        for name in key.names() {
            key_columns.push(selected().position(|selected| selected == name).ok_or_else(|| {
                Error::config(format!(
                    "its key column `{name}` is not among the selected columns, so a deletion could not name \
                     its row. Select the column, or refresh the catalog."
                ))
            })?);
        }
        let window = &relation.settings.window;
        let in_window = window_column(&relation)
            .await?
            .map(|column| column.select::<B>("true", &window.ranges()).condition());
        let basis = backend.basis(key.names().to_vec(), None).await?;
        let definition = definition(basis.clone())?;
        // A row can change with no write when its table's definition does, so that is part of its version.
        // So is being inside the dates: a row that enters them may have changes that were held back.
        // Another release, or another setting, may encode the same row in another way.
        let types: Vec<_> = table
            .columns_at(backend.selected())
            .map(|column| column.sent_type().field)
            .collect();
        let release = env!("CARGO_PKG_VERSION");
        let inputs = json!([facts.history, definition, progress.version_epoch, release, types]);
        let seed = xxh3_64(inputs.to_string().as_bytes());
        // A restatement needs every row's values.
        let version = (facts.history.is_some() && !relation.is_restated).then(|| match &in_window {
            Some(condition) => format!(
                "CASE WHEN {condition} THEN {} ELSE {} END",
                backend.version(seed),
                backend.version(!seed)
            ),
            None => backend.version(seed),
        });
        let flag = in_window
            .as_ref()
            .map(|condition| format!("CASE WHEN {condition} THEN 1 END"));
        let list = backend.select_list();
        let key_list: Vec<_> = key_columns.iter().map(|index| list[*index].clone()).collect();
        let first_fields: Vec<_> = (0..key_list.len()).collect();
        let order = KeyOrder::of::<B>(table, &key);
        Ok(Self {
            rows: SelectList::new(
                list,
                key_columns.clone(),
                [version.as_deref(), flag.as_deref(), None],
            ),
            versions: SelectList::new(
                key_list.clone(),
                first_fields.clone(),
                [version.as_deref(), flag.as_deref(), Some(B::ADDRESS)],
            ),
            keys: SelectList::new(key_list, first_fields, [None; 3]),
            order_signature: order.signature(table, &basis, &key, &facts.collation),
            can_respell_keys: key
                .names()
                .iter()
                .filter_map(|name| table.column(name))
                .any(has_many_spellings),
            hashes_raw_rows: B::HASHES_RAW_ROWS
                && !relation.is_restated
                && table.columns.iter().all(|column| column.hash_key().is_none()),
            hasher: RowHasher::new(&progress.first_columns, selected()),
            deletions: DeletionEncoder::new(selected(), &key),
            in_window: in_window.unwrap_or_else(|| "true".to_owned()),
            order,
            trailers,
            version,
            key_columns,
            definition,
            seed,
            key,
            relation,
        })
    }

    /// How many rows a new range gets, if `wanted` would be best for reading it.
    pub(super) fn range_rows(&self, wanted: u64) -> u64 {
        let relation = &self.relation;
        if !self.order.is_indexed() {
            return relation.after_failures(UNINDEXED_ROWS);
        }
        let fewest = (relation.size.rows / MAX_RANGES).clamp(MIN_ROWS, MAX_ROWS);
        wanted.min(relation.after_failures(MAX_ROWS)).max(fewest)
    }

    /// Whether the table was altered or replaced since it was opened.
    pub(super) async fn was_altered(&self, configured: &ConfiguredStream) -> Result<bool> {
        let Some(backend) = self.relation.backend.reopen(configured).await? else {
            return Ok(true);
        };
        let basis = backend.basis(self.key.names().to_vec(), None).await?;
        Ok(definition(basis)? != self.definition)
    }

    /// The query, without its `SELECT`, for the rows that pass the filter and meet a condition.
    pub(super) fn query(&self, list: &SelectList, condition: &str) -> String {
        let Relation { from, filter, .. } = &*self.relation;
        format!(
            "{} FROM {} WHERE {filter} AND {condition}",
            list.sql, from.expression
        )
    }

    /// Hands `visit` the key of each row that passes the filter and meets a condition.
    pub(super) async fn for_each_key(
        &self,
        transaction: &mut B::Transaction,
        condition: &str,
        visit: impl FnMut(Key) + Send,
    ) -> Result<()> {
        let mut sink = KeySink {
            table: self,
            visit,
            buffer: Vec::new(),
        };
        let query = self.query(&self.keys, condition);
        self.relation.backend.fetch(transaction, &query, &mut sink).await
    }

    /// Reads the key and the extra fields of a row. `buffer` is scratch space.
    #[inline]
    pub(super) fn found(
        &self,
        list: &SelectList,
        row: &impl RawRow,
        buffer: &mut Vec<u8>,
    ) -> Result<FoundRow> {
        let key = self.key.key(buffer, |index, out| {
            let raw = row.field(list.key[index])?;
            self.relation
                .backend
                .encode_value(self.key_columns[index], raw, out)
        })?;
        let mut found = FoundRow {
            key,
            version: 0,
            is_held_back: false,
        };
        if let Some(field) = list.version {
            let raw = row.field(field)?.ok_or(Malformed)?;
            let Some(Cursor::Integer(version)) = B::decode(CursorKind::Integer, raw)? else {
                return Err(Malformed.into());
            };
            found.version = version as u64;
        }
        if let Some(field) = list.in_window {
            found.is_held_back = row.field(field)?.is_none();
        }
        Ok(found)
    }

    /// A version for a whole row that the server keeps none for.
    #[inline]
    pub(super) fn raw_version(&self, row: &impl RawRow) -> Result<u64> {
        let mut version = self.seed;
        for index in 0..self.relation.backend.selected().len() {
            // Each field is hashed alone, since a seed makes the hash of a long value slow.
            let field = row.field(index)?.map_or(0, xxh3_64);
            version = xxh3_64_with_seed(&field.to_le_bytes(), version);
        }
        Ok(version)
    }

    pub(super) fn repeated_key_error(&self) -> Error {
        Error::config(format!(
            "two rows have the same key ({}), so one would replace the other. Pick a `primary_key` that is \
             unique, or use a full refresh.",
            self.key.names().join(", ")
        ))
    }
}

struct KeySink<'a, B, F> {
    table: &'a ComparedTable<B>,
    visit: F,
    buffer: Vec<u8>,
}

impl<B: Backend, F: FnMut(Key) + Send> RowSink for KeySink<'_, B, F> {
    #[inline]
    fn add(&mut self, row: &impl RawRow) -> Result<bool> {
        let found = self.table.found(&self.table.keys, row, &mut self.buffer)?;
        (self.visit)(found.key);
        Ok(false)
    }
}

fn has_many_spellings(column: &Column) -> bool {
    let is_time = column.cursor.is_some_and(CursorKind::is_time);
    let is_uuid = column.column_type.source_type.as_deref() == Some("uuid");
    !is_time
        && !is_uuid
        && column.hash_key().is_none()
        && !matches!(column.column_type.field, FieldType::Integer | FieldType::Boolean)
}

/// A hash of all that a row's record and its range depend on, apart from the row itself.
fn definition(mut basis: Basis) -> Result<u64> {
    basis.parts.clear();
    basis.server_position.clear();
    Ok(xxh3_64(&serde_json::to_vec(&basis).map_err(Error::unexpected)?))
}
