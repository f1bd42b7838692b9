//! The whole source, on small manifests in a temporary folder.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use tidemark_protocol::testing::{self, Recording};
use tidemark_protocol::{Error, Failure, Result, Settings, Source, Stream, SyncMode, assets};

use crate::source::Dbt;

fn manifest() -> Value {
    json!({
        "metadata": {"dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json", "project_name": "shop"},
        "nodes": {
            "model.shop.orders": {
                "resource_type": "model", "name": "orders", "original_file_path": "orders.sql", "group": "sales",
                "tags": ["b", "a"], "created_at": 1.5, "config": {"meta": {"owner": ["bob"]}},
                "columns": {"note": {"name": "note"}, "id": {"name": "id", "description": "The key"}},
                "depends_on": {"nodes": ["source.shop.raw.orders", "model.core.costs"]},
            },
            "model.core.costs": {"resource_type": "model", "name": "costs", "original_file_path": ""},
            "test.shop.unique_id": {
                "resource_type": "test", "name": "unique_id", "column_name": "id", "config": {"severity": "WARN"},
                "test_metadata": {"name": "unique", "kwargs": {"model": "source('raw', 'orders')"}},
                "depends_on": {"nodes": ["source.shop.raw.orders", "model.shop.orders"]},
            },
        },
        "sources": {"source.shop.raw.orders": {"resource_type": "source", "name": "orders", "source_name": "raw"}},
        "exposures": {},
        "groups": {"group.shop.sales": {"resource_type": "group", "name": "sales", "owner": {"name": "Ann"}}},
    })
}

fn catalog(errors: Value) -> Value {
    let columns = json!({"TOTAL": {"name": "TOTAL", "type": "NUMBER", "index": 2}, "ID": {"name": "ID", "type": "INT", "index": 1}});
    json!({
        "metadata": {"dbt_schema_version": "https://schemas.getdbt.com/dbt/catalog/v1.json"},
        "nodes": {"model.shop.orders": {"metadata": {"type": "VIEW"}, "columns": columns}},
        "sources": {},
        "errors": errors,
    })
}

/// The folder must outlive the source. Unset keys are empty strings, as Airbyte's form saves them.
async fn connect(manifest: &str, catalog: Option<Value>) -> Result<(Dbt, Settings, TempDir)> {
    let folder = TempDir::new().unwrap();
    let write = |name: &str, text: &str| {
        let path = folder.path().join(name);
        fs::write(&path, text).unwrap();
        format!("file://{}", path.display())
    };
    let catalog = catalog.map(|catalog| write("catalog.json", &catalog.to_string()));
    let config = json!({"manifest": write("manifest.json", manifest), "catalog": catalog.unwrap_or_default(), "token": ""});
    let (source, settings) = testing::connect(config).await?;
    Ok((source, settings, folder))
}

async fn read(manifest: &Value, catalog: Option<Value>, state: &[Value]) -> Recording {
    let (source, settings, _folder) = connect(&manifest.to_string(), catalog).await.unwrap();
    let mut stream = Stream::new(assets::stream_id(), []).configure();
    stream.sync_mode = SyncMode::Incremental;
    let recording = testing::read(&source, &settings, vec![stream], state).await;
    assert_eq!(recording.errors, [""; 0]);
    recording
}

async fn check_error(manifest: &str, catalog: Option<Value>) -> Error {
    match connect(manifest, catalog).await {
        Ok((source, _, _folder)) => source.check().await.pop().expect("an error"),
        Err(error) => error,
    }
}

fn asset<'a>(recording: &'a Recording, kind: &str) -> &'a Value {
    recording
        .records
        .iter()
        .find(|asset| asset["type"] == kind)
        .unwrap()
}

