//! A model of how Airbyte's platform and its warehouse destinations store a record.
//!
//! The rules come from reading `airbytehq/airbyte`: the schema parser and the value coercer of its bulk load
//! CDK, and the range checks of three destinations. Where releases differ, the model has the stricter rule.
//! These destinations store an object or an array whole, as JSON, so only top-level fields are converted.

use chrono::NaiveDate;
use serde_json::Value;

use crate::{Record, Stream};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    BigQuery,
    Postgres,
    Snowflake,
}

/// What becomes of one value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stored {
    Exact,
    /// The column's type holds fewer digits.
    Rounded,
    /// NULL, because the value is outside the range of the column's type.
    OutOfRange,
    /// NULL or a wrong value, because the destination misreads the schema or the encoding. This is always the
    /// source's fault.
    Misread,
}

/// The type of the column that a field's schema leads to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ColumnType {
    Array,
    Object,
    Text,
    Number,
    Integer,
    Boolean,
    Timestamp,
    Time,
    Date,
    /// Takes any value unchanged.
    Json,
}

impl Destination {
    pub const ALL: [Self; 3] = [Self::BigQuery, Self::Postgres, Self::Snowflake];

    pub fn column_type(self, schema: &Value) -> ColumnType {
        let names: Vec<&str> = match &schema["type"] {
            Value::String(name) => vec![name],
            Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
            _ => Vec::new(),
        };
        let types: Vec<_> = names
            .into_iter()
            .filter(|name| *name != "null")
            .map(|name| named_type(name, schema))
            .collect();
        match types[..] {
            [] => ColumnType::Json,
            [only] => only,
            // BigQuery alone picks one of several types. It prefers an array, and then an object.
            [first, ..] if self == Self::BigQuery => {
                let preferred = [ColumnType::Array, ColumnType::Object, ColumnType::Text];
                preferred
                    .into_iter()
                    .find(|kind| types.contains(kind))
                    .unwrap_or(first)
            }
            _ => ColumnType::Json,
        }
    }

    /// `json` is the value as the record has it.
    pub fn store(self, schema: &Value, json: &str) -> Stored {
        if json == "null" {
            return Stored::Exact;
        }
        let text = serde_json::from_str::<String>(json).unwrap_or_default();
        let exact_if = |fits: bool| if fits { Stored::Exact } else { Stored::Misread };
        match self.column_type(schema) {
            ColumnType::Json | ColumnType::Text => Stored::Exact,
            ColumnType::Array => exact_if(json.starts_with('[')),
            ColumnType::Object => exact_if(json.starts_with('{')),
            ColumnType::Boolean => exact_if(json == "true" || json == "false"),
            ColumnType::Integer => self.store_integer(json),
            ColumnType::Number => self.store_number(json),
            ColumnType::Time => exact_if(is_time(&text)),
            ColumnType::Date => self.store_date(&text, false),
            ColumnType::Timestamp => self.store_date(&text, true),
        }
    }

    fn store_integer(self, json: &str) -> Stored {
        let digits = json.trim_start_matches('-');
        if !is_digits(digits) {
            return Stored::Misread;
        }
        let fits = if self == Self::Snowflake {
            digits.len() <= 38
        } else {
            json.parse::<i64>().is_ok()
        };
        if fits { Stored::Exact } else { Stored::OutOfRange }
    }

    fn store_number(self, json: &str) -> Stored {
        let Ok(number) = json.parse::<f64>() else {
            return Stored::Misread;
        };
        let (digits, decimals) = digits_and_decimals(json);
        match self {
            Self::BigQuery if digits.len() as i64 - decimals > 29 => Stored::OutOfRange,
            Self::BigQuery if decimals > 9 => Stored::Rounded,
            Self::Snowflake if number.is_infinite() => Stored::OutOfRange,
            Self::Snowflake if digits_and_decimals(&format!("{number:e}")).0 != digits => Stored::Rounded,
            _ => Stored::Exact,
        }
    }

    fn store_date(self, text: &str, needs_time: bool) -> Stored {
        let (text, is_bc) = text
            .strip_suffix(" BC")
            .map_or((text, false), |text| (text, true));
        let (date, time) = text
            .split_once('T')
            .map_or((text, None), |(date, time)| (date, Some(time)));
        let Some(year) = year_of(date, is_bc) else {
            return Stored::Misread;
        };
        if !time.map_or(!needs_time, is_time) {
            return Stored::Misread;
        }
        if self == Self::BigQuery && (is_bc || year > 9999) {
            Stored::OutOfRange
        } else {
            Stored::Exact
        }
    }
}

