//! Splits a row into its values, each as text.
//!
//! A value of a binary row is printed here as the server would print it, so that it has one JSON spelling and one
//! fingerprint in both protocols. Only a float may get other digits, which stand for the same number.

use std::io::Write;
use std::ops::Range;

use mysql_common::constants::{ColumnFlags, ColumnType as Wire};
use mysql_common::packets::Column;
use tidemark_protocol::{ByteReader, Malformed};

use crate::connect::next_value;

/// A float column with fewer decimals than this was declared with a scale, as in `DOUBLE(10,2)`.
const NO_FIXED_DECIMALS: u8 = 31;
const MAX_SECOND_DIGITS: u8 = 6;

/// The values of the latest row.
#[derive(Default)]
pub(super) struct Fields {
    places: Vec<Place>,
    printed: Vec<u8>,
}

enum Place {
    Null,
    Packet(Range<usize>),
    Printed(Range<usize>),
}

impl Fields {
    #[inline]
    pub(super) fn get<'a>(&'a self, packet: &'a [u8], index: usize) -> Result<Option<&'a [u8]>, Malformed> {
        Ok(match self.places.get(index).ok_or(Malformed)? {
            Place::Null => None,
            Place::Packet(range) => Some(&packet[range.clone()]),
            Place::Printed(range) => Some(&self.printed[range.clone()]),
        })
    }

    #[inline]
    pub(super) fn split_text(&mut self, packet: &[u8]) -> Result<(), Malformed> {
        self.places.clear();
        let mut rest = ByteReader(packet);
        while !rest.0.is_empty() {
            self.places.push(next_text(packet, &mut rest)?);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn split_binary(&mut self, packet: &[u8], columns: &[Column]) -> Result<(), Malformed> {
        self.places.clear();
        self.printed.clear();
        let mut rest = ByteReader(packet.get(1..).ok_or(Malformed)?);
        // The first two bits of the map of NULLs are unused.
        let nulls = rest.take((columns.len() + 2).div_ceil(8))?;
        for (column, bit) in columns.iter().zip(2..) {
            let start = self.printed.len();
            let place = if nulls[bit / 8] & (1 << (bit % 8)) != 0 {
                Place::Null
            } else if print(column, &mut rest, &mut self.printed)? {
                Place::Printed(start..self.printed.len())
            } else {
                next_text(packet, &mut rest)?
            };
            self.places.push(place);
        }
        Ok(())
    }
}

#[inline]
fn next_text(packet: &[u8], rest: &mut ByteReader<'_>) -> Result<Place, Malformed> {
    let Some(value) = next_value(rest)? else {
        return Ok(Place::Null);
    };
    let end = packet.len() - rest.0.len();
    Ok(Place::Packet(end - value.len()..end))
}

/// Prints the next value. Returns false, and takes nothing, for a type that is sent as text anyway.
#[inline]
fn print(column: &Column, row: &mut ByteReader<'_>, out: &mut Vec<u8>) -> Result<bool, Malformed> {
    match column.column_type() {
        Wire::MYSQL_TYPE_TINY => integer(column, row, 1, out)?,
        Wire::MYSQL_TYPE_SHORT | Wire::MYSQL_TYPE_YEAR => integer(column, row, 2, out)?,
        Wire::MYSQL_TYPE_INT24 | Wire::MYSQL_TYPE_LONG => integer(column, row, 4, out)?,
        Wire::MYSQL_TYPE_LONGLONG => integer(column, row, 8, out)?,
        Wire::MYSQL_TYPE_FLOAT => float(column, f32::from_le_bytes(row.array()?).into(), out),
        Wire::MYSQL_TYPE_DOUBLE => float(column, f64::from_le_bytes(row.array()?), out),
        Wire::MYSQL_TYPE_DATE | Wire::MYSQL_TYPE_NEWDATE => date(&padded::<11>(row)?, out),
        Wire::MYSQL_TYPE_DATETIME | Wire::MYSQL_TYPE_TIMESTAMP => {
            let value = padded::<11>(row)?;
            let [_, _, _, _, hour, minute, second, micros @ ..] = value;
            date(&value, out);
            out.push(b' ');
            time(column, hour.into(), minute, second, micros, out);
        }
        Wire::MYSQL_TYPE_TIME => {
            let [sign, days @ .., hour, minute, second, a, b, c, d] = padded::<12>(row)?;
            if sign != 0 {
                out.push(b'-');
            }
            let hours = u64::from(u32::from_le_bytes(days)) * 24 + u64::from(hour);
            time(column, hours, minute, second, [a, b, c, d], out);
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// A date or a time, whose trailing zeros the server leaves out.
#[inline]
fn padded<const N: usize>(row: &mut ByteReader<'_>) -> Result<[u8; N], Malformed> {
    let sent = next_value(row)?.ok_or(Malformed)?;
    let mut value = [0; N];
    value
        .get_mut(..sent.len())
        .ok_or(Malformed)?
        .copy_from_slice(sent);
    Ok(value)
}

#[inline]
fn integer(
    column: &Column,
    row: &mut ByteReader<'_>,
    bytes: usize,
    out: &mut Vec<u8>,
) -> Result<(), Malformed> {
    let value = row.little_endian(bytes)?;
    if column.flags().contains(ColumnFlags::ZEROFILL_FLAG) {
        digits(value, column.column_length() as usize, out);
    } else if column.flags().contains(ColumnFlags::UNSIGNED_FLAG) {
        digits(value, 0, out);
    } else {
        let unused_bits = 64 - 8 * bytes;
        let signed = (value << unused_bits) as i64 >> unused_bits;
        out.extend_from_slice(itoa::Buffer::new().format(signed).as_bytes());
    }
    Ok(())
}

#[inline]
fn float(column: &Column, value: f64, out: &mut Vec<u8>) {
    if column.decimals() < NO_FIXED_DECIMALS {
        // Writing to a vector cannot fail.
        let _ = write!(out, "{value:.*}", usize::from(column.decimals()));
    } else {
        out.extend_from_slice(zmij::Buffer::new().format(value).as_bytes());
    }
}

#[inline]
fn date(value: &[u8; 11], out: &mut Vec<u8>) {
    digits(u16::from_le_bytes([value[0], value[1]]).into(), 4, out);
    two_digits(b'-', value[2], out);
    two_digits(b'-', value[3], out);
}

#[inline]
fn time(column: &Column, hours: u64, minute: u8, second: u8, micros: [u8; 4], out: &mut Vec<u8>) {
    digits(hours, 2, out);
    two_digits(b':', minute, out);
    two_digits(b':', second, out);
    let decimals = column.decimals().min(MAX_SECOND_DIGITS);
    if decimals > 0 {
        out.push(b'.');
        digits(u32::from_le_bytes(micros).into(), MAX_SECOND_DIGITS.into(), out);
        out.truncate(out.len() - usize::from(MAX_SECOND_DIGITS - decimals));
    }
}

#[inline]
fn two_digits(separator: u8, number: u8, out: &mut Vec<u8>) {
    out.extend_from_slice(&[separator, b'0' + number / 10, b'0' + number % 10]);
}

/// A number with leading zeros up to `width`.
#[inline]
fn digits(number: u64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let text = buffer.format(number);
    for _ in text.len()..width {
        out.push(b'0');
    }
    out.extend_from_slice(text.as_bytes());
}
