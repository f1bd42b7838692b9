//! A client of one service, and the ways to call it.

mod attempt;
mod errors;
mod retry;
#[cfg(test)]
mod tests;

use std::sync::Mutex;
use std::time::Duration;

use attempt::BodyMode;
use bytes::Bytes;
use errors::root_cause;
use reqwest::{Method, redirect};
use retry::Outage;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidemark_protocol::{Error, Result};
use tokio::runtime::Handle;
use tokio::time::Instant;
use url::Url;

use crate::{Api, Download, Endpoint, Reply, Request};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type CannedReplies = Box<dyn Fn(&Request) -> Reply + Send + Sync>;

/// A client of one service. Requests are retried, so each must be safe to repeat, unless it is sent with
/// [`call_once`](Self::call_once).
pub struct Client<A> {
    http: reqwest::Client,
    endpoint: Endpoint,
    api: A,
    rate_limited_until: Mutex<Instant>,
    /// Set when a request runs out of attempts, and cleared by the next final reply.
    outage: Mutex<Option<Outage>>,
    canned_replies: Option<CannedReplies>,
}

impl<A: Api> Client<A> {
    /// Builds a client without contacting the service.
    pub fn new(mut endpoint: Endpoint, api: A) -> Result<Self> {
        // This fails only if a provider is already installed.
        #[allow(deprecated, reason = "the workspace builds no other provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("tidemark/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(A::READ_TIMEOUT);
        if !endpoint.uses_proxy {
            builder = builder.no_proxy();
        }
        if let Some(authorities) = endpoint.authorities.take() {
            builder = builder.tls_certs_only(authorities);
        } else if endpoint.is_plain() && !A::FOLLOWS_REDIRECTS {
            // No TLS will be used, so a machine without root certificates must work too.
            builder = builder.tls_certs_only([]);
        }
        let http = builder.build().map_err(|error| {
            Error::config(format!(
                "Cannot set up HTTPS ({}). Install root certificates.",
                root_cause(&error)
            ))
            .with_cause(error)
        })?;
        Ok(Self {
            http,
            endpoint,
            api,
            rate_limited_until: Mutex::new(Instant::now()),
            outage: Mutex::default(),
            canned_replies: None,
        })
    }

    /// For tests: answers every request with `reply_to`, and never uses the network. Retries, paging and
    /// errors work as usual. Redirects and downloads do not.
    #[must_use]
    pub fn with_canned_replies(
        mut self,
        reply_to: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        self.canned_replies = Some(Box::new(reply_to));
        self
    }

    /// The service's description.
    pub fn api(&self) -> &A {
        &self.api
    }

    /// The address of a resource below the endpoint.
    pub fn url<S: AsRef<str>>(&self, segments: impl IntoIterator<Item = S>) -> Url {
        self.endpoint.url(segments)
    }

    /// Fetches a JSON document. Anything but a success is an error.
    pub async fn get<T: DeserializeOwned>(&self, url: Url) -> Result<T> {
        self.parse(&self.send(Method::GET, url, None).await?)
    }

    /// A GET of a resource below the endpoint.
    pub fn request<S: AsRef<str>>(&self, segments: impl IntoIterator<Item = S>) -> Request {
        Request::new(Method::GET, self.url(segments), None)
    }

    /// Fetches a JSON document. Returns `None` if the service says that it does not exist.
    pub async fn find<T: DeserializeOwned>(&self, request: &Request) -> Result<Option<T>> {
        let reply = self.call(request).await?;
        if self.api.is_missing(&reply) {
            Ok(None)
        } else {
            self.parse(&reply).map(Some)
        }
    }

    /// The same as [`call`](Self::call), for a request with no headers of its own.
    pub async fn send(&self, method: Method, url: Url, body: Option<&Value>) -> Result<Reply> {
        self.call(&Request::new(method, url, body.cloned())).await
    }

    /// Sends a request, and retries until the reply is final. The reply may have an error status.
    pub async fn call(&self, request: &Request) -> Result<Reply> {
        let (reply, _) = self.send_with_retries(request, BodyMode::Buffer).await?;
        Ok(reply)
    }

    /// Sends a request exactly once, for a caller with its own retry rules. Every reply is returned, whatever
    /// its status, and no rate limit is waited for.
    pub async fn call_once(&self, request: &Request) -> Result<Reply> {
        let (reply, _) = self.attempt(request, BodyMode::Buffer).await?;
        Ok(reply)
    }

    /// Starts to fetch a document of any size. Anything but a success is an error.
    pub async fn download(&self, request: &Request) -> Result<Download> {
        match self.send_with_retries(request, BodyMode::Stream).await? {
            (_, Some(response)) => Ok(Download {
                response,
                chunk: Bytes::new(),
                runtime: Handle::current(),
            }),
            (reply, None) => Err(self.refusal(&reply)),
        }
    }

    /// Parses the JSON of a successful reply. Any other reply becomes an error.
    pub fn parse<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T> {
        if !reply.status.is_success() {
            return Err(self.refusal(reply));
        }
        let mut document = serde_json::Deserializer::from_slice(&reply.body);
        // serde's error is not kept as the cause, because it quotes values from the reply.
        serde_path_to_error::deserialize(&mut document)
            .map_err(|error| self.malformed_reply(&error.path().to_string()))
    }
}
