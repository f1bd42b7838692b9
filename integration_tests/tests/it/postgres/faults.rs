//! Things that go wrong in the middle of a read.

use std::thread;
use std::time::Duration;

use integration_tests::servers::postgres::{Database, Server};
use integration_tests::{Connector, Output, Running, wait_until};

use super::fixtures::{Gate, MANY, THREE_ROWS, assert_each_once, await_no_connector_session, many_rows};

/// A large table with a gate near its end.
fn gated_table() -> String {
    many_rows("PRIMARY KEY") + &Gate::at(MANY - 5000)
}

/// Reads `t`, and calls `interrupt` with the pid of the query that the gate holds. Then opens the gate.
fn read_through(connector: &Connector, gate: Gate, interrupt: impl FnOnce(i32)) -> Output {
    let running = connector.spawn_read(&[connector.discover().full_refresh("public.t")], None);
    let reader = thread::spawn(|| running.finish());
    interrupt(gate.await_query());
    drop(gate);
    reader.join().unwrap()
}

/// A retry may repeat the records since the last checkpoint.
#[track_caller]
fn assert_nothing_lost(outputs: &[Output]) {
    let mut ids: Vec<_> = outputs.iter().flat_map(|output| output.integers("id")).collect();
    ids.sort_unstable();
    ids.dedup();
    assert_each_once(ids, MANY);
}

#[test]
fn a_cancelled_query_or_dropped_connection_is_retried() {
    let db = Database::new(&gated_table());
    for function in ["pg_cancel_backend", "pg_terminate_backend"] {
        let interrupt = |pid| assert!(db.holds(&format!("SELECT {function}({pid})")));
        assert_nothing_lost(&[read_through(&db.connector(), Gate::close(db.session()), interrupt).success()]);
    }
}

#[test]
fn a_read_that_a_standby_cancels_is_retried() {
    let primary = Server::builder()
        .setting("max_standby_streaming_delay", "0")
        .start();
    let db = primary.database();
    db.execute(&gated_table());
    let standby = primary.standby();
    let connector = db.connector().with("port", standby.port().host);

    let output = read_through(&connector, Gate::close(standby.session(db.name())), |_| {
        db.execute("UPDATE t SET note = 'changed' WHERE id <= 1000");
        db.execute("VACUUM t");
        wait_until("the standby cancels the read", || {
            standby.log().contains("conflict with recovery")
        });
    });
    assert_nothing_lost(&[output.success()]);
}

#[test]
fn a_read_that_began_on_a_primary_does_not_go_on_at_a_standby() {
    let server = Server::builder().start();
    let db = server.database();
    db.execute(&(many_rows("PRIMARY KEY") + "UPDATE t SET note = repeat('x', 1000)"));
    let connector = db.connector();
    let streams = [connector.discover().full_refresh("public.t")];
    let mut running = connector.spawn_read(&streams, None);
    running.read_to_checkpoint(1);
    server
        .sandbox()
        .sh(&format!("touch {}/standby.signal", server.data_dir()));
    server.restart();

    let failed = running.finish();
    failed.assert_error("transient_error", &["began on a primary", "reached a standby"]);
    let resumed = connector.read(&streams, Some(&failed.state())).success();
    assert_nothing_lost(&[failed, resumed]);
}

#[test]
fn a_column_retyped_between_chunks_is_never_decoded_as_its_old_type() {
    let db = Database::new(&format!(
        "{} ALTER TABLE t ADD amount int DEFAULT 7",
        gated_table()
    ));
    let migration = db.session();
    let mut altering = None;
    let output = read_through(&db.connector(), Gate::close(db.session()), |_| {
        altering = Some(thread::spawn(move || {
            migration.execute("ALTER TABLE t ALTER amount TYPE float4")
        }));
        let queued = "SELECT count(*) > 0 FROM pg_locks WHERE relation = 't'::regclass AND NOT granted";
        wait_until("the migration waits for the read", || db.holds(queued));
    });
    altering.unwrap().join().unwrap();
    assert!(
        output
            .records()
            .all(|record| record.get("amount").as_f64() == Some(7.0))
    );
    if output.status.success() {
        assert_nothing_lost(&[output]);
    } else {
        output.assert_error("transient_error", &["public.t"]);
    }
}

#[test]
fn server_timeouts_and_a_stalled_reader_lose_nothing() {
    let db = Database::new(&(many_rows("PRIMARY KEY") + "UPDATE t SET note = repeat('x', 500)"));
    let connector = db.connector();
    let streams = [connector.discover().full_refresh("public.t")];
    for timeout in ["statement_timeout", "idle_in_transaction_session_timeout"] {
        db.execute(&format!(
            "ALTER ROLE reader IN DATABASE {} SET {timeout} = '2s'",
            db.name()
        ));
    }
    let mut running = connector.spawn_read(&streams, None);
    running.read_to_checkpoint(1);
    thread::sleep(Duration::from_secs(3));
    assert_nothing_lost(&[running.finish().success()]);
}

#[test]
fn a_timeout_that_persists_fails_as_transient_and_the_next_run_resumes() {
    let db = Database::new(&gated_table());
    let connector = db.connector();
    let streams = [connector.discover().full_refresh("public.t")];
    let gate = Gate::close(db.session());
    let impatient = connector
        .clone()
        .with("jdbc_url_params", "options=-c lock_timeout=50");
    let failed = impatient.read(&streams, None);
    failed.assert_error("transient_error", &["public.t", "lock_timeout"]);

    drop(gate);
    let resumed = connector.read(&streams, Some(&failed.state())).success();
    assert!(
        (resumed.records().count() as i64) < MANY,
        "the read started again"
    );
    assert_nothing_lost(&[failed, resumed]);
}

/// Stops a connector whose query would wait for ever, and so would never notice a closed socket.
fn assert_stops_cleanly(stop: fn(Running) -> Output) {
    let db = Database::new(&format!("{THREE_ROWS} {}", Gate::at(2)));
    let connector = db.connector();
    let gate = Gate::close(db.session());
    let running = connector.spawn_read(&[connector.discover().full_refresh("public.t")], None);
    gate.await_query();

    let output = stop(running);
    assert!(
        output.status.code().is_some_and(|code| code != 0) && output.stderr.is_empty(),
        "{output}"
    );
    await_no_connector_session(&db);
}

#[test]
fn sigterm_leaves_no_query_running() {
    assert_stops_cleanly(Running::terminate);
}

#[test]
fn a_closed_output_leaves_no_query_running() {
    assert_stops_cleanly(Running::close_output);
}

#[test]
fn a_connector_that_is_blocked_on_its_output_can_be_stopped() {
    let db = Database::new(&many_rows("PRIMARY KEY"));
    let streams = [db.connector().discover().full_refresh("public.t")];
    for stop in [Running::terminate, Running::close_output] {
        let mut running = db.connector().spawn_read(&streams, None);
        running.read_records(1);
        let output = stop(running);
        assert!(!output.status.success() && output.stderr.is_empty(), "{output}");
        await_no_connector_session(&db);
    }
}
