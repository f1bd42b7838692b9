//! Spells arrays as JSON arrays, with their nesting and their nulls.

use tidemark_protocol::ByteReader;

use super::printed::unquote;
use super::{Codec, Encode, Encoded, Fields, Malformed, Nulled};

/// The most dimensions that Postgres allows.
const MOST_DIMENSIONS: usize = 6;

pub(super) fn binary(item: &Codec, raw: &[u8], out: &mut Vec<u8>) -> Encoded {
    let mut fields = Fields(ByteReader(raw));
    let dimensions = usize::try_from(fields.int32()?).map_err(|_| Malformed)?;
    let _flags_and_item_type: [u8; 8] = fields.0.array()?;
    let mut lengths = [0; MOST_DIMENSIONS];
    for length in lengths.get_mut(..dimensions).ok_or(Malformed)? {
        *length = Some(fields.int32()?)
            .filter(|length| *length > 0)
            .ok_or(Malformed)?;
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
        out.extend((index > 0).then_some(b','));
        Nulled::collect(&mut nulled, nested(item, inner, fields, out)?);
    }
    out.push(b']');
    Ok(nulled)
}

/// Takes an array as the server prints it: `{{a,"b c"},{NULL,d}}`, perhaps after bounds such as `[0:1]=`.
pub(super) fn printed(item: &Codec, delimiter: u8, raw: &[u8], out: &mut Vec<u8>) -> Encoded {
    let mut rest = &raw[raw.iter().position(|byte| *byte == b'{').ok_or(Malformed)?..];
    let (mut nulled, mut depth, mut previous) = (None, 0_usize, delimiter);
    while let Some((first, after)) = rest.split_first() {
        let follows_item = previous != delimiter && previous != b'{';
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
