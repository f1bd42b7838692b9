//! Turns Avro's binary encoding into JSON.

use tidemark_protocol::json;

use super::{Avro, Length, Type};
use crate::registry::output::Output;
use crate::registry::wire::{Damage, Input, deeper};

struct Decoder<'a, 'o> {
    named: &'a [Type],
    input: Input<'a>,
    out: &'a mut Output<'o>,
}

impl Avro {
    pub(in crate::registry) fn decode(&self, body: &[u8], out: &mut Output<'_>) -> Result<(), Damage> {
        // Confluent's serializers write a value that is nothing but bytes without its length.
        match self.root {
            Type::Bytes(Length::Prefixed) => json::base64(out.data, body),
            Type::Decimal(Length::Prefixed, scale) => out.decimal(body, scale),
            _ => {
                let mut decoder = Decoder {
                    named: &self.named,
                    input: Input(body),
                    out,
                };
                decoder.value(&self.root, 0)?;
                if !decoder.input.0.is_empty() {
                    return Err("it has bytes left over");
                }
            }
        }
        Ok(())
    }
}

impl<'a> Decoder<'a, '_> {
    fn value(&mut self, mut kind: &'a Type, depth: usize) -> Result<(), Damage> {
        self.out.check_size()?;
        while let Type::Union(branches) = kind {
            kind = self.choose(branches)?;
        }
        match kind {
            Type::Named(index) => self.value(&self.named[*index], depth)?,
            Type::Null | Type::Union(_) => self.out.raw(b"null"),
            Type::Boolean => match self.input.array()? {
                [byte @ (0 | 1)] => self.out.boolean(byte == 1),
                _ => return Err("it holds a boolean that is neither 0 nor 1"),
            },
            Type::Integer => json::integer(self.out.data, self.input.zigzag()?),
            Type::Float => self.out.float(f32::from_le_bytes(self.input.array()?)),
            Type::Double => self.out.float(f64::from_le_bytes(self.input.array()?)),
            Type::String => self.text()?,
            Type::Bytes(length) => json::base64(self.out.data, bytes(&mut self.input, *length)?),
            Type::Decimal(length, scale) => self.out.decimal(bytes(&mut self.input, *length)?, *scale),
            Type::BigDecimal => {
                let mut parts = Input(bytes(&mut self.input, Length::Prefixed)?);
                self.out
                    .decimal(bytes(&mut parts, Length::Prefixed)?, parts.zigzag()?);
            }
            Type::Uuid => self.uuid()?,
            Type::Duration => self.duration()?,
            Type::Date => {
                let days = i32::try_from(self.input.zigzag()?).map_err(|_| "it holds an impossible date")?;
                json::date(self.out.data, days.into());
            }
            Type::Time(nanos) => self.out.time(i128::from(self.input.zigzag()?) * nanos),
            Type::Timestamp { nanos, utc } => {
                self.out.timestamp(i128::from(self.input.zigzag()?) * nanos, *utc);
            }
            Type::Enum(symbols) => {
                let symbol = self.choose(symbols)?;
                self.out.raw(symbol);
            }
            Type::Array(items) => self.blocks(*b"[]", |decoder| decoder.value(items, deeper(depth)?))?,
            Type::Map(values) => self.blocks(*b"{}", |decoder| {
                decoder.text()?;
                decoder.out.raw(b":");
                decoder.value(values, deeper(depth)?)
            })?,
            Type::Record(fields) => {
                self.out.raw(b"{");
                for field in fields {
                    self.out.raw(&field.key);
                    self.out.raw(b":");
                    self.value(&field.kind, deeper(depth)?)?;
                    self.out.raw(b",");
                }
                self.out.close(b'}');
            }
        }
        Ok(())
    }

    fn choose<T>(&mut self, choices: &'a [T]) -> Result<&'a T, Damage> {
        let choice = usize::try_from(self.input.zigzag()?)
            .ok()
            .and_then(|index| choices.get(index));
        choice.ok_or("it names a branch or a symbol that does not exist")
    }

    fn text(&mut self) -> Result<(), Damage> {
        self.out.text(bytes(&mut self.input, Length::Prefixed)?)
    }

    fn blocks(
        &mut self,
        [open, close]: [u8; 2],
        member: impl Fn(&mut Self) -> Result<(), Damage>,
    ) -> Result<(), Damage> {
        self.out.data.push(open);
        while let Some(count) = Some(self.input.zigzag()?).filter(|count| *count != 0) {
            // After a negative count comes the block's size, for readers that skip it.
            if count < 0 {
                self.input.zigzag()?;
            }
            for _ in 0..count.unsigned_abs() {
                member(self)?;
                self.out.raw(b",");
            }
        }
        self.out.close(close);
        Ok(())
    }

    fn uuid(&mut self) -> Result<(), Damage> {
        for (before, length) in [(b'"', 4), (b'-', 2), (b'-', 2), (b'-', 2), (b'-', 6)] {
            self.out.data.push(before);
            json::hex(self.out.data, self.input.take(length)?);
        }
        self.out.raw(b"\"");
        Ok(())
    }

    /// As ISO 8601 spells it.
    fn duration(&mut self) -> Result<(), Damage> {
        let mut part = || self.input.array().map(u32::from_le_bytes);
        let (months, days, millis) = (part()?, part()?, part()?);
        self.out
            .text(format!("P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000).as_bytes())
    }
}

fn bytes<'a>(input: &mut Input<'a>, length: Length) -> Result<&'a [u8], Damage> {
    match length {
        Length::Fixed(size) => input.take(size),
        Length::Prefixed => input.zigzag().and_then(|size| input.take(size)),
    }
}
