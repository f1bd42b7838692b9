//! Avro: a schema is compiled once, and each payload goes straight from its bytes to JSON.

mod decode;
mod parse;

use tidemark_protocol::FieldType;

use super::shape::{Expansion, Shape};

pub(super) struct Avro {
    root: Type,
    /// Records, enums and fixed types. They are referred to by position, so that a record can hold itself.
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
    Decimal(Length, i64),
    BigDecimal,
    Uuid,
    Duration,
    Date,
    /// With the nanoseconds in its unit.
    Time(i128),
    Timestamp {
        nanos: i128,
        utc: bool,
    },
    /// The symbols as JSON strings.
    Enum(Vec<Vec<u8>>),
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    Record(Vec<Field>),
    Named(usize),
}

#[derive(Clone, Copy)]
enum Length {
    Prefixed,
    Fixed(u64),
}

struct Field {
    name: String,
    /// The name as a JSON string.
    key: Vec<u8>,
    kind: Type,
}

impl Avro {
    pub(super) fn shape(&self) -> Shape {
        self.shape_of(&self.root, &mut Expansion::default())
    }

    fn shape_of(&self, kind: &Type, expansion: &mut Expansion) -> Shape {
        let mut inner = |kind| self.shape_of(kind, expansion);
        Shape::Scalar(match kind {
            Type::Boolean => FieldType::Boolean,
            Type::Integer => FieldType::Integer,
            Type::Float | Type::Double | Type::Decimal(..) | Type::BigDecimal => FieldType::Number,
            Type::String | Type::Uuid | Type::Duration | Type::Enum(_) => FieldType::String,
            Type::Bytes(_) => FieldType::Binary,
            Type::Date => FieldType::Date,
            Type::Time(_) => FieldType::Time,
            Type::Timestamp { utc: true, .. } => FieldType::TimestampWithZone,
            Type::Timestamp { utc: false, .. } => FieldType::Timestamp,
            Type::Null => return Shape::Null,
            Type::Array(items) => return Shape::Array(Box::new(inner(items))),
            Type::Map(values) => return Shape::map(inner(values)),
            Type::Union(branches) => return Shape::union(branches.iter().map(inner)),
            Type::Record(fields) => {
                return Shape::record(
                    fields
                        .iter()
                        .map(|field| (field.name.clone(), inner(&field.kind))),
                );
            }
            Type::Named(index) => {
                return expansion.named(*index, |inner| self.shape_of(&self.named[*index], inner));
            }
        })
    }
}
