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

    /// The type that a JSON Schema describes: the inverse of [`schema`](Self::schema), except that a
    /// `Duration` comes back as `String`. It also reads other sources' schemas, and falls back to `Json` when
    /// no other type is sure to hold the values.
    pub fn from_schema(schema: &Value) -> Self {
        let airbyte_type = schema["airbyte_type"].as_str().unwrap_or_default();
        if let Some(choices) = schema["oneOf"].as_array().or(schema["anyOf"].as_array()) {
            let choices: Vec<_> = choices.iter().filter(|choice| choice["type"] != "null").collect();
            return match choices[..] {
                [only] => Self::from_schema(only),
                _ => Self::Json,
            };
        }
        let mut kinds: Vec<_> = match &schema["type"] {
            Value::Array(kinds) => kinds.iter().filter_map(Value::as_str).collect(),
            kind => kind.as_str().into_iter().collect(),
        };
        kinds.retain(|kind| *kind != "null");
        match kinds[..] {
            ["boolean"] => Self::Boolean,
            ["integer"] => Self::Integer,
            ["number"] if airbyte_type == "integer" => Self::Integer,
            ["number"] | ["integer", "number"] | ["number", "integer"] => Self::Number,
            // Airbyte takes a time as having a zone unless `airbyte_type` says otherwise.
            ["string"] => match (schema["format"].as_str(), airbyte_type) {
                (Some("date"), _) => Self::Date,
                (Some("time"), "time_without_timezone") => Self::Time,
                (Some("time"), _) => Self::TimeWithZone,
                (Some("date-time"), "timestamp_without_timezone") => Self::Timestamp,
                (Some("date-time"), _) => Self::TimestampWithZone,
                _ if schema["contentEncoding"] == "base64" => Self::Binary,
                _ => Self::String,
            },
            ["array"] => Self::Array(Box::new(Self::from_schema(&schema["items"]))),
            ["object"] => match schema["properties"].as_object() {
                Some(fields) if !fields.is_empty() && schema["additionalProperties"] != true => Self::Object(
                    fields
                        .iter()
                        .map(|(name, field)| (name.clone(), Self::from_schema(field)))
                        .collect(),
                ),
                _ => Self::Json,
            },
            _ => Self::Json,
        }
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
/// It has no `type`: from a list of types, Airbyte's BigQuery destination picks `array` and turns every other
/// value into NULL. It needs `airbyte_type`: the platform takes a field with no key named like "type" as the
/// parent of every field whose name starts the same, and would report `key_id` as removed next to `key`.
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
    fn a_type_is_read_back_from_its_schema() {
        use FieldType::*;
        let object = Object(vec![("b".into(), Array(Box::new(Date))), ("a".into(), Json)]);
        for field in [
            Boolean,
            Integer,
            Number,
            String,
            Binary,
            Date,
            Time,
            TimeWithZone,
            Timestamp,
            TimestampWithZone,
            Json,
            object,
        ] {
            for nullable in [false, true] {
                assert_eq!(FieldType::from_schema(&field.schema(nullable)), field);
            }
        }
    }

    #[test]
    fn a_foreign_schema_gets_a_type_that_holds_its_values() {
        use FieldType::*;
        for (schema, field) in [
            (json!({"type": ["null", "integer"]}), Integer),
            (json!({"type": ["integer", "number"]}), Number),
            (
                json!({"type": "string", "format": "date-time"}),
                TimestampWithZone,
            ),
            (json!({"type": "string", "format": "email"}), String),
            (json!({"anyOf": [{"type": "null"}, {"type": "boolean"}]}), Boolean),
            (json!({"type": "array"}), Array(Box::new(Json))),
            (json!({"type": ["string", "integer"]}), Json),
            (json!({"type": "object"}), Json),
            (json!({"$ref": "#/definitions/user"}), Json),
            (json!(true), Json),
        ] {
            assert_eq!(FieldType::from_schema(&schema), field, "{schema}");
        }
    }

    #[test]
    fn a_field_that_was_json_has_changed_its_type() {
        assert!(!FieldType::String.matches(&FieldType::Json.schema(true)));
        assert!(FieldType::String.matches(&json!({})));
    }
}
