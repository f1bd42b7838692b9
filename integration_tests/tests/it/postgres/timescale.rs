//! A real TimescaleDB. Its Apache-licensed edition cannot compress, so compression is imitated in its catalog
//! and files.

use integration_tests::servers::postgres::{Database, Server};
use serde_json::json;

use super::fixtures::{MANY, assert_each_once, killed_at_checkpoint};
use super::storage::{appended, assert_only_queries_see_changes, assert_read_whole, report_file_size};
use super::syncs::Syncs;

const T: &str = "public.t";
const KEYS: [&str; 2] = [", PRIMARY KEY (at, id)", ""];

const ENABLE_COMPRESSION: &str = "UPDATE _timescaledb_catalog.hypertable SET compression_state = 1";

/// A hypertable `t` with a chunk for each day, and a row for each minute up to id `rows`.
fn hypertable(server: &Server, key: &str, rows: i64) -> Database {
    let db = server.database();
    db.execute("CREATE EXTENSION timescaledb");
    db.execute(&format!(
        "CREATE TABLE t (id int NOT NULL, at timestamptz NOT NULL, note text {key});
         SELECT create_hypertable('t', 'at', chunk_time_interval => interval '1 day');
         {}",
        insert(1, rows)
    ));
    db
}

fn insert(first: i64, last: i64) -> String {
    format!(
        "INSERT INTO t SELECT n, timestamptz '2024-01-01' + n * interval '1 minute', 'row ' || n
         FROM generate_series({first}, {last}) n"
    )
}

fn ids(first: i64, last: i64) -> Vec<i64> {
    (first..=last).collect()
}

/// Does to each chunk what compression does: the same rows come from new files, in another order.
fn rewrite_chunks(db: &Database) {
    for chunk in db.column::<String>("SELECT show_chunks('t')") {
        db.execute(&format!(
            "CREATE TEMP TABLE moved AS TABLE {chunk}; TRUNCATE {chunk};
             INSERT INTO t SELECT * FROM moved ORDER BY at DESC; DROP TABLE moved"
        ));
    }
}

#[test]
fn a_hypertable_is_read_whole_whatever_its_files_hold() {
    let Some(server) = Server::timescale() else { return };
    for key in KEYS {
        let db = hypertable(server, key, 5_000);
        db.execute(ENABLE_COMPRESSION);
        report_file_size(&db, 0);
        assert_read_whole(&db);
        assert_only_queries_see_changes(&db, &["public.t", "hypertable with compression"]);
    }
}

#[test]
fn a_hypertable_resumes_by_its_key_after_its_chunks_were_compressed() {
    let Some(server) = Server::timescale() else { return };
    let db = hypertable(server, KEYS[0], MANY);
    db.execute(ENABLE_COMPRESSION);
    let connector = db.connector();
    let streams = [appended(&connector)];
    let killed = killed_at_checkpoint(&connector, &streams);
    rewrite_chunks(&db);
    let resumed = connector.read(&streams, Some(&killed.state())).success();
    assert_each_once([killed.integers("id"), resumed.integers("id")].concat(), MANY);
}

#[test]
fn chunks_that_are_created_compressed_or_dropped_send_nothing_again() {
    let Some(server) = Server::timescale() else { return };
    for (key, view) in [(KEYS[0], false), (KEYS[1], false), (KEYS[1], true)] {
        let db = hypertable(server, key, 3_000);
        db.execute(&format!("{ENABLE_COMPRESSION}; CREATE VIEW v AS TABLE t"));
        let mut syncs = Syncs::by(&db, "at");
        if view {
            syncs.stream = syncs.connector.discover().incremental("public.v", "at");
        }
        syncs.expect_once(&ids(1, 3_000));
        db.execute(&insert(3_001, 6_000));
        syncs.expect_once(&ids(3_001, 6_000));
        rewrite_chunks(&db);
        syncs.expect(&[]);
        db.execute(&insert(6_001, 9_000));
        rewrite_chunks(&db);
        syncs.expect(&ids(6_001, 9_000));
        db.execute("SELECT drop_chunks('t', older_than => timestamptz '2024-01-04')");
        syncs.expect(&[]);
    }
}

#[test]
fn turning_compression_on_repeats_no_row_of_the_lookback() {
    let Some(server) = Server::timescale() else { return };
    // This key is the paging key only until compression is turned on.
    let db = hypertable(server, ", UNIQUE (id, at)", 10);
    db.execute("INSERT INTO t VALUES (11, now())");
    let mut syncs = Syncs::by(&db, "at");
    syncs.expect_once(&ids(1, 11));
    db.execute(ENABLE_COMPRESSION);
    syncs.expect(&[]);
}

#[test]
fn a_chunk_that_is_created_during_an_overwrite_does_not_fail_it() {
    let Some(server) = Server::timescale() else { return };
    let db = hypertable(server, KEYS[0], MANY);
    let connector = db.connector();
    let mut running = connector.spawn_read(&[connector.discover().full_refresh(T)], None);
    running.read_records(1);
    db.execute(&insert(MANY + 5_000, MANY + 5_000));
    assert_each_once(running.finish().success().integers("id"), MANY);
}

#[test]
fn a_hypertable_that_is_reloaded_or_converted_is_sent_again() {
    let Some(server) = Server::timescale() else { return };
    let reload = format!(
        "TRUNCATE t; {}; UPDATE t SET note = 'new' WHERE id = 500",
        insert(1, 3_000)
    );
    let convert = "ALTER TABLE t ALTER note TYPE text USING CASE WHEN id = 500 THEN 'new' ELSE note END";
    for change in [&reload, convert] {
        for has_compression in [false, true] {
            let db = hypertable(server, KEYS[0], 3_000);
            let mut syncs = Syncs::by(&db, "at");
            syncs.expect(&ids(1, 3_000));
            db.execute(change);
            if has_compression {
                db.execute(ENABLE_COMPRESSION);
            }
            let output = syncs.run();
            assert!(
                output.records().any(|record| record.get("note") == "new"),
                "{change}: {output}"
            );
        }
    }
}

#[test]
fn xmin_and_cdc_follow_a_hypertable_until_it_gets_compression() {
    let Some(server) = Server::timescale() else { return };
    let db = hypertable(server, KEYS[0], 10);
    db.publish("FOR ALL TABLES");
    let (mut by_xmin, mut follower) = (Syncs::by_xmin(&db), db.follower(&[T]));
    by_xmin.expect(&ids(1, 10));
    follower.sync();

    db.execute(&insert(5_000, 5_001));
    db.execute("UPDATE t SET note = 'new' WHERE id = 1; DELETE FROM t WHERE id IN (2, 5001)");
    by_xmin.expect(&[1, 5_000]);
    follower.sync();
    follower.assert_matches_table(T);

    db.execute(ENABLE_COMPRESSION);
    by_xmin
        .attempt()
        .assert_error("config_error", &["public.t", "compression", "Xmin"]);
    follower.read().assert_error(
        "config_error",
        &["public.t", "compression", "change data capture"],
    );
}

#[test]
fn chunks_and_the_extensions_own_tables_are_not_discovered() {
    let Some(server) = Server::timescale() else { return };
    let db = hypertable(server, KEYS[0], 3_000);
    assert_eq!(db.connector().with("schemas", json!([])).discover().tables(), [T]);
}
