//! Turns BigQuery's values into JSON bytes.
//!
//! Values arrive as [`avro`] from a read session, or as [`printed`] text from the REST API. Both decoders
//! share the functions here, so a value gets the same JSON either way.

pub(crate) mod avro;
pub(crate) mod printed;

use chrono::{NaiveDateTime, NaiveTime, Timelike};
use tidemark_protocol::{Malformed, Nulled, json};

/// The outcome of encoding a value: `Some` if JSON cannot hold the value, and null was written for it.
pub(crate) type Encoded = Result<Option<Nulled>, Malformed>;

/// `unscaled` is an integer's text, whose last `scale` digits are the fraction. Trailing zeros are dropped.
#[inline]
fn decimal(unscaled: &str, scale: usize, out: &mut Vec<u8>) {
    let digits = unscaled.trim_start_matches('-');
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    if unscaled.starts_with('-') {
        out.push(b'-');
    }
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole.as_bytes() });
    let significant = fraction.trim_end_matches('0');
    if !significant.is_empty() {
        out.push(b'.');
        out.extend(std::iter::repeat_n(b'0', scale - fraction.len()));
        out.extend_from_slice(significant.as_bytes());
    }
}

fn datetime(text: &str, out: &mut Vec<u8>) -> Result<(), Malformed> {
    let time: NaiveDateTime = text
        .parse()
        .or_else(|_| text.replacen(' ', "T", 1).parse())
        .map_err(|_| Malformed)?;
    json::epoch_micros(out, time.and_utc().timestamp_micros(), false);
    Ok(())
}

fn micros_of_day(time: NaiveTime) -> u64 {
    u64::from(time.num_seconds_from_midnight()) * 1_000_000 + u64::from(time.nanosecond() / 1000)
}

/// Writes the value of a JSON column.
fn document(text: &str, out: &mut Vec<u8>) -> Encoded {
    match json::verbatim(out, text) {
        Ok(()) => Ok(None),
        Err(json::RejectedJson::PastLimits) => Ok(Some(Nulled::too_long(text, out))),
        Err(_) => Err(Malformed),
    }
}

/// Writes a RANGE as the string `[start, end)`. `bound` is called with 0 for the start and 1 for the end, and
/// appends a JSON string or null.
fn range(out: &mut Vec<u8>, mut bound: impl FnMut(usize, &mut Vec<u8>) -> Encoded) -> Encoded {
    out.extend_from_slice(b"\"[");
    for (index, after) in [", ", ")\""].into_iter().enumerate() {
        let mut encoded = Vec::new();
        bound(index, &mut encoded)?;
        match encoded.as_slice() {
            [b'"', text @ .., b'"'] => out.extend_from_slice(text),
            _ => out.extend_from_slice(b"UNBOUNDED"),
        }
        out.extend_from_slice(after.as_bytes());
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    #[test]
    fn decimals_keep_every_significant_digit() {
        for (unscaled, scale, expected) in [
            ("0", 9, "0"),
            ("-1", 9, "-0.000000001"),
            ("1500000000", 9, "1.5"),
            ("1000", 0, "1000"),
            ("-10000", 2, "-100"),
        ] {
            let mut out = Vec::new();
            super::decimal(unscaled, scale, &mut out);
            assert_eq!(out, expected.as_bytes());
        }
    }
}
