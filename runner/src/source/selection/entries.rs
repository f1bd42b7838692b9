//! Finds the entries under a recipe's `streams` that apply to each stream of a source.

use std::collections::HashMap;

use tidemark_protocol::{NamePattern, Stream, StreamId, assets};

use super::configure::requested_mode;
use super::find;
use crate::recipe::StreamEntry;
use crate::state::History;

/// What one entry of the list means.
pub(super) enum Meaning {
    Stream(StreamId),
    Glob(NamePattern),
    /// A name that means no stream, and why.
    Nothing(String),
}

pub(super) struct Entries {
    /// A recipe that lists no streams has the one entry `*`.
    pub(super) list: Vec<(StreamEntry, Meaning)>,
    /// The index of the entry that names a stream.
    named: HashMap<StreamId, usize>,
}

impl Entries {
    pub(super) fn new(written: &[StreamEntry], offered: &[StreamId]) -> Self {
        let mut entries = Self {
            list: Vec::new(),
            named: HashMap::new(),
        };
        if written.is_empty() {
            entries
                .list
                .push((StreamEntry::default(), Meaning::Glob(NamePattern::new("*"))));
        }
        for (index, entry) in written.iter().enumerate() {
            let pattern = NamePattern::new(entry.name.trim());
            let meaning = match find(offered, &entry.name) {
                Ok(id) => {
                    entries.named.entry(id.clone()).or_insert(index);
                    Meaning::Stream(id.clone())
                }
                Err(_) if pattern.is_glob() => Meaning::Glob(pattern),
                Err(cause) => Meaning::Nothing(cause),
            };
            entries.list.push((entry.clone(), meaning));
        }
        entries
    }

    /// The index of the entry that names a stream.
    pub(super) fn naming(&self, id: &StreamId) -> Option<usize> {
        self.named.get(id).copied()
    }

    /// The entries whose globs match a stream.
    pub(super) fn matching(&self, id: &StreamId) -> impl Iterator<Item = &StreamEntry> {
        let matches = move |meaning: &Meaning| matches!(meaning, Meaning::Glob(glob) if glob.matches(id));
        self.list
            .iter()
            .filter(move |(_, meaning)| matches(meaning))
            .map(|(entry, _)| entry)
    }

    /// Why a glob leaves out a stream that it matches. One that earlier runs have read stays in.
    pub(super) fn why_left_out(&self, stream: &Stream, history: &History) -> Option<String> {
        let id = stream.id();
        let was_read =
            history.streams.contains_key(&id) || (history.has_read_partitions && stream.unreadable.is_none());
        stream
            .why_not_default()
            .filter(|_| !was_read && self.naming(&id).is_none())
    }

    /// The keys for a stream, or `None` if the recipe does not select it. Each glob that matches applies in turn,
    /// and then the entry that names the stream.
    pub(super) fn of(&self, stream: &Stream, history: &History) -> Option<StreamEntry> {
        let id = stream.id();
        let named = self.naming(&id).map(|index| &self.list[index].0);
        if (named.is_none() && self.matching(&id).next().is_none())
            || self.why_left_out(stream, history).is_some()
        {
            return None;
        }
        // A glob's cursor or key is meant for tables.
        let globs = self.matching(&id).filter(|_| id != assets::stream_id());
        let mut merged = StreamEntry::default();
        for entry in globs.chain(named) {
            // The mode, the cursor and the way of writing only make sense together.
            if requested_mode(entry).is_some() {
                merged.mode = entry.mode;
                merged.cursor.clone_from(&entry.cursor);
                merged.write = None;
            }
            merged.write = entry.write.or(merged.write);
            merged.primary_key = entry.primary_key.clone().or(merged.primary_key);
        }
        Some(merged)
    }
}
