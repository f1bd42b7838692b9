//! Which columns a pass fetches, and how a row of them becomes a record.
//!
//! Rows whose cursor is in the tracked ranges also get a fingerprint, by which the cursor driver recognises
//! rows that it has already sent.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use tidemark_protocol::cursor::{Cursor, Ranges};
use tidemark_protocol::{Batches, Error, Malformed, Result, json, utf8};
use tidemark_table::cursor::TrackedBatch;
use tidemark_table::{CursorKind, HashKey};
use xxhash_rust::xxh3::xxh3_64;

use super::condition::CursorColumn;
use super::{ReadContext, partitions};
use crate::encode::Encoded;
use crate::field::Field;

pub(super) struct Layout {
    columns: Vec<FetchedColumn>,
    /// The kind of the cursor, and the ranges whose rows are tracked.
    tracking: Option<(CursorKind, Ranges)>,
    batches: Batches,
}

struct FetchedColumn {
    field: Field,
    /// The JSON key and its colon.
    label: Vec<u8>,
    is_sent: bool,
    hash_key: Option<HashKey>,
    is_key: bool,
    /// Whether the column was added after the stream's first rows were delivered.
    is_added: bool,
    /// 0 for the cursor, and 1 for its fallback.
    cursor_rank: Option<usize>,
    /// Set for the partition column, if the partitions of tracked rows are recorded.
    partition: Option<CursorKind>,
}

/// A batch of records from a pass.
pub(super) struct Rows {
    pub(super) records: TrackedBatch,
    /// The partition column's values in the tracked rows.
    pub(super) partitions: Vec<Cursor>,
}

impl Layout {
    /// Fetches the columns whose indexes are in `sent`, and any others that tracking needs, in the table's
    /// order.
    pub(super) fn new(
        context: &ReadContext<'_>,
        sent: &[usize],
        tracking: Option<(&CursorColumn, Ranges)>,
    ) -> Self {
        let cursor = tracking.as_ref().map(|(cursor, _)| *cursor);
        let partition_index = match cursor {
            // A pass that sends nothing only looks for the mark, and needs no partitions.
            Some(cursor) if !sent.is_empty() => partitions::pruning_column_index(context, cursor),
            _ => None,
        };
        let mut columns = Vec::new();
        for (index, field) in context.table.fields().iter().enumerate() {
            let is_sent = sent.contains(&index);
            let cursor_rank =
                cursor.and_then(|cursor| cursor.indexes.iter().position(|other| *other == index));
            let partition = if partition_index == Some(index) {
                field.cursor()
            } else {
                None
            };
            if is_sent || cursor_rank.is_some() || partition.is_some() {
                columns.push(FetchedColumn {
                    field: field.clone(),
                    label: json::label(&field.name),
                    is_sent,
                    hash_key: context.common.columns[index].hash_key().cloned(),
                    is_key: context.common.primary_key.contains(&index),
                    is_added: false,
                    cursor_rank,
                    partition,
                });
            }
        }
        Self {
            columns,
            tracking: tracking.map(|(column, ranges)| (column.kind, ranges)),
            batches: context.batches.clone(),
        }
    }

