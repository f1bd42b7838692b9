//! Compiles an Avro schema.
//!
//! Only what decides the encoding is checked. Registries hold schemas with ill-typed defaults and odd names,
//! which a strict parser would refuse although their messages are valid.

use std::collections::HashMap;

use serde_json::Value;
use tidemark_protocol::json;

use super::{Avro, Field, Length, Type};
use crate::registry::client::NamedSchema;
use crate::registry::value_writer::quoted;

#[derive(Default)]
struct Parser {
    /// The index in `named` of each full name.
    indexes: HashMap<String, usize>,
    named: Vec<Type>,
}

impl Avro {
    /// Each of the references must come after those that it refers to.
    pub(in crate::registry) fn parse(text: &str, references: &[NamedSchema]) -> Result<Self, String> {
        let mut parser = Parser::default();
        let mut parse = |text: &str| {
            parser.parse(
                &serde_json::from_str(text).map_err(|error| error.to_string())?,
                "",
            )
        };
        for reference in references {
            parse(&reference.text)?;
        }
        Ok(Self {
            root: parse(text)?,
            named: parser.named,
        })
    }
}

impl Parser {
    fn parse(&mut self, schema: &Value, namespace: &str) -> Result<Type, String> {
        let kind = match schema {
            Value::String(kind) => kind,
            Value::Array(branches) => {
                let branches = branches.iter().map(|branch| self.parse(branch, namespace));
                return branches.collect::<Result<_, _>>().map(Type::Union);
            }
            _ => match schema.get("type").ok_or("a type is missing")? {
                Value::String(kind) => kind,
                inner => return self.parse(inner, namespace),
            },
        };
        let timestamp = |unit_nanos, utc| Type::Timestamp { unit_nanos, utc };
        // A logical type that is unknown or misplaced is ignored, as the specification requires.
        let logical_type = schema["logicalType"].as_str().unwrap_or_default();
        Ok(match (kind.as_str(), logical_type) {
            ("null", _) => Type::Null,
            ("boolean", _) => Type::Boolean,
            ("int", "date") => Type::Date,
            ("int", "time-millis") => Type::Time {
                unit_nanos: 1_000_000,
            },
            ("long", "time-micros") => Type::Time { unit_nanos: 1000 },
            ("long", "timestamp-millis") => timestamp(1_000_000, true),
            ("long", "timestamp-micros") => timestamp(1000, true),
            ("long", "timestamp-nanos") => timestamp(1, true),
            ("long", "local-timestamp-millis") => timestamp(1_000_000, false),
            ("long", "local-timestamp-micros") => timestamp(1000, false),
            ("long", "local-timestamp-nanos") => timestamp(1, false),
            ("int" | "long", _) => Type::Integer,
            ("float", _) => Type::Float,
            ("double", _) => Type::Double,
            ("string", _) => Type::String,
            ("bytes", _) => bytes_type(schema, Length::Prefixed),
            ("array", _) => Type::Array(Box::new(self.parse(&schema["items"], namespace)?)),
            ("map", _) => Type::Map(Box::new(self.parse(&schema["values"], namespace)?)),
            ("record" | "error" | "enum" | "fixed", _) if schema.is_object() => {
                self.define(kind, schema, namespace)?
            }
            (name, _) => {
                let index = self
                    .indexes
                    .get(&full_name(name, namespace))
                    .or(self.indexes.get(name));
                Type::Named(*index.ok_or_else(|| format!("the type {name} is not defined"))?)
            }
        })
    }

    /// Adds a named type.
    fn define(&mut self, kind: &str, schema: &Value, namespace: &str) -> Result<Type, String> {
        let name = full_name(
            as_name(&schema["name"])?,
            schema["namespace"].as_str().unwrap_or(namespace),
        );
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let list = |key| {
            schema[key]
                .as_array()
                .ok_or_else(|| format!("{name} has no {key}"))
        };
        let index = self.named.len();
        self.indexes.insert(name.clone(), index);
        // A placeholder, so that a record's fields can refer to the record.
        self.named.push(Type::Null);
        self.named[index] = match kind {
            "fixed" => {
                let size = schema["size"]
                    .as_u64()
                    .ok_or_else(|| format!("{name} has no size"))?;
                bytes_type(schema, Length::Fixed(size as usize))
            }
            "enum" => {
                let symbols = list("symbols")?.iter().map(|symbol| as_name(symbol).map(quoted));
                Type::Enum(symbols.collect::<Result<_, _>>()?)
            }
            _ => {
                let fields = list("fields")?.iter().map(|field| self.field(field, namespace));
                Type::Record(fields.collect::<Result<_, _>>()?)
            }
        };
        Ok(Type::Named(index))
    }

    fn field(&mut self, field: &Value, namespace: &str) -> Result<Field, String> {
        let name = as_name(&field["name"])?;
        Ok(Field {
            name: name.into(),
            label: json::label(name),
            kind: self.parse(&field["type"], namespace)?,
        })
    }
}

fn bytes_type(schema: &Value, length: Length) -> Type {
    let scale = schema.get("scale").map_or(Some(0), Value::as_i64);
    match (schema["logicalType"].as_str(), length, scale) {
        (Some("decimal"), _, Some(scale)) => Type::Decimal { length, scale },
        (Some("big-decimal"), Length::Prefixed, _) => Type::BigDecimal,
        (Some("uuid"), Length::Fixed(16), _) => Type::Uuid,
        (Some("duration"), Length::Fixed(12), _) => Type::Duration,
        _ => Type::Bytes(length),
    }
}

fn as_name(name: &Value) -> Result<&str, String> {
    name.as_str().ok_or_else(|| "a name is missing".into())
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').into()
    } else {
        format!("{namespace}.{name}")
    }
}
