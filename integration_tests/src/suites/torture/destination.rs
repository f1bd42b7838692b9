//! What a destination may rely on: the records before a STATE that it saw, and that STATE.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::{Mode, Table};
use crate::harness::connector::name_of;
use crate::{Message, Output, Record};

pub(super) struct Destination {
    mode: Mode,
    row: fn(&Record) -> (i64, i64),
    tables: HashMap<String, Table>,
    /// By stream and id, the highest cursor seen under Compare or change data capture. Deleted rows keep their entry.
    cursors: HashMap<String, HashMap<i64, i64>>,
    /// The last STATE of each stream, or the global one under `None`.
    pub(super) states: BTreeMap<Option<String>, Value>,
}

impl Destination {
    pub(super) fn new(mode: Mode, row: fn(&Record) -> (i64, i64)) -> Self {
        Self {
            mode,
            row,
            tables: HashMap::new(),
            cursors: HashMap::new(),
            states: BTreeMap::new(),
        }
    }

    /// Folds in a run's output, with or without the records that no STATE followed.
    pub(super) fn load(&mut self, output: &Output, keeps_unconfirmed: bool) {
        let mut unconfirmed: HashMap<String, Vec<&Record>> = HashMap::new();
        for message in &output.messages {
            if let Message::Record(record) = message {
                unconfirmed.entry(record.stream()).or_default().push(record);
            } else if let Some(state) = message.payload("state") {
                let owner = state.pointer("/stream/stream_descriptor").map(name_of);
                let is_covered = |stream: &String| owner.as_ref().is_none_or(|owner| owner == stream);
                for (stream, records) in unconfirmed.extract_if(|stream, _| is_covered(stream)) {
                    self.commit(stream, &records);
                }
                self.states.insert(owner, state.clone());
            }
        }
        if keeps_unconfirmed {
            for (stream, records) in unconfirmed {
                self.commit(stream, &records);
            }
        }
    }

    fn commit(&mut self, stream: String, records: &[&Record]) {
        let table = self.tables.entry(stream.clone()).or_default();
        if self.mode == Mode::Cursor {
            table.extend(records.iter().copied().map(self.row));
            return;
        }
        let cursors = self.cursors.entry(stream).or_default();
        for record in records {
            let id = record.raw("id").parse().expect("an integer");
            let highest = cursors.entry(id).or_insert(i64::MIN);
            // The first wins a tie, so a cursor that fails to rise shows as a wrong row.
            if record.cursor() > *highest {
                *highest = record.cursor();
                if record.is_deletion() {
                    table.remove(&id);
                } else {
                    table.extend([(self.row)(record)]);
                }
            }
        }
    }

    /// Clears a stream's rows and its state, as the platform does.
    pub(super) fn reset(&mut self, stream: &str) {
        self.tables.remove(stream);
        self.cursors.remove(stream);
        self.states.remove(&Some(stream.to_owned()));
        if let Some(state) = self.states.get_mut(&None) {
            let states = state["global"]["stream_states"]
                .as_array_mut()
                .expect("stream_states");
            states.retain(|state| name_of(&state["stream_descriptor"]) != stream);
        }
    }

    pub(super) fn state(&self) -> Value {
        self.states.values().cloned().collect()
    }

    /// The ids of the rows that are missing, stale, or not in the source at all.
    pub(super) fn differences(&self, stream: &str, source: &Table) -> Vec<i64> {
        let empty = Table::new();
        let ours = self.tables.get(stream).unwrap_or(&empty);
        let ids = source
            .keys()
            .chain(ours.keys().filter(|id| !source.contains_key(id)));
        ids.filter(|id| ours.get(id) != source.get(id)).copied().collect()
    }
}
