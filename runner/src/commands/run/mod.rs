//! `tidemark run`: load the state, read, deliver, save.
//!
//! Only a state that the transfer has found durable is ever saved. An overwrite is never resumed: the rows
//! that an earlier run read may have been deleted since, and nothing would remove them from the result.

mod guards;
mod history;
mod options;
mod rebuild;
mod restate;
mod schedule;

use std::collections::HashMap;

use chrono::{SubsecRound, Utc};
pub(crate) use options::Options;
pub(crate) use schedule::execute;
use tempfile::TempDir;
use tidemark_protocol::{Error, Result, Settings, StreamId};

use crate::common::errors::combine;
use crate::common::files;
use crate::common::interrupt::Timeout;
use crate::recipe::Recipe;
use crate::sinks;
use crate::source::Source;
use crate::source::selection::{SelectedStream, Selection};
use crate::state::stores::unique_token;
use crate::state::{Checkpoint, Document, History, SourceState};
use crate::transfer::{Outcome, Transfer, report};

const SHARED_POSITION: &str = "--stream: this source keeps one position for all streams, which would move past the others. Run them all.";
const RESET_ONE_STREAM: &str =
    " To reset one stream, first run `tidemark state delete RECIPE --stream NAME`.";

/// A run that has loaded its checkpoint. Unless it is a dry run, it holds the lock on it.
struct Run<'a> {
    recipe: &'a Recipe,
    options: &'a Options,
    source: Source,
    document: Document,
    checkpoint: Checkpoint,
    /// The checkpoint as the store has it. `None` once a save has failed.
    last_saved: Option<Checkpoint>,
    history: History,
}

/// How a run ended that got as far as reading.
struct Finished {
    result: Result<()>,
    has_complete_stream: bool,
}

/// Runs a recipe once. The error is that of a run that read nothing.
fn run_once(recipe: &Recipe, options: &Options) -> Result<Finished> {
    let _timeout = options.timeout.map(Timeout::start);
    if options.start_date.is_some() || options.end_date.is_some() {
        return Ok(Finished {
            result: restate::execute(recipe, recipe.source()?, options),
            has_complete_stream: false,
        });
    }
    let source = recipe.source().inspect_err(|error| {
        if !options.dry_run {
            // The error at hand says more than a failure to note it would.
            let _ = note_broken_source(recipe, error);
        }
    })?;
    let store = recipe.store()?;
    let key = Checkpoint::key(&recipe.name);
    let document = if options.dry_run {
        Document::new(&store, key)
    } else {
        Document::locked(&store, key)?
    };
    Run::begin(recipe, options, source, document)?.run()
}

/// Notes in the status that the source could not be set up, unless the recipe has never run.
fn note_broken_source(recipe: &Recipe, error: &Error) -> Result<()> {
    let (store, key) = (recipe.store()?, Checkpoint::key(&recipe.name));
    if store.get(&key)?.is_none() {
        return Ok(());
    }
    let mut document = Document::locked(&store, key)?;
    let mut checkpoint: Checkpoint = document.load()?.unwrap_or_default();
    checkpoint.status.fail_run(error, &[]);
    document.save(&checkpoint)
}

/// An ordinary run of some streams, or of all if they share a position. The caller holds the recipe's lock.
pub(crate) fn sync(recipe: &Recipe, streams: &[StreamId]) -> Result<()> {
    let checkpoint = Checkpoint::load(recipe)?;
    let mut options = Options::default();
    if checkpoint.state.is_per_stream() {
        options.streams = streams.iter().map(ToString::to_string).collect();
    }
    let document = Document::new(&recipe.store()?, Checkpoint::key(&recipe.name));
    Run::begin(recipe, &options, recipe.source()?, document)?
        .run()?
        .result
}

impl<'a> Run<'a> {
    fn begin(
        recipe: &'a Recipe,
        options: &'a Options,
        source: Source,
        mut document: Document,
    ) -> Result<Self> {
        let resets_all = options.reset && options.streams.is_empty();
        let saved = if resets_all {
            document.load_to_replace()?
        } else {
            document.load()?
        };
        let mut checkpoint: Checkpoint = saved.unwrap_or_default();
        let now = Utc::now().trunc_subsecs(3);
        checkpoint.last_run = Some(now);
        checkpoint.status.begin_run(now);
        checkpoint.records = 0;
        checkpoint.id.get_or_insert_with(unique_token);
        let history = History::of(&checkpoint);
        let mut run = Self {
            recipe,
            options,
            source,
            document,
            checkpoint,
            last_saved: None,
            history,
        };
        // Saving at once also shuts out an older run that wrongly believes it still holds the lock.
        run.save()?;
        Ok(run)
    }

