//! A destination that keeps the highest cursor for each key ends with the right row.

use integration_tests::servers::postgres::Database;

use super::{Capture, T, THREE_ROWS, assert_rising};

#[test]
fn the_cursor_rises_within_a_transaction() {
    let mut capture = Capture::new(THREE_ROWS);
    let output = capture.assert_changes(
        "INSERT INTO t VALUES (4, 'd'); UPDATE t SET note = 'e' WHERE id = 4; DELETE FROM t WHERE id = 4;
         DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 'back')",
        &["created 4", "updated 4", "deleted 4", "deleted 1", "created 1"],
    );
    assert_rising(&output);
}

#[test]
fn swapped_keys_give_a_correct_copy() {
    let mut capture = Capture::new(THREE_ROWS);
    let output = capture.assert_changes(
        "UPDATE t SET id = 0 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 0",
        &["deleted 1", "created 0", "deleted 2", "created 1", "deleted 0", "created 2"],
    );
    assert_rising(&output);
}

#[test]
fn rows_that_share_an_lsn_all_arrive_after_a_kill() {
    let mut capture = Capture::new("CREATE TABLE t (id int PRIMARY KEY)");
    for (first, last) in [(1, 41_000), (41_001, 42_000)] {
        capture
            .db
            .execute(&format!("COPY t FROM PROGRAM 'seq {first} {last}'"));
    }
    let mut running = capture.spawn();
    running.read_to_checkpoint(41_000);
    running.read_records(500);
    let killed = running.kill();
    assert_eq!(
        killed.records().count(),
        41_500,
        "the checkpoint is not between the transactions"
    );
    assert_rising(&killed);
    capture.keep(&killed);

    let resumed = capture.sync();
    assert!(
        resumed.integers("id").into_iter().eq(41_001..=42_000),
        "{resumed}"
    );
    assert_rising(&resumed);
    capture.assert_matches_table(T);
}

#[test]
fn a_transaction_that_wrote_early_and_committed_late_arrives_with_a_higher_cursor() {
    let mut capture = Capture::new(THREE_ROWS);
    let early = capture.db.session();
    early.execute("BEGIN; INSERT INTO t VALUES (4, 'early')");
    let first = capture.assert_changes("INSERT INTO t VALUES (5, 'late')", &["created 5"]);
    // This run confirms a position after the early write.
    capture.assert_idle();
    early.execute("COMMIT");
    let second = capture.assert_changes("", &["created 4"]);
    assert!(second.integers("_ab_cdc_lsn") > first.integers("_ab_cdc_lsn"));
}

#[test]
fn a_change_that_was_written_before_the_snapshot_and_committed_after_it_wins() {
    let db = Database::new(THREE_ROWS);
    let mut capture = Capture::unsynced(db, "FOR TABLE t", &[T]);
    let early = capture.db.session();
    early.execute("BEGIN; UPDATE t SET note = 'early' WHERE id = 1; DELETE FROM t WHERE id = 2");
    capture.assert_changes("", &["created 1", "created 2", "created 3"]);
    early.execute("COMMIT");
    capture.assert_changes("", &["updated 1", "deleted 2"]);
}

#[test]
fn a_raised_cursor_is_not_undercut_by_the_next_run() {
    let mut capture = Capture::new("CREATE TABLE t (id int PRIMARY KEY, note text)");
    let early = capture.db.session();
    early.execute("BEGIN; INSERT INTO t SELECT generate_series(1, 5000)");
    capture.db.execute("INSERT INTO t VALUES (0)");
    early.execute("COMMIT");
    assert_rising(&capture.sync());
    capture.assert_changes("UPDATE t SET note = 'last' WHERE id = 5000", &["updated 5000"]);
}

#[test]
fn the_cursor_starts_from_the_servers_clock_and_fits_a_double() {
    let mut capture = Capture::new(THREE_ROWS);
    capture
        .db
        .execute("INSERT INTO t SELECT generate_series(4, 20000); DELETE FROM t");
    let now = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::int8";
    let before: i64 = capture.db.value(now);
    let cursors = capture.sync().integers("_ab_cdc_lsn");
    let during = before..capture.db.value(now);
    assert!(cursors.iter().all(|cursor| during.contains(cursor)), "{during:?}");
    assert!(
        cursors
            .iter()
            .map(|cursor| *cursor as f64)
            .is_sorted_by(|earlier, later| earlier < later)
    );
}
