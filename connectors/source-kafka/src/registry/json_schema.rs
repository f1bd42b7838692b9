//! Finds the shape of a JSON Schema, with its references written out.

use serde_json::Value;
use tidemark_protocol::FieldType;

use super::client::Document;
use super::shape::{Expansion, Shape};

/// The schemas that can be referred to, by name.
struct Documents<'a>(Vec<(&'a str, Value)>);

pub(super) fn shape(text: &str, references: &[Document]) -> Result<Shape, String> {
    let parse = |text| serde_json::from_str::<Value>(text).map_err(|error| error.to_string());
    let mut documents = Documents(vec![("", parse(text)?)]);
    for reference in references {
        documents.0.push((&reference.name, parse(&reference.text)?));
    }
    Ok(documents.follow("#", &documents.0[0].1, &mut Expansion::default()))
}

impl Documents<'_> {
    fn follow(&self, reference: &str, document: &Value, expansion: &mut Expansion) -> Shape {
        let (name, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let document = if name.is_empty() {
            Some(document)
        } else {
            self.find(name)
        };
        match document.and_then(|document| Some((document, document.pointer(pointer)?))) {
            Some((document, schema)) => expansion.named(std::ptr::from_ref(schema).addr(), |inner| {
                self.shape(schema, document, inner)
            }),
            None => Shape::Any,
        }
    }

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

    fn shape(&self, schema: &Value, document: &Value, expansion: &mut Expansion) -> Shape {
        // A value must meet all of these, so any that says something describes it.
        let mut demands = Vec::new();
        if let Some(reference) = schema["$ref"].as_str() {
            demands.push(self.follow(reference, document, expansion));
        }
        let mut inner = |schema: &Value| self.shape(schema, document, expansion);
        demands.push(own_shape(schema, &mut inner));
        demands.extend(schema["allOf"].as_array().into_iter().flatten().map(&mut inner));
        for choices in ["oneOf", "anyOf"].iter().filter_map(|key| schema[key].as_array()) {
            demands.push(Shape::union(choices.iter().map(&mut inner)));
        }
        demands
            .into_iter()
            .filter(|shape| *shape != Shape::Any)
            .reduce(Shape::or)
            .unwrap_or(Shape::Any)
    }
}

fn own_shape(schema: &Value, inner: &mut dyn FnMut(&Value) -> Shape) -> Shape {
    match (&schema["type"], schema["enum"].as_array()) {
        (Value::String(kind), _) => typed(kind, schema, inner),
        (Value::Array(kinds), _) => Shape::union(
            kinds
                .iter()
                .filter_map(Value::as_str)
                .map(|kind| typed(kind, schema, inner)),
        ),
        (_, Some(values)) if values.iter().all(Value::is_string) => Shape::Scalar(FieldType::String),
        _ if schema["properties"].is_object() => typed("object", schema, inner),
        _ => Shape::Any,
    }
}

fn typed(kind: &str, schema: &Value, inner: &mut dyn FnMut(&Value) -> Shape) -> Shape {
    match (kind, schema["format"].as_str()) {
        ("null", _) => Shape::Null,
        ("boolean", _) => Shape::Scalar(FieldType::Boolean),
        ("integer", _) => Shape::Scalar(FieldType::Integer),
        ("number", _) => Shape::Scalar(FieldType::Number),
        ("string", Some("date")) => Shape::Scalar(FieldType::Date),
        ("string", Some("date-time")) => Shape::Scalar(FieldType::TimestampWithZone),
        ("string", _) => Shape::Scalar(FieldType::String),
        ("array", _) if schema["prefixItems"].is_array() => Shape::Array(Box::new(Shape::Any)),
        ("array", _) => Shape::Array(Box::new(inner(&schema["items"]))),
        ("object", _) => {
            let properties = schema["properties"].as_object().into_iter().flatten();
            let fields: Vec<_> = properties
                .map(|(name, field)| (name.clone(), inner(field)))
                .collect();
            if fields.is_empty() && schema["patternProperties"].is_null() {
                Shape::map(inner(&schema["additionalProperties"]))
            } else {
                Shape::Object(fields, Box::new(Shape::Any))
            }
        }
        _ => Shape::Any,
    }
}
