//! The state is lost and the destination keeps its rows, as under Airbyte's "Refresh and retain records".

use integration_tests::servers::postgres::Database;
use serde_json::json;

use super::{Capture, ON_LOSS, SECOND_TABLE, T, THREE_ROWS, U, assert_rising};

/// Gives the connector a server whose clock is a day behind.
fn set_the_clock_back(capture: &mut Capture) {
    capture.db.execute(
        "CREATE SCHEMA slow; GRANT USAGE ON SCHEMA slow TO PUBLIC;
         CREATE FUNCTION slow.clock_timestamp() RETURNS timestamptz LANGUAGE sql
           AS $$ SELECT pg_catalog.clock_timestamp() - interval '1 day' $$",
    );
    capture.configure("jdbc_url_params", "options=-c search_path=slow,pg_catalog");
}

/// Loses the changes so far, and has the next sync take a new snapshot.
fn replace_the_slot(capture: &mut Capture) {
    capture.db.drop_slot();
    capture.db.execute("UPDATE t SET note = 'missed' WHERE id = 1");
    capture.db.create_slot();
    capture.set(ON_LOSS, "Re-sync data");
}

#[test]
fn the_cursor_rises_when_the_state_is_lost_after_a_re_sync() {
    let mut capture = Capture::new(THREE_ROWS);
    replace_the_slot(&mut capture);
    capture.sync();
    for turn in 0..5 {
        capture.state = None;
        capture.after(&format!("UPDATE t SET note = 'snapshot {turn}'"));
        capture.assert_matches_table(T);
        capture.assert_changes(
            &format!("UPDATE t SET note = 'log {turn}' WHERE id = 1"),
            &["updated 1"],
        );
    }
}

#[test]
fn an_older_state_goes_on_above_the_rows_of_a_run_that_had_none() {
    let mut capture = Capture::new(THREE_ROWS);
    let older = capture.state.take();
    capture.sync();
    capture.state = older;
    capture.assert_changes("UPDATE t SET note = 'newest' WHERE id = 1", &["updated 1"]);
}

#[test]
fn a_replay_after_the_clock_was_set_back_gets_the_cursors_that_it_had() {
    let mut capture = Capture::new(THREE_ROWS);
    capture
        .db
        .execute("UPDATE t SET note = 'first'; UPDATE t SET note = 'second'");
    let failed = capture.read().success();
    capture.keep(&failed);
    // Only the checkpoint before the records is saved.
    capture.state = Some(json!([failed.payloads("state")[0]]));
    set_the_clock_back(&mut capture);

    let replay = capture.after("UPDATE t SET note = 'third' WHERE id = 3");
    replay.assert_warning(&["ahead of the server's clock"]);
    assert_eq!(replay.rows(T)[..6], failed.rows(T));
    capture.assert_matches_table(T);
}

#[test]
fn a_re_sync_after_the_clock_was_set_back_clears_records_that_no_checkpoint_followed() {
    let mut capture = Capture::new(THREE_ROWS);
    set_the_clock_back(&mut capture);
    let saved = capture.state.clone();
    capture.after("UPDATE t SET note = 'unsaved'; UPDATE t SET note = 'also unsaved'");
    capture.state = saved;
    replace_the_slot(&mut capture);
    capture.assert_changes("", &["created 1", "created 2", "created 3"]);
}

#[test]
fn a_run_with_no_state_first_sends_the_deletions_in_the_slot_and_confirms_nothing() {
    let mut capture = Capture::new(THREE_ROWS);
    let confirmed = capture.confirmed();
    capture.state = None;
    capture.configure("end_date", "2020-01-01");
    capture.assert_changes(
        "DELETE FROM t WHERE id = 1; UPDATE t SET id = 4 WHERE id = 2; UPDATE t SET note = 'changed';
         DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (3, 'back')",
        &["deleted 1", "deleted 2", "deleted 3", "created 4", "created 3"],
    );
    assert_eq!(capture.confirmed(), confirmed);
    capture.configure("end_date", json!(null));
    capture.assert_idle();
}

#[test]
fn a_run_that_is_killed_among_the_slots_deletions_goes_on() {
    let mut capture =
        Capture::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 42001)");
    capture.db.execute("DELETE FROM t WHERE id <= 41000");
    capture.db.execute("DELETE FROM t WHERE id <= 42000");
    capture.state = None;
    let mut running = capture.spawn();
    running.read_to_checkpoint(41_000);
    let killed = running.kill();
    assert_rising(&killed);
    capture.keep(&killed);
    assert!(
        capture.sync().records().count() < 42_000,
        "the deletions began again"
    );
    capture.assert_matches_table(T);
}

