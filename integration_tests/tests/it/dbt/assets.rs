//! What a record says of each kind of node.

use std::collections::BTreeMap;

use integration_tests::Connector;
use integration_tests::servers::dbt::{Target, altered, artifact};
use serde_json::{Value, json};

/// The assets without their checksums, keyed by URN without the prefix `urn:dbt:shop:`.
fn assets(connector: &Connector) -> BTreeMap<String, Value> {
    let entry = |mut row: Value| {
        row["properties"].as_object_mut().unwrap().remove("checksum");
        (
            row["urn"]
                .as_str()
                .unwrap()
                .strip_prefix("urn:dbt:shop:")
                .unwrap()
                .to_owned(),
            row,
        )
    };
    connector
        .read_all("_assets")
        .rows("_assets")
        .into_iter()
        .map(entry)
        .collect()
}

fn parsed() -> BTreeMap<String, Value> {
    assets(&Target::new(artifact("parsed")).connector())
}

fn edges(asset: &Value) -> Vec<String> {
    let edge = |edge: &Value| {
        format!(
            "{} {}",
            edge["type"].as_str().unwrap(),
            edge["target_urn"].as_str().unwrap()
        )
    };
    asset["edges"].as_array().unwrap().iter().map(edge).collect()
}

#[test]
fn every_enabled_node_of_the_five_kinds_is_an_asset() {
    let expected = [
        "exposure:exposure.shop.sales",
        "model:model.shop.customers.v1",
        "model:model.shop.customers.v2",
        "model:model.shop.legacy",
        "model:model.shop.orders",
        "model:model.shop.revenue",
        "model:model.shop.stg_orders",
        "seed:seed.shop.countries",
        "snapshot:snapshot.shop.orders_history",
        "source:source.shop.raw.orders",
    ];
    let assets = parsed();
    assert_eq!(assets.keys().collect::<Vec<_>>(), expected);
    for (key, asset) in &assets {
        assert_eq!(
            (asset["source"].as_str(), asset["type"].as_str()),
            (Some("dbt"), key.split(':').next())
        );
    }
    let version = &assets["model:model.shop.customers.v2"]["properties"];
    assert_eq!(
        (&version["version"], &version["alias"]),
        (&json!(2), &json!("customers_v2"))
    );
}

#[test]
fn a_model_has_its_columns_tests_owners_and_lineage() {
    let assets = parsed();
    let orders = &assets["model:model.shop.orders"];
    assert_eq!(orders["name"], "orders");
    assert_eq!(orders["description"], "What was sold, in € and 円 🧾");
    let expected = json!({
        "database": "warehouse", "schema": "main", "alias": "orders", "package": "shop",
        "materialization": "table", "sql_path": "models/orders.sql", "language": "sql",
        "group": "finance", "access": "public", "tags": ["core", "daily"],
        "meta": {"owner": "ana@example.com", "tier": 1},
        "owners": ["ana@example.com", "finance@example.com"],
        "columns": [
            {"name": "amount", "description": "With tax", "data_type": "numeric", "tags": ["money"],
             "meta": {"unit": "cent"}},
            {"name": "ID"},
            {"name": "discount", "description": "Not built yet"},
        ],
        "tests": [
            {"name": "no_negative_amounts", "type": "singular", "severity": "error"},
            {"name": "not_null_orders_ID", "type": "not_null", "column": "ID", "severity": "warn"},
            {"name": "unique_orders_ID", "type": "unique", "column": "ID", "severity": "error"},
        ],
    });
    assert_eq!(orders["properties"], expected);
    let expected = [
        "derived_from urn:dbt:shop:model:model.shop.stg_orders",
        "derived_from urn:dbt:shop:seed:seed.shop.countries",
        "owned_by urn:dbt:shop:user:ana@example.com",
        "owned_by urn:dbt:shop:user:finance@example.com",
    ];
    assert_eq!(edges(orders), expected);
    let tests = &assets["model:model.shop.revenue"]["properties"]["tests"];
    assert_eq!(*tests, json!([{"name": "revenue_adds_up", "type": "unit"}]));
}

