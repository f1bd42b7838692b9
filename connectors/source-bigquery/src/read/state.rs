//! A stream's saved state.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidemark_table::cursor::Inherited;

use super::cursor_state::BigQueryCursorState;
use super::full_refresh::UnfinishedRefresh;

/// How far a stream has been read.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StreamState {
    #[serde(rename = "scan")]
    FullRefresh(Box<UnfinishedRefresh>),
    Cursor(Box<BigQueryCursorState>),
    /// The progress that Airbyte's own connector saved.
    Inherited(Inherited),
}

impl From<BigQueryCursorState> for StreamState {
    fn from(state: BigQueryCursorState) -> Self {
        Self::Cursor(Box::new(state))
    }
}

impl StreamState {
    pub(crate) fn summary(&self) -> String {
        match self {
            Self::FullRefresh(_) => "in the middle of a full refresh".to_owned(),
            Self::Cursor(state) => state.summary(),
            Self::Inherited(_) => "as Airbyte left it".to_owned(),
        }
    }

    /// Adopts state that Airbyte's connector saved, or returns `None` if the state is not in its format.
    ///
    /// Version 0.4 saves `cursor_field`. Version 1.0 saves `cursors`, plus a key or a session while the first
    /// read is unfinished. The cursor of an unfinished read is ignored, because rows below it may be
    /// undelivered.
    pub(crate) fn from_airbyte(saved: &Value) -> Option<Self> {
        let progress = [&saved["primary_key"], &saved["bigquery_read_session"]].map(Value::as_object);
        let is_from_airbyte = saved["cursor_field"].is_array()
            || saved["cursors"].is_object()
            || progress.iter().any(Option::is_some);
        if !is_from_airbyte {
            return None;
        }
        let is_finished = progress.iter().flatten().all(|fields| fields.is_empty());
        match Inherited::cursor_in(saved) {
            Some(cursor) if is_finished => Some(Self::Inherited(cursor)),
            _ => Some(Self::Inherited(Inherited::Nothing {})),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_interrupted_full_refresh_keeps_its_saved_names() {
        let saved = json!({"scan": {
            "request": {"columns": "0f", "filter": null, "window_column": null, "dates": [null, null]},
            "remainder": {
                "result": null,
                "route": {"session": {"schema": "{}"}},
                "lanes": [["streams/0", 30]],
                "count": {"taken": 30, "total": 50},
            },
            "version": "1 2 3",
        }});
        assert_eq!(json!(StreamState::deserialize(&saved).unwrap()), saved);
    }

    #[test]
    fn an_unfinished_first_read_of_airbyte_gives_no_cursor() {
        let has_cursor = |saved| {
            let state = StreamState::from_airbyte(&saved)?;
            Some(!matches!(state, StreamState::Inherited(Inherited::Nothing {})))
        };
        assert_eq!(
            has_cursor(json!({"cursors": {"id": 5}, "primary_key": {}})),
            Some(true)
        );
        assert_eq!(
            has_cursor(json!({"cursors": {"id": 5}, "primary_key": {"id": 3}})),
            Some(false)
        );
        assert_eq!(has_cursor(json!({"other": 1})), None);
    }
}
