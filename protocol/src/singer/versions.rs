//! The versions by which a target removes the rows that a FULL_TABLE stream no longer has.
//!
//! Each record of a full read carries the run's version, and ACTIVATE_VERSION tells the target to delete all
//! other rows. That message is sent only after a complete read with no date window. Otherwise the target
//! would delete rows that the read did not reach.

use std::collections::{BTreeMap, HashMap};

use serde_json::json;

use super::selection::{SelectedStream, Selection};
use crate::message::{Event, Message, Status};
use crate::{Error, Result, StreamId};

/// The state's key for the latest version of each stream.
pub(super) const STATE_KEY: &str = "tidemark_versions";

/// Keyed by `tap_stream_id`.
pub(super) type Versions = BTreeMap<String, i64>;

/// Gives a new version to each stream that replaces its table. `now` is in milliseconds since 1970.
pub(super) fn advance(versions: &mut Versions, selection: &Selection, now: i64) -> Result<()> {
    for stream in &selection.0 {
        let previous = versions.get(&stream.id);
        if stream.replaces_table() {
            // A target deletes only lower versions, so a clock that was set back must not lower this one.
            let version = previous.map_or(now, |previous| now.max(previous.saturating_add(1)));
            versions.insert(stream.id.clone(), version);
        } else if previous.is_some() {
            refuse_switch(stream)?;
        }
    }
    Ok(())
}

/// Fails if the rows of an earlier full read would leave the table wrong under the stream's new method.
fn refuse_switch(stream: &SelectedStream) -> Result<()> {
    let harm = if stream.configured.primary_key.is_empty() {
        "it has no key, so its rows would be added a second time"
    } else if stream.follows_log {
        "the log cannot report the rows that were deleted since"
    } else {
        return Ok(());
    };
    Err(Error::config(format!(
        "Stream {} was read whole as FULL_TABLE, and {harm}. Empty its table in the target, and remove the stream \
         from `{STATE_KEY}` in the state.",
        stream.id
    )))
}

/// The ACTIVATE_VERSION messages that wait for their streams to complete.
pub(crate) struct Activations(HashMap<StreamId, Vec<u8>>);

impl Activations {
    pub(super) fn new(selection: &Selection, versions: &Versions) -> Self {
        let mut lines = HashMap::new();
        for stream in &selection.0 {
            if let Some(version) = stream.version(versions) {
                let message = json!({"type": "ACTIVATE_VERSION", "stream": stream.name, "version": version});
                lines.insert(stream.configured.stream.id(), format!("{message}\n").into_bytes());
            }
        }
        Self(lines)
    }

    /// The ACTIVATE_VERSION line to print, if `message` reports that a versioned stream is complete.
    pub(crate) fn due(&mut self, message: &Message) -> Option<Vec<u8>> {
        let Message::Trace { trace } = message else {
            return None;
        };
        match &trace.event {
            Event::StreamStatus { stream_status } if stream_status.status == Status::Complete => {
                self.0.remove(&stream_status.stream_descriptor)
            }
            _ => None,
        }
    }
}
