//! The GLOBAL state of a run: one shared position, and the latest state of every stream.
//!
//! It only ever holds positions whose records are already written, so it is safe to emit at any time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::Value;

use crate::message::{GlobalState, Message, StateMessage, StreamState};
use crate::output::Output;
use crate::state::Budget;
use crate::{CheckpointTimer, Result, StreamId, lock};

const CHECKPOINT_RECORDS: u64 = 40_000;

/// A handle that the [`LogWriter`](crate::LogWriter) and all stream writers of a run share.
#[derive(Clone)]
pub(crate) struct GlobalStateWriter {
    entries: Arc<Mutex<Entries>>,
    output: Output,
    budget: Option<Budget>,
}

struct Entries {
    shared: Value,
    streams: BTreeMap<StreamId, Value>,
    timer: CheckpointTimer,
    has_changed: bool,
}

impl GlobalStateWriter {
    pub(crate) fn new(
        shared: Value,
        streams: BTreeMap<StreamId, Value>,
        output: Output,
        budget: Option<Budget>,
    ) -> Self {
        let entries = Entries {
            shared,
            streams,
            timer: CheckpointTimer::new(CHECKPOINT_RECORDS, CheckpointTimer::INTERVAL),
            has_changed: true,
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
        let mut entries = lock(&self.entries);
        entries.has_changed |= entries.shared != state;
        entries.shared = state;
        Ok(())
    }

    pub(crate) fn set_stream(&self, id: &StreamId, state: Value) {
        let mut entries = lock(&self.entries);
        entries.has_changed |= entries.streams.get(id) != Some(&state);
        entries.streams.insert(id.clone(), state);
    }

    pub(crate) fn count(&self, records: u64) {
        lock(&self.entries).timer.count(records);
    }

    /// Whether a checkpoint is due, counting `unsent` records that are about to be sent.
    pub(crate) fn is_due(&self, unsent: u64) -> bool {
        lock(&self.entries).timer.is_due_at(Instant::now(), unsent)
    }

    /// Emits the state, unless it would repeat the last one.
    pub(crate) fn emit(&self) {
        let mut entries = lock(&self.entries);
        let records = entries.timer.unsaved_records();
        entries.timer.reset();
        if !entries.has_changed && records == 0 {
            return;
        }
        entries.has_changed = false;
        let stream_states = entries.streams.iter().map(|(id, state)| StreamState {
            stream_descriptor: id.clone(),
            stream_state: Some(state.clone()),
        });
        let global = GlobalState {
            shared_state: Some(entries.shared.clone()),
            stream_states: stream_states.collect(),
        };
        self.output
            .send(Message::state(StateMessage::Global { global }, records));
    }
}
