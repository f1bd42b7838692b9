//! What the store keeps for a recipe between runs.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidemark_protocol::{Result, StreamId};

use super::{Document, SourceState, Status, StreamHistory};
use crate::recipe::Recipe;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// A random name for this state. A sink labels its tables with it, to tell recipes of one name apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<String>,
    /// When the latest run began.
    pub(crate) last_run: Option<DateTime<Utc>>,
    /// When the latest successful run of all streams ended.
    pub(crate) last_success: Option<DateTime<Utc>>,
    /// How many records the latest run delivered.
    pub(crate) records: u64,
    pub(crate) state: SourceState,
    /// The fingerprints of the sinks that the latest run delivered to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) sinks: Vec<String>,
    /// The recipe file of the latest run, if recipes in other folders may use this store too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) recipe_file: Option<String>,
    /// The generation of each unfinished overwrite, by stream. The state of such a stream is never resumed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) overwrites: BTreeMap<String, i64>,
    /// The streams whose `run --overwrite` is unfinished. Every run starts those again, until one succeeds.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) rebuilds: BTreeSet<StreamId>,
    /// The generation of each stream's latest `run --overwrite`. A table with another one has missed it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) last_rebuilds: BTreeMap<String, i64>,
    /// By stream, the sinks that had its records and then sat out a run. This outlasts a reset, as their rows do.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) stale_sinks: BTreeMap<String, Vec<String>>,
    /// How each stream was last read. A checkpoint of version 0.1.0 lacks this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) streams: Option<Vec<StreamHistory>>,
    #[serde(default)]
    pub(crate) status: Status,
}

impl Checkpoint {
    const PREFIX: &str = "recipe.";

    pub(crate) fn key(recipe: &str) -> String {
        format!("{}{recipe}", Self::PREFIX)
    }

    /// Reads a recipe's checkpoint without taking its lock.
    pub(crate) fn load(recipe: &Recipe) -> Result<Self> {
        let mut document = Document::new(&recipe.store()?, Self::key(&recipe.name));
        Ok(document.load()?.unwrap_or_default())
    }

    /// Notes that some sinks have caught up with a stream.
    pub(crate) fn forget_stale_sinks(&mut self, stream: &StreamId, current: &[String]) {
        let name = stream.to_string();
        if let Some(mut stale) = self.stale_sinks.remove(&name) {
            stale.retain(|sink| !current.contains(sink));
            self.stale_sinks
                .extend((!stale.is_empty()).then_some((name, stale)));
        }
    }

    /// The recipe that a key belongs to, if it is a checkpoint's.
    pub(crate) fn recipe_of(key: &str) -> Option<&str> {
        key.strip_prefix(Self::PREFIX)
    }
}
