//! Spells a row's stored values exactly as [`Codec`] spells the same ones from a query.

use std::io::Write;
use std::net::Ipv4Addr;

use mysql_common::uuid::Uuid;
use tidemark_protocol::{ByteReader, Malformed, Nulled, json};
use tidemark_table::Encode;

use super::charset::Charset;
use super::table_map::Stored;
use super::{inflate, number};
use crate::encode::{self, Codec, Moment};

/// What stored bytes mean, where their storage does not say.
#[derive(Clone)]
pub(crate) enum Meaning {
    /// A signed number, a time, or plain bytes.
    Plain,
    Unsigned,
    Boolean,
    /// A `DOUBLE(m,d)`, which a query prints with so many decimals.
    Rounded(usize),
    Text(Charset),
    /// The labels of an `ENUM` or a `SET`, and how they are spelled.
    Labels(Vec<Vec<u8>>, Codec),
    Uuid,
    Address,
}

#[derive(Clone)]
pub(crate) struct Decoder {
    pub(crate) stored: Stored,
    pub(crate) meaning: Meaning,
}

impl Encode for Decoder {
    #[inline]
    fn encode(&self, raw: &[u8], out: &mut Vec<u8>) -> Result<Option<Nulled>, Malformed> {
        let little = || ByteReader(raw).little_endian(raw.len());
        match (self.stored, &self.meaning) {
            (Stored::Bit { bits: 1 }, _) | (Stored::Integer { .. }, Meaning::Boolean) => {
                return Codec::Bit.encode(raw, out);
            }
            (Stored::Integer { bytes: 8 }, Meaning::Unsigned) => {
                write!(out, "{}", little()?).map_err(|_| Malformed)?
            }
            (Stored::Integer { .. }, Meaning::Unsigned) => json::integer(out, little()?.cast_signed()),
            (Stored::Integer { bytes }, _) => {
                let spare = 64 - 8 * u32::from(bytes);
                json::integer(out, little()?.cast_signed() << spare >> spare);
            }
            (Stored::Year, _) => json::integer(
                out,
                raw.iter()
                    .filter(|year| **year > 0)
                    .map(|year| 1900 + i64::from(*year))
                    .sum(),
            ),
            (Stored::Float, _) => encode::float(f32::from_bits(little()? as u32).into(), true, out)?,
            (Stored::Double, Meaning::Rounded(decimals)) => {
                return Codec::Double.encode(
                    format!("{:.decimals$}", f64::from_bits(little()?)).as_bytes(),
                    out,
                );
            }
            (Stored::Double, _) => encode::float(f64::from_bits(little()?), false, out)?,
            (Stored::Decimal { precision, scale }, _) => number::decimal(raw, precision, scale, out)?,
            (Stored::Date, _) => {
                let bits = little()? as u32;
                return Moment {
                    year: bits >> 9,
                    month: bits >> 5 & 15,
                    day: bits & 31,
                    micros: 0,
                }
                .write(Codec::Date, out);
            }
            (Stored::DateTime { .. }, _) => {
                return number::moment(number::packed_time(raw, 5)?)
                    .write(Codec::Timestamp { utc: false }, out);
            }
            (Stored::Timestamp { .. }, _) => {
                let mut input = ByteReader(raw);
                let (seconds, bytes) = (input.big_endian(4)?, input.0.len());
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
            (Stored::Time { .. }, _) => json::string(out, &number::duration(number::packed_time(raw, 3)?)),
            (Stored::Enum { .. }, Meaning::Labels(labels, codec)) => {
                // Zero stands for a value that was not among the labels.
                let label = (little()? as usize)
                    .checked_sub(1)
                    .map(|index| labels.get(index).ok_or(Malformed))
                    .transpose()?;
                return codec.encode(label.map_or(&[], Vec::as_slice), out);
            }
            (Stored::Set { .. }, Meaning::Labels(labels, codec)) => {
                let bits = little()?;
                let chosen = (0..64)
                    .filter(|index| bits >> index & 1 == 1)
                    .map(|index| labels.get(index).map(Vec::as_slice));
                return codec.encode(
                    &chosen.collect::<Option<Vec<_>>>().ok_or(Malformed)?.join(&b','),
                    out,
                );
            }
            (Stored::Json { .. }, _) => return Codec::Text.encode(&super::json::print(raw)?, out),
            (
                Stored::Varying {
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
            (Stored::Padded { .. }, Meaning::Text(_)) => return self.bytes(raw, out),
            (Stored::Padded { length }, _) => {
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
        match &self.meaning {
            Meaning::Text(charset) => return Codec::Text.encode(&charset.decode(raw), out),
            Meaning::Uuid => json::string(out, &Uuid::from_slice(raw).map_err(|_| Malformed)?.to_string()),
            Meaning::Address => json::string(out, &address(raw).ok_or(Malformed)?),
            _ => json::base64(out, raw),
        }
        Ok(None)
    }
}

/// Unlike the standard library, MariaDB also shortens a single group of zeros, and has `::1.2.3.4`.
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
