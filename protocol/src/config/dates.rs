//! Dates and spans of time as people type them. The grammar is closed: nothing is evaluated.

use std::str::FromStr;

use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveTime, TimeDelta, Timelike, Utc};

const DATE_FORMS: &str = "Write a date (2021-01-31), a date and time (2021-01-31 10:00, in UTC unless it has \
    an offset such as +02:00), or date math (today, now-24h, now-1d/d, 3 days ago)";

const SPAN_FORMS: &str = "Write a number and a unit: s, m, h, d, w, mo or y, as in 15m";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Unit {
    Seconds(i64),
    Week,
    Months(u32),
}

impl Unit {
    fn parse(word: &str) -> Option<Self> {
        Some(match word {
            "s" | "sec" | "secs" | "second" | "seconds" => Self::Seconds(1),
            "m" | "min" | "mins" | "minute" | "minutes" => Self::Seconds(60),
            "h" | "hr" | "hrs" | "hour" | "hours" => Self::Seconds(3_600),
            "d" | "day" | "days" => Self::Seconds(86_400),
            "w" | "week" | "weeks" => Self::Week,
            "mo" | "month" | "months" => Self::Months(1),
            "y" | "year" | "years" => Self::Months(12),
            _ => return None,
        })
    }

    /// The start of the second, day, week (from Monday), month or year that holds `time`.
    fn floor(self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let date = time.date_naive();
        let first_day = match self {
            Self::Seconds(length) => {
                return DateTime::from_timestamp(time.timestamp().div_euclid(length) * length, 0);
            }
            Self::Week => date.week(chrono::Weekday::Mon).checked_first_day()?,
            Self::Months(length) => {
                NaiveDate::from_ymd_opt(date.year(), date.month0() / length * length + 1, 1)?
            }
        };
        Some(first_day.and_time(NaiveTime::MIN).and_utc())
    }
}

/// A length of time, such as `15m`, `1h 30m` or `1mo`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    months: u32,
    exact: TimeDelta,
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lowered = lower_case(text)?;
        match Self::parse_prefix(&lowered) {
            Some((span, "")) => Ok(span),
            _ => Err(format!("`{text}` is not a length of time. {SPAN_FORMS}")),
        }
    }
}

impl Span {
    /// The span's length. `None` if it includes months, whose length varies.
    pub fn exact(self) -> Option<TimeDelta> {
        (self.months == 0).then_some(self.exact)
    }

    /// The time that lies `count` spans after `time`, or before it if `count` is negative.
    pub fn step(self, time: DateTime<Utc>, count: i32) -> Option<DateTime<Utc>> {
        let months = Months::new(self.months.checked_mul(count.unsigned_abs())?);
        let time = if count < 0 {
            time.checked_sub_months(months)
        } else {
            time.checked_add_months(months)
        };
        time?.checked_add_signed(self.exact.checked_mul(count)?)
    }

    fn parse_prefix(mut rest: &str) -> Option<(Self, &str)> {
        let mut span = Self::default();
        loop {
            let count: u32 = take(&mut rest, char::is_ascii_digit).parse().ok()?;
            let seconds = |length: i64| {
                span.exact
                    .checked_add(&TimeDelta::try_seconds(length * i64::from(count))?)
            };
            match Unit::parse(take(&mut rest, char::is_ascii_alphabetic))? {
                Unit::Seconds(length) => span.exact = seconds(length)?,
                Unit::Week => span.exact = seconds(7 * 86_400)?,
                Unit::Months(length) => span.months = span.months.checked_add(length.checked_mul(count)?)?,
            }
            if !rest.starts_with(|next: char| next.is_ascii_digit()) {
                return Some((span, rest));
            }
        }
    }
}

/// Resolves a date, a date and time, or date math that starts from `now`.
///
/// The error says what is wrong and which forms are taken; the caller adds the key.
pub fn parse(text: &str, now: DateTime<Utc>) -> Result<DateTime<Utc>, String> {
    let lowered = lower_case(text)?;
    if let Some(time) = absolute(&lowered).or_else(|| relative(&lowered, now))
        && (1..=9999).contains(&time.year())
    {
        // Cursors have microseconds, and rounding a bound up keeps `start <= cursor < end` exact.
        let rounding = time.nanosecond().next_multiple_of(1000) - time.nanosecond();
        return Ok(time + TimeDelta::nanoseconds(rounding.into()));
    }
    let mut rest = lowered.as_str();
    if (1..=2).contains(&take(&mut rest, char::is_ascii_digit).len()) && rest.starts_with(['/', '-', '.']) {
        return Err(format!(
            "`{text}` is ambiguous: it could have the day or the month first. Put the year first, as in 2021-01-31"
        ));
    }
    Err(format!("`{text}` is not a date. {DATE_FORMS}"))
}

/// Case is ignored. A lone `M` is refused, because other tools read it as months and `m` as minutes.
fn lower_case(text: &str) -> Result<String, String> {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if words
        .split(|character: char| !character.is_alphabetic())
        .any(|word| word == "M")
    {
        return Err(format!(
            "in `{text}`, `M` is ambiguous. Write `mo` for months or `m` for minutes"
        ));
    }
    Ok(words.to_lowercase())
}

