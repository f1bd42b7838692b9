//! Decimals and times, as rows and JSON values store them.

use tidemark_protocol::{ByteReader, Malformed, json};

use crate::encode::RawDateTime;

/// The bytes that a group of digits takes, by the number of digits. A full group has nine.
const GROUP_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// The number of digits in each group of a decimal. Only the first and the last group can be partial.
#[inline]
fn groups(whole: u8, scale: u8) -> impl Iterator<Item = usize> {
    let full = std::iter::repeat_n(9, usize::from(whole / 9 + scale / 9));
    [usize::from(whole % 9)]
        .into_iter()
        .chain(full)
        .chain([usize::from(scale % 9)])
}

#[inline]
pub(super) fn decimal_length(precision: u8, scale: u8) -> Result<usize, Malformed> {
    Ok(groups(precision.checked_sub(scale).ok_or(Malformed)?, scale)
        .map(|digits| GROUP_BYTES[digits])
        .sum())
}

/// Writes a stored decimal as a JSON number. Its first bit is set, and a negative number has all bits
/// inverted.
#[inline]
pub(super) fn decimal(raw: &[u8], precision: u8, scale: u8, out: &mut Vec<u8>) -> Result<(), Malformed> {
    let whole = precision.checked_sub(scale).ok_or(Malformed)?;
    let is_negative = raw.first().ok_or(Malformed)? & 0x80 == 0;
    if is_negative {
        out.push(b'-');
    }
    let start = out.len();
    out.push(b'0');
    let mut input = ByteReader(raw);
    let mut is_first = true;
    for digits in groups(whole, scale).filter(|digits| *digits > 0) {
        let bits = 8 * GROUP_BYTES[digits];
        let sign = u64::from(std::mem::take(&mut is_first)) << (bits - 1);
        let group = input.big_endian(bits / 8)? ^ sign ^ if is_negative { (1 << bits) - 1 } else { 0 };
        out.extend_from_slice(&json::digits::<9>(group)[9 - digits..]);
    }
    let zeros = out[start..][..usize::from(whole)]
        .iter()
        .take_while(|digit| **digit == b'0')
        .count();
    out.drain(start..start + zeros);
    if scale > 0 {
        out.insert(out.len() - usize::from(scale), b'.');
    }
    Ok(())
}

/// Converts a row's `TIME` or `DATETIME` to MySQL's packed form, a signed number whose low 24 bits are
/// microseconds. The row has `whole` bytes for the seconds and above, and then up to three for the fraction.
#[inline]
pub(super) fn packed_time(raw: &[u8], whole: usize) -> Result<i64, Malformed> {
    let fraction = raw
        .len()
        .checked_sub(whole)
        .filter(|bytes| *bytes <= 3)
        .ok_or(Malformed)?;
    let value = ByteReader(raw)
        .big_endian(raw.len())?
        .wrapping_sub(1 << (8 * raw.len() - 1))
        .cast_signed();
    let count = value.unsigned_abs() >> (8 * fraction);
    let low = value.unsigned_abs() & ((1 << (8 * fraction)) - 1);
    Ok((count << 24 | micros(low, fraction))
        .cast_signed()
        .wrapping_mul(value.signum()))
}

/// Converts a fraction of a second to microseconds. Each of its `bytes` holds two digits.
#[inline]
pub(super) fn micros(fraction: u64, bytes: usize) -> u64 {
    fraction * 100_u64.pow(3_u32.saturating_sub(bytes as u32))
}

#[inline]
pub(super) fn date_time(packed: i64) -> RawDateTime {
    let (count, micros) = (packed.unsigned_abs() >> 24, packed.unsigned_abs() & 0xff_ffff);
    let months = (count >> 22) as u32;
    let seconds = (count >> 12 & 31) * 3600 + (count >> 6 & 63) * 60 + (count & 63);
    RawDateTime {
        year: months / 13,
        month: months % 13,
        day: (count >> 17 & 31) as u32,
        micros: seconds * 1_000_000 + micros,
    }
}

/// Prints a packed time, as in `-838:59:59.000000`.
pub(super) fn duration(packed: i64) -> String {
    let (count, micros) = (packed.unsigned_abs() >> 24, packed.unsigned_abs() & 0xff_ffff);
    let sign = if packed < 0 { "-" } else { "" };
    format!(
        "{sign}{:02}:{:02}:{:02}.{micros:06}",
        count >> 12 & 1023,
        count >> 6 & 63,
        count & 63
    )
}
