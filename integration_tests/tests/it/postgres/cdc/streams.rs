//! Streams that come, go and fail, and those that do not follow the log.

use integration_tests::servers::postgres::Database;
use serde_json::json;

use super::{Capture, SECOND_TABLE, T, THREE_ROWS, U};

fn only_t() -> Capture {
    Capture::new(&format!("{THREE_ROWS} {SECOND_TABLE}"))
}

#[test]
fn a_stream_that_is_added_is_snapshotted_alone() {
    let mut capture = only_t();
    capture.select(&[T, U]);
    let output = capture.assert_changes(
        "INSERT INTO t VALUES (4); INSERT INTO u VALUES (3)",
        &["created 4"],
    );
    assert_eq!(output.changes(U, "id"), ["created 1", "created 2", "created 3"]);
    assert_eq!(output.logs("WARN"), [""; 0]);
    let output = capture.assert_changes(
        "DELETE FROM u WHERE id = 1; DELETE FROM t WHERE id = 1",
        &["deleted 1"],
    );
    assert_eq!(output.changes(U, "id"), ["deleted 1"]);
}

#[test]
fn a_stream_that_was_left_out_of_a_run_fails_until_a_snapshot_is_chosen() {
    let mut capture = Capture::two_tables();
    let before = capture.state.clone().unwrap();
    capture.select(&[U]);
    capture.after("UPDATE t SET note = 'missed'; DELETE FROM t WHERE id = 1");
    // The platform keeps the states of streams that a run does not mention.
    let own = "/0/global/stream_states";
    *capture.state.as_mut().unwrap().pointer_mut(own).unwrap() = before.pointer(own).unwrap().clone();
    capture.select(&[T, U]);
    capture.assert_refused(&[T, "without it", "reset the stream"]);
    capture.set(super::ON_LOSS, "Re-sync data");
    capture.assert_new_snapshot("", "without it");
}

#[test]
fn a_stream_whose_state_is_cleared_is_snapshotted_alone() {
    let mut capture = Capture::two_tables();
    let states = capture.state.as_mut().unwrap()[0]["global"]["stream_states"]
        .as_array_mut()
        .unwrap();
    states.retain(|state| state["stream_descriptor"]["name"] != "u");
    let output = capture.assert_changes("INSERT INTO t VALUES (4)", &["created 4"]);
    assert_eq!(output.changes(U, "id"), ["created 1", "created 2"]);
}

#[test]
fn a_followed_stream_that_fails_holds_the_position_until_it_is_deselected() {
    let mut capture = Capture::two_tables();
    let saved = capture.position();
    capture.db.execute("INSERT INTO t VALUES (4); DROP TABLE u");
    let output = capture.read();
    output.assert_error("config_error", &[U]);
    output.assert_error("config_error", &["No change is read"]);
    capture.keep(&output);
    assert_eq!((output.records().count(), capture.position()), (0, saved));
    capture.select(&[T]);
    capture.assert_changes("", &["created 4"]);
}

#[test]
fn a_new_stream_that_fails_holds_up_no_other() {
    let mut capture = only_t();
    capture.select(&[T, U]);
    capture.db.execute("INSERT INTO t VALUES (4); DROP TABLE u");
    let output = capture.read();
    output.assert_error("config_error", &[U]);
    assert_eq!(
        (output.changes(T, "id"), output.statuses(T).pop()),
        (vec!["created 4".into()], Some("COMPLETE"))
    );
}

#[test]
fn assets_and_a_full_refresh_are_saved_in_the_global_state() {
    let db = Database::new(&format!("{THREE_ROWS} {SECOND_TABLE}"));
    let mut capture = Capture::unsynced(db, "FOR TABLE t", &[]);
    let catalog = capture.connector.discover();
    let streams = [
        catalog.full_refresh(U),
        catalog.by_own_cursor("_assets"),
        catalog.by_own_cursor(T),
    ];
    let first = capture.connector.read(&streams, None).success();
    assert_eq!(
        first.changes("_assets", "name"),
        [r#"created "t""#, r#"created "u""#]
    );
    assert_eq!(
        first.state()[0]["global"]["stream_states"]
            .as_array()
            .unwrap()
            .len(),
        3
    );

    capture.follower.streams = streams.into();
    capture.follower.state = Some(first.state());
    capture
        .db
        .execute("INSERT INTO t VALUES (4); CREATE TABLE v (id int)");
    let second = capture.read().success();
    assert_eq!(second.changes("_assets", "name"), [r#"created "v""#]);
    assert_eq!(second.changes(T, "id"), ["created 4"]);
    assert_eq!(second.rows(U), [json!({"id": 1}), json!({"id": 2})]);
}

#[test]
fn a_filter_is_refused() {
    let mut capture = Capture::unsynced(Database::new(THREE_ROWS), "FOR TABLE t", &[T]);
    capture.configure("streams", json!([{"name": "t", "filter": "id > 1"}]));
    capture.assert_refused(&[T, "`filter`"]);
}
