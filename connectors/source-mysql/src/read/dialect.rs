//! Writes keys and cursor values as MySQL literals, and parses them from results.
//!
//! Applications use a zero date like NULL, and a row can get one at any time. So as a cursor it counts as
//! NULL.

use chrono::{DateTime, Utc};
use tidemark_protocol::cursor::Cursor;
use tidemark_protocol::{FieldType, Malformed, parse_text, utf8};
use tidemark_sql::Dialect;
use tidemark_sql::read::CursorColumn;
use tidemark_table::{Column, CursorKind};

use super::OpenTable;
use crate::encode::RawDateTime;
use crate::quote;
use crate::table::{KeyEncoding, REVERSED};

/// The first second of the year 1 and the last of 9999. A `TIMESTAMP` starts one second into 1970.
const EARLIEST_SECOND: i64 = -62_135_596_800;
const LATEST_SECOND: i64 = 253_402_300_799;

impl Dialect for OpenTable {
    const COMPARES_ROWS: bool = false;

    fn name(name: &str) -> String {
        quote::name(name)
    }

    fn value(kind: CursorKind, printed: &str) -> String {
        if matches!(kind, CursorKind::Integer | CursorKind::Decimal) {
            quote::number(printed)
        } else {
            quote::text(printed)
        }
    }

    fn time(kind: CursorKind, time: DateTime<Utc>) -> String {
        let at = |second, nanos| DateTime::from_timestamp(second, nanos).unwrap_or_default();
        let earliest = at(
            if kind == CursorKind::Instant {
                1
            } else {
                EARLIEST_SECOND
            },
            0,
        );
        format!(
            "TIMESTAMP'{}'",
            time.clamp(earliest, at(LATEST_SECOND, 999_999_000))
                .format("%Y-%m-%d %H:%M:%S%.6f")
        )
    }

    fn key_text(column: &Column) -> String {
        let name = quote::name(&column.name);
        if matches!(KeyEncoding::of(column), Some(KeyEncoding::Hex(_))) {
            format!("HEX({name})")
        } else {
            name
        }
    }

    fn is_reversed(column: &Column) -> bool {
        column.ordering.ends_with(REVERSED)
    }

    fn key_value(column: &Column, printed: &str) -> String {
        match KeyEncoding::of(column) {
            Some(KeyEncoding::Number) => quote::number(printed),
            Some(KeyEncoding::Hex(character_set)) => {
                format!(
                    "_{character_set} X{}",
                    quote::text(&printed.replace(['\'', '\\'], "?"))
                )
            }
            _ => quote::text(printed),
        }
    }

    fn hash(column: &Column) -> String {
        let name = quote::name(&column.name);
        // A time is printed with as many decimals as its type has.
        match column.column_type.field {
            FieldType::Timestamp | FieldType::TimestampWithZone => {
                format!("CRC32(CAST({name} AS DATETIME(6)))")
            }
            FieldType::Duration => format!("CRC32(CAST({name} AS TIME(6)))"),
            FieldType::Binary => format!("CRC32(HEX(LEFT({name}, 65536)))"),
            _ => format!("CRC32(LEFT({name}, 65536))"),
        }
    }

    fn has_value(name: &str) -> String {
        format!("{} IS NOT NULL", quote::name(name))
    }

    fn cursor(&self, column: &Column, fallback: Option<&Column>, kind: CursorKind) -> CursorColumn {
        // The bookmark orders text by its bytes, so the server must too.
        let value = |column: &Column| match kind {
            CursorKind::Text => {
                format!(
                    "CAST(CONVERT({} USING utf8mb4) AS BINARY)",
                    quote::name(&column.name)
                )
            }
            _ => quote::name(&column.name),
        };
        let own = value(column);
        let earliest = Self::time(kind, DateTime::<Utc>::MIN_UTC);
        let cursor = match fallback.map(value) {
            Some(fallback) if kind.is_time() => {
                format!("(CASE WHEN {own} >= {earliest} THEN {own} ELSE {fallback} END)")
            }
            Some(fallback) => format!("COALESCE({own}, {fallback})"),
            None => own,
        };
        if !kind.is_time() {
            return CursorColumn::plain(cursor, kind, column.is_nullable);
        }
        let has_value = format!("{cursor} >= {earliest}");
        let is_null = Some(format!("({cursor} IS NULL OR {cursor} < {earliest})"));
        CursorColumn {
            expression: cursor,
            kind,
            is_null,
            is_present: has_value.clone(),
            has_value: Some(has_value),
        }
    }

    #[inline]
    fn decode(kind: CursorKind, raw: &[u8]) -> Result<Option<Cursor>, Malformed> {
        Ok(match kind {
            CursorKind::Integer => Some(Cursor::Integer(parse_text(utf8(raw)?)?)),
            CursorKind::Decimal => Some(Cursor::Decimal(parse_text(utf8(raw)?)?)),
            CursorKind::Text => Some(Cursor::Text(sortable_text(raw))),
            _ => RawDateTime::parse(raw)?
                .nearest()
                .map(|time| Cursor::Time(time.and_utc())),
        })
    }
}

/// Text that sorts as these bytes do. A surrogate, which MySQL lets text hold, lies just above U+D7FF.
fn sortable_text(raw: &[u8]) -> String {
    match raw.utf8_chunks().next() {
        Some(chunk) if chunk.invalid().is_empty() => chunk.valid().to_owned(),
        Some(chunk) => format!("{}\u{d7ff}{}", chunk.valid(), char::MAX),
        None => String::new(),
    }
}
