//! What the store keeps for a recipe between runs.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::history::Synced;
use crate::states::States;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// When the latest run began.
    pub(crate) last_run: Option<DateTime<Utc>>,
    /// When the latest run of all streams without a failure ended.
    pub(crate) last_success: Option<DateTime<Utc>>,
    /// How many records the latest run delivered.
    pub(crate) records: u64,
    pub(crate) state: States,
    /// The fingerprints of the sinks that the latest run delivered to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) sinks: Vec<String>,
    /// The recipe file of the latest run, if recipes in other folders may use this store too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) recipe_file: Option<String>,
    /// The generation of each overwrite that has not ended, by stream. Such a stream's state is never used.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) overwrites: BTreeMap<String, i64>,
    /// How each stream was last read. 0.1.0 did not keep this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) streams: Option<Vec<Synced>>,
}

impl Checkpoint {
    const PREFIX: &str = "recipe.";

    pub(crate) fn key(recipe: &str) -> String {
        format!("{}{recipe}", Self::PREFIX)
    }

    /// The recipe that a key belongs to, if it is a checkpoint's.
    pub(crate) fn recipe_of(key: &str) -> Option<&str> {
        key.strip_prefix(Self::PREFIX)
    }
}