#[test]
fn a_stream_whose_state_was_cleared_gets_its_deletions() {
    for list in ["/stream_states", "/shared_state/progress/incremental/streams"] {
        let mut capture = Capture::two_tables();
        let global = &mut capture.state.as_mut().unwrap()[0]["global"];
        // The second list says which streams have followed the log.
        for cleared in ["/stream_states", list] {
            let entries = global.pointer_mut(cleared).unwrap().as_array_mut().unwrap();
            entries
                .retain(|entry| entry["stream_descriptor"]["name"] != "u" && entry["stream"]["name"] != "u");
        }
        let output = capture.assert_changes(
            "DELETE FROM u WHERE id = 1; INSERT INTO t VALUES (4)",
            &["created 4"],
        );
        assert_eq!(output.changes(U, "id"), ["deleted 1", "created 2"]);
        capture.assert_matches_table(U);
    }
}

#[test]
fn a_re_sync_sends_the_deletions_in_the_new_slot() {
    let mut capture = Capture::new(THREE_ROWS);
    replace_the_slot(&mut capture);
    let created = capture.confirmed();
    capture.assert_changes(
        "DELETE FROM t WHERE id = 2",
        &["deleted 2", "created 1", "created 3"],
    );
    assert_eq!(capture.confirmed(), created);
}

#[test]
fn what_the_slot_holds_from_before_the_stream_does_not_fail_a_first_run() {
    let db = Database::new(
        "CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('word'), ('1');
         CREATE TABLE u (id date PRIMARY KEY); INSERT INTO u VALUES ('-infinity'), ('2024-01-01');
         CREATE TABLE v (id int); ALTER TABLE v REPLICA IDENTITY FULL; INSERT INTO v VALUES (1), (1)",
    );
    db.publish("FOR ALL TABLES");
    db.execute("DELETE FROM t WHERE id = 'word'; DELETE FROM u WHERE id = '-infinity'; DELETE FROM v");
    db.execute("ALTER TABLE t ALTER id TYPE int USING id::int");
    let output = db.follower(&[T, U, "public.v"]).sync();
    let changes: Vec<_> = output
        .records()
        .map(|record| record.get("_change_type"))
        .collect();
    assert_eq!(changes, ["created"; 2]);
}

#[test]
fn a_slot_that_is_older_than_its_publication_does_not_fail_a_first_run() {
    let db = Database::new(&format!("{THREE_ROWS} {SECOND_TABLE}"));
    db.create_slot();
    db.execute("DELETE FROM t WHERE id = 1");
    db.execute("CREATE PUBLICATION tidemark FOR TABLE t");
    let mut capture = Capture {
        follower: db.follower(&[T]),
        db,
    };
    capture
        .assert_changes("", &["created 2", "created 3"])
        .assert_warning(&["publication did not exist"]);
    capture.assert_changes("DELETE FROM t WHERE id = 2", &["deleted 2"]);
}

#[test]
fn a_deletion_from_the_slot_has_the_primary_key_beside_a_key_that_the_user_picked() {
    let db = Database::new(&format!("{THREE_ROWS} ALTER TABLE t REPLICA IDENTITY FULL"));
    let mut capture = Capture::unsynced(db, "FOR TABLE t", &[T]);
    capture.streams[0].0["primary_key"] = json!([["note"]]);
    let output = capture.after("DELETE FROM t WHERE id = 1");
    // The stream's schema does not allow null in the primary key.
    assert_eq!(output.changes(T, "id")[0], "deleted 1");
    assert_eq!(output.changes(T, "note")[0], r#"deleted "a""#);
}

#[test]
fn a_deletion_in_the_slot_that_names_no_key_gives_a_warning() {
    for change in [
        "DELETE FROM t WHERE id = 1; ALTER TABLE t RENAME id TO number",
        "DELETE FROM t WHERE id = 1; ALTER TABLE t ALTER id TYPE text",
        "ALTER TABLE t ALTER note SET NOT NULL; CREATE UNIQUE INDEX i ON t (note);
         ALTER TABLE t REPLICA IDENTITY USING INDEX i; UPDATE t SET id = 4 WHERE id = 1;
         ALTER TABLE t REPLICA IDENTITY DEFAULT",
    ] {
        let mut capture = Capture::new(THREE_ROWS);
        capture.db.execute(change);
        capture.state = None;
        capture.select(&[T]);
        capture
            .sync()
            .assert_warning(&[T, "deletions", "clear its table"]);
    }
}

#[test]
fn a_stream_that_is_refused_in_a_run_with_no_state_keeps_its_deletions() {
    let mut capture = Capture::two_tables();
    capture.state = None;
    capture
        .db
        .execute("DELETE FROM u WHERE id = 1; ALTER TABLE u RENAME TO away");
    let refused = capture.read();
    refused.assert_error("config_error", &["No change is read"]);
    capture.keep(&refused);
    assert_eq!(
        capture.after("ALTER TABLE away RENAME TO u").changes(U, "id"),
        ["deleted 1", "created 2"]
    );
    capture.assert_matches_table(U);
}
