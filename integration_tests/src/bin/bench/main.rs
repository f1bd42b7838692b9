//! `make bench`: times connectors against a baseline, in pairs. docs/benchmarks.md has the method.

mod job;
mod postgres;
mod report;

use std::str::FromStr;
use std::{env, thread};

use anyhow::{Result, anyhow, ensure};

use report::Row;

type Case = fn(&Settings) -> Vec<Row>;

const CASES: &[(&str, Case)] = &[
    ("read", postgres::read),
    ("slow-reader", postgres::slow_reader),
    ("nothing-new", postgres::nothing_new),
    ("discover", postgres::discover),
    ("read-large", postgres::read_large),
];

struct Settings {
    /// How many pairs of runs are timed.
    rounds: usize,
    /// The share of each case's full size to use.
    scale: f64,
}

impl Settings {
    fn scaled(&self, size: u64) -> u64 {
        ((size as f64 * self.scale).round() as u64).max(1)
    }
}

fn main() -> Result<()> {
    let settings = Settings { rounds: variable("ROUNDS", 5)?, scale: variable("SCALE", 1.0)? };
    ensure!(settings.rounds > 0 && settings.scale > 0.0, "ROUNDS and SCALE must be above zero");
    let chosen: Vec<String> = env::args().skip(1).collect();
    let known: Vec<_> = CASES.iter().map(|(name, _)| *name).collect();
    for name in &chosen {
        ensure!(known.contains(&name.as_str()), "there is no case {name}; choose from: {}", known.join(" "));
    }
    ensure!(
        !integration_tests::docker_available(),
        "Docker's port proxy would distort the ratios: run `make bench`, which uses local processes"
    );

    let mut rows = Vec::new();
    for (name, case) in CASES {
        if chosen.is_empty() || chosen.iter().any(|choice| choice == name) {
            eprintln!("Running {name}");
            rows.extend(case(&settings));
        }
    }
    println!("\n{}", report::table(&rows));
    println!("{} cores; medians of at least {} pairs.", thread::available_parallelism()?, settings.rounds);
    Ok(())
}

fn variable<T: FromStr>(name: &str, default: T) -> Result<T> {
    let Ok(text) = env::var(name) else { return Ok(default) };
    text.parse().map_err(|_| anyhow!("{name}={text} is not a valid number"))
}
