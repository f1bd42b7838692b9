//! `make bench`: times connectors against a baseline, in pairs. docs/internals/benchmarks.md has the method.

mod bigquery;
mod cdc;
mod compare;
mod confluence;
mod dbt;
mod growth;
mod job;
mod kafka;
mod mysql;
mod network;
mod postgres;
mod report;
mod sql_source;

use std::{env, thread};

use anyhow::{Result, ensure};
use integration_tests::number_from_env;

use cdc::Backlog;
use postgres::Orders;
use postgres::compare::Key;
use report::Row;

type Case = fn(&Settings, &mut Orders) -> Vec<Row>;

const CASES: &[(&str, Case)] = &[
    ("read", postgres::read),
    ("constrained", postgres::constrained),
    ("many-tables", |settings, _| {
        network::many_tables::<postgres::Source>(settings)
    }),
    ("growth", |settings, _| postgres::growth::run(settings)),
    ("slow-reader", postgres::slow_reader),
    ("nothing-new", postgres::nothing_new),
    ("discover", postgres::discover),
    ("assets", postgres::assets),
    ("runner", postgres::runner),
    ("read-large", postgres::read_large),
    ("compare", |settings, _| {
        postgres::compare::run(settings, 1_000_000, Key::Integer)
    }),
    ("compare-uuid", |settings, _| {
        postgres::compare::run(settings, 1_000_000, Key::Uuid)
    }),
    ("compare-large", |settings, _| {
        postgres::compare::run(settings, 10_000_000, Key::Integer)
    }),
    ("sinks", |settings, orders| {
        postgres::sinks::first_syncs(orders, settings.scaled(1_000_000), settings.rounds)
    }),
    ("sinks-large", |settings, orders| {
        postgres::sinks::first_syncs(orders, settings.scaled(10_000_000), settings.rounds)
    }),
    ("cdc-drain", |settings, _| {
        postgres::cdc::drain(&Backlog::mixed(settings), settings)
    }),
    ("cdc-transaction", |settings, _| {
        postgres::cdc::drain(&Backlog::one_transaction(settings), settings)
    }),
    ("cdc-nothing-new", |settings, _| {
        postgres::cdc::nothing_new(settings)
    }),
    ("every-lag", |settings, _| postgres::every::lag(settings)),
    ("every-memory", |settings, _| {
        postgres::every::memory_over_cycles(settings)
    }),
    ("mysql-read", |settings, _| mysql::read(settings, 1_000_000)),
    ("mysql-constrained", |settings, _| mysql::constrained(settings)),
    ("mysql-many-tables", |settings, _| {
        network::many_tables::<mysql::Source>(settings)
    }),
    ("mysql-growth", |settings, _| mysql::growth::run(settings)),
    ("mysql-compare", |settings, _| mysql::compare::run(settings)),
    ("mysql-discover", |settings, _| mysql::discover(settings)),
    ("mysql-read-large", |settings, _| {
        mysql::read(settings, 10_000_000)
    }),
    ("mysql-cdc-drain", |settings, _| {
        mysql::cdc::drain(&Backlog::mixed(settings), settings)
    }),
    ("mysql-cdc-transaction", |settings, _| {
        mysql::cdc::drain(&Backlog::one_transaction(settings), settings)
    }),
    ("mysql-cdc-nothing-new", |settings, _| {
        mysql::cdc::nothing_new(settings)
    }),
    ("kafka-read", |settings, _| {
        kafka::read(settings, 1_000_000, 6, "none")
    }),
    ("kafka-read-zstd", |settings, _| {
        kafka::read(settings, 1_000_000, 6, "zstd")
    }),
    ("kafka-growth", |settings, _| kafka::growth(settings)),
    ("kafka-nothing-new", |settings, _| kafka::nothing_new(settings)),
    ("kafka-read-large", |settings, _| {
        kafka::read(settings, 10_000_000, 6, "none")
    }),
    ("kafka-partitions", |settings, _| {
        kafka::read(settings, 1_000_000, 1_000, "none")
    }),
    ("bigquery-read", |settings, _| bigquery::read(settings, 1_000_000)),
    ("bigquery-read-large", |settings, _| {
        bigquery::read(settings, 10_000_000)
    }),
    ("dbt-manifest", |settings, _| dbt::manifest(settings)),
    ("confluence-changes", |settings, _| confluence::changes(settings)),
    // Last, since these change the tables that the others share.
    ("changes", postgres::changes),
    ("sink-changes", postgres::sinks::changes),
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
    let settings = Settings {
        rounds: number_from_env("ROUNDS", 5)?,
        scale: number_from_env("SCALE", 1.0)?,
    };
    ensure!(
        settings.rounds > 0 && settings.scale > 0.0,
        "ROUNDS and SCALE must be above zero"
    );
    let chosen: Vec<String> = env::args().skip(1).collect();
    if chosen == ["--peers"] {
        postgres::peers::compare(&settings);
        return Ok(());
    }
    let known: Vec<_> = CASES.iter().map(|(name, _)| *name).collect();
    for name in &chosen {
        ensure!(
            known.contains(&name.as_str()),
            "there is no case {name}; choose from: {}",
            known.join(" ")
        );
    }

    let mut rows = Vec::new();
    let mut orders = Orders::default();
    for (name, case) in CASES {
        if chosen.is_empty() || chosen.iter().any(|choice| choice == name) {
            eprintln!("Running {name}");
            let measured = case(&settings, &mut orders);
            // A later case may fail, which would lose these figures.
            eprint!("{}", report::table(&measured));
            rows.extend(measured);
        }
    }
    println!("\n{}", report::table(&rows));
    println!(
        "{} cores, ROUNDS={}.",
        thread::available_parallelism()?,
        settings.rounds
    );
    Ok(())
}
