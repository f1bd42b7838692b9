//! Values as a read session sends them, in Avro's binary encoding.
//!
//! The session's schema is matched against the table's once, before any row. Every length in a row is checked
//! against the bytes that remain.

use bigdecimal::num_bigint::BigInt;
use serde_json::Value;
use tidemark_protocol::{ByteReader, Malformed, Nulled, json, utf8};

use super::Encoded;
use crate::field::{Field, Kind};

/// A BigQuery row holds at most this many bytes, so no array has more items.
const MAX_ROW_BYTES: u64 = 200 << 20;

/// Reads one Avro value and writes it as JSON.
pub(crate) enum Decoder {
    /// A union of null and one type. `null` is the index of the null branch. A null list is written as `[]`.
    Nullable {
        null: i64,
        is_list: bool,
        value: Box<Decoder>,
    },
    Array(Box<Decoder>),
    Record(Vec<(Vec<u8>, Decoder)>),
    Range(Box<[Decoder; 2]>),
    Decimal {
        scale: usize,
    },
    /// A DATETIME as microseconds, not as text.
    LocalMicros,
    Scalar(Kind),
}

/// One decoder for each column, or `None` if the session's Avro schema does not match `fields`.
pub(crate) fn row_decoders<'a>(
    schema: &str,
    fields: impl ExactSizeIterator<Item = &'a Field>,
) -> Option<Vec<Decoder>> {
    member_decoders(&serde_json::from_str(schema).ok()?, fields)
}

fn member_decoders<'a>(
    record: &Value,
    fields: impl ExactSizeIterator<Item = &'a Field>,
) -> Option<Vec<Decoder>> {
    let members = record["fields"].as_array()?;
    if members.len() != fields.len() {
        return None;
    }
    let mut decoders = Vec::new();
    for (member, field) in members.iter().zip(fields) {
        // A column name that Avro does not allow is in `displayName`.
        let mut names = ["name", "displayName"]
            .into_iter()
            .filter_map(|key| member[key].as_str());
        if !names.any(|name| name.eq_ignore_ascii_case(&field.name)) {
            return None;
        }
        decoders.push(Decoder::new(
            &member["type"],
            field,
            field.kind,
            field.is_repeated(),
        )?);
    }
    Some(decoders)
}

impl Decoder {
    fn new(schema: &Value, field: &Field, kind: Kind, is_list: bool) -> Option<Self> {
        if let Some([first, second]) = schema.as_array().map(Vec::as_slice) {
            let (null, value) = if first == "null" {
                (0, second)
            } else if second == "null" {
                (1, first)
            } else {
                return None;
            };
            return Some(Self::Nullable {
                null,
                is_list,
                value: Box::new(Self::new(value, field, kind, is_list)?),
            });
        }
        let logical = schema["logicalType"].as_str();
        Some(
            match (kind, schema.as_str().or(schema["type"].as_str())?, logical) {
                (_, "array", _) if is_list => {
                    Self::Array(Box::new(Self::new(&schema["items"], field, kind, false)?))
                }
                _ if is_list => return None,
                (Kind::Record, "record", _) => {
                    let labels = field.fields.iter().map(|member| json::label(&member.name));
                    Self::Record(
                        labels
                            .zip(member_decoders(schema, field.fields.iter())?)
                            .collect(),
                    )
                }
                (Kind::Range, "record", _) => {
                    let [start, end] = schema["fields"].as_array()?.as_slice() else {
                        return None;
                    };
                    let bound =
                        |member: &Value| Self::new(&member["type"], field, field.range_element(), false);
                    Self::Range(Box::new([bound(start)?, bound(end)?]))
                }
                // The schema defines each range type once. Later uses only name it, so the documented layout
                // is assumed.
                (Kind::Range, name, _) if name.starts_with("google.sqlType.RANGE_") => {
                    let element = || Box::new(Self::Scalar(field.range_element()));
                    let bound = || Self::Nullable {
                        null: 0,
                        is_list: false,
                        value: element(),
                    };
                    Self::Range(Box::new([bound(), bound()]))
                }
                (Kind::Numeric | Kind::BigNumeric, "bytes", Some("decimal")) => Self::Decimal {
                    scale: Some(schema["scale"].as_u64().unwrap_or(0) as usize)
                        .filter(|scale| *scale < 100)?,
                },
                (Kind::DateTime, "long", Some("local-timestamp-micros")) => Self::LocalMicros,
                (Kind::Boolean, "boolean", _)
                | (Kind::Integer, "long", _)
                | (Kind::Float, "double", _)
                | (Kind::Bytes, "bytes", _)
                | (Kind::Date, "int", Some("date"))
                | (Kind::Time, "long", Some("time-micros"))
                | (Kind::Timestamp, "long", Some("timestamp-micros"))
                | (Kind::String | Kind::Geography | Kind::Json | Kind::DateTime, "string", _) => {
                    Self::Scalar(kind)
                }
                _ => return None,
            },
        )
    }

