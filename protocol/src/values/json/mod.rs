//! Appends JSON values to a buffer, for row loops that cannot afford to build a `Value`.
//!
//! Every source writes dates and times through these functions, so that they all use one format.
//! [`text`], [`items`] and [`non_empty`] are for code that does hold a `Value`.

mod hash;
mod read;
mod string;
mod verbatim;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub(crate) use hash::{content_hash, object_hash};
pub use read::{items, non_empty, text};
pub use string::string;
pub use verbatim::{RejectedJson, verbatim};

use crate::Nulled;

/// Airbyte's parser skips a whole line that holds a longer number.
pub const LONGEST_NUMBER: usize = 1000;

const MICROS_PER_SECOND: u64 = 1_000_000;
const MICROS_PER_DAY: i64 = 86_400_000_000;
const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

/// Appends a whole number.
#[inline]
pub fn integer(out: &mut Vec<u8>, number: i64) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Appends `true` or `false`.
#[inline]
pub fn boolean(out: &mut Vec<u8>, value: bool) {
    out.extend_from_slice(if value { b"true" } else { b"false" });
}

/// Appends an `f32` or `f64` with the fewest digits that read back as the same number. JSON has no NaN and no
/// infinity, so those become null.
#[inline]
#[must_use]
pub fn float<F: zmij::Float + Into<f64>>(out: &mut Vec<u8>, number: F) -> Option<Nulled> {
    if !number.into().is_finite() {
        return Some(Nulled::non_finite(number.into(), out));
    }
    out.extend_from_slice(zmij::Buffer::new().format_finite(number).as_bytes());
    None
}

/// Appends a UUID in its usual form: `"550e8400-e29b-41d4-a716-446655440000"`.
#[inline]
pub fn uuid(out: &mut Vec<u8>, bytes: [u8; 16]) {
    for (separator, group) in [
        (b'"', 0..4),
        (b'-', 4..6),
        (b'-', 6..8),
        (b'-', 8..10),
        (b'-', 10..16),
    ] {
        out.push(separator);
        hex(out, &bytes[group]);
    }
    out.push(b'"');
}

/// Ends an object or an array in which a comma follows every member.
#[inline]
pub fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

/// Appends `bytes` as a base64 string.
pub fn base64(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    out.extend_from_slice(STANDARD.encode(bytes).as_bytes());
    out.push(b'"');
}

/// Appends two lower-case hex digits for each byte, without quotes.
#[inline]
pub fn hex(out: &mut Vec<u8>, bytes: &[u8]) {
    let digit = |nibble: u8| HEX_DIGITS[usize::from(nibble)];
    out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
}

/// Appends the date that lies `days` after 1970-01-01: `"2024-03-05"`, `"0044-03-15 BC"`.
#[inline]
pub fn date(out: &mut Vec<u8>, days: i64) {
    dated(out, days, |_| {});
}

/// Appends a date and a time of day, with `Z` if it is in UTC: `"2024-03-05T10:20:30.000000Z"`.
#[inline]
pub fn timestamp(out: &mut Vec<u8>, days: i64, micros_of_day: u64, utc: bool) {
    dated(out, days, |out| {
        out.push(b'T');
        clock(out, micros_of_day);
        out.extend(utc.then_some(b'Z'));
    });
}

/// Like [`timestamp`], for microseconds since 1970.
#[inline]
pub fn epoch_micros(out: &mut Vec<u8>, micros: i64, utc: bool) {
    timestamp(
        out,
        micros.div_euclid(MICROS_PER_DAY),
        micros.rem_euclid(MICROS_PER_DAY).unsigned_abs(),
        utc,
    );
}

/// A field's quoted name and its colon, to be built once and copied into each record.
pub fn label(name: &str) -> Vec<u8> {
    let mut label = Vec::new();
    string(&mut label, name);
    label.push(b':');
    label
}

/// Appends a time of day, and its offset in seconds east of UTC if it has one: `"10:20:30.000000+02:00"`.
///
/// Destinations misread 24:00, so a source that has it calls
/// [`Nulled::end_of_day`](crate::Nulled::end_of_day).
pub fn time(out: &mut Vec<u8>, micros_of_day: u64, offset: Option<i32>) {
    out.push(b'"');
    clock(out, micros_of_day);
    match offset {
        None => {}
        Some(0) => out.push(b'Z'),
        Some(offset) => {
            out.push(if offset < 0 { b'-' } else { b'+' });
            let start = out.len();
            clock(out, u64::from(offset.unsigned_abs()) * MICROS_PER_SECOND);
            let shown = if offset % 60 == 0 { "00:00" } else { "00:00:00" };
            out.truncate(start + shown.len());
        }
    }
    out.push(b'"');
}

#[inline]
fn dated(out: &mut Vec<u8>, days: i64, middle: impl FnOnce(&mut Vec<u8>)) {
    use chrono::Datelike;
    // Databases reach further than chrono does, but the calendar repeats every 400 years.
    const CYCLE_DAYS: i64 = 146_097;
    let date = chrono::NaiveDate::from_epoch_days(days.rem_euclid(CYCLE_DAYS) as i32).unwrap_or_default();
    let year = i64::from(date.year()) + 400 * days.div_euclid(CYCLE_DAYS);
    out.push(b'"');
    match if year > 0 { year } else { 1 - year } {
        shown @ ..10_000 => out.extend_from_slice(&digits::<4>(shown as u64)),
        shown => {
            out.push(b'+');
            integer(out, shown);
        }
    }
    let ([m1, m2], [d1, d2]) = (digits(date.month().into()), digits(date.day().into()));
    out.extend_from_slice(&[b'-', m1, m2, b'-', d1, d2]);
    middle(out);
    out.extend_from_slice(if year > 0 { b"\"" } else { b" BC\"" });
}

#[inline]
fn clock(out: &mut Vec<u8>, micros: u64) {
    let seconds = micros / MICROS_PER_SECOND;
    let ([h1, h2], [m1, m2], [s1, s2]) = (
        digits(seconds / 3600),
        digits(seconds / 60 % 60),
        digits(seconds % 60),
    );
    out.extend_from_slice(&[h1, h2, b':', m1, m2, b':', s1, s2, b'.']);
    out.extend_from_slice(&digits::<6>(micros % MICROS_PER_SECOND));
}

/// The last `N` decimal digits of a number.
#[inline]
pub fn digits<const N: usize>(mut number: u64) -> [u8; N] {
    let mut digits = [b'0'; N];
    for digit in digits.iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    digits
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        serde_json::from_slice(&out).unwrap()
    }

    #[test]
    fn dates_reach_past_both_ends_of_four_digit_years() {
        assert_eq!(written(|out| date(out, 19_787)), "2024-03-05");
        assert_eq!(written(|out| date(out, -719_162)), "0001-01-01");
        assert_eq!(
            written(|out| timestamp(out, -719_163, 1, true)),
            "0001-12-31T00:00:00.000001Z BC"
        );
        assert_eq!(written(|out| date(out, 2_932_897)), "+10000-01-01");
    }

    #[test]
    fn times_keep_their_offset() {
        assert_eq!(
            written(|out| time(out, 1, Some(-19_800))),
            "00:00:00.000001-05:30"
        );
        assert_eq!(
            written(|out| time(out, 0, Some(3_601))),
            "00:00:00.000000+01:00:01"
        );
    }
}
