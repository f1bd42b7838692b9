//! How a recipe's runs have gone, for `tidemark status` and the metrics. It is a part of the checkpoint.
//!
//! A stream counts as up to date only when a run has delivered it to its end. Any other ending marks it as failing,
//! including a kill, which the next run finds out about.

use std::collections::HashMap;

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Result, StreamId};

use super::{Checkpoint, Document};
use crate::common::logger;
use crate::recipe::Recipe;
use crate::source::selection::is_named;
use crate::transfer::{Counts, StreamOutcome};

/// The log has the rest of a longer error.
const MAX_MESSAGE_CHARACTERS: usize = 400;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    /// When the run began that has not ended yet, or was killed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) running_since: Option<DateTime<Utc>>,
    /// Whether a run has failed since the last successful run of all streams.
    pub(crate) is_failing: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) last_error: Option<LastError>,
    pub(crate) last_run_millis: u64,
    pub(crate) successes: u64,
    pub(crate) failures: u64,
    pub(crate) streams: Vec<StreamStatus>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StreamStatus {
    pub(crate) stream: StreamId,
    /// When the latest run began that got as far as this stream.
    pub(crate) last_attempt: Option<DateTime<Utc>>,
    /// When the latest run ended that completed the stream.
    pub(crate) last_success: Option<DateTime<Utc>>,
    /// When that run began. The copy has every change from before then.
    pub(crate) current_as_of: Option<DateTime<Utc>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_failing: bool,
    /// The latest error of the stream's own. An error of a whole run is kept once, in [`Status`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last_error: Option<LastError>,
    pub(crate) last_run: Counts,
    pub(crate) all_runs: Counts,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LastError {
    pub(crate) at: DateTime<Utc>,
    pub(crate) message: String,
}

/// A checkpoint without the source's state, which may be large.
#[derive(Clone, Default, Deserialize)]
pub(crate) struct SavedStatus {
    pub(crate) last_success: Option<DateTime<Utc>>,
    #[serde(default)]
    pub(crate) status: Status,
}

impl SavedStatus {
    /// Reads a recipe's status without taking its lock.
    pub(crate) fn load(recipe: &Recipe) -> Result<Self> {
        let mut document = Document::new(&recipe.store()?, Checkpoint::key(&recipe.name));
        Ok(document.load()?.unwrap_or_default())
    }
}

impl Status {
    /// Call this under the recipe's lock, which shows that no earlier run is still going.
    pub(crate) fn begin_run(&mut self, now: DateTime<Utc>) {
        if let Some(began) = self.running_since {
            let began = began.format("%F %T UTC");
            self.fail_run(&Error::transient(format!(
                "The run that began at {began} was killed, or lost its store. Check its log and its memory limit."
            )), &[]);
        }
        self.running_since = Some(now);
    }

    /// Ends a run that failed before it read anything. `only` has the names that were given as `--stream`.
    pub(crate) fn fail_run(&mut self, error: &Error, only: &[String]) {
        for stream in &mut self.streams {
            let is_meant = |name: &String| is_named(&stream.stream, name);
            stream.is_failing |= only.is_empty() || only.iter().any(is_meant);
        }
        self.end_run(&[], Some(error), true);
    }

    /// Ends a run. Unless `is_partial`, the streams that it did not have are no longer the recipe's.
    pub(crate) fn end_run(&mut self, outcomes: &[StreamOutcome], error: Option<&Error>, is_partial: bool) {
        let now = Utc::now().trunc_subsecs(3);
        let began = self.running_since.take().unwrap_or(now);
        self.last_run_millis = (now - began).num_milliseconds().try_into().unwrap_or(0);
        if let Some(error) = error {
            self.failures += 1;
            self.is_failing = true;
            self.last_error = Some(LastError::new(error, now));
        } else {
            self.successes += 1;
            self.is_failing &= is_partial;
        }

        let mut earlier: HashMap<_, _> = self
            .streams
            .drain(..)
            .map(|status| (status.stream.clone(), status))
            .collect();
        for outcome in outcomes {
            let mut status = earlier
                .remove(&outcome.id)
                .unwrap_or_else(|| StreamStatus::new(&outcome.id));
            status.update(outcome, began, now);
            self.streams.push(status);
        }
        if is_partial {
            self.streams.extend(earlier.into_values());
        }
        self.streams
            .sort_by_cached_key(|status| status.stream.to_string());
        // A mistyped `--stream` has failed no stream, and a successful one may have mended the last that failed.
        if is_partial && !self.streams.is_empty() && (error.is_none() || outcomes.is_empty()) {
            self.is_failing = self.streams.iter().any(|stream| stream.is_failing);
        }
    }
}

impl StreamStatus {
    fn new(id: &StreamId) -> Self {
        Self {
            stream: id.clone(),
            last_attempt: None,
            last_success: None,
            current_as_of: None,
            is_failing: false,
            last_error: None,
            last_run: Counts::default(),
            all_runs: Counts::default(),
        }
    }

    fn update(&mut self, outcome: &StreamOutcome, began: DateTime<Utc>, now: DateTime<Utc>) {
        self.is_failing = !outcome.is_complete;
        self.last_run = outcome.counts;
        self.all_runs.add(outcome.counts);
        if outcome.has_started {
            self.last_attempt = Some(began);
        }
        if outcome.is_complete {
            self.last_success = Some(now);
            self.current_as_of = Some(began);
        }
        if let Some(error) = &outcome.error {
            self.last_error = Some(LastError::new(error, now));
        }
    }
}

impl LastError {
    fn new(error: &Error, at: DateTime<Utc>) -> Self {
        let mut message = logger::without_secrets(&error.to_string());
        if let Some((end, _)) = message.char_indices().nth(MAX_MESSAGE_CHARACTERS) {
            message.replace_range(end.., "…");
        }
        Self { at, message }
    }
}
