//! The transactions that may still commit rows below a mark.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Transactions that were open at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Transactions {
    /// Those that belong to a connection.
    pub running: BTreeSet<String>,
    /// Those prepared for a two-phase commit. They must be listed after the running ones.
    pub prepared: BTreeSet<String>,
    /// The bounds of their ids, where the server gives no list.
    pub span: Option<Range<u64>>,
}

impl Transactions {
    /// Whether all have ended.
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.prepared.is_empty() && self.span.is_none()
    }

    /// Drops those that a later listing shows to have ended.
    pub fn keep_open(&mut self, later: &Self) {
        if self.running.is_subset(&later.running) {
            self.prepared.retain(|id| later.prepared.contains(id));
        } else {
            // One that left its connection may have been prepared, under an id we cannot link to it.
            self.prepared.clone_from(&later.prepared);
            self.running.retain(|id| later.running.contains(id));
        }
        self.span
            .take_if(|span| later.span.as_ref().is_none_or(|later| later.start >= span.end));
    }

    /// Whether any of these is among `others`.
    pub fn overlaps(&self, others: &Self) -> bool {
        let spans = self.span.as_ref().zip(others.span.as_ref());
        !self.running.is_disjoint(&others.running)
            || !self.prepared.is_disjoint(&others.prepared)
            || spans.is_some_and(|(own, other)| own.start < other.end && other.start < own.end)
    }
}
