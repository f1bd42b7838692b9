//! Finds the [`JsonType`] of a JSON Schema, with its references inlined.

use serde_json::Value;
use tidemark_protocol::{FieldType, json};

use super::client::NamedSchema;
use super::json_type::{Inliner, JsonType};

/// The schemas that a `$ref` can name. The first is the root, whose name is empty.
struct Documents<'a>(Vec<(&'a str, Value)>);

pub(super) fn json_type(text: &str, references: &[NamedSchema]) -> Result<JsonType, String> {
    let parse = |text| serde_json::from_str::<Value>(text).map_err(|error| error.to_string());
    let mut documents = Documents(vec![("", parse(text)?)]);
    for reference in references {
        documents.0.push((&reference.name, parse(&reference.text)?));
    }
    Ok(documents.resolve("#", &documents.0[0].1, &mut Inliner::default()))
}

impl Documents<'_> {
    fn resolve(&self, reference: &str, document: &Value, inliner: &mut Inliner) -> JsonType {
        let (name, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let document = if name.is_empty() {
            Some(document)
        } else {
            self.find(name)
        };
        let Some(document) = document else {
            return JsonType::Any;
        };
        let Some(schema) = document.pointer(pointer) else {
            return JsonType::Any;
        };
        let type_id = std::ptr::from_ref(schema).addr();
        inliner.inline(type_id, |inliner| self.json_type(schema, document, inliner))
    }

    /// Finds a schema by its name or `$id`, or else by the end of its name.
    fn find(&self, name: &str) -> Option<&Value> {
        let name = name.trim_start_matches("./");
        let exact = self
            .0
            .iter()
            .find(|(known, schema)| *known == name || schema["$id"] == name);
        let relative = || {
            self.0
                .iter()
                .find(|(known, _)| known.ends_with(&format!("/{name}")))
        };
        exact.or_else(relative).map(|(_, schema)| schema)
    }

    fn json_type(&self, schema: &Value, document: &Value, inliner: &mut Inliner) -> JsonType {
        // A value must meet all of these constraints, so those that allow anything can be ignored.
        let mut constraints = Vec::new();
        if let Some(reference) = schema["$ref"].as_str() {
            constraints.push(self.resolve(reference, document, inliner));
        }
        let mut type_of = |schema: &Value| self.json_type(schema, document, inliner);
        constraints.push(own_type(schema, &mut type_of));
        constraints.extend(json::items(&schema["allOf"]).map(&mut type_of));
        for choices in ["oneOf", "anyOf"].iter().filter_map(|key| schema[key].as_array()) {
            constraints.push(JsonType::union(choices.iter().map(&mut type_of)));
        }
        constraints
            .into_iter()
            .filter(|json_type| *json_type != JsonType::Any)
            .reduce(JsonType::merge)
            .unwrap_or(JsonType::Any)
    }
}

/// The type that a schema gives by itself, without `$ref`, `allOf`, `oneOf` and `anyOf`.
fn own_type(schema: &Value, type_of: &mut dyn FnMut(&Value) -> JsonType) -> JsonType {
    match (&schema["type"], schema["enum"].as_array()) {
        (Value::String(kind), _) => type_by_name(kind, schema, type_of),
        (Value::Array(kinds), _) => JsonType::union(
            kinds
                .iter()
                .filter_map(Value::as_str)
                .map(|kind| type_by_name(kind, schema, type_of)),
        ),
        (_, Some(values)) if values.iter().all(Value::is_string) => JsonType::Scalar(FieldType::String),
        _ if schema["properties"].is_object() => type_by_name("object", schema, type_of),
        _ => JsonType::Any,
    }
}

fn type_by_name(kind: &str, schema: &Value, type_of: &mut dyn FnMut(&Value) -> JsonType) -> JsonType {
    match (kind, schema["format"].as_str()) {
        ("null", _) => JsonType::Null,
        ("boolean", _) => JsonType::Scalar(FieldType::Boolean),
        ("integer", _) => JsonType::Scalar(FieldType::Integer),
        ("number", _) => JsonType::Scalar(FieldType::Number),
        ("string", Some("date")) => JsonType::Scalar(FieldType::Date),
        ("string", Some("date-time")) => JsonType::Scalar(FieldType::TimestampWithZone),
        ("string", _) => JsonType::Scalar(FieldType::String),
        ("array", _) if schema["prefixItems"].is_array() => JsonType::Array(Box::new(JsonType::Any)),
        ("array", _) => JsonType::Array(Box::new(type_of(&schema["items"]))),
        ("object", _) => {
            let properties = schema["properties"].as_object().into_iter().flatten();
            let fields: Vec<_> = properties
                .map(|(name, field)| (name.clone(), type_of(field)))
                .collect();
            if fields.is_empty() && schema["patternProperties"].is_null() {
                JsonType::map(type_of(&schema["additionalProperties"]))
            } else {
                JsonType::Object(fields, Box::new(JsonType::Any))
            }
        }
        _ => JsonType::Any,
    }
}
