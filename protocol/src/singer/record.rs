//! Adapts a connector's records to Singer targets.
//!
//! A target keeps only a record's fields. So a deletion gets `_sdc_deleted_at`, and the text of any value
//! that is sent as null goes into the field `_tidemark_meta`. A key is never sent as null: the stream fails.
//!
//! Few records need any of this. So the bytes are searched first, and only a record with a match is parsed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::{SecondsFormat, Utc};
use memchr::memmem::Finder;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::schema::{has_type, items};
use super::selection::SelectedStream;
use crate::change_fields::DELETED_AT;
use crate::output::Change;
use crate::{Error, Result, StreamId, json};

/// The field by which Singer targets mark a deletion.
pub(super) const TARGET_DELETED_AT: &str = "_sdc_deleted_at";
pub(super) const META: &str = "_tidemark_meta";

pub(crate) type RecordFormats = HashMap<StreamId, Arc<RecordFormat>>;

/// How one stream's RECORD messages are written.
pub(crate) struct RecordFormat {
    name: String,
    version: Option<i64>,
    key: Vec<String>,
    checks: Vec<Check>,
}

struct Check {
    field: String,
    /// Finds the quoted name and the colon.
    label: Finder<'static>,
    rule: Rule,
}

/// The values of a field that cannot go to a target as they are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rule {
    /// Targets parse dates with Python, which knows only the years 1 to 9999.
    Date,
    /// Python reads `1` and `2.5` as different types, and its Postgres driver refuses a list of both.
    NumberArray,
    /// A deletion time, which is copied to the field that targets know.
    Deletion,
}

impl Rule {
    pub(super) fn for_schema(schema: &Value) -> Option<Self> {
        match schema["format"].as_str() {
            Some("date" | "date-time") if has_type(schema, "string") => Some(Self::Date),
            _ if has_type(items(schema), "number") && !has_type(items(schema), "string") => {
                Some(Self::NumberArray)
            }
            _ => None,
        }
    }

    /// Whether the rule applies to the JSON value with which `json` starts.
    fn applies(self, json: &[u8]) -> bool {
        match self {
            Self::Date => leading_string(json).is_some_and(|text| {
                text.get(4) != Some(&b'-') || text.starts_with(b"0000") || text.ends_with(b" BC")
            }),
            Self::NumberArray => {
                let array = &json[..memchr::memchr(b'"', json).unwrap_or(json.len())];
                let numbers = || {
                    array
                        .split(is_separator)
                        .filter(|token| token.iter().any(u8::is_ascii_digit))
                };
                numbers().any(is_integer) && !numbers().all(is_integer)
            }
            Self::Deletion => !json.starts_with(b"null"),
        }
    }
}

fn leading_string(json: &[u8]) -> Option<&[u8]> {
    let rest = json.strip_prefix(b"\"")?;
    Some(&rest[..memchr::memchr(b'"', rest)?])
}

fn is_separator(byte: &u8) -> bool {
    b"[],} ".contains(byte)
}

fn is_integer(token: &[u8]) -> bool {
    !token.is_empty() && token.iter().all(|byte| byte.is_ascii_digit() || *byte == b'-')
}

/// Writes each integer of an array as `1e0`, which Python reads as a decimal with the same digits.
fn with_exponents(array: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    for token in array.chunk_by(|left, right| is_separator(left) == is_separator(right)) {
        out.extend_from_slice(token);
        if is_integer(token) {
            out.extend_from_slice(b"e0");
        }
    }
    out
}

impl RecordFormat {
    pub(super) fn new(stream: &SelectedStream, version: Option<i64>) -> Self {
        let mut checks = Vec::new();
        for (field, schema) in &stream.fields {
            let rule = if stream.has_deletions && field == DELETED_AT {
                Some(Rule::Deletion)
            } else {
                Rule::for_schema(schema)
            };
            if let Some(rule) = rule {
                checks.push(Check {
                    field: field.clone(),
                    label: Finder::new(&json::label(field)).into_owned(),
                    rule,
                });
            }
        }
        Self {
            name: stream.name.clone(),
            version,
            key: stream.configured.primary_key.concat(),
            checks,
        }
    }