#[test]
fn a_source_has_its_loader_and_its_own_tests() {
    let assets = parsed();
    let source = &assets["source:source.shop.raw.orders"];
    let test = "source_relationships_raw_orders_country__code__ref_countries_";
    let expected = json!({
        "database": "warehouse", "schema": "raw", "alias": "shop_orders", "package": "shop",
        "sql_path": "models/sources.yml", "source_name": "raw", "loader": "airbyte", "tags": ["landing"],
        "meta": {"owner": "ingest@example.com"}, "owners": ["ingest@example.com"],
        "columns": [{"name": "country"}],
        "tests": [{"name": test, "type": "relationships", "column": "country", "severity": "error"}],
    });
    assert_eq!(source["properties"], expected);
    assert_eq!(edges(source), ["owned_by urn:dbt:shop:user:ingest@example.com"]);
    let staged = edges(&assets["model:model.shop.stg_orders"]);
    assert_eq!(
        staged,
        ["derived_from urn:dbt:shop:source:source.shop.raw.orders"]
    );
    // The test only refers to the seed.
    assert_eq!(
        assets["seed:seed.shop.countries"]["properties"].get("tests"),
        None
    );
}

#[test]
fn seeds_snapshots_and_exposures_are_described() {
    let assets = parsed();
    let seed = &assets["seed:seed.shop.countries"];
    assert_eq!(seed["description"], "ISO 3166");
    assert_eq!(seed["properties"]["sql_path"], "seeds/countries.csv");

    let snapshot = &assets["snapshot:snapshot.shop.orders_history"];
    assert_eq!(snapshot["properties"]["materialization"], "snapshot");
    assert_eq!(
        edges(snapshot),
        ["derived_from urn:dbt:shop:model:model.shop.orders"]
    );

    let exposure = &assets["exposure:exposure.shop.sales"];
    let expected = json!({
        "package": "shop", "sql_path": "models/schema.yml", "exposure_type": "dashboard",
        "label": "Sales by country", "maturity": "high", "url": "https://bi.example.com/sales", "owners": ["Bo"],
    });
    assert_eq!(exposure["properties"], expected);
    let expected = [
        "derived_from urn:dbt:shop:model:model.shop.revenue",
        "derived_from urn:dbt:shop:source:source.shop.raw.orders",
        "owned_by urn:dbt:shop:user:Bo",
    ];
    assert_eq!(edges(exposure), expected);
}

#[test]
fn the_catalog_adds_the_columns_of_the_warehouse() {
    let target = Target::new(artifact("compiled"));
    let assets = assets(
        &target
            .connector()
            .with("catalog", target.write("catalog", artifact("catalog"))),
    );
    let orders = &assets["model:model.shop.orders"]["properties"];
    let expected = json!([
        {"name": "ID", "data_type": "INTEGER"},
        {"name": "country", "data_type": "VARCHAR"},
        {"name": "amount", "description": "With tax", "data_type": "INTEGER", "tags": ["money"],
         "meta": {"unit": "cent"}},
        {"name": "discount", "description": "Not built yet"},
    ]);
    assert_eq!(
        (&orders["columns"], &orders["relation_type"]),
        (&expected, &json!("BASE TABLE"))
    );
    let commented = &assets["source:source.shop.raw.orders"]["properties"]["columns"][3];
    assert_eq!(
        *commented,
        json!({"name": "is_gift", "description": "Wrapped", "data_type": "BOOLEAN"})
    );
}

#[test]
fn a_catalog_that_dbt_could_not_finish_fails_the_stream() {
    let target = Target::new(artifact("compiled"));
    let catalog = altered("catalog", |catalog| {
        catalog["errors"] = json!(["permission denied for schema raw"])
    });
    let connector = target
        .connector()
        .with("catalog", target.write("catalog", catalog));
    let output = connector.read(&[connector.discover().by_own_cursor("_assets")], None);
    output.assert_error(
        "config_error",
        &[
            "`catalog`",
            "permission denied for schema raw",
            "dbt docs generate",
        ],
    );
    assert_eq!(output.records().count(), 0);
}

#[test]
fn a_column_may_have_keys_of_the_users_own() {
    let manifest = altered("parsed", |manifest| {
        let column = &mut manifest["nodes"]["model.shop.orders"]["columns"]["amount"];
        (column["type"], column["index"], column["comment"]) = (json!("measure"), json!(true), json!([]));
    });
    let key = "model:model.shop.orders";
    assert_eq!(
        assets(&Target::new(manifest).connector())[key]["properties"],
        parsed()[key]["properties"]
    );
}
