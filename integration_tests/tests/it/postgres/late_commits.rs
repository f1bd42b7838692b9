//! A row that commits after one with a higher cursor still arrives, and holds back no other.

use integration_tests::Output;
use integration_tests::servers::postgres::Database;

use super::fixtures::assert_each_once;
use super::syncs::{STAMPED, Syncs};

const INSERT: &str = "INSERT INTO t DEFAULT VALUES";

/// Opens a transaction with the first step, and syncs past newer rows after each step but the last,
/// which commits. `{gid}` in a step is a name for a prepared transaction. Returns the first sync.
#[track_caller]
fn assert_arrives(cursor: &str, steps: &[&str]) -> Output {
    let db = Database::new(STAMPED);
    // The default lookback would find the late row with no wait.
    let (mut syncs, late) = (Syncs::by(&db, cursor).with_option("lookback", "0s"), db.session());
    let run_step = |step: &str| late.execute(&step.replace("{gid}", db.name()));
    let (commit, earlier) = steps.split_last().expect("a step");
    let mut outputs = Vec::new();
    for step in earlier {
        run_step(step);
        // More rows than a serial cursor reads again anyway, so only the wait for the transaction finds the
        // late row.
        let newer =
            db.column("INSERT INTO t (note) SELECT 'prompt' FROM generate_series(1, 150) RETURNING id");
        outputs.push(syncs.expect_once(&newer));
    }
    run_step(commit);
    let late_id: i64 = db.value("SELECT id FROM t WHERE note IS NULL");
    syncs.expect_once(&[late_id]);

    // The bookmark has caught up, so the late row is no longer looked at.
    db.execute("UPDATE t SET note = 'below the bookmark' WHERE note IS NULL");
    syncs.expect(&[]);
    outputs.remove(0)
}

#[test]
fn a_late_row_arrives_under_a_timestamp_cursor() {
    let first = assert_arrives("at", &[&format!("BEGIN; {INSERT}"), "SELECT", "COMMIT"]);
    first.assert_warning(&["long-lived transaction", "pid "]);
}

#[test]
fn a_late_row_arrives_under_a_serial_cursor() {
    assert_arrives("id", &[&format!("BEGIN; {INSERT}"), "COMMIT"]);
}

#[test]
fn a_late_row_arrives_from_a_savepoint() {
    assert_arrives(
        "at",
        &[&format!("BEGIN; SAVEPOINT s; {INSERT}; RELEASE s"), "COMMIT"],
    );
}

#[test]
fn a_late_row_arrives_from_a_prepared_transaction() {
    let prepare = format!("BEGIN; {INSERT}; PREPARE TRANSACTION '{{gid}}'");
    assert_arrives("id", &[&prepare, "COMMIT PREPARED '{gid}'"]).assert_warning(&["prepared as 'db_"]);
}

#[test]
fn a_late_row_arrives_from_a_transaction_that_is_prepared_between_runs() {
    let steps = [
        &format!("BEGIN; {INSERT}"),
        "PREPARE TRANSACTION '{gid}'",
        "COMMIT PREPARED '{gid}'",
    ];
    assert_arrives("at", &steps);
}

#[test]
fn a_late_row_arrives_from_a_transaction_that_had_not_yet_written() {
    assert_arrives("at", &["BEGIN", &format!("{INSERT}; COMMIT")]);
}

#[test]
fn a_late_row_arrives_from_a_transaction_that_had_only_drawn_its_number() {
    assert_arrives(
        "id",
        &[
            "BEGIN; SELECT nextval('t_id_seq')",
            "INSERT INTO t VALUES (lastval()); COMMIT",
        ],
    );
}

#[test]
fn a_late_row_arrives_from_a_transaction_that_commits_between_a_kill_and_the_resume() {
    let db = Database::new(STAMPED);
    let (mut syncs, late) = (Syncs::by(&db, "id"), db.session());
    late.execute(&format!("BEGIN; {INSERT}"));
    db.execute("INSERT INTO t (note) SELECT 'prompt' FROM generate_series(2, 10000)");
    let mut ids = syncs.kill_after(1);
    assert!(ids.len() < 9_999, "no checkpoint came before the end");
    late.execute("COMMIT");
    ids.extend(syncs.run().integers("id"));
    ids.sort_unstable();
    ids.dedup();
    assert_each_once(ids, 10_000);
    syncs.expect(&[]);
}

#[test]
fn a_transaction_that_follows_in_the_same_script_is_waited_for() {
    let db = Database::new(STAMPED);
    let mut syncs = Syncs::by(&db, "at").with("lookback", "0s");
    let (gate, script) = (db.session(), db.session());
    gate.execute("SELECT pg_advisory_lock(1), pg_advisory_lock(2)");
    let await_gate = |gate: u8| {
        let waits = format!(
            "SELECT count(*) = 1 FROM pg_locks JOIN pg_database d ON d.oid = database
             WHERE datname = current_database() AND locktype = 'advisory' AND objid = {gate} AND NOT granted"
        );
        integration_tests::wait_until("the script reaches its gate", || db.holds(&waits));
    };
    let script = std::thread::spawn(move || {
        script.execute(
            "BEGIN; SELECT pg_advisory_xact_lock(1); COMMIT;
             BEGIN; INSERT INTO t (id) VALUES (100); SELECT pg_advisory_xact_lock(2); COMMIT",
        );
    });
    await_gate(1);
    db.execute(INSERT);
    syncs.expect(&[1]);
    gate.execute("SELECT pg_advisory_unlock(1)");
    await_gate(2);
    let open = syncs.expect(&[]);
    open.assert_warning(&["long-lived"]);
    gate.execute("SELECT pg_advisory_unlock(2)");
    script.join().unwrap();
    syncs.expect_once(&[100]);
}

#[test]
fn a_transaction_open_during_a_large_first_read_costs_no_repeats_of_old_rows() {
    let db = Database::new(&format!(
        "{STAMPED} INSERT INTO t (at) SELECT '2020-01-01'::timestamptz + n * interval '1m' FROM generate_series(1, 60000) n;
         INSERT INTO t (at) VALUES ('2021-01-01'); ANALYZE t"
    ));
    let mut syncs = Syncs::by(&db, "at");
    let open = db.session();
    open.execute("BEGIN; SELECT 1");
    syncs.run();
    open.execute("COMMIT");
    db.execute("UPDATE t SET at = now() WHERE id <= 3");
    syncs.expect_once(&[1, 2, 3]);
}

#[test]
fn a_lookback_reaches_across_midnight_and_across_the_hour_that_spring_skips() {
    for (kind, newer, late) in [
        ("date", "2025-03-09", "2025-03-08"),
        ("timestamp", "2025-03-09 03:00:01", "2025-03-09 01:59:58"),
    ] {
        let db = Database::new(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, at {kind}); INSERT INTO t VALUES (1, '{newer}')"
        ));
        let mut syncs = Syncs::by(&db, "at")
            .with("lookback", "15m")
            .with_option("cursor_timezone", "America/New_York");
        syncs.expect(&[1]);
        db.execute(&format!("INSERT INTO t VALUES (2, '{late}')"));
        syncs.expect_once(&[2]);
    }
}
