//! Encodes arrays as JSON arrays, keeping their nesting and their nulls.

use tidemark_protocol::ByteReader;

use super::printed::unquote;
use super::{Codec, Encode, Encoded, Fields, Malformed, Nulled};

/// The most dimensions that Postgres allows.
const MAX_DIMENSIONS: usize = 6;

pub(super) fn binary(item: &Codec, raw: &[u8], out: &mut Vec<u8>) -> Encoded {
    let mut fields = Fields(ByteReader(raw));
    let dimensions = usize::try_from(fields.int32()?).map_err(|_| Malformed)?;
    let _flags_and_item_type: [u8; 8] = fields.0.array()?;
    let mut lengths = [0; MAX_DIMENSIONS];
    for length in lengths.get_mut(..dimensions).ok_or(Malformed)? {
        *length = fields.int32()?;
        if *length <= 0 {
            return Err(Malformed);
        }
        let _lower_bound = fields.int32()?;
    }
    nested(item, &lengths[..dimensions.max(1)], &mut fields, out)
}

fn nested(item: &Codec, lengths: &[i32], fields: &mut Fields<'_>, out: &mut Vec<u8>) -> Encoded {
    let Some((length, inner)) = lengths.split_first() else {
        return item.encode_optional(fields.next()?, out);
    };
    let mut nulled = None;
    out.push(b'[');
    for index in 0..*length {
        if index > 0 {
            out.push(b',');
        }
        Nulled::collect(&mut nulled, nested(item, inner, fields, out)?);
    }
    out.push(b']');
    Ok(nulled)
}

/// Encodes an array from the server's text: `{{a,"b c"},{NULL,d}}`, perhaps after bounds such as `[0:1]=`.
pub(super) fn printed(item: &Codec, delimiter: u8, raw: &[u8], out: &mut Vec<u8>) -> Encoded {
    let mut rest = &raw[raw.iter().position(|byte| *byte == b'{').ok_or(Malformed)?..];
    let mut nulled = None;
    let mut depth = 0_usize;
    // The first byte of the previous token: a brace, a delimiter or an item.
    let mut previous = delimiter;
    while let Some((first, after)) = rest.split_first() {
        let follows_item = previous != delimiter && previous != b'{';
        // Refuse any order of tokens that would not be valid JSON.
        depth = match *first {
            b'}' if previous != delimiter => depth.checked_sub(1).ok_or(Malformed)?,
            mark if mark == delimiter && follows_item && depth > 0 => depth,
            mark if mark == delimiter || mark == b'}' || follows_item => return Err(Malformed),
            mark => depth + usize::from(mark == b'{'),
        };
        previous = *first;
        let outcome = match *first {
            b'"' => item.encode(&unquote(&mut rest)?, out),
            mark if mark == delimiter || mark == b'{' || mark == b'}' => {
                out.push(match mark {
                    b'{' => b'[',
                    b'}' => b']',
                    _ => b',',
                });
                rest = after;
                continue;
            }
            _ => {
                let length = rest
                    .iter()
                    .position(|byte| *byte == delimiter || *byte == b'}')
                    .ok_or(Malformed)?;
                item.encode_optional(rest.split_off(..length).filter(|word| *word != b"NULL"), out)
            }
        };
        Nulled::collect(&mut nulled, outcome?);
    }
    if depth == 0 { Ok(nulled) } else { Err(Malformed) }
}
