//! Takes over the bookmark of another tap.
//!
//! Only a value of the stream's own cursor is kept. A bookmark with any unknown key is refused, since that
//! key may say that rows below the value are yet to be sent.

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::selection::SelectedStream;
use crate::state::damaged;
use crate::{Error, Result, dates};

/// The keys that other taps are known to save in a bookmark.
const KNOWN_KEYS: [&str; 8] = [
    "replication_key",
    "replication_key_value",
    "progress_markers",
    "replication_key_signpost",
    "starting_replication_value",
    "last_replication_method",
    "version",
    "xmin",
];

/// Rewrites another tap's bookmark in the form that [`Source::adopt_state`](crate::Source::adopt_state)
/// takes. Returns null if it holds no usable value.
pub(super) fn translate(bookmark: &Value, stream: &SelectedStream) -> Result<Value> {
    let fields = bookmark
        .as_object()
        .ok_or_else(|| damaged("its bookmark is not an object"))?;
    if let Some(key) = fields.keys().find(|key| !KNOWN_KEYS.contains(&key.as_str())) {
        return Err(Error::config(format!(
            "the bookmark has `{key}`, which only the tap that saved it understands. Remove the bookmark, and set \
             `start_date` to the time that it had reached."
        )));
    }
    let cursor = match bookmark["replication_key"].as_str() {
        // A stream that has a bookmark keeps its cursor, although discovery picks none.
        Some(name) if stream.configured.is_compared() && stream.fields.contains_key(name) => {
            vec![name.to_owned()]
        }
        _ => stream.configured.cursor_field.clone(),
    };
    let value = &bookmark["replication_key_value"];
    if value.is_null()
        || cursor
            .first()
            .is_none_or(|cursor| bookmark["replication_key"] != *cursor)
    {
        log::warn!(
            "Stream {} starts from the beginning, because its bookmark holds no value of its cursor.",
            stream.id
        );
        return Ok(Value::Null);
    }
    Ok(json!({"singer": true, "cursor_field": cursor, "cursor": value}))
}

/// Whether a stream's state was made from another tap's bookmark.
pub(crate) fn is_foreign(state: &Value) -> bool {
    state["singer"] == true
}

/// The cursor value of such a state, if it is a time.
pub(crate) fn foreign_time(state: &Value) -> Option<DateTime<Utc>> {
    dates::parse(state["cursor"].as_str()?, Utc::now()).ok()
}
