//! The GLOBAL state of a run: one shared position, and the latest state of every stream.
//!
//! It is given only positions whose records are already written, so it may be emitted at any time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::message::{GlobalState, Message, State, Stats, StreamState};
use crate::output::Output;
use crate::state::Budget;
use crate::{Result, StreamId};

const CHECKPOINT_RECORDS: u64 = 40_000;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Ledger {
    entries: Arc<Mutex<Entries>>,
    output: Output,
    budget: Option<Budget>,
}

struct Entries {
    shared: Value,
    streams: BTreeMap<StreamId, Value>,
    uncounted: u64,
    has_changed: bool,
    emitted_at: Instant,
}

impl Ledger {
    pub(crate) fn new(
        shared: Value,
        streams: BTreeMap<StreamId, Value>,
        output: Output,
        budget: Option<Budget>,
    ) -> Self {
        let entries = Entries {
            shared,
            streams,
            uncounted: 0,
            has_changed: true,
            emitted_at: Instant::now(),
        };
        Self {
            entries: Arc::new(Mutex::new(entries)),
            output,
            budget,
        }
    }

    pub(crate) fn set_shared(&self, mut state: Value) -> Result<()> {
        if let Some(budget) = &self.budget {
            state = budget.fit(None, state, &|_| Ok(None))?;
        }
        let mut entries = self.entries();
        entries.has_changed |= entries.shared != state;
        entries.shared = state;
        Ok(())
    }

    pub(crate) fn set_stream(&self, id: &StreamId, state: Value) {
        let mut entries = self.entries();
        entries.has_changed |= entries.streams.get(id) != Some(&state);
        entries.streams.insert(id.clone(), state);
    }

    pub(crate) fn count(&self, records: u64) {
        self.entries().uncounted += records;
    }

    /// Whether a checkpoint is called for, with so many records still to be written.
    pub(crate) fn is_due(&self, unsent: u64) -> bool {
        let entries = self.entries();
        entries.uncounted + unsent >= CHECKPOINT_RECORDS
            || entries.emitted_at.elapsed() >= CHECKPOINT_INTERVAL
    }

    /// Emits the state, unless it would repeat the last one.
    pub(crate) fn emit(&self) {
        let mut entries = self.entries();
        entries.emitted_at = Instant::now();
        if !std::mem::take(&mut entries.has_changed) && entries.uncounted == 0 {
            return;
        }
        let streams = entries.streams.clone().into_iter();
        let stream_states = streams
            .map(|(stream_descriptor, stream_state)| StreamState {
                stream_descriptor,
                stream_state,
            })
            .collect();
        let global = GlobalState {
            shared_state: entries.shared.clone(),
            stream_states,
        };
        let source_stats = Some(Stats {
            record_count: Some(std::mem::take(&mut entries.uncounted) as f64),
        });
        self.output.send(Message::State {
            state: State::Global { global, source_stats },
        });
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
