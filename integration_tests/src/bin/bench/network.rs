//! Reads from a server that is 20 ms away, or with a single core.

use std::time::Duration;

use integration_tests::Stream;
use integration_tests::harness::delayed_link::DelayedLink;

use crate::Settings;
use crate::job::Job;
use crate::report::{Baseline, Row, Target, count, timed_pairs};
use crate::sql_source::SqlSource;

const ROUND_TRIP: Duration = Duration::from_millis(20);

/// A full refresh of `orders` from 20 ms away, and one on a single core. `client` is limited in the same way.
pub(crate) fn constrained<S: SqlSource>(
    source: &S,
    rows: u64,
    client: &Baseline,
    settings: &Settings,
) -> Vec<Row> {
    let connector = source.plain_connector();
    let streams = [connector.discover().full_refresh(&source.stream("orders"))];
    let measure = |condition: &str, ours: Job, job: Job| {
        assert_eq!(ours.sent().records, rows);
        let work = format!("{}, {} rows, {condition}", S::NAME, count(rows));
        let baseline = Baseline {
            name: client.name,
            job,
        };
        let target = Target {
            ratio: 1.0,
            mebibytes: Some(48.0),
        };
        Row::measure(work, &ours, &baseline, target, settings.rounds)
    };
    let link = DelayedLink::start(source.port(), ROUND_TRIP);
    let far = measure(
        "20 ms away",
        source.read_with(&connector.clone().with("port", link.port), &streams),
        client.job.clone().args([format!("--port={}", link.port)]),
    );
    let one_core = measure(
        "on one core",
        source.read_with(&connector, &streams).on_one_core(),
        client.job.clone().on_one_core(),
    );
    vec![far, one_core]
}

/// A first read and a read with nothing new, of 100 and of 1,000 small tables.
pub(crate) fn many_tables<S: SqlSource>(settings: &Settings) -> Vec<Row> {
    let mut rows = Vec::new();
    for tables in [100, 1_000].map(|tables| settings.scaled(tables)) {
        let source = S::empty();
        let names = source.create_small_tables(tables);
        let link = DelayedLink::start(source.port(), ROUND_TRIP);
        let connector = source.plain_connector().with("port", link.port);
        let catalog = connector.discover();
        for mode in ["cursor", "Compare"] {
            let select = |name: &String| match mode {
                "cursor" => catalog.incremental(name, "updated_at"),
                _ => catalog.by_own_cursor(name),
            };
            let streams: Vec<Stream> = names.iter().map(select).collect();
            let first = source.read_with(&connector, &streams);
            let sent = first.sent();
            assert_eq!(sent.records, tables * S::SMALL_TABLE_ROWS);
            let next = source.continued(&first, &sent);
            assert_eq!(next.sent().records, 0);

            for (work, job, ratio) in [("first read", first, 4.0), ("unchanged", next, 1.5)] {
                let round_trips = || DelayedLink::measure(ROUND_TRIP).as_secs_f64() * tables as f64;
                rows.push(Row::of_pairs(
                    format!("{}, {tables} tables 20 ms away, {mode}, {work}", S::NAME),
                    "a round trip for each table",
                    Target {
                        ratio,
                        mebibytes: None,
                    },
                    job.peak_memory(),
                    timed_pairs(settings.rounds, |_| (job.time(), round_trips())),
                ));
            }
        }
    }
    rows
}
