//! What a state holds of a row index.

use serde::{Deserialize, Serialize};

use super::file_name::FileName;
use super::{Contents, KeyColumns, Size, Stored};

/// A row index as a state holds it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedIndex {
    pub(super) key: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) hashing: Vec<String>,
    /// How many keys the ranges hold.
    pub(super) rows: u64,
    #[serde(rename = "in")]
    pub(super) place: SavedPlace,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum SavedPlace {
    State(Contents),
    Files {
        folder: String,
        manifest: FileName,
        /// The manifest that the run which saved this state was given. No older one can come back.
        previous: Option<FileName>,
    },
}

impl SavedIndex {
    /// The names of the key's columns, sorted.
    pub fn key(&self) -> &[String] {
        &self.key
    }

    /// Whether the index's keys are hashed as those of `key` are.
    pub fn is_hashed_like(&self, key: &KeyColumns) -> bool {
        self.hashing == key.hashing
    }

    /// How many rows were compared and delivered.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Whether the index is in files, and not in the state itself.
    pub fn is_in_files(&self) -> bool {
        matches!(self.place, SavedPlace::Files { .. })
    }

    /// What the index takes of the state's room.
    pub fn size(&self) -> Size {
        match &self.place {
            SavedPlace::State(contents) => contents.size(),
            SavedPlace::Files { .. } => Size::default(),
        }
    }

    /// Where the index is, for users.
    pub fn summary(&self) -> &'static str {
        match &self.place {
            SavedPlace::State(contents) if contents.blocks().any(|(block, _)| has_sums(block)) => {
                "row index in the state, with one sum for several rows"
            }
            SavedPlace::State(_) => "row index in the state",
            SavedPlace::Files { .. } => "row index in files",
        }
    }
}

fn has_sums(block: &Stored) -> bool {
    block.packed().is_some_and(|packed| packed.group() > 1)
}
