//! The state of Airbyte's own connector is taken over without a reload.

use integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

use super::syncs::{STAMPED, Syncs, stamped_at, three_days};

fn inheriting(syncs: &Syncs, saved: Value) -> Syncs {
    let stream = json!({"stream_descriptor": {"name": "t", "namespace": "public"}, "stream_state": saved});
    Syncs {
        state: Some(json!([{"type": "STREAM", "stream": stream}])),
        ..syncs.clone()
    }
}

fn version_2(column: &str, cursor: &str) -> Value {
    json!({"version": 2, "state_type": "cursor_based", "stream_name": "t", "stream_namespace": "public",
           "cursor_field": [column], "cursor": cursor, "cursor_record_count": 1})
}

fn version_3(kind: &str, cursors: Value, xmin: Option<u64>) -> Value {
    json!({"version": 3, "state_type": kind, "cursors": cursors, "xmin": xmin, "ctid": null, "relation_filenode": null})
}

#[test]
fn a_cursor_goes_on_from_the_rows_at_its_value() {
    let db = three_days();
    let (by_time, by_id) = (Syncs::by(&db, "at"), Syncs::by(&db, "id"));
    for (syncs, saved) in [
        (&by_time, version_2("at", "2024-03-02T00:00:00.000000Z")),
        (
            &by_time,
            version_3(
                "cursor_based",
                json!({"at": "2024-03-02T09:00:00.000000+09:00"}),
                None,
            ),
        ),
        (&by_id, version_2("id", "2")),
        (&by_id, version_3("cursor_based", json!({"id": 2}), None)),
        (&by_id, version_3("ctid_based", json!({"id": 2}), None)),
    ] {
        assert_eq!(
            inheriting(syncs, saved).expect_once(&[2, 3]).logs("WARN"),
            [""; 0]
        );
    }
}

#[test]
fn an_unfinished_first_read_or_another_cursor_starts_again() {
    let db = three_days();
    let syncs = Syncs::by(&db, "id");
    for saved in [
        json!({"version": 2, "state_type": "ctid", "ctid": "(0,2)", "relation_filenode": 16384,
               "incremental_state": version_2("id", "3")}),
        json!({"version": 3, "state_type": "ctid_based", "ctid": "(0,2)", "relation_filenode": 16384,
               "cursors": {"id": 3}}),
        version_2("at", "2024-03-02T00:00:00Z"),
    ] {
        inheriting(&syncs, saved)
            .expect_once(&[1, 2, 3])
            .assert_warning(&["starts again", "inherited state"]);
    }
}

#[test]
fn a_bookmark_in_the_future_has_everything_read_again() {
    let db = Database::new(&stamped_at(&["2024-03-01", "2024-03-02", "2099-01-01"]));
    let mut syncs = inheriting(
        &Syncs::by(&db, "at"),
        version_2("at", "2099-01-01T00:00:00.000000Z"),
    );
    syncs
        .expect(&[1, 2, 3])
        .assert_warning(&["2099-01-01", "future", "starts again"]);
    db.execute("INSERT INTO t DEFAULT VALUES");
    syncs.expect_once(&[4]);
}

#[test]
fn a_cursor_value_that_does_not_fit_its_column_is_refused() {
    let db = three_days();
    let output = inheriting(&Syncs::by(&db, "at"), version_2("at", "soon")).attempt();
    output.assert_error("config_error", &["the inherited state", "soon"]);
}

#[test]
fn xmin_goes_on_from_the_saved_transaction() {
    let db = Database::new(&format!("{STAMPED} INSERT INTO t DEFAULT VALUES"));
    let xid: u64 = db.value("INSERT INTO t DEFAULT VALUES RETURNING txid_current()");
    db.execute("INSERT INTO t DEFAULT VALUES");
    let syncs = Syncs::by_xmin(&db);
    for saved in [
        json!({"version": 2, "state_type": "xmin", "xmin_xid_value": xid, "xmin_raw_value": xid, "num_wraparound": 0}),
        version_3("xmin_based", json!({}), Some(xid)),
        version_3("ctid_based", json!({}), Some(xid)),
    ] {
        inheriting(&syncs, saved).expect_once(&[2, 3]);
    }
    let from_elsewhere = version_3("xmin_based", json!({}), Some(xid + 1_000_000_000));
    inheriting(&syncs, from_elsewhere)
        .expect_once(&[1, 2, 3])
        .assert_warning(&["starts again"]);
}
