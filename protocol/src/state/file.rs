//! Reads the file that is given as `--state`.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;

use super::{FileKind, damaged, for_each_document, is_empty, states_in};
use crate::message::{InvalidState, StateMessage};
use crate::{Error, Result, StreamId};

/// The latest state of each stream in a state file.
#[derive(Default)]
pub(crate) struct SavedStates {
    pub(crate) streams: HashMap<StreamId, Value>,
    /// Set if the state is GLOBAL.
    pub(crate) shared: Option<Value>,
}

impl SavedStates {
    /// Reads a state file, or the whole output of an earlier run.
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let mut states = Self::default();
        let kind = for_each_document(path, |json| states.add(json))?;
        if kind == FileKind::Output && states.streams.is_empty() {
            log::warn!("The output given as `--state` holds no STATE message, so everything is read.");
        }
        Ok(states)
    }

    /// Applies the states in one JSON value.
    pub(crate) fn add(&mut self, json: &str) -> Result<()> {
        for state in states_in(json).map_err(refusal)? {
            self.apply(state);
        }
        Ok(())
    }

    pub(crate) fn apply(&mut self, state: StateMessage) {
        let streams = match state {
            StateMessage::Stream { stream } => vec![stream],
            StateMessage::Global { global } => {
                self.streams.clear();
                self.shared = Some(global.shared_state.unwrap_or_default());
                global.stream_states
            }
        };
        for stream in streams {
            self.streams
                .insert(stream.stream_descriptor, stream.stream_state.unwrap_or_default());
        }
    }

    /// Removes and returns a stream's state.
    pub(crate) fn take(&mut self, id: &StreamId, selected: &[StreamId]) -> Option<Value> {
        let mut saved = self.streams.remove(id);
        // Some callers drop the namespace. The name alone is enough when only one stream has it.
        if saved.is_none() {
            let bare = StreamId::bare(&id.name);
            let namesakes = selected.iter().filter(|other| other.name == id.name);
            if self.streams.contains_key(&bare) && namesakes.count() == 1 {
                saved = self.streams.remove(&bare);
            }
        }
        saved.filter(|saved| !is_empty(saved))
    }
}

fn refusal(problem: InvalidState) -> Error {
    match problem {
        InvalidState::Legacy => {
            Error::config(format!("{problem}. Clear the state to read everything again."))
        }
        InvalidState::Malformed(_) => damaged(problem),
    }
}
