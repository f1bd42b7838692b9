//! Turns Protobuf's binary encoding into JSON.
//!
//! Fields may come in any order and more than once. So a message is first split into entries, one for each
//! occurrence of a field, which borrow from the payload. The entries of all open messages share one stack.

use std::io::Write;
use std::ops::Range;

use prost_reflect::{EnumDescriptor, Kind};
use tidemark_protocol::{ByteReader, json};

use super::wire::{self, WireValue};
use super::{Cardinality, Field, JsonForm, Message, Protobuf};
use crate::registry::decode_error::{DecodeError, deeper};
use crate::registry::value_writer::{NANOS_PER_SECOND, ValueWriter};

struct Entry<'a> {
    number: u32,
    /// Orders a message's entries as they were in the payload.
    sequence: usize,
    value: WireValue<'a>,
}

/// A range of entries on the stack.
type Entries = Range<usize>;

struct Decoder<'a, 'o> {
    messages: &'a [Message],
    stack: Vec<Entry<'a>>,
    out: &'a mut ValueWriter<'o>,
}

impl Protobuf {
    pub(in crate::registry) fn decode(
        &self,
        body: &[u8],
        out: &mut ValueWriter<'_>,
    ) -> Result<(), DecodeError> {
        let mut input = ByteReader(body);
        let message = self.read_message_type(&mut input)?;
        let mut stack = Vec::with_capacity(32);
        stack.push(Entry {
            number: 0,
            sequence: 0,
            value: WireValue::Bytes(input.0),
        });
        let mut decoder = Decoder {
            messages: &self.messages,
            stack,
            out,
        };
        decoder.message(message, 0..1, 0)
    }

    /// Reads Confluent's message indexes: a path through the schema's nested declarations to the payload's
    /// type. An empty path means the first message in the file.
    fn read_message_type(&self, input: &mut ByteReader<'_>) -> Result<usize, DecodeError> {
        const UNKNOWN: DecodeError = DecodeError::UnknownMessageType;
        let path_length = u64::try_from(input.zigzag()?).map_err(|_| UNKNOWN)?;
        let mut choices = &self.declarations;
        let mut chosen = choices.first().ok_or(UNKNOWN)?;
        for _ in 0..path_length {
            let index = usize::try_from(input.zigzag()?).map_err(|_| UNKNOWN)?;
            chosen = choices.get(index).ok_or(UNKNOWN)?;
            choices = &chosen.nested;
        }
        if self.messages[chosen.message].form == JsonForm::MapEntry {
            return Err(UNKNOWN);
        }
        Ok(chosen.message)
    }
}

