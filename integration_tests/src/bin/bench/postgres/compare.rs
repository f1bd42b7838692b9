//! Compare against `COPY`, and against a full refresh.

use super::{ORDERS, Source};
use crate::Settings;
use crate::compare::{IndexedRead, scattered_changes};
use crate::report::{Baseline, Row, Target, count};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Key {
    Integer,
    Uuid,
}

/// Loads a table of its own, because it changes the table.
pub(crate) fn run(settings: &Settings, rows: u64, key: Key) -> Vec<Row> {
    let rows = settings.scaled(rows);
    let source = Source::with_orders(rows);
    let mut table = format!("{} rows", count(rows));
    let mut allowance = 1.0;
    if key == Key::Uuid {
        source
            .database
            .execute("ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (order_uuid)");
        source.settle();
        table.push_str(" by uuid");
        allowance = 2.0;
    }
    let measure = |work: &str, ours, baseline: &Baseline, ratio: f64| {
        let target = Target {
            ratio,
            mebibytes: Some(64.0),
        };
        Row::measure(
            format!("Compare {table}, {work}"),
            ours,
            baseline,
            target,
            settings.rounds,
        )
    };
    let connector = source.database.connector();
    let read = IndexedRead::new(&connector, ORDERS, &source.files);
    let full_refresh = Baseline {
        name: "our full refresh",
        job: source.read(connector.discover().full_refresh(ORDERS)),
    };
    let first = read.first();
    assert_eq!(first.sent().records, rows);
    let mut measured = vec![measure("first read", &first, &full_refresh, 1.15)];

    let next = read.next();
    assert_eq!(next.sent().records, 0);
    measured.push(measure("nothing changed", &next, &source.copy(), 0.2 * allowance));

    let changes = (rows / 10).min(1_000);
    source
        .database
        .execute(&scattered_changes(rows, changes, "gen_random_uuid()"));
    source.settle();
    assert_eq!(next.sent().records, changes);
    measured.push(measure(
        &format!("{changes} changes"),
        &next,
        &source.copy(),
        0.35 * allowance,
    ));
    measured
}
