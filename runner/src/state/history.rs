//! How each stream of a recipe was last read.
//!
//! Defaults follow the source's current schema. Without this history, a renamed column or a lost privilege
//! would turn a stream into an overwrite that deletes its earlier records, or silently drop it from the run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{StreamId, SyncMode};

use super::{Checkpoint, envelope};

/// One stream's entry in a checkpoint.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StreamHistory {
    pub(crate) stream: StreamId,
    /// The mode that the stream keeps unless the recipe names another. A full refresh that the recipe asked
    /// for is not saved here, so that removing the request has an effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mode: Option<SyncMode>,
    /// The cursor field, unless the source picks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cursor: Option<String>,
    /// The fields that the stream's records have had, if the source is one of Tidemark's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) fields: Vec<String>,
    /// The sinks that hold every record that the stream's state covers, if they are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sinks: Option<Vec<String>>,
    /// Whether the source has dropped the stream, and a warning has said so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_gone: bool,
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) streams: BTreeMap<StreamId, StreamHistory>,
    /// Whether version 0.1.0 made the last run. By default it read partitions as well as their parents.
    pub(crate) has_read_partitions: bool,
    /// Whether a stream with no entry may have had a full refresh, of which version 0.1.0 kept no trace.
    pub(crate) may_lack_full_refreshes: bool,
}

impl History {
    /// A stream can have a position but no entry, after an import or in a checkpoint of version 0.1.0. Its
    /// mode and cursor are then read from the position.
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
                StreamHistory {
                    stream: id.clone(),
                    mode: is_incremental.then_some(SyncMode::Incremental),
                    cursor: envelope::cursor(position),
                    fields: Vec::new(),
                    sinks: None,
                    is_gone: false,
                }
            });
        }
        let is_from_0_1_0 = checkpoint.streams.is_none() && checkpoint.last_success.is_some();
        Self {
            streams,
            has_read_partitions: is_from_0_1_0,
            may_lack_full_refreshes: is_from_0_1_0,
        }
    }

    /// Only the streams' modes and cursors, for a restatement.
    pub(crate) fn choices_of(checkpoint: &Checkpoint) -> Self {
        let mut streams = Self::of(checkpoint).streams;
        streams.retain(|_, known| known.cursor.is_some() || known.mode == Some(SyncMode::FullRefresh));
        for known in streams.values_mut() {
            known.fields.clear();
            // A restatement does not report the streams that the source has dropped.
            known.is_gone = true;
        }
        Self {
            streams,
            ..Self::default()
        }
    }

    /// Forgets how the streams that pass a test were read, so that the recipe and the defaults decide again.
    pub(crate) fn forget_choices(&mut self, is_forgotten: impl Fn(&StreamId) -> bool) {
        for known in self
            .streams
            .values_mut()
            .filter(|known| is_forgotten(&known.stream))
        {
            known.mode = None;
            known.cursor = None;
            known.fields.clear();
        }
    }

    /// The sinks that hold every record that a stream's state covers, if they are known.
    pub(crate) fn filled_sinks(&self, id: &StreamId) -> Option<&[String]> {
        self.streams.get(id)?.sinks.as_deref()
    }
}
