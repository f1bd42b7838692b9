//! Counts each stream's records, for the bars while it runs and the report at its end.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar};

use tidemark_protocol::counted;

use crate::common::console;
use crate::source::selection::Selection;

/// The number of records between two updates of a bar.
const UPDATE_EVERY: u64 = 1024;

/// How often a long read is mentioned in a log.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Progress {
    label: String,
    streams: Vec<StreamProgress>,
    logged_at: Instant,
    pub(super) has_report: bool,
}

struct StreamProgress {
    name: String,
    records: u64,
    /// Present while the stream is being read.
    bar: Option<ProgressBar>,
    took: Duration,
}

impl Progress {
    pub(super) fn new(label: &str, selection: &Selection) -> Self {
        let streams = selection.ids().map(|id| StreamProgress {
            name: id.to_string().replace(char::is_control, "?"),
            records: 0,
            bar: None,
            took: Duration::ZERO,
        });
        Self {
            label: label.to_owned(),
            streams: streams.collect(),
            logged_at: Instant::now(),
            has_report: true,
        }
    }

    pub(super) fn start(&mut self, stream: usize) {
        self.bar(stream);
    }

    pub(super) fn estimate(&mut self, stream: usize, records: u64) {
        console::show_estimate(self.bar(stream), records);
    }

    #[inline]
    pub(super) fn count(&mut self, stream: usize) {
        self.streams[stream].records += 1;
        let records = self.streams[stream].records;
        if records < UPDATE_EVERY || records.is_multiple_of(UPDATE_EVERY) {
            self.bar(stream).set_position(records);
            if !console::is_terminal() && self.logged_at.elapsed() >= LOG_INTERVAL {
                log::info!(
                    "{}: {}: {} so far",
                    self.label,
                    self.streams[stream].name,
                    counted(records, "record")
                );
                self.logged_at = Instant::now();
            }
        }
    }

    pub(super) fn end(&mut self, stream: usize) {
        let progress = &mut self.streams[stream];
        if let Some(bar) = progress.bar.take() {
            progress.took += bar.elapsed();
            bar.finish_and_clear();
        }
    }

    /// Ends every bar, and shows how each stream went.
    pub(super) fn report(&mut self, is_complete: &[bool]) {
        for stream in 0..self.streams.len() {
            self.end(stream);
        }
        if !self.has_report || !log::log_enabled!(log::Level::Info) {
            return;
        }
        let mut rows = Vec::new();
        for (stream, is_complete) in self.streams.iter().zip(is_complete) {
            let outcome = if *is_complete { "complete" } else { "incomplete" };
            let took = format!("{:.1} s", stream.took.as_secs_f64());
            if console::is_terminal() {
                rows.push([
                    stream.name.clone(),
                    HumanCount(stream.records).to_string(),
                    took,
                    outcome.to_owned(),
                ]);
            } else {
                let records = counted(stream.records, "record");
                log::info!("{}: {}: {records} in {took}, {outcome}", self.label, stream.name);
            }
        }
        if console::is_terminal() {
            console::show(&console::table([&self.label, "Records", "Time", "Outcome"], rows));
        }
    }

    fn bar(&mut self, stream: usize) -> &ProgressBar {
        let StreamProgress { name, bar, .. } = &mut self.streams[stream];
        bar.get_or_insert_with(|| console::bar(format!("{}  {name}", self.label)))
    }
}
