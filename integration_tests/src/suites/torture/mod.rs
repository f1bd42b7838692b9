//! Syncs a source under concurrent writes, while connectors are killed and the server fails.
//! Works with any connector. docs/testing.md has the method.

pub(crate) mod changes;
mod destination;
mod report;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use fastrand::Rng;
use tempfile::TempDir;

use crate::{Connector, Message, Output, Record, Running, Stream};
use destination::Destination;
pub use report::Report;

const WRITERS: usize = 8;
/// A later write to a row hides that an earlier one was lost, so a long round is audited on the way.
const KILLS_PER_AUDIT: usize = 100;
const KILLS_PER_DROP: usize = 8;
/// A round that has not killed a run in every phase continues, at most this many times.
const MAX_EXTENSIONS: usize = 5;
const KILLS_PER_EXTENSION: usize = 15;
const SYNCS_PER_RESET: u8 = 4;
const SIGKILL: i32 = 9;

/// By `id`, each row's `version` combined with the hash of its `body`, if any. Every write gives a row a
/// value that the row never had.
pub type Table = BTreeMap<i64, i64>;

/// A config and a catalog that are synced repeatedly into their own destination.
#[derive(Clone)]
pub struct Feed {
    name: &'static str,
    connector: Connector,
    streams: Vec<Stream>,
    mode: Mode,
    /// The folder of the connector's row indexes, if they are not in the state.
    index_folder: Option<Arc<TempDir>>,
}

impl Feed {
    pub fn new(name: &'static str, connector: &Connector, streams: Vec<Stream>) -> Self {
        Self {
            name,
            connector: connector.clone(),
            streams,
            mode: Mode::Cursor,
            index_folder: None,
        }
    }

