//! A column's type in more detail than Airbyte's JSON Schema can hold, for sinks that create tables.

use serde::{Deserialize, Serialize};

use crate::FieldType;

/// The type of one column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnType {
    /// How the values appear in records. This alone decides the column's JSON Schema.
    pub field: FieldType,
    /// The declared size of a value, or of an array's item.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<ColumnSize>,
    /// The type as the source writes it, such as `numeric(38,9)` or `int unsigned`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_type: Option<String>,
}

/// The width, precision and scale that a column was declared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnSize {
    /// A binary integer.
    Integer { bits: u8, is_unsigned: bool },
    /// A binary floating-point number.
    Float { bits: u8 },
    /// An exact decimal of `precision` digits, `scale` of them after the point. `None` means that there is no
    /// limit.
    Decimal {
        precision: Option<u32>,
        scale: Option<i32>,
    },
    /// The most characters in a text, or bytes in a binary value.
    Length(u64),
    /// The digits after the point in the seconds of a time.
    SecondDigits(u8),
}

/// How a private column's values are kept out of records. The runner's sinks store this, so the names must stay.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Concealment {
    /// The column is not sent.
    LeftOut,
    /// Its values are hashed, with the key that has this fingerprint.
    Hashed(String),
}

impl From<FieldType> for ColumnType {
    fn from(field: FieldType) -> Self {
        Self {
            field,
            size: None,
            source_type: None,
        }
    }
}

impl ColumnType {
    /// Whether the column's numbers may be too large for a signed 64-bit integer.
    pub(crate) fn may_exceed_i64(&self) -> bool {
        matches!(
            self.size,
            Some(
                ColumnSize::Decimal { .. }
                    | ColumnSize::Integer {
                        bits: 64,
                        is_unsigned: true
                    }
            )
        )
    }
}
