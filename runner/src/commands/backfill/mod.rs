//! `tidemark backfill`: restates a period as adjacent windows, on one machine or many.
//!
//! A row that changes meanwhile moves to a later window, which may have been read already or lie past the
//! period. So before any window is read, a read of the last day or two saves the source's state as a
//! baseline, and the last step sends what has changed since. A window counts as done only once its records
//! are durable.

mod plan;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, NaiveTime, TimeDelta, Utc};
use clap::Args;
use plan::{Plan, Window};
use tidemark_protocol::counted;
use tidemark_protocol::dates::Span;
use tidemark_protocol::{Error, Result, StreamId, lock};
use xxhash_rust::xxh3::xxh3_64;

use crate::cli::StoreFlag;
use crate::common::errors::combine;
use crate::common::{console, interrupt};
use crate::recipe::Recipe;
use crate::sinks;
use crate::source::Source;
use crate::source::restatement::{self, END, Purpose, START, format_time};
use crate::source::selection::{SelectedStream, Selection};
use crate::state::stores::Store;
use crate::state::{Document, SourceState};
use crate::transfer::{Transfer, report};

#[derive(Args)]
pub(crate) struct Options {
    /// The recipe's file
    recipe: PathBuf,
    /// The start of the period
    #[arg(long, value_name = "DATE")]
    from: String,
    /// Its end, which is left out
    #[arg(long, value_name = "DATE")]
    to: String,
    /// The length of a window, such as 1d, 2w, 1mo or 1y
    #[arg(long, value_name = "SPAN", default_value = "1mo")]
    step: Span,
    /// How many windows are read at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// Read only this stream; may be given more than once
    #[arg(long = "stream", value_name = "NAME")]
    streams: Vec<String>,
    /// Do only the window with this number, counted from 0
    #[arg(long, value_name = "N", conflicts_with_all = ["finish", "reset"])]
    index: Option<usize>,
    /// Do only the last step, once every window is done
    #[arg(long, conflicts_with = "reset")]
    finish: bool,
    /// Forget which windows are done, and start again
    #[arg(long)]
    reset: bool,
    /// List the windows and which are done, and read nothing
    #[arg(long, conflicts_with = "reset")]
    dry_run: bool,
    #[command(flatten)]
    store: StoreFlag,
}

struct Backfill {
    recipe: Recipe,
    source: Source,
    selection: Selection,
    store: Arc<dyn Store>,
    key: String,
}

pub(crate) fn execute(options: &Options) -> Result<()> {
    interrupt::catch_signals();
    let now = Utc::now();
    let period = (
        restatement::parse_date("--from", &options.from, now)?,
        restatement::parse_date("--to", &options.to, now)?,
    );
    // Bad flags are refused before anything is opened.
    plan::windows(period, options.step)?;
    let recipe = Recipe::load(&options.recipe, &options.store)?;
    let source = recipe.source()?;
    let store = recipe.store()?;
    let key = plan_key(&recipe, options);
    let mut document = Document::new(&store, key.clone());
    if options.reset {
        document.delete()?;
    }
    // A finished plan does not count if the same flags now mean another period, as with `now`.
    let saved = document
        .load::<Plan>()?
        .filter(|plan| !plan.is_finished || plan.period == period || options.finish);
    let windows = plan::windows(saved.as_ref().map_or(period, |plan| plan.period), options.step)?;
    if options.dry_run {
        return list(&windows, saved.as_ref());
    }
    if options.index.is_some_and(|index| index >= windows.len()) {
        return Err(Error::config(format!(
            "--index must be below {}, since the period has {}.",
            windows.len(),
            counted(windows.len() as u64, "window")
        )));
    }
    if saved.as_ref().is_some_and(|plan| plan.is_finished) {
        log::info!("This backfill is already finished. Add --reset to do it again.");
        return Ok(());
    }

    let selection = restatement::select(&recipe, &source, &options.streams, Purpose::Backfill)?;
    combine(selection.errors.clone())?;
    let mut backfill = Backfill {
        recipe,
        source,
        selection,
        store,
        key,
    };
    let plan = match saved {
        Some(plan) => plan,
        None if options.finish => {
            return Err(Error::config(
                "--finish: no backfill with these flags has begun. Run its windows first.",
            ));
        }
        None => backfill.begin(&mut document, period)?,
    };
    if let Some(new) = backfill
        .selection
        .ids()
        .find(|id| !plan.streams.contains(&id.to_string()))
    {
        return Err(Error::config(format!(
            "{new} was not part of this backfill when it began, and would miss the windows that are done. Leave it out \
             until this one is finished and then backfill it with --stream, or start again with --reset."
        )));
    }
    if !plan.done.is_empty() {
        // The tables must still hold the windows that are done.
        for stream in &mut backfill.selection.streams {
            stream.filled_sinks = sinks::copies_of(&backfill.recipe, &stream.id);
        }
    }
    let windows = plan::windows(plan.period, options.step)?;
    let is_wanted =
        |index: &usize| !plan.done.contains(index) && options.index.is_none_or(|wanted| wanted == *index);
    let wanted: Vec<_> = (0..windows.len()).filter(is_wanted).collect();
    if options.finish && !wanted.is_empty() {
        let left = wanted.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        return Err(Error::transient(format!(
            "--finish: these windows are not done yet: {left}. Run them first."
        )));
    }
    log::info!("Windows done: {} of {}.", plan.done.len(), windows.len());
    backfill.run_windows(&windows, wanted, options.jobs)?;
    if options.index.is_none() {
        backfill.finish(&mut document, &plan)?;
    }
    Ok(())
}

