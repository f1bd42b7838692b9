//! Singer's state: one document for all streams.
//!
//! Each position is saved as a string. Meltano may merge two states key by key, and merging two objects could
//! produce a position that never existed. A change log's position shares one string with those of its
//! streams, since they are only valid together.
//!
//! A STATE message may be printed later than its checkpoint, but never earlier.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use chrono::Utc;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::versions::{self, Versions};
use super::{Selection, foreign};
use crate::message::StateMessage;
use crate::state::{SavedStates, damaged, for_each_document, in_file};
use crate::{Result, StreamId, SyncMode, input, json};

const POSITION: &str = "tidemark";
const LOG_POSITION: &str = "tidemark_log";

/// The least time between two STATE messages. Each repeats all streams, so one for every checkpoint could be
/// more output than the records.
const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Bookmarks {
    /// The bookmark of each stream, including streams that this run does not read.
    saved: Map<String, Value>,
    /// The GLOBAL state of a change log, as text.
    log: Option<String>,
    pub(super) versions: Versions,
    /// The `tap_stream_id` of each selected stream.
    ids: HashMap<StreamId, String>,
    printed_at: Option<Instant>,
    is_unprinted: bool,
}

impl Bookmarks {
    /// Loads the state file. Also returns the selected streams' states in the form that `read` takes.
    pub(crate) fn load(path: Option<&Path>, selection: &mut Selection) -> Result<(Self, SavedStates)> {
        let ids = selection
            .0
            .iter()
            .map(|stream| (stream.configured.stream.id(), stream.id.clone()))
            .collect();
        let mut bookmarks = Self {
            saved: Map::new(),
            log: None,
            versions: Versions::new(),
            ids,
            printed_at: None,
            is_unprinted: false,
        };
        let states = match path {
            Some(path) => bookmarks
                .restore(path, selection)
                .map_err(|error| in_file(error, path))?,
            None => SavedStates::default(),
        };
        versions::advance(&mut bookmarks.versions, selection, Utc::now().timestamp_millis())?;
        Ok((bookmarks, states))
    }

    fn restore(&mut self, path: &Path, selection: &mut Selection) -> Result<SavedStates> {
        let mut document = last_state(path)?;
        let mut states = SavedStates::default();
        match document.get_mut("bookmarks").map(Value::take) {
            Some(Value::Object(saved)) => self.saved = saved,
            None if crate::state::is_empty(&document) || document.get("currently_syncing").is_some() => {}
            _ => return Err(damaged("it is not an object with `bookmarks`")),
        }
        if let Some(saved) = document.get(versions::STATE_KEY) {
            self.versions = Versions::deserialize(saved)
                .map_err(|_| damaged(format!("`{}` is not an object of integers", versions::STATE_KEY)))?;
        }
        if let Some(log) = document.get(LOG_POSITION) {
            let global = serde_path_to_error::deserialize(position_in(log)?).map_err(damaged)?;
            states.apply(StateMessage::Global { global });
            self.log = log.as_str().map(str::to_owned);
        }
        for stream in &mut selection.0 {
            let id = stream.configured.stream.id();
            if stream.configured.is_compared() && self.was_full_table(&stream.id) {
                stream.stay_full_table();
            }
            if stream.configured.sync_mode == SyncMode::FullRefresh {
                // A target may empty its table when a run starts, so a full read is never resumed.
                states.streams.remove(&id);
            } else if self.log.is_none()
                && let Some(bookmark) = self.saved.get(&stream.id)
            {
                let state = match bookmark.get(POSITION) {
                    Some(text) => position_in(text),
                    None => foreign::translate(bookmark, stream),
                };
                let state = state.map_err(|error| error.context(format!("Stream {}", stream.id)))?;
                states.streams.insert(id, state);
            }
        }
        Ok(states)
    }

    /// Whether a stream's last run read it whole.
    fn was_full_table(&self, id: &str) -> bool {
        let Some(bookmark) = self.saved.get(id) else {
            return self.versions.contains_key(id);
        };
        let progress = &position_in(&bookmark[POSITION]).unwrap_or_default()["progress"];
        progress
            .get("finished")
            .or(progress.get("full_refresh"))
            .is_some()
    }

    /// Records a checkpoint, and returns a STATE message if one is due.
    pub(crate) fn record_checkpoint(&mut self, state: &StateMessage) -> Option<Vec<u8>> {
        match state {
            StateMessage::Stream { stream } => {
                let position = stream.stream_state.as_ref()?;
                let bookmark = json!({POSITION: position.to_string(), "summary": position["summary"]});
                self.saved
                    .insert(self.ids.get(&stream.stream_descriptor)?.clone(), bookmark);
            }
            StateMessage::Global { global } => {
                self.log = Some(self.with_unread_streams(json!(global)).to_string());
                self.saved.clear();
            }
        }
        self.is_unprinted = true;
        if self.printed_at.is_none_or(|time| time.elapsed() >= INTERVAL) {
            self.take_unprinted()
        } else {
            None
        }
    }

    /// Adds the saved states of streams that this run does not read. If the log moves on without such a
    /// stream, its old state later tells the source that it has missed changes.
    fn with_unread_streams(&self, mut global: Value) -> Value {
        let earlier: Value = self
            .log
            .as_deref()
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        if let Some(states) = global["stream_states"].as_array_mut() {
            let read: HashSet<_> = states
                .iter()
                .map(|state| state["stream_descriptor"].clone())
                .collect();
            let earlier = json::items(&earlier["stream_states"]);
            states.extend(
                earlier
                    .filter(|state| !read.contains(&state["stream_descriptor"]))
                    .cloned(),
            );
        }
        global
    }

    /// A STATE message for the latest checkpoint, unless it was already printed.
    pub(crate) fn take_unprinted(&mut self) -> Option<Vec<u8>> {
        if !self.is_unprinted {
            return None;
        }
        self.is_unprinted = false;
        self.printed_at = Some(Instant::now());
        let mut message = json!({"type": "STATE", "value": {"bookmarks": self.saved}});
        if let Some(log) = &self.log {
            message["value"][LOG_POSITION] = log.as_str().into();
        }
        if !self.versions.is_empty() {
            message["value"][versions::STATE_KEY] = json!(self.versions);
        }
        Some(format!("{message}\n").into_bytes())
    }
}

/// The last state in a file, which may hold a bare state, Meltano's wrapper around one, or the whole output
/// of a tap or a target.
fn last_state(path: &Path) -> Result<Value> {
    let mut last = None;
    for_each_document(path, |json| {
        let mut document: Value = input::parse(json).map_err(damaged)?;
        match document["type"].as_str().map(str::to_uppercase).as_deref() {
            Some("SCHEMA" | "RECORD" | "ACTIVATE_VERSION" | "BATCH") => {}
            Some("STATE") if document["value"].is_object() => last = Some(document["value"].take()),
            _ if document.get("singer_state").is_some() => last = Some(document["singer_state"].take()),
            _ => last = Some(document),
        }
        Ok(())
    })?;
    if last.is_none() {
        log::warn!(
            "The file given as `--state` holds no state, so everything is read. `>` may have emptied it."
        );
    }
    Ok(last.unwrap_or_default())
}

fn position_in(text: &Value) -> Result<Value> {
    input::parse(text.as_str().ok_or_else(|| damaged("a position is not text"))?).map_err(damaged)
}
