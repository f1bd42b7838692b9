//! How each stream of a recipe was last read.
//!
//! Defaults follow the source's schema of the day. Without this memory, a renamed column or a lost privilege would turn
//! a stream into an overwrite that deletes its earlier records, or drop it from the run without a word.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{StreamId, SyncMode};

use crate::checkpoint::Checkpoint;
use crate::envelope;

/// One stream's entry in a checkpoint.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Synced {
    pub(crate) stream: StreamId,
    /// The mode that it keeps unless the recipe names another. A full refresh that the recipe asked for has none,
    /// so that taking the request back has an effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mode: Option<SyncMode>,
    /// Its cursor, unless the source picks that itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cursor: Option<String>,
    /// The fields that its records have had, if the source is one of Tidemark's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) fields: Vec<String>,
    /// The sinks that have all that its state covers, if they are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sinks: Option<Vec<String>>,
    /// Whether the source no longer has it, and that was reported.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_gone: bool,
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) streams: BTreeMap<StreamId, Synced>,
    /// Whether 0.1.0 made the last run, which by default read partitions beside their parents.
    pub(crate) has_read_partitions: bool,
}

impl History {
    /// A stream that has state but no entry, as after an import or in a checkpoint of 0.1.0, is judged by that state.
    pub(crate) fn of(checkpoint: &Checkpoint) -> Self {
        let entries = checkpoint.streams.iter().flatten();
        let mut streams: BTreeMap<_, _> = entries
            .map(|entry| (entry.stream.clone(), entry.clone()))
            .collect();
        for (id, position) in checkpoint.state.positions() {
            let Some(id) = id else { continue };
            streams.entry(id.clone()).or_insert_with(|| {
                let is_incremental = !checkpoint.overwrites.contains_key(&id.to_string())
                    && envelope::is_incremental(position);
                Synced {
                    stream: id.clone(),
                    mode: is_incremental.then_some(SyncMode::Incremental),
                    cursor: envelope::cursor(position),
                    fields: Vec::new(),
                    sinks: None,
                    is_gone: false,
                }
            });
        }
        Self {
            streams,
            has_read_partitions: checkpoint.streams.is_none() && checkpoint.last_success.is_some(),
        }
    }

    /// The entries, for a checkpoint.
    pub(crate) fn entries(&self) -> Vec<Synced> {
        self.streams.values().cloned().collect()
    }
}
