//! Turns values, as the server prints them, straight into JSON bytes.
//!
//! Whatever goes out without quotes or escapes is checked first, so a column whose type changes during a
//! read gives an error and never a broken record. A date that is no day of the calendar becomes null.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use tidemark_protocol::{Malformed, Nulled, json, parse_text, utf8};
use tidemark_table::Encode;

/// How one type's values are encoded as JSON.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Codec {
    /// `BIT(1)`.
    Bit,
    /// `TINYINT(1)`, if the user takes it as a boolean.
    NonZero,
    Number,
    /// A `FLOAT`, fetched as a double because the server prints only six of its digits.
    Single,
    Double,
    Text,
    Base64,
    Date,
    Timestamp {
        utc: bool,
    },
    Time,
}

impl Encode for Codec {
    #[inline]
    fn encode(&self, raw: &[u8], out: &mut Vec<u8>) -> Result<Option<Nulled>, Malformed> {
        match self {
            Self::Bit | Self::NonZero => {
                let is_zero = raw
                    .iter()
                    .all(|byte| *byte == if *self == Self::Bit { 0 } else { b'0' });
                json::boolean(out, !is_zero);
            }
            Self::Number => out.extend_from_slice(number(raw)?),
            Self::Single | Self::Double => float(parse_text(utf8(raw)?)?, *self == Self::Single, out)?,
            Self::Text => match utf8(raw) {
                Ok(text) => json::string(out, text),
                Err(Malformed) => return with_surrogates(raw, out),
            },
            Self::Base64 => json::base64(out, raw),
            Self::Date | Self::Timestamp { .. } => return RawDateTime::parse(raw)?.write(*self, out),
            // A TIME is also a duration, of up to 838 hours either way, and is passed on as one.
            Self::Time => {
                let (whole, fraction) = utf8(raw)?.split_once('.').unwrap_or((utf8(raw)?, ""));
                json::string(out, &format!("{whole}.{fraction:0<6}"));
            }
        }
        Ok(None)
    }
}

/// Encodes text that holds UTF-16 surrogates, which `ucs2` and some other character sets allow. The server
/// sends each surrogate as three bytes. A pair becomes the character that it stands for. Text with half a
/// pair becomes null, and the record's `meta.changes` keeps the text with an escape such as `\uD83D`.
#[cold]
fn with_surrogates(mut raw: &[u8], out: &mut Vec<u8>) -> Result<Option<Nulled>, Malformed> {
    let mut units = Vec::new();
    while let Some(chunk) = raw.utf8_chunks().next() {
        units.extend(chunk.valid().encode_utf16());
        raw = match &raw[chunk.valid().len()..] {
            [] => &[],
            [0xed, high @ 0xa0..=0xbf, low @ 0x80..=0xbf, rest @ ..] => {
                units.push(0xd000 | u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f));
                rest
            }
            _ => return Err(Malformed),
        };
    }
    if let Ok(text) = String::from_utf16(&units) {
        json::string(out, &text);
        return Ok(None);
    }
    let escaped = char::decode_utf16(units).map(|character| match character {
        Ok(character) => character.to_string(),
        Err(half) => format!("\\u{:04X}", half.unpaired_surrogate()),
    });
    Ok(Some(Nulled::unrepresentable(escaped.collect::<String>(), out)))
}

/// Writes a float with its shortest digits, however the server would print it.
#[inline]
pub(crate) fn float(value: f64, is_single: bool, out: &mut Vec<u8>) -> Result<(), Malformed> {
    let nulled = if is_single {
        json::float(out, value as f32)
    } else {
        json::float(out, value)
    };
    // MySQL stores neither NaN nor an infinity.
    if nulled.is_some() { Err(Malformed) } else { Ok(()) }
}

/// A number as JSON takes it: without the padding of `ZEROFILL`.
#[inline]
fn number(mut raw: &[u8]) -> Result<&[u8], Malformed> {
    while let [b'0', b'0'..=b'9', ..] = raw {
        raw = &raw[1..];
    }
    let is_whole = !raw.is_empty() && raw.iter().all(u8::is_ascii_digit);
    let is_number = || {
        matches!(raw, [b'-' | b'0'..=b'9', ..])
            && serde_json::from_slice::<serde::de::IgnoredAny>(raw).is_ok()
    };
    if is_whole || is_number() {
        Ok(raw)
    } else {
        Err(Malformed)
    }
}

/// A date, perhaps with a time, whose parts need not make a day of the calendar.
pub(crate) struct RawDateTime {
    pub(crate) year: u32,
    pub(crate) month: u32,
    pub(crate) day: u32,
    pub(crate) micros: u64,
}

impl RawDateTime {
    /// Parses `2024-03-05`, `2024-03-05 10:20:30` or `2024-03-05 10:20:30.5`.
    #[inline]
    pub(crate) fn parse(raw: &[u8]) -> Result<Self, Malformed> {
        let part = |start: usize, end: usize| {
            let digits = raw.get(start..end).ok_or(Malformed)?;
            digits
                .iter()
                .try_fold(0, |sum, digit| {
                    digit.is_ascii_digit().then(|| sum * 10 + u32::from(digit - b'0'))
                })
                .ok_or(Malformed)
        };
        let seconds = if raw.len() > 10 {
            part(11, 13)? * 3600 + part(14, 16)? * 60 + part(17, 19)?
        } else {
            0
        };
        let fraction = match raw.len() {
            ..=20 => 0,
            length @ 21..=26 => part(20, length)? * 10_u32.pow(26 - length as u32),
            _ => return Err(Malformed),
        };
        let micros = u64::from(seconds) * 1_000_000 + u64::from(fraction);
        Ok(Self {
            year: part(0, 4)?,
            month: part(5, 7)?,
            day: part(8, 10)?,
            micros,
        })
    }

    /// Writes a timestamp if `codec` is for one, and otherwise a date. An invalid date becomes null.
    #[inline]
    pub(crate) fn write(&self, codec: Codec, out: &mut Vec<u8>) -> Result<Option<Nulled>, Malformed> {
        let Some(days) = self.date().map(|date| date.to_epoch_days().into()) else {
            return Ok(Some(Nulled::unrepresentable(self.text(codec), out)));
        };
        match codec {
            Codec::Timestamp { utc } => json::timestamp(out, days, self.micros, utc),
            _ => json::date(out, days),
        }
        Ok(None)
    }

    /// The text as the server prints it, but with six decimals or none, whatever the column's precision.
    #[cold]
    fn text(&self, codec: Codec) -> String {
        let mut text = format!("{:04}-{:02}-{:02}", self.year, self.month, self.day);
        let (seconds, fraction) = (self.micros / 1_000_000, self.micros % 1_000_000);
        if matches!(codec, Codec::Timestamp { .. }) {
            text += &format!(
                " {:02}:{:02}:{:02}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60
            );
        }
        if fraction > 0 {
            text += &format!(".{fraction:06}");
        }
        text
    }

    #[inline]
    fn date(&self) -> Option<NaiveDate> {
        NaiveDate::from_ymd_opt(self.year as i32, self.month, self.day).filter(|_| self.year > 0)
    }

    /// The valid time that sorts closest to this one, or `None` in the year zero.
    pub(crate) fn nearest(&self) -> Option<NaiveDateTime> {
        let date = (1..=self.day.max(1)).rev().find_map(|day| {
            Self {
                month: self.month.max(1),
                day,
                ..*self
            }
            .date()
        })?;
        Some(date.and_time(NaiveTime::MIN) + chrono::TimeDelta::microseconds(self.micros as i64))
    }
}
