//! A cursor as a dialect writes it in SQL.

use tidemark_protocol::cursor::{Cursor, Ranges};
use tidemark_table::CursorKind;
use tidemark_table::cursor::RangeSql;

use super::Selection;
use crate::Dialect;

/// The SQL for a stream's cursor.
#[derive(Clone)]
pub struct CursorColumn {
    /// The cursor's value.
    pub expression: String,
    /// The cursor's type.
    pub kind: CursorKind,
    /// The condition for a row that has no value, if there can be one.
    pub is_null: Option<String>,
    /// The condition for a row that has a value. It is needed only if some values count as NULL, yet would
    /// pass a comparison.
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

    /// The condition for a NULL cursor, if there can be one and `ranges` leave it out.
    pub(super) fn nulls_outside(&self, ranges: &Ranges) -> Option<&str> {
        self.is_null.as_deref().filter(|_| !ranges.contains(None))
    }

    /// The rows that pass `filter` and have a cursor in `ranges`.
    pub(super) fn select<D: Dialect>(&self, filter: &str, ranges: &Ranges) -> Selection {
        let any_value = match self.nulls_outside(ranges) {
            // Given a plain `IS NOT NULL` and a bound, some planners wrongly prune a default partition.
            Some(is_null) => format!("({is_null}) IS FALSE"),
            None => "true".to_owned(),
        };
        let sql = RangeSql {
            expression: &self.expression,
            lowest: self.has_value.as_deref(),
            any_value: &any_value,
        };
        Selection {
            ranges: sql.conditions(ranges, |value, side| (self.literal::<D>(value), side)),
            nulls: self.is_null.clone().filter(|_| ranges.contains(None)),
            ..Selection::of(filter.to_owned())
        }
    }

    fn literal<D: Dialect>(&self, value: &Cursor) -> String {
        match value {
            Cursor::Time(time) => D::time(self.kind, *time),
            Cursor::Integer(number) => number.to_string(),
            Cursor::Decimal(number) => number.to_plain_string(),
            Cursor::Text(text) => D::value(self.kind, text),
        }
    }
}