    /// Appends all of a message that comes before the record's data.
    pub(crate) fn write_prefix(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(br#"{"type":"RECORD","stream":"#);
        json::string(out, &self.name);
        if let Some(version) = self.version {
            out.extend_from_slice(br#","version":"#);
            json::integer(out, version);
        }
        out.extend_from_slice(br#","time_extracted":"#);
        json::string(out, &Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true));
        out.extend_from_slice(br#","record":"#);
    }

    /// The data to send instead of `data`, or `None` if it needs no change. Values that become null are added
    /// to `changes`.
    pub(crate) fn adapt(&self, data: &[u8], changes: &mut Vec<Change>) -> Result<Option<Vec<u8>>> {
        // A match may be a nested field of the same name. That only costs a needless parse.
        let has_match = |check: &Check| {
            let length = check.label.needle().len();
            check
                .label
                .find_iter(data)
                .any(|start| check.rule.applies(&data[start + length..]))
        };
        if changes.is_empty() && !self.checks.iter().any(has_match) {
            return Ok(None);
        }
        let rewritten = self.rewrite(data, changes).map_err(Error::system)?;
        if let Some(change) = changes.iter().find(|change| self.key.contains(&change.field)) {
            return Err(Error::config(format!(
                "key field `{}` holds {:.40}, which a Singer target cannot store. Pick another key with \
                 `key-properties`, or read a view that casts the column to text.",
                change.field,
                change.value.as_deref().unwrap_or("a value")
            )));
        }
        Ok(Some(rewritten))
    }

    #[cold]
    fn rewrite(&self, data: &[u8], changes: &mut Vec<Change>) -> serde_json::Result<Vec<u8>> {
        // Raw values keep every digit.
        let mut fields: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(data)?;
        for Check { field, rule, .. } in &self.checks {
            let Some(value) = fields
                .get_mut(field)
                .filter(|value| rule.applies(value.get().as_bytes()))
            else {
                continue;
            };
            match rule {
                Rule::Date => {
                    changes.push(Change::unrepresentable(field, serde_json::from_str(value.get())?));
                    *value = RawValue::NULL.to_owned();
                }
                Rule::NumberArray => {
                    *value = serde_json::from_slice(&with_exponents(value.get().as_bytes()))?
                }
                Rule::Deletion => {
                    let time = value.clone();
                    fields.insert(TARGET_DELETED_AT.to_owned(), time);
                }
            }
        }
        if !changes.is_empty() {
            let mut meta = json!({"changes": changes});
            // A source table that a target once wrote already has this column. Its value is kept.
            if let Some(own) = fields.get(META).filter(|own| own.get() != "null") {
                meta["source"] = own.get().into();
            }
            fields.insert(META.to_owned(), to_raw_value(&meta.to_string())?);
        }
        serde_json::to_vec(&fields)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applies(rule: Rule, value: &str) -> bool {
        rule.applies(format!(r#"{value},"next":1.5}}"#).as_bytes())
    }

    #[test]
    fn dates_that_python_cannot_parse_are_found() {
        for date in [
            "0044-03-15 BC",
            "+12000-01-01",
            "0000-01-01",
            "0044-03-15T12:00:00.000000Z BC",
            "",
        ] {
            assert!(applies(Rule::Date, &format!("\"{date}\"")), "{date}");
        }
        for date in [r#""0001-01-01""#, r#""9999-12-31T23:59:59.999999Z""#, "null"] {
            assert!(!applies(Rule::Date, date), "{date}");
        }
    }

    #[test]
    fn a_table_with_its_own_meta_column_gets_the_field_once() {
        let format = RecordFormat {
            name: "t".into(),
            version: None,
            key: Vec::new(),
            checks: Vec::new(),
        };
        let mut changes = vec![Change::unrepresentable("to", "infinity".into())];
        let adapted = format.adapt(br#"{"_tidemark_meta":"own","to":null}"#, &mut changes);
        let adapted = String::from_utf8(adapted.unwrap().unwrap()).unwrap();
        assert_eq!(adapted.matches(META).count(), 1, "{adapted}");
        assert!(
            adapted.contains("own") && adapted.contains("infinity"),
            "{adapted}"
        );
    }

    #[test]
    fn only_an_array_of_both_integers_and_decimals_is_rewritten() {
        for array in ["[1,-2,null]", "[1.5,1e-7,null]", "[]", "null"] {
            assert!(!applies(Rule::NumberArray, array), "{array}");
        }
        let mixed = "[[-1,2.50],[null,1e-7]]";
        assert!(applies(Rule::NumberArray, mixed));
        assert_eq!(with_exponents(mixed.as_bytes()), b"[[-1e0,2.50],[null,1e-7]]");
    }
}
