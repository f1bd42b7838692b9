//! Selects streams from a catalog in memory. Other modules' tests use the helpers.

use std::path::Path;

use serde_json::{Value, json};
use tidemark_protocol::{Catalog, ColumnSize, FieldType, Result, WriteMode};

use super::Selection;
use crate::cli::StoreFlag;
use crate::recipe::Recipe;
use crate::state::History;

pub(crate) fn recipe(text: &str) -> Result<Recipe> {
    Recipe::parse(
        Path::new("shop.yaml"),
        text.to_owned(),
        &StoreFlag { location: None },
    )
}

/// A stream with the key `id` and a cursor that the source picks.
pub(crate) fn stream(name: &str) -> Value {
    json!({
        "name": name,
        "json_schema": {"properties": {"id": {"type": "integer"}, "updated_at": {"type": "string", "format": "date-time"}}},
        "supported_sync_modes": ["full_refresh", "incremental"],
        "source_defined_cursor": true,
        "default_cursor_field": ["updated_at"],
        "source_defined_primary_key": [["id"]],
    })
}

/// A table that is read from a change log.
pub(crate) fn logged_table(name: &str) -> Value {
    let mut table = stream(name);
    table["namespace"] = json!("public");
    table["default_cursor_field"] = json!(["_ab_cdc_lsn"]);
    for field in ["_ab_cdc_lsn", "_ab_cdc_deleted_at", "_change_type"] {
        table["json_schema"]["properties"][field] = json!({"type": "string"});
    }
    table
}

pub(crate) fn select(recipe: &Recipe, catalog: Value) -> Result<Selection> {
    let mut catalog: Catalog = serde_json::from_value(catalog).unwrap();
    catalog.import_column_types();
    Selection::from_catalog(catalog, recipe, &recipe.source()?, &[], &History::default())
}

pub(crate) fn select_all(catalog: Value) -> Selection {
    select(&recipe("source: {command: [unused]}").unwrap(), catalog).unwrap()
}

#[test]
fn columns_keep_their_order_and_their_declared_types() {
    let mut orders = logged_table("orders");
    orders["source_defined_primary_key"] = json!([["updated_at"], ["id"]]);
    let id = json!({"field": "integer", "size": {"integer": {"bits": 16, "is_unsigned": false}}, "source_type": "smallint"});
    let types = json!([{"stream": {"name": "orders", "namespace": "public"}, "columns": {"id": id}}]);
    let selection = select_all(json!({"streams": [orders], "column_types": types}));

    let columns = selection.streams[0].columns();
    let names: Vec<_> = columns
        .iter()
        .map(|column| (column.name, column.is_change_field))
        .collect();
    assert_eq!(
        names,
        [
            ("id", false),
            ("updated_at", false),
            ("_ab_cdc_lsn", true),
            ("_ab_cdc_deleted_at", true),
            ("_change_type", true)
        ]
    );
    assert_eq!(
        columns[0].column_type.size,
        Some(ColumnSize::Integer {
            bits: 16,
            is_unsigned: false
        })
    );
    assert_eq!(columns[0].column_type.source_type.as_deref(), Some("smallint"));
    assert_eq!(columns[1].column_type, FieldType::TimestampWithZone.into());
    assert_eq!(selection.streams[0].key(), ["updated_at", "id"]);
    for catalog in [selection.catalog(), selection.source_catalog()] {
        assert!(!catalog.to_string().contains("smallint"), "{catalog}");
    }
}

#[test]
fn a_key_with_a_nested_part_has_no_columns() {
    let mut users = stream("users");
    users["source_defined_primary_key"] = json!([["id"], ["owner", "id"]]);
    assert_eq!(select_all(json!({"streams": [users]})).streams[0].key(), [""; 0]);
}

#[test]
fn the_write_mode_follows_from_the_sync_mode_and_the_key() {
    let mut keyless = stream("events");
    keyless["source_defined_primary_key"] = json!([]);
    let text =
        "{source: {command: [unused]}, streams: [{name: a}, {name: events}, {name: b, mode: Full-Refresh}]}";
    let selection = select(
        &recipe(text).unwrap(),
        json!({"streams": [stream("a"), stream("b"), keyless]}),
    )
    .unwrap();
    let modes: Vec<_> = selection
        .streams
        .iter()
        .map(|stream| stream.configured.destination_sync_mode)
        .collect();
    assert_eq!(
        modes,
        [WriteMode::AppendDedup, WriteMode::Append, WriteMode::Overwrite]
    );
}
