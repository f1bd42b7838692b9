//! `tidemark run`: load the state, read, deliver, save.
//!
//! Only states that the transfer has found durable are ever saved. An overwrite is never resumed: the rows that an
//! earlier run read may have been deleted since, and nothing would remove them from the result.

mod guards;
mod remember;

use chrono::{SubsecRound, Utc};
use clap::Args;
use tidemark_protocol::{Error, Result};

use crate::checkpoint::Checkpoint;
use crate::errors::combine;
use crate::history::History;
use crate::interrupt;
use crate::recipe::Recipe;
use crate::restatement::{self, END, START};
use crate::selection::{Selected, Selection};
use crate::sinks;
use crate::source::Source;
use crate::states::States;
use crate::stores::Document;
use crate::transfer::{Outcome, Transfer};

const SHARED_POSITION: &str = "--stream: this source keeps one position for all streams, which would move past the others. Run them all.";
const RESET_ONE: &str = " To reset one stream, first run `tidemark state delete RECIPE --stream NAME`.";

#[derive(Args)]
pub(crate) struct Options {
    /// Read only this stream; may be given more than once
    #[arg(long = "stream", value_name = "NAME")]
    streams: Vec<String>,
    /// Send everything again, after the deleted assets, and replace the state on success
    #[arg(long, conflicts_with_all = ["reset", "start_date", "end_date"])]
    full: bool,
    /// Delete the saved state first
    #[arg(long, conflicts_with_all = ["start_date", "end_date"])]
    reset: bool,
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

/// A run that has loaded its checkpoint and, unless it is dry, holds the lock on it.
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
    let mut run = Run::begin(recipe, options, source)?;
    let selection = run.select()?;
    run.check_shared_position(&selection)?;
    run.check_sinks(&selection)?;
    run.remember(&selection);
    let outcome = if options.full {
        run.read_all(&selection)
    } else {
        run.read_on(&selection)
    }?;
    run.conclude(&selection, outcome)
}

impl<'a> Run<'a> {
    fn begin(recipe: &'a Recipe, options: &'a Options, source: Source) -> Result<Self> {
        let (store, key) = (recipe.store()?, Checkpoint::key(&recipe.name));
        let mut document = if options.dry_run {
            Document::new(&store, key)
        } else {
            Document::locked(&store, key)?
        };
        let resets_all = options.reset && options.streams.is_empty();
        let saved = if resets_all {
            document.load_to_replace()?
        } else {
            document.load()?
        };
        let mut checkpoint: Checkpoint = saved.unwrap_or_default();
        (checkpoint.last_run, checkpoint.records) = (Some(Utc::now().trunc_subsecs(3)), 0);
        let history = History::of(&checkpoint);
        let mut run = Self {
            recipe,
            options,
            source,
            document,
            checkpoint,
            history,
        };
        // Written at once, which also shuts out a run that wrongly believes it still holds the lock.
        run.save().map(|()| run)
    }

    fn save(&mut self) -> Result<()> {
        if self.options.dry_run {
            Ok(())
        } else {
            self.document.save(&self.checkpoint)
        }
    }

    /// Picks the streams, after `--reset` has made the run forget what it knew of them.
    fn select(&mut self) -> Result<Selection> {
        let Options {
            reset,
            streams: names,
            ..
        } = self.options;
        if !names.is_empty() && !self.checkpoint.state.is_per_stream() {
            let advice = if *reset { RESET_ONE } else { "" };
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
            (self.checkpoint.state, self.history) = Default::default();
        }
        self.checkpoint
            .state
            .forget(|id| selection.streams.iter().any(|stream| stream.id == *id));
        Ok(selection)
    }

    /// `--full`: reads from the start, and keeps the earlier state unless all goes well.
    fn read_all(&mut self, selection: &Selection) -> Result<Outcome> {
        if self.checkpoint.state.is_global() {
            return self.take_new_snapshots(selection);
        }
        self.plan_refreshes(selection);
        self.save()?;
        let mut states = self.checkpoint.state.clone();
        states.restart(selection);
        let mut outcome = start(self.recipe, self.options, selection, states)?.run_unsaved(&self.source);
        if outcome.errors.is_empty() {
            self.note_sinks_filled(selection);
        } else {
            outcome.states = self.checkpoint.state.clone();
        }
        Ok(outcome)
    }

