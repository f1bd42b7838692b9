//! A connector that is run directly, and whose records are folded in memory.

use std::os::unix::process::ExitStatusExt;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::destination::Destination;
use super::{Feed, Mode, Pipeline, Report, SYNCS_PER_RESET, Table, any_magnitude};
use crate::{Message, Output, Record, Running, Stream};

const SIGKILL: i32 = 9;

pub(super) struct Reads {
    feed: Feed,
    destination: Destination,
}

impl Pipeline for Reads {
    fn sync_and_kill(&mut self, report: &Mutex<Report>, rng: &mut Rng) {
        let report = || report.lock().expect("no thread has failed");
        // Otherwise the last stream would seldom be reached.
        rng.shuffle(&mut self.feed.streams);
        let Self { feed, destination } = self;
        let mut streams = &feed.streams[..];
        if matches!(feed.mode, Mode::LogWithResets | Mode::CompareWithResets)
            && rng.u8(..SYNCS_PER_RESET) == 0
        {
            destination.reset(&streams[0].name());
            report().resets += 1;
            // A stream that is left out of this sync counts as newly added in the next.
            streams = &streams[rng.usize(..2)..];
        }
        let running = feed.connector.spawn_read(streams, Some(&destination.state()));
        let output = kill_at_random(running, feed.mode, rng);
        // A real destination may have committed unconfirmed records. Later cursors must allow for that.
        // Compare does only with its index in files, and then also allows for a state that was never saved.
        let has_files = feed.index_folder.is_some();
        let keeps_unconfirmed = (feed.mode.follows_log() || has_files) && rng.bool();
        let earlier_states = (has_files && rng.u8(..5) == 0).then(|| destination.states.clone());
        self.load(&mut report(), &output, keeps_unconfirmed);
        if let Some(states) = earlier_states {
            self.destination.states = states;
        }
        if !output.errors().is_empty() {
            // Leaves the cores to a server that is starting.
            thread::sleep(Duration::from_millis(200));
        }
    }

    fn audit(&mut self, table: &dyn Fn(&str) -> Table, report: &mut Report) -> usize {
        let mut rows = 0;
        self.sync(report);
        for stream in self.feed.streams.iter().map(Stream::name) {
            let source = table(&stream);
            rows += source.len();
            let lost = self.destination.differences(&stream, &source);
            report.note_lost(format!("{}: {stream}", self.feed.name), lost);
        }
        report.repeats += self.sync(report);
        rows
    }

    fn has_hit_every_phase(&self, report: &Report) -> bool {
        if self.feed.mode.follows_log() {
            report.hit_snapshot_and_log()
        } else {
            report.kills_after_records > 0
        }
    }
}

impl Reads {
    pub(super) fn new(feed: Feed, row: fn(&Record) -> (i64, i64)) -> Self {
        Self {
            destination: Destination::new(feed.mode, row),
            feed,
        }
    }

    fn load(&mut self, report: &mut Report, output: &Output, keeps_unconfirmed: bool) {
        self.destination.load(output, keeps_unconfirmed);
        let records = output.records().count();
        let wrong_errors = output
            .errors()
            .into_iter()
            .filter(|error| error["failure_type"] != "transient_error");
        report.records += records;
        report
            .wrong_errors
            .extend(wrong_errors.map(|error| error["message"].to_string()));
        match (output.status.signal(), output.status.success()) {
            (Some(SIGKILL), _) => {
                report.kills += 1;
                report.kills_after_records += usize::from(records > 0);
                if records > 0 && self.feed.mode.follows_log() {
                    let is_in_snapshot = ends_in_snapshot(output);
                    report.kills_in_snapshot += usize::from(is_in_snapshot);
                    report.kills_in_log += usize::from(!is_in_snapshot);
                }
            }
            (Some(_), _) => panic!("the connector crashed\n{output}"),
            (None, true) => report.syncs += 1,
            (None, false) => report.failed_syncs += 1,
        }
    }

    /// Runs a sync that must succeed, and returns the number of its records.
    fn sync(&mut self, report: &mut Report) -> usize {
        let state = self.destination.state();
        let output = self
            .feed
            .connector
            .read(&self.feed.streams, Some(&state))
            .success();
        self.load(report, &output, false);
        output.records().count()
    }
}

/// Kills a sync at a time, after a message, at a checkpoint or in a snapshot, unless it ends first.
fn kill_at_random(mut running: Running, mode: Mode, rng: &mut Rng) -> Output {
    let mut time = Duration::from_secs(30);
    let mut messages = usize::MAX;
    let mut states = usize::MAX;
    let mut snapshot_rows = usize::MAX;
    let mut last_cursor = None;
    match rng.u8(..3) {
        // The log comes first, and would take nearly every kill.
        _ if mode == Mode::LogWithResets && rng.bool() => snapshot_rows = any_magnitude(rng, 10, 5_000),
        0 => time = Duration::from_millis(any_magnitude(rng, 5, 1_500) as u64),
        1 => messages = any_magnitude(rng, 3, 10_000),
        _ => states = rng.usize(1..=3),
    }
    let has_ended = running.read_for(time, |message: &Message| {
        messages -= 1;
        states -= usize::from(message.payload("state").is_some());
        if let Some(record) = message.record()
            && mode.follows_log()
        {
            // Only a snapshot's rows share a cursor.
            let cursor = Some(record.cursor());
            snapshot_rows -= usize::from(cursor == last_cursor);
            last_cursor = cursor;
        }
        messages == 0 || states == 0 || snapshot_rows == 0
    });
    if has_ended {
        running.finish()
    } else {
        running.kill()
    }
}

/// A snapshot's rows share one cursor, and changes never do. With fewer than two records, a second STATE
/// marks a snapshot: the first STATE may come before the changes.
fn ends_in_snapshot(output: &Output) -> bool {
    let mut records = output.messages.iter().rev().filter_map(Message::record);
    match (records.next(), records.next()) {
        (Some(last), Some(previous)) => last.cursor() == previous.cursor(),
        _ => output.payloads("state").len() > 1,
    }
}
