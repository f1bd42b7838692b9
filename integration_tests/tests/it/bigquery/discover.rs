//! What `discover` offers, and the choice of columns from it.

use integration_tests::servers::bigquery::{Dataset, Emulator, require_bigquery};
use serde_json::{Value, json};

use super::syncs::{both_paths, three_days};

/// A schema's type, with or without `null` beside it.
fn kind(schema: &Value) -> &Value {
    let types = schema["type"].as_array();
    types
        .and_then(|types| types.iter().find(|kind| *kind != "null"))
        .unwrap_or(&schema["type"])
}

#[test]
fn keys_and_nested_schemas_are_reported() {
    require_bigquery!();
    let dataset = Dataset::new(
        "CREATE TABLE t (a INT64, b STRING, stamp TIMESTAMP, s STRUCT<lines ARRAY<STRUCT<day DATE>>>,
                         PRIMARY KEY (b, a) NOT ENFORCED);
         CREATE TABLE keyless (a INT64)",
    );
    let catalog = dataset.connector().discover();
    let key = |table| &catalog.stream(&dataset.stream(table))["source_defined_primary_key"];
    assert_eq!(key("t"), &json!([["b"], ["a"]]));
    assert_eq!(key("keyless").get(0), None);

    let columns = catalog.properties(&dataset.stream("t"));
    assert_eq!(columns["stamp"]["airbyte_type"], "timestamp_with_timezone");
    let lines = &columns["s"]["properties"]["lines"];
    let day = &lines["items"]["properties"]["day"];
    assert_eq!(
        [&columns["s"], lines, &lines["items"], day].map(kind),
        ["object", "array", "object", "string"]
    );
    assert_eq!(day["format"], "date");
}

#[test]
fn dataset_id_include_and_exclude_limit_the_streams() {
    require_bigquery!();
    let emulator = Emulator::start(None);
    let (shop, other) = (emulator.dataset(), emulator.dataset());
    shop.execute(
        "CREATE TABLE orders (id INT64); CREATE TABLE orders_old (id INT64); CREATE VIEW v AS SELECT 1 id",
    );
    other.execute("CREATE TABLE orders (id INT64)");
    let in_shop = ["orders", "orders_old", "v"].map(|table| shop.stream(table));
    assert_eq!(shop.connector().discover().tables(), in_shop);

    let everywhere = shop.connector().with("dataset_id", "");
    assert_eq!(everywhere.discover().tables().len(), 4);
    let chosen = everywhere
        .with("include", json!(["orders*"]))
        .with("exclude", json!([shop.stream("*_old")]));
    let mut expected = [shop.stream("orders"), other.stream("orders")];
    expected.sort();
    assert_eq!(chosen.discover().tables(), expected);

    let refusal = shop
        .connector()
        .with("dataset_id", "no_such_dataset")
        .check()
        .unwrap_err();
    assert!(refusal.contains("no_such_dataset"), "{refusal}");
}

#[test]
fn only_the_selected_columns_are_sent() {
    require_bigquery!();
    let dataset = three_days("DATE");
    let (name, catalog) = (dataset.stream("t"), dataset.connector().discover());
    for connector in both_paths(&dataset) {
        for (stream, fields) in [
            (catalog.full_refresh(&name), ["id", "note"]),
            (catalog.incremental(&name, "stamp"), ["id", "stamp"]),
        ] {
            let output = connector.read(&[stream.select(&fields)], None).success();
            assert_eq!(output.integers("id"), [1, 2, 3]);
            assert!(
                output.records().all(|record| record.data.keys().eq(fields)),
                "{}",
                output.stdout
            );
        }
    }
}
