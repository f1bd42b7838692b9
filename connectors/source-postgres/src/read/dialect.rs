//! Writes keys and cursor values as Postgres SQL, and decodes cursor values from rows.

use chrono::{DateTime, Datelike, Utc};
use tidemark_protocol::cursor::Cursor;
use tidemark_protocol::{Malformed, parse_text, utf8};
use tidemark_sql::Dialect;
use tidemark_sql::read::CursorColumn;
use tidemark_table::cursor::DECIMAL_HORIZON;
use tidemark_table::{Column, CursorKind, Encode};

use super::OpenTable;
use crate::encode::{Codec, EPOCH_DAYS, MICROS_PER_DAY, wire};
use crate::quote;

/// 4713-01-01 BC, the earliest time that Postgres documents.
const EARLIEST_SECOND: i64 = -210_863_520_000;

impl Dialect for OpenTable {
    const COMPARES_ROWS: bool = true;

    fn name(name: &str) -> String {
        quote::name(name)
    }

    fn value(_: CursorKind, printed: &str) -> String {
        quote::text(printed)
    }

    fn time(kind: CursorKind, time: DateTime<Utc>) -> String {
        let time = time.max(DateTime::from_timestamp(EARLIEST_SECOND, 0).unwrap_or_default());
        let (is_common_era, year) = time.year_ce();
        let era = if is_common_era { "" } else { " BC" };
        // A date compares with a timestamp as midnight of that date, and neither is shifted by a time zone.
        let kind = if kind == CursorKind::Instant {
            "timestamptz"
        } else {
            "timestamp"
        };
        format!(
            "'{year:04}-{}+00{era}'::{kind}",
            time.format("%m-%d %H:%M:%S%.6f")
        )
    }

    fn key_value(_: &Column, printed: &str) -> String {
        quote::text(printed)
    }

    fn hash(column: &Column) -> String {
        // A long text is represented by its length, which the server knows without reading the value.
        let text = format!("{}::text", quote::name(&column.name));
        format!(
            "CASE WHEN octet_length({text}) < 65536 THEN hashtext({text} COLLATE \"C\") ELSE octet_length({text}) END"
        )
    }

    fn has_value(name: &str) -> String {
        // `IS NOT NULL` is false for a composite value that contains a NULL.
        format!("num_nulls({}) = 0", quote::name(name))
    }

    fn cursor(&self, column: &Column, fallback: Option<&Column>, kind: CursorKind) -> CursorColumn {
        // The bookmark orders text by its UTF-8 bytes, so the server must too, whatever its own encoding is.
        let value = |column: &Column| match kind {
            CursorKind::Text if !self.database.facts.sorts_as_utf8 => {
                format!(
                    "(encode(convert_to({}::text, 'UTF8'), 'hex') COLLATE \"C\")",
                    quote::name(&column.name)
                )
            }
            CursorKind::Text => format!("({}::text COLLATE \"C\")", quote::name(&column.name)),
            _ => quote::name(&column.name),
        };
        let cursor = match fallback {
            Some(fallback) => format!("COALESCE({}, {})", value(column), value(fallback)),
            None => value(column),
        };
        let is_present = match kind {
            CursorKind::Decimal => format!("{cursor} < {DECIMAL_HORIZON} AND {cursor} > -{DECIMAL_HORIZON}"),
            CursorKind::Integer | CursorKind::Text => "true".to_owned(),
            _ => format!("{cursor} > '-infinity'"),
        };
        let is_nullable = column.is_nullable && fallback.is_none_or(|fallback| fallback.is_nullable);
        CursorColumn {
            is_present,
            ..CursorColumn::plain(cursor, kind, is_nullable)
        }
    }

    /// Infinities become the nearest value that a cursor can hold.
    #[inline]
    fn decode(kind: CursorKind, raw: &[u8]) -> Result<Option<Cursor>, Malformed> {
        Ok(Some(match kind {
            CursorKind::Date => since_2000(wire::integer(raw)?.saturating_mul(MICROS_PER_DAY)),
            CursorKind::LocalTime | CursorKind::Instant => since_2000(wire::integer(raw)?),
            CursorKind::Integer => Cursor::Integer(wire::integer(raw)?.into()),
            CursorKind::Text => Cursor::Text(utf8(raw)?.to_owned()),
            CursorKind::Decimal => {
                let mut digits = Vec::new();
                let nulled = Codec::Numeric.encode(raw, &mut digits)?;
                let digits = if nulled.is_some() {
                    DECIMAL_HORIZON
                } else {
                    utf8(&digits)?
                };
                Cursor::Decimal(parse_text(digits)?)
            }
        }))
    }
}

/// The cursor for a time in microseconds since 2000, clamped to the range that both chrono and Postgres hold.
#[inline]
fn since_2000(micros: i64) -> Cursor {
    let latest = DateTime::<Utc>::MAX_UTC.timestamp() * 1_000_000;
    let micros = micros
        .saturating_add(EPOCH_DAYS * MICROS_PER_DAY)
        .clamp(EARLIEST_SECOND * 1_000_000, latest);
    Cursor::Time(DateTime::from_timestamp_micros(micros).unwrap_or_default())
}
