//! Gives each decimal the spelling that Postgres prints, so that equal values have equal bytes.

use super::Digits;

/// Postgres holds 131,072 digits before the point.
const MAX_EXPONENT: i64 = 131_072;

/// Appends a number with no exponent, and with as many digits after the point as `limit` has. Returns `None` if
/// the text is no number, or has digits beyond the limit.
#[inline]
pub(crate) fn write_decimal(text: &str, limit: Option<Digits>, out: &mut Vec<u8>) -> Option<()> {
    let (is_negative, unsigned) = match text.as_bytes() {
        [b'-', rest @ ..] => (true, rest),
        all => (false, all),
    };
    let (whole, rest) = split_digits(unsigned);
    let (fraction, rest) = match rest {
        [b'.', rest @ ..] => split_digits(rest),
        _ => (&[][..], rest),
    };
    match rest {
        _ if whole.is_empty() && fraction.is_empty() => {
            let is_special = matches!(text, "NaN" | "Infinity" | "-Infinity");
            is_special.then(|| out.extend_from_slice(text.as_bytes()))
        }
        [] => write_parts(is_negative, whole, fraction, limit, out),
        [b'e' | b'E', exponent @ ..] => {
            let exponent: i64 = str::from_utf8(exponent).ok()?.parse().ok()?;
            if !(-MAX_EXPONENT..=MAX_EXPONENT).contains(&exponent) {
                return None;
            }
            let point = whole.len() as i64 + exponent;
            let mut digits = vec![b'0'; (-point).max(0) as usize];
            digits.extend([whole, fraction].concat());
            let point = point.max(0) as usize;
            digits.resize(digits.len().max(point), b'0');
            write_parts(is_negative, &digits[..point], &digits[point..], limit, out)
        }
        _ => None,
    }
}

#[inline]
fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

#[inline]
fn write_parts(
    is_negative: bool,
    whole: &[u8],
    fraction: &[u8],
    limit: Option<Digits>,
    out: &mut Vec<u8>,
) -> Option<()> {
    let is_zero = |digit: &u8| *digit == b'0';
    let whole = &whole[whole.iter().take_while(|digit| is_zero(digit)).count()..];
    let scale = limit.map_or(fraction.len(), |limit| limit.scale as usize);
    let (fraction, excess) = fraction.split_at(scale.min(fraction.len()));
    if !excess.iter().all(is_zero) || limit.is_some_and(|limit| whole.len() > limit.before_point() as usize) {
        return None;
    }
    if is_negative && !(whole.is_empty() && fraction.iter().all(is_zero)) {
        out.push(b'-');
    }
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.extend_from_slice(fraction);
        out.resize(out.len() + scale - fraction.len(), b'0');
    }
    Some(())
}
