//! Values that the log lacks: TOAST values that an update left alone, and generated columns.

use integration_tests::wait_until;
use serde_json::Value;

use super::{Capture, T, assert_rising};

fn toasted(key: &str, rows: &str) -> String {
    format!(
        "CREATE TABLE t (id {key} PRIMARY KEY, n int, big text, list int[]);
         ALTER TABLE t ALTER big SET STORAGE EXTERNAL, ALTER list SET STORAGE EXTERNAL;
         INSERT INTO t SELECT id, 0, repeat(id::text, 4000), array_fill(7, '{{600}}') FROM {rows} rows(id);"
    )
}

fn two_rows() -> String {
    toasted("int", "generate_series(1, 2)")
}

#[test]
fn an_unchanged_toast_value_arrives_whole() {
    for identity in ["DEFAULT", "FULL"] {
        let mut capture = Capture::new(&format!(
            "{} ALTER TABLE t REPLICA IDENTITY {identity}",
            two_rows()
        ));
        let output = capture.assert_changes("UPDATE t SET n = 1", &["updated 1", "updated 2"]);
        assert_eq!(output.rows(T)[1]["big"], "2".repeat(4000));
        capture.assert_changes("UPDATE t SET id = 3 WHERE id = 1", &["deleted 1", "created 3"]);
    }
}

#[test]
fn a_value_whose_row_has_gone_is_noted_unless_the_identity_is_full() {
    for (identity, big, nulled) in [
        ("DEFAULT", Value::Null, &["big", "list"][..]),
        ("FULL", "1".repeat(4000).into(), &[]),
    ] {
        let mut capture = Capture::new(&format!(
            "{} ALTER TABLE t REPLICA IDENTITY {identity}",
            two_rows()
        ));
        let output = capture.assert_changes(
            "UPDATE t SET n = 1; DELETE FROM t WHERE id = 1",
            &["updated 1", "updated 2", "deleted 1"],
        );
        let record = output.records().next().unwrap();
        assert_eq!((record.get("big"), record.nulled()), (big, nulled.to_vec()));
    }
}

#[test]
fn many_lookups_keep_their_order() {
    let mut capture = Capture::new(&toasted("int", "generate_series(1, 9)"));
    let output = capture.after(
        "DO 'BEGIN FOR i IN 1..500 LOOP
           UPDATE t SET n = i; INSERT INTO t VALUES (-1); DELETE FROM t WHERE id < 0;
         END LOOP; END'",
    );
    assert_eq!(
        output
            .records()
            .filter(|record| record.nulled().is_empty())
            .count(),
        5500
    );
    assert_rising(&output);
    capture.assert_matches_table(T);
}

#[test]
fn a_row_is_found_by_any_kind_of_key() {
    for (kind, value) in [
        ("text", r"'it''s \ é'"),
        ("char(4)", "'ab'"),
        ("bytea", r"'\x00ff'"),
        ("timestamptz", "'2024-03-05 10:00:00.5+02'"),
        ("numeric", "1.10"),
        ("float8", "0.1"),
        ("bit(3)", "'101'"),
        ("citext", "'MiXed'"),
        ("int[]", "'{1,2}'"),
    ] {
        let setup = toasted(kind, &format!("(VALUES ({value}::{kind}))"));
        let mut capture = Capture::new(&format!("CREATE EXTENSION citext; {setup}"));
        let output = capture.after("UPDATE t SET n = 1");
        assert_eq!(
            output
                .records()
                .map(|record| record.nulled().len())
                .collect::<Vec<_>>(),
            [0],
            "{kind}"
        );
        capture.assert_matches_table(T);
    }
}

