//! Turns values, as binary COPY or the log sends them, straight into JSON bytes.
//!
//! Every length is checked against the bytes at hand, so damaged input is an error and never a
//! panic or a wrong value. A value that JSON cannot hold becomes null, and the caller is told.

mod array;
mod from_text;
#[cfg(test)]
mod fuzz;
mod numeric;
mod printed;
pub(crate) mod wire;

use tidemark_protocol::{Malformed, Nulled, json, utf8};
use tidemark_table::Encode;
pub(crate) use wire::Fields;

/// The days from 1970-01-01 to 2000-01-01, which is Postgres's epoch.
pub(crate) const EPOCH_DAYS: i64 = 10_957;
pub(crate) const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Encodes one type's values as JSON.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Codec {
    Bool,
    Integer,
    Oid,
    Float {
        is_single: bool,
    },
    Numeric,
    Text,
    Jsonb,
    Bytea,
    Base64,
    Uuid,
    Date,
    Time,
    Timestamp {
        utc: bool,
    },
    Array(Box<Codec>),
    // The remaining codecs take the server's text, not a binary form.
    Geometry,
    Hstore,
    PrintedBit,
    /// Holds the item's codec and the delimiter between items.
    PrintedArray(Box<Codec>, u8),
    /// Holds the number of decimals in the currency.
    PrintedMoney(u8),
    /// The text of a type that has a binary form.
    FromText(Box<Codec>),
}

type Encoded = Result<Option<Nulled>, Malformed>;

impl Codec {
    /// Whether a value that is not NULL can still come out as null.
    pub(crate) fn may_be_nulled(&self) -> bool {
        matches!(
            self,
            Self::Float { .. } | Self::Numeric | Self::Date | Self::Timestamp { .. }
        )
    }
}

impl Encode for Codec {
    #[inline]
    fn encode(&self, raw: &[u8], out: &mut Vec<u8>) -> Encoded {
        match self {
            Self::Bool => json::boolean(out, raw != [0]),
            Self::PrintedBit => json::boolean(out, raw != b"0"),
            Self::Integer => json::integer(out, wire::integer(raw)?),
            Self::Oid => json::integer(out, u32::from_be_bytes(wire::exactly(raw)?).into()),
            Self::Float { .. } => return float(raw, out),
            Self::Numeric => return numeric::encode(raw, out),
            Self::Text => json::string(out, utf8(raw)?),
            Self::Jsonb => json::string(out, utf8(raw.strip_prefix(&[1]).ok_or(Malformed)?)?),
            Self::Bytea => {
                out.extend_from_slice(br#""\\x"#);
                json::hex(out, raw);
                out.push(b'"');
            }
            Self::Base64 => json::base64(out, raw),
            Self::Uuid => json::uuid(out, wire::exactly(raw)?),
            Self::Date => match i32::from_be_bytes(wire::exactly(raw)?) {
                days @ (i32::MIN | i32::MAX) => return infinite_date(days < 0, out),
                days => json::date(out, i64::from(days) + EPOCH_DAYS),
            },
            Self::Time => return time(raw, out),
            Self::Timestamp { utc } => match i64::from_be_bytes(wire::exactly(raw)?) {
                micros @ (i64::MIN | i64::MAX) => return infinite_date(micros < 0, out),
                micros => {
                    let days = micros.div_euclid(MICROS_PER_DAY) + EPOCH_DAYS;
                    json::timestamp(out, days, micros.rem_euclid(MICROS_PER_DAY).unsigned_abs(), *utc);
                }
            },
            Self::Array(item) => return array::binary(item, raw, out),
            Self::Geometry => json::string(out, &printed::geometry(utf8(raw)?)),
            Self::Hstore => json::string(out, &printed::hstore(raw)?),
            Self::PrintedArray(item, delimiter) => return array::printed(item, *delimiter, raw, out),
            Self::PrintedMoney(decimals) => return from_text::money(raw, *decimals, out),
            Self::FromText(codec) => return from_text::encode(codec, raw, out),
        }
        Ok(None)
    }
}

#[inline]
fn float(raw: &[u8], out: &mut Vec<u8>) -> Encoded {
    Ok(match raw.try_into() {
        Ok(single) => json::float(out, f32::from_be_bytes(single)),
        Err(_) => json::float(out, f64::from_be_bytes(wire::exactly(raw)?)),
    })
}

fn infinite_date(is_negative: bool, out: &mut Vec<u8>) -> Encoded {
    Ok(Some(Nulled::unrepresentable(
        if is_negative { "-infinity" } else { "infinity" },
        out,
    )))
}

/// A `time`, or a `timetz`, which adds its offset in seconds west of UTC.
fn time(raw: &[u8], out: &mut Vec<u8>) -> Encoded {
    let (micros, west) = raw.split_first_chunk().ok_or(Malformed)?;
    let east = if west.is_empty() {
        None
    } else {
        Some(i32::from_be_bytes(wire::exactly(west)?).saturating_neg())
    };
    Ok(time_of_day(u64::from_be_bytes(*micros), east, out))
}

fn time_of_day(micros: u64, east: Option<i32>, out: &mut Vec<u8>) -> Option<Nulled> {
    if micros == MICROS_PER_DAY.unsigned_abs() {
        return Some(Nulled::end_of_day(east, out));
    }
    json::time(out, micros, east);
    None
}
