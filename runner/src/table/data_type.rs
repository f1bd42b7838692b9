//! The types that a column's values are decoded to.

use std::fmt;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{ColumnSize, ColumnType, FieldType};

/// Parquet files store this in their footers, so the names of its variants and fields must stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DataType {
    Boolean,
    /// Signed, of 16, 32 or 64 bits.
    Integer {
        bits: u8,
    },
    Float {
        bits: u8,
    },
    /// `None` sets no limit on the digits.
    Decimal(Option<Digits>),
    Text,
    /// Any JSON value, kept as its text.
    Json,
    /// A JSON document that records hold inside a string.
    JsonText,
    Uuid,
    Binary,
    /// Days since 1970.
    Date,
    /// Microseconds since midnight.
    Time,
    /// Microseconds since 2000. From 1970, 64 bits would not reach as far as Postgres does.
    Timestamp,
    TimestampWithZone,
    List(Box<DataType>),
}

/// The most digits that a decimal has in all, and after its point.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Digits {
    pub(crate) precision: u32,
    pub(crate) scale: u32,
}

impl Digits {
    /// Postgres allows a scale that is negative, or above the precision.
    pub(crate) fn new(precision: u32, scale: i32) -> Self {
        match u32::try_from(scale) {
            Ok(scale) => Self {
                precision: precision.max(scale),
                scale,
            },
            Err(_) => Self {
                precision: precision + scale.unsigned_abs(),
                scale: 0,
            },
        }
    }

    pub(crate) fn before_point(self) -> u32 {
        self.precision - self.scale
    }
}

impl DataType {
    /// The narrowest type that holds every value of a source's column.
    pub(crate) fn of(column: &ColumnType) -> Self {
        let declared = column.source_type.as_deref().unwrap_or_default();
        match &column.field {
            FieldType::Array(item) => match Self::of_item(item, column.size, declared.trim_end_matches("[]"))
            {
                Self::Json => Self::Json,
                item => Self::List(Box::new(item)),
            },
            field => Self::of_item(field, column.size, declared),
        }
    }

    fn of_item(field: &FieldType, size: Option<ColumnSize>, declared: &str) -> Self {
        match field {
            FieldType::Boolean => Self::Boolean,
            FieldType::Integer | FieldType::Number => match size {
                Some(ColumnSize::Integer { bits, is_unsigned }) => match bits + u8::from(is_unsigned) {
                    ..=16 => Self::Integer { bits: 16 },
                    17..=32 => Self::Integer { bits: 32 },
                    33..=64 => Self::Integer { bits: 64 },
                    _ => Self::Decimal(Some(Digits::new(20, 0))),
                },
                Some(ColumnSize::Float { bits }) => Self::Float { bits },
                Some(ColumnSize::Decimal { precision, scale }) => {
                    Self::Decimal(precision.map(|precision| Digits::new(precision, scale.unwrap_or(0))))
                }
                _ if *field == FieldType::Integer => Self::Integer { bits: 64 },
                _ => Self::Decimal(None),
            },
            FieldType::String => match declared {
                "uuid" => Self::Uuid,
                "json" | "jsonb" | "JSON" => Self::JsonText,
                "bytea" => Self::Binary,
                _ => Self::Text,
            },
            FieldType::Binary => Self::Binary,
            FieldType::Date => Self::Date,
            FieldType::Time => Self::Time,
            FieldType::TimeWithZone | FieldType::Duration => Self::Text,
            FieldType::Timestamp => Self::Timestamp,
            FieldType::TimestampWithZone => Self::TimestampWithZone,
            _ => Self::Json,
        }
    }

    /// The type of a list's items. Any other type is its own item.
    pub(crate) fn item(&self) -> &Self {
        match self {
            Self::List(item) => item,
            other => other,
        }
    }

    /// The same shape, with items of another type.
    pub(crate) fn with_item(&self, item: Self) -> Self {
        match self {
            Self::List(_) => Self::List(Box::new(item)),
            _ => item,
        }
    }

    /// Whether every value of `narrower` is also a value of this type.
    pub(crate) fn holds(&self, narrower: &Self) -> bool {
        match (self, narrower) {
            (Self::Integer { bits }, Self::Integer { bits: fewer })
            | (Self::Float { bits }, Self::Float { bits: fewer }) => bits >= fewer,
            (Self::Float { bits }, Self::Integer { bits: fewer }) => bits > fewer,
            (Self::Decimal(None), Self::Integer { .. } | Self::Decimal(_)) => true,
            (Self::Decimal(Some(digits)), Self::Integer { bits }) => {
                digits.before_point() > (1_u64 << (bits - 1)).ilog10()
            }
            (Self::Decimal(Some(digits)), Self::Decimal(Some(fewer))) => {
                digits.scale >= fewer.scale && digits.before_point() >= fewer.before_point()
            }
            (Self::Text, Self::Integer { .. } | Self::Uuid | Self::JsonText) => true,
            (Self::Timestamp, Self::Date) => true,
            (Self::List(item), Self::List(narrower)) => item.holds(narrower),
            _ => self == narrower,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Decimal(Some(Digits { precision, scale })) => {
                return write!(formatter, "numeric({precision},{scale})");
            }
            Self::List(item) => return write!(formatter, "{item}[]"),
            Self::Boolean => "boolean",
            Self::Integer { bits: 16 } => "smallint",
            Self::Integer { bits: 32 } => "integer",
            Self::Integer { .. } => "bigint",
            Self::Float { bits: 32 } => "real",
            Self::Float { .. } => "double precision",
            Self::Decimal(None) => "numeric",
            Self::Text => "text",
            Self::Json | Self::JsonText => "json",
            Self::Uuid => "uuid",
            Self::Binary => "bytea",
            Self::Date => "date",
            Self::Time => "time without time zone",
            Self::Timestamp => "timestamp without time zone",
            Self::TimestampWithZone => "timestamp with time zone",
        })
    }
}