    fn with_index_files(self) -> Self {
        let folder = tempfile::tempdir().expect("create a folder");
        Self {
            connector: self.connector.with("row_index_url", folder.path().to_str()),
            index_folder: Some(folder.into()),
            ..self
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The last record of a row wins.
    Cursor,
    /// Change data capture: the record with the highest cursor wins, and may be a deletion.
    Log,
    /// Like `Log`, with occasional stream resets, so that snapshots keep being taken.
    LogWithResets,
    /// Compare. Records are folded as under `Log`.
    Compare,
    /// Like `Compare`, with occasional stream resets, so that first reads keep being made.
    CompareWithResets,
}

impl Mode {
    fn follows_log(self) -> bool {
        matches!(self, Self::Log | Self::LogWithResets)
    }
}

/// A server that the suite runs against.
pub trait Target: Sync {
    fn feeds(&self) -> Vec<Feed>;

    /// Writes at random, through any fault, while `is_running` returns true. Leaves no transaction open, and
    /// returns the number of committed transactions.
    fn write(&self, writer: usize, rng: &mut Rng, is_running: &dyn Fn() -> bool) -> usize;

    /// Cuts some connections, and returns how many.
    fn drop_connections(&self, rng: &mut Rng) -> usize;

    /// Shuts down cleanly and starts again.
    fn restart(&self);

    /// Stops with no warning and recovers.
    fn crash(&self);

    /// What the source holds.
    fn table(&self, stream: &str) -> Table;

    /// The `id` and `version` that a record carries.
    fn row(record: &Record) -> (i64, i64) {
        let number = |field| record.raw(field).parse().expect("an integer");
        let body = record.data.get("body").map(|body| body.get().trim_matches('"'));
        (number("id"), mix(number("version"), body))
    }
}

/// Runs until at least `kills` connectors have been killed. The seed fixes the choices, but not the timing.
pub fn run<T: Target>(target: &T, kills: usize, seed: u64) -> Report {
    let pipeline = |feed: Feed| Pipeline {
        destination: Destination::new(feed.mode, T::row),
        feed,
    };
    let mut pipelines: Vec<_> = target.feeds().into_iter().map(pipeline).collect();
    let round = Round {
        target,
        report: Mutex::default(),
    };
    let mut rng = Rng::with_seed(seed);
    for done in (0..kills).step_by(KILLS_PER_AUDIT) {
        round.stress(&mut pipelines, done..kills.min(done + KILLS_PER_AUDIT), &mut rng);
        round.audit(&mut pipelines);
    }
    // Timing decides where a kill lands, so a short round can miss a phase.
    let is_cdc = pipelines.iter().any(|pipeline| pipeline.feed.mode.follows_log());
    for _ in 0..MAX_EXTENSIONS {
        if round.report().hit_every_phase(is_cdc) {
            break;
        }
        let done = round.report().kills;
        round.stress(&mut pipelines, done..done + KILLS_PER_EXTENSION, &mut rng);
        round.audit(&mut pipelines);
    }
    round.report.into_inner().expect("no thread has failed")
}

struct Pipeline {
    feed: Feed,
    destination: Destination,
}

struct Round<'a, T> {
    target: &'a T,
    report: Mutex<Report>,
}

#[derive(Clone, Copy)]
enum Fault {
    DropConnections,
    Restart,
    Crash,
}

/// Stops the other threads, also in a panic.
struct Stopper<'a>(&'a AtomicBool);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl<T: Target> Round<'_, T> {
    fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().expect("no thread has failed")
    }

    /// Writes, syncs and kills until there have been `kills.end` kills. Server faults come at random counts.
    fn stress(&self, pipelines: &mut [Pipeline], kills: std::ops::Range<usize>, rng: &mut Rng) {
        let drops = std::iter::repeat_n(Fault::DropConnections, kills.len().div_ceil(KILLS_PER_DROP));
        let faults = drops.chain([Fault::Restart, Fault::Crash]);
        let mut faults: Vec<_> = faults.map(|fault| (rng.usize(kills.clone()), fault)).collect();
        faults.sort_by_key(|(due, _)| *due);

        let stopped = AtomicBool::new(false);
        let is_running = &|| !stopped.load(Relaxed);
        thread::scope(|scope| {
            let _stopper = Stopper(&stopped);
            let mut threads = Vec::new();
            for writer in 0..WRITERS {
                let mut rng = rng.fork();
                threads.push(scope.spawn(move || {
                    let committed = self.target.write(writer, &mut rng, is_running);
                    self.report().transactions += committed;
                }));
            }
            for pipeline in pipelines {
                let mut rng = rng.fork();
                threads.push(scope.spawn(move || {
                    while is_running() {
                        self.sync_and_kill(pipeline, &mut rng);
                    }
                }));
            }
            let await_kills = |count| {
                while self.report().kills < count {
                    assert!(
                        !threads.iter().any(ScopedJoinHandle::is_finished),
                        "a writer or a sync failed"
                    );
                    thread::sleep(Duration::from_millis(10));
                }
            };
            for (due, fault) in faults {
                await_kills(due);
                self.inject(fault, rng);
            }
            await_kills(kills.end);
        });
    }

    fn inject(&self, fault: Fault, rng: &mut Rng) {
        match fault {
            Fault::DropConnections => {
                let dropped = self.target.drop_connections(rng);
                self.report().dropped_connections += dropped;
            }
            Fault::Restart => {
                self.target.restart();
                self.report().restarts += 1;
            }
            Fault::Crash => {
                self.target.crash();
                self.report().crashes += 1;
            }
        }
    }

    fn sync_and_kill(&self, pipeline: &mut Pipeline, rng: &mut Rng) {
        // Otherwise the last stream would seldom be reached.
        rng.shuffle(&mut pipeline.feed.streams);
        let Pipeline { feed, destination } = pipeline;
        let mut streams = &feed.streams[..];
        if matches!(feed.mode, Mode::LogWithResets | Mode::CompareWithResets)
            && rng.u8(..SYNCS_PER_RESET) == 0
        {
            destination.reset(&streams[0].name());
            self.report().resets += 1;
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
        self.load(pipeline, &output, keeps_unconfirmed);
        if let Some(states) = earlier_states {
            pipeline.destination.states = states;
        }
        if !output.errors().is_empty() {
            // Leaves the cores to a server that is starting.
            thread::sleep(Duration::from_millis(200));
        }
    }

    fn load(&self, pipeline: &mut Pipeline, output: &Output, keeps_unconfirmed: bool) {
        pipeline.destination.load(output, keeps_unconfirmed);
        let records = output.records().count();
        let wrong_errors = output
            .errors()
            .into_iter()
            .filter(|error| error["failure_type"] != "transient_error");
        let mut report = self.report();
        report.records += records;
        report
            .wrong_errors
            .extend(wrong_errors.map(|error| error["message"].to_string()));
        match (output.status.signal(), output.status.success()) {
            (Some(SIGKILL), _) => {
                report.kills += 1;
                report.kills_after_records += usize::from(records > 0);
                if records > 0 && pipeline.feed.mode.follows_log() {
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

    /// With the writers stopped, one sync must make the destination equal the source, and the next sync must
    /// send nothing.
    fn audit(&self, pipelines: &mut [Pipeline]) {
        let mut rows = 0;
        for pipeline in pipelines {
            self.sync(pipeline);
            for stream in pipeline.feed.streams.iter().map(Stream::name) {
                let source = self.target.table(&stream);
                rows += source.len();
                let lost = pipeline.destination.differences(&stream, &source);
                if !lost.is_empty() {
                    let name = format!("{}: {stream}", pipeline.feed.name);
                    self.report().lost.entry(name).or_default().extend(lost);
                }
            }
            let repeats = self.sync(pipeline);
            self.report().repeats += repeats;
        }
        let mut report = self.report();
        report.audits += 1;
        report.rows = rows;
    }

    /// Runs a sync that must succeed, and returns the number of its records.
    fn sync(&self, pipeline: &mut Pipeline) -> usize {
        let Pipeline { feed, destination } = &*pipeline;
        let output = feed
            .connector
            .read(&feed.streams, Some(&destination.state()))
            .success();
        self.load(pipeline, &output, false);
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

/// A number that is as likely to lie between 10 and 100 as between 100 and 1,000.
pub(crate) fn any_magnitude(rng: &mut Rng, min: u32, max: u32) -> usize {
    (f64::from(min) * (f64::from(max) / f64::from(min)).powf(rng.f64())) as usize
}

pub(crate) fn pause(rng: &mut Rng, min_ms: u32, max_ms: u32) {
    thread::sleep(Duration::from_millis(any_magnitude(rng, min_ms, max_ms) as u64));
}

/// Many transactions outlast a read that does not wait for them. A few outlast the wait, or several runs.
pub(crate) fn pause_before_commit(rng: &mut Rng) {
    match rng.u8(..120) {
        0 => pause(rng, 1_000, 3_000),
        1..30 => pause(rng, 200, 800),
        _ => pause(rng, 1, 100),
    }
}

/// Parses the rows of `SELECT id, version`, with or without `body`.
pub(crate) fn table_of(rows: &[Vec<Option<String>>]) -> Table {
    let number = |text: &Option<String>| text.as_deref().expect("not NULL").parse().expect("an integer");
    let value = |row: &[Option<String>]| mix(number(&row[1]), row.get(2).and_then(Option::as_deref));
    rows.iter().map(|row| (number(&row[0]), value(row))).collect()
}

fn mix(version: i64, body: Option<&str>) -> i64 {
    let Some(body) = body else {
        return version;
    };
    version
        ^ BuildHasherDefault::<DefaultHasher>::new()
            .hash_one(body)
            .cast_signed()
}
