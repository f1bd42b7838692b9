//! Reads the state that Airbyte's database sources, and other Singer taps, have saved.

use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidemark_protocol::cursor::Cursor;
use tidemark_protocol::{Error, Result, dates};

use crate::CursorKind;

/// The type to give for a part of the state that a connector does not use. It has no values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NotUsed {}

impl std::fmt::Display for NotUsed {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {}
    }
}

/// What another tool had read. `O` is a position that only one connector understands.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Inherited<O = NotUsed> {
    /// Every row up to this value of this column.
    Cursor { column: String, value: String },
    /// Every row up to a position that is not a column's value.
    Other(O),
    /// The tool had no position yet, or was in the middle of its first read.
    Nothing {},
}

impl Inherited {
    /// The `state_type` of a state in Airbyte's versions 2 and 3, or in the format before them.
    pub fn airbyte_type(saved: &Value) -> Option<&str> {
        let is_known_version = saved["version"].is_null() || matches!(saved["version"].as_u64(), Some(2 | 3));
        if !is_known_version {
            return None;
        }
        match saved["state_type"].as_str() {
            None if saved["cursor_field"].is_array() => Some("cursor_based"),
            state_type => state_type,
        }
    }
}

impl<O> Inherited<O> {
    /// The cursor in one of Airbyte's states, if there is one.
    pub fn cursor_in(saved: &Value) -> Option<Self> {
        let (column, value) = match saved["cursors"]
            .as_object()
            .and_then(|cursors| cursors.iter().next())
        {
            Some((column, value)) => (column.as_str(), value),
            None => (saved["cursor_field"][0].as_str()?, &saved["cursor"]),
        };
        let value = match value {
            Value::String(text) if !text.is_empty() => text.clone(),
            // A float may have been rounded up, which would skip rows. So the next lower float is used.
            Value::Number(number) if number.is_f64() => number.as_f64()?.next_down().to_string(),
            Value::Number(number) => number.to_string(),
            _ => return None,
        };
        Some(Self::Cursor {
            column: column.to_owned(),
            value,
        })
    }

    /// The saved value, if it belongs to the column `cursor`.
    pub(super) fn value(&self, cursor: Option<&str>, kind: CursorKind) -> Result<Option<Cursor>> {
        let text = match self {
            Self::Cursor { column, value } if Some(column.as_str()) == cursor => value,
            _ => return Ok(None),
        };
        let value = match kind {
            CursorKind::Integer => text.parse().ok().map(Cursor::Integer),
            CursorKind::Decimal => text.parse().ok().map(Cursor::Decimal),
            CursorKind::Text => Some(Cursor::Text(text.clone())),
            _ => dates::parse(text, Utc::now()).ok().map(Cursor::Time),
        };
        if value.is_none() {
            return Err(Error::config(format!(
                "the cursor in the inherited state, `{text}`, does not fit the column. Fix it, or clear the \
                 state to read everything again."
            )));
        }
        Ok(value)
    }
}
