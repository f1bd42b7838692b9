//! `tidemark verify`: reads the source afresh, and compares it with what the sinks hold.
//!
//! A first pass lists the keys that differ. The application may have written those rows, so each is only a
//! suspect. Further passes sync, and read both sides again. A suspect counts as wrong only if it never
//! becomes equal and its copy never changes, and `--repair` touches no other row.

mod comparison;
mod digest;
mod fresh;
mod pass;
mod repair;
mod report;
mod suspects;

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use comparison::Comparison;
use digest::Versions;
use fresh::FreshSource;
use suspects::Suspects;
use tidemark_protocol::{Error, Result, assets, counted};

use super::run;
use crate::cli::StoreFlag;
use crate::common::errors::combine;
use crate::common::{interrupt, logger};
use crate::recipe::Recipe;
use crate::source::selection::Selection;
use crate::state::stores::{self, Lock};
use crate::state::{Checkpoint, History};

/// A row that flips between two values can look unchanged in a pass. So suspects must stay the same in this many
/// passes in a row: the larger number if some row was seen to change, or while passes are quick.
const FEW_PASSES: usize = 2;
const MANY_PASSES: usize = 8;
const QUICK: Duration = Duration::from_secs(5);
const MAX_PASSES: usize = 20;

#[derive(Args)]
pub(crate) struct Options {
    /// The recipe's file
    recipe: PathBuf,
    /// Compare only this stream; may be given more than once
    #[arg(long = "stream", value_name = "NAME")]
    streams: Vec<String>,
    /// Send the rows and the deletions that make the copies right
    #[arg(long)]
    repair: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreFlag,
}

struct Verifier<'a> {
    recipe: &'a Recipe,
    selection: &'a Selection,
    source: FreshSource<'a>,
    /// One for each stream in each sink that can be read.
    comparisons: Vec<Comparison>,
    errors: Vec<Error>,
    /// The lock of the recipe's runs. It is held from the first sync on, so that no other run changes a copy.
    lock: Option<Lock>,
}

/// Returns whether a copy differs from the source.
pub(crate) fn execute(options: &Options) -> Result<bool> {
    interrupt::catch_signals();
    let recipe = Recipe::load(&options.recipe, &options.store)?;
    let source = recipe.source()?;
    let checkpoint = Checkpoint::load(&recipe)?;
    if checkpoint.last_run.is_none() {
        log::warn!(
            "The recipe {} has no state, so it may never have run.",
            recipe.name
        );
    }
    let mut selection = Selection::new(&recipe, &source, &options.streams, &History::of(&checkpoint))?;
    if options.streams.is_empty() && selection.streams.len() > 1 {
        // A sync rightly leaves many of its differences, such as an asset that a filter now hides.
        selection
            .streams
            .retain(|stream| stream.id != assets::stream_id());
    }
    selection.attach(&recipe, &checkpoint);
    let mut verifier = Verifier::new(&recipe, &selection, FreshSource::new(source, &selection)?)?;
    let suspects = verifier.find_wrong_rows()?;
    if options.repair && verifier.comparisons.iter().any(Comparison::differs) {
        verifier.repair(suspects)?;
        verifier.find_wrong_rows()?;
    }
    report::print(&verifier, options)?;
    combine(verifier.errors)?;
    Ok(verifier.comparisons.iter().any(Comparison::differs))
}

impl<'a> Verifier<'a> {
    fn new(recipe: &'a Recipe, selection: &'a Selection, source: FreshSource<'a>) -> Result<Self> {
        let mut comparisons = Vec::new();
        let mut errors = selection.errors.clone();
        let mut has_readable_sink = false;
        if recipe.sinks().iter().any(|entry| entry.name() == "stdout") {
            return Err(recipe.error_at(
                "stdout",
                "`verify` may run a sync, whose records would be printed among its report. Take this sink out.",
            ));
        }
        for (sink, entry) in recipe.sinks().iter().enumerate() {
            let Some(copy) = entry.config().read_back(recipe, selection)? else {
                log::info!(
                    "The {} sink cannot be read back, so it is not compared.",
                    entry.name()
                );
                continue;
            };
            has_readable_sink = true;
            for (stream, id) in selection.ids().enumerate() {
                match Comparison::new(sink, &*copy, stream, id, &source) {
                    Ok(comparison) => comparisons.push(comparison),
                    Err(error) => errors.push(error.context(format!("Stream {id}"))),
                }
            }
        }
        if !has_readable_sink {
            return Err(recipe.error_at(
                "sinks",
                "there is no copy to compare. Add a postgres, parquet or jsonl sink.",
            ));
        }
        Ok(Self {
            recipe,
            selection,
            source,
            comparisons,
            errors,
            lock: None,
        })
    }

