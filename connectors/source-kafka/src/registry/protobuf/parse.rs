//! Builds the tables that decoding needs from a Protobuf schema's descriptors.

use std::collections::HashMap;

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, Value};
use tidemark_protocol::json;

use super::decode::enum_value;
use super::{Cardinality, Declaration, Field, JsonForm, Message, Protobuf, imports};
use crate::registry::client::NamedSchema;
use crate::registry::value_writer::ValueWriter;

/// The index of each message type, by its full name.
struct MessageIndexes(HashMap<String, usize>);

impl Protobuf {
    pub(in crate::registry) fn parse(text: &str, references: &[NamedSchema]) -> Result<Self, String> {
        let mut file = imports::compile(text, references)?;
        let all: Vec<_> = file.parent_pool().all_messages().collect();
        let names = all.iter().map(|message| message.full_name().to_owned());
        let indexes = MessageIndexes(names.zip(0..).collect());
        // A file with no messages stands for the file that it imports publicly.
        let first_public_import = file.public_dependencies().next();
        if let Some(imported) = first_public_import
            && file.messages().len() == 0
        {
            file = imported;
        }
        Ok(Self {
            messages: all.iter().map(|message| indexes.message(message)).collect(),
            declarations: indexes.declarations(file.messages().collect(), text),
        })
    }
}

impl MessageIndexes {
    /// A payload's message indexes count the messages in the schema's text. The compiler adds an entry type
    /// for each map, which counts only if the text declares it too.
    fn declarations(&self, messages: Vec<MessageDescriptor>, text: &str) -> Vec<Declaration> {
        let mut declarations = Vec::new();
        for message in messages {
            if !message.is_map_entry() || text.contains(&format!("message {} ", message.name())) {
                declarations.push(Declaration {
                    message: self.0[message.full_name()],
                    nested: self.declarations(message.child_messages().collect(), text),
                });
            }
        }
        declarations
    }

    fn message(&self, message: &MessageDescriptor) -> Message {
        let form = match (message.package_name(), message.name()) {
            _ if message.is_map_entry() => JsonForm::MapEntry,
            ("google.protobuf", "Timestamp") => JsonForm::Timestamp,
            ("google.protobuf", "Duration") => JsonForm::Duration,
            ("google.protobuf", "Struct") => JsonForm::Wrapper,
            ("google.protobuf", name) if name.ends_with("Value") && name != "EnumValue" => JsonForm::Wrapper,
            ("confluent.type", "Decimal") => JsonForm::Decimal,
            _ => JsonForm::Object,
        };
        let mut fields: Vec<_> = message.fields().map(|field| self.field(&field)).collect();
        fields.sort_by_key(|field| field.number);
        Message { fields, form }
    }

    fn field(&self, field: &FieldDescriptor) -> Field {
        let mut oneof_siblings = Vec::new();
        if let Some(oneof) = field.containing_oneof() {
            oneof_siblings.extend(oneof.fields().map(|member| member.number()));
            oneof_siblings.retain(|number| *number != field.number());
        }
        let cardinality = if field.is_map() {
            Cardinality::Map
        } else if field.is_list() {
            Cardinality::Repeated
        } else {
            Cardinality::Single
        };
        Field {
            number: field.number(),
            name: field.name().into(),
            label: json::label(field.name()),
            kind: field.kind(),
            message: field
                .kind()
                .as_message()
                .map(|message| self.0[message.full_name()]),
            cardinality,
            oneof_siblings,
            default_json: default_json(field),
        }
    }
}

/// Null if the field can be unset and declares no default, and otherwise its default.
fn default_json(field: &FieldDescriptor) -> Vec<u8> {
    let declares_default =
        field.field_descriptor_proto().default_value.is_some() && field.containing_oneof().is_none();
    if field.supports_presence() && !declares_default && !field.parent_message().is_map_entry() {
        return b"null".to_vec();
    }
    let mut data = Vec::new();
    let mut out = ValueWriter::new(&mut data, &[]);
    match (field.default_value(), field.kind()) {
        (Value::List(_), _) => out.raw(b"[]"),
        (Value::Map(_), _) => out.raw(b"{}"),
        (Value::Bool(value), _) => json::boolean(out.data, value),
        (Value::I32(number), _) => json::integer(out.data, number.into()),
        (Value::U32(number), _) => json::integer(out.data, number.into()),
        (Value::I64(number), _) => json::integer(out.data, number),
        (Value::U64(number), _) => out.raw(number.to_string().as_bytes()),
        (Value::F32(number), _) => out.float(number),
        (Value::F64(number), _) => out.double(number),
        (Value::String(text), _) => json::string(out.data, &text),
        (Value::Bytes(bytes), _) => json::base64(out.data, &bytes),
        (Value::EnumNumber(number), Kind::Enum(symbols)) => enum_value(&symbols, number, &mut out),
        _ => out.raw(b"null"),
    }
    data
}