#[test]
fn a_key_that_is_itself_toasted_arrives_whole() {
    let mut capture = Capture::new(
        "CREATE TABLE t (id text PRIMARY KEY, n int); ALTER TABLE t ALTER id SET STORAGE EXTERNAL;
         INSERT INTO t VALUES (repeat('k', 2500), 0)",
    );
    assert_eq!(capture.after("UPDATE t SET n = 1").changes(T, "n"), ["updated 1"]);
    capture.assert_matches_table(T);
}

#[test]
fn a_value_is_found_in_a_child_table() {
    let mut capture = Capture::new(&format!(
        "{} CREATE TABLE child (PRIMARY KEY (id)) INHERITS (t); INSERT INTO child VALUES (3, 0, repeat('c', 4000))",
        two_rows()
    ));
    capture.assert_changes("UPDATE t SET n = 1", &["updated 1", "updated 2", "updated 3"]);
}

#[test]
fn a_generated_column_is_looked_up() {
    let mut capture = Capture::new(
        "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (n * 2) STORED, n int);
         INSERT INTO t (id, n) VALUES (1, 1), (2, 2)",
    );
    let output = capture.assert_changes(
        "INSERT INTO t (id, n) VALUES (3, 3); UPDATE t SET n = 5 WHERE id = 1; DELETE FROM t WHERE id = 2",
        &["created 3", "updated 1", "deleted 2"],
    );
    assert_eq!(
        output.changes(T, "twice"),
        ["created 6", "updated 10", "deleted null"]
    );
}

/// Under `citext`, the key in the log may differ in case from the key that the table now has.
#[test]
fn a_row_is_found_by_its_keys_own_operator_off_the_search_path() {
    for (kind, has_usage) in [
        ("ltree", true),
        ("citext", true),
        ("ltree", false),
        ("citext", false),
    ] {
        let revoke = if has_usage {
            ""
        } else {
            "REVOKE USAGE ON SCHEMA ext FROM reader;"
        };
        let table = toasted(&format!("ext.{kind}"), &format!("(VALUES ('a.b'::ext.{kind}))"));
        let mut capture = Capture::new(&format!(
            "CREATE SCHEMA ext; CREATE EXTENSION {kind} SCHEMA ext; {revoke} {table}
             INSERT INTO t (id) SELECT ('k' || n)::ext.{kind} FROM generate_series(1, 3000) n; ANALYZE t"
        ));
        let output = capture.after("UPDATE t SET n = 1 WHERE n = 0; UPDATE t SET id = 'A.B' WHERE n = 1");
        let found = output.records().next().unwrap().nulled().is_empty();
        assert_eq!(found, kind == "citext", "{kind}");
        if has_usage {
            let scans = "SELECT idx_scan > 0 FROM pg_stat_user_tables WHERE relname = 't'";
            wait_until("the lookup's use of the index is counted", || {
                capture.db.holds(scans)
            });
        }
        capture.assert_matches_table(T);
    }
}

#[test]
fn a_lookup_replaces_a_connection_that_the_server_closed_while_idle() {
    let mut capture = Capture::new(&two_rows());
    capture.db.execute(
        "INSERT INTO t SELECT n, 0, repeat('x', 1000) FROM generate_series(3, 5000) n;
         UPDATE t SET n = 1 WHERE id = 1",
    );
    let mut running = capture.spawn();
    running.read_records(1);
    let sessions = "FROM pg_stat_activity
        WHERE datname = current_database() AND usename = 'replicator' AND backend_type = 'client backend'";
    // The connector tests a connection before use only if it has been idle for 250 ms.
    let is_idle = format!("SELECT count(*) > 0 AND bool_and(now() - state_change > '500 ms') {sessions}");
    wait_until("the connections have been idle", || capture.db.holds(&is_idle));
    capture
        .db
        .execute(&format!("SELECT pg_terminate_backend(pid) {sessions}"));
    let are_closed = format!("SELECT count(*) = 0 {sessions}");
    wait_until("the connections are closed", || capture.db.holds(&are_closed));
    capture.keep(&running.finish().success());
    capture.assert_matches_table(T);
}
