//! Splits an encoded Protobuf message into its fields.

use prost_reflect::Kind;
use tidemark_protocol::{ByteReader, Malformed};

use crate::registry::decode_error::{DecodeError, deeper};

// The wire types, which are the low three bits of a field's tag.
const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const LENGTH_PREFIXED: u64 = 2;
const GROUP_START: u64 = 3;
const GROUP_END: u64 = 4;
const FIXED_32: u64 = 5;

/// A field's value before its declared type is applied.
#[derive(Clone, Copy)]
pub(super) enum WireValue<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32(u32),
    Bytes(&'a [u8]),
}

/// Reads the number and the value of the next field.
pub(super) fn field<'a>(
    input: &mut ByteReader<'a>,
    depth: usize,
) -> Result<(u32, WireValue<'a>), DecodeError> {
    let tag = input.varint()?;
    let Ok(number @ 1..) = u32::try_from(tag >> 3) else {
        return Err(DecodeError::InvalidFieldNumber);
    };
    let value = match tag & 7 {
        VARINT => WireValue::Varint(input.varint()?),
        FIXED_64 => WireValue::Fixed64(u64::from_le_bytes(input.array()?)),
        LENGTH_PREFIXED => {
            let length = usize::try_from(input.varint()?).map_err(|_| Malformed)?;
            WireValue::Bytes(input.take(length)?)
        }
        GROUP_START => WireValue::Bytes(group(input, tag - GROUP_START + GROUP_END, deeper(depth)?)?),
        FIXED_32 => WireValue::Fixed32(u32::from_le_bytes(input.array()?)),
        _ => return Err(DecodeError::InvalidWireType),
    };
    Ok((number, value))
}

/// Reads a group up to and including `end_tag`, and returns the bytes of its fields.
fn group<'a>(input: &mut ByteReader<'a>, end_tag: u64, depth: usize) -> Result<&'a [u8], DecodeError> {
    let start = input.0;
    loop {
        let mut after_tag = *input;
        if after_tag.varint()? == end_tag {
            let body = &start[..start.len() - input.0.len()];
            *input = after_tag;
            return Ok(body);
        }
        field(input, depth)?;
    }
}

/// Reads the next item of a packed repeated field.
pub(super) fn packed_item<'a>(input: &mut ByteReader<'a>, kind: &Kind) -> Result<WireValue<'a>, Malformed> {
    Ok(match kind {
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => {
            WireValue::Fixed64(u64::from_le_bytes(input.array()?))
        }
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => {
            WireValue::Fixed32(u32::from_le_bytes(input.array()?))
        }
        _ => WireValue::Varint(input.varint()?),
    })
}
