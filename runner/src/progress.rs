//! Counts each stream's records, for the bars while it runs and the report at its end.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar};

use crate::console;
use crate::selection::Selection;

/// Records between two looks at the clock.
const STEP: u64 = 1024;

/// How often a log hears of a long read.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Progress {
    label: String,
    streams: Vec<Tally>,
    logged: Instant,
}

struct Tally {
    name: String,
    records: u64,
    /// Present while the stream is being read.
    bar: Option<ProgressBar>,
    took: Duration,
}

impl Progress {
    pub(crate) fn new(label: &str, selection: &Selection) -> Self {
        let printable = |name: String| name.replace(char::is_control, "?");
        let tally = |name| Tally {
            name: printable(name),
            records: 0,
            bar: None,
            took: Duration::ZERO,
        };
        let streams = selection
            .streams
            .iter()
            .map(|stream| tally(stream.id.to_string()))
            .collect();
        Self {
            label: label.to_owned(),
            streams,
            logged: Instant::now(),
        }
    }

    pub(crate) fn start(&mut self, stream: usize) {
        self.bar(stream);
    }

    pub(crate) fn estimate(&mut self, stream: usize, records: u64) {
        console::show_estimate(self.bar(stream), records);
    }

    #[inline]
    pub(crate) fn count(&mut self, stream: usize) {
        self.streams[stream].records += 1;
        let records = self.streams[stream].records;
        if records < STEP || records.is_multiple_of(STEP) {
            self.bar(stream).set_position(records);
            if !console::is_terminal() && self.logged.elapsed() >= LOG_INTERVAL {
                log::info!(
                    "{}: {}: {records} records so far",
                    self.label,
                    self.streams[stream].name
                );
                self.logged = Instant::now();
            }
        }
    }

    pub(crate) fn end(&mut self, stream: usize) {
        let tally = &mut self.streams[stream];
        if let Some(bar) = tally.bar.take() {
            tally.took += bar.elapsed();
            bar.finish_and_clear();
        }
    }

    pub(crate) fn report(&mut self, is_complete: &[bool]) {
        (0..self.streams.len()).for_each(|stream| self.end(stream));
        let outcomes = is_complete
            .iter()
            .map(|is_complete| if *is_complete { "complete" } else { "incomplete" });
        let streams = self.streams.iter().zip(outcomes);
        if console::is_terminal() {
            let rows = streams.map(
                |(
                    Tally {
                        name, records, took, ..
                    },
                    outcome,
                )| {
                    [
                        name.clone(),
                        HumanCount(*records).to_string(),
                        format!("{:.1} s", took.as_secs_f64()),
                        outcome.to_owned(),
                    ]
                },
            );
            console::show(&console::table([&self.label, "Records", "Time", "Outcome"], rows));
        } else {
            for (
                Tally {
                    name, records, took, ..
                },
                outcome,
            ) in streams
            {
                log::info!(
                    "{}: {name}: {records} records in {:.1} s, {outcome}",
                    self.label,
                    took.as_secs_f64()
                );
            }
        }
    }

    fn bar(&mut self, stream: usize) -> &ProgressBar {
        let Tally { name, bar, .. } = &mut self.streams[stream];
        bar.get_or_insert_with(|| console::bar(format!("{}  {name}", self.label)))
    }
}
