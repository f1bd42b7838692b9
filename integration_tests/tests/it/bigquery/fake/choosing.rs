//! Private columns, queries as streams, and dates on another column than the cursor.

use serde_json::json;

use super::{EVENTS, by_time, ids, in_full, shop};

#[test]
fn private_columns_are_left_out_or_hashed_and_a_new_key_sends_the_rows_again() {
    let fake = shop(json!({}), 3);
    let entry = json!([{"name": "events", "exclude_columns": ["day"], "hash_columns": ["id"]}]);
    let connector = fake.connector().with("streams", entry).with("hash_key", "Jefe");
    let first = connector.read(&by_time(&connector), None).success();
    let hash = ring::hmac::sign(&ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"Jefe"), b"0");
    assert!(
        first
            .rows(EVENTS)
            .contains(&json!({"id": hex::encode(hash), "at": "2024-01-01T00:00:00.000000Z"}))
    );

    let connector = connector.with("hash_key", "another");
    let second = connector
        .read(&by_time(&connector), Some(&first.state()))
        .success();
    assert_eq!(second.records().count(), 3);

    let streams = in_full(&connector);
    let mistyped = connector.with("streams", json!([{"name": "events", "exclude_columns": ["dya"]}]));
    mistyped
        .read(&streams, None)
        .assert_error("config_error", &["Did you mean `day`?"]);
}

#[test]
fn a_query_is_typed_by_a_dry_run_and_read_like_a_view() {
    let fake = shop(json!({}), 5);
    let entry = json!([{"name": "shop.late", "query": "SELECT id, day FROM acme.shop.events WHERE id > 2;", "primary_key": ["id"]}]);
    let connector = fake.connector().with("streams", entry);
    let catalog = connector.discover();
    assert_eq!(catalog.properties("shop.late")["day"]["format"], "date");
    assert_eq!(
        catalog.stream("shop.late")["source_defined_primary_key"],
        json!([["id"]])
    );

    assert_eq!(connector.read_all("shop.late").integers("id"), [3, 4]);
}

#[test]
fn the_dates_apply_to_the_window_column_beside_a_cursor() {
    let fake = shop(json!({}), 72);
    let entry = json!([{"name": "events", "window_column": "day", "start_date": "2024-01-02", "end_date": "2024-01-03"}]);
    let connector = fake.connector().with("streams", entry);
    let streams = [connector.discover().incremental(EVENTS, "id")];
    let mut found = connector.read(&streams, None).success().integers("id");
    found.sort_unstable();
    assert_eq!(found, ids(24..48));
}
