//! Reads the files that `state import` takes.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;
use tidemark_protocol::message::{StateMessage, StreamState};
use tidemark_protocol::state_documents::{for_each_document, states_in};
use tidemark_protocol::{Error, Result, StreamId, input};

use super::{SourceState, StreamHistory};

#[derive(Default)]
pub(crate) struct Imported {
    pub(crate) state: SourceState,
    /// The streams' modes and cursors, if the file is what `state show --json` prints.
    pub(crate) streams: Vec<StreamHistory>,
    /// Likewise, the checkpoint's id and its unfinished rebuilds.
    pub(crate) id: Option<String>,
    pub(crate) rebuilds: BTreeSet<StreamId>,
    has_state: bool,
}

/// The keys that tell the two kinds of document that only the runner reads.
#[derive(Default, Deserialize)]
struct Document<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    /// With `streams`, what `state show --json` prints.
    #[serde(borrow)]
    state: Option<&'a RawValue>,
    #[serde(borrow)]
    streams: Option<&'a RawValue>,
    /// The reply of Airbyte's state API.
    #[serde(rename = "streamState", borrow)]
    api_states: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ApiState {
    stream_descriptor: StreamId,
    stream_state: Option<Box<RawValue>>,
}

/// Takes a list of states, a run's output, what `state show --json` prints, or the reply of Airbyte's state
/// API.
pub(crate) fn read(path: &Path) -> Result<Imported> {
    let mut imported = Imported::default();
    for_each_document(path, |json| imported.add(json).map_err(|cause| unusable(&cause)))?;
    if !imported.has_state {
        return Err(unusable("it holds no state"));
    }
    Ok(imported)
}

fn unusable(cause: &str) -> Error {
    Error::config(format!(
        "{cause}. Give a list of Airbyte states, a run's output, or what `state show --json` prints."
    ))
}

impl Imported {
    fn add(&mut self, json: &str) -> Result<(), String> {
        // serde would also fill a struct from a list.
        let document = if json.starts_with('{') {
            serde_json::from_str(json).map_err(|cause| cause.to_string())?
        } else {
            Document::default()
        };
        let messages = match document {
            Document {
                kind: None,
                api_states: Some(states),
                ..
            } => {
                let states: Vec<ApiState> = input::parse(states.get())?;
                states.into_iter().map(ApiState::into_message).collect()
            }
            Document {
                kind: None,
                state: Some(state),
                streams,
                ..
            } => return self.add_checkpoint(json, state, streams),
            _ => states_in(json).map_err(|cause| cause.to_string())?,
        };
        for message in messages {
            self.state.apply(message);
            self.has_state = true;
        }
        Ok(())
    }

    fn add_checkpoint(
        &mut self,
        json: &str,
        state: &RawValue,
        streams: Option<&RawValue>,
    ) -> Result<(), String> {
        #[derive(Deserialize)]
        struct ForSinks {
            id: Option<String>,
            #[serde(default)]
            rebuilds: BTreeSet<StreamId>,
        }
        ForSinks {
            id: self.id,
            rebuilds: self.rebuilds,
        } = input::parse(json)?;
        self.state = input::parse(state.get())?;
        self.has_state = self.state.positions().next().is_some() || self.state.is_global();
        if let Some(streams) = streams {
            self.streams = input::parse(streams.get())?;
        }
        // By importing, the user vouches that the sinks hold what the state covers.
        for stream in &mut self.streams {
            stream.sinks = None;
        }
        Ok(())
    }
}

impl ApiState {
    fn into_message(self) -> StateMessage<Box<RawValue>> {
        let stream = StreamState {
            stream_descriptor: self.stream_descriptor,
            stream_state: self.stream_state,
        };
        StateMessage::Stream { stream }
    }
}
