//! The JSON type of the values that an Avro, Protobuf or JSON schema describes, for `discover`.

use serde_json::{Map, Value, json};
use tidemark_protocol::FieldType;

use crate::payload::any_schema;

const MAX_DEPTH: usize = 32;
const MAX_INLINED: usize = 5000;

/// Every type allows null, since a field of one version may be missing from another.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum JsonType {
    Null,
    Any,
    Scalar(FieldType),
    Array(Box<JsonType>),
    /// The named fields, and the type of any other field.
    Object(Vec<(String, JsonType)>, Box<JsonType>),
}

impl JsonType {
    pub(super) fn record(fields: impl IntoIterator<Item = (String, Self)>) -> Self {
        Self::Object(fields.into_iter().collect(), Box::new(Self::Null))
    }

    pub(super) fn map(values: Self) -> Self {
        Self::Object(Vec::new(), Box::new(values))
    }

    pub(super) fn union(types: impl IntoIterator<Item = Self>) -> Self {
        types.into_iter().fold(Self::Null, Self::merge)
    }

    /// The narrowest type that fits both. It is never a `oneOf`, which destinations handle badly.
    pub(super) fn merge(self, other: Self) -> Self {
        match (self, other) {
            (Self::Null, json_type) | (json_type, Self::Null) => json_type,
            (Self::Scalar(one), Self::Scalar(other)) if one == other => Self::Scalar(one),
            (Self::Scalar(one), Self::Scalar(other)) if widen(&one) == widen(&other) => {
                Self::Scalar(widen(&one))
            }
            (Self::Array(one), Self::Array(other)) => Self::Array(Box::new(one.merge(*other))),
            (Self::Object(mut fields, rest), Self::Object(more, other_rest)) => {
                for (name, json_type) in more {
                    match fields.iter_mut().find(|(known, _)| *known == name) {
                        Some((_, known)) => *known = std::mem::replace(known, Self::Null).merge(json_type),
                        None => fields.push((name, json_type)),
                    }
                }
                let rest = rest.merge(*other_rest);
                // A map's key may equal a field's name, so each field must also fit the map's values. An
                // object that merely allows unknown fields widens no field.
                if rest != Self::Any {
                    for (_, field) in &mut fields {
                        *field = std::mem::replace(field, Self::Null).merge(rest.clone());
                    }
                }
                Self::Object(fields, Box::new(rest))
            }
            _ => Self::Any,
        }
    }

    pub(super) fn schema(&self) -> Value {
        match self {
            Self::Null | Self::Any => any_schema(),
            Self::Scalar(kind) => kind.schema(true),
            Self::Array(items) => json!({"type": ["array", "null"], "items": items.schema()}),
            Self::Object(fields, rest) => {
                let mut schema = json!({"type": ["object", "null"]});
                // Destinations keep an object without properties whole, as JSON.
                if !fields.is_empty() {
                    let properties = fields
                        .iter()
                        .map(|(name, json_type)| (name.clone(), json_type.schema()));
                    schema["properties"] = properties.collect::<Map<_, _>>().into();
                }
                schema["additionalProperties"] = match **rest {
                    Self::Null | Self::Any => true.into(),
                    _ => rest.schema(),
                };
                schema
            }
        }
    }
}

fn widen(kind: &FieldType) -> FieldType {
    match kind {
        FieldType::Boolean => FieldType::Boolean,
        FieldType::Integer | FieldType::Number => FieldType::Number,
        _ => FieldType::String,
    }
}

/// Replaces references to named types with their definitions. A type that contains itself, or a schema that
/// would grow without bound, becomes [`JsonType::Any`] at that point.
#[derive(Default)]
pub(super) struct Inliner {
    /// The ids of the types that are being inlined, outermost first.
    stack: Vec<usize>,
    inlined: usize,
}

impl Inliner {
    pub(super) fn inline(&mut self, type_id: usize, define: impl FnOnce(&mut Self) -> JsonType) -> JsonType {
        if self.stack.contains(&type_id) || self.stack.len() == MAX_DEPTH || self.inlined == MAX_INLINED {
            return JsonType::Any;
        }
        self.inlined += 1;
        self.stack.push(type_id);
        let definition = define(self);
        self.stack.pop();
        definition
    }
}
