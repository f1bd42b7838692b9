//! What a record holds for each kind of change.

use chrono::{DateTime, Utc};
use integration_tests::Record;
use integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

use super::{Capture, T, THREE_ROWS};

fn time(record: &Record, field: &str) -> DateTime<Utc> {
    record.get(field).as_str().unwrap().parse().unwrap()
}

#[test]
fn a_snapshot_is_followed_by_each_kind_of_change() {
    let mut capture = Capture::unsynced(Database::new(THREE_ROWS), "FOR TABLE t", &[T]);
    let stream = &capture.streams[0].0["stream"];
    assert_eq!(stream["source_defined_cursor"], true);
    assert_eq!(stream["default_cursor_field"], json!(["_ab_cdc_lsn"]));
    assert_eq!(stream["source_defined_primary_key"], json!([["id"]]));

    let start = Utc::now();
    let first = capture.assert_changes("", &["created 1", "created 2", "created 3"]);
    assert_eq!(first.state()[0]["type"], "GLOBAL");
    for record in first.records() {
        assert!((start..Utc::now()).contains(&time(record, "_ab_cdc_updated_at")) && !record.is_deletion());
    }
    capture.assert_changes(
        "INSERT INTO t VALUES (4, 'd'); UPDATE t SET note = NULL WHERE id = 2; DELETE FROM t WHERE id = 3",
        &["created 4", "updated 2", "deleted 3"],
    );
    capture.assert_idle();
}

#[test]
fn the_times_are_those_of_the_commit() {
    let mut capture = Capture::new(THREE_ROWS);
    capture
        .db
        .execute("BEGIN; UPDATE t SET note = 'x' WHERE id = 1; DELETE FROM t WHERE id = 2");
    let before = Utc::now();
    capture.db.execute("COMMIT");
    let commit = before..Utc::now();

    let output = capture.sync();
    let [updated, deleted] = output.records().collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    let committed = time(updated, "_ab_cdc_updated_at");
    assert!(commit.contains(&committed), "{committed} in {commit:?}");
    assert_eq!(updated.get("_ab_cdc_deleted_at"), Value::Null);
    assert_eq!(
        ["_ab_cdc_updated_at", "_ab_cdc_deleted_at"].map(|field| time(deleted, field)),
        [committed; 2]
    );
}

#[test]
fn truncate_sends_its_deletions_and_the_slot_moves_on() {
    let mut capture = Capture::new(THREE_ROWS);
    let output = capture.after("TRUNCATE t; INSERT INTO t VALUES (9)");
    assert_eq!(
        output.changes(T, "id"),
        ["created 9", "deleted 1", "deleted 2", "deleted 3"]
    );
    capture.assert_idle();
}

#[test]
fn a_new_key_is_a_deletion_and_a_creation() {
    for identity in ["DEFAULT", "FULL"] {
        let mut capture = Capture::new(&format!("{THREE_ROWS} ALTER TABLE t REPLICA IDENTITY {identity}"));
        capture.assert_changes("UPDATE t SET id = 7 WHERE id = 1", &["deleted 1", "created 7"]);
        capture.assert_changes("UPDATE t SET id = id, note = 'same' WHERE id = 2", &["updated 2"]);
    }
}

#[test]
fn a_change_to_part_of_a_key_is_a_deletion_and_a_creation() {
    let mut capture = Capture::new(
        "CREATE TABLE t (id int, part text, PRIMARY KEY (part, id)); INSERT INTO t VALUES (1, 'a')",
    );
    capture.assert_changes("UPDATE t SET part = 'b'", &["deleted 1", "created 1"]);
}

#[test]
fn a_deletion_has_the_key_and_fits_the_schema() {
    for (identity, note) in [("DEFAULT", Value::Null), ("FULL", json!("a"))] {
        let mut capture = Capture::new(&format!(
            "{THREE_ROWS} ALTER TABLE t ALTER note SET NOT NULL, REPLICA IDENTITY {identity}"
        ));
        let properties = &capture.streams[0].0["stream"]["json_schema"]["properties"];
        assert_eq!(properties["note"]["type"], json!(["string", "null"]));

        let output = capture.assert_changes("DELETE FROM t WHERE id = 1", &["deleted 1"]);
        let record = output.records().next().unwrap();
        assert!(record.is_deletion() && record.nulled().is_empty(), "{record:?}");
        assert_eq!(record.columns(), json!({"id": 1, "note": note}));
    }
}

#[test]
fn rollbacks_and_logical_messages_send_nothing() {
    let mut capture = Capture::new(THREE_ROWS);
    capture.db.execute("BEGIN; DELETE FROM t; ROLLBACK");
    capture.db.execute("VACUUM FULL t");
    capture.assert_changes(
        "BEGIN; SAVEPOINT s; INSERT INTO t VALUES (4); ROLLBACK TO s; INSERT INTO t VALUES (5);
         SELECT pg_logical_emit_message(true, 'p', 'a'), pg_logical_emit_message(false, 'p', 'b');
         INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING;
         INSERT INTO t VALUES (2) ON CONFLICT (id) DO UPDATE SET note = 'again'; COMMIT",
        &["created 5", "updated 2"],
    );
}

#[test]
fn a_change_that_was_itself_replicated_is_sent() {
    let mut capture = Capture::new(THREE_ROWS);
    let origin = capture.db.name().to_owned();
    capture
        .db
        .execute(&format!("SELECT pg_replication_origin_create('{origin}')"));
    capture
        .db
        .execute(&format!("SELECT pg_replication_origin_session_setup('{origin}')"));
    capture.assert_changes("INSERT INTO t VALUES (4)", &["created 4"]);
    capture.db.execute(&format!(
        "SELECT pg_replication_origin_session_reset(); SELECT pg_replication_origin_drop('{origin}')"
    ));
}

#[test]
fn a_prepared_transaction_is_sent_when_it_commits() {
    let mut capture = Capture::new(THREE_ROWS);
    let name = capture.db.name().to_owned();
    let prepared = capture.after(&format!(
        "BEGIN; INSERT INTO t VALUES (4); PREPARE TRANSACTION '{name}'"
    ));
    let later = capture.sync();
    capture.assert_changes(&format!("COMMIT PREPARED '{name}'"), &["created 4"]);
    assert_eq!(prepared.records().chain(later.records()).count(), 0);
}

#[test]
fn only_selected_fields_are_sent_and_one_must_show_a_deletion() {
    let mut capture = Capture::new(THREE_ROWS);
    let stream = capture.streams[0].clone();
    capture
        .db
        .execute("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (4, 'd')");
    capture.streams = vec![stream.clone().select(&["id", "_change_type"])];
    let expected = [
        json!({"id": 1, "_change_type": "deleted"}),
        json!({"id": 4, "_change_type": "created"}),
    ];
    assert_eq!(capture.read().success().rows(T), expected);

    capture.streams = vec![stream.select(&["id", "note", "_ab_cdc_lsn"])];
    capture.assert_refused(&["_ab_cdc_deleted_at", "Refresh the catalog"]);
}
