//! The connector's settings. Doc comments here are the descriptions in Airbyte's form.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::registry::RegistryConfig;
use crate::security::Protocol;
use crate::subscription::SubscriptionConfig;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Config {
    /// One or more brokers, as host:port, joined by commas.
    #[schemars(title = "Bootstrap servers", extend("group" = "db", "examples" = ["kafka-1:9092,kafka-2:9092"]))]
    pub(crate) bootstrap_servers: String,
    /// Which topics to offer. The default is all but Kafka's own.
    #[schemars(title = "Subscription", extend("group" = "db", "always_show" = true))]
    pub(crate) subscription: Option<SubscriptionConfig>,
    /// How the messages' values are encoded.
    #[serde(default, rename = "MessageFormat")]
    #[schemars(title = "Message format", extend("group" = "db", "always_show" = true))]
    pub(crate) message_format: MessageFormat,
    #[serde(flatten)]
    pub(crate) topics: TopicOptions,
    /// Whether to encrypt the connection, and how to log in.
    #[serde(default)]
    #[schemars(title = "Protocol", extend("group" = "security", "always_show" = true))]
    pub(crate) protocol: Protocol,
    /// Where a stream without state starts: at the oldest message, or at the offsets of the group below.
    #[serde(default)]
    #[schemars(title = "Start from", extend("group" = "sync", "default" = "earliest"))]
    pub(crate) start_from: StartFrom,
    /// The consumer group to start from. It is never joined, and its offsets are never moved.
    #[schemars(title = "Group ID", extend("group" = "sync"))]
    pub(crate) group_id: Option<String>,
    /// What to do with a message that cannot be decoded: fail, keep its bytes in raw_value, or skip it.
    #[serde(default)]
    #[schemars(title = "On a bad message", extend("group" = "advanced", "default" = "fail"))]
    pub(crate) on_bad_message: OnBadMessage,
    /// What to do when retention has removed messages that were not yet read: fail, or continue with a
    /// warning.
    #[serde(default)]
    #[schemars(title = "On expired messages", extend("group" = "advanced", "default" = "fail"))]
    pub(crate) on_expired_messages: OnExpiredMessages,
    /// What to do when a topic was deleted and created again: fail, or restart at its oldest message.
    #[serde(default)]
    #[schemars(title = "On a recreated topic", extend("group" = "advanced", "default" = "fail"))]
    pub(crate) on_recreated_topic: OnRecreatedTopic,
    /// A topic that the connection test must find.
    #[schemars(title = "Test topic", extend("group" = "advanced"))]
    pub(crate) test_topic: Option<String>,
    /// The name that brokers log, and apply quotas to. The default is tidemark.
    #[schemars(title = "Client ID", extend("group" = "advanced"))]
    pub(crate) client_id: Option<String>,
    /// How long to wait for a broker that is down or silent, in milliseconds.
    #[serde(default = "default_request_timeout_ms")]
    #[schemars(title = "Request timeout", range(min = 1, max = 3_600_000), extend("group" = "advanced"))]
    pub(crate) request_timeout_ms: u32,
    #[serde(flatten)]
    _unused: Unused,
}

// The connector's keys in an entry under `streams`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct StreamOptions {
    /// How this topic's values are encoded, if not as the message format says.
    #[schemars(title = "Value format")]
    pub(crate) value_format: Option<Format>,
    #[serde(flatten)]
    pub(crate) topic: TopicOptions,
}

// The keys that can be set for all topics, and again for one.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct TopicOptions {
    /// How keys are encoded. With auto, the default, they are text unless the registry has a schema for them.
    #[schemars(title = "Key format", extend("group" = "db"))]
    pub(crate) key_format: Option<Format>,
    /// What identifies a record: its partition and offset, or its key_id. With auto, the default, compacted
    /// topics use key_id.
    #[schemars(title = "Record key", extend("group" = "sync"))]
    pub(crate) record_key: Option<RecordKey>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(tag = "deserialization_type", rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum MessageFormat {
    /// JSON text, with no schema registry.
    #[default]
    #[schemars(title = "JSON")]
    Json,
    /// Avro, through a schema registry.
    #[schemars(title = "Avro")]
    Avro(RegistryConfig),
    /// Protobuf, through a schema registry.
    #[schemars(title = "Protobuf")]
    Protobuf(RegistryConfig),
    /// JSON behind a schema registry's header.
    #[schemars(title = "JSON Schema")]
    JsonSchema(RegistryConfig),
    /// UTF-8 text.
    #[schemars(title = "Text")]
    Text,
    /// Any bytes, sent as base64.
    #[schemars(title = "Bytes")]
    Bytes,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    Auto,
    Text,
    Json,
    Bytes,
    Registry,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RecordKey {
    Auto,
    Offset,
    KeyId,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StartFrom {
    #[default]
    Earliest,
    ConsumerGroup,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnBadMessage {
    #[default]
    Fail,
    Keep,
    Skip,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnExpiredMessages {
    #[default]
    Fail,
    Continue,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnRecreatedTopic {
    #[default]
    Fail,
    Restart,
}

/// Declares the keys of Airbyte's connector that are accepted and have no effect.
macro_rules! unused_keys {
    ($($key:ident: $kind:ty),* $(,)?) => {
        #[derive(Deserialize, JsonSchema)]
        #[expect(dead_code)]
        struct Unused {$(
            /// Has no effect.
            #[schemars(title = stringify!($key), extend("group" = "advanced", "airbyte_hidden" = true, "no_effect" = true))]
            $key: Option<$kind>,
        )*}
    };
}

unused_keys! {
    auto_offset_reset: String,
    enable_auto_commit: bool,
    auto_commit_interval_ms: i64,
    max_records_process: i64,
    repeated_calls: i64,
    polling_time: i64,
    client_dns_lookup: String,
    max_poll_records: i64,
    receive_buffer_bytes: i64,
    retry_backoff_ms: i64,
}

fn default_request_timeout_ms() -> u32 {
    30_000
}
