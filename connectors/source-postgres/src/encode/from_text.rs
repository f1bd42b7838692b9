//! Encodes values from the text that the log holds, giving exactly the same JSON as their binary forms.
//!
//! The text is what the server prints under [`OUTPUT_SETTINGS`](crate::database::OUTPUT_SETTINGS).

use chrono::NaiveDate;
use tidemark_protocol::{json, parse_text, utf8};

use super::{Codec, Encoded, Malformed, Nulled};

/// Appends the JSON that `codec` would write for the same value's binary form.
#[inline]
pub(super) fn encode(codec: &Codec, raw: &[u8], out: &mut Vec<u8>) -> Encoded {
    let text = utf8(raw)?;
    match codec {
        Codec::Bool => json::boolean(out, raw == b"t"),
        Codec::Integer | Codec::Oid => json::integer(out, parse_text(text)?),
        Codec::Float { is_single: true } => return Ok(json::float(out, parse_text::<f32>(text)?)),
        Codec::Float { .. } => return Ok(json::float(out, parse_text::<f64>(text)?)),
        Codec::Numeric => return numeric(text, out),
        Codec::Base64 => {
            let (pairs, _) = text
                .strip_prefix(r"\x")
                .ok_or(Malformed)?
                .as_bytes()
                .as_chunks::<2>();
            let byte = |pair: &[u8; 2]| u8::from_str_radix(utf8(pair)?, 16).map_err(|_| Malformed);
            json::base64(out, &pairs.iter().map(byte).collect::<Result<Vec<_>, _>>()?);
        }
        Codec::Date | Codec::Timestamp { .. } if text.ends_with("infinity") => {
            return Ok(Some(Nulled::unrepresentable(text, out)));
        }
        Codec::Date => json::date(out, date(text)?.0),
        Codec::Timestamp { utc } => {
            let (days, time) = date(text)?;
            json::timestamp(out, days, clock(time.trim_end_matches("+00"))?, *utc);
        }
        Codec::Time => {
            let (time, zone) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
            let mut east = None;
            if let Some(offset) = zone.get(1..) {
                let seconds = (clock(offset)? / 1_000_000) as i32;
                east = Some(if zone.starts_with('-') { -seconds } else { seconds });
            }
            return Ok(super::time_of_day(clock(time)?, east, out));
        }
        _ => json::string(out, text),
    }
    Ok(None)
}

/// Encodes a `money` value as printed in any locale. `decimals` is the number that the currency has.
pub(super) fn money(raw: &[u8], decimals: u8, out: &mut Vec<u8>) -> Encoded {
    let digits: String = utf8(raw)?.chars().filter(char::is_ascii_digit).collect();
    let digits = format!(
        "{:0width$}",
        parse_text::<u64>(&digits)?,
        width = usize::from(decimals) + 1
    );
    let (whole, fraction) = digits.split_at(digits.len() - usize::from(decimals));
    if raw.iter().any(|byte| matches!(byte, b'-' | b'(')) {
        out.push(b'-');
    }
    out.extend_from_slice(whole.as_bytes());
    if decimals > 0 {
        out.push(b'.');
    }
    out.extend_from_slice(fraction.as_bytes());
    Ok(None)
}

#[inline]
fn numeric(text: &str, out: &mut Vec<u8>) -> Encoded {
    if matches!(text, "NaN" | "Infinity" | "-Infinity") {
        return Ok(Some(Nulled::unrepresentable(text, out)));
    }
    if text.len() > json::LONGEST_NUMBER {
        return Ok(Some(Nulled::too_long(text, out)));
    }
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    if !is_digits(whole) || !is_digits(fraction) || (whole.len() > 1 && whole.starts_with('0')) {
        return Err(Malformed);
    }
    out.extend_from_slice(text.as_bytes());
    Ok(None)
}

/// Splits text such as `0044-03-15 10:00:00 BC` into days since 1970 and the text of the time, if any.
#[inline]
fn date(text: &str) -> Result<(i64, &str), Malformed> {
    let (text, is_bc) = match text.strip_suffix(" BC") {
        Some(text) => (text, true),
        None => (text, false),
    };
    let (year, rest) = text.split_once('-').ok_or(Malformed)?;
    let year = i64::from(parse_text::<u32>(year)?);
    let year = if is_bc { 1 - year } else { year };
    let part = |start: usize| parse_text(rest.get(start..start + 2).ok_or(Malformed)?);
    // Postgres has years beyond chrono's range, but the calendar repeats every 400 years (146,097 days).
    let date = NaiveDate::from_ymd_opt(year.rem_euclid(400) as i32, part(0)?, part(3)?).ok_or(Malformed)?;
    Ok((
        i64::from(date.to_epoch_days()) + year.div_euclid(400) * 146_097,
        rest.get(6..).unwrap_or_default(),
    ))
}

/// The microseconds in `10`, `10:20`, `10:20:30` or `10:20:30.5`.
#[inline]
fn clock(text: &str) -> Result<u64, Malformed> {
    let part = |start: usize| text.get(start..start + 2).map_or(Ok(0), parse_text::<u64>);
    let fraction = match text.get(9..) {
        None => 0,
        Some(digits) if digits.len() <= 6 => parse_text::<u64>(digits)? * 10_u64.pow(6 - digits.len() as u32),
        Some(_) => return Err(Malformed),
    };
    Ok((part(0)? * 3600 + part(3)? * 60 + part(6)?) * 1_000_000 + fraction)
}
