//! A client of one service, and the ways to call it.

mod attempt;
mod errors;
mod retry;

use std::sync::Mutex;
use std::time::Duration;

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
/// How long a service may be silent in the middle of a request.
const READ_TIMEOUT: Duration = Duration::from_secs(50);

/// A client of one service. Every request must be safe to repeat.
pub struct Client<A> {
    http: reqwest::Client,
    endpoint: Endpoint,
    api: A,
    /// When the last rate limit ends.
    resumes: Mutex<Instant>,
    /// Set from when a request gives up until the service answers another.
    outage: Mutex<Option<Outage>>,
}

impl<A: Api> Client<A> {
    /// Makes no request yet.
    pub fn new(mut endpoint: Endpoint, api: A) -> Result<Self> {
        // It fails only if an earlier client has done the same.
        #[allow(deprecated, reason = "the workspace builds no other provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("tidemark/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT);
        // Plain HTTP must work on a machine without root certificates, unless it may be led on to HTTPS.
        let stays_plain = endpoint.is_plain() && !A::FOLLOWS_REDIRECTS;
        if let Some(authorities) = endpoint.authorities.take().or(stays_plain.then(Vec::new)) {
            builder = builder.tls_certs_only(authorities);
        }
        let http = builder.build().map_err(|error| {
            Error::config(format!(
                "Cannot set up HTTPS ({}). Install root certificates.",
                root_cause(&error)
            ))
        })?;
        Ok(Self {
            http,
            endpoint,
            api,
            resumes: Mutex::new(Instant::now()),
            outage: Mutex::default(),
        })
    }

    /// What is particular to the service.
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

    /// Fetches a JSON document, unless the service says that there is none.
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

    /// Makes a request until its reply is final. That reply may be a refusal.
    pub async fn call(&self, request: &Request) -> Result<Reply> {
        Ok(self.repeat(request, true).await?.0)
    }

    /// Starts to fetch a document of any size. Anything but a success is an error.
    pub async fn download(&self, request: &Request) -> Result<Download> {
        match self.repeat(request, false).await? {
            (_, Some(response)) => Ok(Download {
                response,
                chunk: Bytes::new(),
                runtime: Handle::current(),
            }),
            (reply, None) => Err(self.refusal(&reply)),
        }
    }

    /// The document in a successful reply, or the error that a refusal stands for.
    pub fn parse<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T> {
        if !reply.status.is_success() {
            return Err(self.refusal(reply));
        }
        let mut document = serde_json::Deserializer::from_slice(&reply.body);
        serde_path_to_error::deserialize(&mut document)
            .map_err(|error| self.undocumented(&error.path().to_string()))
    }
}
