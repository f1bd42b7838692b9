//! One value, and its bytes in a row. These bytes last only for a run. The bytes of a key are also stored, in the
//! footers of Parquet files.

use std::fmt::Write;

use super::{DataType, time};

const NULL: u8 = 0;
const INTEGER: u8 = 1;
const FLOAT: u8 = 2;
const BYTES: u8 = 3;
const LIST: u8 = 4;

/// A value in its stored form. The column's [`DataType`] says what it means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Null,
    /// A whole number, a boolean, or a date or time. The highest and lowest are the infinite dates.
    Integer(i64),
    Float(f64),
    /// Text, the digits of a decimal, or bytes.
    Bytes(&'a [u8]),
    List(Values<'a>),
}

/// The values of a row or of a list, one after another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Values<'a>(pub(crate) &'a [u8]);

impl<'a> Iterator for Values<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        let (&tag, rest) = self.0.split_first()?;
        let (value, rest) = match tag {
            NULL => (Value::Null, rest),
            INTEGER => {
                let (number, rest) = rest.split_first_chunk()?;
                (Value::Integer(i64::from_le_bytes(*number)), rest)
            }
            FLOAT => {
                let (number, rest) = rest.split_first_chunk()?;
                (Value::Float(f64::from_le_bytes(*number)), rest)
            }
            _ => {
                let (length, rest) = rest.split_first_chunk()?;
                let (bytes, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
                if tag == BYTES {
                    (Value::Bytes(bytes), rest)
                } else {
                    (Value::List(Values(bytes)), rest)
                }
            }
        };
        self.0 = rest;
        Some(value)
    }
}

impl<'a> Values<'a> {
    /// A column's value. A row may end early, and the rest of its values are then NULL.
    #[inline]
    pub(crate) fn get(mut self, column: usize) -> Value<'a> {
        self.nth(column).unwrap_or(Value::Null)
    }
}

impl Value<'_> {
    /// Appends the value to a row.
    #[inline]
    pub(crate) fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.push(NULL),
            Self::Integer(number) => {
                out.push(INTEGER);
                out.extend_from_slice(&number.to_le_bytes());
            }
            Self::Float(number) => {
                // All NaNs are one value.
                let number = if number.is_nan() { f64::NAN } else { number };
                out.push(FLOAT);
                out.extend_from_slice(&number.to_le_bytes());
            }
            Self::Bytes(bytes) => write_sized(BYTES, out, |out| out.extend_from_slice(bytes)),
            Self::List(items) => write_list(out, |out| out.extend_from_slice(items.0)),
        }
    }

    /// Appends the value to a key. Keys of integers or text sort by their bytes as their values do.
    #[inline]
    pub(crate) fn write_key(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.push(NULL),
            Self::Integer(number) => {
                out.push(INTEGER);
                out.extend_from_slice(&(number ^ i64::MIN).to_be_bytes());
            }
            Self::Float(number) => {
                out.push(FLOAT);
                out.extend_from_slice(&number.to_be_bytes());
            }
            Self::Bytes(bytes) => {
                // A zero byte is followed by 255 within the value, and by 0 at its end.
                out.push(BYTES);
                for byte in bytes {
                    out.push(*byte);
                    if *byte == 0 {
                        out.push(255);
                    }
                }
                out.extend_from_slice(&[0, 0]);
            }
            Self::List(items) => {
                out.push(LIST);
                for item in items {
                    item.write_key(out);
                }
                out.push(255);
            }
        }
    }

    /// Text that [`decode_text`](super::decode_text) reads back as this value.
    pub(crate) fn text(self, data_type: &DataType) -> String {
        match (self, data_type) {
            (Self::Null, _) => "null".to_owned(),
            (Self::Integer(number), DataType::Boolean) => (number != 0).to_string(),
            (Self::Integer(number), DataType::Integer { .. }) => number.to_string(),
            (Self::Integer(number), _) => time::text(number, data_type),
            (Self::Float(number), _) if number.is_infinite() => {
                if number > 0.0 { "Infinity" } else { "-Infinity" }.to_owned()
            }
            (Self::Float(number), DataType::Float { bits: 32 }) => format!("{:?}", number as f32),
            (Self::Float(number), _) => format!("{number:?}"),
            (Self::Bytes(bytes), DataType::Binary | DataType::Uuid) => {
                let is_uuid = *data_type == DataType::Uuid;
                let mut text = if is_uuid { String::new() } else { r"\x".to_owned() };
                for (index, byte) in bytes.iter().enumerate() {
                    if is_uuid && matches!(index, 4 | 6 | 8 | 10) {
                        text.push('-');
                    }
                    let _ = write!(text, "{byte:02x}");
                }
                text
            }
            (Self::Bytes(text), _) => String::from_utf8_lossy(text).into_owned(),
            (Self::List(items), _) => {
                let items: Vec<_> = items.map(|item| item.json(data_type.item())).collect();
                format!("[{}]", items.join(","))
            }
        }
    }

    /// JSON that [`decode_json`](super::decode_json) reads back as this value.
    pub(crate) fn json(self, data_type: &DataType) -> String {
        let text = self.text(data_type);
        let is_json = matches!(self, Self::Null | Self::List(_))
            || matches!(
                data_type,
                DataType::Json | DataType::Integer { .. } | DataType::Boolean
            );
        if is_json {
            text
        } else {
            serde_json::Value::String(text).to_string()
        }
    }
}

/// Appends the bytes that `write` produces as one value.
#[inline]
pub(super) fn write_bytes<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    write_sized(BYTES, out, write)
}

/// Appends the values that `write` produces as one list.
#[inline]
pub(crate) fn write_list<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    write_sized(LIST, out, write)
}

#[inline]
fn write_sized<T>(tag: u8, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    out.extend_from_slice(&[tag, 0, 0, 0, 0]);
    let start = out.len();
    let outcome = write(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_le_bytes());
    outcome
}
