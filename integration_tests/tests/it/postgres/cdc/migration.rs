//! Coming from Airbyte's connector or from a cursor, and starting with no snapshot.

use integration_tests::Connector;
use integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

use super::{Capture, T, THREE_ROWS};

fn unsynced() -> Capture {
    Capture::unsynced(Database::new(THREE_ROWS), "FOR TABLE t", &[T])
}

#[test]
fn airbytes_config_and_catalog_work_unchanged() {
    let mut capture = unsynced();
    let keys = json!({
        "plugin": "pgoutput",
        "initial_waiting_seconds": 1200,
        "queue_size": 10000,
        "heartbeat_action_query": "",
        "initial_load_timeout_hours": 8,
        "invalid_cdc_cursor_position_behavior": "Fail sync",
        "lsn_commit_behaviour": "While reading Data",
        "lsn_commit_behavior": "While reading Data",
        "debezium_shutdown_timeout_seconds": 60,
    });
    for (key, value) in keys.as_object().unwrap() {
        capture.set(key, value.clone());
    }
    let fields = [
        "id",
        "note",
        "_ab_cdc_lsn",
        "_ab_cdc_updated_at",
        "_ab_cdc_deleted_at",
    ];
    let stream = capture.streams[0]
        .clone()
        .select(&fields)
        .with("destination_sync_mode", "append_dedup");
    capture.streams[0] = stream
        .with("cursor_field", json!(["_ab_cdc_lsn"]))
        .with("primary_key", json!([["id"]]));
    assert_eq!(capture.connector.check(), Ok(()));
    capture.sync();
    assert_eq!(capture.after("DELETE FROM t WHERE id = 1").integers("id"), [1]);
    capture.assert_matches_table(T);
}

#[test]
fn airbytes_state_is_refused_and_its_slot_is_taken_over_with_no_reload() {
    let mut capture = unsynced();
    let offset =
        json!({r#"["shop",{"server":"shop"}]"#: r#"{"lsn":23897640,"txId":505,"ts_usec":1659422332985000}"#});
    let own = json!({"stream_descriptor": {"name": "t", "namespace": "public"}, "stream_state": {"cursor_field": []}});
    let global = json!({"shared_state": {"state": offset}, "stream_states": [own]});
    capture.state = Some(json!([{"type": "GLOBAL", "global": global}]));
    capture.assert_refused(&["Airbyte's connector", "keep the slot", "`snapshot` to never"]);

    capture.state = None;
    capture.set("snapshot", "never");
    let output = capture.after("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (4)");
    assert_eq!(output.changes(T, "id"), ["deleted 1", "created 4"]);
    capture.set("snapshot", "initial");
    assert_eq!(
        capture.after("INSERT INTO t VALUES (5)").changes(T, "id"),
        ["created 5"]
    );
}

#[test]
fn start_position_holds_for_the_first_run_only() {
    let mut capture = unsynced();
    capture.db.execute("INSERT INTO t VALUES (4)");
    capture.set(
        "start_position",
        capture.db.value::<String>("SELECT pg_current_wal_flush_lsn()"),
    );
    capture.assert_refused(&["`start_position` applies only"]);
    capture.set("snapshot", "never");
    let created = capture.confirmed();
    assert_eq!(
        capture.after("INSERT INTO t VALUES (5)").changes(T, "id"),
        ["created 5"]
    );
    assert_eq!(capture.confirmed(), created);
    assert_eq!(
        capture.after("INSERT INTO t VALUES (6)").changes(T, "id"),
        ["created 6"]
    );
}

#[test]
fn a_start_position_that_the_slot_cannot_serve_is_refused() {
    let mut capture = unsynced();
    capture.set("snapshot", "never");
    for (position, words) in [
        ("soon", "not an LSN"),
        ("0/1", "the slot holds"),
        ("FFFF/0", "the slot holds"),
    ] {
        capture.set("start_position", position);
        capture.assert_refused(&["`start_position`", words]);
    }
}

#[test]
fn with_no_snapshots_a_stream_that_needs_one_gives_a_warning() {
    let mut capture = Capture::new(THREE_ROWS);
    capture.set("snapshot", "never");
    capture
        .db
        .execute("ALTER TABLE t ADD c int DEFAULT 7; INSERT INTO t VALUES (4)");
    capture.select(&[T]);
    let output = capture.sync();
    output.assert_warning(&[T, "out of date"]);
    assert_eq!(output.changes(T, "c"), ["created 7"]);
}

#[test]
fn a_cursors_state_leads_to_a_snapshot_and_the_way_back_is_refused() {
    let mut capture = unsynced();
    let standard = capture.db.connector();
    let by_cursor = [standard.discover().incremental(T, "id")];
    let airbytes = json!([{"type": "STREAM", "stream": {
        "stream_descriptor": {"name": "t", "namespace": "public"},
        "stream_state": {"version": 2, "state_type": "cursor_based", "cursor_field": ["id"], "cursor": "3"},
    }}]);
    let states: [Value; 2] = [standard.read(&by_cursor, None).success().state(), airbytes];
    for state in states {
        capture.state = Some(state);
        capture.assert_changes("", &["created 1", "created 2", "created 3"]);
        capture.assert_idle();
    }
    standard
        .read(&by_cursor, capture.state.as_ref())
        .assert_error("config_error", &["GLOBAL", "Clear the state"]);
}

#[test]
fn under_airbyte_a_state_of_the_other_type_is_refused_before_any_record() {
    let mut capture = unsynced();
    let in_airbyte = |connector: Connector| {
        connector
            .with_env("WORKER_JOB_ID", "7")
            .with_env("WORKER_JOB_ATTEMPT", "0")
    };
    capture.follower.connector = in_airbyte(capture.connector.clone());
    let standard = in_airbyte(capture.db.connector());
    let by_cursor = [standard.discover().incremental(T, "id")];
    // The platform also holds the states of streams that are no longer selected, and empty ones.
    let other =
        json!([{"type": "STREAM", "stream": {"stream_descriptor": {"name": "gone"}, "stream_state": {}}}]);
    for state in [standard.read(&by_cursor, None).success().state(), other] {
        capture.state = Some(state);
        capture.assert_refused(&["per-stream state", "all of the connection's streams"]);
        assert!(capture.read().payloads("state").is_empty());
    }

    capture.state = None;
    capture.assert_changes("", &["created 1", "created 2", "created 3"]);
    capture.assert_idle();
    let back = standard.read(&by_cursor, capture.state.as_ref());
    back.assert_error("config_error", &["GLOBAL", "Clear the state"]);
    assert_eq!((back.records().count(), back.payloads("state").len()), (0, 0));
}
