//! Reads from standbys, subscribers and foreign tables, where the writing transactions cannot be seen.

use integration_tests::servers::postgres::{Database, PASSWORD, READER, SUPERUSER};
use integration_tests::wait_until;

use super::syncs::{STAMPED, Syncs, isolated};

/// Commits row 1 in `origin` after the newer row 2 was synced from a copy of it.
#[track_caller]
fn assert_looks_back(origin: &Database, syncs: &mut Syncs, await_copy: impl Fn()) {
    let late = origin.session();
    late.execute("BEGIN");
    origin.execute("INSERT INTO t (id) VALUES (2)");
    await_copy();
    let output = syncs.expect_once(&[2]);
    assert!(
        output.logs("INFO").iter().any(|log| log.contains("15 minutes")),
        "{output}"
    );
    late.execute("INSERT INTO t (id) VALUES (1); COMMIT");
    await_copy();
    syncs.expect_once(&[1]);
}

/// Given rows 1 and 2, syncs more newer rows than a numeric cursor reads again anyway, and then commits row
/// 3.
#[track_caller]
fn assert_waits_for_a_number(origin: &Database, syncs: &mut Syncs, await_copy: impl Fn()) {
    origin.execute("INSERT INTO t (id) SELECT generate_series(4, 300)");
    await_copy();
    syncs.expect_once(&(1..=300).filter(|id| *id != 3).collect::<Vec<_>>());
    origin.execute("INSERT INTO t (id) VALUES (3)");
    await_copy();
    syncs.expect_once(&[3]);
}

#[test]
fn a_standby_looks_back_by_a_date_and_by_a_number() {
    let db = isolated(STAMPED);
    let standby = db.server().standby();
    let mut syncs = Syncs::by(&db, "at").on(&standby);
    assert_looks_back(&db, &mut syncs, || standby.catch_up_with(db.server()));
    assert_waits_for_a_number(&db, &mut Syncs::by(&db, "id").on(&standby), || {
        standby.catch_up_with(db.server())
    });

    standby.promote();
    standby
        .session(db.name())
        .execute("INSERT INTO t (id) VALUES (301)");
    syncs.expect_once(&(3..=301).collect::<Vec<_>>());
}

#[test]
fn a_standby_waits_for_a_transaction_that_has_written_however_old_its_row() {
    let db = isolated(STAMPED);
    let (standby, late) = (db.server().standby(), db.session());
    let mut syncs = Syncs::by(&db, "at").on(&standby);
    late.execute("BEGIN; INSERT INTO t VALUES (1, now() - interval '1 hour')");
    db.execute("INSERT INTO t (id) VALUES (2)");
    standby.catch_up_with(db.server());
    syncs
        .expect_once(&[2])
        .assert_warning(&["long-lived transaction", "on the primary"]);
    late.execute("COMMIT");
    standby.catch_up_with(db.server());
    syncs.expect_once(&[1]);
}

#[test]
fn a_subscriber_looks_back_by_a_date_and_by_a_number() {
    let origin = isolated(&format!("{STAMPED} CREATE PUBLICATION everything FOR ALL TABLES"));
    origin.execute("SELECT pg_create_logical_replication_slot('copy', 'pgoutput')");
    let copy = origin.server().database();
    copy.execute(STAMPED);
    copy.execute(&format!(
        "CREATE SUBSCRIPTION copy CONNECTION 'host=127.0.0.1 port={} dbname={} user={SUPERUSER} password={PASSWORD}'
         PUBLICATION everything WITH (create_slot = false, copy_data = false)",
        origin.server().port().inside,
        origin.name()
    ));
    let count = |db: &Database| db.value::<i64>("SELECT count(*) FROM t");
    let await_copy = || wait_until("the subscriber has every row", || count(&copy) == count(&origin));
    assert_looks_back(&origin, &mut Syncs::by(&copy, "at"), await_copy);
    assert_waits_for_a_number(&origin, &mut Syncs::by(&copy, "id"), await_copy);
}

#[test]
fn a_foreign_table_looks_back_and_so_does_a_view_of_one() {
    for (foreign, view) in [("t", ""), ("remote", "CREATE VIEW t AS TABLE remote")] {
        let origin = Database::new(STAMPED);
        let copy = Database::new(&format!(
            "CREATE EXTENSION postgres_fdw;
             CREATE SERVER origin FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{}', dbname '{}');
             CREATE USER MAPPING FOR PUBLIC SERVER origin OPTIONS (user '{READER}', password '{PASSWORD}');
             CREATE FOREIGN TABLE {foreign} (id int, at timestamptz) SERVER origin OPTIONS (table_name 't'); {view}",
            origin.server().port().inside,
            origin.name()
        ));
        assert_looks_back(&origin, &mut Syncs::by(&copy, "at"), || {});
    }
}

#[test]
fn a_move_from_a_standby_to_its_primary_loses_no_open_transaction() {
    let db = isolated(STAMPED);
    let (standby, late) = (db.server().standby(), db.session());
    // The standby cannot see the first case's transaction, and its lookback does not reach the second case's
    // row.
    for (late_id, newer_id, begin, commit) in [
        (1, 2, "BEGIN", "INSERT INTO t (id) VALUES (1); COMMIT"),
        (
            3,
            4,
            "BEGIN; INSERT INTO t VALUES (3, now() - interval '1 hour')",
            "COMMIT",
        ),
    ] {
        late.execute(begin);
        db.execute(&format!("INSERT INTO t (id) VALUES ({newer_id})"));
        standby.catch_up_with(db.server());
        let mut moved = Syncs::by(&db, "at").on(&standby);
        moved.expect(&[newer_id]);
        let mut moved = moved.on(db.server());
        moved.expect_once(&[]);
        late.execute(commit);
        moved.expect_once(&[late_id]);

        // The standby's lookback has ended with the transaction.
        let state = moved.expect(&[]).state().to_string();
        assert!(!state.contains("is_blind"), "{state}");
        db.execute("TRUNCATE t");
    }
}
