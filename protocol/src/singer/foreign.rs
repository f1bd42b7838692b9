//! Takes over the bookmark of another tap.
//!
//! Only a value of the stream's own cursor is kept. A bookmark with any unknown key is refused, since that key may
//! say that rows below the value are yet to be sent.

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::selection::Selected;
use crate::state::damaged;
use crate::{Error, Result, dates};

/// What other taps save beside a cursor, or with none while their first read is unfinished.
const NOTES: [&str; 8] = [
    "replication_key",
    "replication_key_value",
    "progress_markers",
    "replication_key_signpost",
    "starting_replication_value",
    "last_replication_method",
    "version",
    "xmin",
];

/// Another tap's bookmark, in the shape that connectors take over from Airbyte. It is null if nothing can be kept.
pub(super) fn translate(bookmark: &Value, stream: &Selected) -> Result<Value> {
    let notes = bookmark
        .as_object()
        .ok_or_else(|| damaged("its bookmark is not an object"))?;
    if let Some(key) = notes.keys().find(|key| !NOTES.contains(&key.as_str())) {
        return Err(Error::config(format!(
            "the bookmark has `{key}`, which only the tap that saved it understands. Remove the bookmark, and set \
             `start_date` to the time that it had reached."
        )));
    }
    let (cursor, value) = (
        &stream.configured.cursor_field,
        &bookmark["replication_key_value"],
    );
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

/// The time in such a state.
pub(crate) fn foreign_time(state: &Value) -> Option<DateTime<Utc>> {
    dates::parse(state["cursor"].as_str()?, Utc::now()).ok()
}
