//! `run --overwrite`: replaces a stream's copy in every sink, and goes on incrementally from there.
//!
//! The checkpoint lists the stream before any sink is touched, and until every sink has its new copy. So after a
//! failure the next run starts the rebuild again, and never adds changes to a copy that is old or half replaced.

use tidemark_protocol::{Error, Result, assets};

use super::Run;
use crate::commands::backfill;
use crate::sinks;
use crate::source::restatement::{self, format_time};
use crate::source::selection::{self, Selection, is_named};
use crate::state::SourceState;

impl Run<'_> {
    /// Picks the streams, and lists those that `--overwrite` means in the checkpoint.
    pub(super) fn select_to_rebuild(&mut self) -> Result<Selection> {
        let names = &self.options.streams;
        self.history
            .forget_choices(|id| names.is_empty() || names.iter().any(|name| is_named(id, name.trim())));
        self.history.may_lack_full_refreshes &= !names.is_empty();
        // Where the streams share a position, the others are read too, so that none misses its changes.
        let only = if self.checkpoint.state.is_per_stream() {
            &names[..]
        } else {
            &[]
        };
        let selection = Selection::new(self.recipe, &self.source, only, &self.history)?;
        let ids: Vec<_> = selection.ids().cloned().collect();
        if names.len() > only.len() {
            for name in names {
                let id = selection::find(&ids, name)
                    .map_err(|cause| Error::config(format!("--stream: in this recipe, {cause}")))?;
                self.checkpoint.rebuilds.insert(id.clone());
            }
            return Ok(selection);
        }
        // No stream needs the log's position any more, and the server may have lost it.
        if !self.checkpoint.state.is_per_stream() && selection.errors.is_empty() {
            self.checkpoint.state = SourceState::default();
        }
        self.checkpoint.rebuilds.extend(ids);
        Ok(selection)
    }

    /// Has the sinks replace each stream whose rebuild is unfinished.
    pub(super) fn mark_rebuilds(&mut self, selection: &mut Selection) -> Result<()> {
        for stream in &mut selection.streams {
            stream.is_rebuilt = self.checkpoint.rebuilds.contains(&stream.id);
            if stream.is_rebuilt && self.source.takes_no_snapshots() {
                return Err(Error::config(
                    "--overwrite: the source's `snapshot` is never, so no table would be read. Remove that key.",
                ));
            }
            if stream.is_rebuilt && !self.options.overwrite {
                log::info!(
                    "The last overwrite of {} did not finish, so it starts again.",
                    stream.id
                );
            }
        }
        self.check_start_dates(selection)
    }

    /// A rebuilt copy begins at `start_date`. Refuses to drop what a backfill has put before that date. A
    /// new sink that `--full` fills begins there too, but loses nothing by it.
    fn check_start_dates(&self, selection: &Selection) -> Result<()> {
        if !selection.is_tidemark_source || (self.checkpoint.rebuilds.is_empty() && !self.options.full) {
            return Ok(());
        }
        let settings = restatement::settings_of(&self.source)?;
        for stream in &selection.streams {
            let id = &stream.id;
            let fills_new_sink = self.options.full
                && self.history.filled_sinks(id).is_some_and(|filled| {
                    sinks::copies_of(self.recipe, id)
                        .iter()
                        .any(|sink| !filled.contains(sink))
                });
            let is_dated = (stream.is_rebuilt || fills_new_sink)
                && !selection.follows_log(stream)
                && *id != assets::stream_id();
            let Some(start) = settings.stream(id).window.start().filter(|_| is_dated) else {
                continue;
            };
            match backfill::earliest_date(self.recipe, id)? {
                Some((earliest, _)) if earliest < start && !stream.is_rebuilt => {
                    log::warn!(
                        "The new sink lacks what was backfilled of {id}. Repeat that backfill with --reset."
                    );
                }
                Some((earliest, key)) if earliest < start => {
                    return Err(Error::config(format!(
                        "--overwrite would drop the rows of {id} that a backfill has loaded before `start_date`. For \
                         this run, set that to {}. To drop those rows, first remove `{key}` from the state store.",
                        format_time(earliest)
                    )));
                }
                _ => log::warn!(
                    "The new copy of {id} begins at its `start_date`, {}.",
                    format_time(start)
                ),
            }
        }
        Ok(())
    }
}
