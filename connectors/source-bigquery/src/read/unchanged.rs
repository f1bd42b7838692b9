//! Finds, from metadata, the part of a table that cannot have changed since it was last read.
//!
//! A modified time is trusted only for rows that BigQuery itself stores, outside a streaming buffer, and only once
//! it is well before the last read. In any doubt the table is read.

use chrono::{DateTime, Months, NaiveDateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use tidemark_protocol::cursor::{Bound, Cursor, Ranges};

use super::Reading;
use super::condition::{self, CursorColumn};
use crate::quote;
use crate::table::{self, Kind, Table};

/// How far a modified time may lag the write.
const LAG: TimeDelta = TimeDelta::minutes(15);

/// A query of metadata is billed as 10 MB, so a smaller table is cheaper to read.
const WORTH_PRUNING: u64 = 100_000_000;

/// A read that delivered every row of some ranges, as the table was at one time.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LastRead {
    time: DateTime<Utc>,
    ranges: Ranges,
    created: Option<String>,
    rows: Option<String>,
    /// Where its remembered rows lie. A read that left these partitions out would forget them, and send them again.
    partitions: Ranges,
}

impl LastRead {
    pub(super) fn new(table: &Table, time: DateTime<Utc>, ranges: Ranges) -> Self {
        Self {
            time,
            ranges,
            created: table.creation_time.clone(),
            rows: table.num_rows.clone(),
            partitions: Ranges::default(),
        }
    }

    pub(super) fn covers(&self, pending: &Ranges) -> bool {
        pending.minus(&self.ranges).is_empty()
    }

    /// Notes the partition column's value in a row that is remembered.
    pub(super) fn remember(&mut self, table: &Table, value: &Cursor) {
        let id = match (value, &table.range_partitioning) {
            _ if self.partitions.contains(Some(value)) => return,
            (Cursor::Time(time), _) => Some(time.format("%Y%m%d").to_string()),
            (Cursor::Integer(number), Some(partitioning)) => {
                let interval = partitioning.range.interval.parse().ok();
                interval
                    .and_then(|interval| Some((number - number.checked_rem_euclid(interval)?).to_string()))
            }
            _ => return,
        };
        self.partitions = self
            .partitions
            .union(&id.and_then(|id| extent(table, &id)).unwrap_or_else(Ranges::all));
    }

    /// The time since which a write must show in the metadata, if nothing else can have added to `pending`.
    fn trusted_since(&self, reading: &Reading<'_>, pending: &Ranges) -> Option<DateTime<Utc>> {
        let table = &reading.table;
        // A filter may depend on the date, or on another table.
        let is_same_request = reading.options.filter.is_none() && self.covers(pending);
        (table.shows_writes() && is_same_request && table.creation_time == self.created)
            .then(|| self.time - LAG)
    }

    pub(super) fn still_holds(&self, reading: &Reading<'_>, pending: &Ranges) -> bool {
        let modified = table::number(&reading.table.last_modified_time)
            .and_then(|millis| DateTime::from_timestamp_millis(millis as i64));
        modified
            .zip(self.trusted_since(reading, pending))
            .is_some_and(|(modified, since)| modified < since)
            && reading.table.num_rows == self.rows
    }

