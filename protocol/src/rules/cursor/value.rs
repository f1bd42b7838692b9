//! The values that a cursor can take.

use bigdecimal::BigDecimal;
use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

/// A cursor's value. One stream only ever compares values of one kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cursor {
    /// An instant. A time without a zone is treated as UTC, and a date as its midnight.
    Time(DateTime<Utc>),
    /// A serial number.
    Integer(#[serde(with = "as_text")] i128),
    /// An exact decimal.
    Decimal(#[serde(with = "as_text")] BigDecimal),
    /// Text, ordered by its bytes.
    Text(String),
}

impl Cursor {
    /// The time that lies `span` earlier. Any other kind of value is returned unchanged.
    #[must_use]
    pub fn minus(&self, span: TimeDelta) -> Self {
        match self {
            Self::Time(time) => Self::Time(time.checked_sub_signed(span).unwrap_or(DateTime::<Utc>::MIN_UTC)),
            other => other.clone(),
        }
    }
}

impl std::fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Time(time) => time.naive_utc().fmt(formatter),
            Self::Integer(number) => number.fmt(formatter),
            Self::Decimal(number) => number.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
        }
    }
}

/// Numbers are saved as text, because state passes through tools that read JSON numbers as floats.
mod as_text {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub(super) fn deserialize<'de, D, T>(deserializer: D) -> Result<T, D::Error>
    where
        D: Deserializer<'de>,
        T: FromStr<Err: Display>,
    {
        String::deserialize(deserializer)?
            .parse()
            .map_err(D::Error::custom)
    }
}
