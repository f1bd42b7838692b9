//! Turns BigQuery's values into JSON bytes. Both of its forms are spelled by the functions here, so they agree.

pub(crate) mod avro;
pub(crate) mod printed;

use chrono::{NaiveDateTime, NaiveTime, Timelike};
use tidemark_protocol::{Malformed, Nulled, json};

pub(crate) type Encoded = Result<Option<Nulled>, Malformed>;

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// The quoted name and the colon that come before a member's value.
pub(crate) fn label(name: &str) -> Vec<u8> {
    let mut label = Vec::new();
    json::string(&mut label, name);
    label.push(b':');
    label
}

/// `unscaled` is an integer's text, whose last `scale` digits are the fraction. Trailing zeros are dropped.
#[inline]
fn decimal(unscaled: &str, scale: usize, out: &mut Vec<u8>) {
    let digits = unscaled.trim_start_matches('-');
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend((digits.len() < unscaled.len()).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole.as_bytes() });
    let significant = fraction.trim_end_matches('0');
    if !significant.is_empty() {
        out.push(b'.');
        out.extend(std::iter::repeat_n(b'0', scale - fraction.len()));
        out.extend_from_slice(significant.as_bytes());
    }
}

#[inline]
fn timestamp(micros: i64, utc: bool, out: &mut Vec<u8>) {
    json::timestamp(
        out,
        micros.div_euclid(MICROS_PER_DAY),
        micros.rem_euclid(MICROS_PER_DAY).unsigned_abs(),
        utc,
    );
}

fn datetime(text: &str, out: &mut Vec<u8>) -> Result<(), Malformed> {
    let time: NaiveDateTime = text
        .parse()
        .or_else(|_| text.replacen(' ', "T", 1).parse())
        .map_err(|_| Malformed)?;
    timestamp(time.and_utc().timestamp_micros(), false, out);
    Ok(())
}

fn micros_of_day(time: NaiveTime) -> u64 {
    u64::from(time.num_seconds_from_midnight()) * 1_000_000 + u64::from(time.nanosecond() / 1000)
}

fn document(text: &str, out: &mut Vec<u8>) -> Encoded {
    match json::verbatim(out, text) {
        Ok(()) => Ok(None),
        Err(json::RejectedJson::PastLimits) => Ok(Some(Nulled::too_long(text, out))),
        Err(_) => Err(Malformed),
    }
}

/// `bound` appends the start, then the end, as a JSON string or as null.
fn range(out: &mut Vec<u8>, mut bound: impl FnMut(usize, &mut Vec<u8>) -> Encoded) -> Encoded {
    out.extend_from_slice(b"\"[");
    for (index, after) in [", ", ")\""].into_iter().enumerate() {
        let mut spelled = Vec::new();
        bound(index, &mut spelled)?;
        out.extend_from_slice(if let [b'"', text @ .., b'"'] = spelled.as_slice() {
            text
        } else {
            b"UNBOUNDED"
        });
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
