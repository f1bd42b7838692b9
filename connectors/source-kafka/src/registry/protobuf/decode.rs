//! Turns Protobuf's binary encoding into JSON.
//!
//! Fields may come in any order and more than once, so a message is first split into entries, which borrow
//! the payload. The entries of all open messages share one stack.

use std::io::Write;
use std::ops::Range;

use prost_reflect::{EnumDescriptor, Kind};
use tidemark_protocol::json;

use super::scan::{self, Raw};
use super::{Count, Field, Form, Message, Protobuf};
use crate::registry::output::{NANOS_PER_SECOND, Output};
use crate::registry::wire::{Damage, Input, deeper, unzigzag};

const WRONG_TYPE: Damage = "it holds a field of the wrong type";

struct Entry<'a> {
    number: u32,
    arrival: usize,
    raw: Raw<'a>,
}

/// A run of entries on the stack.
type Span = Range<usize>;

struct Decoder<'a, 'o> {
    messages: &'a [Message],
    entries: Vec<Entry<'a>>,
    out: &'a mut Output<'o>,
}

impl Protobuf {
    pub(in crate::registry) fn decode(&self, body: &[u8], out: &mut Output<'_>) -> Result<(), Damage> {
        let mut input = Input(body);
        let message = self.indexed(&mut input)?;
        let mut entries = Vec::with_capacity(32);
        entries.push(Entry {
            number: 0,
            arrival: 0,
            raw: Raw::Bytes(input.0),
        });
        Decoder {
            messages: &self.messages,
            entries,
            out,
        }
        .message(message, 0..1, 0)
    }

    /// Follows the path to the payload's message type. An empty path means the first in the file.
    fn indexed(&self, input: &mut Input<'_>) -> Result<usize, Damage> {
        const UNKNOWN: Damage = "it names a message type that does not exist";
        let (mut found, mut choices) = (self.declared.first(), &self.declared);
        for _ in 0..u64::try_from(input.zigzag()?).map_err(|_| UNKNOWN)? {
            found = usize::try_from(input.zigzag()?)
                .ok()
                .and_then(|index| choices.get(index));
            choices = &found.ok_or(UNKNOWN)?.nested;
        }
        let message = found.map(|found| found.message);
        message
            .filter(|index| self.messages[*index].form != Form::MapEntry)
            .ok_or(UNKNOWN)
    }
}

