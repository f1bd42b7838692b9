//! Updates the [`History`](crate::state::History) that later runs rely on.

use tidemark_protocol::Failure;

use super::Run;
use crate::sinks;
use crate::source::selection::Selection;
use crate::state::{History, StreamHistory};
use crate::transfer::Outcome;

impl Run<'_> {
    /// Notes how each stream is about to be read, and reports those that are gone.
    pub(super) fn record_selection(&mut self, selection: &Selection) {
        for id in &selection.gone {
            log::warn!(
                "The source no longer offers {id}, so it is not synced any more. Its records stay in the sinks."
            );
            if let Some(history) = self.history.streams.get_mut(id) {
                history.is_gone = true;
            }
        }
        let saved = History::of(&self.checkpoint);
        for stream in &selection.streams {
            let configured = &stream.configured;
            let mut sinks = sinks::copies_of(self.recipe, &stream.id);
            for earlier in saved.filled_sinks(&stream.id).unwrap_or_default() {
                if !sinks.contains(earlier) && !stream.stale_sinks.contains(earlier) {
                    self.checkpoint
                        .stale_sinks
                        .entry(stream.id.to_string())
                        .or_default()
                        .push(earlier.clone());
                }
            }
            if self.options.full
                && self.checkpoint.state.may_cover(&stream.id)
                && let Some(filled) = self.history.filled_sinks(&stream.id)
            {
                // A new sink counts only once `--full` has filled it.
                sinks.retain(|sink| filled.contains(sink));
            }
            let keeps_mode = stream.is_incremental() || !stream.is_mode_requested;
            let cursor = match configured.cursor_field.as_slice() {
                [cursor] if stream.is_incremental() && !configured.stream.source_defined_cursor => {
                    Some(cursor.clone())
                }
                _ => None,
            };
            let history = StreamHistory {
                stream: stream.id.clone(),
                mode: keeps_mode.then_some(configured.sync_mode),
                cursor,
                fields: [stream.fields.as_slice(), &stream.lost_fields].concat(),
                sinks: Some(sinks),
                is_gone: false,
            };
            self.history.streams.insert(stream.id.clone(), history);
        }
        self.copy_history_to_checkpoint(selection);
    }

    /// Notes that every sink holds all records that these streams' state covers.
    pub(super) fn note_sinks_filled(&mut self, selection: &Selection) {
        for id in selection.ids() {
            let sinks = sinks::copies_of(self.recipe, id);
            self.checkpoint.forget_stale_sinks(id, &sinks);
            if let Some(history) = self.history.streams.get_mut(id) {
                history.sinks = Some(sinks);
            }
        }
        self.copy_history_to_checkpoint(selection);
    }

    /// Forgets the lost fields of each stream that was read to its end, since those columns were dropped. A
    /// source fails a stream with a config error if the login has lost a column instead.
    pub(super) fn settle_lost_fields(&mut self, selection: &Selection, outcome: &Outcome) {
        let has_config_error = outcome
            .errors
            .iter()
            .any(|error| error.failure() == Failure::Config);
        for stream in &selection.streams {
            let id = &stream.id;
            if stream.lost_fields.is_empty() {
                continue;
            }
            if outcome.complete.contains(id)
                && let Some(history) = self.history.streams.get_mut(id)
            {
                history.fields.clone_from(&stream.fields);
            } else if has_config_error {
                log::warn!(
                    "Stream {id} no longer offers `{}`. If that was hidden from the login on purpose, run \
                     `tidemark run --overwrite --stream {id} RECIPE`.",
                    stream.lost_fields.join("`, `")
                );
            }
        }
        self.copy_history_to_checkpoint(selection);
    }

    fn copy_history_to_checkpoint(&mut self, selection: &Selection) {
        // Only a run of all streams can list the partitions that version 0.1.0 read.
        if !(selection.is_partial && self.history.has_read_partitions) {
            self.checkpoint.streams = Some(self.history.streams.values().cloned().collect());
        }
    }
}