impl<'a> Decoder<'a, '_> {
    /// Writes a message. If its field occurs several times, Protobuf merges those `parts` into one message.
    fn message(&mut self, index: usize, parts: Entries, depth: usize) -> Result<(), DecodeError> {
        self.out.check_size()?;
        let message = &self.messages[index];
        let depth = deeper(depth)?;
        let entries = self.push_entries(parts, depth)?;
        match (message.form, &message.fields[..]) {
            (JsonForm::MapEntry, [key, value]) => {
                let quote: &[u8] = if key.kind == Kind::String { b"" } else { b"\"" };
                self.out.raw(quote);
                self.field(key, &entries, depth)?;
                self.out.raw(quote);
                self.out.raw(b":");
                self.field(value, &entries, depth)?;
            }
            (JsonForm::Wrapper, fields @ [first, ..]) => {
                let present = fields
                    .iter()
                    .find(|field| !self.entries_of(field, &entries).is_empty());
                self.field(present.unwrap_or(first), &entries, depth)?;
            }
            (JsonForm::Timestamp, [seconds, nanos]) => {
                self.out
                    .timestamp(self.total_nanos(seconds, nanos, &entries)?, true);
            }
            (JsonForm::Duration, [seconds, nanos]) => {
                self.out
                    .decimal(&self.total_nanos(seconds, nanos, &entries)?.to_be_bytes(), 9);
            }
            (JsonForm::Decimal, [value, .., scale]) => {
                let unscaled = match self.last_value(value, &entries) {
                    Some(WireValue::Bytes(bytes)) => bytes,
                    Some(_) => return Err(DecodeError::WrongFieldType),
                    None => &[],
                };
                let scale = self.integer(scale, &entries)? as i32;
                self.out.decimal(unscaled, scale.into());
            }
            (_, fields) => {
                self.out.raw(b"{");
                for field in fields {
                    self.out.raw(&field.label);
                    self.field(field, &entries, depth)?;
                    self.out.raw(b",");
                }
                json::close(self.out.data, b'}');
            }
        }
        self.stack.truncate(entries.start);
        Ok(())
    }

    /// Splits the parts of a message into entries, and pushes them sorted by field number.
    fn push_entries(&mut self, parts: Entries, depth: usize) -> Result<Entries, DecodeError> {
        let start = self.stack.len();
        for part in parts {
            let WireValue::Bytes(bytes) = self.stack[part].value else {
                return Err(DecodeError::WrongFieldType);
            };
            let mut input = ByteReader(bytes);
            while !input.0.is_empty() {
                let (number, value) = wire::field(&mut input, depth)?;
                self.stack.push(Entry {
                    number,
                    sequence: self.stack.len(),
                    value,
                });
            }
        }
        self.stack[start..].sort_unstable_by_key(|entry| (entry.number, entry.sequence));
        Ok(start..self.stack.len())
    }

    /// The entries of one field of a message, without those that a later member of its `oneof` cleared.
    fn entries_of(&self, field: &Field, message: &Entries) -> Entries {
        let entries = &self.stack[message.clone()];
        let end_of = |number| entries.partition_point(|entry| entry.number <= number);
        let mut cleared_at = 0;
        for &sibling in &field.oneof_siblings {
            if let Some(last) = entries[..end_of(sibling)].last()
                && last.number == sibling
            {
                cleared_at = cleared_at.max(last.sequence);
            }
        }
        let start =
            entries.partition_point(|entry| (entry.number, entry.sequence) < (field.number, cleared_at));
        message.start + start..message.start + end_of(field.number)
    }

    fn last_value(&self, field: &Field, message: &Entries) -> Option<WireValue<'a>> {
        self.stack[self.entries_of(field, message)]
            .last()
            .map(|entry| entry.value)
    }

    fn integer(&self, field: &Field, message: &Entries) -> Result<i64, DecodeError> {
        match self.last_value(field, message) {
            Some(WireValue::Varint(number)) => Ok(number as i64),
            Some(_) => Err(DecodeError::WrongFieldType),
            None => Ok(0),
        }
    }

    fn total_nanos(&self, seconds: &Field, nanos: &Field, message: &Entries) -> Result<i128, DecodeError> {
        let seconds = self.integer(seconds, message)?;
        let nanos = self.integer(nanos, message)? as i32;
        Ok(i128::from(seconds) * NANOS_PER_SECOND + i128::from(nanos))
    }

    fn field(&mut self, field: &Field, message: &Entries, depth: usize) -> Result<(), DecodeError> {
        let entries = self.entries_of(field, message);
        if entries.is_empty() {
            self.out.raw(&field.default_json);
            return Ok(());
        }
        match (field.cardinality, field.message) {
            (Cardinality::Single, Some(message_type)) => self.message(message_type, entries, depth),
            (Cardinality::Single, None) => scalar(&field.kind, self.stack[entries.end - 1].value, self.out),
            (Cardinality::Repeated, _) => self.items(*b"[]", field, entries, depth),
            (Cardinality::Map, _) => self.items(*b"{}", field, entries, depth),
        }
    }

    /// Writes a repeated field or a map.
    fn items(
        &mut self,
        [open, close]: [u8; 2],
        field: &Field,
        entries: Entries,
        depth: usize,
    ) -> Result<(), DecodeError> {
        self.out.data.push(open);
        for index in entries {
            match (field.message, self.stack[index].value) {
                (Some(message_type), _) => {
                    self.message(message_type, index..index + 1, deeper(depth)?)?;
                    self.out.raw(b",");
                }
                (None, WireValue::Bytes(packed)) if !matches!(field.kind, Kind::String | Kind::Bytes) => {
                    let mut input = ByteReader(packed);
                    while !input.0.is_empty() {
                        scalar(&field.kind, wire::packed_item(&mut input, &field.kind)?, self.out)?;
                        self.out.raw(b",");
                    }
                }
                (None, value) => {
                    scalar(&field.kind, value, self.out)?;
                    self.out.raw(b",");
                }
            }
        }
        json::close(self.out.data, close);
        Ok(())
    }
}

fn scalar(kind: &Kind, value: WireValue<'_>, out: &mut ValueWriter<'_>) -> Result<(), DecodeError> {
    use WireValue::{Bytes, Fixed32, Fixed64, Varint};
    match (kind, value) {
        (Kind::String, Bytes(bytes)) => out.text(bytes)?,
        (Kind::Bytes, Bytes(bytes)) => json::base64(out.data, bytes),
        (Kind::Bool, Varint(bits)) => json::boolean(out.data, bits != 0),
        (Kind::Enum(symbols), Varint(bits)) => enum_value(symbols, bits as i32, out),
        (Kind::Float, Fixed32(bits)) => out.float(f32::from_bits(bits)),
        (Kind::Double, Fixed64(bits)) => out.double(f64::from_bits(bits)),
        (Kind::Int32, Varint(bits)) => json::integer(out.data, (bits as i32).into()),
        (Kind::Uint32, Varint(bits)) => json::integer(out.data, (bits as u32).into()),
        (Kind::Sint32 | Kind::Sint64, Varint(zigzag)) => {
            json::integer(out.data, (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
        (Kind::Fixed32, Fixed32(bits)) => json::integer(out.data, bits.into()),
        (Kind::Sfixed32, Fixed32(bits)) => json::integer(out.data, (bits as i32).into()),
        (Kind::Int64, Varint(bits)) | (Kind::Sfixed64, Fixed64(bits)) => json::integer(out.data, bits as i64),
        (Kind::Uint64, Varint(bits)) | (Kind::Fixed64, Fixed64(bits)) => {
            write!(out.data, "{bits}").expect("writing to a Vec cannot fail");
        }
        _ => return Err(DecodeError::WrongFieldType),
    }
    Ok(())
}

/// A number that the enum does not name is written as a string too, so that the field keeps one type.
pub(super) fn enum_value(symbols: &EnumDescriptor, number: i32, out: &mut ValueWriter<'_>) {
    if symbols.full_name() == "google.protobuf.NullValue" {
        out.raw(b"null");
    } else if let Some(symbol) = symbols.get_value(number) {
        json::string(out.data, symbol.name());
    } else {
        json::string(out.data, &number.to_string());
    }
}
