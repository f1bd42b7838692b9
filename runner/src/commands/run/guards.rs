//! Refuses a run that would succeed and leave a wrong copy.

use std::path::Path;

use tidemark_protocol::{Error, Result, SyncMode};

use super::{Run, SHARED_POSITION};
use crate::errors::combine;
use crate::selection::{Selected, Selection};
use crate::sinks;

impl Run<'_> {
    /// Refuses a run that would move a log's position past changes that a stream still needs.
    pub(super) fn check_shared_position(&self, selection: &Selection) -> Result<()> {
        if self.source.takes_no_snapshots() && selection.is_partial {
            return Err(Error::config(SHARED_POSITION));
        }
        if self.source.takes_no_snapshots() && self.options.full {
            return Err(Error::config(
                "--full: the source's `snapshot` is never, so no table would be read. Remove that key.",
            ));
        }
        let follows_log = |id| {
            self.history
                .streams
                .get(id)
                .is_some_and(|synced| synced.mode == Some(SyncMode::Incremental))
        };
        if self.checkpoint.state.is_global() && selection.stalled.iter().any(follows_log) {
            let mut errors = selection.missing.clone();
            errors.push(Error::config(
                "No stream is read until that is fixed or the stream is left out, as it would miss its changes.",
            ));
            return combine(errors);
        }
        Ok(())
    }

    /// Refuses a sink that lacks the records that the state covers.
    pub(super) fn check_sinks(&mut self, selection: &Selection) -> Result<()> {
        let recipe = self.recipe;
        let fingerprints: Vec<_> = recipe
            .sinks()
            .iter()
            .map(|entry| sinks::fingerprint(recipe, entry))
            .collect();
        let earlier = std::mem::replace(&mut self.checkpoint.sinks, fingerprints);
        let has_other_sinks =
            !earlier.is_empty() && self.checkpoint.sinks.iter().any(|sink| !earlier.contains(sink));
        if self.take_over_from_namesake() && has_other_sinks {
            // Its sinks may be written like these, as `./out`, and yet be other folders.
            self.history
                .streams
                .values_mut()
                .for_each(|synced| synced.sinks = Some(Vec::new()));
        }
        if self.options.full || self.options.reset {
            return Ok(());
        }
        let state = &self.checkpoint.state;
        let goes_on = |stream: &&Selected| !stream.overwrites() && state.may_cover(&stream.id);
        for stream in selection.streams.iter().filter(goes_on) {
            let filled = self
                .history
                .streams
                .get(&stream.id)
                .and_then(|synced| synced.sinks.as_ref());
            if filled.is_some_and(|filled| {
                sinks::copies_of(recipe, &stream.id)
                    .iter()
                    .any(|sink| !filled.contains(sink))
            }) {
                return Err(Error::config(format!(
                    "The state of {} was saved with other sinks, so a new one would lack the earlier records of {}. \
                     Empty the new sink, and run with --full to fill it. If two recipes share this name by accident, \
                     give each a `name` of its own.",
                    recipe.name, stream.id
                )));
            }
        }
        if has_other_sinks {
            log::warn!(
                "The state of {} was saved with other sinks, or in another folder. If a sink is new, run with --full to \
                 fill it. If two recipes share this name by accident, give each a `name` of its own.",
                recipe.name
            );
        }
        Ok(())
    }

    /// Notes this recipe's file as the state's user. Says whether another file, which still exists, was the last one.
    fn take_over_from_namesake(&mut self) -> bool {
        let own = self.recipe.file_if_store_is_shared();
        let earlier = std::mem::replace(&mut self.checkpoint.recipe_file, own.clone());
        earlier
            .zip(own)
            .is_some_and(|(earlier, own)| earlier != own && Path::new(&earlier).is_file())
    }
}
