//! Writes the values that Avro and Protobuf have in common as JSON.

use bigdecimal::num_bigint::BigInt;
use tidemark_protocol::{Nulled, json, utf8};

use super::decode_error::DecodeError;

pub(super) const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

/// Appends the JSON of one payload to a record.
pub(super) struct ValueWriter<'a> {
    pub(super) data: &'a mut Vec<u8>,
    max_length: usize,
    /// The values that JSON cannot hold, and that were written as null.
    pub(super) nulled: Option<Nulled>,
}

/// Text as a JSON string, prepared once for each schema.
pub(super) fn quoted(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    json::string(&mut out, text);
    out
}

impl<'a> ValueWriter<'a> {
    pub(super) fn new(data: &'a mut Vec<u8>, payload: &[u8]) -> Self {
        let max_length = data.len() + (16 << 20) + 64 * payload.len();
        Self {
            data,
            max_length,
            nulled: None,
        }
    }

    /// Some values take no bytes of a payload, so a corrupt count could otherwise fill the memory.
    pub(super) fn check_size(&self) -> Result<(), DecodeError> {
        if self.data.len() <= self.max_length {
            Ok(())
        } else {
            Err(DecodeError::TooLarge)
        }
    }

    pub(super) fn raw(&mut self, json: &[u8]) {
        self.data.extend_from_slice(json);
    }

    pub(super) fn text(&mut self, bytes: &[u8]) -> Result<(), DecodeError> {
        json::string(self.data, utf8(bytes).map_err(|_| DecodeError::NotUtf8)?);
        Ok(())
    }

    pub(super) fn float(&mut self, number: f32) {
        Nulled::collect(&mut self.nulled, json::float(self.data, number));
    }

    pub(super) fn double(&mut self, number: f64) {
        Nulled::collect(&mut self.nulled, json::float(self.data, number));
    }

    /// `unscaled` is a big-endian number in two's complement. A decimal that is too long becomes null.
    pub(super) fn decimal(&mut self, unscaled: &[u8], scale: i64) {
        let start = self.data.len();
        if unscaled.len() <= json::LONGEST_NUMBER && scale.unsigned_abs() <= json::LONGEST_NUMBER as u64 {
            write_decimal(self.data, unscaled, scale);
            if self.data.len() - start <= json::LONGEST_NUMBER {
                return;
            }
            self.data.truncate(start);
        }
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
        if (0..NANOS_PER_DAY).contains(&nanos_of_day) {
            json::time(self.data, nanos_of_day as u64 / 1000, None);
        } else {
            let nulled = Nulled::unrepresentable(format!("{nanos_of_day} ns"), self.data);
            Nulled::collect(&mut self.nulled, Some(nulled));
        }
    }
}

fn write_decimal(out: &mut Vec<u8>, unscaled: &[u8], scale: i64) {
    let start = out.len();
    if unscaled.len() <= 8 {
        let is_negative = unscaled.first().is_some_and(|first| *first >= 0x80);
        let mut number = if is_negative { -1 } else { 0 };
        for byte in unscaled {
            number = number << 8 | i64::from(*byte);
        }
        json::integer(out, number);
    } else {
        out.extend_from_slice(BigInt::from_signed_bytes_be(unscaled).to_string().as_bytes());
    }
    let first_digit = start + usize::from(out[start] == b'-');
    let places = scale.unsigned_abs() as usize;
    if scale > 0 {
        let leading_zeros = (places + 1).saturating_sub(out.len() - first_digit);
        out.splice(first_digit..first_digit, std::iter::repeat_n(b'0', leading_zeros));
        out.insert(out.len() - places, b'.');
    } else if out[first_digit] != b'0' {
        out.resize(out.len() + places, b'0');
    }
}

/// A decimal as `123e-2`. One that would take long to convert keeps its digits in hex.
fn scientific(unscaled: &[u8], scale: i64) -> String {
    let number = BigInt::from_signed_bytes_be(unscaled);
    let exponent = -i128::from(scale);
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
                ValueWriter::new(&mut data, &[]).decimal(bytes, scale);
                let number: &serde_json::value::RawValue = serde_json::from_slice(&data).unwrap();
                let expected = BigDecimal::new(BigInt::from_signed_bytes_be(bytes), scale);
                assert_eq!(number.get().parse::<BigDecimal>().unwrap(), expected);
            }
        }
    }
}
