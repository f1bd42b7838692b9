//! The latest positions of a source. The runner keeps each as the text that the source wrote.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use tidemark_protocol::StreamId;
use tidemark_protocol::message::{GlobalState, InvalidState, StateMessage, StreamState};

use super::envelope;

/// A STATE message whose positions keep every digit.
pub(crate) type RawState = StateMessage<Box<RawValue>>;

/// The latest state of every stream. It is saved as the list that Airbyte hands to a source.
#[derive(Clone, Default)]
pub(crate) struct SourceState {
    streams: BTreeMap<StreamId, Box<RawValue>>,
    shared: Shared,
}

/// The position that all streams share.
#[derive(Clone, Default)]
enum Shared {
    #[default]
    None,
    /// The position in a change log.
    Global(Option<Box<RawValue>>),
    /// A LEGACY state that version 0.1.0 saved. It is handed to the source until the source sends a newer
    /// kind.
    Legacy(Box<RawValue>),
}

#[derive(Serialize, Deserialize)]
struct LegacyEntry<'a> {
    #[serde(rename = "type", default)]
    kind: Option<&'a str>,
    #[serde(borrow)]
    data: &'a RawValue,
}

impl SourceState {
    /// Applies a newer state. A change between STREAM, GLOBAL and LEGACY discards the earlier state.
    pub(crate) fn apply(&mut self, state: RawState) {
        match state {
            StateMessage::Stream { stream } => {
                if !self.is_per_stream() {
                    *self = Self::default();
                }
                self.set_position(stream);
            }
            StateMessage::Global { global } => {
                if !self.is_global() {
                    *self = Self::default();
                }
                // The shared position has moved past any stream that this state leaves out. Tidemark's
                // sources notice that from the stream's own state, and fail the stream. Other sources would
                // go on as if nothing was missed, so their streams must start again.
                self.streams
                    .retain(|_, position| envelope::is_tidemarks(position));
                self.shared = Shared::Global(global.shared_state);
                for stream in global.stream_states {
                    self.set_position(stream);
                }
            }
        }
    }

    fn set_position(&mut self, stream: StreamState<Box<RawValue>>) {
        match stream.stream_state {
            Some(position) => self.streams.insert(stream.stream_descriptor, position),
            None => self.streams.remove(&stream.stream_descriptor),
        };
    }

    /// Forgets one stream's position. A shared position stays.
    pub(crate) fn forget(&mut self, id: &StreamId) {
        self.streams.remove(id);
    }

    /// Makes the next read send these streams from their start. `_assets` and compared streams still find
    /// what was deleted.
    pub(crate) fn restart<'a>(&mut self, streams: impl IntoIterator<Item = &'a StreamId>) {
        for id in streams {
            if let Some(position) = self.streams.remove(id)
                && let Some(resend) = envelope::marked_to_resend(id, &position)
            {
                self.streams.insert(id.clone(), resend);
            }
        }
        if !self.is_global() {
            self.shared = Shared::None;
        }
    }

    /// Forgets the shared position, unless a stream still has a position of its own.
    pub(crate) fn forget_unused_shared(&mut self) {
        if self.streams.is_empty() {
            self.shared = Shared::None;
        }
    }

    pub(crate) fn has_position(&self, id: &StreamId) -> bool {
        self.streams.contains_key(id)
    }

    /// Whether a read of this stream may skip records: it has a position, or there is one for all streams.
    pub(crate) fn may_cover(&self, id: &StreamId) -> bool {
        self.streams.contains_key(id) || !self.is_per_stream()
    }

    /// Whether the streams share a position in a change log.
    pub(crate) fn is_global(&self) -> bool {
        matches!(self.shared, Shared::Global(_))
    }

    /// Whether one stream can be read without moving the position of another.
    pub(crate) fn is_per_stream(&self) -> bool {
        matches!(self.shared, Shared::None)
    }

    /// The shared position, if there is one, and then each stream's.
    pub(crate) fn positions(&self) -> impl Iterator<Item = (Option<&StreamId>, &RawValue)> {
        let shared = match &self.shared {
            Shared::Global(Some(position)) | Shared::Legacy(position) => Some((None, &**position)),
            _ => None,
        };
        let streams = self.streams.iter().map(|(id, position)| (Some(id), &**position));
        shared.into_iter().chain(streams)
    }

    /// The content of `--state` for a read of these streams, or `None` if they have no state.
    pub(crate) fn file_for<'a>(&'a self, streams: impl IntoIterator<Item = &'a StreamId>) -> Option<String> {
        if let Shared::Legacy(data) = &self.shared {
            return Some(data.to_string());
        }
        let positions = streams
            .into_iter()
            .filter_map(|id| self.streams.get_key_value(id));
        let messages = self.messages(positions.collect::<BTreeMap<_, _>>());
        if messages.is_empty() {
            return None;
        }
        Some(serde_json::to_string(&messages).expect("a state has only string keys"))
    }

    fn messages<'a>(
        &'a self,
        positions: impl IntoIterator<Item = (&'a StreamId, &'a Box<RawValue>)>,
    ) -> Vec<StateMessage<&'a RawValue>> {
        let streams = positions.into_iter().map(|(id, position)| StreamState {
            stream_descriptor: id.clone(),
            stream_state: Some(&**position),
        });
        if let Shared::Global(shared) = &self.shared {
            let global = GlobalState {
                shared_state: shared.as_deref(),
                stream_states: streams.collect(),
            };
            return vec![StateMessage::Global { global }];
        }
        streams.map(|stream| StateMessage::Stream { stream }).collect()
    }
}

impl Serialize for SourceState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.shared {
            Shared::Legacy(data) => [LegacyEntry {
                kind: Some("LEGACY"),
                data,
            }]
            .serialize(serializer),
            _ => self.messages(&self.streams).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for SourceState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut state = Self::default();
        for entry in Vec::<Box<RawValue>>::deserialize(deserializer)? {
            match RawState::parse(entry.get()) {
                Ok(message) => state.apply(message),
                Err(InvalidState::Legacy) => {
                    let legacy: LegacyEntry<'_> =
                        serde_json::from_str(entry.get()).map_err(D::Error::custom)?;
                    state = Self {
                        streams: BTreeMap::new(),
                        shared: Shared::Legacy(legacy.data.to_owned()),
                    };
                }
                Err(cause) => return Err(D::Error::custom(cause)),
            }
        }
        Ok(state)
    }
}
