//! The Parquet type of each column, and the values that it cannot hold.

use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::Type;
use serde::{Deserialize, Serialize};
use tidemark_protocol::ColumnSize;

use crate::table::{Column, DataType, Digits, EPOCH_MICROS, Value};

/// DuckDB reads a decimal of more digits as a float.
const MAX_PRECISION: u32 = 38;
/// The digits of a decimal that was declared with none, as in BigQuery's NUMERIC.
const DEFAULT_DIGITS: Digits = Digits {
    precision: MAX_PRECISION,
    scale: 9,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FileColumn {
    pub(super) name: String,
    pub(super) data_type: DataType,
}

/// Gives a column the nearest type that Parquet's readers have.
pub(super) fn adapt(column: &mut Column) {
    let is_decimal = matches!(column.declared.size, Some(ColumnSize::Decimal { .. }));
    let item = match column.data_type.item() {
        DataType::Decimal(None) if is_decimal => DataType::Decimal(Some(DEFAULT_DIGITS)),
        // A source that says only `number` nearly always means a float.
        DataType::Decimal(None) => DataType::Float { bits: 64 },
        DataType::Decimal(Some(digits)) if digits.precision > MAX_PRECISION => DataType::Text,
        other => other.clone(),
    };
    column.data_type = column.data_type.with_item(item);
}

/// Why a value that fits its type still has no place in a file.
#[inline]
pub(super) fn objection(value: Value<'_>, data_type: &DataType) -> Option<&'static str> {
    match (value, data_type) {
        (Value::Bytes([.., b'N' | b'y']), DataType::Decimal(_)) => {
            Some("a Parquet decimal has no NaN and no infinity")
        }
        (Value::Integer(i64::MIN | i64::MAX), _) => None,
        (Value::Integer(days), DataType::Date) if days.abs() >= i64::from(i32::MAX) => {
            Some("the date is out of range")
        }
        (Value::Integer(micros), DataType::Timestamp | DataType::TimestampWithZone)
            if micros >= i64::MAX - EPOCH_MICROS =>
        {
            Some("Parquet's timestamps end in the year 294247")
        }
        (Value::List(mut items), DataType::List(item_type)) => {
            items.find_map(|item| objection(item, item_type))
        }
        (Value::List(_), _) => Some("the column is a list of one dimension"),
        _ => None,
    }
}

/// Every column and every item may be null.
pub(super) fn message_type(columns: &[FileColumn]) -> Result<Type> {
    let mut fields = Vec::new();
    for column in columns {
        let field = match &column.data_type {
            DataType::List(item) => {
                let items = Type::group_type_builder("list")
                    .with_repetition(Repetition::REPEATED)
                    .with_fields(vec![Arc::new(primitive("element", item)?)])
                    .build()?;
                Type::group_type_builder(&column.name)
                    .with_repetition(Repetition::OPTIONAL)
                    .with_logical_type(Some(LogicalType::List))
                    .with_fields(vec![Arc::new(items)])
                    .build()?
            }
            other => primitive(&column.name, other)?,
        };
        fields.push(Arc::new(field));
    }
    Type::group_type_builder("schema").with_fields(fields).build()
}

fn primitive(name: &str, data_type: &DataType) -> Result<Type> {
    let of = |physical, logical| Type::primitive_type_builder(name, physical).with_logical_type(logical);
    let builder = match data_type {
        DataType::Boolean => of(Physical::BOOLEAN, None),
        DataType::Integer { bits: 16 } => of(Physical::INT32, Some(LogicalType::integer(16, true))),
        DataType::Integer { bits: 32 } => of(Physical::INT32, None),
        DataType::Integer { .. } => of(Physical::INT64, None),
        DataType::Float { bits: 32 } => of(Physical::FLOAT, None),
        DataType::Float { .. } => of(Physical::DOUBLE, None),
        DataType::Decimal(digits) => {
            let Digits { precision, scale } = digits.unwrap_or(DEFAULT_DIGITS);
            let logical = Some(LogicalType::decimal(scale as i32, precision as i32));
            let builder = match precision {
                ..=9 => of(Physical::INT32, logical),
                10..=18 => of(Physical::INT64, logical),
                _ => of(Physical::FIXED_LEN_BYTE_ARRAY, logical).with_length(16),
            };
            builder.with_precision(precision as i32).with_scale(scale as i32)
        }
        DataType::Json | DataType::JsonText => of(Physical::BYTE_ARRAY, Some(LogicalType::Json)),
        DataType::Text | DataType::List(_) => of(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        DataType::Uuid => of(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)).with_length(16),
        DataType::Binary => of(Physical::BYTE_ARRAY, None),
        DataType::Date => of(Physical::INT32, Some(LogicalType::Date)),
        DataType::Time => of(Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
        DataType::Timestamp => of(
            Physical::INT64,
            Some(LogicalType::timestamp(false, TimeUnit::MICROS)),
        ),
        DataType::TimestampWithZone => of(
            Physical::INT64,
            Some(LogicalType::timestamp(true, TimeUnit::MICROS)),
        ),
    };
    builder.with_repetition(Repetition::OPTIONAL).build()
}

/// The integer that a file holds for a value. The infinite dates are the ones that DuckDB reads as such.
#[inline]
pub(super) fn stored_integer(value: Value<'_>, data_type: &DataType) -> i128 {
    match (value, data_type) {
        (Value::Integer(days), DataType::Date) => days.clamp(-i64::from(i32::MAX), i32::MAX.into()).into(),
        (Value::Integer(i64::MIN), DataType::Timestamp | DataType::TimestampWithZone) => (-i64::MAX).into(),
        (Value::Integer(micros), DataType::Timestamp | DataType::TimestampWithZone) => {
            micros.saturating_add(EPOCH_MICROS).into()
        }
        (Value::Integer(number), _) => number.into(),
        // A decimal's text has exactly the column's digits after its point.
        (Value::Bytes(text), _) => {
            let digits = text.iter().filter(|byte| byte.is_ascii_digit());
            let unscaled = digits.fold(0, |number, digit| number * 10 + i128::from(digit - b'0'));
            if text.starts_with(b"-") {
                -unscaled
            } else {
                unscaled
            }
        }
        _ => 0,
    }
}

/// The inverse of [`stored_integer`]. It appends the value to a row.
#[inline]
pub(super) fn write_integer(stored: i128, data_type: &DataType, out: &mut Vec<u8>) {
    let number = stored as i64;
    let infinite = if number > 0 { i64::MAX } else { i64::MIN };
    match data_type {
        DataType::Decimal(digits) => {
            let scale = digits.unwrap_or(DEFAULT_DIGITS).scale as usize;
            let mut text = format!("{:0width$}", stored.unsigned_abs(), width = scale + 1);
            if scale > 0 {
                text.insert(text.len() - scale, '.');
            }
            if stored < 0 {
                text.insert(0, '-');
            }
            Value::Bytes(text.as_bytes()).write(out);
        }
        DataType::Date if stored.abs() >= i32::MAX.into() => Value::Integer(infinite).write(out),
        DataType::Timestamp | DataType::TimestampWithZone if stored.abs() >= i64::MAX.into() => {
            Value::Integer(infinite).write(out)
        }
        DataType::Timestamp | DataType::TimestampWithZone => {
            Value::Integer(number.saturating_sub(EPOCH_MICROS)).write(out)
        }
        _ => Value::Integer(number).write(out),
    }
}
