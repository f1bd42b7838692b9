//! `tidemark run`: load the state, read, deliver, save.
//!
//! Only states that the transfer has found durable are ever saved. The state of a full refresh is
//! cleared only after it was delivered to its end, so until then the next run goes on with it.

use chrono::{SubsecRound, Utc};
use clap::Args;
use tidemark_protocol::{Error, Result, StreamId, assets};

use crate::checkpoint::Checkpoint;
use crate::interrupt;
use crate::recipe::Recipe;
use crate::restatement::{self, END, START};
use crate::selection::Selection;
use crate::sinks::{self, Sink};
use crate::source::Source;
use crate::states::States;
use crate::stores::Document;
use crate::transfer::{self, Outcome, Transfer};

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

pub(crate) fn execute(recipe: &Recipe, options: &Options) -> Result<()> {
    interrupt::catch_signals();
    let source = recipe.source()?;
    if options.start_date.is_some() || options.end_date.is_some() {
        return restate(recipe, source, options);
    }
    let (store, key) = (recipe.store()?, Checkpoint::key(&recipe.name));
    let mut document =
        if options.dry_run { Document::new(&store, key) } else { Document::locked(&store, key)? };
    let mut checkpoint = match document.load::<Checkpoint>() {
        Ok(saved) => saved.unwrap_or_default(),
        Err(error)
            if error.failure() == tidemark_protocol::Failure::Config
                && options.reset
                && options.streams.is_empty() =>
        {
            Checkpoint::default()
        }
        Err(error) => return Err(error),
    };
    let mut save = |checkpoint: &Checkpoint| if options.dry_run { Ok(()) } else { document.save(checkpoint) };
    (checkpoint.last_run, checkpoint.records) = (Some(Utc::now().trunc_subsecs(3)), 0);
    // Written at once, which also shuts out a run that wrongly believes it still holds the lock.
    save(&checkpoint)?;

    let mut selection = Selection::new(recipe, source.discover()?, &options.streams)?;
    if !options.streams.is_empty() && !checkpoint.state.is_per_stream() {
        return Err(Error::config(
            "--stream: this source keeps one position for all streams, which would move past the others. Run them all.",
        ));
    }
    let cleared = |states: &States| {
        let mut states = if options.streams.is_empty() { States::default() } else { states.clone() };
        states.forget(|id| selection.streams.iter().any(|stream| stream.id == *id));
        states
    };
    let outcome = if options.full {
        // An overwrite that is under way would lose its files to this one, so it is given up first.
        let overwritten =
            |id: &StreamId| selection.streams.iter().any(|stream| stream.overwrites() && stream.id == *id);
        checkpoint.state.forget(overwritten);
        save(&checkpoint)?;
        let transfer = Transfer::new(
            &label(recipe, options),
            &selection,
            open_sinks(recipe, &selection, options)?,
            cleared(&checkpoint.state),
        );
        let deletions = selection.only(|stream| {
            stream.id == assets::stream_id() && stream.is_incremental() && checkpoint.state.has(&stream.id)
        });
        let mut outcome = match deletions.streams.is_empty() {
            true => transfer.run(&source, &mut |_, _| Ok(())),
            false => transfer.run_after_deletions(&source, &deletions, &checkpoint.state),
        };
        if !outcome.errors.is_empty() {
            outcome.states = checkpoint.state.clone();
        }
        outcome
    } else {
        if options.reset {
            checkpoint.state = cleared(&checkpoint.state);
        }
        if plan_overwrites(recipe, &mut selection, &mut checkpoint) || options.reset {
            save(&checkpoint)?;
        }
        let transfer = Transfer::new(
            &label(recipe, options),
            &selection,
            open_sinks(recipe, &selection, options)?,
            checkpoint.state.clone(),
        );
        transfer.run(&source, &mut |states, records| {
            (checkpoint.state, checkpoint.records) = (states.clone(), records);
            save(&checkpoint)
        })
    };
    let mut errors = conclude(&mut checkpoint, &selection, outcome);
    errors.extend(save(&checkpoint).err());
    transfer::combine(errors)
}

/// Lets each overwrite go on in its generation or start a new one, and says whether there are any.
fn plan_overwrites(recipe: &Recipe, selection: &mut Selection, checkpoint: &mut Checkpoint) -> bool {
    let mut changed = false;
    for stream in &mut selection.streams {
        let name = stream.id.to_string();
        let can_resume = stream.configured.stream.is_resumable && checkpoint.state.has(&stream.id);
        let under_way = checkpoint.overwrites.remove(&name);
        // What an overwrite has staged is published by nothing else, and what was appended is not part of one.
        let goes_on = match under_way {
            Some(_) => can_resume && stream.overwrites() && sinks::can_resume_overwrites(recipe),
            None => stream.is_incremental() || (can_resume && !stream.overwrites()),
        };
        if !goes_on {
            checkpoint.state.forget(|id| *id == stream.id);
        }
        if stream.overwrites() {
            stream.generation = under_way.filter(|_| goes_on).unwrap_or(stream.generation);
            checkpoint.overwrites.insert(name, stream.generation);
        }
        changed |= stream.overwrites();
    }
    changed
}

fn conclude(checkpoint: &mut Checkpoint, selection: &Selection, outcome: Outcome) -> Vec<Error> {
    (checkpoint.state, checkpoint.records) = (outcome.states, outcome.records);
    let refreshed = selection
        .streams
        .iter()
        .filter(|stream| !stream.is_incremental() && outcome.complete.contains(&stream.id));
    let refreshed: Vec<&StreamId> = refreshed.map(|stream| &stream.id).collect();
    checkpoint.state.forget(|id| refreshed.contains(&id));
    for id in refreshed {
        checkpoint.overwrites.remove(&id.to_string());
    }
    if outcome.errors.is_empty() {
        checkpoint.last_success = Some(Utc::now().trunc_subsecs(3));
    }
    outcome.errors
}

fn restate(recipe: &Recipe, mut source: Source, options: &Options) -> Result<()> {
    let now = Utc::now();
    for (flag, key, text) in
        [("--start-date", START, &options.start_date), ("--end-date", END, &options.end_date)]
    {
        if let Some(text) = text {
            source = restatement::with_date(source, key, restatement::date(flag, text, now)?);
        }
    }
    let selection =
        restatement::windowed(&source, &Selection::new(recipe, source.discover()?, &options.streams)?)?;
    let transfer = Transfer::new(
        &label(recipe, options),
        &selection,
        open_sinks(recipe, &selection, options)?,
        States::default(),
    );
    transfer::combine(transfer.run(&source, &mut |_, _| Ok(())).errors)
}

fn open_sinks(recipe: &Recipe, selection: &Selection, options: &Options) -> Result<Vec<Box<dyn Sink>>> {
    if options.dry_run { Ok(Vec::new()) } else { sinks::open(recipe, selection) }
}

fn label(recipe: &Recipe, options: &Options) -> String {
    if options.dry_run { format!("{} (dry run)", recipe.name) } else { recipe.name.clone() }
}
