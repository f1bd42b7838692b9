//! A row that commits after one with a higher cursor still arrives, and holds back no other.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use integration_tests::servers::mysql::{Database, Flavour, on_both, series};
use integration_tests::{Output, wait_until};

use super::syncs::{STAMPED, Syncs, alone};

const INSERT_LATE: &str = "INSERT INTO t (id) VALUES (NULL)";

/// Adds more rows than an integer cursor's bookmark stays behind, so that only the wait for open transactions
/// can save a late row.
fn add_newer_rows(db: &Database) {
    db.execute(&format!(
        "INSERT INTO t (note) SELECT 'prompt' FROM {}",
        series(150)
    ));
}

/// Syncs by time and by id while row 1 is uncommitted, calls `commit`, and requires that row 1 then arrives.
/// Returns the first run's output.
#[track_caller]
fn assert_arrives(db: &Database, commit: impl FnOnce()) -> Output {
    let mut both = ["at", "id"].map(|cursor| Syncs::by(db, cursor));
    // The default lookback would find the late row with no wait.
    both[0].connector = db.connector().with("lookback", "0s");
    add_newer_rows(db);
    let [first, _] = both.each_mut().map(|syncs| syncs.sends_once(2..=151));
    commit();
    for syncs in &mut both {
        syncs.sends_once([1]);
    }
    // The bookmarks have caught up, so the late row is no longer looked at.
    db.execute("UPDATE t SET note = 'below the bookmark' WHERE id = 1");
    for syncs in &mut both {
        syncs.sends([]);
    }
    first
}

fn a_late_row_arrives_from_an_open_transaction(flavour: Flavour) {
    let (_server, db) = alone(flavour, STAMPED);
    let late = db.session();
    late.execute(&format!("BEGIN; {INSERT_LATE}"));
    assert_arrives(&db, || late.execute("COMMIT")).assert_warning(&["long-lived transaction", "thread "]);
}

fn a_late_row_arrives_from_a_prepared_transaction_that_has_left_its_connection(flavour: Flavour) {
    let (_server, db) = alone(flavour, STAMPED);
    db.session().execute(&format!(
        "XA START 'late'; {INSERT_LATE}; XA END 'late'; XA PREPARE 'late'"
    ));
    assert_arrives(&db, || db.execute("XA COMMIT 'late'"));
}

fn a_late_row_arrives_from_a_transaction_that_is_prepared_and_detached_between_runs(flavour: Flavour) {
    let (_server, db) = alone(flavour, STAMPED);
    let (mut syncs, late) = (Syncs::by(&db, "at"), db.session());
    late.execute(&format!("XA START 'later'; {INSERT_LATE}"));
    add_newer_rows(&db);
    syncs.sends(2..=151);
    late.execute("XA END 'later'; XA PREPARE 'later'");
    drop(late);
    syncs.sends([]);
    db.execute("XA COMMIT 'later'");
    syncs.sends_once([1]);
}

/// The statement's `NOW()` is already fixed, but InnoDB does not list it yet.
fn a_late_row_arrives_from_a_statement_that_waits_for_a_metadata_lock(flavour: Flavour) {
    let (_server, db) = alone(
        flavour,
        &format!("{STAMPED} CREATE TABLE u (id int) ENGINE = MyISAM"),
    );
    db.execute("INSERT INTO u VALUES (1); ALTER TABLE t AUTO_INCREMENT = 2");
    let (mut syncs, holder, late) = (Syncs::by(&db, "at"), db.session(), db.session());
    syncs.connector = db.connector().with("lookback", "0s");
    holder.execute("LOCK TABLES u WRITE");
    let late = std::thread::spawn(move || late.execute("INSERT INTO t (id) SELECT id FROM u"));
    let waits = "SELECT count(*) = 1 FROM information_schema.PROCESSLIST WHERE STATE LIKE '%metadata lock'";
    wait_until("the statement waits", || db.holds(waits));
    add_newer_rows(&db);
    syncs
        .sends_once(2..=151)
        .assert_warning(&["long-lived", "running for"]);
    holder.execute("UNLOCK TABLES");
    late.join().unwrap();
    assert!(db.holds("SELECT (SELECT at FROM t WHERE id = 1) < (SELECT at FROM t WHERE id = 2)"));
    syncs.sends_once([1]);
}

fn a_late_row_arrives_within_the_lookback_of_a_user_without_process(flavour: Flavour) {
    let (_server, db) = alone(flavour, STAMPED);
    let user = db.user();
    db.execute(&format!("GRANT SELECT ON t TO {user}"));
    let [mut by_time, mut by_id] = ["at", "id"].map(|cursor| Syncs::by(&db, cursor));
    by_time.connector = db.connector().with("username", user.as_str());
    by_id.connector = by_time.connector.clone();
    by_time
        .connector
        .run_with_config(&["check"])
        .assert_warning(&["GRANT PROCESS ON *.* TO", &user]);

    let late = db.session();
    late.execute("BEGIN; INSERT INTO t (at) VALUES (now() - INTERVAL 14 MINUTE)");
    add_newer_rows(&db);
    let first = by_time.sends_once(2..=151);
    assert!(
        first.logs("INFO").iter().any(|log| log.contains("PROCESS")),
        "{first}"
    );
    by_id.sends_once(2..=151);
    late.execute("COMMIT");
    by_id.sends_once([1]);
    by_time.sends_once([1]);
}

/// InnoDB never refreshes a list that is read this often, and the stale list lacks the transaction.
fn a_late_row_arrives_while_another_client_keeps_the_list_of_transactions_stale(flavour: Flavour) {
    let (_server, db) = alone(flavour, STAMPED);
    let (mut syncs, monitor, late) = (Syncs::by(&db, "at"), db.session(), db.session());
    let poll = move || monitor.execute("SELECT count(*) FROM information_schema.INNODB_TRX");
    poll();
    let (stop, stopped) = mpsc::channel::<()>();
    let polling = std::thread::spawn(move || {
        while stopped.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout) {
            poll();
        }
    });
    late.execute(&format!("BEGIN; {INSERT_LATE}"));
    add_newer_rows(&db);
    syncs.sends(2..=151);
    drop(stop);
    polling.join().unwrap();
    syncs.sends([]);
    late.execute("COMMIT");
    syncs.sends_once([1]);
}

on_both!(
    a_late_row_arrives_while_another_client_keeps_the_list_of_transactions_stale,
    a_late_row_arrives_from_an_open_transaction,
    a_late_row_arrives_from_a_prepared_transaction_that_has_left_its_connection,
    a_late_row_arrives_from_a_transaction_that_is_prepared_and_detached_between_runs,
    a_late_row_arrives_from_a_statement_that_waits_for_a_metadata_lock,
    a_late_row_arrives_within_the_lookback_of_a_user_without_process,
);
