//! The messages that a connector prints.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::qualified;

/// One line of a connector's output.
#[derive(Debug)]
pub enum Message {
    Record(Record),
    /// Any other message, with its envelope.
    Other(Value),
}

/// A record whose fields keep their JSON text, so that numbers compare digit for digit.
#[derive(Debug, Deserialize)]
pub struct Record {
    stream: String,
    namespace: Option<String>,
    pub data: BTreeMap<String, Box<RawValue>>,
    pub emitted_at: i64,
    #[serde(default)]
    pub meta: Value,
}

impl Message {
    pub(super) fn parse(line: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Envelope {
            r#type: String,
            record: Option<Record>,
        }
        match serde_json::from_str(line)? {
            Envelope {
                r#type,
                record: Some(record),
            } if r#type == "RECORD" => Ok(Self::Record(record)),
            _ => serde_json::from_str(line).map(Self::Other),
        }
    }

    pub fn record(&self) -> Option<&Record> {
        match self {
            Self::Record(record) => Some(record),
            Self::Other(_) => None,
        }
    }

    /// The envelope's member `key`, such as `state` or `trace`.
    pub fn payload(&self, key: &str) -> Option<&Value> {
        match self {
            Self::Record(_) => None,
            Self::Other(message) => message.get(key),
        }
    }
}

impl Record {
    /// The qualified name of the record's stream.
    pub fn stream(&self) -> String {
        qualified(self.namespace.as_deref(), &self.stream)
    }

    /// A field's JSON text, exactly as the connector printed it.
    #[track_caller]
    pub fn raw(&self, field: &str) -> &str {
        match self.data.get(field) {
            Some(value) => value.get(),
            None => panic!("no field {field} in {:?}", self.data),
        }
    }

    #[track_caller]
    pub fn get(&self, field: &str) -> Value {
        serde_json::from_str(self.raw(field)).expect("JSON")
    }

    /// All fields. Numbers that need more than 64 bits are rounded: use [`raw`](Self::raw) for those.
    pub fn json(&self) -> Value {
        self.data
            .keys()
            .map(|field| (field.clone(), self.get(field)))
            .collect()
    }

    /// The text that `meta.changes` keeps for a field that was nulled.
    pub fn kept_text(&self, field: &str) -> Option<&str> {
        self.meta["changes"]
            .as_array()?
            .iter()
            .find(|change| change["field"] == field)?["value"]
            .as_str()
    }

    /// The fields that `meta.changes` reports as nulled.
    pub fn nulled(&self) -> Vec<&str> {
        let changes = self.meta["changes"].as_array().into_iter().flatten();
        let nulled = changes.filter(|change| change["change"] == "NULLED");
        nulled
            .map(|change| change["field"].as_str().expect("a field name"))
            .collect()
    }
}
