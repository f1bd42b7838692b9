//! How a transfer ended.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{ChangeType, Error, StreamId};

use crate::state::SourceState;

pub(crate) struct Outcome {
    /// The latest state whose records are durable.
    pub(crate) state: SourceState,
    /// The number of those records.
    pub(crate) records: u64,
    /// The streams that were read and delivered to their end.
    pub(crate) complete: Vec<StreamId>,
    pub(crate) errors: Vec<Error>,
    /// Every stream that was to be read, and those that could not be.
    pub(crate) streams: Vec<StreamOutcome>,
    pub(crate) took: Duration,
}

pub(crate) struct StreamOutcome {
    pub(crate) id: StreamId,
    pub(crate) counts: Counts,
    pub(crate) took: Duration,
    pub(crate) has_started: bool,
    pub(crate) is_complete: bool,
    pub(crate) is_full_refresh: bool,
    /// Whether the sinks may remove rows that no record names.
    pub(crate) replaces_period: bool,
    /// The stream's own error. An incomplete stream without one was stopped by an error of the whole run.
    pub(crate) error: Option<Error>,
}

/// Numbers of records. A checkpoint stores these.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Counts {
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) created: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) updated: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) deleted: u64,
    /// All records. Those of a cursor or a full refresh do not say how their row changed.
    pub(crate) records: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Outcome {
    pub(crate) fn empty(state: SourceState, errors: Vec<Error>) -> Self {
        Self {
            state,
            records: 0,
            complete: Vec::new(),
            errors,
            streams: Vec::new(),
            took: Duration::ZERO,
        }
    }

    /// Adds a later transfer of the same command.
    pub(crate) fn add(&mut self, mut later: Self) {
        for earlier in std::mem::take(&mut self.streams) {
            match later.streams.iter_mut().find(|stream| stream.id == earlier.id) {
                Some(stream) => stream.counts.add(earlier.counts),
                None => later.streams.push(earlier),
            }
        }
        self.errors.append(&mut later.errors);
        *self = Self {
            errors: std::mem::take(&mut self.errors),
            took: self.took + later.took,
            ..later
        };
    }
}

impl StreamOutcome {
    pub(super) fn new(id: &StreamId) -> Self {
        Self {
            id: id.clone(),
            counts: Counts::default(),
            took: Duration::ZERO,
            has_started: false,
            is_complete: false,
            is_full_refresh: false,
            replaces_period: false,
            error: None,
        }
    }
}

impl Counts {
    #[inline]
    pub(super) fn count(&mut self, change: Option<ChangeType>) {
        self.records += 1;
        match change {
            Some(ChangeType::Created) => self.created += 1,
            Some(ChangeType::Updated) => self.updated += 1,
            Some(ChangeType::Deleted) => self.deleted += 1,
            None => {}
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.created += other.created;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.records += other.records;
    }

    /// The records that say how their row changed, by that word.
    pub(crate) fn by_change(&self) -> [(&'static str, u64); 3] {
        [
            ("created", self.created),
            ("updated", self.updated),
            ("deleted", self.deleted),
        ]
    }
}
