//! Compare as a Singer tap.

use integration_tests::servers::postgres::Database;
use serde_json::json;

use super::target::{live, load};
use super::{ORDERS, Tap};

#[test]
fn target_postgres_marks_a_deleted_row_of_a_table_and_of_a_view() {
    let db = Database::new(&format!(
        "{ORDERS}; CREATE VIEW notes AS SELECT id, note FROM orders"
    ));
    let mut tap = Tap::new(db.connector(), &["public-orders", "public-notes"]);
    tap.set("public-notes", "view-key-properties", json!(["id"]));
    tap.set("public-notes", "replication-method", "INCREMENTAL");
    let first = tap.first_sync();
    db.execute("DELETE FROM orders WHERE id = 2; UPDATE orders SET note = 'unstamped' WHERE id = 3");
    let second = tap.sync(&first.state()).success();
    assert_eq!(second.ids(), [2, 2, 3, 3]);
    for run in [&first, &second] {
        load(&db, &[run]);
    }
    for table in ["orders", "notes"] {
        let rows = |from: &str| db.rows(&format!("SELECT id, note FROM {from} AS found ORDER BY 1"));
        assert_eq!(rows(&live(table)), rows(table), "{table}");
    }
}

#[test]
fn only_a_compared_stream_has_the_change_fields() {
    let db = Database::new(ORDERS);
    for (key, value) in [
        ("replication-method", "FULL_TABLE"),
        ("replication-key", "updated_at"),
    ] {
        let mut tap = Tap::new(db.connector(), &["public-orders"]);
        tap.set("public-orders", key, value);
        let printed = tap.first_sync();
        assert!(!printed.stdout.contains("_change_type") && !printed.stdout.contains("_sdc_deleted_at"));
    }
}

#[test]
fn a_rediscovered_stream_goes_on_as_its_bookmark_was_made() {
    let db = Database::new(&format!(
        "{ORDERS}; CREATE TABLE colors (id int PRIMARY KEY); INSERT INTO colors VALUES (8), (9)"
    ));
    let streams = ["public-orders", "public-colors"];
    let mut state = Tap::new(db.standard_connector(), &streams).first_sync().state();
    // Version 0.1.0 saved no versions.
    state
        .as_object_mut()
        .unwrap()
        .remove("tidemark_versions")
        .unwrap();

    db.execute("INSERT INTO orders VALUES (6, 'new', 6, '2024-02-01'); DELETE FROM colors WHERE id = 8");
    let second = Tap::new(db.connector(), &streams).sync(&state).success();
    assert_eq!(second.ids(), [6, 9]);
    assert_eq!(second.of_type("ACTIVATE_VERSION").len(), 1);
}

#[test]
fn another_taps_bookmark_keeps_its_cursor() {
    let db = Database::new(ORDERS);
    let bookmark = json!({"replication_key": "id", "replication_key_value": 3});
    let taken =
        Tap::new(db.connector(), &["public-orders"]).sync(&json!({"bookmarks": {"public-orders": bookmark}}));
    assert_eq!(taken.ids(), [3, 4, 5]);
}
