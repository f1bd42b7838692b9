//! The figures and the failures of a round.

use std::collections::BTreeMap;
use std::fmt;

use super::player::Fault;
use super::script::Script;
use super::{Mode, Product};

#[derive(Default)]
pub(super) struct Counts {
    pub(super) scripts: usize,
    pub(super) writes: usize,
    pub(super) ddl: usize,
    pub(super) kills: usize,
    /// Syncs that succeeded, after each of which the copy was compared.
    pub(super) syncs: usize,
    /// Successful syncs that had to send nothing.
    pub(super) quiet_syncs: usize,
    pub(super) rows: usize,
    /// Syncs that failed, by the remedy that followed.
    pub(super) retries: usize,
    pub(super) refreshes: usize,
    pub(super) clears: usize,
}

impl Counts {
    const HEADINGS: [&str; 10] = [
        "scripts",
        "writes",
        "DDL",
        "kills",
        "syncs",
        "quiet",
        "rows",
        "retried",
        "refreshed",
        "cleared",
    ];

    fn figures(&self) -> [usize; 10] {
        let Self {
            scripts,
            writes,
            ddl,
            kills,
            syncs,
            quiet_syncs,
            rows,
            retries,
            refreshes,
            clears,
        } = *self;
        [
            scripts,
            writes,
            ddl,
            kills,
            syncs,
            quiet_syncs,
            rows,
            retries,
            refreshes,
            clears,
        ]
    }
}

/// A script that showed a fault in its last action.
pub(super) struct Failure {
    pub(super) product: Product,
    pub(super) mode: Mode,
    pub(super) seed: u64,
    pub(super) script: Script,
    pub(super) fault: Fault,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (server, mode, seed) = (self.product.name(), self.mode.name, self.seed);
        writeln!(
            f,
            "Failed: make differential SERVER={server} MODE={mode} SEED={seed} ROUNDS=1"
        )?;
        writeln!(f, "{}{:?}: {}", self.script, self.fault.kind, self.fault.detail)
    }
}

#[derive(Default)]
pub struct Report {
    counts: BTreeMap<&'static str, Counts>,
    pub(super) failures: Vec<Failure>,
}

impl Report {
    pub(super) fn counts_mut(&mut self, mode: Mode) -> &mut Counts {
        self.counts.entry(mode.name).or_default()
    }

    pub fn found_faults(&self) -> bool {
        !self.failures.is_empty()
    }

    /// Clearing a stream hides any fault, so a round with too many clears proves nothing. `overwrite` is not
    /// counted: it has no other remedy for a change between a kill and the resumed sync.
    pub fn cleared_too_often(&self) -> bool {
        let modes = || {
            self.counts
                .iter()
                .filter(|(mode, _)| **mode != "overwrite")
                .map(|(_, counts)| counts)
        };
        modes().map(|counts| counts.clears).sum::<usize>() * 5 > modes().map(|counts| counts.syncs).sum()
    }

    /// Whether the round had kills, and syncs that had to send nothing.
    pub fn had_kills_and_quiet_syncs(&self) -> bool {
        self.total(|counts| counts.kills) > 0 && self.total(|counts| counts.quiet_syncs) > 0
    }

    fn total(&self, figure: impl Fn(&Counts) -> usize) -> usize {
        self.counts.values().map(figure).sum()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fn cells(values: impl IntoIterator<Item: fmt::Display>) -> String {
            values.into_iter().map(|value| format!("{value:>10}")).collect()
        }
        writeln!(f, "{:<18}{}{:>10}", "mode", cells(Counts::HEADINGS), "faults")?;
        for (mode, counts) in &self.counts {
            let faults = self
                .failures
                .iter()
                .filter(|failure| failure.mode.name == *mode)
                .count();
            writeln!(f, "{mode:<18}{}{faults:>10}", cells(counts.figures()))?;
        }
        let totals = (0..Counts::HEADINGS.len()).map(|index| self.total(|counts| counts.figures()[index]));
        writeln!(f, "{:<18}{}{:>10}", "all", cells(totals), self.failures.len())?;
        for Failure {
            mode,
            seed,
            script,
            fault,
            ..
        } in &self.failures
        {
            writeln!(
                f,
                "MODE={} SEED={seed}: {:?} after {}",
                mode.name,
                fault.kind,
                script.outline()
            )?;
        }
        Ok(())
    }
}
