//! `run --start-date` and `--end-date`: sends a period again.
//!
//! A stream with a `window_column` has the period replaced in the sinks that hold tables, so rows that the read
//! lacks are removed. That is right only while no other run writes, so such a restatement holds the recipe's lock.
//!
//! The saved state does not move, with one exception. The row index of a compared stream must know every row that
//! the copy was given, or a later run would miss that row's next change. So such a stream is read from its state,
//! and the new state is saved.

use chrono::Utc;
use tidemark_protocol::{Error, Result, Settings};

use super::{Options, new_transfer};
use crate::common::errors::combine;
use crate::recipe::Recipe;
use crate::sinks;
use crate::source::Source;
use crate::source::restatement::{self, END, Purpose, START};
use crate::source::selection::{SelectedStream, Selection};
use crate::state::stores::{self, unique_token};
use crate::state::{Checkpoint, Document, History, SourceState};
use crate::transfer::{Outcome, report};

pub(super) fn execute(recipe: &Recipe, mut source: Source, options: &Options) -> Result<()> {
    let now = Utc::now();
    for (flag, key, text) in [
        ("--start-date", START, &options.start_date),
        ("--end-date", END, &options.end_date),
    ] {
        if let Some(text) = text {
            source = restatement::with_date(source, key, restatement::parse_date(flag, text, now)?);
        }
    }
    let selection = restatement::select(recipe, &source, &options.streams, Purpose::Restatement)?;
    let replaces_rows = selection.streams.iter().any(|stream| stream.period.is_some());
    let outcome = if replaces_rows && !options.dry_run {
        replace_periods(recipe, source, options, selection)?
    } else {
        new_transfer(recipe, options, &selection, SourceState::default())?.run_unsaved(&source)
    };
    report::show(&options.label(recipe), &outcome);
    combine(outcome.errors)
}

fn replace_periods(
    recipe: &Recipe,
    mut source: Source,
    options: &Options,
    mut selection: Selection,
) -> Result<Outcome> {
    let (store, key) = (recipe.store()?, Checkpoint::key(&recipe.name));
    let _lock = stores::wait_for_lock(&store, &key)?;
    let mut document = Document::new(&store, key);
    let mut checkpoint: Checkpoint = document.load()?.unwrap_or_default();
    let history = History::of(&checkpoint);
    for index in 0..selection.streams.len() {
        let uses_state = needs_state(
            recipe,
            &selection,
            &selection.streams[index],
            &checkpoint,
            &history,
        )?;
        if let Some(period) = &mut selection.streams[index].period {
            period.uses_state = uses_state;
        }
    }
    let uses_state = |stream: &SelectedStream| stream.period.as_ref().is_some_and(|period| period.uses_state);
    if checkpoint.id.is_none() && selection.streams.iter().any(uses_state) {
        checkpoint.id = Some(unique_token());
        document.save(&checkpoint)?;
    }
    selection.attach(recipe, &checkpoint);

    let mut outcome = Outcome::empty(SourceState::default(), selection.errors.clone());
    let stateless = selection.only(|stream| !uses_state(stream));
    if !stateless.streams.is_empty() {
        outcome.add(new_transfer(recipe, options, &stateless, SourceState::default())?.run_unsaved(&source));
    }
    let compared = selection.only(uses_state);
    if !compared.streams.is_empty() {
        source.keep_row_indexes(recipe.row_index_url(&source), &recipe.name);
        source.config[Settings::RESTATEMENT_KEY] = true.into();
        // The sinks apply a period only when it is complete, so no earlier checkpoint may be saved.
        let mut read =
            new_transfer(recipe, options, &compared, checkpoint.state.clone())?.run_unsaved(&source);
        if read.errors.is_empty() {
            checkpoint.state = read.state.clone();
            read.errors.extend(document.save(&checkpoint).err());
        }
        outcome.add(read);
    }
    Ok(outcome)
}

/// Whether a stream is compared, and its period goes to the copies that its row index describes. Fails if later
/// runs could not keep the restated rows right.
fn needs_state(
    recipe: &Recipe,
    selection: &Selection,
    stream: &SelectedStream,
    checkpoint: &Checkpoint,
    history: &History,
) -> Result<bool> {
    let id = &stream.id;
    let copies = sinks::copies_of(recipe, id);
    if stream.period.is_none() || copies.is_empty() || checkpoint.rebuilds.contains(id) {
        return Ok(false);
    }
    if selection.follows_log(stream) && !checkpoint.state.has_position(id) {
        return Err(Error::config(format!(
            "{id} does not follow the log yet, so its restated rows could be deleted unseen. Run without dates first."
        )));
    }
    if !stream.configured.is_compared() {
        return Ok(false);
    }
    let filled = history.filled_sinks(id).unwrap_or(&copies);
    match filled.iter().filter(|sink| copies.contains(sink)).count() {
        0 => Ok(false),
        shared if shared == filled.len() => Ok(true),
        _ => Err(Error::config(format!(
            "{id} is compared, so it must be restated in all the sinks of its last run. Put the other sinks back, or \
             run without dates first."
        ))),
    }
}