#[tokio::test]
async fn a_model_has_its_owners_and_lineage_and_a_stub_is_only_an_edge() {
    let recording = read(&manifest(), None, &[]).await;
    assert_eq!(recording.records.len(), 2);
    let model = asset(&recording, "model");
    assert_eq!(model["properties"]["owners"], json!(["Ann", "bob"]));
    let edges = model["edges"].as_array().unwrap();
    let mut targets: Vec<_> = edges
        .iter()
        .map(|edge| edge["target_urn"].as_str().unwrap())
        .collect();
    targets.sort_unstable();
    assert_eq!(
        targets,
        [
            "urn:dbt:core:model:model.core.costs",
            "urn:dbt:shop:source:source.shop.raw.orders",
            "urn:dbt:shop:user:Ann",
            "urn:dbt:shop:user:bob"
        ]
    );
}

#[tokio::test]
async fn a_test_of_a_source_belongs_only_to_that_source() {
    let recording = read(&manifest(), None, &[]).await;
    let test = json!({"name": "unique_id", "type": "unique", "column": "id", "severity": "warn"});
    assert_eq!(asset(&recording, "source")["properties"]["tests"], json!([test]));
    assert_eq!(asset(&recording, "model")["properties"]["tests"], Value::Null);
}

#[tokio::test]
async fn the_warehouses_columns_come_first_and_keep_their_documentation() {
    let recording = read(&manifest(), Some(catalog(Value::Null)), &[]).await;
    let expected = json!([
        {"name": "id", "description": "The key", "data_type": "INT"},
        {"name": "TOTAL", "data_type": "NUMBER"},
        {"name": "note"},
    ]);
    assert_eq!(asset(&recording, "model")["properties"]["columns"], expected);
}

#[tokio::test]
async fn a_new_parse_sends_only_real_changes() {
    let state = read(&manifest(), None, &[]).await.state();
    let mut manifest = manifest();
    manifest["nodes"]["model.shop.orders"]["created_at"] = 2.5.into();
    manifest["nodes"]["model.shop.orders"]["tags"] = json!(["a", "b"]);
    manifest["sources"] = json!({});
    let recording = read(&manifest, None, &state).await;
    assert_eq!(recording.records.len(), 1);
    assert_eq!(asset(&recording, "source")["_change_type"], "deleted");
}

#[tokio::test]
async fn a_damaged_or_wrong_manifest_is_a_config_error() {
    let whole = manifest().to_string();
    for (text, cause) in [
        ("", "is empty"),
        (&whole[..40], "ends too soon"),
        (&whole[..whole.len() / 2], "ends too soon"),
        (&whole[..whole.find(r#","sources""#).unwrap()], "ends too soon"),
        (&whole[..whole.len() - 1], "ends too soon"),
        (&whole.repeat(2), "more text follows"),
        ("{}", "no `metadata`"),
        ("<html>Sign in</html>", "expected `{`"),
        (&catalog(Value::Null).to_string(), "dbt/catalog/"),
        (&whole.replacen(r#""nodes""#, r#""other""#, 1), "no `nodes`"),
        (&whole.replace(r#""sources""#, r#""other""#), "no `sources`"),
        (
            &whole.replace(r#""exposures":{}"#, r#""exposures":null"#),
            "`exposures`: expected `{`",
        ),
        (
            &whole.replace(r#""name":"costs","#, ""),
            "`model.core.costs`: missing field `name`)",
        ),
    ] {
        let error = check_error(text, None).await;
        let message = error.to_string();
        assert_eq!(error.failure(), Failure::Config);
        assert!(
            message.contains("not a whole manifest.json") && message.contains(cause),
            "{cause}: {message}"
        );
    }
}

#[tokio::test]
async fn a_catalog_that_dbt_could_not_finish_is_a_config_error() {
    let error = check_error(
        &manifest().to_string(),
        Some(catalog(json!(["Permission denied"]))),
    )
    .await;
    assert_eq!(error.failure(), Failure::Config);
    assert!(error.to_string().contains("(Permission denied)"), "{error}");
}
