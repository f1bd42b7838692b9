//! A row that commits after one with a higher cursor still arrives, and holds back no other.

use integration_tests::Output;
use integration_tests::postgres::Database;

use super::fixtures::assert_each_once;
use super::syncs::{STAMPED, Syncs};

const INSERT: &str = "INSERT INTO t DEFAULT VALUES";

/// Opens a transaction with the first step, and syncs past a newer row after each step but the last,
/// which commits. `{gid}` in a step is a name for a prepared transaction. Returns the first sync.
#[track_caller]
fn assert_arrives(cursor: &str, steps: &[&str]) -> Output {
    let db = Database::new(STAMPED);
    let (mut syncs, late) = (Syncs::by(&db, cursor), db.session());
    let run_step = |step: &str| late.execute(&step.replace("{gid}", db.name()));
    let (commit, earlier) = steps.split_last().expect("a step");
    let mut outputs = Vec::new();
    for step in earlier {
        run_step(step);
        let newer = db.value("INSERT INTO t (note) VALUES ('prompt') RETURNING id");
        outputs.push(syncs.expect_once(&[newer]));
    }
    run_step(commit);
    let late_id: i64 = db.value("SELECT id FROM t WHERE note IS NULL");
    syncs.expect_once(&[late_id]);

    // The bookmark has caught up, so the late row is no longer looked at.
    db.execute("UPDATE t SET note = 'below the bookmark' WHERE note IS NULL");
    syncs.expect(&[]);
    outputs.remove(0)
}

/// C1
#[test]
fn by_a_timestamp() {
    let first = assert_arrives("at", &[&format!("BEGIN; {INSERT}"), "SELECT", "COMMIT"]);
    first.assert_warning(&["long-lived transaction", "pid "]);
}

/// C1
#[test]
fn by_a_serial_number() {
    assert_arrives("id", &[&format!("BEGIN; {INSERT}"), "COMMIT"]);
}

/// C1
#[test]
fn from_a_savepoint() {
    assert_arrives("at", &[&format!("BEGIN; SAVEPOINT s; {INSERT}; RELEASE s"), "COMMIT"]);
}

/// C1
#[test]
fn from_a_prepared_transaction() {
    let prepare = format!("BEGIN; {INSERT}; PREPARE TRANSACTION '{{gid}}'");
    assert_arrives("id", &[&prepare, "COMMIT PREPARED '{gid}'"]).assert_warning(&["prepared as 'db_"]);
}

/// C1
#[test]
fn from_a_transaction_that_is_prepared_between_runs() {
    let steps = [&format!("BEGIN; {INSERT}"), "PREPARE TRANSACTION '{gid}'", "COMMIT PREPARED '{gid}'"];
    assert_arrives("at", &steps);
}

/// C1
#[test]
fn from_a_transaction_that_had_not_yet_written() {
    assert_arrives("at", &["BEGIN", &format!("{INSERT}; COMMIT")]);
}

/// C1
#[test]
fn from_a_transaction_that_had_only_drawn_its_number() {
    assert_arrives("id", &["BEGIN; SELECT nextval('t_id_seq')", "INSERT INTO t VALUES (lastval()); COMMIT"]);
}

/// C1, C4
#[test]
fn from_a_transaction_that_commits_between_a_kill_and_the_resume() {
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
