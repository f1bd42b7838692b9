//! Which columns one pass fetches, and how a row of them becomes a record and a fingerprint.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use tidemark_protocol::cursor::{Cursor, Fingerprint, Ranges};
use tidemark_protocol::{Batch, Batches, Error, RecordSpan, Result};
use tidemark_sql::{CursorKind, Malformed};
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
    /// 0 for the cursor, and 1 for its fallback.
    cursor_rank: Option<usize>,
    /// Its kind, if it tells which partition a tracked row lies in.
    partition: Option<CursorKind>,
}

/// Records, and those of their rows that are tracked.
pub(super) struct Rows {
    pub(super) batch: Batch,
    pub(super) tracked: Vec<Tracked>,
}

pub(super) struct Tracked {
    pub(super) span: RecordSpan,
    pub(super) cursor: Option<Cursor>,
    pub(super) fingerprint: Fingerprint,
    pub(super) partition: Option<Cursor>,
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
            let (is_sent, is_key) = (sent.contains(&place), reading.shape.primary_key.contains(&place));
            let partition = field.cursor().filter(|_| partition == Some(place));
            (is_sent || cursor_rank.is_some() || partition.is_some()).then(|| Fetched {
                field: field.clone(),
                label: encode::label(&field.name),
                is_sent,
                is_key,
                cursor_rank,
                partition,
            })
        };
        Self {
            columns: reading.table.fields().iter().enumerate().filter_map(fetched).collect(),
            tracking: tracking.map(|(column, ranges)| (column.kind, ranges)),
            batches: reading.batches.clone(),
        }
    }

    pub(super) fn fields(&self) -> impl ExactSizeIterator<Item = &Field> {
        self.columns.iter().map(|column| &column.field)
    }

    pub(super) fn field(&self, index: usize) -> &Field {
        &self.columns[index].field
    }

    /// Changes whenever a read that was begun under this layout could not go on.
    pub(super) fn signature(&self) -> String {
        let columns: Vec<_> = self.columns.iter().map(|column| (&column.field, column.is_sent)).collect();
        format!("{:016x}", xxh3_64(serde_json::json!(columns).to_string().as_bytes()))
    }

    pub(super) fn empty(&self) -> Rows {
        Rows { batch: self.batches.empty(), tracked: Vec::new() }
    }

    /// Adds a row. `cell` appends the JSON of the column with a given index.
    #[inline]
    pub(super) fn push(
        &self,
        rows: &mut Rows,
        mut cell: impl FnMut(usize, &mut Vec<u8>) -> Encoded,
    ) -> Result<()> {
        let (mut cursors, mut key, mut partition) = ([None, None], Vec::new(), None);
        let span = rows.batch.push(|record| {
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
                }
                if column.is_sent { record.data.push(b',') } else { record.data.truncate(start) }
            }
            encode::close(record.data, b'}');
            Ok(())
        })?;
        let [cursor, fallback] = cursors;
        let cursor = cursor.or(fallback);
        if self.tracking.as_ref().is_some_and(|(_, ranges)| ranges.contains(cursor.as_ref())) {
            let content = rows.batch.data(&span);
            let fingerprint = Fingerprint::new(if key.is_empty() { content } else { &key }, content);
            rows.tracked.push(Tracked { span, cursor, fingerprint, partition });
        }
        Ok(())
    }
}

/// A cursor's value, from its JSON.
fn cursor(kind: CursorKind, json: &[u8]) -> Result<Option<Cursor>, Malformed> {
    let json = str::from_utf8(json).map_err(|_| Malformed)?;
    let bare = json.trim_matches(['"', 'Z']);
    let cursor = match kind {
        _ if json == "null" => return Ok(None),
        CursorKind::Date => {
            bare.parse().ok().map(|date: NaiveDate| Cursor::Time(date.and_time(NaiveTime::MIN).and_utc()))
        }
        CursorKind::LocalTime | CursorKind::Instant => {
            bare.parse().ok().map(|time: NaiveDateTime| Cursor::Time(time.and_utc()))
        }
        CursorKind::Integer => json.parse().ok().map(Cursor::Integer),
        CursorKind::Decimal => json.parse().ok().map(Cursor::Decimal),
        CursorKind::Text => serde_json::from_str(json).ok().map(Cursor::Text),
    };
    cursor.map(Some).ok_or(Malformed)
}
