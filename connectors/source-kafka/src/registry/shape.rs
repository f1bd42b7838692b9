//! What the values of a schema look like as JSON, whatever its format.

use serde_json::{Map, Value, json};
use tidemark_protocol::FieldType;

use crate::payload::any_schema;

const DEEPEST: usize = 32;
const MOST_EXPANSIONS: usize = 5000;

/// Every shape allows null, since a field of one version may be missing from another.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Shape {
    Null,
    Any,
    Scalar(FieldType),
    Array(Box<Shape>),
    /// The named fields, and the shape of any others.
    Object(Vec<(String, Shape)>, Box<Shape>),
}

impl Shape {
    pub(super) fn record(fields: impl IntoIterator<Item = (String, Self)>) -> Self {
        Self::Object(fields.into_iter().collect(), Box::new(Self::Null))
    }

    pub(super) fn map(values: Self) -> Self {
        Self::Object(Vec::new(), Box::new(values))
    }

    pub(super) fn union(shapes: impl IntoIterator<Item = Self>) -> Self {
        shapes.into_iter().fold(Self::Null, Self::or)
    }

    /// The narrowest shape that fits the values of both. Destinations handle `oneOf` badly, so there is none.
    pub(super) fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Null, shape) | (shape, Self::Null) => shape,
            (Self::Scalar(one), Self::Scalar(other)) if one == other => Self::Scalar(one),
            (Self::Scalar(one), Self::Scalar(other)) => match (widest(&one), widest(&other)) {
                (one, other) if one == other => Self::Scalar(one),
                _ => Self::Any,
            },
            (Self::Array(one), Self::Array(other)) => Self::Array(Box::new(one.or(*other))),
            (Self::Object(mut fields, rest), Self::Object(more, other_rest)) => {
                for (name, shape) in more {
                    match fields.iter_mut().find(|(known, _)| *known == name) {
                        Some((_, known)) => *known = std::mem::replace(known, Self::Null).or(shape),
                        None => fields.push((name, shape)),
                    }
                }
                let rest = rest.or(*other_rest);
                // A map's keys may have the names of fields. An object that is merely open widens none.
                if rest != Self::Any {
                    fields = fields
                        .into_iter()
                        .map(|(name, shape)| (name, shape.or(rest.clone())))
                        .collect();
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
                    let properties = fields.iter().map(|(name, shape)| (name.clone(), shape.schema()));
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

fn widest(kind: &FieldType) -> FieldType {
    match kind {
        FieldType::Boolean => FieldType::Boolean,
        FieldType::Integer | FieldType::Number => FieldType::Number,
        _ => FieldType::String,
    }
}

/// Writes named types out in place, and gives up on one that holds itself or multiplies without end.
#[derive(Default)]
pub(super) struct Expansion {
    open: Vec<usize>,
    count: usize,
}

impl Expansion {
    pub(super) fn named(&mut self, identity: usize, expand: impl FnOnce(&mut Self) -> Shape) -> Shape {
        if self.open.contains(&identity) || self.open.len() == DEEPEST || self.count == MOST_EXPANSIONS {
            return Shape::Any;
        }
        self.count += 1;
        self.open.push(identity);
        let shape = expand(self);
        self.open.pop();
        shape
    }
}
