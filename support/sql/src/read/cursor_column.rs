//! Turns ranges of a cursor's values into SQL.

use chrono::{DateTime, TimeDelta, Utc};
use tidemark_protocol::cursor::{Bound, Cursor, Ranges};

use super::Selection;
use crate::CursorKind;
use crate::backend::Dialect;

/// Decimals from here on, NaN among them, count as the future.
pub const DECIMAL_HORIZON: &str = "1e900";

/// What a stream's rows are ordered by.
#[derive(Clone)]
pub struct CursorColumn {
    /// Its value.
    pub expression: String,
    /// Its type.
    pub kind: CursorKind,
    /// The condition for a row that has no value, if there can be one.
    pub is_null: Option<String>,
    /// The opposite condition, where comparing the value does not imply it.
    pub has_value: Option<String>,
    /// The condition for a value that may be a mark: one that is finite and not in the future.
    pub is_present: String,
}

impl CursorColumn {
    /// A cursor whose only special value is NULL.
    pub fn plain(expression: String, kind: CursorKind, is_nullable: bool) -> Self {
        let is_null = is_nullable.then(|| format!("{expression} IS NULL"));
        Self {
            expression,
            kind,
            is_null,
            has_value: None,
            is_present: "true".to_owned(),
        }
    }

    /// Where the values start that no row written today will have.
    pub(super) fn horizon(&self, now: DateTime<Utc>) -> Option<Cursor> {
        match self.kind {
            CursorKind::Integer | CursorKind::Text => None,
            CursorKind::Decimal => DECIMAL_HORIZON.parse().ok().map(Cursor::Decimal),
            _ => Some(Cursor::Time(now + TimeDelta::days(1))),
        }
    }

    /// The rows that pass `filter` and have a cursor in `ranges`.
    pub(super) fn select<D: Dialect>(&self, filter: &str, ranges: &Ranges) -> Selection {
        let cursor = &self.expression;
        let literal = |value: &Cursor| match value {
            Cursor::Time(time) => D::time(self.kind, *time),
            Cursor::Integer(number) => number.to_string(),
            Cursor::Decimal(number) => number.to_plain_string(),
            Cursor::Text(text) => D::value(self.kind, text),
        };
        let bound = |cut: &Bound, before: &str, after: &str| match cut {
            Bound::Before(value) => Some(format!("{cursor} {before} {}", literal(value))),
            Bound::After(value) => Some(format!("{cursor} {after} {}", literal(value))),
            Bound::Start | Bound::AfterNull | Bound::End => None,
        };
        let nulls = self.is_null.clone().filter(|_| ranges.contains(None));
        let values = ranges.intersection(&Ranges::between(Bound::AfterNull, Bound::End));
        let conditions = values.as_slice().iter().map(|(from, to)| {
            match (
                bound(from, ">=", ">").or_else(|| self.has_value.clone()),
                bound(to, "<", "<="),
            ) {
                (Some(lower), Some(upper)) => format!("{lower} AND {upper}"),
                (Some(only), None) | (None, Some(only)) => only,
                // Given a plain `IS NOT NULL` and a bound, some releases of Postgres wrongly prune a default partition.
                (None, None) => self
                    .is_null
                    .as_ref()
                    .filter(|_| nulls.is_none())
                    .map_or_else(|| "true".to_owned(), |null| format!("({null}) IS FALSE")),
            }
        });
        Selection {
            ranges: conditions.collect(),
            nulls,
            ..Selection::of(filter.to_owned())
        }
    }
}
