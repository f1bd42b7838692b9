//! The JSON Schemas of record fields.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The `airbyte_type` of a field that holds any JSON value.
const ANY_JSON: &str = "json";

/// The kinds of value that Airbyte's destinations know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FieldType {
    /// `true` or `false`.
    Boolean,
    /// A whole number of any size.
    Integer,
    /// Any number.
    Number,
    /// Text.
    String,
    /// Bytes, as base64.
    Binary,
    /// `2024-03-05`.
    Date,
    /// `10:20:30.000000`.
    Time,
    /// `10:20:30.000000+02:00`.
    TimeWithZone,
    /// `-838:59:59.000000`. It is published as text, since a destination's time holds only a time of day.
    Duration,
    /// `2024-03-05T10:20:30.000000`.
    Timestamp,
    /// `2024-03-05T10:20:30.000000Z`.
    TimestampWithZone,
    /// A list whose items may be null.
    Array(Box<FieldType>),
    /// Named fields, each of which may be null.
    Object(Vec<(String, FieldType)>),
    /// Any JSON value.
    Json,
}

impl FieldType {
    /// The JSON Schema of a field of this type.
    pub fn schema(&self, nullable: bool) -> Value {
        let temporal = |format: &str, kind: &str| ("string", json!({"format": format, "airbyte_type": kind}));
        let (kind, mut schema) = match self {
            Self::Boolean => ("boolean", json!({})),
            Self::Integer => ("number", json!({"airbyte_type": "integer"})),
            Self::Number => ("number", json!({})),
            Self::String | Self::Duration => ("string", json!({})),
            Self::Binary => ("string", json!({"contentEncoding": "base64"})),
            Self::Date => ("string", json!({"format": "date"})),
            Self::Time => temporal("time", "time_without_timezone"),
            Self::TimeWithZone => temporal("time", "time_with_timezone"),
            Self::Timestamp => temporal("date-time", "timestamp_without_timezone"),
            Self::TimestampWithZone => temporal("date-time", "timestamp_with_timezone"),
            Self::Array(item) => ("array", json!({"items": item.schema(true)})),
            Self::Object(fields) => {
                let fields = fields
                    .iter()
                    .map(|(name, field)| (name.clone(), field.schema(true)));
                ("object", json!({"properties": Value::Object(fields.collect())}))
            }
            Self::Json => return any_json(),
        };
        schema["type"] = if nullable {
            json!([kind, "null"])
        } else {
            json!(kind)
        };
        schema
    }

    /// Whether a field's schema in a catalog, ours or Airbyte's, still describes this type.
    pub fn matches(&self, schema: &Value) -> bool {
        fn kind(schema: &Value) -> Option<&Value> {
            match schema.get("type")? {
                Value::Array(kinds) => kinds.iter().find(|kind| *kind != "null"),
                kind => Some(kind),
            }
        }
        let own = self.schema(false);
        match (self, kind(schema)) {
            (Self::Json, _) => true,
            (_, None) => schema["airbyte_type"] != ANY_JSON,
            (Self::Integer, Some(kind)) if kind == "integer" => true,
            (Self::Array(item), Some(kind)) => kind == "array" && item.matches(&schema["items"]),
            (_, Some(kind)) => {
                // A Singer tap's schema has no `airbyte_type`.
                let note = schema.get("airbyte_type").unwrap_or(&own["airbyte_type"]);
                *kind == own["type"] && schema["format"] == own["format"] && *note == own["airbyte_type"]
            }
        }
    }
}

/// The schema of any JSON value.
///
/// It has no `type`: from a list of types, Airbyte's BigQuery destination picks `array` and turns every other value
/// into NULL. It needs `airbyte_type`: the platform takes a field with no key named like "type" as the parent of every
/// field whose name starts the same, and would report `key_id` as removed next to `key`.
fn any_json() -> Value {
    let kinds = ["object", "array", "string", "number", "boolean", "null"];
    json!({"oneOf": kinds.map(|kind| json!({"type": kind})), "airbyte_type": ANY_JSON})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_json_field_matches_the_list_of_types_in_an_older_catalog() {
        let listed = json!({"type": ["object", "array", "string", "number", "boolean", "null"]});
        assert!(FieldType::Json.matches(&listed));
        assert!(FieldType::Json.matches(&FieldType::Json.schema(true)));
    }

    #[test]
    fn a_field_that_was_json_has_changed_its_type() {
        assert!(!FieldType::String.matches(&FieldType::Json.schema(true)));
        assert!(FieldType::String.matches(&json!({})));
    }
}
