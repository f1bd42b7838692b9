//! Decodes what the binlog holds.
//!
//! Every length is checked against the bytes at hand, and nothing is allocated for a length before its bytes
//! are there. So damaged input is an error, and never a panic or a wrong value.
//!
//! The crates that wrap the binlog are not used: they either cannot take certificates as text, or hold a whole
//! compressed transaction in memory.

pub(super) mod charset;
pub(super) mod event;
#[cfg(test)]
mod fuzz;
mod json;
mod number;
pub(super) mod session;
pub(super) mod statement;
pub(super) mod table_map;
pub(super) mod value;

use std::io::Read;

use tidemark_protocol::{ByteReader, Malformed};

/// Reads MySQL's length-encoded integer, which takes one, three, four or nine bytes.
#[inline]
fn packed(input: &mut ByteReader<'_>) -> Result<u64, Malformed> {
    match input.byte()? {
        small @ ..=250 => Ok(small.into()),
        252 => input.little_endian(2),
        253 => input.little_endian(3),
        254 => input.little_endian(8),
        _ => Err(Malformed),
    }
}

/// Reads a [`packed`] length, and then that many bytes.
fn length_prefixed<'a>(input: &mut ByteReader<'a>) -> Result<&'a [u8], Malformed> {
    let length = packed(input)?;
    input.take(length as usize)
}

/// Undoes MariaDB's compression of an event or a column.
fn inflate(bytes: &[u8]) -> Result<Vec<u8>, Malformed> {
    let mut input = ByteReader(bytes);
    let header = input.byte()?;
    let length = input.big_endian(usize::from(header & 7))?;
    let mut inflated = Vec::new();
    let outcome = match header & 0xf8 {
        0x80 => flate2::bufread::ZlibDecoder::new(input.0)
            .take(length)
            .read_to_end(&mut inflated),
        0x88 => flate2::bufread::DeflateDecoder::new(input.0)
            .take(length)
            .read_to_end(&mut inflated),
        _ => return Err(Malformed),
    };
    if outcome.is_ok_and(|read| read as u64 == length) {
        Ok(inflated)
    } else {
        Err(Malformed)
    }
}
