//! What a STATE message holds.
//!
//! The types are generic over the form `P` of a position. A connector parses its positions, as `Value`. The
//! runner keeps them as `Box<RawValue>`, so that a source gets back every digit that it wrote.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::catalog::null_as_default;
use crate::StreamId;

/// A checkpoint, which covers every record before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "UPPERCASE", try_from = "Fields<P>")]
pub enum StateMessage<P = Value> {
    /// The position of one stream.
    Stream { stream: StreamState<P> },
    /// The position of a change log, and of every stream.
    Global { global: GlobalState<P> },
}

impl<P> StateMessage<P> {
    /// The stream that the checkpoint covers, or `None` if it covers all streams.
    pub fn stream_id(&self) -> Option<&StreamId> {
        match self {
            Self::Stream { stream } => Some(&stream.stream_descriptor),
            Self::Global { .. } => None,
        }
    }
}

/// The positions of all streams.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "P: Deserialize<'de>"))]
pub struct GlobalState<P = Value> {
    /// The position that the streams share.
    pub shared_state: Option<P>,
    /// Each stream's own position.
    #[serde(default, deserialize_with = "null_as_default")]
    pub stream_states: Vec<StreamState<P>>,
}

/// A stream and its position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamState<P = Value> {
    /// The stream's name and namespace.
    pub stream_descriptor: StreamId,
    /// The position, which only the source understands. `None` clears it.
    pub stream_state: Option<P>,
}

/// A checkpoint as it is sent, with the number of records that it covers.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CountedState<S = StateMessage> {
    /// The checkpoint.
    #[serde(flatten)]
    pub state: S,
    /// A number that the platform adds, and that a destination echoes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    source_stats: Option<Stats>,
}

impl<S> CountedState<S> {
    /// `records` counts those since the previous checkpoint. Destinations wait for exactly that many.
    pub fn new(state: S, records: u64) -> Self {
        let stats = Stats {
            record_count: Some(records as f64),
        };
        Self {
            state,
            id: None,
            source_stats: Some(stats),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stats {
    record_count: Option<f64>,
}

/// The keys of a state as they arrive. serde buffers a tagged enum, which a `RawValue` does not survive.
#[derive(Deserialize)]
#[serde(expecting = "an object with `type` STREAM or GLOBAL")]
struct Fields<P> {
    #[serde(rename = "type")]
    kind: Option<String>,
    stream: Option<StreamState<P>>,
    global: Option<GlobalState<P>>,
    /// PyAirbyte's name for `global`. A state may have both keys, one of them null.
    global_: Option<GlobalState<P>>,
    data: Option<IgnoredAny>,
}

impl<P> TryFrom<Fields<P>> for StateMessage<P> {
    type Error = InvalidState;

    fn try_from(fields: Fields<P>) -> Result<Self, InvalidState> {
        match (
            fields.kind.as_deref(),
            fields.stream,
            fields.global.or(fields.global_),
        ) {
            (Some("STREAM"), Some(stream), _) => Ok(Self::Stream { stream }),
            (Some("GLOBAL"), _, Some(global)) => Ok(Self::Global { global }),
            (Some("LEGACY") | None, ..) if fields.data.is_some() => Err(InvalidState::Legacy),
            _ => Err(InvalidState::Malformed(
                "a state needs `type` STREAM with `stream`, or `type` GLOBAL with `global`".to_owned(),
            )),
        }
    }
}

impl<P: serde::de::DeserializeOwned> StateMessage<P> {
    /// Parses the `state` of a STATE message.
    pub fn parse(json: &str) -> Result<Self, InvalidState> {
        let fields: Fields<P> = crate::input::parse(json).map_err(InvalidState::Malformed)?;
        fields.try_into()
    }
}

/// Why some JSON is not a [`StateMessage`].
#[derive(Debug, PartialEq, Eq)]
pub enum InvalidState {
    /// It has Airbyte's oldest form: one object for all streams, under `data`.
    Legacy,
    /// Anything else, with the cause.
    Malformed(String),
}

impl std::fmt::Display for InvalidState {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Legacy => formatter.write_str("LEGACY state is not supported, only STREAM and GLOBAL"),
            Self::Malformed(cause) => formatter.write_str(cause),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;

    #[test]
    fn a_raw_position_keeps_its_text() {
        let position = r#"{"lsn":123456789012345678901234567890, "at":[1.10,1e999]}"#;
        let own = format!(r#"{{"stream_descriptor":{{"name":"a"}},"stream_state":{position}}}"#);
        for json in [
            format!(r#"{{"type":"STREAM","stream":{own}}}"#),
            format!(r#"{{"type":"GLOBAL","global":{{"shared_state":{position},"stream_states":[{own}]}}}}"#),
        ] {
            let state = StateMessage::<Box<RawValue>>::parse(&json).unwrap();
            assert_eq!(serde_json::to_string(&state).unwrap(), json);
        }
    }

    #[test]
    fn legacy_state_is_told_apart_from_damage() {
        let error = |json| StateMessage::<Value>::parse(json).unwrap_err();
        assert_eq!(error(r#"{"type":"LEGACY","data":{}}"#), InvalidState::Legacy);
        assert_eq!(error(r#"{"data":{"at":1}}"#), InvalidState::Legacy);
        for json in [
            r#"{"type":"STREAM","data":{}}"#,
            r#"{"type":"GLOBAL"}"#,
            "{}",
            "7",
        ] {
            assert!(matches!(error(json), InvalidState::Malformed(_)), "{json}");
        }
    }
}