fn absolute(text: &str) -> Option<DateTime<Utc>> {
    // chrono would take the 01 of 01/02/21 as a year.
    if !text.get(..4)?.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let (date, rest) = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"]
        .iter()
        .find_map(|form| NaiveDate::parse_and_remainder(text, form).ok())?;
    let clock = rest.strip_prefix(['t', ' ']).unwrap_or_default();
    let (time, zone) = ["%H:%M:%S%.f", "%H:%M"]
        .iter()
        .find_map(|form| NaiveTime::parse_and_remainder(clock, form).ok())
        .unwrap_or((NaiveTime::MIN, rest));
    let offset = match zone.trim() {
        "" | "z" | "utc" | "gmt" => 0,
        zone => {
            let mut parsed = chrono::format::Parsed::new();
            chrono::format::parse(&mut parsed, zone, chrono::format::StrftimeItems::new("%#z")).ok()?;
            parsed.to_fixed_offset().ok()?.local_minus_utc()
        }
    };
    date.and_time(time)
        .and_utc()
        .checked_sub_signed(TimeDelta::seconds(offset.into()))
}

fn relative(text: &str, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
    if let Some((span, "ago")) = Span::parse_prefix(text) {
        return span.step(now, -1);
    }
    let mut rest = text;
    let today = Unit::Seconds(86_400).floor(now)?;
    let mut time = match take(&mut rest, char::is_ascii_alphabetic) {
        "now" => now,
        "today" => today,
        "yesterday" => today - TimeDelta::days(1),
        "tomorrow" => today + TimeDelta::days(1),
        _ => return None,
    };
    while let Some(operator) = rest.chars().next() {
        rest = rest[operator.len_utf8()..].trim_start();
        time = match operator {
            '/' => Unit::parse(take(&mut rest, char::is_ascii_alphabetic))?.floor(time)?,
            '+' | '-' => {
                let span;
                (span, rest) = Span::parse_prefix(rest)?;
                span.step(time, if operator == '-' { -1 } else { 1 })?
            }
            _ => return None,
        };
    }
    Some(time)
}

/// Takes the leading characters that `belongs` accepts off `rest`, and skips the spaces after them.
fn take<'a>(rest: &mut &'a str, belongs: impl Fn(&char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|character| !belongs(&character)).unwrap_or(rest.len()));
    *rest = after.trim_start();
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(text: &str) -> Result<String, String> {
        let now = "2024-03-31T10:20:30Z".parse().unwrap();
        parse(text, now).map(|time| time.naive_utc().to_string())
    }

    #[test]
    fn takes_dates_as_people_type_them() {
        for (typed, meant) in [
            ("2021-01-01", "2021-01-01 00:00:00"),
            (" 2021/1/2 ", "2021-01-02 00:00:00"),
            ("2021-01-01T10:00:00Z", "2021-01-01 10:00:00"),
            ("2021-01-01\u{a0} 10:00", "2021-01-01 10:00:00"),
            ("2021/01/01 10:00:00.5 +02:00", "2021-01-01 08:00:00.500"),
            ("2021-01-01 10:00:00-0530", "2021-01-01 15:30:00"),
            ("2021-01-01 00:00:00+01", "2020-12-31 23:00:00"),
            ("2021-01-01 10:00 UTC", "2021-01-01 10:00:00"),
            ("2021-01-01T00:00:00.0000001", "2021-01-01 00:00:00.000001"),
            ("Today", "2024-03-31 00:00:00"),
            ("yesterday+6h", "2024-03-30 06:00:00"),
            ("NOW-24H", "2024-03-30 10:20:30"),
            ("now - 1d / d", "2024-03-30 00:00:00"),
            ("now-1h30m", "2024-03-31 08:50:30"),
            ("now-1mo", "2024-02-29 10:20:30"),
            ("now/w", "2024-03-25 00:00:00"),
            ("now-1y/y", "2023-01-01 00:00:00"),
            ("3 days ago", "2024-03-28 10:20:30"),
        ] {
            assert_eq!(resolved(typed).as_deref(), Ok(meant), "{typed}");
        }
    }

    #[test]
    fn refuses_what_it_would_have_to_guess() {
        for typed in ["01/02/2021", "1.2.21", "31-01-2021", "now-1M"] {
            assert!(resolved(typed).unwrap_err().contains("ambiguous"), "{typed}");
        }
        for typed in [
            "2021",
            "2021-02-30",
            "2021-01-01 25:00",
            "2021-01-01 10:00 pm",
            "2021-01-01 10:00 CET",
            "now()",
            "now-",
            "now-24",
            "now-99999999999y",
            "now-4000000000w",
            "3 days",
            "東京東京",
            "today; drop table t",
        ] {
            assert!(resolved(typed).unwrap_err().contains("is not a date"), "{typed}");
        }
    }

    #[test]
    fn a_span_needs_its_unit() {
        assert_eq!(
            "1 hour 30min".parse().map(Span::exact),
            Ok(Some(TimeDelta::minutes(90)))
        );
        assert_eq!("1mo".parse().map(Span::exact), Ok(None));
        assert!("15".parse::<Span>().is_err() && "-15m".parse::<Span>().is_err());
    }
}
