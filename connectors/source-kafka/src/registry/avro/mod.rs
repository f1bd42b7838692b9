//! Avro: a schema is compiled once, and each payload goes straight from its bytes to JSON.

mod decode;
mod parse;

use tidemark_protocol::FieldType;

use super::json_type::{Inliner, JsonType};

pub(super) struct Avro {
    root: Type,
    /// Records, enums and fixed types. Types refer to them by index, so that a record can contain itself.
    named: Vec<Type>,
}

enum Type {
    Null,
    Boolean,
    Integer,
    Float,
    Double,
    String,
    Bytes(Length),
    Decimal {
        length: Length,
        scale: i64,
    },
    BigDecimal,
    Uuid,
    Duration,
    Date,
    Time {
        unit_nanos: i128,
    },
    Timestamp {
        unit_nanos: i128,
        utc: bool,
    },
    /// The symbols as JSON strings.
    Enum(Vec<Vec<u8>>),
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    Record(Vec<Field>),
    /// An index into [`Avro::named`].
    Named(usize),
}

#[derive(Clone, Copy)]
enum Length {
    Prefixed,
    Fixed(usize),
}

struct Field {
    name: String,
    /// The name as a JSON string, and a colon.
    label: Vec<u8>,
    kind: Type,
}

impl Avro {
    pub(super) fn json_type(&self) -> JsonType {
        self.json_type_of(&self.root, &mut Inliner::default())
    }

    fn json_type_of(&self, kind: &Type, inliner: &mut Inliner) -> JsonType {
        match kind {
            Type::Null => JsonType::Null,
            Type::Boolean => JsonType::Scalar(FieldType::Boolean),
            Type::Integer => JsonType::Scalar(FieldType::Integer),
            Type::Float | Type::Double | Type::Decimal { .. } | Type::BigDecimal => {
                JsonType::Scalar(FieldType::Number)
            }
            Type::String | Type::Uuid | Type::Duration | Type::Enum(_) => JsonType::Scalar(FieldType::String),
            Type::Bytes(_) => JsonType::Scalar(FieldType::Binary),
            Type::Date => JsonType::Scalar(FieldType::Date),
            Type::Time { .. } => JsonType::Scalar(FieldType::Time),
            Type::Timestamp { utc: true, .. } => JsonType::Scalar(FieldType::TimestampWithZone),
            Type::Timestamp { utc: false, .. } => JsonType::Scalar(FieldType::Timestamp),
            Type::Array(items) => JsonType::Array(Box::new(self.json_type_of(items, inliner))),
            Type::Map(values) => JsonType::map(self.json_type_of(values, inliner)),
            Type::Union(branches) => {
                JsonType::union(branches.iter().map(|branch| self.json_type_of(branch, inliner)))
            }
            Type::Record(fields) => JsonType::record(
                fields
                    .iter()
                    .map(|field| (field.name.clone(), self.json_type_of(&field.kind, inliner))),
            ),
            Type::Named(index) => {
                inliner.inline(*index, |inliner| self.json_type_of(&self.named[*index], inliner))
            }
        }
    }
}
