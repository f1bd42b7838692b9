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

/// Every checkpoint repeats the state of every stream. Above this size, checkpoints are spaced out, or the output
/// would grow with the square of the number of streams.
const LARGE_STATE_BYTES: usize = 8 << 10;

/// A large state is repeated after one record for each so many of its bytes.
const STATE_BYTES_PER_RECORD: usize = 16;

/// A handle that the [`LogWriter`](crate::LogWriter) and all stream writers of a run share.
#[derive(Clone)]
pub(crate) struct GlobalStateWriter {
    entries: Arc<Mutex<Entries>>,
    output: Output,
    budget: Option<Budget>,
}

/// The states are kept as JSON text, which takes a fraction of the memory that parsed values do.
struct Entries {
    shared: String,
    streams: BTreeMap<StreamId, String>,
    timer: CheckpointTimer,
    /// Set while the state is large. No checkpoint is due before this timer is.
    spacing: Option<CheckpointTimer>,
    has_changed: bool,
}

impl GlobalStateWriter {
    pub(crate) fn new<'a>(
        shared: &Value,
        streams: impl Iterator<Item = (StreamId, &'a Value)>,
        output: Output,
        budget: Option<Budget>,
    ) -> Self {
        let shared = shared.to_string();
        let streams = streams.map(|(id, state)| (id, state.to_string())).collect();
        let entries = Entries {
            spacing: spacing(&shared, &streams),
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
        let state = state.to_string();
        let mut entries = lock(&self.entries);
        entries.has_changed |= entries.shared != state;
        entries.shared = state;
        Ok(())
    }

    pub(crate) fn set_stream(&self, id: &StreamId, state: &Value) {
        let state = state.to_string();
        let mut entries = lock(&self.entries);
        entries.has_changed |= entries.streams.get(id) != Some(&state);
        entries.streams.insert(id.clone(), state);
    }

    pub(crate) fn count(&self, records: u64) {
        let mut entries = lock(&self.entries);
        entries.timer.count(records);
        if let Some(spacing) = &mut entries.spacing {
            spacing.count(records);
        }
    }

    /// Whether a checkpoint is due, counting `unsent` records that are about to be sent.
    pub(crate) fn is_due(&self, unsent: u64) -> bool {
        let entries = lock(&self.entries);
        let is_due = |timer: &CheckpointTimer| timer.is_due_at(Instant::now(), unsent);
        is_due(&entries.timer) && entries.spacing.as_ref().is_none_or(is_due)
    }

    /// Whether the state is large and was emitted a moment ago.
    pub(crate) fn is_too_soon(&self) -> bool {
        let entries = lock(&self.entries);
        entries.spacing.as_ref().is_some_and(|spacing| !spacing.is_due())
    }

    /// Emits the state, unless it would repeat the last one.
    pub(crate) fn emit(&self) {
        let mut entries = lock(&self.entries);
        let records = entries.timer.unsaved_records();
        entries.timer.reset();
        entries.spacing = spacing(&entries.shared, &entries.streams);
        if !entries.has_changed && records == 0 {
            return;
        }
        entries.has_changed = false;
        let stream_states = entries.streams.iter().map(|(id, state)| StreamState {
            stream_descriptor: id.clone(),
            stream_state: Some(parsed(state)),
        });
        let global = GlobalState {
            shared_state: Some(parsed(&entries.shared)),
            stream_states: stream_states.collect(),
        };
        self.output
            .send(Message::state(StateMessage::Global { global }, records));
    }
}

fn parsed(state: &str) -> Value {
    serde_json::from_str(state).expect("the text was printed from a value")
}

fn spacing(shared: &str, streams: &BTreeMap<StreamId, String>) -> Option<CheckpointTimer> {
    let bytes = shared.len() + streams.values().map(String::len).sum::<usize>();
    if bytes <= LARGE_STATE_BYTES {
        return None;
    }
    let records = (bytes / STATE_BYTES_PER_RECORD) as u64;
    Some(CheckpointTimer::new(
        records,
        CheckpointTimer::interval_for(bytes),
    ))
}
