//! The `Xmin` method, for tables with no cursor column.

use integration_tests::servers::postgres::Database;
use serde_json::json;

use super::fixtures::{MANY, THREE_ROWS, assert_each_once, many_rows};
use super::syncs::{Syncs, isolated};

const EPOCH: u64 = 1 << 32;

/// Freezes every row, as autovacuum would have done by then, and makes `xid` the next transaction id.
fn jump_to(db: &mut Database, xid: u64) {
    let (server, narrow) = (db.server().clone(), xid % EPOCH);
    db.execute("VACUUM FREEZE");
    server
        .session("postgres")
        .execute("VACUUM FREEZE pg_database, pg_authid");
    server.stop();
    // The server expects the file of commit flags that holds the next id to be there.
    server.sandbox().sh(&format!(
        "pg_resetwal -e {} -x {narrow} -u {narrow} {dir}
         truncate -s 256K {dir}/pg_xact/{:04X}
         echo 'autovacuum = off' >> {dir}/postgresql.conf",
        xid / EPOCH,
        narrow >> 20,
        dir = server.data_dir()
    ));
    server.start();
    db.reconnect();
}

#[test]
fn inserts_and_updates_are_sent_once() {
    let db = isolated(THREE_ROWS);
    let mut syncs = Syncs::by_xmin(&db);
    assert_eq!(syncs.expect_once(&[1, 2, 3]).logs("WARN"), [""; 0]);
    db.execute("UPDATE t SET note = 'changed' WHERE id = 2; INSERT INTO t VALUES (4)");
    syncs.expect_once(&[2, 4]);
    db.execute("VACUUM (FULL, FREEZE) t");
    db.server().restart();
    syncs.expect(&[]);
}

#[test]
fn an_open_transaction_and_its_savepoints_hold_back_nothing_and_arrive() {
    let db = Database::new(THREE_ROWS);
    let (mut syncs, late) = (Syncs::by_xmin(&db), db.session());
    late.execute("BEGIN; INSERT INTO t VALUES (4); SAVEPOINT s; INSERT INTO t VALUES (5); RELEASE s");
    db.execute("INSERT INTO t VALUES (6)");
    syncs.expect_once(&[1, 2, 3, 6]);
    db.execute("UPDATE t SET note = 'changed' WHERE id IN (1, 6)");
    syncs.expect_once(&[1, 6]);
    late.execute("COMMIT");
    syncs.expect_once(&[4, 5]);
}

#[test]
fn a_killed_read_resumes_and_sends_what_changed_meanwhile() {
    let db = isolated(&many_rows("PRIMARY KEY"));
    let mut syncs = Syncs::by_xmin(&db);
    let before = syncs.kill_after(1);
    db.execute("UPDATE t SET note = 'changed' WHERE id = 1");
    let after = syncs.run().integers("id");
    assert_eq!(after[0], 1);
    assert_each_once([&before, &after[1..]].concat(), MANY);
    syncs.expect(&[]);
}

#[test]
fn changes_are_followed_across_wraparound() {
    let mut db = isolated(THREE_ROWS);
    let mut syncs = Syncs::by_xmin(&db);
    syncs.expect(&[1, 2, 3]);
    jump_to(&mut db, EPOCH / 2 - 100_000);
    jump_to(&mut db, EPOCH - 200_000);
    jump_to(&mut db, EPOCH - 20);
    db.execute("INSERT INTO t VALUES (4)");
    syncs
        .expect_once(&[1, 2, 3, 4])
        .assert_warning(&["wrapped around"]);

    let inserted: Vec<_> = (5..45).collect();
    for id in &inserted {
        db.execute(&format!("INSERT INTO t VALUES ({id})"));
    }
    assert!(db.value::<u64>("SELECT txid_current()") > EPOCH);
    syncs.expect_once(&inserted);

    let mut fresh = Syncs::by_xmin(&db);
    assert_each_once(fresh.run().integers("id"), 44);
    db.execute("UPDATE t SET note = 'changed' WHERE id = 4");
    fresh.expect_once(&[4]);
}

#[test]
fn the_old_rows_of_an_attached_partition_are_sent() {
    let db = isolated(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE TABLE first PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (1);
         CREATE TABLE second (LIKE t); INSERT INTO second VALUES (2)",
    );
    let attach = "ALTER TABLE t ATTACH PARTITION second FOR VALUES IN (2, 3)";
    let mut syncs = Syncs::by_xmin(&db);
    syncs.expect(&[1]);
    db.execute(attach);
    syncs.expect_once(&[2]);
    db.execute("ALTER TABLE t DETACH PARTITION second; INSERT INTO second VALUES (3)");
    syncs.expect(&[]);
    db.execute(attach);
    syncs.expect_once(&[2, 3]);
}

