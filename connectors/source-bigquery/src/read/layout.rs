//! Which columns one pass fetches, and how a row of them becomes a record and a fingerprint.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use tidemark_protocol::cursor::{Cursor, Ranges};
use tidemark_protocol::{Batches, Error, Malformed, Result, json, utf8};
use tidemark_table::CursorKind;
use tidemark_table::cursor::TrackedBatch;
use xxhash_rust::xxh3::xxh3_64;

use super::condition::CursorColumn;
use super::{Reading, unchanged};
use crate::encode::{self, Encoded};
use crate::table::Field;

pub(super) struct Layout {
    columns: Vec<Fetched>,
    /// The kind of the cursor, and the ranges in which its rows are noted.
    tracking: Option<(CursorKind, Ranges)>,
    batches: Batches,
}

struct Fetched {
    field: Field,
    label: Vec<u8>,
    is_sent: bool,
    is_key: bool,
    /// Whether the stream's first rows were delivered without it.
    is_added: bool,
    /// 0 for the cursor, and 1 for its fallback.
    cursor_rank: Option<usize>,
    /// Its kind, if it tells which partition a tracked row lies in.
    partition: Option<CursorKind>,
}

/// Some records of a pass.
pub(super) struct Rows {
    pub(super) records: TrackedBatch,
    /// The partition column's values in the tracked rows.
    pub(super) partitions: Vec<Cursor>,
}

impl Layout {
    /// The columns at `sent`, and those that tracking needs, in the table's order.
    pub(super) fn new(
        reading: &Reading<'_>,
        sent: &[usize],
        tracking: Option<(&CursorColumn, Ranges)>,
    ) -> Self {
        let partition = tracking
            .as_ref()
            .filter(|_| !sent.is_empty())
            .and_then(|(column, _)| unchanged::pruned_column(&reading.table, column));
        let fetched = |(place, field): (usize, &Field)| {
            let cursor_rank = tracking
                .as_ref()
                .and_then(|(column, _)| column.places.iter().position(|cursor| *cursor == place));
            let (is_sent, is_key) = (sent.contains(&place), reading.common.primary_key.contains(&place));
            let partition = field.cursor().filter(|_| partition == Some(place));
            (is_sent || cursor_rank.is_some() || partition.is_some()).then(|| Fetched {
                field: field.clone(),
                label: encode::label(&field.name),
                is_sent,
                is_key,
                is_added: false,
                cursor_rank,
                partition,
            })
        };
        Self {
            columns: reading
                .table
                .fields()
                .iter()
                .enumerate()
                .filter_map(fetched)
                .collect(),
            tracking: tracking.map(|(column, ranges)| (column.kind, ranges)),
            batches: reading.batches.clone(),
        }
    }

    /// Leaves the NULLs of these columns out of fingerprints, so that a row which gained only those is unchanged.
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

    /// Changes whenever a read that was begun under this layout could not go on.
    pub(super) fn signature(&self) -> String {
        let columns: Vec<_> = self
            .columns
            .iter()
            .map(|column| (&column.field, column.is_sent))
            .collect();
        format!(
            "{:016x}",
            xxh3_64(serde_json::json!(columns).to_string().as_bytes())
        )
    }

    pub(super) fn empty(&self) -> Rows {
        Rows {
            records: TrackedBatch::new(self.batches.empty()),
            partitions: Vec::new(),
        }
    }

    /// Adds a row. `cell` appends the JSON of the column with a given index.
    #[inline]
    pub(super) fn push(
        &self,
        rows: &mut Rows,
        mut cell: impl FnMut(usize, &mut Vec<u8>) -> Encoded,
    ) -> Result<()> {
        let (mut cursors, mut key, mut partition) = ([None, None], Vec::new(), None);
        let mut added_nulls = Vec::new();
        let span = rows.records.batch.push(|record| {
            let origin = record.data.len();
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
                if let Some(nulled) = cell(index, record.data).map_err(undecodable)? {
                    record.note_nulled(&column.field.name, start + column.label.len(), &nulled);
                }
                if let Some((kind, _)) = &self.tracking {
                    let value = &record.data[start + column.label.len()..];
                    if let Some(rank) = column.cursor_rank {
                        cursors[rank] = cursor(*kind, value).map_err(undecodable)?;
                    }
                    if let Some(kind) = column.partition {
                        partition = cursor(kind, value).map_err(undecodable)?;
                    }
                    if column.is_key {
                        key.extend_from_slice(value);
                    }
                    if column.is_added && matches!(value, b"null" | b"[]") {
                        added_nulls.push(start - origin..record.data.len() - origin);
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
        if self
            .tracking
            .as_ref()
            .is_some_and(|(_, ranges)| ranges.contains(cursor.as_ref()))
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

/// A cursor's value, from its JSON.
fn cursor(kind: CursorKind, json: &[u8]) -> Result<Option<Cursor>, Malformed> {
    let json = utf8(json)?;
    let bare = json.trim_matches(['"', 'Z']);
    let cursor = match kind {
        _ if json == "null" => return Ok(None),
        CursorKind::Date => bare
            .parse()
            .ok()
            .map(|date: NaiveDate| Cursor::Time(date.and_time(NaiveTime::MIN).and_utc())),
        CursorKind::LocalTime | CursorKind::Instant => bare
            .parse()
            .ok()
            .map(|time: NaiveDateTime| Cursor::Time(time.and_utc())),
        CursorKind::Integer => json.parse().ok().map(Cursor::Integer),
        CursorKind::Decimal => json.parse().ok().map(Cursor::Decimal),
        CursorKind::Text => serde_json::from_str(json).ok().map(Cursor::Text),
    };
    cursor.map(Some).ok_or(Malformed)
}
