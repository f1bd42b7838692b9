//! What a catalog's metadata selects.

use integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

use super::{ORDERS, Tap, run};

#[test]
fn a_table_is_offered_with_its_key_its_cursor_and_integers_by_name() {
    let db = Database::new(ORDERS);
    let mut tap = Tap::new(db.standard_connector(), &["public-orders"]);
    let entry = tap.entry("public-orders");
    assert_eq!(
        entry["schema"]["properties"]["id"]["type"]
            .to_string()
            .replace(r#","null""#, "")
            .trim_matches(['[', ']']),
        r#""integer""#
    );
    let own = &entry["metadata"][0]["metadata"];
    assert_eq!(
        (&own["replication-method"], &own["replication-key"]),
        (&json!("INCREMENTAL"), &json!("updated_at"))
    );

    let printed = tap.first_sync();
    let schema = &printed.of_type("SCHEMA")[0];
    assert_eq!(
        (&schema["key_properties"], &schema["bookmark_properties"]),
        (&json!(["id"]), &json!(["updated_at"]))
    );
    assert_eq!(
        printed.rows(),
        db.standard_connector()
            .read_all("public.orders")
            .rows("public.orders")
    );
    assert!(!printed.stderr.contains("changed its type"), "{}", printed.stderr);
}

#[test]
fn a_deselected_field_is_left_out_unless_it_is_the_key_or_the_cursor() {
    let db = Database::new(ORDERS);
    let mut tap = Tap::new(db.standard_connector(), &["public-orders"]);
    for item in &mut tap.entry("public-orders")["metadata"].as_array_mut().unwrap()[1..] {
        item["metadata"]["selected"] = (item["breadcrumb"][1] == "total").into();
    }
    let names = |object: &Value| Vec::from_iter(object.as_object().unwrap().keys().cloned());
    let printed = tap.first_sync();
    assert_eq!(names(&printed.rows()[0]), ["id", "total", "updated_at"]);
    assert_eq!(
        names(&printed.of_type("SCHEMA")[0]["schema"]["properties"]),
        ["id", "total", "updated_at", "_tidemark_meta"]
    );
}

#[test]
fn without_a_catalog_every_stream_is_read() {
    let db = Database::new(ORDERS);
    let printed = run(&db.connector(), &[], &[]).success();
    let mut streams: Vec<_> = printed
        .of_type("RECORD")
        .into_iter()
        .map(|mut message| message["stream"].take())
        .collect();
    streams.dedup();
    assert_eq!(streams, ["public-orders", "_assets"]);
}

#[test]
fn the_log_counts_the_rows_that_were_sent_and_not_the_estimate() {
    let db = Database::new(&format!(
        "{ORDERS}; ANALYZE orders; DELETE FROM orders WHERE id > 2"
    ));
    let mut tap = Tap::new(db.connector(), &["public-orders"]);
    tap.set("public-orders", "replication-method", "FULL_TABLE");
    let printed = tap.first_sync();
    assert!(
        printed.stderr.contains("public.orders  2 rows"),
        "{}",
        printed.stderr
    );
}

#[test]
fn a_method_that_cannot_be_followed_is_refused() {
    let db = Database::new(ORDERS);
    for (stream, key, value, word) in [
        (
            "public-orders",
            "replication-method",
            json!("SOMETIMES"),
            "FULL_TABLE",
        ),
        ("public-orders", "replication-method", json!("log-based"), "CDC"),
        (
            "public-orders",
            "replication-key",
            Value::Null,
            "needs a `replication-key`",
        ),
        ("public-orders", "selected", json!("yes"), "selected"),
        ("_assets", "replication-key", json!("name"), "picks its cursor"),
    ] {
        let mut tap = Tap::new(db.standard_connector(), &[stream]);
        tap.set(stream, key, value);
        tap.sync(&json!({})).assert_error(&["catalog.json", word]);
    }
}

#[test]
fn a_value_that_json_lacks_is_null_and_noted() {
    let db = Database::new(&format!(
        "{ORDERS}; DELETE FROM orders WHERE id > 1; UPDATE orders SET total = 'NaN'"
    ));
    let message = &Tap::new(db.connector(), &["public-orders"])
        .first_sync()
        .of_type("RECORD")[0];
    assert_eq!(
        (
            &message["record"]["total"],
            &message["meta"]["changes"][0]["field"]
        ),
        (&Value::Null, &json!("total"))
    );
}

#[test]
fn a_date_that_targets_cannot_parse_is_sent_once_as_null_or_as_text() {
    let db = Database::new(&format!(
        "{ORDERS}; ALTER TABLE orders ADD born date NOT NULL DEFAULT '0044-03-15 BC'"
    ));
    let mut tap = Tap::new(db.connector(), &["public-orders"]);
    let nulled = tap.first_sync();
    let row = &nulled.rows()[0];
    assert!(
        row["born"].is_null() && row["_tidemark_meta"].as_str().unwrap().contains("0044-03-15 BC"),
        "{row}"
    );

    tap.set("public-orders", "key-properties", json!(["id", "born"]));
    tap.sync(&json!({}))
        .assert_error(&["key field `born` holds 0044-03-15 BC"]);
    tap.set("public-orders", "key-properties", json!(["id"]));

    tap.entry("public-orders")["schema"]["properties"]["born"] = json!({"type": ["string", "null"]});
    let as_text = tap.first_sync();
    assert_eq!(as_text.rows()[0]["born"], "0044-03-15 BC");
    assert!(!as_text.stderr.contains("changed its type"), "{}", as_text.stderr);
    // The state remembers rows as the connector wrote them, however they were sent.
    assert_eq!(tap.sync(&nulled.state()).ids().len(), 0);
}

#[test]
fn a_view_takes_its_key_and_its_cursor_from_the_metadata() {
    let db = Database::new(&format!(
        "{ORDERS}; CREATE VIEW notes AS SELECT id, note FROM orders"
    ));
    let mut tap = Tap::new(db.connector(), &["public-notes"]);
    tap.set("public-notes", "key-properties", json!(["id"]));
    tap.set("public-notes", "replication-key", "id");
    let first = tap.first_sync();
    assert_eq!(first.of_type("SCHEMA")[0]["key_properties"], json!(["id"]));
    assert_eq!((first.ids().len(), tap.sync(&first.state()).ids().len()), (5, 0));
}

#[test]
fn a_discovered_key_that_rows_have_come_to_share_is_refused_by_every_method() {
    let db = Database::new(ORDERS);
    db.publish("FOR TABLE orders");
    let taps = [
        db.standard_connector(),
        db.standard_connector(),
        db.cdc_connector(),
    ];
    let [mut full_table, by_cursor, by_log] = taps.map(|connector| Tap::new(connector, &["public-orders"]));
    full_table.set("public-orders", "replication-method", "FULL_TABLE");
    db.execute(
        "ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (id, note);
         INSERT INTO orders VALUES (1, 'other', 1, '2024-01-01')",
    );
    for tap in [&full_table, &by_cursor, &by_log] {
        tap.sync(&json!({}))
            .assert_error(&["key (id) is no longer the table's primary key"]);
    }

    // A key that the user names is taken on trust.
    for setting in ["table-key-properties", "key-properties"] {
        full_table.set("public-orders", setting, json!(["updated_at"]));
        assert_eq!(full_table.first_sync().ids().len(), 6);
    }
}

#[test]
fn a_mistyped_key_is_refused_since_it_may_have_withheld_a_field() {
    let db = Database::new(ORDERS);
    for key in ["Selected", "selcted", "selected "] {
        let mut tap = Tap::new(db.connector(), &["public-orders"]);
        tap.entry("public-orders")["metadata"][2]["metadata"][key] = false.into();
        tap.sync(&json!({}))
            .assert_error(&["catalog.json", key, "Did you mean `selected`?"]);
    }
}

#[test]
fn a_deselection_with_a_mistyped_breadcrumb_is_refused() {
    let db = Database::new(ORDERS);
    let mut tap = Tap::new(db.connector(), &["public-orders"]);
    for breadcrumb in [json!(["note"]), json!(["propertes", "note"])] {
        tap.entry("public-orders")["metadata"][2] =
            json!({"breadcrumb": breadcrumb, "metadata": {"selected": false}});
        tap.sync(&json!({}))
            .assert_error(&["catalog.json", r#""note"] names no field"#]);
    }
    for name in ["Note", "notes", "note "] {
        tap.entry("public-orders")["metadata"][2] =
            json!({"breadcrumb": ["properties", name], "metadata": {"selected": false}});
        tap.sync(&json!({}))
            .assert_error(&["catalog.json", "Did you mean `note`?"]);
    }
    tap.entry("public-orders")["metadata"][2]["breadcrumb"][1] = "dropped_column".into();
    assert_eq!(tap.first_sync().ids(), [1, 2, 3, 4, 5]);
}

#[test]
fn the_catalog_of_an_sdk_tap_is_read_without_a_warning() {
    let db = Database::new(ORDERS);
    let mut tap = Tap::new(db.connector(), &["public-orders"]);
    for key in [
        "forced-replication-method",
        "database-name",
        "is-view",
        "row-count",
    ] {
        tap.set("public-orders", key, "");
    }
    let entry = tap.entry("public-orders");
    entry["is_view"] = false.into();
    entry["schema"]["properties"]["updated_at"] = json!({"type": ["string"], "format": "date-time"});
    let printed = tap.first_sync();
    assert_eq!(printed.ids(), [1, 2, 3, 4, 5]);
    assert!(!printed.stderr.contains("changed its type"), "{}", printed.stderr);
}
