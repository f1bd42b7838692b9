//! Runs recipes once, or again and again under `--every`, and keeps the metrics up to date.
//!
//! Each cycle is an ordinary run. It takes the lock, starts from the saved state and lets go of both, so a failed
//! cycle needs no repair, and other commands can run between two cycles.

use std::time::{Duration, Instant};

use tidemark_protocol::{Error, Failure, Result};

use super::{Finished, Options, run_once};
use crate::cli::Recipes;
use crate::common::{errors, interrupt, logger};
use crate::metrics::Metrics;
use crate::recipe::Recipe;
use crate::state::LockIsHeld;

/// While no run gets anywhere, the pause between cycles doubles from the first of these to the second.
const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(30);

/// How often a line that every cycle logs is shown again.
const REMINDER_INTERVAL: Duration = Duration::from_secs(600);

const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(50);

struct Schedule<'a> {
    options: &'a Options,
    recipes: Vec<Recipe>,
    metrics: Metrics,
}

/// How one run of every recipe went. The failures have been logged.
#[derive(Default)]
struct Cycle {
    failures: Vec<Failure>,
    has_complete_stream: bool,
}

/// Returns the class of each failure that decides the exit code. One failing recipe does not stop the others.
pub(crate) fn execute(recipes: &Recipes, options: &Options) -> Result<Vec<Failure>> {
    interrupt::catch_signals();
    let mut schedule = Schedule {
        options,
        recipes: Vec::new(),
        metrics: Metrics::start(options.metrics_file.clone(), options.metrics_addr)?,
    };
    let mut failures = Vec::new();
    for (path, loaded) in recipes.load() {
        match loaded {
            Ok(recipe) => {
                schedule.metrics.update(&recipe, false);
                schedule.recipes.push(recipe);
            }
            Err(error) => {
                schedule.metrics.note_unreadable(path);
                failures.extend(errors::report(Err(error)));
            }
        }
    }
    schedule.metrics.publish()?;
    match options.every {
        None => failures.extend(schedule.run_cycle().failures),
        Some(interval) if failures.is_empty() => failures = schedule.repeat(interval),
        Some(_) => {}
    }
    Ok(failures)
}

impl Schedule<'_> {
    /// Runs until a signal comes, and returns the failures of the last cycle.
    fn repeat(&mut self, interval: Duration) -> Vec<Failure> {
        interrupt::let_short_runs_end();
        log::info!("Running every {interval:?}. A run is logged if it sends changes or fails.");
        let mut retry_pause = Duration::ZERO;
        let mut reminded_at = Instant::now();
        let mut is_first = true;
        loop {
            let began = Instant::now();
            let is_reminder_due = reminded_at.elapsed() >= REMINDER_INTERVAL;
            if is_reminder_due {
                reminded_at = began;
            }
            logger::begin_cycle(is_reminder_due);
            let cycle = self.run_cycle();
            let is_stuck = !cycle.failures.is_empty() && !cycle.has_complete_stream;
            // A mistake that is there from the start needs the person who has just started this.
            if std::mem::take(&mut is_first)
                && is_stuck
                && cycle.failures.iter().all(|class| *class == Failure::Config)
            {
                return cycle.failures;
            }
            retry_pause = if is_stuck {
                (retry_pause * 2).clamp(FIRST_RETRY_PAUSE, LONGEST_RETRY_PAUSE)
            } else {
                Duration::ZERO
            };
            while interrupt::signal().is_none() && began.elapsed() < interval.max(retry_pause) {
                std::thread::sleep(SIGNAL_POLL_INTERVAL.min(interval));
            }
            if interrupt::signal().is_some() {
                log::info!("Stopped.");
                return cycle.failures;
            }
        }
    }

    fn run_cycle(&mut self) -> Cycle {
        let mut cycle = Cycle::default();
        for recipe in &self.recipes {
            let result = match interrupt::check().and_then(|()| run_once(recipe, self.options)) {
                Ok(Finished {
                    result,
                    has_complete_stream,
                }) => {
                    cycle.has_complete_stream |= has_complete_stream;
                    result
                }
                Err(error) => Err(error),
            };
            // The run that holds the lock may well succeed.
            let is_own_failure = |error: &Error| error.find_cause::<LockIsHeld>().is_none();
            self.metrics
                .update(recipe, result.as_ref().is_err_and(is_own_failure));
            cycle.failures.extend(errors::report(result));
            cycle.failures.extend(errors::report(self.metrics.publish()));
        }
        log::logger().flush();
        cycle
    }
}
