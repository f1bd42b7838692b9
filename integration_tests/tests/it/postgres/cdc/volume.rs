//! Large amounts of WAL. Each test has its own server, so that no other test has to read through that WAL.

use integration_tests::servers::postgres::Server;
use integration_tests::wait_until;

use super::{Capture, T, THREE_ROWS};

#[test]
fn a_change_arrives_from_behind_a_long_backlog_which_is_then_freed_under_the_servers_reader() {
    let db = Server::builder().start().database();
    db.execute(&format!("{THREE_ROWS} CREATE TABLE noise (note text)"));
    let mut capture = Capture::of(db, "FOR TABLE t", &[T]);
    // About 55 MB of WAL.
    for _ in 0..5 {
        capture
            .db
            .execute("INSERT INTO noise SELECT repeat('x', 50) FROM generate_series(1, 100000)");
    }
    capture.assert_changes("INSERT INTO t VALUES (4)", &["created 4"]);

    // This run finds a position from which the slot can restart, and the next run confirms that position.
    capture.db.execute("INSERT INTO noise DEFAULT VALUES");
    capture.db.execute("CHECKPOINT");
    capture.assert_changes("INSERT INTO t VALUES (5)", &["created 5"]);
    capture.db.execute("INSERT INTO t VALUES (6)");

    let running = capture.spawn();
    let slot = capture.db.slot_clause();
    let is_freed = format!("SELECT pg_current_wal_lsn() - restart_lsn < 10e6 FROM {slot}");
    wait_until("the backlog is freed", || capture.db.holds(&is_freed));
    capture.db.execute("CHECKPOINT");
    assert_eq!(running.finish().success().changes(T, "id"), ["created 6"]);
}

#[test]
fn a_huge_transaction_outlasts_the_servers_timeout_in_flat_memory() {
    const ROWS: usize = 300_000;
    let db = Server::builder().start().database();
    db.execute(&format!(
        "CREATE TABLE t (id int, note text); ALTER TABLE t REPLICA IDENTITY FULL;
         ALTER DATABASE {} SET wal_sender_timeout = '4s'",
        db.name()
    ));
    let capture = Capture::of(db, "FOR TABLE t", &[T]);
    let saved = capture.position();
    capture.db.execute(&format!(
        "INSERT INTO t SELECT generate_series(1, {ROWS}), repeat('x', 200)"
    ));

    let mut running = capture.spawn();
    running.read_records(1);
    let stalled: String = capture.db.value("SELECT now()");
    wait_until("the timeout has passed", || {
        capture.db.holds(&format!("SELECT now() - '{stalled}' > '5s'"))
    });
    assert!(
        capture
            .db
            .holds(&format!("SELECT active FROM {}", capture.db.slot_clause()))
    );
    running.read_records(ROWS - 20_000);
    // The records add up to twice this limit.
    assert!(
        running.peak_memory() < 64 << 20,
        "{} bytes",
        running.peak_memory()
    );
    assert_eq!(running.finish().success().records().count(), ROWS);
    assert_eq!(capture.confirmed(), saved);
}

#[test]
fn memory_does_not_grow_with_each_table_that_gets_a_snapshot() {
    const TABLES: usize = 30;
    const ROWS: usize = 2_000;
    let db = Server::builder().start().database();
    let names: Vec<_> = (0..TABLES).map(|number| format!("public.t{number}")).collect();
    for name in &names {
        db.execute(&format!(
            "CREATE TABLE {name} (id int PRIMARY KEY, note text);
             INSERT INTO {name} SELECT generate_series(1, {ROWS}), repeat('x', 1500)"
        ));
    }
    let streams: Vec<_> = names.iter().map(String::as_str).collect();
    let capture = Capture::unsynced(db, "FOR ALL TABLES", &streams);
    let mut running = capture.spawn();
    running.read_records((TABLES - 1) * ROWS);
    let mebibytes = running.peak_memory() >> 20;
    assert_eq!(running.finish().success().records().count(), TABLES * ROWS);
    assert!(mebibytes < 64, "{mebibytes} MiB for 90 MB of rows");
}