    /// Fills in the tally of each open comparison, and returns the rows that are wrong.
    fn find_wrong_rows(&mut self) -> Result<Suspects> {
        let (source, copies) = self.first_pass()?;
        let mut suspects = Suspects::find(source, copies, &mut self.comparisons)?;
        suspects = self.clear_rows_outside_windows(suspects)?;
        let first_count = suspects.count();
        if first_count > 0 {
            log::info!(
                "{} may differ. Syncing, and comparing again.",
                counted(first_count, "row")
            );
        }
        let began = Instant::now();
        let (mut calm_passes, mut has_seen_change) = (0, false);
        for pass in 0..MAX_PASSES {
            let needed = if has_seen_change || began.elapsed() < QUICK {
                MANY_PASSES
            } else {
                FEW_PASSES
            };
            if suspects.count() == 0 || calm_passes >= needed {
                break;
            }
            suspects.close_settled(&mut self.comparisons);
            self.sync(self.open_streams())?;
            let (source, copies) = self.read_both_sides(&suspects.watched)?;
            suspects = suspects.recheck(source, copies, pass == 0, &mut self.comparisons)?;
            has_seen_change |= suspects.saw_change || suspects.has_busy_rows;
            calm_passes = if suspects.saw_change { 0 } else { calm_passes + 1 };
        }
        // A suspect may have been given a date outside the window meanwhile.
        suspects = self.clear_rows_outside_windows(suspects)?;
        suspects.conclude(&mut self.comparisons)
    }

    /// Reads both sides, after a sync of the streams whose copies have yet to get their new columns.
    fn first_pass(&mut self) -> Result<(Versions, Versions)> {
        let sides = self.read_both_sides(&HashSet::new())?;
        let outdated = self
            .comparisons
            .iter()
            .filter(|comparison| comparison.is_open && comparison.has_other_columns);
        let streams: BTreeSet<_> = outdated.map(|comparison| comparison.stream).collect();
        if streams.is_empty() {
            return Ok(sides);
        }
        drop(sides);
        log::info!("The source's columns have changed. Syncing, and comparing again.");
        self.sync(streams)?;
        self.read_both_sides(&HashSet::new())
    }

    /// Runs the recipe for some streams. If that fails, they cannot be judged, and their comparisons fail.
    fn sync(&mut self, streams: BTreeSet<usize>) -> Result<()> {
        if self.lock.is_none() {
            let key = Checkpoint::key(&self.recipe.name);
            self.lock = Some(stores::wait_for_lock(&self.recipe.store()?, &key)?);
        }
        let ids: Vec<_> = streams
            .iter()
            .map(|stream| self.selection.streams[*stream].id.clone())
            .collect();
        if let Err(error) = logger::quietly(|| run::sync(self.recipe, &ids)) {
            interrupt::check()?;
            let names: Vec<_> = ids.iter().map(ToString::to_string).collect();
            let context = format!(
                "Some rows differ, and a sync failed, so there is no verdict on {}",
                names.join(", ")
            );
            self.errors.push(error.context(context));
            for comparison in &mut self.comparisons {
                comparison.has_failed |= comparison.is_open && streams.contains(&comparison.stream);
                comparison.is_open &= !comparison.has_failed;
            }
        }
        Ok(())
    }

    fn open_streams(&self) -> BTreeSet<usize> {
        self.comparisons
            .iter()
            .filter(|comparison| comparison.is_open)
            .map(|comparison| comparison.stream)
            .collect()
    }
}
