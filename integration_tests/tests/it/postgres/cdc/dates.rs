//! `end_date` bounds commit time, and `start_date` skips nothing.

use integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

use super::{Capture, T, THREE_ROWS, U};

/// Commits three rows one by one, and gives the commit time of the second.
fn second_of_three_commits(capture: &Capture) -> Value {
    for id in 4..=6 {
        capture.db.execute(&format!(
            "INSERT INTO t VALUES ({id}); INSERT INTO u VALUES ({id})"
        ));
    }
    capture.read().success().rows(T)[1]["_ab_cdc_updated_at"].clone()
}

#[test]
fn a_run_stops_before_the_first_commit_at_end_date_and_the_next_goes_on() {
    let mut capture = Capture::two_tables();
    let end = second_of_three_commits(&capture);
    capture.configure("end_date", end);
    assert_eq!(capture.sync().changes(T, "id"), ["created 4"]);
    capture.assert_idle();
    capture.configure("end_date", Value::Null);
    capture.assert_changes("", &["created 5", "created 6"]);
}

#[test]
fn the_earliest_end_date_holds_for_all_streams() {
    let mut capture = Capture::two_tables();
    let end = second_of_three_commits(&capture);
    capture.configure(
        "streams",
        json!([{"name": "t", "end_date": "2999-01-01"}, {"name": "u", "end_date": end}]),
    );
    let output = capture.sync();
    assert_eq!(
        [T, U].map(|stream| output.changes(stream, "id")),
        [["created 4"]; 2]
    );
}

#[test]
fn a_snapshot_shows_the_present_whatever_end_date_is() {
    let mut capture = Capture::two_tables();
    let end = second_of_three_commits(&capture);
    capture.configure("end_date", end);
    capture.after("ALTER TABLE t ADD c int DEFAULT 7; UPDATE t SET note = 'x'; DELETE FROM t WHERE id = 5");
    capture.select(&[T, U]);
    capture.sync().assert_warning(&["snapshot", "end_date"]);
    capture.assert_matches_table(T);

    // The log now replays changes that the snapshot has seen, some from before the new column.
    capture.configure("end_date", Value::Null);
    capture.sync();
    capture.assert_matches_table(T);
}

#[test]
fn start_date_skips_no_row_and_no_change() {
    let mut capture = Capture::unsynced(Database::new(THREE_ROWS), "FOR TABLE t", &[T]);
    capture.configure("start_date", "2999-01-01");
    capture.assert_changes("", &["created 1", "created 2", "created 3"]);
    let output = capture.assert_changes("DELETE FROM t WHERE id = 1", &["deleted 1"]);
    output.assert_warning(&["`start_date` has no effect"]);
}
