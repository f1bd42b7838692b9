//! Estimates whether the keys of some tables would fit in the state.
//!
//! The estimate only picks a default. If it is too low, the first read fails before it sends a record.

use tidemark_protocol::{CompareEstimate, Failure, FieldType, Result, Stream, Turn};
use tidemark_table::row_index::{Block, Entry, KeyColumns, RowHash, STATE_BYTES};

use crate::Connector;
use crate::backend::{Backend, OpenedTable, RawRow, RowSink};
use crate::read::Selection;

/// The keys may take this much of the state. The rest is left for growth, and for the rows' hashes.
const ROOM_FOR_KEYS: u64 = STATE_BYTES as u64 / 4 * 3;

/// How many keys are read from each end of a table.
const SAMPLE_ROWS: u64 = 5_000;

/// What a key of a table that is not sampled is taken to need.
const BYTES_PER_INTEGER: u64 = 4;
const BYTES_PER_OTHER_KEY: u64 = 48;

/// What the state holds for an index with no keys.
const BYTES_PER_INDEX: u64 = 128;

/// `has_files` says whether the indexes are kept in files, where any number of keys fit.
pub(crate) async fn of<C: Connector>(
    connector: &C,
    streams: &[&Stream],
    has_files: bool,
) -> Result<Vec<CompareEstimate>> {
    if streams.is_empty() {
        return Ok(Vec::new());
    }
    let known_rows = connector.estimated_rows().await?;
    let mut sized = Vec::new();
    for stream in streams {
        let rows = known_rows.get(&stream.id()).copied().unwrap_or(0);
        let bytes = if has_files {
            0
        } else {
            BYTES_PER_INDEX + key_bytes(connector, stream, rows).await?
        };
        sized.push((bytes, stream.id(), rows));
    }
    // The smallest tables come first, so that as many as possible are compared.
    sized.sort();
    let mut total: u64 = 0;
    let mut estimates = Vec::new();
    for (bytes, stream, rows) in sized {
        total = total.saturating_add(bytes);
        estimates.push(CompareEstimate {
            stream,
            rows,
            has_too_many_keys: total > ROOM_FOR_KEYS,
        });
    }
    Ok(estimates)
}

/// The bytes that a table's keys would take in the state.
async fn key_bytes<C: Connector>(connector: &C, stream: &Stream, rows: u64) -> Result<u64> {
    let key = stream.source_defined_primary_key.concat();
    if rows > SAMPLE_ROWS && !key.is_empty() {
        match sample(connector, stream, KeyColumns::new(key.clone())).await {
            Ok(Some(bytes_per_key)) => return Ok((rows as f64 * bytes_per_key) as u64),
            Ok(None) => {}
            // The read of such a table reports the cause. Here it must not fail the other tables.
            Err(error) if error.failure() == Failure::Config => {}
            Err(error) => return Err(error),
        }
    }
    let is_integer = match key.as_slice() {
        [name] => FieldType::from_schema(&stream.json_schema["properties"][name]) == FieldType::Integer,
        _ => false,
    };
    Ok(rows.saturating_mul(if is_integer {
        BYTES_PER_INTEGER
    } else {
        BYTES_PER_OTHER_KEY
    }))
}

/// Packs the lowest and the highest keys as the state would, and returns the bytes that one takes. `None` if
/// no index finds those keys.
async fn sample<C: Connector>(connector: &C, stream: &Stream, key: KeyColumns) -> Result<Option<f64>> {
    let mut only_key = stream.clone();
    if let Some(fields) = only_key.json_schema["properties"].as_object_mut() {
        fields.retain(|name, _| key.names().contains(name));
    }
    let opened = connector.open(&only_key.configure(), &Turn::default()).await?;
    if opened.table.paging_key.is_empty() {
        return Ok(None);
    }
    let mut keys = 0;
    let mut bytes = 0;
    for direction in ["ASC", "DESC"] {
        let entries = keys_at_end(&opened, &key, direction).await?;
        keys += entries.len();
        bytes += Block::new(entries).key_bytes_in_state();
    }
    Ok(Some(bytes as f64 / keys.max(1) as f64))
}

async fn keys_at_end<B: Backend>(
    opened: &OpenedTable<B>,
    key: &KeyColumns,
    direction: &str,
) -> Result<Vec<Entry>> {
    let OpenedTable {
        backend, table, from, ..
    } = opened;
    let order: Vec<_> = table
        .columns_at(&table.paging_key)
        .map(|column| format!("{}.{} {direction}", from.qualifier, B::name(&column.name)))
        .collect();
    let list = backend.select_list().join(", ");
    let query = format!("{list} FROM {} ORDER BY {}", from.expression, order.join(", "));
    let mut sample = Sample {
        backend,
        key,
        entries: Vec::new(),
    };
    let (mut transaction, _) = backend.begin(&Selection::of("true".to_owned()), "").await?;
    backend
        .fetch(&mut transaction, &B::limit(&query, SAMPLE_ROWS, 0), &mut sample)
        .await?;
    B::finish(transaction).await;
    Ok(sample.entries)
}

/// Takes rows that hold only the key's columns. Their order makes little difference to the size.
struct Sample<'a, B> {
    backend: &'a B,
    key: &'a KeyColumns,
    entries: Vec<Entry>,
}

impl<B: Backend> RowSink for Sample<'_, B> {
    fn add(&mut self, row: &impl RawRow) -> Result<bool> {
        let key = self.key.key(&mut Vec::new(), |index, out| {
            self.backend.encode_value(index, row.field(index)?, out)
        })?;
        self.entries.push(Entry::new(key, RowHash::UNKNOWN));
        Ok(false)
    }
}
