//! Protobuf: a schema is compiled once, and each payload goes from its bytes to JSON with no tree between.

mod decode;
mod imports;
mod parse;
mod wire;

use prost_reflect::Kind;
use tidemark_protocol::FieldType;

use super::json_type::{Inliner, JsonType};

pub(super) struct Protobuf {
    /// Every message type, also the imported ones. Fields refer to them by index, so that types can recurse.
    messages: Vec<Message>,
    declarations: Vec<Declaration>,
}

/// A message type in the schema's own file, which a payload's message indexes can name.
struct Declaration {
    message: usize,
    nested: Vec<Declaration>,
}

struct Message {
    /// In the order of their numbers.
    fields: Vec<Field>,
    form: JsonForm,
}

/// How a message is written as JSON.
#[derive(Clone, Copy, PartialEq)]
enum JsonForm {
    Object,
    MapEntry,
    /// The value of the one field that is set, as for `Int32Value` and `Struct`.
    Wrapper,
    Timestamp,
    Duration,
    Decimal,
}

struct Field {
    number: u32,
    name: String,
    /// The name as a JSON string, and a colon.
    label: Vec<u8>,
    kind: Kind,
    /// The index of the field's type, if that is a message.
    message: Option<usize>,
    cardinality: Cardinality,
    /// The numbers of the other fields in the same `oneof`.
    oneof_siblings: Vec<u32>,
    /// The JSON for a payload that lacks the field.
    default_json: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Cardinality {
    Single,
    Repeated,
    Map,
}

impl Protobuf {
    /// Covers every declared message, since the registry does not record which of them a topic holds.
    pub(super) fn json_type(&self) -> JsonType {
        self.type_of_all(&self.declarations)
    }

    fn type_of_all(&self, declarations: &[Declaration]) -> JsonType {
        let mut merged = JsonType::Null;
        for Declaration { message, nested } in declarations {
            if self.messages[*message].form != JsonForm::MapEntry {
                let own = self.message_type(*message, &mut Inliner::default());
                merged = merged.merge(own.merge(self.type_of_all(nested)));
            }
        }
        merged
    }

    fn message_type(&self, index: usize, inliner: &mut Inliner) -> JsonType {
        let Message { fields, form } = &self.messages[index];
        inliner.inline(index, |inliner| {
            let types = fields
                .iter()
                .map(|field| (field.name.clone(), self.field_type(field, inliner)));
            match form {
                JsonForm::Object => JsonType::record(types),
                JsonForm::MapEntry => {
                    JsonType::map(JsonType::union(types.skip(1).map(|(_, json_type)| json_type)))
                }
                JsonForm::Wrapper => JsonType::union(types.map(|(_, json_type)| json_type)),
                JsonForm::Timestamp => JsonType::Scalar(FieldType::TimestampWithZone),
                JsonForm::Duration | JsonForm::Decimal => JsonType::Scalar(FieldType::Number),
            }
        })
    }

    fn field_type(&self, field: &Field, inliner: &mut Inliner) -> JsonType {
        let item = match (field.message, &field.kind) {
            (Some(index), _) => self.message_type(index, inliner),
            (_, Kind::Bool) => JsonType::Scalar(FieldType::Boolean),
            (_, Kind::Float | Kind::Double) => JsonType::Scalar(FieldType::Number),
            (_, Kind::String | Kind::Enum(_)) => JsonType::Scalar(FieldType::String),
            (_, Kind::Bytes) => JsonType::Scalar(FieldType::Binary),
            _ => JsonType::Scalar(FieldType::Integer),
        };
        if field.cardinality == Cardinality::Repeated {
            JsonType::Array(Box::new(item))
        } else {
            item
        }
    }
}