    fn run(mut self) -> Result<Finished> {
        let error = match self.read() {
            Ok((selection, outcome)) => return Ok(self.finish(&selection, outcome)),
            Err(error) => error,
        };
        // Only the status changes. What the run had planned for the rest of the checkpoint did not happen.
        if let Some(saved) = self.last_saved.take() {
            self.checkpoint = saved;
            self.checkpoint.status.fail_run(&error, &self.options.streams);
            let _ = self.save();
        }
        Err(error)
    }

    fn read(&mut self) -> Result<(Selection, Outcome)> {
        let mut selection = if self.options.overwrite {
            self.select_to_rebuild()?
        } else {
            self.select()?
        };
        if self.options.timeout.is_some() {
            self.put_waiting_streams_first(&mut selection);
        }
        if self.options.every.is_some() && selection.is_tidemark_source {
            self.source.config[Settings::REPEATS_SOON_KEY] = true.into();
        }
        self.mark_rebuilds(&mut selection)?;
        selection.attach(self.recipe, &self.checkpoint);
        self.check_shared_position(&selection)?;
        self.check_sinks(&selection)?;
        self.record_selection(&selection);
        let _scratch_folder = self.place_row_indexes(&selection)?;
        let outcome = if self.options.full {
            self.read_from_start(&selection)?
        } else {
            self.read_from_state(&selection)?
        };
        Ok((selection, outcome))
    }

    /// A run that keeps timing out would otherwise never reach the last streams.
    fn put_waiting_streams_first(&self, selection: &mut Selection) {
        let statuses = self.checkpoint.status.streams.iter();
        let attempts: HashMap<_, _> = statuses
            .map(|status| (&status.stream, status.last_attempt))
            .collect();
        selection
            .streams
            .sort_by_key(|stream| attempts.get(&stream.id).copied().flatten());
    }

    fn save(&mut self) -> Result<()> {
        if !self.options.dry_run {
            self.last_saved = None;
            self.document.save(&self.checkpoint)?;
            self.last_saved = Some(self.checkpoint.clone());
        }
        Ok(())
    }

    /// Picks the streams. With `--reset`, it also forgets their state.
    fn select(&mut self) -> Result<Selection> {
        let Options {
            reset,
            streams: names,
            ..
        } = self.options;
        if !names.is_empty() && !self.checkpoint.state.is_per_stream() {
            let advice = if *reset { RESET_ONE_STREAM } else { "" };
            return Err(Error::config(format!("{SHARED_POSITION}{advice}")));
        }
        if !reset {
            return Selection::new(self.recipe, &self.source, names, &self.history);
        }
        // Partitions that were read before must still be found by `--stream`.
        let blank = History {
            has_read_partitions: !names.is_empty(),
            ..History::default()
        };
        let selection = Selection::new(self.recipe, &self.source, names, &blank)?;
        if names.is_empty() {
            self.checkpoint.state = SourceState::default();
            self.history = History::default();
        }
        for id in selection.ids() {
            self.checkpoint.state.forget(id);
        }
        Ok(selection)
    }

    /// Has the source keep its row indexes in the store. A dry run with no state needs none of those, and gets
    /// a temporary folder, which is returned.
    fn place_row_indexes(&mut self, selection: &Selection) -> Result<Option<TempDir>> {
        if !selection.keeps_row_index {
            return Ok(None);
        }
        let mut url = self.recipe.row_index_url(&self.source);
        let mut scratch_folder = None;
        if url.is_some() && self.options.dry_run && self.checkpoint.state.positions().next().is_none() {
            let folder = tempfile::tempdir().map_err(files::temporary_folder_error)?;
            url = Some(folder.path().display().to_string());
            scratch_folder = Some(folder);
        }
        self.source.keep_row_indexes(url, &self.recipe.name);
        if self.options.dry_run {
            self.source.announce_dry_run();
        }
        Ok(scratch_folder)
    }

    /// `--full`: reads from the start, and keeps the earlier state unless all goes well.
    fn read_from_start(&mut self, selection: &Selection) -> Result<Outcome> {
        if self.checkpoint.state.is_global() {
            return self.take_new_snapshots(selection);
        }
        self.plan_refreshes(selection);
        self.save()?;
        let mut state = self.checkpoint.state.clone();
        state.restart(selection.ids());
        let mut outcome =
            new_transfer(self.recipe, self.options, selection, state)?.run_unsaved(&self.source);
        if outcome.errors.is_empty() {
            self.note_sinks_filled(selection);
        } else {
            outcome.state = self.checkpoint.state.clone();
        }
        Ok(outcome)
    }

