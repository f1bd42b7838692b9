//! What a feed's stream looks like.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::{Error, FieldType, Result, Stream, StreamId, SyncMode};

/// A stream of JSON items.
pub struct Schema {
    /// The stream's name.
    pub name: &'static str,
    /// The field that identifies a record.
    pub key: &'static str,
    /// The field that holds a record's RFC 3339 time. A stream without one offers only full refresh, and
    /// ignores windows.
    pub cursor: Option<&'static str>,
    /// The fields, grouped by type, with white space between their names. Any of them may be null. No other
    /// field is sent.
    pub fields: &'static [(Kind, &'static str)],
}

/// The type of a field.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Kind {
    /// `true` or `false`.
    Boolean,
    /// A whole number.
    Integer,
    /// Any number.
    Number,
    /// Text.
    Text,
    /// An RFC 3339 time.
    Time,
    /// An object with any fields.
    Object,
    /// A list of anything.
    List,
}

impl Schema {
    /// The schema of a stream in the catalog.
    pub fn find<'a>(all: &[&'a Self], id: &StreamId) -> Result<&'a Self> {
        let found = all.iter().find(|schema| schema.name == id.name).copied();
        found.ok_or_else(|| {
            Error::config(
                "this source has no such stream. Refresh the catalog, or take the stream out of it.",
            )
        })
    }

    /// The answer to [`Source::ignores_window`](crate::Source::ignores_window).
    pub fn ignores_window(all: &[&Self], id: &StreamId) -> bool {
        Self::find(all, id).is_ok_and(|schema| schema.cursor.is_none())
    }

    /// The stream, for `discover`.
    pub fn stream(&self) -> Stream {
        let field = |(kind, name): (Kind, &str)| (name.to_owned(), kind.schema());
        let mut stream = Stream::new(StreamId::bare(self.name), self.each_field().map(field));
        stream.source_defined_primary_key = vec![vec![self.key.to_owned()]];
        if let Some(cursor) = self.cursor {
            stream.supported_sync_modes.push(SyncMode::Incremental);
            stream.source_defined_cursor = true;
            stream.is_resumable = true;
            stream.default_cursor_field.push(cursor.to_owned());
        }
        stream
    }

    pub(super) fn cursor_of(&self, item: &Value) -> Option<DateTime<Utc>> {
        item[self.cursor?].as_str()?.parse().ok()
    }

    /// Fails if the item has a cursor that could not be parsed. Treated as missing, it would sort before
    /// every window and bookmark, and the item would be lost.
    pub(super) fn reject_invalid_cursor(&self, item: &Value) -> Result<()> {
        let Some(field) = self.cursor.filter(|field| !item[field].is_null()) else {
            return Ok(());
        };
        Err(Error::system(format!(
            "An item's `{field}` is {}, which is not an RFC 3339 time",
            item[field]
        )))
    }

    /// Drops the fields that the schema does not list.
    pub(super) fn trim(&self, mut records: Vec<Value>) -> Vec<Value> {
        let names: HashSet<_> = self.each_field().map(|(_, name)| name).collect();
        for fields in records.iter_mut().filter_map(Value::as_object_mut) {
            fields.retain(|name, _| names.contains(name.as_str()));
        }
        records
    }

    fn each_field(&self) -> impl Iterator<Item = (Kind, &'static str)> {
        self.fields
            .iter()
            .flat_map(|(kind, names)| names.split_whitespace().map(|name| (*kind, name)))
    }
}

impl Kind {
    fn schema(self) -> Value {
        let plain = match self {
            Self::Boolean => FieldType::Boolean,
            Self::Integer => FieldType::Integer,
            Self::Number => FieldType::Number,
            Self::Text => FieldType::String,
            Self::Time => FieldType::TimestampWithZone,
            Self::Object => return json!({"type": ["object", "null"]}),
            Self::List => return json!({"type": ["array", "null"]}),
        };
        plain.schema(true)
    }
}
