//! Carries cursor values between Postgres and the bookmark.

use chrono::{DateTime, Datelike, Utc};
use serde::{Deserialize, Serialize};
use tidemark_protocol::cursor::{Cursor, Cut, Ranges};
use tidemark_protocol::{Error, FieldType, Result};

use super::chunks::Selection;
use crate::encode::{Codec, EPOCH_DAYS, MICROS_PER_DAY, Malformed, wire};
use crate::quote;
use crate::table::Column;

/// Decimals from here on, NaN among them, count as the future.
const DECIMAL_HORIZON: &str = "1e900";

/// 4713-01-01 BC, the earliest time that Postgres documents.
const EARLIEST_SECOND: i64 = -210_863_520_000;

/// The types that can be a cursor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CursorKind {
    Date,
    LocalTime,
    Instant,
    Integer,
    Decimal,
    Text,
}

impl CursorKind {
    pub(crate) fn of(column: &Column) -> Option<Self> {
        let is_stored_as_is = column.kind.select("").is_empty();
        match (&column.kind.codec, &column.kind.field) {
            (Codec::Date, _) => Some(Self::Date),
            (Codec::Timestamp { utc: false }, _) => Some(Self::LocalTime),
            (Codec::Timestamp { utc: true }, _) => Some(Self::Instant),
            (Codec::Integer, _) => Some(Self::Integer),
            (Codec::Numeric, _) if is_stored_as_is => Some(Self::Decimal),
            (Codec::Text, FieldType::String) if column.collation != 0 => Some(Self::Text),
            _ => None,
        }
    }

    /// The type that text is cast to, to be decoded as this kind.
    pub(super) fn sql_type(self) -> &'static str {
        match self {
            Self::Date => "date",
            Self::LocalTime => "timestamp",
            Self::Instant => "timestamptz",
            Self::Integer => "int8",
            Self::Decimal => "numeric",
            Self::Text => "text",
        }
    }

    pub(super) fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::LocalTime | Self::Instant)
    }
}

/// What a stream's rows are ordered by.
#[derive(Clone)]
pub(super) struct CursorColumn {
    pub(super) expression: String,
    pub(super) kind: CursorKind,
    pub(super) is_nullable: bool,
    /// The condition for a value that is not in the future.
    pub(super) is_present: String,
}

impl CursorColumn {
    pub(super) fn new(column: &Column) -> Result<Self> {
        let kind = CursorKind::of(column).ok_or_else(|| {
            Error::config(format!(
                "column `{}` cannot be a cursor, because values of its type do not rise as rows change. \
                 Pick a date, timestamp, integer, numeric or text column.",
                column.name
            ))
        })?;
        let name = quote::name(&column.name);
        // The bookmark orders text by its bytes, so the server must too.
        let expression =
            if kind == CursorKind::Text { format!("({name}::text COLLATE \"C\")") } else { name };
        Ok(Self { expression, kind, is_nullable: column.is_nullable, is_present: "true".to_owned() })
    }

    /// A cursor that takes the value of `fallback` where this one is NULL.
    pub(super) fn or(self, fallback: &Column) -> Result<Self> {
        let Self { expression, kind, is_nullable, .. } = Self::new(fallback)?;
        if kind != self.kind {
            return Err(Error::config(format!(
                "`cursor_fallback` names column `{}`, whose type is not the cursor's. Pick one of the same type.",
                fallback.name
            )));
        }
        let expression = format!("COALESCE({}, {expression})", self.expression);
        Ok(Self { expression, is_nullable: is_nullable && self.is_nullable, ..self })
    }

    /// Reads a binary value. Infinities become the nearest value that a cursor can hold.
    #[inline]
    pub(super) fn decode(&self, raw: &[u8]) -> Result<Cursor, Malformed> {
        Ok(match self.kind {
            CursorKind::Date => time(wire::integer(raw)?.saturating_mul(MICROS_PER_DAY)),
            CursorKind::LocalTime | CursorKind::Instant => time(wire::integer(raw)?),
            CursorKind::Integer => Cursor::Integer(wire::integer(raw)?.into()),
            CursorKind::Text => Cursor::Text(wire::text(raw)?.to_owned()),
            CursorKind::Decimal => {
                let mut digits = Vec::new();
                let nulled = Codec::Numeric.encode(raw, &mut digits)?;
                let digits = if nulled.is_some() { DECIMAL_HORIZON } else { wire::text(&digits)? };
                Cursor::Decimal(digits.parse().map_err(|_| Malformed)?)
            }
        })
    }

