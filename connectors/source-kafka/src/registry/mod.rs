//! Decodes keys and values through a Confluent-compatible schema registry.
//!
//! A payload is a zero byte, the id of its writer's schema in four bytes, and a body in that schema's format.
//! `on_bad_message` can drop a payload, so one is blamed only once the registry has answered soundly for it.

mod avro;
mod client;
mod config;
mod json_schema;
mod output;
mod protobuf;
mod shape;
mod subjects;
mod wire;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use avro::Avro;
use client::{Registered, RegistryClient};
pub(crate) use config::RegistryConfig;
use config::Strategy;
use output::Output;
use protobuf::Protobuf;
use serde_json::Value;
use shape::Shape;
use subjects::Subjects;
use tidemark_protocol::{Error, Record, Result};

use crate::payload::{self, Undecodable};

/// Damaged payloads can name any number of ids, so unknown ones are remembered only up to this many.
const MOST_REMEMBERED: usize = 100_000;

/// Every method but `new` may block on a request, and so must be called outside async code.
pub(crate) struct Registry {
    client: RegistryClient,
    strategy: Strategy,
}

/// Decodes the keys or the values of one topic. Its methods may block too.
pub(crate) struct RegistryDecoder {
    registry: Arc<Registry>,
    subjects: Subjects,
    /// Not shared between topics, since in another topic's context the same id is another schema.
    by_id: RefCell<HashMap<i32, Option<Rc<Schema>>>>,
}

enum Schema {
    Avro(Avro),
    Protobuf(Protobuf),
    Json(Shape),
}

impl Registry {
    pub(crate) fn new(config: &RegistryConfig) -> Result<Self> {
        let client = RegistryClient::new(config)?;
        Ok(Self {
            client,
            strategy: config.deserialization_strategy,
        })
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.client.subjects().map(drop)
    }

    pub(crate) fn has_key_schema(&self, topic: &str) -> Result<bool> {
        for subject in self.subjects(topic, "key")?.names {
            if !self.client.versions(&subject)?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn subjects(&self, topic: &str, part: &str) -> Result<Subjects> {
        Subjects::of(topic, part, self.strategy, self.client.subjects()?)
    }

    /// The inner error is a fault of the schema itself.
    fn compile(&self, registered: &Registered) -> Result<Result<Schema, String>> {
        let (text, references) = (&registered.schema, self.client.references(registered)?);
        Ok(match registered.format.as_deref().unwrap_or("AVRO") {
            "AVRO" => Avro::parse(text, &references).map(Schema::Avro),
            "PROTOBUF" => Protobuf::parse(text, &references).map(Schema::Protobuf),
            "JSON" => json_schema::shape(text, &references).map(Schema::Json),
            other => Err(format!("its format, {other}, is unknown")),
        })
    }
}

impl RegistryDecoder {
    /// `part` is `key` or `value`.
    pub(crate) fn new(registry: Arc<Registry>, topic: &str, part: &str) -> Result<Self> {
        Ok(Self {
            subjects: registry.subjects(topic, part)?,
            registry,
            by_id: RefCell::default(),
        })
    }

    /// Describes the keys or values in every version, if the registry ties a subject to them.
    pub(crate) fn json_schema(&self) -> Result<Option<Value>> {
        let (client, mut shapes) = (&self.registry.client, Vec::new());
        for subject in &self.subjects.names {
            for version in client.versions(subject)? {
                let Some(registered) = client.version(subject, version)? else {
                    continue;
                };
                shapes.push(match self.registry.compile(&registered)? {
                    Ok(Schema::Avro(avro)) => avro.shape(),
                    Ok(Schema::Protobuf(protobuf)) => protobuf.shape(),
                    Ok(Schema::Json(shape)) => shape,
                    // It must not hide the other topics, and perhaps no message uses it.
                    Err(fault) => {
                        log::warn!(
                            "Version {version} of the subject {subject} cannot be parsed ({fault}). The \
                             field that it describes is left untyped."
                        );
                        Shape::Any
                    }
                });
            }
        }
        Ok(shapes.into_iter().reduce(Shape::or).map(|shape| shape.schema()))
    }

    /// Appends one JSON value to the record. After an error, the caller must take back what was appended.
    pub(crate) fn decode(
        &self,
        payload: &[u8],
        field: &str,
        record: &mut Record<'_>,
    ) -> Result<(), Undecodable> {
        let Some((&[0, id @ ..], body)) = payload.split_first_chunk::<5>() else {
            return Err(Undecodable::Message("it lacks the registry's header".into()));
        };
        let id = i32::from_be_bytes(id);
        let schema = self.schema(id).map_err(Undecodable::Registry)?.ok_or_else(|| {
            Undecodable::Message(format!("it names schema {id}, which the registry does not have"))
        })?;
        let start = record.data.len();
        let mut out = Output::new(record.data, body);
        let outcome = match &*schema {
            Schema::Avro(avro) => avro.decode(body, &mut out),
            Schema::Protobuf(protobuf) => protobuf.decode(body, &mut out),
            Schema::Json(_) => return payload::json(body, field, record),
        };
        outcome.map_err(|damage| Undecodable::Message(format!("it does not fit schema {id}: {damage}")))?;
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
        if schema.is_some() || by_id.len() < MOST_REMEMBERED {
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
            Some(registered) => self.registry.compile(&registered)?.map(Some).map_err(|fault| {
                Error::system(format!(
                    "Schema {id} of the schema registry cannot be parsed: {fault}"
                ))
            }),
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
