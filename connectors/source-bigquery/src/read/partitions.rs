//! A table's partition column, and the values that each partition holds.

use chrono::{DateTime, Months, NaiveDateTime, TimeDelta, Utc};
use tidemark_protocol::cursor::{Bound, Cursor, Ranges};

use tidemark_table::Column;

use super::ReadContext;
use super::condition::{self, CursorColumn};
use crate::field::Kind;
use crate::quote;
use crate::table::{self, RangePartitioning, Table};

/// Listing the partitions is billed as 10 MB, so pruning pays only for a table well above that size.
const MIN_BYTES_TO_PRUNE: u64 = 100_000_000;

/// The index of [`column_worth_pruning`]. `None` for ingestion time, which is not a column of the table.
pub(super) fn pruning_column_index(context: &ReadContext<'_>, cursor: &CursorColumn) -> Option<usize> {
    let (column, _) = column_worth_pruning(context, cursor)?;
    context
        .table
        .fields()
        .iter()
        .position(|field| quote::name(&field.name) == column)
}

/// The partition column of a large table, unless the cursor's own bounds already prune by it. The state
/// holds that column's values, so a private one is never used.
pub(super) fn column_worth_pruning(
    context: &ReadContext<'_>,
    cursor: &CursorColumn,
) -> Option<(String, Kind)> {
    let table = &context.table;
    if table::number(&table.num_bytes)? <= MIN_BYTES_TO_PRUNE {
        return None;
    }
    let (name, kind) = partition_column(table)?;
    let is_private = |column: &Column| quote::name(&column.name) == name && column.plain_cursor().is_none();
    (name != cursor.name() && !context.common.columns.iter().any(is_private)).then_some((name, kind))
}

/// A condition that every row meets, for a table that requires a filter on its partition column.
pub(crate) fn required_bound(table: &Table) -> Option<String> {
    let by_time = table
        .time_partitioning
        .as_ref()
        .is_some_and(|partitioning| partitioning.require_partition_filter);
    if !table.require_partition_filter && !by_time {
        return None;
    }
    let (column, kind) = partition_column(table)?;
    let lowest = if kind == Kind::Integer {
        Cursor::Integer(i64::MIN.into())
    } else {
        Cursor::Time(DateTime::<Utc>::MIN_UTC)
    };
    let every = Ranges::between(Bound::Start, Bound::AfterNull)
        .union(&Ranges::between(Bound::Before(lowest), Bound::End));
    Some(condition::within(&column, kind, &every))
}

/// The partition column's quoted name and its type.
fn partition_column(table: &Table) -> Option<(String, Kind)> {
    let name = match (&table.time_partitioning, &table.range_partitioning) {
        (Some(by_time), _) => by_time.field.as_ref(),
        (None, by_range) => Some(&by_range.as_ref()?.field),
    };
    let Some(name) = name else {
        return Some(("_PARTITIONTIME".to_owned(), Kind::Timestamp));
    };
    let field = &table.fields()[table.column_index(name)?];
    Some((quote::name(&field.name), field.kind))
}

/// The values that the partition with this id holds. `None` if they are not known, as for
/// `__UNPARTITIONED__`.
pub(super) fn values_in(table: &Table, id: &str) -> Option<Ranges> {
    let (from, to) = match &table.range_partitioning {
        Some(partitioning) => {
            let from: i128 = id.parse().ok()?;
            let to = from + partitioning.range.interval.parse::<i128>().ok()?;
            if to > i64::MAX.into() {
                return None;
            }
            (Cursor::Integer(from), Cursor::Integer(to))
        }
        None => {
            // The id is YYYY, YYYYMM, YYYYMMDD or YYYYMMDDHH. Pad it to the first minute of that period.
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

/// `number` rounded down to the partitioning's interval, in the form of a partition id.
pub(super) fn range_id(partitioning: &RangePartitioning, number: i128) -> Option<String> {
    let interval = partitioning.range.interval.parse().ok()?;
    Some((number - number.checked_rem_euclid(interval)?).to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_time_partition_spans_the_period_that_its_id_names() {
        let id = json!({"projectId": "p", "datasetId": "d", "tableId": "t"});
        let table = serde_json::from_value(json!({"tableReference": id})).unwrap();
        let bound = |hour| Bound::Before(Cursor::Time(format!("{hour}:00:00Z").parse().unwrap()));
        for (id, from, to) in [
            ("2024", "2024-01-01T00", "2025-01-01T00"),
            ("202402", "2024-02-01T00", "2024-03-01T00"),
            ("20240229", "2024-02-29T00", "2024-03-01T00"),
            ("2024022923", "2024-02-29T23", "2024-03-01T00"),
        ] {
            assert_eq!(
                values_in(&table, id),
                Some(Ranges::between(bound(from), bound(to)))
            );
        }
        assert_eq!(values_in(&table, "__UNPARTITIONED__"), None);
    }
}
