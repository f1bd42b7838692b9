//! When a target is told to delete the rows that a read did not send.

use integration_tests::fakes::confluence::Confluence;
use integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

use super::{ORDERS, Printed, Tap};

fn full_table(connector: integration_tests::Connector) -> Tap {
    let mut tap = Tap::new(connector, &["public-orders"]);
    tap.set("public-orders", "replication-method", "FULL_TABLE");
    tap
}

fn activated(printed: &Printed) -> Vec<Value> {
    printed
        .of_type("ACTIVATE_VERSION")
        .into_iter()
        .map(|mut message| message["stream"].take())
        .collect()
}

#[test]
fn a_version_follows_its_records_and_rises_even_if_the_clock_does_not() {
    let db = Database::new(ORDERS);
    let tap = full_table(db.connector());
    let mut state = tap.first_sync().state();
    let ahead = state["tidemark_versions"]["public-orders"].as_i64().unwrap() + 86_400_000;
    state["tidemark_versions"]["public-orders"] = ahead.into();

    let printed = tap.sync(&state).success();
    let versions: Vec<_> = printed
        .of_type("RECORD")
        .iter()
        .map(|record| record["version"].clone())
        .collect();
    assert_eq!(versions, [ahead + 1; 5]);
    assert_eq!(printed.of_type("ACTIVATE_VERSION")[0]["version"], ahead + 1);
    assert!(printed.stdout.find("ACTIVATE_VERSION") > printed.stdout.rfind("RECORD"));
}

#[test]
fn a_stream_that_fails_is_not_activated_and_the_others_are() {
    let db = Database::new(&format!(
        "{ORDERS}; CREATE VIEW broken AS SELECT 1 / (200000 - n) AS id FROM generate_series(1, 200000) n"
    ));
    let mut tap = Tap::new(db.connector(), &["public-broken", "public-orders"]);
    tap.set("public-orders", "replication-method", "FULL_TABLE");
    let printed = tap.sync(&json!({}));
    assert!(
        !printed.succeeded && printed.stderr.contains("division by zero"),
        "{}",
        printed.stderr
    );
    assert_eq!(activated(&printed), ["public-orders"]);
}

#[test]
fn a_window_deletes_nothing_but_a_filter_does() {
    let db = Database::new(ORDERS);
    let with_entry = |entry: Value| full_table(db.connector().with("streams", json!([entry]))).first_sync();
    let windowed =
        with_entry(json!({"name": "orders", "window_column": "updated_at", "end_date": "2024-01-03"}));
    assert_eq!(windowed.ids(), [1, 2]);
    assert!(
        !windowed.stdout.to_lowercase().contains("version"),
        "{}",
        windowed.stdout
    );
    assert_eq!(
        activated(&with_entry(json!({"name": "orders", "filter": "id < 3"}))),
        ["public-orders"]
    );
}

#[test]
fn no_metadata_has_a_windowed_read_delete_the_rows_outside_it() {
    let db = Database::new(ORDERS);
    let entry = json!({"name": "orders", "window_column": "updated_at", "end_date": "2024-01-03"});
    let mut tap = full_table(db.connector().with("streams", json!([entry])));
    tap.set("public-orders", "ignores-dates", true);
    let printed = tap.first_sync();
    assert_eq!((printed.ids(), activated(&printed).len()), (vec![1, 2], 0));
}

#[test]
fn a_feed_that_ignores_the_window_is_activated() {
    let confluence = Confluence::with_pages(1);
    let mut tap = Tap::new(
        confluence.connector().with("start_date", "2020-01-01"),
        &["space", "pages"],
    );
    tap.set("pages", "replication-method", "FULL_TABLE");
    assert_eq!(activated(&tap.first_sync()), ["space"]);
}

#[test]
fn a_switch_from_full_table_is_refused_if_it_would_leave_wrong_rows() {
    let db = Database::new(ORDERS);
    db.publish("FOR TABLE orders");
    let mut state = full_table(db.standard_connector()).first_sync().state();

    let mut by_cursor = Tap::new(db.standard_connector(), &["public-orders"]);
    let switched = by_cursor.sync(&state);
    assert_eq!((switched.ids().len(), activated(&switched).len()), (5, 0));
    by_cursor.set("public-orders", "key-properties", json!([]));
    by_cursor
        .sync(&state)
        .assert_error(&["no key", "Empty its table", "`tidemark_versions`"]);

    let by_log = Tap::new(db.cdc_connector(), &["public-orders"]);
    by_log
        .sync(&state)
        .assert_error(&["deleted since", "Empty its table"]);
    state["tidemark_versions"] = json!({});
    assert_eq!(by_log.sync(&state).ids().len(), 5);
}
