//! Turns Avro's binary encoding into JSON.

use tidemark_protocol::{ByteReader, Malformed, json};

use super::{Avro, Length, Type};
use crate::registry::decode_error::{DecodeError, deeper};
use crate::registry::value_writer::ValueWriter;

struct Decoder<'a, 'o> {
    named: &'a [Type],
    input: ByteReader<'a>,
    out: &'a mut ValueWriter<'o>,
}

impl Avro {
    pub(in crate::registry) fn decode(
        &self,
        body: &[u8],
        out: &mut ValueWriter<'_>,
    ) -> Result<(), DecodeError> {
        // If the whole schema is `bytes`, Confluent's serializers write the value without its length.
        match self.root {
            Type::Bytes(Length::Prefixed) => json::base64(out.data, body),
            Type::Decimal {
                length: Length::Prefixed,
                scale,
            } => out.decimal(body, scale),
            _ => {
                let mut decoder = Decoder {
                    named: &self.named,
                    input: ByteReader(body),
                    out,
                };
                decoder.value(&self.root, 0)?;
                if !decoder.input.0.is_empty() {
                    return Err(DecodeError::TrailingBytes);
                }
            }
        }
        Ok(())
    }
}

impl<'a> Decoder<'a, '_> {
    fn value(&mut self, mut kind: &'a Type, depth: usize) -> Result<(), DecodeError> {
        self.out.check_size()?;
        while let Type::Union(branches) = kind {
            kind = self.choose(branches)?;
        }
        match kind {
            Type::Named(index) => self.value(&self.named[*index], depth)?,
            Type::Null | Type::Union(_) => self.out.raw(b"null"),
            Type::Boolean => match self.input.byte()? {
                byte @ (0 | 1) => json::boolean(self.out.data, byte == 1),
                _ => return Err(DecodeError::InvalidBoolean),
            },
            Type::Integer => json::integer(self.out.data, self.input.zigzag()?),
            Type::Float => self.out.float(f32::from_le_bytes(self.input.array()?)),
            Type::Double => self.out.double(f64::from_le_bytes(self.input.array()?)),
            Type::String => self.out.text(self.input.avro_bytes()?)?,
            Type::Bytes(length) => json::base64(self.out.data, bytes(&mut self.input, *length)?),
            Type::Decimal { length, scale } => self.out.decimal(bytes(&mut self.input, *length)?, *scale),
            Type::BigDecimal => {
                let mut parts = ByteReader(self.input.avro_bytes()?);
                let unscaled = parts.avro_bytes()?;
                self.out.decimal(unscaled, parts.zigzag()?);
            }
            Type::Uuid => json::uuid(self.out.data, self.input.array()?),
            Type::Duration => self.duration()?,
            Type::Date => {
                let days = i32::try_from(self.input.zigzag()?).map_err(|_| DecodeError::InvalidDate)?;
                json::date(self.out.data, days.into());
            }
            Type::Time { unit_nanos } => self.out.time(i128::from(self.input.zigzag()?) * unit_nanos),
            Type::Timestamp { unit_nanos, utc } => {
                self.out
                    .timestamp(i128::from(self.input.zigzag()?) * unit_nanos, *utc);
            }
            Type::Enum(symbols) => {
                let symbol = self.choose(symbols)?;
                self.out.raw(symbol);
            }
            Type::Array(items) => self.blocks(*b"[]", |decoder| decoder.value(items, deeper(depth)?))?,
            Type::Map(values) => self.blocks(*b"{}", |decoder| {
                decoder.out.text(decoder.input.avro_bytes()?)?;
                decoder.out.raw(b":");
                decoder.value(values, deeper(depth)?)
            })?,
            Type::Record(fields) => {
                self.out.raw(b"{");
                for field in fields {
                    self.out.raw(&field.label);
                    self.value(&field.kind, deeper(depth)?)?;
                    self.out.raw(b",");
                }
                json::close(self.out.data, b'}');
            }
        }
        Ok(())
    }

    /// Reads the index of a union's branch or of an enum's symbol.
    fn choose<T>(&mut self, choices: &'a [T]) -> Result<&'a T, DecodeError> {
        let index = usize::try_from(self.input.zigzag()?).map_err(|_| DecodeError::UnknownBranch)?;
        choices.get(index).ok_or(DecodeError::UnknownBranch)
    }

    /// Writes an array or a map. [`ValueWriter::check_size`] limits a count of items that take no bytes.
    fn blocks(
        &mut self,
        [open, close]: [u8; 2],
        item: impl Fn(&mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        self.out.data.push(open);
        while let Some(count) = self.input.avro_block()? {
            for _ in 0..count {
                item(self)?;
                self.out.raw(b",");
            }
        }
        json::close(self.out.data, close);
        Ok(())
    }

    /// Writes a duration in ISO 8601's format.
    fn duration(&mut self) -> Result<(), Malformed> {
        let months = self.input.little_endian(4)?;
        let days = self.input.little_endian(4)?;
        let millis = self.input.little_endian(4)?;
        let text = format!("P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000);
        json::string(self.out.data, &text);
        Ok(())
    }
}

fn bytes<'a>(input: &mut ByteReader<'a>, length: Length) -> Result<&'a [u8], Malformed> {
    match length {
        Length::Fixed(size) => input.take(size),
        Length::Prefixed => input.avro_bytes(),
    }
}
