//! Works out once, from a schema's descriptors, all that decoding needs.

use std::collections::HashMap;

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, Value};
use tidemark_protocol::json;

use super::decode::symbol;
use super::{Count, Declared, Field, Form, Message, Protobuf, imports};
use crate::registry::client::Document;
use crate::registry::output::{Output, quoted};

/// The position of each message, by its full name.
struct Positions(HashMap<String, usize>);

impl Protobuf {
    pub(in crate::registry) fn parse(text: &str, references: &[Document]) -> Result<Self, String> {
        let file = imports::compile(text, references)?;
        let all: Vec<_> = file.parent_pool().all_messages().collect();
        let positions = Positions(
            all.iter()
                .map(|message| message.full_name().into())
                .zip(0..)
                .collect(),
        );
        // A file with no messages stands for the one that it imports publicly.
        let imported = file
            .public_dependencies()
            .next()
            .filter(|_| file.messages().len() == 0);
        Ok(Self {
            messages: all.iter().map(|message| positions.message(message)).collect(),
            declared: positions.declared(imported.as_ref().unwrap_or(&file).messages().collect(), text),
        })
    }
}

impl Positions {
    /// Indexes count the messages in the text, which has a map's entry only if it is spelled out.
    fn declared(&self, messages: Vec<MessageDescriptor>, text: &str) -> Vec<Declared> {
        let written = messages.iter().filter(|message| {
            !message.is_map_entry() || text.contains(&format!("message {} ", message.name()))
        });
        let declare = |message: &MessageDescriptor| Declared {
            message: self.0[message.full_name()],
            nested: self.declared(message.child_messages().collect(), text),
        };
        written.map(declare).collect()
    }

    fn message(&self, message: &MessageDescriptor) -> Message {
        let form = match (message.package_name(), message.name()) {
            _ if message.is_map_entry() => Form::MapEntry,
            ("google.protobuf", "Timestamp") => Form::Timestamp,
            ("google.protobuf", "Duration") => Form::Duration,
            ("google.protobuf", "Struct") => Form::Wrapper,
            ("google.protobuf", name) if name.ends_with("Value") && name != "EnumValue" => Form::Wrapper,
            ("confluent.type", "Decimal") => Form::Decimal,
            _ => Form::Object,
        };
        let mut fields: Vec<_> = message.fields().map(|field| self.field(&field)).collect();
        fields.sort_by_key(|field| field.number);
        Message { fields, form }
    }

    fn field(&self, field: &FieldDescriptor) -> Field {
        let (number, kind) = (field.number(), field.kind());
        let oneof = field.containing_oneof();
        let members = oneof
            .iter()
            .flat_map(|oneof| oneof.fields())
            .map(|member| member.number());
        Field {
            number,
            name: field.name().into(),
            key: quoted(field.name()),
            message: kind.as_message().map(|message| self.0[message.full_name()]),
            kind,
            count: match (field.is_map(), field.is_list()) {
                (true, _) => Count::Map,
                (_, true) => Count::List,
                _ => Count::One,
            },
            rivals: members.filter(|member| *member != number).collect(),
            absent: absent(field),
        }
    }
}

/// Null if the field can be unset and declares no default, and otherwise its default.
fn absent(field: &FieldDescriptor) -> Vec<u8> {
    let declared =
        field.field_descriptor_proto().default_value.is_some() && field.containing_oneof().is_none();
    let unset = field.supports_presence() && !declared && !field.parent_message().is_map_entry();
    let mut data = Vec::new();
    let mut out = Output::new(&mut data, &[]);
    match (field.default_value(), field.kind()) {
        _ if unset => out.raw(b"null"),
        (Value::List(_), _) => out.raw(b"[]"),
        (Value::Map(_), _) => out.raw(b"{}"),
        (Value::Bool(value), _) => out.boolean(value),
        (Value::I32(number), _) => json::integer(out.data, number.into()),
        (Value::U32(number), _) => json::integer(out.data, number.into()),
        (Value::I64(number), _) => json::integer(out.data, number),
        (Value::U64(number), _) => out.raw(number.to_string().as_bytes()),
        (Value::F32(number), _) => out.float(number),
        (Value::F64(number), _) => out.float(number),
        (Value::String(text), _) => json::string(out.data, &text),
        (Value::Bytes(bytes), _) => json::base64(out.data, &bytes),
        (Value::EnumNumber(number), Kind::Enum(symbols)) => symbol(&symbols, number, &mut out),
        _ => out.raw(b"null"),
    }
    data
}
