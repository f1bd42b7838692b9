//! Maps MySQL's types to how their values are encoded and described.

use tidemark_protocol::{ColumnSize, ColumnType, FieldType};
use tidemark_table::CursorKind;

use crate::encode::Codec;

/// A column's type as `information_schema.COLUMNS` gives it.
pub(crate) struct CatalogType<'a> {
    /// `DATA_TYPE` in lower case, such as `int`.
    pub(crate) kind: &'a str,
    /// `COLUMN_TYPE`, such as `int(10) unsigned`.
    pub(crate) declared: &'a str,
    pub(crate) charset: Option<&'a str>,
    /// `CHARACTER_OCTET_LENGTH`.
    pub(crate) max_bytes: Option<u64>,
}

impl CatalogType<'_> {
    /// With `has_booleans`, `TINYINT(1)` is a boolean.
    pub(crate) fn resolve(&self, has_booleans: bool) -> (Codec, ColumnType, Option<CursorKind>) {
        let Self {
            kind,
            declared,
            charset,
            ..
        } = *self;
        let arguments = self.arguments();
        let (codec, field, cursor) = match kind {
            "tinyint" if has_booleans && declared == "tinyint(1)" => {
                (Codec::NonZero, FieldType::Boolean, None)
            }
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => {
                (Codec::Number, FieldType::Integer, Some(CursorKind::Integer))
            }
            "decimal" if arguments.get(1).is_none_or(|scale| *scale == 0) => {
                (Codec::Number, FieldType::Integer, Some(CursorKind::Decimal))
            }
            "decimal" => (Codec::Number, FieldType::Number, Some(CursorKind::Decimal)),
            "double" => (Codec::Double, FieldType::Number, None),
            "float" => (Codec::Single, FieldType::Number, None),
            "bit" if declared == "bit(1)" => (Codec::Bit, FieldType::Boolean, None),
            "date" => (Codec::Date, FieldType::Date, Some(CursorKind::Date)),
            "datetime" => (
                Codec::Timestamp { utc: false },
                FieldType::Timestamp,
                Some(CursorKind::LocalTime),
            ),
            "timestamp" => (
                Codec::Timestamp { utc: true },
                FieldType::TimestampWithZone,
                Some(CursorKind::Instant),
            ),
            "time" => (Codec::Time, FieldType::Duration, None),
            "char" | "varchar" => (Codec::Text, FieldType::String, Some(CursorKind::Text)),
            "json" | "uuid" | "inet4" | "inet6" => (Codec::Text, FieldType::String, None),
            // The rest are text if they have a character set, and otherwise bytes: bits, blobs, geometry and
            // vectors.
            _ if charset.is_some_and(|set| set != "binary") => (Codec::Text, FieldType::String, None),
            _ => (Codec::Base64, FieldType::Binary, None),
        };
        let size = if field == FieldType::Boolean {
            None
        } else {
            self.size(&arguments)
        };
        let source_type = Some(declared.to_owned());
        (
            codec,
            ColumnType {
                field,
                size,
                source_type,
            },
            cursor,
        )
    }

    /// The numbers in the type's parentheses, as 10 and 2 in `decimal(10,2)`.
    fn arguments(&self) -> Vec<u32> {
        let inside = self.declared.split(['(', ')']).nth(1).unwrap_or_default();
        inside
            .split(',')
            .map_while(|number| number.parse().ok())
            .collect()
    }

    fn size(&self, arguments: &[u32]) -> Option<ColumnSize> {
        let first = arguments.first().copied();
        let integer = |bits| ColumnSize::Integer {
            bits,
            is_unsigned: self.declared.contains("unsigned"),
        };
        Some(match self.kind {
            "tinyint" => integer(8),
            "smallint" | "year" => integer(16),
            "mediumint" => integer(24),
            "int" => integer(32),
            "bigint" => integer(64),
            "float" => ColumnSize::Float { bits: 32 },
            "double" => ColumnSize::Float { bits: 64 },
            "decimal" => ColumnSize::Decimal {
                precision: first,
                scale: Some(arguments.get(1).map_or(0, |scale| scale.cast_signed())),
            },
            "datetime" | "timestamp" | "time" => {
                ColumnSize::SecondDigits(first.unwrap_or(0).try_into().ok()?)
            }
            "char" | "varchar" => ColumnSize::Length(first?.into()),
            "bit" => ColumnSize::Length(first?.div_ceil(8).into()),
            // The limit of the other text types is in bytes, and a character takes at least one.
            _ => ColumnSize::Length(self.max_bytes?),
        })
    }
}

#[cfg(test)]
mod tests {
    use ColumnSize::{Decimal, Float, Integer, Length, SecondDigits};

    use super::*;

    fn column_type(declared: &str, charset: Option<&str>, max_bytes: Option<u64>) -> ColumnType {
        let kind = declared.split(['(', ' ']).next().unwrap();
        CatalogType {
            kind,
            declared,
            charset,
            max_bytes,
        }
        .resolve(true)
        .1
    }

    #[test]
    fn a_number_or_a_time_keeps_its_declared_size() {
        let decimal = |precision, scale| {
            Some(Decimal {
                precision: Some(precision),
                scale: Some(scale),
            })
        };
        for (declared, field, size) in [
            ("tinyint(1)", FieldType::Boolean, None),
            (
                "mediumint(9)",
                FieldType::Integer,
                Some(Integer {
                    bits: 24,
                    is_unsigned: false,
                }),
            ),
            (
                "bigint unsigned",
                FieldType::Integer,
                Some(Integer {
                    bits: 64,
                    is_unsigned: true,
                }),
            ),
            ("decimal(65,30)", FieldType::Number, decimal(65, 30)),
            (
                "decimal(10,0) unsigned zerofill",
                FieldType::Integer,
                decimal(10, 0),
            ),
            ("float(7,3)", FieldType::Number, Some(Float { bits: 32 })),
            ("datetime", FieldType::Timestamp, Some(SecondDigits(0))),
            (
                "timestamp(3)",
                FieldType::TimestampWithZone,
                Some(SecondDigits(3)),
            ),
            ("bit(9)", FieldType::Binary, Some(Length(2))),
            ("date", FieldType::Date, None),
        ] {
            let source_type = Some(declared.to_owned());
            assert_eq!(
                column_type(declared, None, None),
                ColumnType {
                    field,
                    size,
                    source_type
                }
            );
        }
    }

    #[test]
    fn the_length_of_text_is_in_characters_where_the_type_says_so() {
        assert_eq!(
            column_type("varchar(20)", Some("utf8mb4"), Some(80)).size,
            Some(Length(20))
        );
        assert_eq!(
            column_type("text", Some("utf8mb4"), Some(65_535)).size,
            Some(Length(65_535))
        );
        assert_eq!(
            column_type("varbinary(16)", None, Some(16)).size,
            Some(Length(16))
        );
    }
}
