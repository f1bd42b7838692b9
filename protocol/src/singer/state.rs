//! Singer's state: one document for all streams.
//!
//! Each position is saved as text. Meltano may merge two states key by key, which would make a position that never
//! was out of their objects. A change log's position shares one text with its streams', since they hold only together.
//! A STATE may be printed later than its checkpoint, never earlier.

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
use crate::{Result, StreamId, SyncMode, input};

const POSITION: &str = "tidemark";
const LOG_POSITION: &str = "tidemark_log";

/// Every STATE repeats all streams, so one for each checkpoint could outweigh the records.
const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Bookmarks {
    /// Also those of streams that this run does not read.
    saved: Map<String, Value>,
    log: Option<String>,
    pub(super) versions: Versions,
    ids: HashMap<StreamId, String>,
    printed_at: Option<Instant>,
    is_unprinted: bool,
}

impl Bookmarks {
    /// Also gives the selected streams' states, as `read` takes them.
    pub(crate) fn load(path: Option<&Path>, selection: &Selection) -> Result<(Self, SavedStates)> {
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
        let states = path.map(|path| {
            bookmarks
                .restore(path, selection)
                .map_err(|error| in_file(error, path))
        });
        let states = states.transpose()?.unwrap_or_default();
        versions::advance(&mut bookmarks.versions, selection, Utc::now().timestamp_millis())?;
        Ok((bookmarks, states))
    }

    fn restore(&mut self, path: &Path, selection: &Selection) -> Result<SavedStates> {
        let (mut document, mut states) = (last_state(path)?, SavedStates::default());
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
        for stream in &selection.0 {
            let id = stream.configured.stream.id();
            match self.saved.get(&stream.id) {
                // A target may empty its table when a run starts, so a full read never goes on from the middle.
                _ if stream.configured.sync_mode == SyncMode::FullRefresh => drop(states.streams.remove(&id)),
                Some(bookmark) if self.log.is_none() => {
                    let state = bookmark
                        .get(POSITION)
                        .map_or_else(|| foreign::translate(bookmark, stream), position_in);
                    states.streams.insert(
                        id,
                        state.map_err(|error| error.context(format!("Stream {}", stream.id)))?,
                    );
                }
                _ => {}
            }
        }
        Ok(states)
    }

    /// Takes in a checkpoint, and gives a STATE message if one is due.
    pub(crate) fn note(&mut self, state: &StateMessage) -> Option<Vec<u8>> {
        match state {
            StateMessage::Stream { stream } => {
                let position = stream.stream_state.as_ref()?;
                let bookmark = json!({POSITION: position.to_string(), "summary": position["summary"]});
                self.saved
                    .insert(self.ids.get(&stream.stream_descriptor)?.clone(), bookmark);
            }
            StateMessage::Global { global } => {
                (self.saved, self.log) = (
                    Map::new(),
                    Some(self.with_unread_streams(json!(global)).to_string()),
                )
            }
        }
        self.is_unprinted = true;
        if self.printed_at.is_none_or(|time| time.elapsed() >= INTERVAL) {
            self.unprinted()
        } else {
            None
        }
    }

    /// A stream that this run does not read keeps its own state. If the log moves on without it, the source
    /// then knows that it has missed changes.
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
            let earlier = earlier["stream_states"].as_array().into_iter().flatten();
            states.extend(
                earlier
                    .filter(|state| !read.contains(&state["stream_descriptor"]))
                    .cloned(),
            );
        }
        global
    }

    /// A STATE message, unless it would repeat the last.
    pub(crate) fn unprinted(&mut self) -> Option<Vec<u8>> {
        std::mem::take(&mut self.is_unprinted).then(|| {
            self.printed_at = Some(Instant::now());
            let mut message = json!({"type": "STATE", "value": {"bookmarks": self.saved}});
            self.log
                .iter()
                .for_each(|log| message["value"][LOG_POSITION] = log.as_str().into());
            if !self.versions.is_empty() {
                message["value"][versions::STATE_KEY] = json!(self.versions);
            }
            format!("{message}\n").into_bytes()
        })
    }
}

/// A file may hold a state, Meltano's wrapper of one, or all that a tap or a target printed.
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
