//! Takes over from the state of Airbyte's SQL sources.
//!
//! Only what lies strictly below Airbyte's bookmark counts as delivered, so the rows at it are sent once more.

use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidemark_protocol::cursor::{Bookmark, Cursor};
use tidemark_protocol::{Error, Result, StreamId, dates};

use super::mark::Probe;
use crate::CursorKind;

/// What Airbyte's connector had read.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Inherited {
    /// Every row up to this value of this column.
    Cursor { column: String, value: String },
    /// A position that only one connector understands.
    Other(Value),
    /// It had no position yet, or was in the middle of its first read.
    Nothing {},
}

impl Inherited {
    /// The `state_type` of a state in Airbyte's versions 2 and 3, or in the shape before them.
    pub fn airbyte_type(saved: &Value) -> Option<&str> {
        let is_known_version = saved["version"].is_null() || matches!(saved["version"].as_u64(), Some(2 | 3));
        let kind = saved["state_type"]
            .as_str()
            .or(saved["cursor_field"].is_array().then_some("cursor_based"));
        kind.filter(|_| is_known_version)
    }

    /// The cursor in such a state, if it has one.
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
            // A fraction may have been rounded up on its way here.
            Value::Number(number) if number.is_f64() => number.as_f64()?.next_down().to_string(),
            Value::Number(number) => number.to_string(),
            _ => return None,
        };
        Some(Self::Cursor {
            column: column.to_owned(),
            value,
        })
    }

    /// An empty bookmark, with a warning that says why.
    pub fn start_again(stream: &StreamId) -> Bookmark {
        log::warn!(
            "Stream {stream} starts again from the beginning, because the inherited state holds no finished read by this cursor."
        );
        Bookmark::default()
    }

    /// The saved value, if it is one of this cursor. `cursor` names the stream's cursor, if that is a plain column.
    pub fn value(&self, cursor: Option<&str>, kind: CursorKind) -> Result<Option<Cursor>> {
        let value = match self {
            Self::Cursor { column, value } if Some(column.as_str()) == cursor => value,
            _ => return Ok(None),
        };
        let saved = match kind {
            CursorKind::Integer => value.parse().ok().map(Cursor::Integer),
            CursorKind::Decimal => value.parse().ok().map(Cursor::Decimal),
            CursorKind::Text => Some(Cursor::Text(value.clone())),
            _ => dates::parse(value, Utc::now()).ok().map(Cursor::Time),
        };
        saved.map(Some).ok_or_else(|| {
            Error::config(format!(
                "the cursor in the inherited state, `{value}`, does not fit the column. Mend it, or clear the state to read everything again."
            ))
        })
    }

    pub(super) fn bookmark(
        &self,
        stream: &StreamId,
        cursor: Option<&str>,
        kind: CursorKind,
        probe: &Probe,
    ) -> Result<Bookmark> {
        let Some(saved) = self.value(cursor, kind)? else {
            return Ok(Self::start_again(stream));
        };
        if kind.is_time() && Some(&saved) > probe.now.as_ref() {
            log::warn!(
                "Stream {stream} starts again from the beginning, because the inherited bookmark, {saved}, is in the \
                 future. The connector that saved it has skipped every row since it first read one with that date."
            );
            return Ok(Bookmark::default());
        }
        Ok(Some(saved)
            .min(probe.highest.clone())
            .map(Bookmark::below)
            .unwrap_or_default())
    }
}
