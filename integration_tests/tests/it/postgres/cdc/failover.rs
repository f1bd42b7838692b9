//! Restarts, and new timelines.

use integration_tests::servers::postgres::Server;

use super::{Capture, ON_LOSS, T, THREE_ROWS};

fn on_its_own_server() -> (Server, Capture) {
    let server = Server::builder().start();
    let db = server.database();
    db.execute(THREE_ROWS);
    (server, Capture::of(db, "FOR TABLE t", &[T]))
}

#[test]
fn a_crash_and_a_new_timeline_that_continues_the_old_lose_nothing() {
    let (server, mut capture) = on_its_own_server();
    capture.assert_changes("INSERT INTO t VALUES (4)", &["created 4"]);
    capture.db.execute("INSERT INTO t VALUES (5)");
    server.crash();
    server.start();
    capture.db.reconnect();
    capture.assert_changes("INSERT INTO t VALUES (6)", &["created 5", "created 6"]);

    capture.db.execute("INSERT INTO t VALUES (7)");
    server.stop();
    server
        .sandbox()
        .write(&format!("{}/standby.signal", server.data_dir()), "");
    server.start();
    server.promote();
    capture.db.reconnect();
    capture.assert_changes("INSERT INTO t VALUES (8)", &["created 7", "created 8"]);
    capture.assert_idle();
}

#[test]
fn a_failover_that_forks_before_the_state_is_found_and_the_cursor_still_rises() {
    let (primary, mut capture) = on_its_own_server();
    let standby = primary.standby();
    standby.catch_up_with(&primary);
    // Only before Postgres 16 is a standby refused, since it cannot decode the log there.
    if standby.major_version() < 16 {
        let message = capture
            .connector
            .clone()
            .with("port", standby.port().host)
            .check()
            .unwrap_err();
        assert!(message.contains("Connect to the primary"), "{message}");
    }
    standby.promote();
    // These changes never reach the promoted standby, and move the old primary's LSN far ahead of the
    // standby's.
    capture.db.execute("SELECT pg_switch_wal()");
    capture.assert_changes("UPDATE t SET note = 'lost' WHERE id = 1", &["updated 1"]);
    // The next change is delivered, but its checkpoint is not saved.
    let state = capture.state.clone();
    capture.db.execute("SELECT pg_switch_wal()");
    capture.assert_changes("UPDATE t SET note = 'unsaved' WHERE id = 1", &["updated 1"]);
    capture.follower.state = state;

    capture.configure("port", standby.port().host);
    capture.assert_refused(&["does not exist, as after a failover"]);
    let promoted = standby.session(capture.db.name());
    promoted.execute(&format!(
        "SELECT pg_create_logical_replication_slot('{}', 'pgoutput')",
        capture.db.slot()
    ));
    capture.assert_refused(&["history lacks that position"]);

    capture.set(ON_LOSS, "Re-sync data");
    capture.assert_changes("", &["created 1", "created 2", "created 3"]);
    promoted.execute("UPDATE t SET note = 'kept' WHERE id = 1");
    capture.assert_changes("", &["updated 1"]);

    capture.state = None;
    promoted.execute("UPDATE t SET note = 'after the state was lost'; DELETE FROM t WHERE id = 2");
    capture.assert_changes("", &["deleted 2", "created 1", "created 3"]);
}
