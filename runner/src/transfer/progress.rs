//! Counts each stream's records, and shows them in a bar while it is read.

use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tidemark_protocol::{ChangeType, Error, counted};

use super::StreamOutcome;
use crate::common::console;
use crate::source::selection::Selection;

/// The number of records between two updates of a bar.
const UPDATE_EVERY: u64 = 1024;
/// How often a long read is mentioned in a log.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Progress {
    label: String,
    streams: Vec<StreamOutcome>,
    /// For each stream, its bar while it is being read.
    bars: Vec<Option<ProgressBar>>,
    logged_at: Instant,
}

impl Progress {
    pub(super) fn new(label: &str, selection: &Selection) -> Self {
        let streams = selection.streams.iter().map(|stream| StreamOutcome {
            is_full_refresh: !stream.is_incremental() && stream.period.is_none() && !stream.is_restated,
            replaces_period: stream.period.is_some(),
            ..StreamOutcome::new(&stream.id)
        });
        Self {
            label: label.to_owned(),
            streams: streams.collect(),
            bars: vec![None; selection.streams.len()],
            logged_at: Instant::now(),
        }
    }

    pub(super) fn start(&mut self, stream: usize) {
        self.bar(stream);
    }

    pub(super) fn estimate(&mut self, stream: usize, records: u64) {
        console::show_estimate(self.bar(stream), records);
    }

    #[inline]
    pub(super) fn count(&mut self, stream: usize, change: Option<ChangeType>) {
        self.streams[stream].counts.count(change);
        let records = self.streams[stream].counts.records;
        if records < UPDATE_EVERY || records.is_multiple_of(UPDATE_EVERY) {
            self.bar(stream).set_position(records);
            if self.logged_at.elapsed() >= LOG_INTERVAL && !console::is_terminal() {
                let name = console::printable(&self.streams[stream].id);
                log::info!("{}: {name}: {} so far", self.label, counted(records, "record"));
                self.logged_at = Instant::now();
            }
        }
    }

    pub(super) fn fail(&mut self, stream: usize, error: &Error) {
        self.streams[stream].error.get_or_insert_with(|| error.clone());
    }

    pub(super) fn end(&mut self, stream: usize) {
        if let Some(bar) = self.bars[stream].take() {
            self.streams[stream].took += bar.elapsed();
            console::remove_bar(&bar);
        }
    }

    /// Ends every bar, and returns how each stream went.
    pub(super) fn finish(mut self, is_complete: &[bool]) -> Vec<StreamOutcome> {
        for (stream, is_complete) in is_complete.iter().enumerate() {
            self.end(stream);
            self.streams[stream].is_complete = *is_complete;
        }
        self.streams
    }

    fn bar(&mut self, stream: usize) -> &ProgressBar {
        let StreamOutcome { id, has_started, .. } = &mut self.streams[stream];
        *has_started = true;
        self.bars[stream]
            .get_or_insert_with(|| console::bar(format!("{}  {}", self.label, console::printable(id))))
    }
}
