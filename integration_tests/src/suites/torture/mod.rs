//! Syncs a source under concurrent writes, while connectors are killed and the server fails.
//! Works with any connector. docs/internals/testing.md has the method.
//!
//! A round with the wait for open transactions disabled must lose rows, which shows that the audit can fail.

pub(crate) mod changes;
mod destination;
mod reads;
mod report;
mod sinks;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use fastrand::Rng;
use tempfile::TempDir;

use crate::{Connector, Record, Stream};
use reads::Reads;
pub use report::Report;
pub use sinks::run_sinks;

const WRITERS: usize = 8;
/// A later write to a row hides that an earlier one was lost, so a long round is audited on the way.
const KILLS_PER_AUDIT: usize = 100;
const KILLS_PER_DROP: usize = 8;
/// A round that has not killed a run in every phase continues, at most this many times.
const MAX_EXTENSIONS: usize = 5;
const KILLS_PER_EXTENSION: usize = 15;
const SYNCS_PER_RESET: u8 = 4;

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
    let pipelines = target.feeds().into_iter().map(|feed| Reads::new(feed, T::row));
    Round::new(target).run(pipelines.collect(), kills, seed)
}

/// A feed, and what its records are loaded into.
trait Pipeline: Send {
    fn sync_and_kill(&mut self, report: &Mutex<Report>, rng: &mut Rng);

    /// With the writers stopped, one sync must make the copy equal the source, and the next sync must send
    /// nothing. Returns the number of rows that were compared.
    fn audit(&mut self, table: &dyn Fn(&str) -> Table, report: &mut Report) -> usize;

    /// Whether a run has been killed in each phase that this kind of pipeline can tell apart.
    fn has_hit_every_phase(&self, _report: &Report) -> bool {
        true
    }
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

impl<'a, T: Target> Round<'a, T> {
    fn new(target: &'a T) -> Self {
        Self {
            target,
            report: Mutex::default(),
        }
    }

    fn run(self, mut pipelines: Vec<impl Pipeline>, kills: usize, seed: u64) -> Report {
        let mut rng = Rng::with_seed(seed);
        for done in (0..kills).step_by(KILLS_PER_AUDIT) {
            self.stress(&mut pipelines, done..kills.min(done + KILLS_PER_AUDIT), &mut rng);
            self.audit(&mut pipelines);
        }
        // Timing decides where a kill lands, so a short round can miss a phase.
        for _ in 0..MAX_EXTENSIONS {
            if pipelines
                .iter()
                .all(|pipeline| pipeline.has_hit_every_phase(&self.report()))
            {
                break;
            }
            let done = self.report().kills;
            self.stress(&mut pipelines, done..done + KILLS_PER_EXTENSION, &mut rng);
            self.audit(&mut pipelines);
        }
        self.report.into_inner().expect("no thread has failed")
    }

    fn audit(&self, pipelines: &mut [impl Pipeline]) {
        let mut report = self.report();
        let table = |stream: &str| self.target.table(stream);
        report.rows = pipelines
            .iter_mut()
            .map(|pipeline| pipeline.audit(&table, &mut report))
            .sum();
        report.audits += 1;
    }

    fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().expect("no thread has failed")
    }

    /// Writes, syncs and kills until there have been `kills.end` kills. Server faults come at random counts.
    fn stress(&self, pipelines: &mut [impl Pipeline], kills: std::ops::Range<usize>, rng: &mut Rng) {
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
                        pipeline.sync_and_kill(&self.report, &mut rng);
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
