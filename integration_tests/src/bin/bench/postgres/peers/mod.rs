//! `make bench-peers`: source-postgres beside other extractors, on one server and in one run.

mod chart;
mod loads;
mod lost_rows;
mod tool;

use std::fs;

use tool::{Pipeline, TOOLS, Tool};

use super::Source;
use crate::Settings;
use crate::job::Cost;
use crate::report::{count, duration, markdown};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/peers.svg");

/// One tool's runs, a round each.
#[derive(Default)]
struct Runs {
    first_read: Vec<Cost>,
    nothing_new: Vec<Cost>,
    /// The records that a sync with nothing new sent.
    repeats: u64,
    discovery: Vec<Cost>,
}

/// Prints the table and writes the chart.
pub(crate) fn compare(settings: &Settings) {
    let rows = settings.scaled(1_000_000);
    let tables = settings.scaled(1_000);
    let orders = Source::with_orders(rows);
    let many_tables = Source::with_tables(tables);
    let mut copies = Vec::new();
    let mut all_runs = TOOLS.map(|_| Runs::default());
    // The tools alternate, so that a slow minute of the machine does not affect only one of them.
    for round in 1..=settings.rounds {
        copies.push(copy_to_file(&orders));
        for (tool, runs) in TOOLS.into_iter().zip(&mut all_runs) {
            eprintln!("Round {round}: {}", tool.name());
            runs.sync_twice(tool, &orders, rows);
            runs.discovery.push(tool.discover(&many_tables, tables));
        }
    }

    let copy = Cost::median(&copies).seconds;
    let line = |title: String, cell: &dyn Fn(&Runs) -> String| {
        [title]
            .into_iter()
            .chain(all_runs.iter().map(cell))
            .collect::<Vec<_>>()
    };
    let mut lines = vec![
        [""].into_iter()
            .chain(TOOLS.map(Tool::name))
            .map(String::from)
            .collect(),
        line(format!("First sync of {} rows", count(rows)), &|runs| {
            let seconds = Cost::median(&runs.first_read).seconds;
            format!("{}, {:.2}× `COPY`", duration(seconds), seconds / copy)
        }),
        line("Its peak memory".into(), &|runs| {
            format!("{:.0} MiB", Cost::median(&runs.first_read).mebibytes)
        }),
        line("Sync with nothing new".into(), &|runs| {
            format!(
                "{}, {} sent",
                duration(Cost::median(&runs.nothing_new).seconds),
                runs.repeats
            )
        }),
        line(format!("Discover {} tables", count(tables)), &|runs| {
            duration(Cost::median(&runs.discovery).seconds)
        }),
    ];
    for case in lost_rows::CASES {
        eprintln!("{}", case.name);
        lines.push(
            [case.name.into()]
                .into_iter()
                .chain(TOOLS.map(|tool| case.outcome(tool)))
                .collect(),
        );
    }

    let times = all_runs.iter().map(|runs| Cost::median(&runs.first_read).seconds);
    let mut bars: Vec<_> = TOOLS.map(Tool::name).into_iter().zip(times).collect();
    bars.insert(1, ("psql COPY (no JSON)", copy));
    let title = format!("Seconds to write {} Postgres rows to a file", count(rows));
    fs::write(CHART, chart::bars(&title, &bars)).expect("write the chart");
    println!(
        "\n{}\n{}\nMedians of {} rounds. The chart is target/peers.svg.",
        markdown(lines),
        loads::table(&orders, rows, settings.rounds),
        settings.rounds
    );
}

impl Runs {
    fn sync_twice(&mut self, tool: Tool, orders: &Source, rows: u64) {
        let pipeline = Pipeline::fastest(tool, orders, "orders");
        let first = pipeline.sync().expect("a first sync");
        assert_eq!(first.records().count() as u64, rows, "{}", tool.name());
        self.first_read.push(first.cost);
        drop(first);
        let second = pipeline.sync().expect("a second sync");
        self.repeats = second.records().count() as u64;
        self.nothing_new.push(second.cost);
    }
}

fn copy_to_file(orders: &Source) -> Cost {
    let file = tempfile::NamedTempFile::new().expect("create a file");
    orders.copy().job.cost(file.path()).expect("COPY")
}
