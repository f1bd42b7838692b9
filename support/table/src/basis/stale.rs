//! The rows that a stream must send again.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A set of rows: all of them, or those with a value in some columns or stored in some parts. The default is
/// empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StaleRows {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    everything: bool,
    /// The rows in which one of these columns is not NULL.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    columns: BTreeSet<String>,
    /// The rows that are stored in one of these parts.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    parts: BTreeSet<String>,
}

impl StaleRows {
    /// Every row.
    pub fn everything() -> Self {
        Self {
            everything: true,
            ..Self::default()
        }
    }

    /// The rows in which a column is not NULL.
    pub fn column(name: &str) -> Self {
        Self {
            columns: [name.to_owned()].into(),
            ..Self::default()
        }
    }

    pub(super) fn part(id: &str) -> Self {
        Self {
            parts: [id.to_owned()].into(),
            ..Self::default()
        }
    }

    /// Whether the set has no row.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the set has every row.
    pub fn is_everything(&self) -> bool {
        self.everything
    }

    /// The columns whose non-NULL values must be sent again. Empty if every row must be.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(String::as_str)
    }

    /// The parts whose rows must be sent again. Empty if every row must be.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(String::as_str)
    }

    /// Leaves out the parts that the table no longer has.
    pub fn keep_parts_of(&mut self, basis: &super::Basis) {
        self.parts.retain(|id| basis.part(id).is_some());
    }

    /// Adds other rows to the set.
    pub fn add(&mut self, other: Self) {
        if self.everything || other.everything {
            *self = Self::everything();
        } else {
            self.columns.extend(other.columns);
            self.parts.extend(other.parts);
        }
    }
}
