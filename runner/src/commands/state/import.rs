//! Reads the files that `state import` takes.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidemark_protocol::{Error, Result, input};

use crate::history::Synced;
use crate::states::{State, States};

/// The streams' modes and cursors, if the text is what `state show --json` prints. An import vouches for the sinks.
pub(super) fn history(text: &str) -> Vec<Synced> {
    #[derive(Deserialize)]
    struct Shown {
        streams: Vec<Synced>,
    }
    let streams = serde_json::from_str(text)
        .map(|Shown { streams }| streams)
        .unwrap_or_default();
    streams
        .into_iter()
        .map(|synced| Synced {
            sinks: None,
            ..synced
        })
        .collect()
}

/// Takes a list of states, a document that holds one, a run's output, or the reply of Airbyte's state API.
pub(super) fn parse(text: &str) -> Result<States> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Holder<'a> {
        #[serde(rename = "type")]
        kind: Option<String>,
        #[serde(borrow)]
        state: Option<&'a RawValue>,
        stream_state: Option<Vec<ApiState>>,
    }
    #[derive(Deserialize, Serialize)]
    #[serde(rename_all(deserialize = "camelCase"))]
    struct ApiState {
        stream_descriptor: Box<RawValue>,
        stream_state: Option<Box<RawValue>>,
    }
    let mut found = Vec::new();
    let mut add = |value: &RawValue| -> Result<(), String> {
        let parse_list = |list: &RawValue| input::parse::<Vec<State>>(list.get());
        if value.get().starts_with('[') {
            return parse_list(value).map(|list| found.extend(list));
        }
        let holder: Holder<'_> = serde_json::from_str(value.get()).map_err(|cause| cause.to_string())?;
        match (holder.kind.as_deref(), holder.state, holder.stream_state) {
            (Some("STATE"), Some(state), _) => found.push(State::parse(state.get())?),
            (Some("STREAM" | "GLOBAL" | "LEGACY"), ..) => found.push(State::parse(value.get())?),
            (None, _, Some(streams)) => {
                for stream in streams {
                    let stream = serde_json::to_string(&stream).map_err(|cause| cause.to_string())?;
                    found.push(State::parse(&format!(
                        r#"{{"type":"STREAM","stream":{stream}}}"#
                    ))?);
                }
            }
            (None, Some(list), _) => found.extend(parse_list(list)?),
            _ => {}
        }
        Ok(())
    };
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let parsed =
        values.try_for_each(|value| add(value.map_err(|cause| format!("not valid JSON ({cause})"))?));
    let states = parsed.and_then(|()| {
        if found.is_empty() {
            Err("it holds no state".to_owned())
        } else {
            States::try_from(found)
        }
    });
    states.map_err(|cause| {
        Error::config(format!(
            "{cause}. Give a list of Airbyte states, a run's output, or what `state show --json` prints."
        ))
    })
}
