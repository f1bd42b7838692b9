//! Rows in COPY's binary format, which the server reads about twice as fast as its text format.

use tidemark_protocol::{ByteReader, Malformed, utf8};

use super::spelling::double_quoted;
use super::types::SqlColumn;
use crate::table::{Column, DataType, EPOCH_DAYS, Value, Values, decode_json};

/// The signature, no flags and no extension.
pub(super) const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(super) const TRAILER: &[u8] = &[0xff, 0xff];

const NULL: i32 = -1;
const JSONB_VERSION: u8 = 1;

/// Appends one field: its length, and the value as the type's receive function takes it.
#[inline]
pub(super) fn write_field(value: Value<'_>, data_type: &DataType, column: &SqlColumn, out: &mut Vec<u8>) {
    if value == Value::Null {
        out.extend_from_slice(&NULL.to_be_bytes());
        return;
    }
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    match (value, data_type) {
        (Value::Integer(number), DataType::Boolean) => out.push(number as u8),
        (Value::Integer(number), DataType::Integer { bits: 16 }) => {
            out.extend_from_slice(&(number as i16).to_be_bytes())
        }
        (Value::Integer(number), DataType::Integer { bits: 32 }) => {
            out.extend_from_slice(&(number as i32).to_be_bytes())
        }
        (Value::Integer(days), DataType::Date) => {
            let days = match days {
                i64::MAX => i32::MAX,
                i64::MIN => i32::MIN,
                // The server refuses the ends of this range, so a date beyond it does not become infinite.
                _ => (days - EPOCH_DAYS).clamp(i64::from(i32::MIN) + 1, i64::from(i32::MAX) - 1) as i32,
            };
            out.extend_from_slice(&days.to_be_bytes());
        }
        (Value::Integer(number), _) => out.extend_from_slice(&number.to_be_bytes()),
        (Value::Float(number), DataType::Float { bits: 32 }) => {
            out.extend_from_slice(&(number as f32).to_be_bytes())
        }
        (Value::Float(number), _) => out.extend_from_slice(&number.to_be_bytes()),
        (Value::Bytes(digits), DataType::Decimal(_)) => write_numeric(digits, out),
        (Value::Bytes(json), DataType::Json | DataType::JsonText) if column.sql_type == "jsonb" => {
            out.push(JSONB_VERSION);
            out.extend_from_slice(json);
        }
        (Value::Bytes(bytes), _) => out.extend_from_slice(bytes),
        (Value::List(items), _) => {
            // Only the items of a `box[]` are not separated by commas.
            let delimiter = if column.sql_type == "box[]" { ";" } else { "," };
            out.extend_from_slice(array_literal(items, data_type.item(), delimiter).as_bytes());
        }
        (Value::Null, _) => {}
    }
    let length = (out.len() - start) as i32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

/// A `numeric` is a header, and then digits of base 10,000 that are aligned at the point.
#[inline]
fn write_numeric(text: &[u8], out: &mut Vec<u8>) {
    let (sign, digits): (u16, &[u8]) = match text {
        b"NaN" => (0xc000, b""),
        b"Infinity" => (0xd000, b""),
        b"-Infinity" => (0xf000, b""),
        [b'-', digits @ ..] => (0x4000, digits),
        digits => (0, digits),
    };
    let (whole, fraction) = match digits.iter().position(|byte| *byte == b'.') {
        Some(point) => (&digits[..point], &digits[point + 1..]),
        None => (digits, &[][..]),
    };
    let whole_groups = whole.len().div_ceil(4);
    // The server refuses this sign, where a header that wrapped around would give another number.
    let fits = whole_groups <= 0x8000 && fraction.len() <= 0x3fff;
    let count = whole_groups + fraction.len().div_ceil(4);
    for field in [
        count as u16,
        (whole_groups as u16).wrapping_sub(1),
        if fits { sign } else { 1 },
        fraction.len() as u16,
    ] {
        out.extend_from_slice(&field.to_be_bytes());
    }
    let value_of = |group: &[u8]| {
        group
            .iter()
            .fold(0, |number, digit| number * 10 + u16::from(digit - b'0'))
    };
    for group in whole.rchunks(4).rev() {
        out.extend_from_slice(&value_of(group).to_be_bytes());
    }
    for group in fraction.chunks(4) {
        out.extend_from_slice(&(value_of(group) * 10_u16.pow(4 - group.len() as u32)).to_be_bytes());
    }
}

fn array_literal(items: Values<'_>, item_type: &DataType, delimiter: &str) -> String {
    let literal = |item: Value<'_>| match (item, item_type) {
        (Value::Null, _) => "NULL".to_owned(),
        (Value::List(inner), _) => array_literal(inner, item_type, delimiter),
        // A `bit` takes these too.
        (Value::Integer(number), DataType::Boolean) => number.to_string(),
        // The server would take the sign of a long year for a time zone.
        (Value::Integer(_), _) => double_quoted(item.text(item_type).trim_start_matches('+')),
        _ => double_quoted(&item.text(item_type)),
    };
    format!("{{{}}}", items.map(literal).collect::<Vec<_>>().join(delimiter))
}

