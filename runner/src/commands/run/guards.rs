//! Refuses a run that would succeed and leave a wrong copy.

use std::path::Path;

use tidemark_protocol::{Error, Result, SyncMode};

use super::{Run, SHARED_POSITION};
use crate::common::errors::combine;
use crate::sinks;
use crate::source::selection::Selection;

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
                .is_some_and(|history| history.mode == Some(SyncMode::Incremental))
        };
        if self.checkpoint.state.is_global() && selection.stalled.iter().any(|(id, _)| follows_log(id)) {
            let mut errors = selection.errors.clone();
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
        let fingerprints = sinks::fingerprints(recipe);
        let earlier = std::mem::replace(&mut self.checkpoint.sinks, fingerprints);
        let has_other_sinks =
            !earlier.is_empty() && self.checkpoint.sinks.iter().any(|sink| !earlier.contains(sink));
        if self.replace_recipe_file() && has_other_sinks {
            // Another recipe of this name made the last run. Its sinks may be written like these, as `./out`,
            // and still be other folders, so none of these counts as filled.
            for history in self.history.streams.values_mut() {
                history.sinks = Some(Vec::new());
            }
        }
        if self.options.full || self.options.reset {
            return Ok(());
        }
        for stream in &selection.streams {
            let resumes = !stream.overwrites() && self.checkpoint.state.may_cover(&stream.id);
            let Some(filled) = self.history.filled_sinks(&stream.id) else {
                continue;
            };
            if resumes
                && sinks::copies_of(recipe, &stream.id)
                    .iter()
                    .any(|sink| !filled.contains(sink))
            {
                return Err(Error::config(format!(
                    "The state of {} was saved with other sinks, so a new one would lack the earlier records of {}. \
                     Run with --full to fill an empty sink, or with --overwrite to rebuild all. If two recipes \
                     share this name by accident, give each a `name` of its own.",
                    recipe.name, stream.id
                )));
            }
        }
        if has_other_sinks && !self.options.overwrite {
            log::warn!(
                "The state of {} was saved with other sinks, or in another folder. If a sink is new, run with --full to \
                 fill it. If two recipes share this name by accident, give each a `name` of its own.",
                recipe.name
            );
        }
        Ok(())
    }

    /// Saves this recipe's file in the checkpoint. Returns whether the last run came from another file that
    /// still exists.
    fn replace_recipe_file(&mut self) -> bool {
        let own = self.recipe.file_if_store_is_shared();
        let earlier = std::mem::replace(&mut self.checkpoint.recipe_file, own.clone());
        match (earlier, own) {
            (Some(earlier), Some(own)) => earlier != own && Path::new(&earlier).is_file(),
            _ => false,
        }
    }
}
