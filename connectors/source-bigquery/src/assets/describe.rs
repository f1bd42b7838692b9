//! Turns the REST resource of a dataset or table into an asset. Properties have the names that the Meteor
//! metadata collector uses, where it has one.

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Map, Value, json};
use tidemark_protocol::assets::{Asset, AssetId, Edge};
use tidemark_protocol::json::{items, non_empty};

use super::{dataset_id, lineage, table_id};

pub(super) fn asset(project: &str, id: &AssetId, resource: &Value) -> Asset {
    let mut asset = Asset::new(id.clone());
    asset.description = resource["description"]
        .as_str()
        .filter(|text| !text.is_empty())
        .map(String::from);
    asset.create_time = time(&resource["creationTime"]);
    asset.update_time = time(&resource["lastModifiedTime"]);
    asset.properties = non_empty(json!({
        "project": project, "full_qualified_name": id.path, "friendly_name": resource["friendlyName"],
        "location": resource["location"], "type": resource["type"], "labels": resource["labels"],
    }));
    // A change in a figure does not count as an update. The times are figures, because a table that is
    // rebuilt every night gets new times with the same definition.
    asset.figures = non_empty(json!({
        "create_time": rfc3339(asset.create_time), "update_time": rfc3339(asset.update_time),
        "expiration_time": rfc3339(time(&resource["expirationTime"])),
        "profile": non_empty(json!({"total_rows": number(&resource["numRows"])})),
        "size_bytes": number(&resource["numBytes"]),
    }));
    match &id.name.namespace {
        Some(dataset) => add_table(&mut asset, project, dataset, resource),
        None => asset.properties.extend(non_empty(json!({
            "default_table_expire_seconds": seconds(&resource["defaultTableExpirationMs"]),
            "default_partition_expire_seconds": seconds(&resource["defaultPartitionExpirationMs"]),
        }))),
    }
    asset
}

fn add_table(asset: &mut Asset, project: &str, dataset: &str, table: &Value) {
    let sql = table["view"]["query"]
        .as_str()
        .or(table["materializedView"]["query"].as_str());
    let external = &table["externalDataConfiguration"];
    let constraints = &table["tableConstraints"];
    asset.properties.extend(non_empty(json!({
        "dataset": dataset, "columns": columns(&table["schema"]), "sql": sql,
        "partition_data": partition_data(table), "clustering_fields": table["clustering"]["fields"],
        "primary_key": constraints["primaryKey"]["columns"],
        "source_format": external["sourceFormat"], "source_uris": external["sourceUris"],
    })));

    asset
        .edges
        .push(Edge::to("belongs_to", dataset_id(project, dataset)));
    let is_legacy = table["view"]["useLegacySql"] == true;
    if let Some(sql) = sql {
        for [project, dataset, table] in lineage::sources(sql, is_legacy, project) {
            asset
                .edges
                .push(Edge::to("derived_from", table_id(&project, &dataset, &table)));
        }
    }
    for key in ["snapshotDefinition", "cloneDefinition"] {
        if let Some(base) = referenced_table(&table[key]["baseTableReference"]) {
            asset.edges.push(Edge::to("derived_from", base));
        }
    }
    for target in
        items(&constraints["foreignKeys"]).filter_map(|key| referenced_table(&key["referencedTable"]))
    {
        let is_known = asset
            .edges
            .iter()
            .any(|edge| edge.kind == "references" && edge.other == target);
        if !is_known {
            asset.edges.push(Edge::to("references", target));
        }
    }
}

fn columns(parent: &Value) -> Vec<Map<String, Value>> {
    let column = |field: &Value| {
        let mode = field["mode"]
            .as_str()
            .filter(|mode| !mode.is_empty())
            .unwrap_or("NULLABLE");
        non_empty(json!({
            "name": field["name"], "data_type": field["type"], "mode": mode,
            "is_nullable": mode == "NULLABLE",
            "description": field["description"], "policy_tags": field["policyTags"]["names"],
            "length": number(&field["maxLength"]), "precision": number(&field["precision"]),
            "scale": number(&field["scale"]), "element_type": field["rangeElementType"]["type"],
            "default": field["defaultValueExpression"], "collation": field["collation"],
            "columns": columns(field),
        }))
    };
    items(&parent["fields"]).map(column).collect()
}

fn partition_data(table: &Value) -> Map<String, Value> {
    let by_time = &table["timePartitioning"];
    let by_range = &table["rangePartitioning"];
    let time_field = by_time
        .is_object()
        .then(|| by_time["field"].as_str().unwrap_or("_PARTITIONTIME"));
    let bound = |name: &str| number(&by_range["range"][name]);
    non_empty(json!({
        "partition_field": time_field.or(by_range["field"].as_str()),
        "require_partition_filter": table["requirePartitionFilter"] == true
            || by_time["requirePartitionFilter"] == true,
        "time_partition": non_empty(json!({
            "partition_by": by_time["type"],
            "partition_expire_seconds": time_field.map(|_| seconds(&by_time["expirationMs"]).unwrap_or(0)),
        })),
        "range_partition": non_empty(json!({
            "start": bound("start"), "end": bound("end"), "interval": bound("interval"),
        })),
    }))
}

fn referenced_table(reference: &Value) -> Option<AssetId> {
    let part = |name: &str| reference[name].as_str();
    Some(table_id(part("projectId")?, part("datasetId")?, part("tableId")?))
}

/// The API sends 64-bit integers as strings.
fn number(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

fn seconds(milliseconds: &Value) -> Option<i64> {
    Some(number(milliseconds)? / 1000)
}

pub(super) fn time(milliseconds: &Value) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_millis(number(milliseconds)?)
}

fn rfc3339(time: Option<DateTime<Utc>>) -> Option<String> {
    Some(time?.to_rfc3339_opts(SecondsFormat::Micros, true))
}