    /// A condition for the partitions that were written since or hold remembered rows, where the cursor's own bounds would prune none.
    pub(super) async fn written_partitions(
        &self,
        reading: &Reading<'_>,
        cursor: &CursorColumn,
        pending: &Ranges,
    ) -> Option<String> {
        let Reading {
            source,
            table,
            common,
            ..
        } = reading;
        let (column, kind) = column_worth_pruning(table, cursor)?;
        let Some(since) = self.trusted_since(reading, pending) else {
            log::info!(
                "Stream {}: the cursor is not the partition column, and this run must scan every partition.",
                common.id
            );
            return None;
        };
        let sql = format!(
            "SELECT partition_id FROM {}.INFORMATION_SCHEMA.PARTITIONS WHERE table_name = {} AND last_modified_time >= TIMESTAMP_MILLIS({})",
            quote::name(&format!("{}.{}", table.id.project_id, table.id.dataset_id)),
            quote::text(&table.id.table_id),
            since.timestamp_millis()
        );
        let rows = source.rest.metadata_query(&sql, table.location.as_deref()).await;
        let rows = rows
            .inspect_err(|error| {
                log::warn!(
                    "Stream {}: every partition is scanned, as their times cannot be listed. {error}",
                    common.id
                )
            })
            .ok()?;
        if rows.is_empty() && table.num_rows != self.rows {
            // The list lags the table.
            return None;
        }
        let mut written = Ranges::between(Bound::Start, Bound::AfterNull).union(&self.partitions);
        for id in rows
            .iter()
            .map(|row| row.first()?.as_deref())
            .filter(|id| *id != Some("__NULL__"))
        {
            written = written.union(&extent(table, id?)?);
        }
        Some(condition::within(&column, kind, &written))
    }
}

/// The place of the column by whose partitions a later read may be narrowed.
pub(super) fn pruned_column(table: &Table, cursor: &CursorColumn) -> Option<usize> {
    let (column, _) = column_worth_pruning(table, cursor)?;
    table
        .fields()
        .iter()
        .position(|field| quote::name(&field.name) == column)
}

/// The partition column of a large table, unless the cursor's own bounds already prune by it.
fn column_worth_pruning(table: &Table, cursor: &CursorColumn) -> Option<(String, Kind)> {
    table::number(&table.num_bytes).filter(|bytes| *bytes > WORTH_PRUNING)?;
    partition_column(table).filter(|(column, _)| *column != cursor.name())
}

/// A bound that every row meets, for a table that refuses a query without one on its partition column.
pub(crate) fn required_bound(table: &Table) -> Option<String> {
    let by_time = table
        .time_partitioning
        .as_ref()
        .is_some_and(|partitioning| partitioning.require_partition_filter);
    let (column, kind) = partition_column(table).filter(|_| table.require_partition_filter || by_time)?;
    let lowest = if kind == Kind::Integer {
        Cursor::Integer(i64::MIN.into())
    } else {
        Cursor::Time(DateTime::<Utc>::MIN_UTC)
    };
    let every = Ranges::between(Bound::Start, Bound::AfterNull)
        .union(&Ranges::between(Bound::Before(lowest), Bound::End));
    Some(condition::within(&column, kind, &every))
}

fn partition_column(table: &Table) -> Option<(String, Kind)> {
    let name = match (&table.time_partitioning, &table.range_partitioning) {
        (Some(by_time), _) => by_time.field.as_ref(),
        (None, by_range) => Some(&by_range.as_ref()?.field),
    };
    let Some(name) = name else {
        return Some(("_PARTITIONTIME".to_owned(), Kind::Timestamp));
    };
    let field = &table.fields()[table.place(name)?];
    Some((quote::name(&field.name), field.kind))
}

/// The values in a partition. `__UNPARTITIONED__` may hold any.
fn extent(table: &Table, id: &str) -> Option<Ranges> {
    let (from, to) = match &table.range_partitioning {
        Some(partitioning) => {
            let from: i128 = id.parse().ok()?;
            let to = from + partitioning.range.interval.parse::<i128>().ok()?;
            (
                Cursor::Integer(from),
                Cursor::Integer(Some(to).filter(|to| *to <= i64::MAX.into())?),
            )
        }
        None => {
            // A year, a month, a day or an hour.
            let padded = format!("{id}{}", "000001010000".get(id.len()..)?);
            let from = NaiveDateTime::parse_from_str(&padded, "%Y%m%d%H%M")
                .ok()?
                .and_utc();
            let to = match id.len() {
                4 => from + Months::new(12),
                6 => from + Months::new(1),
                8 => from + TimeDelta::days(1),
                _ => from + TimeDelta::hours(1),
            };
            (Cursor::Time(from), Cursor::Time(to))
        }
    };
    Some(Ranges::between(Bound::Before(from), Bound::Before(to)))
}