/// The expression that selects a column in the form that [`read_field`] takes.
pub(super) fn select_expression(data_type: &DataType, column: &SqlColumn, name: &str) -> String {
    match (data_type, column.sql_type.as_str()) {
        (DataType::List(_), "money[]") => format!("to_json({name}::numeric[]::text[])"),
        (DataType::List(_), "box[]") => format!("to_json({name}::text[])"),
        // A cast of each item would change the text of some types.
        (DataType::List(_), _) => format!("to_json({name}::text::text[])"),
        (DataType::Decimal(_), _) => format!("{name}::numeric::text"),
        (DataType::Json | DataType::JsonText, _) => format!("{name}::text"),
        _ if column.copied_as.is_none() => name.to_owned(),
        (DataType::Text, _) => format!("CASE WHEN num_nulls({name}) = 0 THEN concat({name}) END"),
        (other, _) => format!("{name}::{other}"),
    }
}

/// Takes one field off a row of a COPY, and appends its value.
#[inline]
pub(super) fn read_field(
    row: &mut ByteReader<'_>,
    column: &Column,
    out: &mut Vec<u8>,
) -> Result<(), Malformed> {
    let Ok(length) = usize::try_from(i32::from_be_bytes(row.array()?)) else {
        Value::Null.write(out);
        return Ok(());
    };
    let mut field = ByteReader(row.take(length)?);
    let value = match (&column.data_type, column.respell) {
        (DataType::List(_), _) => return decode_json(utf8(field.0)?, column, out).ok_or(Malformed),
        // A value that was changed by hand may have no other spelling, and then differs as it is.
        (_, Some(respell)) => {
            let text = utf8(field.0)?;
            Value::Bytes(respell(text).as_deref().unwrap_or(text).as_bytes()).write(out);
            return Ok(());
        }
        (DataType::Boolean, _) => Value::Integer(field.byte()?.into()),
        (DataType::Integer { bits: 16 }, _) => Value::Integer(i16::from_be_bytes(field.array()?).into()),
        (DataType::Integer { bits: 32 }, _) => Value::Integer(i32::from_be_bytes(field.array()?).into()),
        (DataType::Date, _) => Value::Integer(match i32::from_be_bytes(field.array()?) {
            i32::MAX => i64::MAX,
            i32::MIN => i64::MIN,
            days => i64::from(days) + EPOCH_DAYS,
        }),
        (
            DataType::Integer { .. } | DataType::Time | DataType::Timestamp | DataType::TimestampWithZone,
            _,
        ) => Value::Integer(i64::from_be_bytes(field.array()?)),
        (DataType::Float { bits: 32 }, _) => Value::Float(f32::from_be_bytes(field.array()?).into()),
        (DataType::Float { .. }, _) => Value::Float(f64::from_be_bytes(field.array()?)),
        _ => Value::Bytes(field.0),
    };
    value.write(out);
    Ok(())
}