/// The plan is named by the flags as they are written, so that processes agree on it even if a date is `now`.
fn plan_key(recipe: &Recipe, options: &Options) -> String {
    let step = options.step.step(Default::default(), 1);
    let flags = serde_json::json!([options.from, options.to, step, options.streams]);
    format!(
        "backfill.{}.{:016x}",
        recipe.name,
        xxh3_64(flags.to_string().as_bytes())
    )
}

/// The earliest date that a backfill of a recipe has delivered for a stream, and that backfill's key in the store.
pub(crate) fn earliest_date(recipe: &Recipe, stream: &StreamId) -> Result<Option<(DateTime<Utc>, String)>> {
    let store = recipe.store()?;
    let mut starts = Vec::new();
    for key in store.keys()? {
        let hash = key.strip_prefix(&format!("backfill.{}.", recipe.name));
        if hash.is_some_and(|hash| u64::from_str_radix(hash, 16).is_ok())
            && let Some(plan) = Document::new(&store, key.clone()).load::<Plan>()?
            && plan.streams.contains(&stream.to_string())
            && !plan.done.is_empty()
        {
            starts.push((plan.period.0, key));
        }
    }
    Ok(starts.into_iter().min())
}

fn list(windows: &[Window], plan: Option<&Plan>) -> Result<()> {
    let rows = windows.iter().enumerate().map(|(index, (start, end))| {
        let is_done = plan.is_some_and(|plan| plan.done.contains(&index));
        [
            index.to_string(),
            format_time(*start),
            format_time(*end),
            if is_done { "yes" } else { "no" }.to_owned(),
        ]
    });
    console::print(&console::table(["Index", "From", "To", "Done"], rows))
}

impl Backfill {
    /// Reads the baseline and saves a new plan.
    fn begin(&self, document: &mut Document, period: Window) -> Result<Plan> {
        // A whole day back allows for date cursors, cursors in local time, and transactions that are open.
        let recent = (Utc::now() - TimeDelta::days(1))
            .date_naive()
            .and_time(NaiveTime::MIN)
            .and_utc();
        let mut plan = Plan {
            period,
            recent,
            baseline: SourceState::default(),
            streams: self.selection.ids().map(ToString::to_string).collect(),
            done: Default::default(),
            is_finished: false,
        };
        plan.baseline = self.read_recent("baseline, not sent", &plan, false)?;
        if document.try_save(&plan)? {
            return Ok(plan);
        }
        // Another process began at the same time. Its baseline is as good, since it too was read before any
        // window.
        document
            .load()?
            .ok_or_else(|| Error::transient("The backfill was reset while it began. Run it again."))
    }

    /// One failing window does not stop the others.
    fn run_windows(&self, windows: &[Window], wanted: Vec<usize>, jobs: u8) -> Result<()> {
        let queue = Mutex::new(wanted.into_iter());
        let next = || lock(&queue).next().filter(|_| interrupt::signal().is_none());
        let work = || {
            std::iter::from_fn(next)
                .filter_map(|index| self.run_window(index, windows[index]).err())
                .collect::<Vec<_>>()
        };
        let mut errors = Vec::new();
        std::thread::scope(|scope| {
            let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
            for worker in workers {
                errors.extend(
                    worker
                        .join()
                        .unwrap_or_else(|_| vec![Error::system("A window panicked")]),
                );
            }
        });
        combine(errors)?;
        interrupt::check()
    }

    fn run_window(&self, index: usize, (start, end): Window) -> Result<()> {
        let _lock = Document::locked(&self.store, format!("{}.{index}", self.key))?;
        let mut document = Document::new(&self.store, self.key.clone());
        if document
            .load::<Plan>()?
            .is_some_and(|plan| plan.done.contains(&index))
        {
            return Ok(());
        }
        let source = restatement::with_date(self.source.clone(), START, start);
        let source = restatement::with_date(source, END, end);
        let label = format!("window {index} (from {})", format_time(start));
        self.read(
            &label,
            &source,
            &self.selection.only(|_| true),
            SourceState::default(),
            true,
        )
        .map_err(|error| error.context(&label))?;
        Plan::update(&mut document, |plan| plan.done.extend([index]))
    }

    fn finish(&self, document: &mut Document, plan: &Plan) -> Result<()> {
        self.read_recent("changed since the backfill began", plan, true)?;
        Plan::update(document, |plan| {
            plan.is_finished = true;
            plan.baseline = SourceState::default();
        })
    }

    /// Reads the incremental streams from `plan.recent` on, starting at the plan's baseline.
    fn read_recent(&self, label: &str, plan: &Plan, delivers: bool) -> Result<SourceState> {
        let selection = self.selection.only(SelectedStream::is_incremental);
        if selection.streams.is_empty() {
            return Ok(SourceState::default());
        }
        self.read(
            label,
            &restatement::from_date(self.source.clone(), plan.recent),
            &selection,
            plan.baseline.clone(),
            delivers,
        )
    }

    fn read(
        &self,
        label: &str,
        source: &Source,
        selection: &Selection,
        state: SourceState,
        delivers: bool,
    ) -> Result<SourceState> {
        let sinks = if delivers {
            sinks::open(&self.recipe, selection)?
        } else {
            Vec::new()
        };
        let outcome = Transfer::new(label, selection, sinks, state).run_unsaved(source);
        report::show(label, &outcome);
        combine(outcome.errors)?;
        Ok(outcome.state)
    }
}
