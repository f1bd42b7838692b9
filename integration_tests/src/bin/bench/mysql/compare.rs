//! Compare against a full refresh.

use integration_tests::Stream;

use super::{SERVER, Source};
use crate::Settings;
use crate::compare::{IndexedRead, scattered_changes};
use crate::job::file_argument;
use crate::report::{Baseline, Row, Target, count};
use crate::sql_source::SqlSource;

pub(crate) fn run(settings: &Settings) -> Vec<Row> {
    let rows = settings.scaled(1_000_000);
    let source = Source::on(&SERVER);
    source.load_orders(rows);
    source.settle("orders");
    let orders = source.database.stream("orders");
    let connector = source.plain_connector();
    let catalog = Stream::catalog(&[connector.discover().full_refresh(&orders)]);
    let full_refresh = Baseline {
        name: "our full refresh",
        job: source
            .connector("read")
            .args([file_argument(&source.files, "catalog", &catalog)]),
    };
    let measure = |work: &str, ours, ratio| {
        let target = Target {
            ratio,
            mebibytes: Some(64.0),
        };
        let work = format!("MySQL, compare {} rows, {work}", count(rows));
        Row::measure(work, ours, &full_refresh, target, settings.rounds)
    };
    let read = IndexedRead::new(&connector, &orders, &source.files);
    let first = read.first();
    assert_eq!(first.sent().records, rows);
    let mut measured = vec![measure("first read", &first, 1.15)];

    let next = read.next();
    assert_eq!(next.sent().records, 0);
    measured.push(measure("nothing changed", &next, 1.0));

    let changes = (rows / 10).min(1_000);
    source
        .database
        .execute(&scattered_changes(rows, changes, "uuid()"));
    source.settle("orders");
    assert_eq!(next.sent().records, changes);
    measured.push(measure(&format!("{changes} changes"), &next, 1.0));

    source.database.execute("UPDATE orders SET is_gift = NOT is_gift");
    source.settle("orders");
    assert!(next.sent().records >= rows);
    measured.push(measure("all changed", &next, 1.0));
    measured
}
