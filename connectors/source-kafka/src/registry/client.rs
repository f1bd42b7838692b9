//! The calls of Confluent's Schema Registry API that reading needs. All of them block.

use std::collections::HashSet;
use std::sync::OnceLock;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tidemark_http::{Api, Client, Endpoint, Method, Reply, StatusCode, Url};
use tidemark_protocol::{Error, Result, Secret};
use tokio::runtime::Handle;

use super::{RegistryConfig, subjects};

// The registry's own error codes, in the body of a 404.
const NO_SUBJECT: u64 = 40401;
const NO_VERSION: u64 = 40402;
const NO_SCHEMA: u64 = 40403;

pub(super) struct RegistryClient {
    http: Client<Confluent>,
    runtime: Handle,
    subjects: OnceLock<Vec<String>>,
}

/// A schema as the registry holds it.
#[derive(Deserialize)]
pub(super) struct RegisteredSchema {
    pub(super) schema: String,
    /// Left out for Avro.
    #[serde(rename = "schemaType")]
    pub(super) format: Option<String>,
    references: Option<Vec<Reference>>,
    /// The subject's prefix gives the context in which the references are looked up.
    subject: Option<String>,
}

#[derive(Clone, Deserialize, PartialEq, Eq, Hash)]
struct Reference {
    name: String,
    subject: String,
    version: i32,
}

/// A referenced schema, with the name by which other schemas refer to it.
pub(super) struct NamedSchema {
    pub(super) name: String,
    pub(super) text: String,
}

struct Confluent {
    authorization: Option<Secret>,
}

impl RegistryClient {
    pub(super) fn new(config: &RegistryConfig) -> Result<Self> {
        let mut addresses = config.schema_registry_url.split(',').map(str::trim);
        let mut endpoint = Endpoint::new("schema_registry_url", addresses.next().unwrap_or_default())?;
        if addresses.next().is_some() {
            log::warn!("`schema_registry_url` lists several addresses. Only the first is used.");
        }
        if let Some(pem) = &config.schema_registry_ca_certificate
            && !pem.expose().trim().is_empty()
        {
            endpoint = endpoint.trusting("schema_registry_ca_certificate", pem)?;
        }
        let username = config.schema_registry_username.as_deref().unwrap_or_default();
        let password = config
            .schema_registry_password
            .as_ref()
            .map_or("", Secret::expose);
        let authorization = (!username.is_empty()).then(|| tidemark_http::basic(username, password));
        Ok(Self {
            http: Client::new(endpoint, Confluent { authorization })?,
            runtime: Handle::current(),
            subjects: OnceLock::new(),
        })
    }

    pub(super) fn subjects(&self) -> Result<&[String]> {
        if let Some(subjects) = self.subjects.get() {
            return Ok(subjects);
        }
        let subjects = self.http.parse(&self.get(self.subjects_url(&[]))?)?;
        Ok(self.subjects.get_or_init(|| subjects))
    }

    /// Empty if there is no such subject.
    pub(super) fn versions(&self, subject: &str) -> Result<Vec<i32>> {
        Ok(self
            .find(self.subjects_url(&[subject, "versions"]), &[NO_SUBJECT])?
            .unwrap_or_default())
    }

    pub(super) fn version(&self, subject: &str, version: i32) -> Result<Option<RegisteredSchema>> {
        let url = self.subjects_url(&[subject, "versions", &version.to_string()]);
        self.find_schema(url, subject, &[NO_SUBJECT, NO_VERSION])
    }

    /// `subject` tells the registry in which context to look. It may be a context's prefix alone, or empty.
    pub(super) fn by_id(&self, id: i32, subject: &str) -> Result<Option<RegisteredSchema>> {
        let mut url = self.http.url(["schemas", "ids", &id.to_string()]);
        if !subject.is_empty() {
            url.query_pairs_mut().append_pair("subject", subject);
        }
        self.find_schema(url, subject, &[NO_SCHEMA, NO_SUBJECT])
    }

    /// Every schema that `schema` refers to, directly or not. Each comes once, after its own references.
    pub(super) fn references(&self, schema: &RegisteredSchema) -> Result<Vec<NamedSchema>> {
        let mut collected = Vec::new();
        self.collect_references(schema, &mut HashSet::new(), &mut collected)?;
        Ok(collected)
    }

    fn collect_references(
        &self,
        schema: &RegisteredSchema,
        seen: &mut HashSet<Reference>,
        collected: &mut Vec<NamedSchema>,
    ) -> Result<()> {
        let parent = schema.subject.as_deref().unwrap_or_default();
        for reference in schema.references.iter().flatten() {
            let subject = subjects::resolve_reference(parent, &reference.subject);
            let version = reference.version;
            if !seen.insert(Reference {
                subject: subject.clone(),
                ..reference.clone()
            }) {
                continue;
            }
            let Some(found) = self.version(&subject, version)? else {
                return Err(Error::config(format!(
                    "A schema refers to version {version} of the subject {subject}, which the schema \
                     registry does not have. Register it again."
                )));
            };
            self.collect_references(&found, seen, collected)?;
            collected.push(NamedSchema {
                name: reference.name.clone(),
                text: found.schema,
            });
        }
        Ok(())
    }

    /// Older registries do not say in which subject they found a schema, so `subject` is the default.
    fn find_schema(
        &self,
        url: Url,
        subject: &str,
        not_found_codes: &[u64],
    ) -> Result<Option<RegisteredSchema>> {
        let mut found: Option<RegisteredSchema> = self.find(url, not_found_codes)?;
        if let Some(found) = &mut found {
            found.subject.get_or_insert_with(|| subject.to_owned());
        }
        Ok(found)
    }

    /// Gives `None` only for one of the registry's own error codes. Any other 404 means a wrong address.
    fn find<T: DeserializeOwned>(&self, url: Url, not_found_codes: &[u64]) -> Result<Option<T>> {
        let reply = self.get(url)?;
        if reply.status == StatusCode::NOT_FOUND
            && error_code(&reply).is_some_and(|code| not_found_codes.contains(&code))
        {
            return Ok(None);
        }
        self.http.parse(&reply).map(Some)
    }

    fn subjects_url(&self, path: &[&str]) -> Url {
        let mut url = self.http.url(["subjects"].iter().chain(path));
        // A topic may still hold messages of a version that was soft-deleted.
        url.set_query(Some("deleted=true"));
        url
    }

    fn get(&self, url: Url) -> Result<Reply> {
        self.runtime.block_on(self.http.send(Method::GET, url, None))
    }
}

fn error_code(reply: &Reply) -> Option<u64> {
    reply.json()["error_code"].as_u64()
}

impl Api for Confluent {
    const NAME: &'static str = "The schema registry";

    async fn authorization(&self) -> Result<Option<Secret>> {
        Ok(self.authorization.clone())
    }

    /// The reply's text is not quoted, as a gateway may repeat the credentials in it.
    fn explain(&self, reply: &Reply) -> String {
        let remedy = match reply.status.as_u16() {
            401 => "Check `schema_registry_username` and `schema_registry_password`.",
            403 => "Let `schema_registry_username` read the topics' subjects, and those that they refer to.",
            408 | 429 | 500.. => "Check that the registry is up, and run again.",
            _ => "Check that `schema_registry_url` is the root of a Confluent-compatible registry.",
        };
        match error_code(reply) {
            Some(code) => format!("Its error code is {code}. {remedy}"),
            None => remedy.to_owned(),
        }
    }
}
