//! `tidemark run`: load the state, read, deliver, save.
//!
//! Only a state that the transfer has found durable is ever saved. An overwrite is never resumed: the rows
//! that an earlier run read may have been deleted since, and nothing would remove them from the result.

mod guards;
mod history;
mod rebuild;

use chrono::{SubsecRound, Utc};
use clap::Args;
use tempfile::TempDir;
use tidemark_protocol::{Error, Result, StreamId};

use crate::common::errors::combine;
use crate::common::{files, interrupt};
use crate::recipe::Recipe;
use crate::sinks;
use crate::source::Source;
use crate::source::restatement::{self, END, START};
use crate::source::selection::{SelectedStream, Selection};
use crate::state::stores::unique_token;
use crate::state::{Checkpoint, Document, History, SourceState};
use crate::transfer::{Outcome, Transfer};

const SHARED_POSITION: &str = "--stream: this source keeps one position for all streams, which would move past the others. Run them all.";
const RESET_ONE_STREAM: &str =
    " To reset one stream, first run `tidemark state delete RECIPE --stream NAME`.";

#[derive(Args, Default)]
pub(crate) struct Options {
    /// Read only this stream; may be given more than once
    #[arg(long = "stream", value_name = "NAME")]
    streams: Vec<String>,
    /// Send everything again, with the deletions that are due, and replace the state on success
    #[arg(long, conflicts_with_all = ["reset", "start_date", "end_date"])]
    full: bool,
    /// Delete the saved state first
    #[arg(long, conflicts_with_all = ["start_date", "end_date"])]
    reset: bool,
    /// Read the streams from the start, replace what the sinks hold, and go on from there
    #[arg(long, conflicts_with_all = ["full", "reset", "start_date", "end_date"])]
    overwrite: bool,
    /// Read and count, but deliver nothing and save nothing
    #[arg(long)]
    dry_run: bool,
    /// Restate from this date on, leaving the saved state alone
    #[arg(long, value_name = "DATE")]
    start_date: Option<String>,
    /// Restate up to this date, which is left out
    #[arg(long, value_name = "DATE")]
    end_date: Option<String>,
}

/// A run that has loaded its checkpoint. Unless it is a dry run, it holds the lock on it.
struct Run<'a> {
    recipe: &'a Recipe,
    options: &'a Options,
    source: Source,
    document: Document,
    checkpoint: Checkpoint,
    history: History,
}

pub(crate) fn execute(recipe: &Recipe, options: &Options) -> Result<()> {
    interrupt::catch_signals();
    let source = recipe.source()?;
    if options.start_date.is_some() || options.end_date.is_some() {
        return restate(recipe, source, options);
    }
    let store = recipe.store()?;
    let key = Checkpoint::key(&recipe.name);
    let document = if options.dry_run {
        Document::new(&store, key)
    } else {
        Document::locked(&store, key)?
    };
    Run::begin(recipe, options, source, document)?.run()
}

/// An ordinary run of some streams, or of all if they share a position. The caller holds the recipe's lock.
pub(crate) fn sync(recipe: &Recipe, streams: &[StreamId]) -> Result<()> {
    let checkpoint = Checkpoint::load(recipe)?;
    let mut options = Options::default();
    if checkpoint.state.is_per_stream() {
        options.streams = streams.iter().map(ToString::to_string).collect();
    }
    let document = Document::new(&recipe.store()?, Checkpoint::key(&recipe.name));
    Run::begin(recipe, &options, recipe.source()?, document)?.run()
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
        checkpoint.last_run = Some(Utc::now().trunc_subsecs(3));
        checkpoint.records = 0;
        checkpoint.id.get_or_insert_with(unique_token);
        let history = History::of(&checkpoint);
        let mut run = Self {
            recipe,
            options,
            source,
            document,
            checkpoint,
            history,
        };
        // Saving at once also shuts out an older run that wrongly believes it still holds the lock.
        run.save()?;
        Ok(run)
    }

    fn run(mut self) -> Result<()> {
        let mut selection = if self.options.overwrite {
            self.select_to_rebuild()?
        } else {
            self.select()?
        };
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
        self.finish(&selection, outcome)
    }

    fn save(&mut self) -> Result<()> {
        if self.options.dry_run {
            Ok(())
        } else {
            self.document.save(&self.checkpoint)
        }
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
        if !self.options.dry_run && !followed.streams.is_empty() {
            let outcome = self.read_from_state(&followed)?;
            if !outcome.errors.is_empty() {
                return Ok(outcome);
            }
            self.checkpoint.state = outcome.state;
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
        self.read_from_state(&selection)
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
    fn finish(mut self, selection: &Selection, mut outcome: Outcome) -> Result<()> {
        self.settle_lost_fields(selection, &outcome);
        let checkpoint = &mut self.checkpoint;
        checkpoint.state = outcome.state;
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
        outcome.errors.extend(self.save().err());
        combine(outcome.errors)
    }
}

/// `--start-date` and `--end-date`: reads a period again, and leaves the saved state alone.
fn restate(recipe: &Recipe, mut source: Source, options: &Options) -> Result<()> {
    let now = Utc::now();
    for (flag, key, text) in [
        ("--start-date", START, &options.start_date),
        ("--end-date", END, &options.end_date),
    ] {
        if let Some(text) = text {
            source = restatement::with_date(source, key, restatement::parse_date(flag, text, now)?);
        }
    }
    let selection = restatement::select(recipe, &source, &options.streams)?;
    let transfer = new_transfer(recipe, options, &selection, SourceState::default())?;
    combine(transfer.run_unsaved(&source).errors)
}

fn new_transfer<'a>(
    recipe: &Recipe,
    options: &Options,
    selection: &'a Selection,
    state: SourceState,
) -> Result<Transfer<'a>> {
    if options.dry_run {
        let label = format!("{} (dry run)", recipe.name);
        return Ok(Transfer::new(&label, selection, Vec::new(), state));
    }
    Ok(Transfer::new(
        &recipe.name,
        selection,
        sinks::open(recipe, selection)?,
        state,
    ))
}
