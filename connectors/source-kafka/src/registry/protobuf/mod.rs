//! Protobuf: a schema is compiled once, and each payload goes from its bytes to JSON with no tree between.

mod decode;
mod imports;
mod plan;
mod scan;

use prost_reflect::Kind;
use tidemark_protocol::FieldType;

use super::shape::{Expansion, Shape};

pub(super) struct Protobuf {
    /// They are referred to by position, so that a message can hold itself.
    messages: Vec<Message>,
    declared: Vec<Declared>,
}

/// A message of the schema's own file, which a payload's indexes can name.
struct Declared {
    message: usize,
    nested: Vec<Declared>,
}

struct Message {
    /// In the order of their numbers.
    fields: Vec<Field>,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Object,
    MapEntry,
    /// Stands for the one field that is set.
    Wrapper,
    Timestamp,
    Duration,
    Decimal,
}

struct Field {
    number: u32,
    name: String,
    /// The name as a JSON string.
    key: Vec<u8>,
    kind: Kind,
    /// The position of its type, if that is a message.
    message: Option<usize>,
    count: Count,
    /// The numbers of the other fields of its `oneof`.
    rivals: Vec<u32>,
    /// The JSON for a payload that lacks the field.
    absent: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Count {
    One,
    List,
    Map,
}

impl Protobuf {
    /// Covers every declared message, since the registry does not record which of them a topic holds.
    pub(super) fn shape(&self) -> Shape {
        self.shape_of_all(&self.declared)
    }

    fn shape_of_all(&self, declared: &[Declared]) -> Shape {
        let whole = declared
            .iter()
            .filter(|one| self.messages[one.message].form != Form::MapEntry);
        Shape::union(whole.map(|one| {
            self.message_shape(one.message, &mut Expansion::default())
                .or(self.shape_of_all(&one.nested))
        }))
    }

    fn message_shape(&self, index: usize, expansion: &mut Expansion) -> Shape {
        let Message { fields, form } = &self.messages[index];
        expansion.named(index, |expansion| {
            let shapes = fields
                .iter()
                .map(|field| (field.name.clone(), self.field_shape(field, expansion)));
            match form {
                Form::Object => Shape::record(shapes),
                Form::MapEntry => Shape::map(Shape::union(shapes.skip(1).map(|(_, shape)| shape))),
                Form::Wrapper => Shape::union(shapes.map(|(_, shape)| shape)),
                Form::Timestamp => Shape::Scalar(FieldType::TimestampWithZone),
                Form::Duration | Form::Decimal => Shape::Scalar(FieldType::Number),
            }
        })
    }

    fn field_shape(&self, field: &Field, expansion: &mut Expansion) -> Shape {
        let one = match (field.message, &field.kind) {
            (Some(index), _) => self.message_shape(index, expansion),
            (_, Kind::Bool) => Shape::Scalar(FieldType::Boolean),
            (_, Kind::Float | Kind::Double) => Shape::Scalar(FieldType::Number),
            (_, Kind::String | Kind::Enum(_)) => Shape::Scalar(FieldType::String),
            (_, Kind::Bytes) => Shape::Scalar(FieldType::Binary),
            _ => Shape::Scalar(FieldType::Integer),
        };
        if field.count == Count::List {
            Shape::Array(Box::new(one))
        } else {
            one
        }
    }
}
