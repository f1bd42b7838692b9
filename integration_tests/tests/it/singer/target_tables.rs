//! Each stream gets a table of its own in target-postgres, with the rows that its source has.

use integration_tests::servers::kafka::{Event, Topic, require_kafka};
use integration_tests::servers::postgres::Database;
use serde_json::json;

use super::Tap;
use super::target::{live, load, try_load};

#[test]
fn hard_delete_leaves_exact_copies_under_awkward_names() {
    let db = Database::new(
        r#"CREATE TABLE "order-events" (id int PRIMARY KEY); INSERT INTO "order-events" VALUES (1), (2);
           CREATE TABLE "user-events" (id int); INSERT INTO "user-events" VALUES (7), (7), (8);
           CREATE TABLE "a.b" ("Total" int, total int, "x y" int, x_y int); INSERT INTO "a.b" VALUES (1, 2, 3, 4);
           CREATE SCHEMA sales; CREATE TABLE sales."a.b" (id int); INSERT INTO sales."a.b" VALUES (9)"#,
    );
    let connector = db
        .standard_connector()
        .with("schemas", json!(["public", "sales"]));
    let mut tap = Tap::new(
        connector,
        &[
            "public-order-events",
            "public-user-events",
            "public-a.b",
            "sales-a.b",
        ],
    );
    tap.set("sales-a.b", "stream-name", "sales_a_b");
    let first = tap.first_sync();
    db.execute(r#"DELETE FROM "order-events" WHERE id = 1; DELETE FROM "user-events" WHERE id = 8; TRUNCATE sales."a.b""#);
    for run in [&first, &tap.sync(&first.state()).success()] {
        try_load(&db, json!({"hard_delete": true}), &[run]).success();
    }
    for (source, copy, columns) in [
        (r#""order-events""#, "order_events", "id"),
        (r#""user-events""#, "user_events", "id"),
        (r#""a.b""#, "a_b", r#""Total", total, "x y", x_y"#),
        (r#"sales."a.b""#, "sales_a_b", "id"),
    ] {
        let rows = |table: &str| db.rows(&format!("SELECT {columns} FROM {table} ORDER BY 1"));
        assert_eq!(rows(&format!("melty.{copy}")), rows(source), "{source}");
    }
}

#[test]
fn a_full_read_removes_what_a_cursor_left_behind_and_assets_are_deleted() {
    let db = Database::new(&format!("{}; CREATE TABLE scratch (id int)", super::ORDERS));
    let mut tap = Tap::new(db.connector(), &["public-orders", "_assets"]);
    let first = tap.first_sync();
    db.execute("DELETE FROM orders WHERE id = 2; DROP TABLE scratch");
    tap.set("public-orders", "replication-method", "FULL_TABLE");
    load(&db, &[&first]);
    load(&db, &[&tap.sync(&first.state()).success()]);

    assert_eq!(
        db.column::<i64>(&format!("SELECT id FROM {} copy ORDER BY id", live("orders"))),
        [1, 3, 4, 5]
    );
    let deleted: Vec<String> = db.column("SELECT name FROM melty._assets WHERE _sdc_deleted_at IS NOT NULL");
    assert_eq!(deleted, ["scratch"]);
}

#[test]
fn a_compacted_topic_keeps_the_latest_json_of_each_key_that_has_no_tombstone() {
    require_kafka!();
    let topic = Topic::with_settings(1, &[("cleanup.policy", "compact")]);
    topic.produce([
        Event::new(r#"{"n": 1}"#).key("gone"),
        Event::null().key("gone"),
        Event::null().key("back"),
        Event::new(r#"[1, [2.50]]"#).key("back"),
        Event::new(r#"{"n": 0.10000000000000000001}"#).key("kept"),
    ]);
    let db = Database::new("");
    load(&db, &[&Tap::new(topic.connector(), &[topic.name()]).first_sync()]);
    let table = live(&topic.name().replace(['-', '.'], "_"));
    assert_eq!(
        db.column::<String>(&format!(
            "SELECT key_id || ' ' || jsonb_typeof(value) || ' ' || value::text FROM {table} copy ORDER BY 1"
        )),
        [
            "back array [1, [2.50]]",
            r#"kept object {"n": 0.10000000000000000001}"#
        ]
    );
}