    /// `--full` with a log. A snapshot cannot show what was deleted, so the log's position is kept throughout.
    fn take_new_snapshots(&mut self, selection: &Selection) -> Result<Outcome> {
        // An ordinary read comes first, which fails if a stream has missed changes. A dry run must skip it: a source
        // lets its server discard the log before any position that it is handed, and this one would not be saved.
        let followed = selection.only(Selected::is_incremental);
        if !self.options.dry_run && !followed.streams.is_empty() {
            let outcome = self.read_on(&followed)?;
            if !outcome.errors.is_empty() {
                return Ok(outcome);
            }
            self.checkpoint.state = outcome.states;
        }
        // Saved as it goes, so the cursor never falls and the next run finishes an interrupted snapshot.
        self.checkpoint.state.restart(selection);
        self.note_sinks_filled(selection);
        self.read_on(selection)
    }

    /// Reads from the saved state, and saves as it goes.
    fn read_on(&mut self, selection: &Selection) -> Result<Outcome> {
        self.plan_refreshes(selection);
        self.save()?;
        let transfer = start(
            self.recipe,
            self.options,
            selection,
            self.checkpoint.state.clone(),
        )?;
        Ok(transfer.run(&self.source.clone(), &mut |states, records| {
            (self.checkpoint.state, self.checkpoint.records) = (states.clone(), records);
            self.save()
        }))
    }

    /// Forgets the state of each stream that must start again. Only a full refresh that appends may go on.
    fn plan_refreshes(&mut self, selection: &Selection) {
        let Checkpoint {
            state, overwrites, ..
        } = &mut self.checkpoint;
        for stream in &selection.streams {
            let name = stream.id.to_string();
            // The state of an unfinished overwrite covers records that were never published.
            let was_overwriting = overwrites.remove(&name).is_some();
            let can_resume = stream.is_incremental() || stream.configured.stream.is_resumable;
            if was_overwriting || stream.overwrites() || !can_resume {
                state.forget(|id| *id == stream.id);
            }
            if stream.overwrites() {
                overwrites.insert(name, stream.generation);
            }
        }
        // With no incremental stream, a shared position can only be that of a refresh.
        if !selection.streams.iter().any(Selected::is_incremental) {
            state.forget_lone_shared();
        }
    }

    fn conclude(mut self, selection: &Selection, mut outcome: Outcome) -> Result<()> {
        self.settle_lost_fields(selection, &outcome);
        let checkpoint = &mut self.checkpoint;
        (checkpoint.state, checkpoint.records) = (outcome.states, outcome.records);
        let is_refreshed =
            |stream: &&Selected| !stream.is_incremental() && outcome.complete.contains(&stream.id);
        for stream in selection.streams.iter().filter(is_refreshed) {
            checkpoint.state.forget(|id| *id == stream.id);
            checkpoint.overwrites.remove(&stream.id.to_string());
        }
        if outcome.errors.is_empty() && !selection.is_partial {
            checkpoint.last_success = Some(Utc::now().trunc_subsecs(3));
        }
        outcome.errors.extend(self.save().err());
        combine(outcome.errors)
    }
}

fn restate(recipe: &Recipe, mut source: Source, options: &Options) -> Result<()> {
    let now = Utc::now();
    for (flag, key, text) in [
        ("--start-date", START, &options.start_date),
        ("--end-date", END, &options.end_date),
    ] {
        if let Some(text) = text {
            source = restatement::with_date(source, key, restatement::date(flag, text, now)?);
        }
    }
    let selection = restatement::windowed(
        &source,
        &Selection::new(recipe, &source, &options.streams, &History::default())?,
    )?;
    let transfer = start(recipe, options, &selection, States::default())?;
    combine(transfer.run_unsaved(&source).errors)
}

fn start<'a>(
    recipe: &Recipe,
    options: &Options,
    selection: &'a Selection,
    states: States,
) -> Result<Transfer<'a>> {
    Ok(match options.dry_run {
        true => Transfer::new(
            &format!("{} (dry run)", recipe.name),
            selection,
            Vec::new(),
            states,
        ),
        false => Transfer::new(&recipe.name, selection, sinks::open(recipe, selection)?, states),
    })
}
