//! Writes the [history](crate::history) that later runs go by.

use super::Run;
use crate::history::Synced;
use crate::selection::Selection;
use crate::sinks;
use crate::transfer::Outcome;

impl Run<'_> {
    /// Notes how each stream is about to be read, and reports those that are gone.
    pub(super) fn remember(&mut self, selection: &Selection) {
        for id in &selection.gone {
            log::warn!(
                "The source no longer offers {id}, so it is not synced any more. Its records stay in the sinks."
            );
            self.history
                .streams
                .entry(id.clone())
                .and_modify(|synced| synced.is_gone = true);
        }
        for stream in &selection.streams {
            let configured = &stream.configured;
            let has_own_cursor = stream.is_incremental() && !configured.stream.source_defined_cursor;
            let mut sinks = sinks::copies_of(self.recipe, &stream.id);
            if self.options.full && self.checkpoint.state.may_cover(&stream.id) {
                // A new sink counts only once `--full` has filled it.
                let filled = self
                    .history
                    .streams
                    .get(&stream.id)
                    .and_then(|synced| synced.sinks.as_ref());
                sinks.retain(|sink| filled.is_none_or(|filled| filled.contains(sink)));
            }
            let synced = Synced {
                stream: stream.id.clone(),
                mode: (stream.is_incremental() || !stream.is_mode_requested).then_some(configured.sync_mode),
                cursor: configured
                    .cursor_field
                    .first()
                    .filter(|_| has_own_cursor && configured.cursor_field.len() == 1)
                    .cloned(),
                fields: [stream.fields.as_slice(), &stream.lost_fields].concat(),
                sinks: Some(sinks),
                is_gone: false,
            };
            self.history.streams.insert(stream.id.clone(), synced);
        }
        self.keep_history(selection);
    }

    /// Notes that every sink has all that the state of these streams covers.
    pub(super) fn note_sinks_filled(&mut self, selection: &Selection) {
        for id in selection.streams.iter().map(|stream| &stream.id) {
            let sinks = sinks::copies_of(self.recipe, id);
            self.history
                .streams
                .entry(id.clone())
                .and_modify(|synced| synced.sinks = Some(sinks));
        }
        self.keep_history(selection);
    }

    /// Forgets the lost fields of each stream that was read to its end, since those columns were dropped.
    pub(super) fn settle_lost_fields(&mut self, selection: &Selection, outcome: &Outcome) {
        for stream in selection
            .streams
            .iter()
            .filter(|stream| !stream.lost_fields.is_empty())
        {
            let id = &stream.id;
            let is_blamed = |name: &&String| {
                outcome
                    .errors
                    .iter()
                    .any(|error| error.to_string().contains(&format!("`{name}`")))
            };
            if outcome.complete.contains(id) {
                self.history
                    .streams
                    .entry(id.clone())
                    .and_modify(|synced| synced.fields.clone_from(&stream.fields));
            } else if let Some(name) = stream.lost_fields.iter().find(is_blamed) {
                log::warn!(
                    "Stream {id} no longer offers `{name}`. If that was hidden from the login on purpose, empty the \
                     stream's copy and run `tidemark state delete RECIPE --stream {id}`."
                );
            }
        }
        self.keep_history(selection);
    }

    fn keep_history(&mut self, selection: &Selection) {
        // Only a run of all streams can list the partitions that 0.1.0 read.
        if !(selection.is_partial && self.history.has_read_partitions) {
            self.checkpoint.streams = Some(self.history.entries());
        }
    }
}
