//! Change data capture against `mysqlbinlog`.

use integration_tests::servers::mysql::{Flavour, READER, SUPERUSER, Server};
use serde_json::json;

use super::{Source, flavour, start};
use crate::Settings;
use crate::cdc::{self, Backlog};
use crate::job::Job;
use crate::report::{Baseline, Row, Target};

pub(crate) fn drain(backlog: &Backlog, settings: &Settings) -> Vec<Row> {
    if flavour() == Flavour::MariaDb {
        eprintln!("NOT RUN: only MySQL's test server has mysqlbinlog");
        return Vec::new();
    }
    let (source, ours) = follow(backlog.table, backlog.orders);
    let (file, offset) = source.database.binlog_end();
    for sql in &backlog.transactions {
        source.database.execute(sql);
    }
    source.settle(backlog.table);
    assert_eq!(ours.sent().records, backlog.changes);

    let job = source
        .client("mysqlbinlog", READER)
        .args(["--read-from-remote-server", "-v", "--to-last-log"])
        .args([format!("--start-position={offset}"), file]);
    let changes: [&[u8]; 3] = [b"### INSERT", b"### UPDATE", b"### DELETE"];
    assert_eq!(
        job.lines_sent(|line| changes.iter().any(|start| line.starts_with(start))),
        backlog.changes
    );

    let baseline = Baseline {
        name: "mysqlbinlog -v",
        job,
    };
    let target = Target {
        ratio: 1.0,
        mebibytes: cdc::MEBIBYTES,
    };
    vec![Row::measure(
        format!("MySQL CDC, {}", backlog.work),
        &ours,
        &baseline,
        target,
        settings.rounds,
    )]
}

pub(crate) fn nothing_new(settings: &Settings) -> Vec<Row> {
    let (source, sync) = follow("orders", settings.scaled(100_000));
    let write =
        source
            .client("mysql", SUPERUSER)
            .args(["--execute", cdc::OTHER_WRITE, source.database.name()]);
    let ours = sync.after(&write);
    assert_eq!(ours.sent().records, 0);

    let baseline = Baseline {
        name: "mysql query",
        job: source.query(cdc::NOTHING_NEW_QUERY),
    };
    let work = "MySQL CDC, nothing new".into();
    vec![Row::measure(
        work,
        &ours,
        &baseline,
        cdc::NOTHING_NEW_TARGET,
        settings.rounds * 5,
    )]
}

/// Starts another server, because the shared one has no binlog.
fn follow(table: &str, orders: u64) -> (Source, Job) {
    let source = Source::on(&start(Server::binlog_builder(flavour())));
    source.load_orders(orders);
    source.database.execute(cdc::OTHER_TABLES);
    source.settle("orders");
    let connector = source
        .database
        .cdc_connector()
        .with("ssl_mode", json!({"mode": "disabled"}));
    let sync = cdc::next_sync(&connector, &source.database.stream(table), &source.files);
    (source, sync)
}
