//! Reads dates and times as sources and Postgres write them. Chrono's parsers know neither BC nor years of more
//! than six digits.

use chrono::NaiveDate;
use tidemark_protocol::json;

use super::DataType;

pub(super) const MICROS_PER_DAY: i64 = 86_400_000_000;
/// From 1970 to 2000.
pub(crate) const EPOCH_DAYS: i64 = 10_957;
pub(crate) const EPOCH_MICROS: i64 = EPOCH_DAYS * MICROS_PER_DAY;

const MICROS_PER_SECOND: i64 = 1_000_000;

/// The unread bytes of a date or a time.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    #[inline]
    fn skip(&mut self, byte: u8) -> bool {
        let is_next = self.0.first() == Some(&byte);
        self.0 = &self.0[usize::from(is_next)..];
        is_next
    }

    /// Takes up to `limit` digits, and returns their value and their count.
    #[inline]
    fn digits(&mut self, limit: u32) -> Option<(i64, u32)> {
        let (mut number, mut count) = (0, 0);
        while count < limit
            && let [digit @ b'0'..=b'9', rest @ ..] = self.0
        {
            number = number * 10 + i64::from(digit - b'0');
            count += 1;
            self.0 = rest;
        }
        (count > 0).then_some((number, count))
    }

    /// Takes a month, a day, minutes or seconds, after the byte that comes before it.
    #[inline]
    fn part(&mut self, separator: u8) -> Option<i64> {
        self.skip(separator).then_some(())?;
        let (number, count) = self.digits(2)?;
        (count == 2 && number < 60).then_some(number)
    }

    /// Takes a date, as days since 1970.
    #[inline]
    fn date(&mut self, is_bc: bool) -> Option<i64> {
        self.skip(b'+');
        let (year, count) = self.digits(7)?;
        if count < 4 {
            return None;
        }
        let year = if is_bc { 1 - year } else { year };
        let (month, day) = (self.part(b'-')?, self.part(b'-')?);
        // The calendar repeats every 400 years, which are 146,097 days.
        let date = NaiveDate::from_ymd_opt(year.rem_euclid(400) as i32, month as u32, day as u32)?;
        Some(i64::from(date.to_epoch_days()) + year.div_euclid(400) * 146_097)
    }

    /// Takes hours, minutes and any seconds, as microseconds. Finer digits must be zeros.
    #[inline]
    fn clock(&mut self) -> Option<i64> {
        let mut seconds = self.digits(3)?.0 * 3600 + self.part(b':')? * 60;
        if self.0.first() == Some(&b':') {
            seconds += self.part(b':')?;
        }
        let mut micros = 0;
        if self.skip(b'.') {
            let (fraction, count) = self.digits(6)?;
            micros = fraction * 10_i64.pow(6 - count);
            while self.skip(b'0') {}
        }
        Some(seconds * MICROS_PER_SECOND + micros)
    }

    /// Takes the rest, which is an offset in seconds east of UTC, or nothing.
    #[inline]
    fn offset(mut self) -> Option<Option<i64>> {
        let sign = match self.0 {
            [] => return Some(None),
            [b'Z' | b'z'] => return Some(Some(0)),
            [b'+', ..] => 1,
            [b'-', ..] => -1,
            _ => return None,
        };
        self.0 = &self.0[1..];
        let mut seconds = 0;
        for unit in [3600, 60, 1] {
            seconds += self.digits(2)?.0 * unit;
            if self.0.is_empty() {
                return Some(Some(sign * seconds));
            }
            self.skip(b':');
        }
        None
    }
}

/// The number that stands for a date, a time or a timestamp. A timestamp that should have a zone and has none is
/// taken as UTC.
#[inline]
pub(super) fn parse(text: &str, data_type: &DataType) -> Option<i64> {
    if *data_type == DataType::Time {
        let mut reader = Reader(text.as_bytes());
        let micros = reader.clock()?;
        return (reader.0.is_empty() && micros <= MICROS_PER_DAY).then_some(micros);
    }
    let (text, is_bc) = match text {
        "infinity" => return Some(i64::MAX),
        "-infinity" => return Some(i64::MIN),
        _ => text
            .strip_suffix(" BC")
            .map_or((text, false), |text| (text, true)),
    };
    let mut reader = Reader(text.as_bytes());
    let days = reader.date(is_bc)?;
    let micros = if reader.skip(b'T') || reader.skip(b' ') {
        reader.clock().filter(|micros| *micros <= MICROS_PER_DAY)?
    } else {
        0
    };
    let offset = reader.offset()?.unwrap_or(0);
    if offset != 0 && *data_type != DataType::TimestampWithZone {
        return None;
    }
    if *data_type == DataType::Date {
        return (micros == 0).then_some(days);
    }
    (days - EPOCH_DAYS)
        .checked_mul(MICROS_PER_DAY)?
        .checked_add(micros - offset * MICROS_PER_SECOND)
}

/// The inverse of [`parse`].
pub(super) fn text(number: i64, data_type: &DataType) -> String {
    let mut out = Vec::new();
    match (number, data_type) {
        (i64::MAX, _) => return "infinity".to_owned(),
        (i64::MIN, _) => return "-infinity".to_owned(),
        (days, DataType::Date) => json::date(&mut out, days),
        (micros, DataType::Time) => json::time(&mut out, micros.unsigned_abs(), None),
        (micros, _) => json::timestamp(
            &mut out,
            micros.div_euclid(MICROS_PER_DAY) + EPOCH_DAYS,
            micros.rem_euclid(MICROS_PER_DAY).unsigned_abs(),
            *data_type == DataType::TimestampWithZone,
        ),
    }
    String::from_utf8_lossy(&out).replace('"', "")
}

/// One spelling for a time with a zone, or for a length of time such as `-838:59:59`.
pub(crate) fn canonical_clock(text: &str) -> Option<String> {
    let mut reader = Reader(text.as_bytes());
    let is_negative = reader.skip(b'-');
    let micros = reader.clock()?;
    let clock = |seconds: i64| {
        format!(
            "{:02}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        )
    };
    let sign = if is_negative && micros > 0 { "-" } else { "" };
    let zone = match reader.offset()? {
        Some(east) if east < 0 => format!("-{}", clock(-east)),
        Some(east) => format!("+{}", clock(east)),
        None => String::new(),
    };
    let fraction = micros % MICROS_PER_SECOND;
    Some(format!(
        "{sign}{}.{fraction:06}{zone}",
        clock(micros / MICROS_PER_SECOND)
    ))
}
