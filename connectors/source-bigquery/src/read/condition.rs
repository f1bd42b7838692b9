//! Turns ranges of a column's values into SQL conditions. They compare with constants, so that BigQuery can
//! prune partitions.

use chrono::{DateTime, Datelike, DurationRound, TimeDelta, Utc};
use tidemark_protocol::cursor::{Bound, Cursor, Ranges};
use tidemark_table::cursor::{RangeSql, Side};
use tidemark_table::{Column, CursorKind};

use crate::field::Kind;
use crate::quote;
use crate::table::Table;

/// The column that orders a stream's rows, and optionally a fallback column for rows where it is NULL.
pub(super) struct CursorColumn {
    /// The index in the table of the column, then of its fallback.
    pub(super) indexes: Vec<usize>,
    pub(super) kind: CursorKind,
    /// The quoted name and the type of each.
    columns: Vec<(String, Kind)>,
}

impl CursorColumn {
    pub(super) fn new(table: &Table, column: &Column, fallback: Option<&Column>, kind: CursorKind) -> Self {
        let indexes: Vec<_> = [column]
            .into_iter()
            .chain(fallback)
            .filter_map(|column| table.column_index(&column.name))
            .collect();
        let fields = indexes.iter().map(|index| &table.fields()[*index]);
        Self {
            columns: fields
                .map(|field| (quote::name(&field.name), field.kind))
                .collect(),
            indexes,
            kind,
        }
    }

    pub(super) fn name(&self) -> String {
        self.columns
            .iter()
            .map(|(name, _)| name.as_str())
            .collect::<Vec<_>>()
            .join(" or ")
    }

    /// The condition for the rows whose cursor is in `ranges`, or `None` if that is every row.
    pub(super) fn within(&self, ranges: &Ranges) -> Option<String> {
        if *ranges == Ranges::all() {
            return None;
        }
        match self.columns.as_slice() {
            [(column, kind), (fallback, fallback_kind)] => {
                let values = ranges.intersection(&Ranges::between(Bound::AfterNull, Bound::End));
                Some(format!(
                    "({} OR ({column} IS NULL AND {}))",
                    within(column, *kind, &values),
                    within(fallback, *fallback_kind, ranges)
                ))
            }
            columns => columns
                .first()
                .map(|(column, kind)| within(column, *kind, ranges)),
        }
    }
}

/// The condition for the rows whose `column` is in `ranges`.
pub(super) fn within(column: &str, kind: Kind, ranges: &Ranges) -> String {
    let any_value = format!("{column} IS NOT NULL");
    let sql = RangeSql {
        expression: column,
        lowest: None,
        any_value: &any_value,
    };
    let mut conditions = sql.conditions(ranges, |value, side| literal(kind, value, side));
    if ranges.contains(None) {
        conditions.push(format!("{column} IS NULL"));
    }
    if conditions.is_empty() {
        // Matches no row.
        format!("({column} IS NULL AND {column} IS NOT NULL)")
    } else {
        format!("({})", conditions.join(" OR "))
    }
}

/// A constant of the column's own type, and whether the bound lies just before or just after it.
fn literal(kind: Kind, value: &Cursor, side: Side) -> (String, Side) {
    let cast = |text: &str, kind: &str| format!("CAST({} AS {kind})", quote::text(text));
    let time = match value {
        Cursor::Integer(number) => return (number.to_string(), side),
        Cursor::Text(text) => return (quote::text(text), side),
        Cursor::Decimal(number) => {
            let type_name = if kind == Kind::Numeric {
                "NUMERIC"
            } else {
                "BIGNUMERIC"
            };
            return (cast(&number.to_plain_string(), type_name), side);
        }
        Cursor::Time(time) => *time,
    };
    let (step, format, name, last) = match kind {
        Kind::Date => (TimeDelta::days(1), "%Y-%m-%d", "DATE", "9999-12-31"),
        Kind::DateTime => (
            TimeDelta::microseconds(1),
            "%Y-%m-%d %H:%M:%S%.6f",
            "DATETIME",
            "9999-12-31 23:59:59.999999",
        ),
        _ => (
            TimeDelta::microseconds(1),
            "%Y-%m-%d %H:%M:%S%.6f+00",
            "TIMESTAMP",
            "9999-12-31 23:59:59.999999+00",
        ),
    };
    match time.year() {
        ..1 => (cast("0001-01-01", name), Side::Before),
        10_000.. => (cast(last, name), Side::After),
        // A bound between two values of the type lies just after the lower one.
        _ => (
            cast(&time.format(format).to_string(), name),
            if is_whole(time, step) { side } else { Side::After },
        ),
    }
}

/// Whether `time` is a multiple of `step`, which is at most a day.
fn is_whole(time: DateTime<Utc>, step: TimeDelta) -> bool {
    let of_day = DateTime::UNIX_EPOCH.date_naive().and_time(time.time());
    of_day.duration_trunc(step) == Ok(of_day)
}

/// Joins conditions with AND. `None` means every row.
pub(super) fn all(conditions: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    conditions
        .into_iter()
        .flatten()
        .reduce(|left, right| format!("{left} AND {right}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_inside_a_day_falls_after_that_date() {
        let time = |text: &str| Bound::Before(Cursor::Time(text.parse().unwrap()));
        let ranges = Ranges::between(time("2024-01-01T10:00:00Z"), time("2024-02-01T00:00:00Z"));
        assert_eq!(
            within("d", Kind::Date, &ranges),
            "((d > CAST('2024-01-01' AS DATE) AND d < CAST('2024-02-01' AS DATE)))"
        );
    }
}