/// Requires that the platform passes a stream's records on, and that no destination misreads a value.
#[track_caller]
pub fn assert_survives<'a>(stream: &Stream, records: impl IntoIterator<Item = &'a Record>) {
    let name = stream.name();
    let schemas = &stream.0["stream"]["json_schema"]["properties"];
    let key = stream
        .0
        .get("primary_key")
        .unwrap_or(&stream.0["stream"]["source_defined_primary_key"]);
    let key: Vec<_> = key
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|path| path[0].as_str())
        .collect();
    for record in records {
        assert!(
            !record.data.is_empty(),
            "the platform drops an empty record of {name}"
        );
        // A field that is null counts as present.
        let has_key = key.is_empty() || key.iter().any(|field| record.data.contains_key(*field));
        assert!(
            has_key,
            "a record of {name} lacks its key, which fails a deduplicating sync: {record:?}"
        );
        for (field, value) in &record.data {
            let schema = &schemas[field.as_str()];
            assert!(
                schema.is_object(),
                "the platform drops `{field}`, which the schema of {name} lacks"
            );
            for destination in Destination::ALL {
                let is_misread = destination.store(schema, value.get()) == Stored::Misread;
                assert!(
                    !is_misread,
                    "{destination:?} misreads {name}.{field}: {value} as {schema}"
                );
            }
        }
    }
}

/// The top-level fields that the platform misses when it compares two catalogs, and so reports as removed.
///
/// The platform treats a schema with no key containing "type" as a union. It then treats every later field
/// whose name starts with that field's name as part of the union.
pub fn fields_hidden_from_schema_diff(stream_schema: &Value) -> Vec<&str> {
    let mut unions = Vec::new();
    let mut hidden = Vec::new();
    for (name, schema) in stream_schema["properties"].as_object().into_iter().flatten() {
        if !schema
            .as_object()
            .into_iter()
            .flatten()
            .any(|(key, _)| key.contains("type"))
        {
            unions.push(name.as_str());
        } else if unions.iter().any(|union| name.starts_with(union)) {
            hidden.push(name.as_str());
        }
    }
    hidden
}

fn named_type(name: &str, schema: &Value) -> ColumnType {
    match (name, schema["format"].as_str()) {
        ("array", _) => ColumnType::Array,
        ("object", _) => ColumnType::Object,
        ("boolean", _) => ColumnType::Boolean,
        ("integer", _) => ColumnType::Integer,
        ("number", _) if schema["airbyte_type"] == "integer" => ColumnType::Integer,
        ("number", _) => ColumnType::Number,
        ("string", Some("date")) => ColumnType::Date,
        ("string", Some("time")) => ColumnType::Time,
        ("string", Some("date-time")) => ColumnType::Timestamp,
        ("string", _) => ColumnType::Text,
        _ => ColumnType::Json,
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A number's significant digits, and how many places after the point the last of them stands.
fn digits_and_decimals(number: &str) -> (String, i64) {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{}{fraction}", whole.trim_start_matches('-'));
    let digits = all.trim_end_matches('0');
    let zeros = (all.len() - digits.len()) as i64;
    let decimals = fraction.len() as i64 - zeros - exponent.parse::<i64>().expect("an exponent");
    (digits.trim_start_matches('0').to_owned(), decimals)
}

/// The year of a valid date. A year has four digits, or more after a plus sign, and is never zero.
fn year_of(date: &str, is_bc: bool) -> Option<i32> {
    let [day, month, year] = date.rsplitn(3, '-').collect::<Vec<_>>()[..] else {
        return None;
    };
    let is_well_formed = match year.strip_prefix('+') {
        Some(digits) => digits.len() > 4 && is_digits(digits),
        None => year.len() == 4 && is_digits(year),
    };
    let year: i32 = year.parse().ok().filter(|year| is_well_formed && *year > 0)?;
    // Leap years repeat every 400 years.
    let year_in_cycle = if is_bc { 1 - year } else { year }.rem_euclid(400);
    NaiveDate::from_ymd_opt(year_in_cycle, month.parse().ok()?, day.parse().ok()?).map(|_| year)
}

/// Whether destinations read the text as the time of day that it names. They read 24:00 as 00:00, and need
/// three to six digits in a fraction. An offset may have seconds.
fn is_time(text: &str) -> bool {
    let clock = &text[..text.find(['Z', '+', '-']).unwrap_or(text.len())];
    let (clock, fraction) = clock.split_once('.').unwrap_or((clock, "000"));
    let parts: Vec<_> = clock.split(':').collect();
    let is_below = |(part, limit): (&&str, u8)| part.len() == 2 && part.parse().is_ok_and(|n: u8| n < limit);
    parts.len() == 3
        && parts.iter().zip([24, 60, 60]).all(is_below)
        && (3..=6).contains(&fraction.len())
        && is_digits(fraction)
}