    /// Consumes one value from `input`, and appends its JSON to `out`.
    pub(crate) fn encode(&self, input: &mut ByteReader<'_>, out: &mut Vec<u8>) -> Encoded {
        let mut nulled = None;
        match self {
            Self::Nullable { null, is_list, value } => match input.zigzag()? {
                index if index == *null => out.extend_from_slice(if *is_list { b"[]" } else { b"null" }),
                0 | 1 => return value.encode(input, out),
                _ => return Err(Malformed),
            },
            Self::Scalar(kind) => return scalar(*kind, input, out),
            Self::Array(item) => {
                out.push(b'[');
                while let Some(count) = input.avro_block()? {
                    if count > MAX_ROW_BYTES {
                        return Err(Malformed);
                    }
                    for _ in 0..count {
                        Nulled::collect(&mut nulled, item.encode(input, out)?);
                        out.push(b',');
                    }
                }
                json::close(out, b']');
            }
            Self::Record(members) => {
                out.push(b'{');
                for (label, member) in members {
                    out.extend_from_slice(label);
                    Nulled::collect(&mut nulled, member.encode(input, out)?);
                    out.push(b',');
                }
                json::close(out, b'}');
            }
            Self::Range(bounds) => return super::range(out, |index, out| bounds[index].encode(input, out)),
            Self::Decimal { scale } => match input.avro_bytes()? {
                short @ [first, ..] if short.len() <= 16 => {
                    // Big-endian two's complement. The fold starts from the sign: 0 or -1.
                    let number = short.iter().fold(i128::from(*first as i8 >> 7), |high, byte| {
                        high << 8 | i128::from(*byte)
                    });
                    super::decimal(itoa::Buffer::new().format(number), *scale, out);
                }
                long if long.len() <= 64 => {
                    super::decimal(&BigInt::from_signed_bytes_be(long).to_string(), *scale, out)
                }
                _ => return Err(Malformed),
            },
            Self::LocalMicros => json::epoch_micros(out, input.zigzag()?, false),
        }
        Ok(nulled)
    }
}

#[inline]
fn scalar(kind: Kind, input: &mut ByteReader<'_>, out: &mut Vec<u8>) -> Encoded {
    match kind {
        Kind::Boolean => json::boolean(out, input.byte()? != 0),
        Kind::Integer => json::integer(out, input.zigzag()?),
        Kind::Float => return Ok(json::float(out, f64::from_le_bytes(input.array()?))),
        Kind::Bytes => json::base64(out, input.avro_bytes()?),
        Kind::Date => json::date(out, i32::try_from(input.zigzag()?).map_err(|_| Malformed)?.into()),
        Kind::Time => json::time(out, input.zigzag()?.try_into().map_err(|_| Malformed)?, None),
        Kind::Timestamp => json::epoch_micros(out, input.zigzag()?, true),
        Kind::DateTime => super::datetime(utf8(input.avro_bytes()?)?, out)?,
        Kind::Json => return super::document(utf8(input.avro_bytes()?)?, out),
        _ => json::string(out, utf8(input.avro_bytes()?)?),
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use tidemark_fuzz::{run, writes_json};

    use super::*;

    #[test]
    fn damaged_rows_are_refused() {
        use Kind::*;
        let scalars = [
            Boolean, Integer, Float, Bytes, Date, Time, Timestamp, DateTime, Json, String,
        ]
        .map(Decoder::Scalar);
        let range = Decoder::Range(Box::new([Date, Date].map(Decoder::Scalar)));
        let list = |item| Decoder::Nullable {
            null: 0,
            is_list: true,
            value: Box::new(Decoder::Array(Box::new(item))),
        };
        let decoders: Vec<_> = scalars
            .into_iter()
            .chain([Decoder::Decimal { scale: 9 }, Decoder::LocalMicros, range])
            .map(list)
            .collect();
        let samples = [
            &b"\x02\x02\x262024-03-05T10:20:30\0"[..],
            b"\x02\x03\x04\x02\x04\0",
            b"\x02\x02\x0e[1,\"a\"]\0\0",
        ];
        run(&samples, |row, random| {
            writes_json(|out| {
                random
                    .choice(&decoders)
                    .unwrap()
                    .encode(&mut ByteReader(row), out)
            })
        });
    }
}
