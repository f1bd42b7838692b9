//! A snapshot joins the log with no gap.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use integration_tests::servers::postgres::{Database, Server};
use integration_tests::wait_until;

use super::{Capture, T, THREE_ROWS};
use crate::postgres::fixtures::{MANY, killed_at_checkpoint, many_rows};

fn unsynced() -> Capture {
    Capture::unsynced(Database::new(&many_rows("PRIMARY KEY")), "FOR TABLE t", &[T])
}

#[test]
fn a_killed_snapshot_goes_on_after_the_changes_on_either_side_of_it() {
    let mut capture = unsynced();
    let killed = killed_at_checkpoint(&capture.connector, &capture.streams);
    capture.keep(&killed);
    let resumed = capture.after(&format!(
        "UPDATE t SET note = 'changed' WHERE id IN (1, {MANY}); DELETE FROM t WHERE id IN (2, {MANY} - 1);
         UPDATE t SET id = 0 WHERE id = {MANY} - 2; UPDATE t SET id = {MANY} + 1 WHERE id = 3"
    ));
    assert_eq!(resumed.changes(T, "id")[0], "updated 1");
    assert!(
        resumed.records().all(|record| record.raw("id") != "4"),
        "the snapshot began again"
    );
    capture.assert_matches_table(T);
    capture.assert_idle();
}

#[test]
fn a_row_that_was_sent_before_any_progress_was_saved_has_its_deletion_sent() {
    let mut capture = unsynced();
    let mut running = capture.spawn();
    running.read_records(1);
    let killed = running.kill();
    capture.keep(&killed);
    capture.after(&format!("DELETE FROM t WHERE id = {}", killed.integers("id")[0]));
    capture.assert_matches_table(T);
}

#[test]
fn a_snapshot_that_is_killed_again_and_again_under_writers_gives_a_correct_copy() {
    let mut capture = unsynced();
    let (server, name) = (capture.db.server().clone(), capture.db.name().to_owned());
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let writer = server.session(&name);
            // The bound ends the test if the other thread panics.
            for turn in (1..20_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let [a, b, c] = [7919, 104_729, 611_953].map(|step| turn * step % MANY);
                writer.execute(&format!(
                    "UPDATE t SET note = 'turn {turn}' WHERE id = {a}; DELETE FROM t WHERE id = {b};
                     UPDATE t SET id = -{turn} WHERE id = {c}; INSERT INTO t VALUES ({MANY} + {turn});
                     SELECT pg_sleep(0.002)"
                ));
            }
        });
        for records in [1, 2000, 5000] {
            let mut running = capture.spawn();
            running.read_to_checkpoint(records);
            running.read_records(50);
            capture.keep(&running.kill());
        }
        capture.sync();
        is_done.store(true, Ordering::Relaxed);
    });
    capture.sync();
    assert!(
        capture.rows(T)[0]["id"].as_i64() < Some(0),
        "the writer did nothing"
    );
    capture.assert_matches_table(T);
}

#[test]
fn a_snapshot_waits_for_a_commit_that_is_logged_and_not_yet_visible() {
    let server = Server::builder().setting("synchronous_standby_names", "absent");
    let db = server.setting("synchronous_commit", "local").start().database();
    db.execute(THREE_ROWS);
    let mut capture = Capture::unsynced(db, "FOR TABLE t", &[T]);
    let (server, name) = (capture.db.server().clone(), capture.db.name().to_owned());
    let writer = thread::spawn(move || {
        server
            .session(&name)
            .execute("SET synchronous_commit = on; INSERT INTO t VALUES (4)");
    });
    let waiting = "pg_stat_activity WHERE wait_event = 'SyncRep'";
    wait_until("the commit waits", || {
        capture.db.holds(&format!("SELECT count(*) = 1 FROM {waiting}"))
    });

    let mut running = capture.spawn();
    running.read_until(|message| message.payload("state").is_some());
    // Longer than the connector gives a writer that waits for no standby.
    capture.db.execute(&format!(
        "SELECT pg_sleep(1.5); SELECT pg_cancel_backend(pid) FROM {waiting}"
    ));
    writer.join().unwrap();
    capture.keep(&running.finish().success());
    assert_eq!(capture.rows(T).len(), 4);
}
