//! The settings of a schema registry.

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_protocol::Secret;

// A doc comment here would become the description of each message format.
#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct RegistryConfig {
    /// The address of the registry, such as https://registry.example.com:8081.
    #[schemars(title = "Schema registry URL")]
    pub(super) schema_registry_url: String,
    /// The user name or API key, if the registry asks for one.
    #[schemars(title = "Schema registry username")]
    pub(super) schema_registry_username: Option<String>,
    /// The password or API secret of that user.
    #[schemars(title = "Schema registry password")]
    pub(super) schema_registry_password: Option<Secret>,
    /// The only authorities to trust, as PEM text. Without it, the system's are trusted.
    #[schemars(title = "Schema registry CA certificate", extend("multiline" = true))]
    pub(super) schema_registry_ca_certificate: Option<Secret>,
    /// How producers name the subjects of values. It decides which schemas describe a stream, and in which
    /// context their ids are looked up.
    #[serde(default)]
    #[schemars(title = "Subject name strategy", extend("default" = "TopicNameStrategy"))]
    pub(super) deserialization_strategy: Strategy,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) enum Strategy {
    #[default]
    #[serde(rename = "TopicNameStrategy")]
    Topic,
    #[serde(rename = "RecordNameStrategy")]
    Record,
    #[serde(rename = "TopicRecordNameStrategy")]
    TopicRecord,
}
