//! Plays random scripts of DML, DDL, syncs and kills, and compares the copy with the table after
//! each sync that succeeds. docs/internals/testing.md has the method.

mod copy;
mod database;
mod mode;
mod pipeline;
mod player;
mod report;
mod script;

pub use copy::{FoldedCopy, Leftovers, Row, Table};
pub use database::{Product, Server};
pub use mode::Mode;
pub use report::Report;
pub use script::Script;

use player::{Fault, play};
use report::{Counts, Failure};

/// Plays one script for each seed and mode. With `shrinks`, a failing script is reduced to fewer steps.
pub fn run(server: &Server, modes: &[Mode], seeds: std::ops::Range<u64>, shrinks: bool) -> Report {
    let mut report = Report::default();
    for seed in seeds {
        for &mode in modes {
            let mut script = Script::generate(server.product(), mode, seed);
            let Err(mut fault) = play(server, mode, &script, report.counts_mut(mode)) else {
                continue;
            };
            script.actions.truncate(fault.action + 1);
            if shrinks {
                shrink(server, mode, &mut script, &mut fault);
            }
            let failure = Failure {
                product: server.product(),
                mode,
                seed,
                script,
                fault,
            };
            eprintln!("{failure}");
            report.failures.push(failure);
        }
    }
    report
}

/// Removes runs of actions, from long runs to single ones, for as long as the same kind of fault remains.
fn shrink(server: &Server, mode: Mode, script: &mut Script, fault: &mut Fault) {
    for length in [12, 4, 1] {
        // The first action creates the table, and the last one shows the fault.
        let mut start = 1;
        while start + length < script.actions.len() {
            let mut shorter = script.clone();
            shorter.actions.drain(start..start + length);
            match play(server, mode, &shorter, &mut Counts::default()) {
                Err(found) if found.kind == fault.kind => {
                    shorter.actions.truncate(found.action + 1);
                    *script = shorter;
                    *fault = found;
                }
                _ => start += length,
            }
        }
    }
}
