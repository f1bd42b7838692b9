//! The result of a round of the torture suite.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

#[derive(Debug, Default)]
pub struct Report {
    /// Runs that died of SIGKILL. A signal that came after the exit is not counted.
    pub kills: usize,
    /// Killed runs that had sent a record.
    pub kills_after_records: usize,
    /// Under change data capture, killed runs whose last record was a snapshot's row.
    pub kills_in_snapshot: usize,
    /// Under change data capture, killed runs whose last record was a change.
    pub kills_in_log: usize,
    /// Streams that were cleared, in the state and in the destination.
    pub resets: usize,
    /// Runs that exited with code 0.
    pub syncs: usize,
    /// Runs that exited with an error.
    pub failed_syncs: usize,
    pub dropped_connections: usize,
    pub restarts: usize,
    pub crashes: usize,
    pub transactions: usize,
    pub records: usize,
    pub audits: usize,
    /// The rows compared in the last audit, over all feeds and streams.
    pub rows: usize,
    /// By feed and stream, the ids of the rows that any audit found missing, stale or invented.
    pub lost: BTreeMap<String, BTreeSet<i64>>,
    /// Records sent although nothing had changed since a clean sync.
    pub repeats: usize,
    /// Errors that were not classed as transient.
    pub wrong_errors: BTreeSet<String>,
}

impl Report {
    pub fn rows_lost(&self) -> usize {
        self.lost.values().map(BTreeSet::len).sum()
    }

    pub fn passed(&self) -> bool {
        self.rows_lost() == 0 && self.repeats == 0 && self.wrong_errors.is_empty()
    }

    /// Whether a round of change data capture killed runs in both phases.
    pub fn hit_snapshot_and_log(&self) -> bool {
        self.kills_in_snapshot > 0 && self.kills_in_log > 0
    }

    pub(super) fn note_lost(&mut self, stream: String, ids: Vec<i64>) {
        if !ids.is_empty() {
            self.lost.entry(stream).or_default().extend(ids);
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut figures = vec![(self.kills, "kills of a run")];
        if self.kills_after_records > 0 {
            figures.push((self.kills_after_records, "of them after it had sent records"));
        }
        if self.kills_in_snapshot + self.kills_in_log > 0 {
            figures.extend([
                (self.kills_in_snapshot, "of those in a snapshot"),
                (self.kills_in_log, "of those in the log"),
            ]);
        }
        if self.resets > 0 {
            figures.push((self.resets, "streams reset"));
        }
        figures.extend([
            (self.syncs, "syncs that succeeded"),
            (self.failed_syncs, "syncs that failed"),
            (self.dropped_connections, "connections dropped"),
            (self.restarts, "server restarts"),
            (self.crashes, "server crashes"),
            (self.transactions, "transactions committed"),
            (self.records, "records received"),
            (self.audits, "audits"),
            (self.rows, "rows compared in the last"),
            (self.repeats, "records sent from an unchanged source"),
            (self.rows_lost(), "rows lost"),
        ]);
        for (figure, name) in figures {
            writeln!(f, "{figure:>9} {name}")?;
        }
        for (stream, ids) in &self.lost {
            let some: Vec<_> = ids.iter().take(5).collect();
            writeln!(f, "{:>9} in {stream}, such as ids {some:?}", ids.len())?;
        }
        for error in &self.wrong_errors {
            writeln!(f, "Not classed as transient: {error}")?;
        }
        Ok(())
    }
}