    /// Marks columns as added. Their NULLs are left out of fingerprints, so that a row does not count as
    /// changed just because it gained an empty column.
    pub(super) fn with_added<'a>(mut self, names: impl Iterator<Item = &'a str>) -> Self {
        for name in names {
            for column in self.columns.iter_mut().filter(|column| column.field.name == name) {
                column.is_added = column.is_sent;
            }
        }
        self
    }

    pub(super) fn fields(&self) -> impl ExactSizeIterator<Item = &Field> {
        self.columns.iter().map(|column| &column.field)
    }

    pub(super) fn field(&self, index: usize) -> &Field {
        &self.columns[index].field
    }

    /// A hash of the columns. An interrupted read can be resumed only with the same signature.
    pub(super) fn signature(&self) -> String {
        let columns: Vec<_> = self
            .columns
            .iter()
            .map(|column| (&column.field, column.is_sent))
            .collect();
        let mut text = serde_json::json!(columns).to_string();
        for column in &self.columns {
            if let Some(key) = &column.hash_key {
                text += &format!(" {} {}", column.field.name, key.fingerprint());
            }
        }
        format!("{:016x}", xxh3_64(text.as_bytes()))
    }

    pub(super) fn empty(&self) -> Rows {
        Rows {
            records: TrackedBatch::new(self.batches.empty()),
            partitions: Vec::new(),
        }
    }

    /// Adds a row to `rows`. `cell` is called for each column in order, and appends that column's JSON value.
    #[inline]
    pub(super) fn push(
        &self,
        rows: &mut Rows,
        mut cell: impl FnMut(usize, &mut Vec<u8>) -> Encoded,
    ) -> Result<()> {
        let mut cursors = [None, None];
        let mut key = Vec::new();
        let mut partition = None;
        let mut added_nulls = Vec::new();
        let span = rows.records.batch.push(|record| {
            let record_start = record.data.len();
            record.data.push(b'{');
            for (index, column) in self.columns.iter().enumerate() {
                let start = record.data.len();
                record.data.extend_from_slice(&column.label);
                let undecodable = |Malformed| {
                    Error::system(format!(
                        "BigQuery sent a value of column `{}` that cannot be decoded",
                        column.field.name
                    ))
                };
                let nulled = cell(index, record.data).map_err(undecodable)?;
                if let Some(key) = &column.hash_key {
                    key.hash_json(record.data, start + column.label.len(), nulled.as_ref());
                } else if let Some(nulled) = nulled {
                    record.note_nulled(&column.field.name, start + column.label.len(), &nulled);
                }
                if let Some((kind, _)) = &self.tracking {
                    let value = &record.data[start + column.label.len()..];
                    if let Some(rank) = column.cursor_rank {
                        cursors[rank] = parse_cursor(*kind, value).map_err(undecodable)?;
                    }
                    if let Some(kind) = column.partition {
                        partition = parse_cursor(kind, value).map_err(undecodable)?;
                    }
                    if column.is_key {
                        key.extend_from_slice(value);
                    }
                    if column.is_added && matches!(value, b"null" | b"[]") {
                        added_nulls.push(start - record_start..record.data.len() - record_start);
                    }
                }
                if column.is_sent {
                    record.data.push(b',')
                } else {
                    record.data.truncate(start)
                }
            }
            json::close(record.data, b'}');
            Ok(())
        })?;
        let [cursor, fallback] = cursors;
        let cursor = cursor.or(fallback);
        if let Some((_, ranges)) = &self.tracking
            && ranges.contains(cursor.as_ref())
        {
            let key = if key.is_empty() {
                None
            } else {
                Some(key.as_slice())
            };
            rows.records.track(span, cursor, key, &added_nulls);
            rows.partitions.extend(partition);
        }
        Ok(())
    }
}

/// Parses a cursor from a value's JSON. `None` is NULL.
fn parse_cursor(kind: CursorKind, json: &[u8]) -> Result<Option<Cursor>, Malformed> {
    let json = utf8(json)?;
    let unquoted = json.trim_matches(['"', 'Z']);
    let cursor = match kind {
        _ if json == "null" => return Ok(None),
        CursorKind::Date => unquoted
            .parse()
            .ok()
            .map(|date: NaiveDate| Cursor::Time(date.and_time(NaiveTime::MIN).and_utc())),
        CursorKind::LocalTime | CursorKind::Instant => unquoted
            .parse()
            .ok()
            .map(|time: NaiveDateTime| Cursor::Time(time.and_utc())),
        CursorKind::Integer => json.parse().ok().map(Cursor::Integer),
        CursorKind::Decimal => json.parse().ok().map(Cursor::Decimal),
        CursorKind::Text => serde_json::from_str(json).ok().map(Cursor::Text),
    };
    cursor.map(Some).ok_or(Malformed)
}
