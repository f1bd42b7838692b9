//! Reads the file that is given as `--state`.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::{BufRead, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::Value;

use super::{REMEDY, damaged, is_empty};
use crate::message::{GlobalState, StreamState};
use crate::{ConfiguredCatalog, Error, Result, StreamId, input};

/// Opens a state file, unless the shell has just emptied it.
pub(crate) fn open(path: &Path) -> Result<impl BufRead + use<>> {
    let inode = |path: &Path| {
        std::fs::metadata(path)
            .ok()
            .filter(Metadata::is_file)
            .map(|file| (file.dev(), file.ino()))
    };
    if inode(path).is_some_and(|state| Some(state) == inode(Path::new("/dev/stdout"))) {
        return Err(Error::config(format!(
            "it is also this run's stdout, and `>` empties it. Write to a new file. {REMEDY}"
        )));
    }
    input::open(path)
}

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
        // A run's whole output may have any size, so the limit holds for one document or line.
        let mut file = open(path)?.take(input::LARGE + 1);
        let mut text = String::new();
        while text.trim().is_empty() && file.read_line(&mut text).map_err(input::unreadable)? > 0 {}
        if serde_json::from_str(&text).is_ok_and(|first: Value| is_message(&first)) {
            states.add_output(text.as_bytes().chain(file.into_inner()))?;
        } else {
            input::file_within(path, input::LARGE)?;
            file.read_to_string(&mut text).map_err(input::unreadable)?;
            input::within(text.len() as u64, input::LARGE)?;
            if !text.trim().is_empty() {
                states.add(input::parse(&text).map_err(damaged)?)?;
            }
        }
        Ok(states)
    }

    fn add_output(&mut self, mut output: impl BufRead) -> Result<()> {
        let mut line = Vec::new();
        for number in 1.. {
            line.clear();
            if output
                .by_ref()
                .take(input::LARGE + 1)
                .read_until(b'\n', &mut line)
                .map_err(input::unreadable)?
                == 0
            {
                break;
            }
            input::within(line.len() as u64, input::LARGE)?;
            if line.starts_with(br#"{"type":"RECORD""#) || line.trim_ascii().is_empty() {
                continue;
            }
            match serde_json::from_slice(&line) {
                Ok(message) => self.add(message)?,
                // A run that was killed may have written half of its last line.
                Err(error) if error.is_eof() && !line.ends_with(b"\n") => break,
                Err(error) => return Err(damaged(format!("line {number} is not valid JSON: {error}"))),
            }
        }
        if self.streams.is_empty() {
            log::warn!("The output given as `--state` holds no STATE message, so everything is read.");
        }
        Ok(())
    }

    pub(crate) fn add(&mut self, mut value: Value) -> Result<()> {
        if let Value::Array(items) = value {
            return items.into_iter().try_for_each(|item| self.add(item));
        }
        match value["type"].as_str() {
            _ if is_empty(&value) => Ok(()),
            Some("STATE") if value["state"].is_object() => self.add(value["state"].take()),
            Some("STREAM") => {
                let state: StreamState = serde_path_to_error::deserialize(value["stream"].take())
                    .map_err(|cause| damaged(format!("`stream`: {cause}")))?;
                self.streams.insert(state.stream_descriptor, state.stream_state);
                Ok(())
            }
            Some("GLOBAL") => {
                // PyAirbyte spells the key with an underscore.
                let key = if value["global"].is_null() {
                    "global_"
                } else {
                    "global"
                };
                let state: GlobalState = serde_path_to_error::deserialize(value[key].take())
                    .map_err(|cause| damaged(format!("`global`: {cause}")))?;
                let streams = state
                    .stream_states
                    .into_iter()
                    .map(|state| (state.stream_descriptor, state.stream_state));
                *self = Self {
                    streams: streams.collect(),
                    shared: Some(state.shared_state),
                };
                Ok(())
            }
            Some(kind) if kind != "STATE" && is_message(&value) => Ok(()),
            _ => Err(damaged(
                "it is not a list of objects with `type` STREAM or GLOBAL, nor the output of a run",
            )),
        }
    }

    /// Removes and returns a stream's state.
    pub(crate) fn take(&mut self, id: &StreamId, catalog: &ConfiguredCatalog) -> Option<Value> {
        // Some callers drop the namespace. The name alone is enough when only one stream has it.
        let saved = self.streams.remove(id).or_else(|| {
            let namesakes = || {
                catalog
                    .streams
                    .iter()
                    .filter(|entry| entry.stream.name == id.name)
                    .count()
            };
            let bare = StreamId {
                name: id.name.clone(),
                namespace: None,
            };
            if self.streams.contains_key(&bare) && namesakes() == 1 {
                self.streams.remove(&bare)
            } else {
                None
            }
        });
        saved.filter(|saved| !is_empty(saved))
    }
}

fn is_message(value: &Value) -> bool {
    matches!(
        value["type"].as_str(),
        Some("RECORD" | "STATE" | "LOG" | "TRACE" | "CONTROL")
    )
}
