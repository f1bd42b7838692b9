//! Rewrites the schemas of fields, which are made for Airbyte, so that Singer targets pick the right column
//! types.
//!
//! A catalog may come from discovery, from an older version or from another tap, so every rewrite is
//! idempotent.

use serde_json::{Map, Value, json};

/// Whether a schema's `type` is or lists this one.
pub(super) fn has_type(schema: &Value, kind: &str) -> bool {
    match &schema["type"] {
        Value::Array(kinds) => kinds.iter().any(|listed| listed == kind),
        own => own == kind,
    }
}

/// Rewrites the schema of a top-level field.
pub(super) fn adapt_field(schema: &mut Value) {
    adapt_types(schema);
    // Targets store `format: time` in a column that drops the offset.
    if schema["airbyte_type"] == "time_with_timezone" {
        *schema = json!({"type": schema["type"]});
    }
    if has_type(schema, "array") && schema["items"]["type"] != Value::Null {
        adapt_array(schema);
    }
}

/// Rewrites the schema of an integer field whose values may not fit a `bigint` column.
pub(super) fn widen_integer(schema: &mut Value) {
    if schema["airbyte_type"] == "integer" {
        *schema = json!({"type": schema["type"]});
    }
}

pub(super) fn allow_null(schema: &mut Value) {
    if has_type(schema, "null") {
        return;
    }
    match &mut schema["type"] {
        Value::Array(kinds) => kinds.push("null".into()),
        kind => *kind = json!([kind, "null"]),
    }
}

/// The schema of an array field's items, or null.
pub(super) fn items(schema: &Value) -> &Value {
    schema.get("items").unwrap_or(&schema["anyOf"][0]["items"])
}

/// Targets go by `type`, and read neither `airbyte_type` nor `oneOf`.
fn adapt_types(schema: &mut Value) {
    if schema["airbyte_type"] == "json" {
        *schema = json!({"type": ["object", "array", "string", "number", "boolean", "null"]});
    } else if schema["airbyte_type"] == "integer" {
        let kind = if has_type(schema, "null") {
            json!(["integer", "null"])
        } else {
            json!("integer")
        };
        *schema = json!({"type": kind});
    }
    if let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        fields.values_mut().for_each(adapt_types);
    }
    for keyword in ["items", "additionalProperties"] {
        if let Some(inner) = schema.get_mut(keyword) {
            adapt_types(inner);
        }
    }
}

fn adapt_array(schema: &mut Value) {
    let items = &schema["items"];
    if has_type(items, "array") {
        // An SQL array must be rectangular, and lists of lists need not be. Without `items` the column is
        // JSON. A catalog of 0.1.0 lists "array" after a scalar type. It is left alone, to fit its `jsonb[]`
        // column.
        if has_type(items, "object") || items["type"] == "array" || items["type"][0] == "array" {
            *schema = json!({"type": schema["type"]});
        }
    } else if !has_type(items, "object") {
        // A target takes the column's type from the first choice. The second lets an array of more
        // dimensions, which any array column of Postgres may hold, pass the target's validation.
        *schema = json!({"anyOf": [
            {"type": "array", "items": items},
            {"type": "array", "items": {"type": "array"}},
            {"type": "null"},
        ]});
    }
}

/// The schemas that a connector compares with its columns. Plain text may stand for a date or a time, so it
/// gets an empty schema, which matches any type.
pub(super) fn for_connector(fields: &Map<String, Value>) -> impl Iterator<Item = (String, Value)> {
    fields.iter().map(|(name, schema)| {
        let is_text = has_type(schema, "string") && schema["format"].is_null();
        (name.clone(), if is_text { json!({}) } else { schema.clone() })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FieldType;

    fn adapted(kind: FieldType) -> Value {
        let mut schema = kind.schema(true);
        adapt_field(&mut schema);
        let mut again = schema.clone();
        adapt_field(&mut again);
        assert_eq!(again, schema);
        schema
    }

    fn array(item: FieldType) -> FieldType {
        FieldType::Array(Box::new(item))
    }

    #[test]
    fn any_json_lists_its_types_at_every_depth() {
        let any = json!({"type": ["object", "array", "string", "number", "boolean", "null"]});
        assert_eq!(adapted(FieldType::Json), any);
        assert_eq!(
            adapted(FieldType::Object(vec![("a".into(), FieldType::Json)]))["properties"]["a"],
            any
        );
    }

    #[test]
    fn an_array_of_scalars_names_one_type_of_item() {
        assert_eq!(
            *items(&adapted(array(FieldType::Integer))),
            json!({"type": ["integer", "null"]})
        );
    }

    #[test]
    fn an_array_that_may_be_ragged_is_json() {
        for item in [FieldType::Json, array(FieldType::String)] {
            assert_eq!(adapted(array(item)), json!({"type": ["array", "null"]}));
        }
    }

    #[test]
    fn a_time_with_a_zone_is_text() {
        assert_eq!(
            adapted(FieldType::TimeWithZone),
            json!({"type": ["string", "null"]})
        );
    }
}
