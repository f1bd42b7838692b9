//! Configures and creates librdkafka's clients.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use tidemark_protocol::{Error, Result};

use crate::config::Config;
use crate::failure::{LastError, classify};
use crate::native;
use crate::token::{Token, TokenHolder, Tokens};

pub(crate) type Client = BaseConsumer<LastError>;

pub(crate) type Admin = AdminClient<DefaultClientContext>;

/// Creates the consumers and the admin client, and keeps them logged in.
pub(crate) struct Clients {
    properties: ClientConfig,
    tokens: Option<Arc<Tokens>>,
}

impl Clients {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        let servers = config.bootstrap_servers.replace(',', " ");
        let servers: Vec<_> = servers.split_whitespace().collect();
        if servers.is_empty() {
            return Err(Error::config(
                "`bootstrap_servers` names no broker. Write it like kafka-1:9092,kafka-2:9092.",
            ));
        }
        // librdkafka would otherwise drop a slow fetch after a minute, however long the config says to wait.
        let socket_timeout_ms = config.request_timeout_ms.clamp(60_000, 300_000);
        let mut properties = ClientConfig::new();
        properties
            .set("bootstrap.servers", servers.join(","))
            .set("client.id", config.client_id.as_deref().unwrap_or("tidemark"))
            .set("enable.metrics.push", "false")
            // When librdkafka connects on demand, it idles for a second in about half of all runs.
            .set("enable.sparse.connections", "false")
            .set("socket.keepalive.enable", "true")
            .set("socket.timeout.ms", socket_timeout_ms.to_string())
            .set("reconnect.backoff.ms", "20")
            .set("reconnect.backoff.max.ms", "1000");
        let source = config.protocol.apply(&mut properties, servers[0])?;
        Ok(Self {
            properties,
            tokens: source.map(Tokens::start).transpose()?,
        })
    }

    /// Creates a consumer. A broker may hold each of its fetches for `fetch_wait` while there is no message.
    pub(crate) fn consumer(
        &self,
        group: &str,
        fetch_wait: Duration,
        fetch_bytes: usize,
    ) -> Result<Arc<Client>> {
        // Without this, OpenSSL frees its state when the process exits, while librdkafka's threads still use it.
        openssl_sys::init();
        let consumer = self
            .properties
            .clone()
            // librdkafka requires a group id. The consumer never joins the group or commits to it.
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("auto.offset.reset", "error")
            .set("isolation.level", "read_committed")
            .set("enable.partition.eof", "true")
            .set("allow.auto.create.topics", "false")
            .set("fetch.wait.max.ms", fetch_wait.as_millis().to_string())
            // These four bound memory. A broker still sends a single batch that is larger than `fetch.max.bytes`.
            .set("fetch.max.bytes", fetch_bytes.to_string())
            .set("queued.max.messages.kbytes", "8192")
            .set("queued.min.messages", "20000")
            .set("receive.message.max.bytes", "1000000000")
            // librdkafka refuses a `fetch.max.bytes` below this, which otherwise limits only a producer.
            .set("message.max.bytes", fetch_bytes.to_string())
            // By default, fetching pauses for a second whenever the queue is full.
            .set("fetch.queue.backoff.ms", "1")
            .create_with_context(LastError::default())
            .map_err(|error| classify(&error))?;
        self.logged_in(consumer)
    }

    pub(crate) fn admin(&self) -> Result<Arc<Admin>> {
        self.logged_in(self.properties.create().map_err(|error| classify(&error))?)
    }

    fn logged_in<C: TokenHolder + 'static>(&self, client: C) -> Result<Arc<C>> {
        let client = Arc::new(client);
        if let Some(tokens) = &self.tokens {
            tokens.supply(client.clone())?;
        }
        Ok(client)
    }
}

impl TokenHolder for Client {
    fn set_token(&self, token: &Token) -> Result<()> {
        native::set_token(self.client(), token)
    }
}

impl TokenHolder for Admin {
    fn set_token(&self, token: &Token) -> Result<()> {
        native::set_token(self.inner(), token)
    }
}
