//! Encodes a binary `numeric` with every digit and no exponent.

use tidemark_protocol::{ByteReader, json, utf8};

use super::{Encoded, Malformed, Nulled};

const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xc000;
const INFINITY: u16 = 0xd000;
const NEGATIVE_INFINITY: u16 = 0xf000;

/// The value is a list of base-10,000 digits, the first of them worth 10,000 to the power of `weight`.
#[inline]
pub(super) fn encode(raw: &[u8], out: &mut Vec<u8>) -> Encoded {
    let mut header = ByteReader(raw);
    let _count: [u8; 2] = header.array()?;
    let weight = isize::from(i16::from_be_bytes(header.array()?));
    let sign = u16::from_be_bytes(header.array()?);
    let scale = usize::from(u16::from_be_bytes(header.array()?));
    let (digits, _) = header.0.as_chunks();
    let digit = |index: isize| {
        let digit = usize::try_from(index).ok().and_then(|index| digits.get(index));
        digit.map_or(0, |digit| u16::from_be_bytes(*digit))
    };

    let start = out.len();
    match sign {
        POSITIVE => {}
        NEGATIVE => out.push(b'-'),
        NAN => return Ok(Some(Nulled::non_finite(f64::NAN, out))),
        INFINITY => return Ok(Some(Nulled::non_finite(f64::INFINITY, out))),
        NEGATIVE_INFINITY => return Ok(Some(Nulled::non_finite(f64::NEG_INFINITY, out))),
        _ => return Err(Malformed),
    }
    if weight > 0 && digit(0) == 0 {
        return Err(Malformed);
    }
    json::integer(out, if weight < 0 { 0 } else { digit(0).into() });
    for index in 1..=weight {
        out.extend_from_slice(&json::digits::<4>(digit(index).into()));
    }
    if scale > 0 {
        out.push(b'.');
        let end = out.len() + scale;
        for index in (weight + 1..).take(scale.div_ceil(4)) {
            out.extend_from_slice(&json::digits::<4>(digit(index).into()));
        }
        out.truncate(end);
    }
    if out.len() - start > json::LONGEST_NUMBER {
        let digits = out.split_off(start);
        return Ok(Some(Nulled::too_long(utf8(&digits)?, out)));
    }
    Ok(None)
}
