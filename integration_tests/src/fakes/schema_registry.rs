//! A fake schema registry on loopback, with the read endpoints of Confluent's documented API.
//!
//! A subject such as `:.staging:orders-value` is in a context. Each context numbers its schemas from 1.

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::fakes::http::{Reply, Request, Service};

/// One version of a subject.
#[derive(Clone)]
pub struct Registered {
    pub id: usize,
    subject: String,
    version: usize,
    /// The registry's reply for the schema itself.
    body: Value,
    deleted: bool,
}

#[derive(Default)]
struct Server {
    versions: Vec<Registered>,
    authorization: Option<String>,
    failure: Option<u16>,
    requests: Vec<String>,
}

/// Stops when dropped.
pub struct Registry(Service<Server>);

impl Registered {
    /// A payload: the header that names this schema, and the body.
    pub fn frame(&self, body: &[u8]) -> Vec<u8> {
        [&[0][..], &(self.id as u32).to_be_bytes(), body].concat()
    }
}

impl Registry {
    pub fn start() -> Self {
        Self(Service::answering(|server, request| {
            server
                .answer(request)
                .map_or_else(refusal, |body| Reply::json(200, body))
        }))
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    /// A connector's `MessageFormat`.
    pub fn message_format(&self) -> Value {
        json!({"deserialization_type": "AVRO", "schema_registry_url": self.url()})
    }

    /// Adds a version to a subject. The format is `AVRO`, `PROTOBUF` or `JSON`.
    pub fn register(
        &self,
        subject: &str,
        format: &str,
        schema: impl ToString,
        references: &[(&str, &Registered)],
    ) -> Registered {
        let mut body = json!({"schema": schema.to_string()});
        if format != "AVRO" {
            body["schemaType"] = format.into();
        }
        if !references.is_empty() {
            // A reference within a context need not name the context.
            let encoded = references.iter().map(|(name, to)| {
                let relative = to.subject.strip_prefix(context(subject)).unwrap_or(&to.subject);
                json!({"name": name, "subject": relative, "version": to.version})
            });
            body["references"] = encoded.collect();
        }
        let versions = &mut self.0.state().versions;
        let version = 1 + versions.iter().filter(|known| known.subject == subject).count();
        let id = 1 + versions
            .iter()
            .filter(|known| context(&known.subject) == context(subject))
            .count();
        let registered = Registered {
            id,
            subject: subject.into(),
            version,
            body,
            deleted: false,
        };
        versions.push(registered.clone());
        registered
    }

    /// Hides a version from all requests but those by id and those with `deleted=true`.
    pub fn delete_softly(&self, version: &Registered) {
        for known in &mut self.0.state().versions {
            known.deleted |= known.subject == version.subject && known.version == version.version;
        }
    }

    /// Refuses requests without this `Authorization` header.
    pub fn require(&self, authorization: &str) {
        self.0.state().authorization = Some(authorization.into());
    }

    /// Answers every lookup of a schema by id with this status. `None` ends the failure.
    pub fn fail_lookups(&self, status: Option<u16>) {
        self.0.state().failure = status;
    }

    /// The number of requests so far whose path starts with `path`.
    pub fn requests(&self, path: &str) -> usize {
        self.0
            .state()
            .requests
            .iter()
            .filter(|target| target.starts_with(path))
            .count()
    }
}

/// An error code is a status, or a status and two more digits. `Retry-After` is 0, to keep tests short.
fn refusal(code: u16) -> Reply {
    let status = if code > 999 { code / 100 } else { code };
    let body = json!({"error_code": code, "message": "Refused"});
    Reply {
        header: Some("Retry-After: 0".into()),
        ..Reply::json(status, body)
    }
}

/// A subject's context prefix, such as `:.staging:`. The default context has an empty prefix.
fn context(subject: &str) -> &str {
    match subject.rfind(':') {
        Some(colon) if subject.starts_with(":.") => &subject[..=colon],
        _ => "",
    }
}

impl Server {
    /// A bare prefix matches any subject of its context. A subject without a prefix is looked up in every
    /// context. If that finds nothing, any schema of the default context with this id matches.
    fn by_id(&self, id: &str, subject: &str) -> Option<&Registered> {
        let find = |is_wanted: &dyn Fn(&str) -> bool| {
            self.versions
                .iter()
                .find(|known| known.id.to_string() == id && is_wanted(&known.subject))
        };
        if context(subject) == subject {
            return find(&|known| context(known) == subject);
        }
        let exact = find(&|known| known == subject);
        if !context(subject).is_empty() {
            return exact;
        }
        exact
            .or_else(|| find(&|known| known.strip_prefix(context(known)) == Some(subject)))
            .or_else(|| find(&|known| context(known).is_empty()))
    }

    fn answer(&mut self, request: &Request) -> Result<Value, u16> {
        self.requests.push(request.target.clone());
        if self
            .authorization
            .as_deref()
            .is_some_and(|own| request.header("authorization") != Some(own))
        {
            return Err(401);
        }
        if request.verb != "GET" {
            return Err(405);
        }
        let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
        let visible = self
            .versions
            .iter()
            .filter(|known| !known.deleted || query.contains("deleted=true"));
        let versions_of = |subject: &str| {
            let subject = percent_decode_str(subject).decode_utf8_lossy();
            let found: Vec<_> = visible.clone().filter(|known| known.subject == subject).collect();
            if found.is_empty() {
                Err(40401_u16)
            } else {
                Ok(found)
            }
        };
        match path.split('/').collect::<Vec<_>>()[1..] {
            ["schemas", "ids", id] => {
                if let Some(status) = self.failure {
                    return Err(status);
                }
                let found = self.by_id(id, &request.query("subject").unwrap_or_default());
                found.map(|found| found.body.clone()).ok_or(40403)
            }
            ["subjects"] => Ok(visible
                .filter(|known| known.version == 1)
                .map(|known| &*known.subject)
                .collect()),
            ["subjects", subject, "versions"] => {
                Ok(versions_of(subject)?.iter().map(|known| known.version).collect())
            }
            ["subjects", subject, "versions", version] => {
                let found = versions_of(subject)?
                    .into_iter()
                    .find(|known| known.version.to_string() == version);
                let Registered {
                    id,
                    subject,
                    version,
                    mut body,
                    ..
                } = found.ok_or(40402_u16)?.clone();
                body["id"] = id.into();
                body["subject"] = subject.into();
                body["version"] = version.into();
                Ok(body)
            }
            _ => Err(404),
        }
    }
}
