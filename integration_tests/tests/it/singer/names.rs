//! Two streams never share a table.

use integration_tests::servers::postgres::Database;
use serde_json::json;

use super::{ORDERS, Tap};

#[test]
fn streams_that_a_target_may_merge_are_refused_until_the_user_decides() {
    let db = Database::new(&format!(
        r#"{ORDERS}; CREATE SCHEMA sales; CREATE TABLE sales.orders (id int); CREATE TABLE "Orders" (id int);
           CREATE TABLE "a-b" (id int); CREATE TABLE a_b (id int)"#
    ));
    for other in ["sales-orders", "public-Orders"] {
        let mut tap = Tap::new(
            db.connector().with("schemas", json!(["public", "sales"])),
            &["public-orders", other],
        );
        tap.sync(&json!({}))
            .assert_error(&[other, "one table, `orders`", "`stream-name`", "`check-name`"]);
        tap.set(other, "check-name", false);
        assert_eq!(tap.first_sync().of_type("SCHEMA").len(), 2);
    }
    let mut tap = Tap::new(db.connector(), &["public-a-b", "public-a_b"]);
    tap.set("public-a-b", "check-name", false);
    tap.sync(&json!({})).assert_error(&["both named public-a_b"]);
}

#[test]
fn a_renamed_stream_goes_on_from_its_bookmark() {
    let db = Database::new(&format!(
        r#"{ORDERS}; ALTER TABLE orders RENAME TO "order-events""#
    ));
    let mut old = Tap::new(db.connector(), &["public-order-events"]);
    old.entry("public-order-events")["stream"] = "public-order-events".into();
    let first = old.first_sync();
    assert_eq!(first.of_type("RECORD")[0]["stream"], "public-order-events");

    db.execute(r#"INSERT INTO "order-events" VALUES (6, 'new', 6, '2024-06-01')"#);
    let second = Tap::new(db.connector(), &["public-order-events"]).sync(&first.state());
    assert_eq!(
        (second.ids(), &second.of_type("RECORD")[0]["stream"]),
        (vec![6], &json!("public-order_events"))
    );
}
