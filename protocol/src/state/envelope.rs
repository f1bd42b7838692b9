//! The format version and the source's name that every position is saved with.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{damaged, unpack_state};
use crate::{Error, Result};

const FORMAT: u64 = 1;

/// What a stream's state holds around the connector's own position.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Envelope<P> {
    format: u64,
    pub(crate) source: String,
    /// For people to read. No code depends on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<String>,
    pub(crate) progress: Progress<P>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Progress<P> {
    Incremental(P),
    FullRefresh(P),
    /// A full refresh that ended, and the Airbyte job that ran it.
    Finished {
        job: Option<String>,
    },
    /// An incremental stream that has no position yet.
    Unstarted {},
}

impl<P> Envelope<P> {
    pub(crate) fn new(source: &str, summary: Option<String>, progress: Progress<P>) -> Self {
        Self {
            format: FORMAT,
            source: source.to_owned(),
            summary,
            progress,
        }
    }
}

impl<P: DeserializeOwned> Envelope<P> {
    pub(crate) fn open(saved: &Value, source: &str, allow_source_change: bool) -> Result<Self> {
        if let Some(format) = saved["format"].as_u64().filter(|format| *format > FORMAT) {
            return Err(Error::config(format!(
                "`format` is {format}, which a newer version of this connector wrote. \
                 Upgrade the connector, or clear the state to read everything again."
            )));
        }
        let unpacked = unpack_state(saved)?;
        let envelope: Self =
            serde_path_to_error::deserialize(unpacked.as_ref().unwrap_or(saved)).map_err(damaged)?;
        if envelope.format != FORMAT {
            return Err(damaged(format!("`format` is {}", envelope.format)));
        }
        if envelope.source != source && !allow_source_change {
            return Err(Error::config(format!(
                "the state came from another source (`source` is {}, and this is {source}). If this is the \
                 same data after an upgrade or a restore, set `allow_source_change`; otherwise clear the state.",
                envelope.source
            )));
        }
        Ok(envelope)
    }
}