impl<'a> Decoder<'a, '_> {
    /// A message that comes in several parts is all of them merged.
    fn message(&mut self, index: usize, parts: Span, depth: usize) -> Result<(), Damage> {
        self.out.check_size()?;
        let (message, depth) = (&self.messages[index], deeper(depth)?);
        let own = self.split(parts, depth)?;
        match (message.form, &message.fields[..]) {
            (Form::MapEntry, [key, value]) => {
                let quote: &[u8] = if key.kind == Kind::String { b"" } else { b"\"" };
                self.out.raw(quote);
                self.field(key, &own, depth)?;
                self.out.raw(quote);
                self.out.raw(b":");
                self.field(value, &own, depth)?;
            }
            (Form::Wrapper, fields @ [first, ..]) => {
                let set = fields.iter().find(|field| !self.live(field, &own).is_empty());
                self.field(set.unwrap_or(first), &own, depth)?;
            }
            (form @ (Form::Timestamp | Form::Duration), [seconds, nanos]) => {
                let seconds = i128::from(self.integer(seconds, &own)?);
                let nanos = seconds * NANOS_PER_SECOND + i128::from(self.integer(nanos, &own)? as i32);
                match form {
                    Form::Timestamp => self.out.timestamp(nanos, true),
                    _ => self.out.decimal(&nanos.to_be_bytes(), 9),
                }
            }
            (Form::Decimal, [value, .., scale]) => {
                let Raw::Bytes(unscaled) = self.last(value, &own).unwrap_or(Raw::Bytes(&[])) else {
                    return Err(WRONG_TYPE);
                };
                self.out
                    .decimal(unscaled, (self.integer(scale, &own)? as i32).into());
            }
            (_, fields) => {
                self.out.raw(b"{");
                for field in fields {
                    self.out.raw(&field.key);
                    self.out.raw(b":");
                    self.field(field, &own, depth)?;
                    self.out.raw(b",");
                }
                self.out.close(b'}');
            }
        }
        self.entries.truncate(own.start);
        Ok(())
    }

    fn split(&mut self, parts: Span, depth: usize) -> Result<Span, Damage> {
        let start = self.entries.len();
        for part in parts {
            let Raw::Bytes(bytes) = self.entries[part].raw else {
                return Err(WRONG_TYPE);
            };
            let mut input = Input(bytes);
            while !input.0.is_empty() {
                let (number, raw) = scan::field(&mut input, depth)?;
                self.entries.push(Entry {
                    number,
                    arrival: self.entries.len(),
                    raw,
                });
            }
        }
        self.entries[start..].sort_unstable_by_key(|entry| (entry.number, entry.arrival));
        Ok(start..self.entries.len())
    }

    /// The entries of a field, without those that a later member of its `oneof` cleared.
    fn live(&self, field: &Field, own: &Span) -> Span {
        let entries = &self.entries[own.clone()];
        let end_of = |number| entries.partition_point(|entry| entry.number <= number);
        let latest = |rival: &u32| {
            entries[..end_of(*rival)]
                .last()
                .filter(|entry| entry.number == *rival)
        };
        let cleared = field
            .rivals
            .iter()
            .filter_map(latest)
            .map(|entry| entry.arrival)
            .max()
            .unwrap_or(0);
        let start = entries.partition_point(|entry| (entry.number, entry.arrival) < (field.number, cleared));
        own.start + start..own.start + end_of(field.number)
    }

    fn last(&self, field: &Field, own: &Span) -> Option<Raw<'a>> {
        self.entries[self.live(field, own)].last().map(|entry| entry.raw)
    }

    fn integer(&self, field: &Field, own: &Span) -> Result<i64, Damage> {
        match self.last(field, own).unwrap_or(Raw::Varint(0)) {
            Raw::Varint(number) => Ok(number as i64),
            _ => Err(WRONG_TYPE),
        }
    }

    fn field(&mut self, field: &Field, own: &Span, depth: usize) -> Result<(), Damage> {
        let live = self.live(field, own);
        let [open, close] = match (field.count, field.message) {
            _ if live.is_empty() => {
                self.out.raw(&field.absent);
                return Ok(());
            }
            (Count::One, Some(message)) => return self.message(message, live, depth),
            (Count::One, None) => return scalar(&field.kind, self.entries[live.end - 1].raw, self.out),
            (Count::List, _) => *b"[]",
            (Count::Map, _) => *b"{}",
        };
        self.out.data.push(open);
        for index in live {
            match (field.message, self.entries[index].raw) {
                (Some(message), _) => self.message(message, index..index + 1, deeper(depth)?)?,
                (None, Raw::Bytes(bytes)) if !matches!(field.kind, Kind::String | Kind::Bytes) => {
                    let mut input = Input(bytes);
                    while !input.0.is_empty() {
                        scalar(&field.kind, scan::packed(&mut input, &field.kind)?, self.out)?;
                        self.out.raw(b",");
                    }
                    continue;
                }
                (None, raw) => scalar(&field.kind, raw, self.out)?,
            }
            self.out.raw(b",");
        }
        self.out.close(close);
        Ok(())
    }
}

fn scalar(kind: &Kind, raw: Raw<'_>, out: &mut Output<'_>) -> Result<(), Damage> {
    match (kind, raw) {
        (Kind::String, Raw::Bytes(bytes)) => out.text(bytes)?,
        (Kind::Bytes, Raw::Bytes(bytes)) => json::base64(out.data, bytes),
        (Kind::Bool, Raw::Varint(bits)) => out.boolean(bits != 0),
        (Kind::Enum(symbols), Raw::Varint(bits)) => symbol(symbols, bits as i32, out),
        (Kind::Float, Raw::Fixed32(bits)) => out.float(f32::from_bits(bits)),
        (Kind::Double, Raw::Fixed64(bits)) => out.float(f64::from_bits(bits)),
        (Kind::Int32, Raw::Varint(bits)) => json::integer(out.data, (bits as i32).into()),
        (Kind::Uint32, Raw::Varint(bits)) => json::integer(out.data, (bits as u32).into()),
        (Kind::Sint32 | Kind::Sint64, Raw::Varint(bits)) => json::integer(out.data, unzigzag(bits)),
        (Kind::Fixed32, Raw::Fixed32(bits)) => json::integer(out.data, bits.into()),
        (Kind::Sfixed32, Raw::Fixed32(bits)) => json::integer(out.data, (bits as i32).into()),
        (Kind::Int64, Raw::Varint(bits)) | (Kind::Sfixed64, Raw::Fixed64(bits)) => {
            json::integer(out.data, bits as i64);
        }
        (Kind::Uint64, Raw::Varint(bits)) | (Kind::Fixed64, Raw::Fixed64(bits)) => {
            write!(out.data, "{bits}").expect("memory takes any write");
        }
        _ => return Err(WRONG_TYPE),
    }
    Ok(())
}

/// A number that the enum does not name becomes a string too, so that the field keeps one type.
pub(super) fn symbol(symbols: &EnumDescriptor, number: i32, out: &mut Output<'_>) {
    match symbols.get_value(number) {
        _ if symbols.full_name() == "google.protobuf.NullValue" => out.raw(b"null"),
        Some(symbol) => json::string(out.data, symbol.name()),
        None => json::string(out.data, &number.to_string()),
    }
}
