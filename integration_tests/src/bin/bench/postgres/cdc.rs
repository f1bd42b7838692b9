//! Change data capture against `pg_recvlogical`.

use integration_tests::servers::postgres::{PUBLICATION, REPLICATOR, SUPERUSER};

use super::{Source, program};
use crate::Settings;
use crate::cdc::{self, Backlog};
use crate::job::Job;
use crate::report::{Baseline, Row, Target};

pub(crate) fn drain(backlog: &Backlog, settings: &Settings) -> Vec<Row> {
    let (source, sync) = follow(backlog.table, backlog.orders);
    let database = &source.database;
    let slot = database.slot();
    database.execute(&format!(
        "SELECT pg_copy_logical_replication_slot('{slot}', '{slot}_start')"
    ));
    for sql in &backlog.transactions {
        database.execute(sql);
    }
    // A vacuum would add WAL for both sides to skip.
    database.execute("CHECKPOINT");

    // `pg_recvlogical` confirms what it reads. The server frees a slot a moment after its reader has gone.
    let rewind = source.psql(SUPERUSER).args([
        format!(
            "--command=DO $$ BEGIN WHILE (SELECT active FROM {}) LOOP PERFORM pg_sleep(0.01); END LOOP; END $$",
            database.slot_clause()
        ),
        format!("--command=SELECT pg_drop_replication_slot('{slot}')"),
        format!("--command=SELECT pg_copy_logical_replication_slot('{slot}_start', '{slot}')"),
    ]);
    let ours = sync.after(&rewind);
    assert_eq!(ours.sent().records, backlog.changes);

    let end: String = database.value("SELECT pg_current_wal_flush_lsn()");
    let job = source
        .connect(program("pg_recvlogical"), REPLICATOR)
        .args([
            "--start",
            "--no-loop",
            "--slot",
            slot,
            "--endpos",
            &end,
            "--file=-",
        ])
        .args([
            "--option=proto_version=1",
            &format!("--option=publication_names={PUBLICATION}"),
        ])
        .after(&rewind);
    // pg_recvlogical prints binary messages, each followed by a newline.
    assert!(job.lines_sent(|line| b"IUD".contains(&line[0])) >= backlog.changes);

    let baseline = Baseline {
        name: "pg_recvlogical",
        job,
    };
    let target = Target {
        ratio: 1.25,
        mebibytes: cdc::MEBIBYTES,
    };
    vec![Row::measure(
        format!("CDC, {}", backlog.work),
        &ours,
        &baseline,
        target,
        settings.rounds,
    )]
}

pub(crate) fn nothing_new(settings: &Settings) -> Vec<Row> {
    let (source, sync) = follow("orders", settings.scaled(100_000));
    let ours = sync.after(&source.psql(SUPERUSER).args(["--command", cdc::OTHER_WRITE]));
    assert_eq!(ours.sent().records, 0);

    let baseline = Baseline {
        name: "psql query",
        job: source.query(cdc::NOTHING_NEW_QUERY),
    };
    let work = "CDC, nothing new".into();
    vec![Row::measure(
        work,
        &ours,
        &baseline,
        cdc::NOTHING_NEW_TARGET,
        settings.rounds * 5,
    )]
}

/// Creates another database, because a slot in a shared one would keep the WAL of later cases.
fn follow(table: &str, orders: u64) -> (Source, Job) {
    let source = Source::with_orders(orders);
    source.database.execute(cdc::OTHER_TABLES);
    source.database.publish(&format!("FOR TABLE {table}"));
    let sync = cdc::next_sync(
        &source.database.cdc_connector(),
        &format!("public.{table}"),
        &source.files,
    );
    (source, sync)
}
