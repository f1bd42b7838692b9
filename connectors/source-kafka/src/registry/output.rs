//! Spells the values that Avro and Protobuf have in common.

use bigdecimal::num_bigint::BigInt;
use tidemark_protocol::{Nulled, json};

use super::wire::Damage;

pub(super) const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

/// The JSON of one payload, as it is written.
pub(super) struct Output<'a> {
    pub(super) data: &'a mut Vec<u8>,
    limit: usize,
    pub(super) nulled: Option<Nulled>,
}

/// Text as a JSON string, prepared once for each schema.
pub(super) fn quoted(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    json::string(&mut out, text);
    out
}

impl<'a> Output<'a> {
    pub(super) fn new(data: &'a mut Vec<u8>, payload: &[u8]) -> Self {
        let limit = data.len() + (16 << 20) + 64 * payload.len();
        Self {
            data,
            limit,
            nulled: None,
        }
    }

    /// Some values take no bytes of a payload, so a damaged count could otherwise fill the memory.
    pub(super) fn check_size(&self) -> Result<(), Damage> {
        if self.data.len() <= self.limit {
            Ok(())
        } else {
            Err("it expands beyond any plausible size")
        }
    }

    pub(super) fn raw(&mut self, json: &[u8]) {
        self.data.extend_from_slice(json);
    }

    /// Ends an object or an array in which a comma follows every member.
    pub(super) fn close(&mut self, bracket: u8) {
        self.data.pop_if(|last| *last == b',');
        self.data.push(bracket);
    }

    pub(super) fn boolean(&mut self, value: bool) {
        self.raw(if value { b"true" } else { b"false" });
    }

    pub(super) fn text(&mut self, bytes: &[u8]) -> Result<(), Damage> {
        let text = simdutf8::basic::from_utf8(bytes).map_err(|_| "it holds a string that is not UTF-8")?;
        json::string(self.data, text);
        Ok(())
    }

    pub(super) fn float<F: zmij::Float + Into<f64>>(&mut self, number: F) {
        if number.into().is_finite() {
            self.raw(zmij::Buffer::new().format_finite(number).as_bytes());
        } else {
            Nulled::collect(
                &mut self.nulled,
                Some(Nulled::non_finite(number.into(), self.data)),
            );
        }
    }

    /// `unscaled` is a two's complement number with its highest byte first.
    pub(super) fn decimal(&mut self, unscaled: &[u8], scale: i64) {
        let start = self.data.len();
        let places = usize::try_from(scale.unsigned_abs()).unwrap_or(usize::MAX);
        if unscaled.len().max(places) <= json::LONGEST_NUMBER {
            if unscaled.len() <= 8 {
                let sign = unscaled.first().map_or(0, |first| i64::from(*first as i8 >> 7));
                let number = unscaled
                    .iter()
                    .fold(sign, |high, byte| high << 8 | i64::from(*byte));
                json::integer(self.data, number);
            } else {
                self.raw(BigInt::from_signed_bytes_be(unscaled).to_string().as_bytes());
            }
            let digits = start + usize::from(self.data[start] == b'-');
            if scale > 0 {
                let missing = (places + 1).saturating_sub(self.data.len() - digits);
                self.data
                    .splice(digits..digits, std::iter::repeat_n(b'0', missing));
                self.data.insert(self.data.len() - places, b'.');
            } else if self.data[digits] != b'0' {
                self.data.resize(self.data.len() + places, b'0');
            }
            if self.data.len() - start <= json::LONGEST_NUMBER {
                return;
            }
        }
        self.data.truncate(start);
        let text = scientific(unscaled, scale);
        Nulled::collect(&mut self.nulled, Some(Nulled::too_long(text, self.data)));
    }

    /// Six decimal places like every other timestamp, or nine if six would lose something.
    pub(super) fn timestamp(&mut self, nanos_since_epoch: i128, utc: bool) {
        let start = self.data.len();
        let nanos = nanos_since_epoch.rem_euclid(NANOS_PER_DAY) as u64;
        json::timestamp(
            self.data,
            nanos_since_epoch.div_euclid(NANOS_PER_DAY) as i64,
            nanos / 1000,
            utc,
        );
        if !nanos.is_multiple_of(1000)
            && let Some(point) = self.data[start..].iter().position(|byte| *byte == b'.')
        {
            let end = start + point + ".000000".len();
            self.data.splice(end..end, json::digits::<3>(nanos));
        }
    }

    pub(super) fn time(&mut self, nanos_of_day: i128) {
        match nanos_of_day {
            0..NANOS_PER_DAY => json::time(self.data, nanos_of_day as u64 / 1000, None),
            _ => {
                let nulled = Nulled::unrepresentable(format!("{nanos_of_day} ns"), self.data);
                Nulled::collect(&mut self.nulled, Some(nulled));
            }
        }
    }
}

/// A decimal as `123e-2`. One that would take long to convert keeps its digits in hex.
fn scientific(unscaled: &[u8], scale: i64) -> String {
    let (number, exponent) = (BigInt::from_signed_bytes_be(unscaled), -i128::from(scale));
    if unscaled.len() <= 16 << 10 {
        format!("{number}e{exponent}")
    } else {
        format!("{number:#x} * 1e{exponent}")
    }
}

#[cfg(test)]
mod tests {
    use bigdecimal::BigDecimal;

    use super::*;

    #[test]
    fn decimals_keep_their_value_at_any_scale() {
        for bytes in [
            &[][..],
            &[0],
            &[5],
            &[0xff],
            &[0x80, 0],
            &[0x80; 8],
            &[0x7f; 9],
            &[0x91; 40],
        ] {
            for scale in -30..120 {
                let mut data = Vec::new();
                Output::new(&mut data, &[]).decimal(bytes, scale);
                let number: &serde_json::value::RawValue = serde_json::from_slice(&data).unwrap();
                let expected = BigDecimal::new(BigInt::from_signed_bytes_be(bytes), scale);
                assert_eq!(number.get().parse::<BigDecimal>().unwrap(), expected);
            }
        }
    }
}
