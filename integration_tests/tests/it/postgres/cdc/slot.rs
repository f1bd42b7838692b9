//! Which positions are confirmed to the slot, and what happens when it cannot serve the state.

use integration_tests::servers::postgres::{Database, Server};
use integration_tests::wait_until;

use super::{Capture, ON_LOSS, SECOND_TABLE, T, THREE_ROWS};
use crate::postgres::fixtures::{MANY, many_rows};

#[test]
fn the_slot_advances_while_only_others_write() {
    let db = Database::new(&format!("{THREE_ROWS} {SECOND_TABLE}"));
    let mut capture = Capture::of(db, "FOR TABLE t", &[T]);
    let elsewhere = Database::new(SECOND_TABLE);
    for writer in [capture.db.session(), elsewhere.session()] {
        writer.execute("INSERT INTO u SELECT generate_series(3, 1000)");
        let written: String = writer.value("SELECT pg_current_wal_flush_lsn()");
        capture.assert_idle();
        let position = capture.position();
        assert!(writer.holds(&format!("SELECT '{position}'::pg_lsn >= '{written}'")));
        capture.assert_idle();
        wait_until("the slot is at the state", || capture.confirmed() == position);
    }
}

#[test]
fn only_input_state_is_confirmed_so_lost_output_comes_again() {
    let mut capture = Capture::new(THREE_ROWS);
    let saved = capture.position();
    capture
        .db
        .execute("INSERT INTO t VALUES (4); DELETE FROM t WHERE id = 1");
    let lost = capture.read().success();
    assert_eq!(capture.confirmed(), saved);
    let again = capture.assert_changes("", &["created 4", "deleted 1"]);
    assert_eq!(again.changes(T, "id"), lost.changes(T, "id"));
    assert!(again.integers("_ab_cdc_lsn")[0] > lost.integers("_ab_cdc_lsn")[1]);
    assert_eq!(capture.confirmed(), saved);
}

#[test]
fn a_run_with_no_state_confirms_nothing() {
    let mut capture = Capture::new(THREE_ROWS);
    let (created, saved) = (capture.confirmed(), capture.state.take());
    capture.db.execute("INSERT INTO t VALUES (4)");
    assert_eq!(capture.read().success().integers("id"), [1, 2, 3, 4]);
    assert_eq!(capture.confirmed(), created);
    capture.state = saved;
    capture.assert_changes("", &["created 4"]);
}

#[test]
fn a_slot_that_is_gone_or_made_again_is_not_jumped_over() {
    let mut capture = Capture::new(THREE_ROWS);
    capture.db.drop_slot();
    capture.db.execute("UPDATE t SET note = 'missed' WHERE id = 1");
    capture.assert_refused(&["does not exist", "pg_create_logical_replication_slot"]);
    capture.db.create_slot();
    capture.assert_refused(&["the slot is already at", ON_LOSS]);

    capture.set(ON_LOSS, "Re-sync data");
    let output = capture.assert_changes("", &["created 1", "created 2", "created 3"]);
    output.assert_warning(&["read again"]);
    capture.assert_changes("DELETE FROM t WHERE id = 2", &["deleted 2"]);
}

#[test]
fn a_state_that_is_behind_the_slot_is_refused() {
    let mut capture = Capture::new(THREE_ROWS);
    let old = capture.state.clone();
    capture.after("INSERT INTO t VALUES (4)");
    capture.after("INSERT INTO t VALUES (5)");
    capture.state = old;
    capture.assert_refused(&["not the latest"]);
}

#[test]
fn a_slot_that_has_lost_its_wal_is_named() {
    let db = Server::builder()
        .setting("max_slot_wal_keep_size", "1MB")
        .start()
        .database();
    db.execute(THREE_ROWS);
    let capture = Capture::of(db, "FOR TABLE t", &[T]);
    let is_lost = format!("SELECT wal_status = 'lost' FROM {}", capture.db.slot_clause());
    wait_until("the slot is invalid", || {
        capture
            .db
            .execute("UPDATE t SET note = 'x'; SELECT pg_switch_wal(); CHECKPOINT");
        capture.db.holds(&is_lost)
    });
    capture.assert_refused(&["lost its WAL", "max_slot_wal_keep_size"]);
    assert!(
        capture
            .connector
            .check()
            .unwrap_err()
            .contains("pg_drop_replication_slot")
    );
}

/// A capture with enough unread changes to fill every buffer between the server and a reader that has
/// stalled.
fn with_backlog() -> Capture {
    let capture = Capture::new(&many_rows("PRIMARY KEY"));
    capture.db.execute("UPDATE t SET note = repeat('x', 400)");
    capture
}

#[test]
fn a_run_stops_at_the_end_that_it_fixed_and_keeps_others_off_the_slot() {
    let mut capture = with_backlog();
    let mut running = capture.spawn();
    running.read_records(1);
    capture.db.execute("INSERT INTO t VALUES (0)");
    capture
        .read()
        .assert_error("transient_error", &["one run", "slot"]);

    let output = running.finish().success();
    assert_eq!(output.records().count() as i64, MANY);
    capture.keep(&output);
    capture.assert_changes("", &["created 0"]);
}

#[test]
fn a_connection_that_is_cut_is_a_transient_error_and_loses_nothing() {
    let mut capture = with_backlog();
    let mut running = capture.spawn();
    running.read_records(1);
    capture.db.execute(&format!(
        "SELECT pg_terminate_backend(active_pid) FROM {}",
        capture.db.slot_clause()
    ));
    let failed = running.finish();
    failed.assert_error("transient_error", &[]);
    capture.keep(&failed);
    capture.sync();
    capture.assert_matches_table(T);
}
