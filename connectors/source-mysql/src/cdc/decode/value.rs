//! Encodes a row's stored values as JSON, exactly as [`Codec`] encodes the same values from a query.

use std::io::Write;
use std::net::Ipv4Addr;

use tidemark_protocol::{ByteReader, Malformed, Nulled, json};
use tidemark_table::Encode;

use super::charset::Charset;
use super::table_map::StorageType;
use super::{inflate, number};
use crate::encode::{self, Codec, RawDateTime};

/// How to interpret stored bytes, where their storage type does not say.
#[derive(Clone)]
pub(crate) enum LogicalType {
    /// A signed number, a time, or plain bytes.
    Plain,
    Unsigned,
    Boolean,
    /// A `DOUBLE(m,d)`, which a query prints with this many decimals.
    Rounded(usize),
    Text(Charset),
    /// The labels of an `ENUM` or a `SET`, and the codec that writes them.
    Labels(Vec<Vec<u8>>, Codec),
    Uuid,
    Address,
}

#[derive(Clone)]
pub(crate) struct Decoder {
    pub(crate) stored: StorageType,
    pub(crate) logical_type: LogicalType,
}

impl Encode for Decoder {
    #[inline]
    fn encode(&self, raw: &[u8], out: &mut Vec<u8>) -> Result<Option<Nulled>, Malformed> {
        let little = || ByteReader(raw).little_endian(raw.len());
        match (self.stored, &self.logical_type) {
            (StorageType::Bit { bits: 1 }, _) | (StorageType::Integer { .. }, LogicalType::Boolean) => {
                return Codec::Bit.encode(raw, out);
            }
            (StorageType::Integer { bytes: 8 }, LogicalType::Unsigned) => {
                write!(out, "{}", little()?).map_err(|_| Malformed)?
            }
            (StorageType::Integer { .. }, LogicalType::Unsigned) => {
                json::integer(out, little()?.cast_signed())
            }
            (StorageType::Integer { bytes }, _) => {
                let spare = 64 - 8 * u32::from(bytes);
                json::integer(out, little()?.cast_signed() << spare >> spare);
            }
            (StorageType::Year, _) => match little()?.cast_signed() {
                0 => json::integer(out, 0),
                year => json::integer(out, year.wrapping_add(1900)),
            },
            (StorageType::Float, _) => encode::float(f32::from_bits(little()? as u32).into(), true, out)?,
            (StorageType::Double, LogicalType::Rounded(decimals)) => {
                return Codec::Double.encode(
                    format!("{:.decimals$}", f64::from_bits(little()?)).as_bytes(),
                    out,
                );
            }
            (StorageType::Double, _) => encode::float(f64::from_bits(little()?), false, out)?,
            (StorageType::Decimal { precision, scale }, _) => number::decimal(raw, precision, scale, out)?,
            (StorageType::Date, _) => {
                let bits = little()? as u32;
                return RawDateTime {
                    year: bits >> 9,
                    month: bits >> 5 & 15,
                    day: bits & 31,
                    micros: 0,
                }
                .write(Codec::Date, out);
            }
            (StorageType::DateTime { .. }, _) => {
                return number::date_time(number::packed_time(raw, 5)?)
                    .write(Codec::Timestamp { utc: false }, out);
            }
            (StorageType::Timestamp { .. }, _) => {
                let mut input = ByteReader(raw);
                let seconds = input.big_endian(4)?;
                let bytes = input.0.len();
                match (seconds, number::micros(input.big_endian(bytes)?, bytes)) {
                    (0, 0) => return Codec::Timestamp { utc: true }.encode(b"0000-00-00 00:00:00", out),
                    (_, micros) => json::timestamp(
                        out,
                        (seconds / 86_400).cast_signed(),
                        seconds % 86_400 * 1_000_000 + micros,
                        true,
                    ),
                }
            }
            (StorageType::Time { .. }, _) => {
                json::string(out, &number::duration(number::packed_time(raw, 3)?))
            }
            (StorageType::Enum { .. }, LogicalType::Labels(labels, codec)) => {
                // Zero stands for a value that was not among the labels.
                let label: &[u8] = match little()? as usize {
                    0 => &[],
                    number => labels.get(number - 1).ok_or(Malformed)?,
                };
                return codec.encode(label, out);
            }
            (StorageType::Set { .. }, LogicalType::Labels(labels, codec)) => {
                let bits = little()?;
                let chosen = (0..64)
                    .filter(|index| bits >> index & 1 == 1)
                    .map(|index| labels.get(index).map(Vec::as_slice));
                return codec.encode(
                    &chosen.collect::<Option<Vec<_>>>().ok_or(Malformed)?.join(&b','),
                    out,
                );
            }
            (StorageType::Json { .. }, _) => return Codec::Text.encode(&super::json::print(raw)?, out),
            (
                StorageType::Varying {
                    is_compressed: true, ..
                },
                _,
            ) => {
                return match raw {
                    [] => self.bytes(raw, out),
                    [0, plain @ ..] => self.bytes(plain, out),
                    _ => self.bytes(&inflate(raw)?, out),
                };
            }
            (StorageType::Padded { .. }, LogicalType::Text(_)) => return self.bytes(raw, out),
            (StorageType::Padded { length }, _) => {
                let mut padded = raw.to_vec();
                padded.resize(length.into(), 0);
                return self.bytes(&padded, out);
            }
            _ => return self.bytes(raw, out),
        }
        Ok(None)
    }
}

impl Decoder {
    #[inline]
    fn bytes(&self, raw: &[u8], out: &mut Vec<u8>) -> Result<Option<Nulled>, Malformed> {
        match &self.logical_type {
            LogicalType::Text(charset) => return Codec::Text.encode(&charset.decode(raw), out),
            LogicalType::Uuid => json::uuid(out, raw.try_into().map_err(|_| Malformed)?),
            LogicalType::Address => json::string(out, &address(raw).ok_or(Malformed)?),
            _ => json::base64(out, raw),
        }
        Ok(None)
    }
}

/// Prints an `INET4` or `INET6` as MariaDB does. Unlike the standard library, it also shortens a single group
/// of zeros, and prints `::1.2.3.4`.
fn address(raw: &[u8]) -> Option<String> {
    let (before, last) = raw.split_last_chunk()?;
    let groups: Vec<_> = raw
        .as_chunks()
        .0
        .iter()
        .map(|pair| u16::from_be_bytes(*pair))
        .collect();
    let zeros = |start: usize| groups[start..].iter().take_while(|group| **group == 0).count();
    let start = (0..groups.len()).rev().max_by_key(|start| zeros(*start))?;
    let hex = |groups: &[u16]| {
        groups
            .iter()
            .map(|group| format!("{group:x}"))
            .collect::<Vec<_>>()
            .join(":")
    };
    Some(match (start, zeros(start)) {
        _ if before.is_empty() => Ipv4Addr::from(*last).to_string(),
        (0, 6) => format!("::{}", Ipv4Addr::from(*last)),
        (0, 5) if groups.get(5) == Some(&0xffff) => format!("::ffff:{}", Ipv4Addr::from(*last)),
        (_, 0) => hex(&groups),
        (_, length) => format!("{}::{}", hex(&groups[..start]), hex(&groups[start + length..])),
    })
}