    /// `--full` with a change log. A snapshot cannot show what was deleted, so the log's position is kept
    /// throughout.
    fn take_new_snapshots(&mut self, selection: &Selection) -> Result<Outcome> {
        // An ordinary read comes first, which fails if a stream has missed changes. A dry run must skip it: a
        // source lets its server discard the log before any position that it is handed, and this one would
        // not be saved.
        let followed = selection.only(SelectedStream::is_incremental);
        let mut outcome = Outcome::empty(SourceState::default(), Vec::new());
        if !self.options.dry_run && !followed.streams.is_empty() {
            outcome = self.read_from_state(&followed)?;
            if !outcome.errors.is_empty() {
                return Ok(outcome);
            }
            self.checkpoint.state = outcome.state.clone();
        }
        // The snapshots save their state as they go, so the log's cursor never falls and the next run
        // finishes them.
        self.checkpoint.state.restart(selection.ids());
        self.note_sinks_filled(selection);
        // The read above has checked the sinks' tables, and has made those of a new sink.
        let mut selection = selection.clone();
        for stream in &mut selection.streams {
            stream.stale_sinks.clear();
        }
        outcome.add(self.read_from_state(&selection)?);
        Ok(outcome)
    }

    /// Reads from the saved state, and saves as it goes.
    fn read_from_state(&mut self, selection: &Selection) -> Result<Outcome> {
        self.plan_refreshes(selection);
        self.save()?;
        let transfer = new_transfer(
            self.recipe,
            self.options,
            selection,
            self.checkpoint.state.clone(),
        )?;
        Ok(transfer.run(&self.source.clone(), &mut |state, records| {
            self.checkpoint.state = state.clone();
            self.checkpoint.records = records;
            self.save()
        }))
    }

    /// Forgets the state of each stream that must start again. A full refresh resumes only if it appends.
    fn plan_refreshes(&mut self, selection: &Selection) {
        let Checkpoint {
            state,
            overwrites,
            last_rebuilds,
            ..
        } = &mut self.checkpoint;
        for stream in &selection.streams {
            let name = stream.id.to_string();
            // The state of an unfinished overwrite covers records that were never published.
            let was_overwriting = overwrites.remove(&name).is_some();
            let can_resume = stream.is_incremental() || stream.configured.stream.is_resumable;
            if was_overwriting || stream.overwrites() || !can_resume {
                state.forget(&stream.id);
            }
            if let Some(generation) = stream.last_rebuild {
                last_rebuilds.insert(name.clone(), generation);
            }
            if stream.overwrites() {
                overwrites.insert(name, stream.generation);
            }
        }
        // With no incremental stream, a shared position can only come from a full refresh.
        if !selection.streams.iter().any(SelectedStream::is_incremental) {
            state.forget_unused_shared();
        }
    }

    /// Saves the final state. A full refresh that was delivered whole starts again in the next run.
    fn finish(mut self, selection: &Selection, mut outcome: Outcome) -> Finished {
        self.settle_lost_fields(selection, &outcome);
        let checkpoint = &mut self.checkpoint;
        checkpoint.state = std::mem::take(&mut outcome.state);
        checkpoint.records = outcome.records;
        let is_refreshed =
            |stream: &&SelectedStream| !stream.is_incremental() && outcome.complete.contains(&stream.id);
        for stream in selection.streams.iter().filter(is_refreshed) {
            checkpoint.state.forget(&stream.id);
            checkpoint.overwrites.remove(&stream.id.to_string());
        }
        for id in &outcome.complete {
            checkpoint.forget_stale_sinks(id, &sinks::copies_of(self.recipe, id));
            if checkpoint.rebuilds.remove(id) {
                checkpoint.overwrites.remove(&id.to_string());
            }
        }
        if outcome.errors.is_empty() && !selection.is_partial {
            checkpoint.last_success = Some(Utc::now().trunc_subsecs(3));
        }
        let is_news = self.is_news(&outcome);
        let error = combine(outcome.errors.clone()).err();
        let is_partial = selection.is_partial || outcome.streams.len() < selection.streams.len();
        self.checkpoint
            .status
            .end_run(&outcome.streams, error.as_ref(), is_partial);
        outcome.errors.extend(self.save().err());
        match self.options.every {
            None => report::show(&self.options.label(self.recipe), &outcome),
            Some(_) if is_news => report::show_verdict(&self.recipe.name, &outcome),
            Some(_) => {}
        }
        Finished {
            has_complete_stream: !outcome.complete.is_empty(),
            result: combine(outcome.errors),
        }
    }

    /// Whether a cycle of `--every` is worth a line in the log: a row has changed, or the run has ended otherwise
    /// than the one before. A full refresh sends rows whether they have changed or not.
    fn is_news(&self, outcome: &Outcome) -> bool {
        let has_changes = outcome
            .streams
            .iter()
            .any(|stream| stream.counts.records > 0 && !stream.is_full_refresh);
        has_changes || self.checkpoint.status.is_failing == outcome.errors.is_empty()
    }
}

fn new_transfer<'a>(
    recipe: &Recipe,
    options: &Options,
    selection: &'a Selection,
    state: SourceState,
) -> Result<Transfer<'a>> {
    let sinks = if options.dry_run {
        Vec::new()
    } else {
        sinks::open(recipe, selection)?
    };
    Ok(Transfer::new(&options.label(recipe), selection, sinks, state))
}