    /// Tells the cursor which values are in the future, given the present in its own terms.
    pub(super) fn set_present(&mut self, now: &str) {
        let cursor = &self.expression;
        self.is_present = match self.kind {
            CursorKind::Date | CursorKind::LocalTime | CursorKind::Instant => {
                format!("{cursor} <= {now} AND {cursor} > '-infinity'")
            }
            CursorKind::Decimal => format!("{cursor} < {DECIMAL_HORIZON} AND {cursor} > -{DECIMAL_HORIZON}"),
            CursorKind::Integer | CursorKind::Text => "true".to_owned(),
        }
    }

    /// Where the values start that no row written today will have.
    pub(super) fn horizon(&self, now: DateTime<Utc>) -> Option<Cursor> {
        match self.kind {
            CursorKind::Integer | CursorKind::Text => None,
            CursorKind::Decimal => DECIMAL_HORIZON.parse().ok().map(Cursor::Decimal),
            _ => Some(Cursor::Time(now + chrono::TimeDelta::days(1))),
        }
    }

    /// The rows that pass `filter` and have a cursor in `ranges`.
    pub(super) fn select(&self, filter: &str, ranges: &Ranges) -> Selection {
        let cursor = &self.expression;
        let bound = |cut: &Cut, before: &str, after: &str| match cut {
            Cut::Before(value) => Some(format!("{cursor} {before} {}", self.literal(value))),
            Cut::After(value) => Some(format!("{cursor} {after} {}", self.literal(value))),
            Cut::Start | Cut::AfterNull | Cut::End => None,
        };
        let values = ranges.intersection(&Ranges::between(Cut::AfterNull, Cut::End));
        let conditions =
            values.as_slice().iter().map(|(from, to)| match (bound(from, ">=", ">"), bound(to, "<", "<=")) {
                (Some(lower), Some(upper)) => format!("{lower} AND {upper}"),
                (Some(only), None) | (None, Some(only)) => only,
                (None, None) if !self.is_nullable || ranges.contains(None) => "true".to_owned(),
                // Given `IS NOT NULL` and a bound, some releases wrongly prune a default partition.
                (None, None) => format!("num_nulls({cursor}) = 0"),
            });
        Selection {
            filter: filter.to_owned(),
            cursor: cursor.clone(),
            ranges: conditions.collect(),
            nulls: self.is_nullable && ranges.contains(None),
            through_index: false,
        }
    }

    fn literal(&self, value: &Cursor) -> String {
        match value {
            Cursor::Time(time) => {
                let time = (*time).max(earliest());
                let (is_common_era, year) = time.year_ce();
                let era = if is_common_era { "" } else { " BC" };
                // A date compares with a timestamp as its midnight, and no zone shifts either.
                let kind = if self.kind == CursorKind::Instant { "timestamptz" } else { "timestamp" };
                format!("'{year:04}-{}+00{era}'::{kind}", time.format("%m-%d %H:%M:%S%.6f"))
            }
            Cursor::Integer(number) => number.to_string(),
            Cursor::Decimal(number) => number.to_string(),
            Cursor::Text(text) => quote::text(text),
        }
    }
}

/// The time that lies `micros` after the start of 2000.
#[inline]
fn time(micros: i64) -> Cursor {
    let latest = DateTime::<Utc>::MAX_UTC.timestamp() * 1_000_000;
    let micros =
        micros.saturating_add(EPOCH_DAYS * MICROS_PER_DAY).clamp(EARLIEST_SECOND * 1_000_000, latest);
    Cursor::Time(DateTime::from_timestamp_micros(micros).unwrap_or_default())
}

fn earliest() -> DateTime<Utc> {
    DateTime::from_timestamp(EARLIEST_SECOND, 0).unwrap_or_default()
}