#[test]
fn the_old_rows_of_a_table_that_is_swapped_in_are_sent() {
    let db = isolated(&format!(
        "{THREE_ROWS} CREATE TABLE next (LIKE t); INSERT INTO next VALUES (7), (8)"
    ));
    let mut syncs = Syncs::by_xmin(&db);
    syncs.expect(&[1, 2, 3]);
    db.execute("ALTER TABLE t RENAME TO old; ALTER TABLE next RENAME TO t");
    syncs.expect_once(&[7, 8]);
}

#[test]
fn a_failover_that_reuses_transaction_ids_reads_everything_again() {
    let db = isolated(THREE_ROWS);
    let standby = db.server().standby();
    Syncs::by_xmin(&db).on(&standby).expect_once(&[1, 2, 3]);
    standby.promote();
    for _ in 0..5 {
        db.execute("SELECT txid_current()");
    }
    let mut syncs = Syncs::by_xmin(&db);
    syncs.expect(&[1, 2, 3]);

    let promoted = standby.session(db.name());
    promoted.execute("INSERT INTO t VALUES (4)");
    for _ in 0..10 {
        promoted.execute("SELECT txid_current()");
    }
    syncs
        .on(&standby)
        .expect_once(&[1, 2, 3, 4])
        .assert_warning(&["failed over"]);
}

#[test]
fn a_crash_reads_recent_rows_again() {
    let mut db = isolated(THREE_ROWS);
    // These transactions write nothing, so a crash may forget that their ids were used.
    for _ in 0..5 {
        db.execute("BEGIN; SELECT txid_current(); ROLLBACK");
    }
    let mut syncs = Syncs::by_xmin(&db);
    syncs.expect(&[1, 2, 3]);
    db.server().crash();
    db.server().start();
    db.reconnect();
    db.execute("INSERT INTO t VALUES (4)");
    for _ in 0..10 {
        db.execute("SELECT txid_current()");
    }
    syncs.expect_once(&[1, 2, 3, 4]).assert_warning(&["crashed"]);
}

#[test]
fn a_filter_or_row_policy_that_depends_on_more_than_the_row_is_refused() {
    let db = isolated(&format!("{THREE_ROWS} CREATE TABLE allowed (id int)"));
    for filter in ["id > 1", "lower(note) IN ('b', 'c', 'select')"] {
        Syncs::by_xmin(&db)
            .with_option("filter", filter)
            .expect_once(&[2, 3]);
    }
    for filter in [
        "id < extract(day FROM now())",
        "current_date > '2020-01-01'",
        "id IN (SELECT id FROM allowed)",
    ] {
        Syncs::by_xmin(&db)
            .with_option("filter", filter)
            .attempt()
            .assert_error("config_error", &["Xmin", "`filter`"]);
    }
    db.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY low ON t USING (id < 3)");
    Syncs::by_xmin(&db).expect_once(&[1, 2]);
    db.execute("ALTER POLICY low ON t USING (id IN (SELECT id FROM allowed))");
    Syncs::by_xmin(&db)
        .attempt()
        .assert_error("config_error", &["Xmin", "row policy low"]);
}

#[test]
fn a_view_is_not_offered_and_is_refused() {
    let db = Database::new("CREATE TABLE base (id int); CREATE VIEW t AS TABLE base");
    let syncs = Syncs::by_xmin(&db);
    let catalog = syncs.connector.discover();
    assert_eq!(
        catalog.stream("public.t")["supported_sync_modes"],
        json!(["full_refresh"])
    );
    assert_eq!(
        catalog.stream("public.base")["supported_sync_modes"],
        json!(["full_refresh", "incremental"])
    );
    assert_eq!(catalog.stream("public.base")["source_defined_cursor"], true);
    syncs.attempt().assert_error("config_error", &["Xmin", "view"]);
}

#[test]
fn a_window_is_refused() {
    let db = Database::new(THREE_ROWS);
    let syncs = Syncs::by_xmin(&db).with("end_date", "today");
    syncs
        .attempt()
        .assert_error("config_error", &["end_date", "Xmin", "ignore_dates"]);
    syncs.with_option("ignore_dates", true).expect(&[1, 2, 3]);
}
