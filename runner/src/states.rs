//! A source's state. Only its envelope is understood: what is inside is kept as the source wrote it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidemark_protocol::{StreamId, assets};

use crate::envelope;
use crate::selection::Selection;

/// What a STATE message holds.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct State {
    #[serde(rename = "type", default)]
    kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<StreamState>,
    #[serde(alias = "global_", skip_serializing_if = "Option::is_none")]
    global: Option<GlobalState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Box<RawValue>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Kind {
    Stream,
    Global,
    Legacy,
}

#[derive(Clone, Serialize, Deserialize)]
struct StreamState {
    stream_descriptor: StreamId,
    stream_state: Option<Box<RawValue>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct GlobalState {
    shared_state: Option<Box<RawValue>>,
    #[serde(default)]
    stream_states: Vec<StreamState>,
}

impl State {
    /// Fails for an object that lacks what its type calls for.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        serde_json::from_str::<Self>(text)
            .map_err(|cause| cause.to_string())?
            .checked()
    }

    fn checked(mut self) -> Result<Self, String> {
        let kind = *self.kind.get_or_insert(Kind::Legacy);
        // Older sources repeat the state of every stream in `data`.
        self.data.take_if(|_| kind != Kind::Legacy);
        self.stream.take_if(|_| kind != Kind::Stream);
        self.global.take_if(|_| kind != Kind::Global);
        let is_whole = self.stream.is_some() || self.global.is_some() || self.data.is_some();
        if is_whole {
            Ok(self)
        } else {
            Err("a state lacks its `stream`, `global` or `data`".to_owned())
        }
    }

    /// The stream that it is about, unless it is about all.
    pub(crate) fn stream(&self) -> Option<&StreamId> {
        self.stream.as_ref().map(|state| &state.stream_descriptor)
    }
}

/// The latest state of every stream. It is saved as the list that Airbyte hands to a source.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "Vec<State>", try_from = "Vec<State>")]
pub(crate) struct States {
    streams: BTreeMap<StreamId, Box<RawValue>>,
    /// The part that all streams share, if the source's state is GLOBAL or LEGACY.
    shared: Option<(Kind, Option<Box<RawValue>>)>,
}

impl States {
    pub(crate) fn apply(&mut self, state: State) {
        let kind = state.kind.unwrap_or(Kind::Legacy);
        if kind != self.shared.as_ref().map_or(Kind::Stream, |(kind, _)| *kind) {
            *self = Self::default();
        }
        let (shared, streams) = match (state.stream, state.global) {
            (Some(stream), _) => (None, vec![stream]),
            (_, Some(global)) => (Some((kind, global.shared_state)), global.stream_states),
            _ => (Some((kind, state.data)), Vec::new()),
        };
        // A shared position has moved past any stream that it leaves out. Tidemark's sources notice that from the
        // stream's state when it returns, and fail it. Others would go on as if nothing was missed, and so must start again.
        if shared.is_some() {
            streams
                .iter()
                .for_each(|state| drop(self.streams.remove(&state.stream_descriptor)));
            self.streams.retain(|_, position| envelope::is_ours(position));
        }
        self.shared = shared;
        for StreamState {
            stream_descriptor,
            stream_state,
        } in streams
        {
            match stream_state {
                Some(position) => self.streams.insert(stream_descriptor, position),
                None => self.streams.remove(&stream_descriptor),
            };
        }
    }

    /// Forgets the streams that meet a test.
    pub(crate) fn forget(&mut self, is_forgotten: impl Fn(&StreamId) -> bool) {
        self.streams.retain(|id, _| !is_forgotten(id));
    }

    /// Makes the next read send these streams from their start. `_assets` still finds what was deleted.
    pub(crate) fn restart(&mut self, selection: &Selection) {
        for stream in &selection.streams {
            let position = self.streams.remove(&stream.id);
            if stream.id == assets::stream_id()
                && let Some(resend) = position.and_then(|position| envelope::resending_assets(&position))
            {
                self.streams.insert(stream.id.clone(), resend);
            }
        }
        if !self.is_global() {
            self.shared = None;
        }
    }

    /// Forgets the shared part, unless a stream still has a position.
    pub(crate) fn forget_lone_shared(&mut self) {
        if self.streams.is_empty() {
            self.shared = None;
        }
    }

    /// Whether a read of this stream may skip records: it has a position, or there is one for all streams.
    pub(crate) fn may_cover(&self, id: &StreamId) -> bool {
        self.streams.contains_key(id) || !self.is_per_stream()
    }

    /// Whether the streams share a position in a log.
    pub(crate) fn is_global(&self) -> bool {
        matches!(self.shared, Some((Kind::Global, _)))
    }

    /// Whether streams can be read one without the other, and not lose their place.
    pub(crate) fn is_per_stream(&self) -> bool {
        self.shared.is_none()
    }

    /// Each stream's position, after the shared one if there is any.
    pub(crate) fn positions(&self) -> impl Iterator<Item = (Option<&StreamId>, &RawValue)> {
        let shared = self
            .shared
            .iter()
            .filter_map(|(_, position)| Some((None, &**position.as_ref()?)));
        shared.chain(self.streams.iter().map(|(id, position)| (Some(id), &**position)))
    }

    /// The content of `--state` for a read of the selected streams, unless they have none.
    pub(crate) fn file_for(&self, selection: &Selection) -> Option<String> {
        if let Some((Kind::Legacy, data)) = &self.shared {
            return data.as_ref().map(ToString::to_string);
        }
        let selected = selection
            .streams
            .iter()
            .filter_map(|stream| Some((stream.id.clone(), self.streams.get(&stream.id)?.clone())));
        let states = Vec::from(Self {
            streams: selected.collect(),
            shared: self.shared.clone(),
        });
        serde_json::to_string(&states).ok().filter(|_| !states.is_empty())
    }
}

impl From<States> for Vec<State> {
    fn from(States { streams, shared }: States) -> Self {
        let empty = |kind| State {
            kind: Some(kind),
            stream: None,
            global: None,
            data: None,
        };
        let streams = streams
            .into_iter()
            .map(|(stream_descriptor, position)| StreamState {
                stream_descriptor,
                stream_state: Some(position),
            });
        match shared {
            None => streams
                .map(|stream| State {
                    stream: Some(stream),
                    ..empty(Kind::Stream)
                })
                .collect(),
            Some((Kind::Legacy, data)) => vec![State {
                data,
                ..empty(Kind::Legacy)
            }],
            Some((kind, shared_state)) => vec![State {
                global: Some(GlobalState {
                    shared_state,
                    stream_states: streams.collect(),
                }),
                ..empty(kind)
            }],
        }
    }
}

impl TryFrom<Vec<State>> for States {
    type Error = String;

    fn try_from(list: Vec<State>) -> Result<Self, String> {
        let mut states = Self::default();
        for state in list {
            states.apply(state.checked()?);
        }
        Ok(states)
    }
}
