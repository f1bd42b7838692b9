//! Decimals and times, as rows and JSON values store them.

use tidemark_protocol::{ByteReader, Malformed, json};

use crate::encode::Moment;

/// How many bytes hold so many digits. Nine make a group.
const GROUP_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// The digits in each group: the whole part's odd ones come first, and the fraction's last.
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

/// The first bit is set unless the number is negative, and then all bits are inverted.
#[inline]
pub(super) fn decimal(raw: &[u8], precision: u8, scale: u8, out: &mut Vec<u8>) -> Result<(), Malformed> {
    let (whole, is_negative) = (
        precision.checked_sub(scale).ok_or(Malformed)?,
        raw.first().ok_or(Malformed)? & 0x80 == 0,
    );
    out.extend(is_negative.then_some(b'-'));
    let start = out.len();
    out.push(b'0');
    let (mut input, mut is_first) = (ByteReader(raw), true);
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

/// A signed count whose low 24 bits are microseconds, from a row's `whole` bytes and those of its fraction.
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
    let (count, low) = (
        value.unsigned_abs() >> (8 * fraction),
        value.unsigned_abs() & ((1 << (8 * fraction)) - 1),
    );
    Ok((count << 24 | micros(low, fraction))
        .cast_signed()
        .wrapping_mul(value.signum()))
}

/// Each byte of a fraction holds two digits.
#[inline]
pub(super) fn micros(fraction: u64, bytes: usize) -> u64 {
    fraction * 100_u64.pow(3_u32.saturating_sub(bytes as u32))
}

#[inline]
pub(super) fn moment(packed: i64) -> Moment {
    let (count, micros) = (packed.unsigned_abs() >> 24, packed.unsigned_abs() & 0xff_ffff);
    let (months, seconds) = (
        (count >> 22) as u32,
        (count >> 12 & 31) * 3600 + (count >> 6 & 63) * 60 + (count & 63),
    );
    Moment {
        year: months / 13,
        month: months % 13,
        day: (count >> 17 & 31) as u32,
        micros: seconds * 1_000_000 + micros,
    }
}

/// `-838:59:59.000000`.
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
