//! Finds JSON numbers that are short as written, but too long once their exponent is written out.
//!
//! Airbyte's platform prints every number in full. It fails the sync past 9,999 digits, and a destination's
//! parser takes at most 1,000 characters. Such a number becomes null, and its text goes to `meta.changes`.

use std::ops::Range;

use tidemark_protocol::{Nulled, json, utf8};

/// Replaces the oversized numbers in `out[start..]`, which must be valid JSON.
#[inline]
pub(crate) fn null_oversized(out: &mut Vec<u8>, start: usize) -> Option<Nulled> {
    if !may_have_exponent(&out[start..]) {
        return None;
    }
    let oversized = find_oversized(&out[start..]);
    if oversized.is_empty() {
        return None;
    }
    let document = out.split_off(start);
    let mut nulled = None;
    let mut copied = 0;
    for number in oversized {
        out.extend_from_slice(&document[copied..number.start]);
        copied = number.end;
        let text = String::from_utf8_lossy(&document[number]);
        Nulled::collect(&mut nulled, Some(Nulled::too_long(text, out)));
    }
    out.extend_from_slice(&document[copied..]);
    nulled
}

/// Whether `e` or `E` follows a digit anywhere. The loop has no early exit, so that it can be vectorized.
#[inline]
fn may_have_exponent(document: &[u8]) -> bool {
    let pairs = document.iter().zip(document.get(1..).unwrap_or_default());
    pairs.fold(false, |found, (first, second)| {
        found | (first.is_ascii_digit() & (second | 0x20 == b'e'))
    })
}

fn find_oversized(document: &[u8]) -> Vec<Range<usize>> {
    let is_in_number = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
    let mut found = Vec::new();
    let mut index = 0;
    while let Some(byte) = document.get(index) {
        match byte {
            b'"' => index = end_of_string(document, index + 1),
            b'-' | b'0'..=b'9' => {
                let end = index + document[index..].iter().take_while(is_in_number).count();
                if is_oversized(&document[index..end]) {
                    found.push(index..end);
                }
                index = end;
            }
            _ => index += 1,
        }
    }
    found
}

/// The index after the closing quote.
fn end_of_string(document: &[u8], mut index: usize) -> usize {
    while let Some(distance) = memchr::memchr2(b'"', b'\\', &document[index..]) {
        index += distance + 1;
        if document[index - 1] == b'"' {
            return index;
        }
        index += 1;
    }
    document.len()
}

fn is_oversized(number: &[u8]) -> bool {
    let Some((mantissa, exponent)) = utf8(number).unwrap_or_default().split_once(['e', 'E']) else {
        return false;
    };
    let Ok(exponent) = exponent.parse::<i32>().map(i64::from) else {
        return true;
    };
    let unsigned = mantissa.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let before_point = (whole.len() as i64 + exponent).max(1);
    let after_point = (fraction.len() as i64 - exponent).max(0);
    let sign_and_point = i64::from(mantissa.starts_with('-')) + i64::from(after_point > 0);
    before_point + after_point + sign_and_point > json::LONGEST_NUMBER as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_oversized_if_it_takes_over_1000_characters_in_full() {
        for fitting in [
            "1e999",
            "1.5E+999",
            "-1e998",
            "1e-998",
            "-1.5e-996",
            "12",
            "1e0000000000000000002",
        ] {
            assert!(!is_oversized(fitting.as_bytes()), "{fitting}");
        }
        for oversized in [
            "1e1000",
            "-1e999",
            "1e-999",
            "1.5e-998",
            "1e10000",
            "1e99999999999999999999",
        ] {
            assert!(is_oversized(oversized.as_bytes()), "{oversized}");
        }
    }

    #[test]
    fn only_numbers_are_replaced_and_their_text_is_kept() {
        let mut out = br#"1e5000:{"1e5000\"1e5000\\":[1e5000,true,2e3,-1E-5000]}"#.to_vec();
        let nulled = null_oversized(&mut out, 7).unwrap();
        assert_eq!(out, br#"1e5000:{"1e5000\"1e5000\\":[null,true,2e3,null]}"#);
        assert_eq!(
            nulled.text(&out, 7),
            r#"{"1e5000\"1e5000\\":["1e5000",true,2e3,"-1E-5000"]}"#
        );
    }
}
