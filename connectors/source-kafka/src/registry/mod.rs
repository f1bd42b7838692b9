//! Decodes keys and values through a Confluent-compatible schema registry.
//!
//! A payload is a zero byte, the id of its writer's schema in four bytes, and a body in that schema's format.
//! `on_bad_message` can drop a payload, so one counts as bad only after the registry has given a valid answer
//! about its schema. Any failure of the registry fails the stream.

mod avro;
mod client;
mod config;
mod decode_error;
mod json_schema;
mod json_type;
mod protobuf;
mod subjects;
mod value_writer;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use avro::Avro;
use client::{RegisteredSchema, RegistryClient};
pub(crate) use config::RegistryConfig;
use config::Strategy;
use json_type::JsonType;
use protobuf::Protobuf;
use serde_json::Value;
use subjects::Subjects;
use tidemark_protocol::{Error, Record, Result};
use value_writer::ValueWriter;

use crate::payload::{self, MessagePart, PayloadError};

/// Corrupt payloads can name any number of ids, so unknown ids are no longer cached past this many entries.
const MAX_CACHED_IDS: usize = 100_000;

/// Every method but `new` may block on a request, and so must be called outside async code.
pub(crate) struct Registry {
    client: RegistryClient,
    strategy: Strategy,
}

/// Decodes the keys or the values of one topic. Its methods may block too.
pub(crate) struct RegistryDecoder {
    registry: Arc<Registry>,
    subjects: Subjects,
    /// A cache, with `None` for an id that the registry lacks. Topics do not share it, because the same id is
    /// another schema in another context.
    by_id: RefCell<HashMap<i32, Option<Rc<Schema>>>>,
}

enum Schema {
    Avro(Avro),
    Protobuf(Protobuf),
    Json(JsonType),
}

impl Registry {
    pub(crate) fn new(config: &RegistryConfig) -> Result<Self> {
        Ok(Self {
            client: RegistryClient::new(config)?,
            strategy: config.deserialization_strategy,
        })
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.client.subjects()?;
        Ok(())
    }

    pub(crate) fn has_key_schema(&self, topic: &str) -> Result<bool> {
        for subject in self.subjects(topic, MessagePart::Key)?.names {
            if !self.client.versions(&subject)?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn subjects(&self, topic: &str, part: MessagePart) -> Result<Subjects> {
        Subjects::of(topic, part, self.strategy, self.client.subjects()?)
    }

    /// The outer error is a failure of the registry. The inner one says why the schema cannot be parsed.
    fn compile(&self, registered: &RegisteredSchema) -> Result<Result<Schema, String>> {
        let text = &registered.schema;
        let references = self.client.references(registered)?;
        Ok(match registered.format.as_deref().unwrap_or("AVRO") {
            "AVRO" => Avro::parse(text, &references).map(Schema::Avro),
            "PROTOBUF" => Protobuf::parse(text, &references).map(Schema::Protobuf),
            "JSON" => json_schema::json_type(text, &references).map(Schema::Json),
            other => Err(format!("its format, {other}, is unknown")),
        })
    }
}

impl RegistryDecoder {
    pub(crate) fn new(registry: Arc<Registry>, topic: &str, part: MessagePart) -> Result<Self> {
        Ok(Self {
            subjects: registry.subjects(topic, part)?,
            registry,
            by_id: RefCell::default(),
        })
    }

    /// A JSON Schema that fits every version of the topic's subjects, or `None` if there is no version.
    pub(crate) fn json_schema(&self) -> Result<Option<Value>> {
        let client = &self.registry.client;
        let mut types = Vec::new();
        for subject in &self.subjects.names {
            for version in client.versions(subject)? {
                let Some(registered) = client.version(subject, version)? else {
                    continue;
                };
                types.push(match self.registry.compile(&registered)? {
                    Ok(Schema::Avro(avro)) => avro.json_type(),
                    Ok(Schema::Protobuf(protobuf)) => protobuf.json_type(),
                    Ok(Schema::Json(json_type)) => json_type,
                    // An error would fail `discover` for every topic, though the version may be unused.
                    Err(reason) => {
                        log::warn!(
                            "Version {version} of the subject {subject} cannot be parsed ({reason}). The \
                             field that it describes is left untyped."
                        );
                        JsonType::Any
                    }
                });
            }
        }
        Ok(types
            .into_iter()
            .reduce(JsonType::merge)
            .map(|json_type| json_type.schema()))
    }

    /// Appends one JSON value to the record. After an error, the caller must remove what was appended.
    pub(crate) fn decode(
        &self,
        payload: &[u8],
        field: &str,
        record: &mut Record<'_>,
    ) -> Result<(), PayloadError> {
        let Some((&[0, id @ ..], body)) = payload.split_first_chunk::<5>() else {
            return Err(PayloadError::BadMessage("it lacks the registry's header".into()));
        };
        let id = i32::from_be_bytes(id);
        let Some(schema) = self.schema(id).map_err(PayloadError::Registry)? else {
            return Err(PayloadError::BadMessage(format!(
                "it names schema {id}, which the registry does not have"
            )));
        };
        let start = record.data.len();
        let mut out = ValueWriter::new(record.data, body);
        let outcome = match &*schema {
            Schema::Avro(avro) => avro.decode(body, &mut out),
            Schema::Protobuf(protobuf) => protobuf.decode(body, &mut out),
            Schema::Json(_) => return payload::copy_json(body, field, record),
        };
        outcome.map_err(|error| PayloadError::BadMessage(format!("it does not fit schema {id}: {error}")))?;
        if let Some(nulled) = out.nulled {
            record.note_nulled(field, start, &nulled);
        }
        Ok(())
    }

    fn schema(&self, id: i32) -> Result<Option<Rc<Schema>>> {
        if let Some(known) = self.by_id.borrow().get(&id) {
            return Ok(known.clone());
        }
        let schema = self.fetch(id)?.map(Rc::new);
        let mut by_id = self.by_id.borrow_mut();
        if schema.is_some() || by_id.len() < MAX_CACHED_IDS {
            by_id.insert(id, schema.clone());
        }
        Ok(schema)
    }

    fn fetch(&self, id: i32) -> Result<Option<Schema>> {
        let client = &self.registry.client;
        let mut found = None;
        if let [subject] = self.subjects.names.as_slice() {
            found = client.by_id(id, subject)?;
        }
        // A topic may hold messages of any subject, as when it is a copy of another.
        if found.is_none() {
            found = client.by_id(id, &self.subjects.context)?;
        }
        match found {
            Some(registered) => match self.registry.compile(&registered)? {
                Ok(schema) => Ok(Some(schema)),
                Err(reason) => Err(Error::system(format!(
                    "Schema {id} of the schema registry cannot be parsed: {reason}"
                ))),
            },
            None if client.subjects()?.is_empty() => Err(Error::config(format!(
                "The schema registry has neither schema {id} nor any other. Set `schema_registry_url` to the \
                 registry that the producers use."
            ))),
            None => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests;
