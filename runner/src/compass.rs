//! A client for Compass, the data catalog, shared by its sink and its store.
//!
//! A request and its repetition are kept apart, since a write whose reply was lost may have been applied:
//! what a second attempt must look at first is for the caller to say.

use std::error::Error as _;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{iter, thread};

use chrono::{DateTime, Utc};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Method, StatusCode, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidemark_protocol::{Error, Failure, Result};
use url::Url;

use crate::interrupt;

const SERVICE: &str = "raystack.compass.v1beta1.CompassService";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than Compass's own limit, so that a request is seldom repeated while it is still being served.
const TIMEOUT: Duration = Duration::from_secs(70);

/// How long requests may go unanswered, all attempts together, before the client gives up for good.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);

const ATTEMPTS: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// A server that asks for more patience than this is left to the next run.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

pub(crate) struct Client {
    http: reqwest::blocking::Client,
    base: Url,
    /// The words of the headers, longest first. A server may quote them in an error.
    secrets: Vec<String>,
    /// When the first request since the latest reply was sent.
    waiting_since: Mutex<Option<Instant>>,
}

/// Why one attempt failed.
pub(crate) struct Fault {
    pub(crate) status: Option<StatusCode>,
    pub(crate) error: Error,
    /// Whether the request or its reply was over a size limit.
    pub(crate) is_too_large: bool,
    retry_after: Option<Duration>,
}

pub(crate) type Attempt<T> = Result<T, Fault>;

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self {
            status: None,
            error,
            is_too_large: false,
            retry_after: None,
        }
    }
}

impl Client {
    /// No error quotes `host` or a header, as either may hold a token.
    pub(crate) fn new(host: &str, headers: &[(String, String)]) -> Result<Self> {
        let host = host.trim();
        let base = Url::parse(&if host.contains("://") {
            host.to_owned()
        } else {
            format!("https://{host}")
        });
        let base = base
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| {
                Error::config(
                    "Compass's host is not a web address. Write it like https://compass.example.com.",
                )
            })?;
        let mut sent = HeaderMap::new();
        for (name, value) in headers {
            let header = HeaderName::try_from(name.trim())
                .ok()
                .zip(HeaderValue::try_from(value.trim()).ok());
            let (name, mut value) = header.ok_or_else(|| {
                Error::config("A header for Compass is not valid. Remove spaces from names, and line breaks from values.")
            })?;
            value.set_sensitive(true);
            sent.append(name, value);
        }
        let words = headers
            .iter()
            .flat_map(|(_, value)| value.split_whitespace())
            .chain(base.password());
        let mut secrets: Vec<_> = words.filter(|word| word.len() > 3).map(str::to_owned).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));

        let mut builder = reqwest::blocking::Client::builder()
            .user_agent(concat!("tidemark/", env!("CARGO_PKG_VERSION")))
            .default_headers(sent)
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if base.scheme() == "http" {
            // Otherwise a machine without root certificates could not even speak plain HTTP.
            builder = builder.tls_certs_only([]);
        }
        let http = builder.build().map_err(|error| {
            Error::config(format!(
                "Cannot set up HTTPS ({}). Install root certificates.",
                root_cause(&error)
            ))
        })?;
        Ok(Self {
            http,
            base,
            secrets,
            waiting_since: Mutex::new(None),
        })
    }

    /// Calls a method that is safe to repeat.
    pub(crate) fn call<T: DeserializeOwned>(&self, method: &str, body: &Value) -> Result<T> {
        retry(|_| self.call_once(method, body))
    }

    pub(crate) fn call_once<T: DeserializeOwned>(&self, method: &str, body: &Value) -> Attempt<T> {
        self.send(method, Method::POST, self.url(&[SERVICE, method]), Some(body))
    }

    pub(crate) fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        url.path_segments_mut()
            .expect("a web address has a path")
            .pop_if_empty()
            .extend(path);
        url
    }

    /// Makes one request, which errors call `action`. Only status 200 with the expected JSON is a success.
    pub(crate) fn send<T: DeserializeOwned>(
        &self,
        action: &str,
        method: Method,
        url: Url,
        body: Option<&Value>,
    ) -> Attempt<T> {
        let silence = self.waiting_since().get_or_insert_with(Instant::now).elapsed();
        let Some(patience) = LONGEST_SILENCE.checked_sub(silence) else {
            let seconds = LONGEST_SILENCE.as_secs();
            let message =
                format!("no reply in {seconds} s. Check the host and that Compass is up, and run again.");
            let error = self.error(Failure::Transient, action, &message);
            return Err(Fault {
                retry_after: Some(Duration::MAX),
                ..error.into()
            });
        };
        let mut request = self.http.request(method, url).timeout(patience.min(TIMEOUT));
        if let Some(body) = body {
            request = request
                .header(CONTENT_TYPE, "application/json")
                .body(body.to_string());
        }
        let response = request.send().map_err(|error| self.unanswered(action, error))?;
        let (status, retry_after) = (response.status(), retry_after(response.headers()));
        let reply = response.bytes().map_err(|error| self.unanswered(action, error))?;
        *self.waiting_since() = None;
        if status != StatusCode::OK {
            return Err(Fault {
                retry_after,
                ..self.refused(action, status, &reply)
            });
        }
        serde_json::from_slice(&reply).map_err(|_| {
            let remedy = "Check the host, and that no login page stands in front of it.";
            self.error(
                Failure::Config,
                action,
                &format!("the reply is not Compass's. {remedy}"),
            )
            .into()
        })
    }

    fn waiting_since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.waiting_since.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn unanswered(&self, action: &str, error: reqwest::Error) -> Error {
        let cause = root_cause(&error.without_url());
        let (failure, remedy) = if cause.contains("certificate") {
            (
                Failure::Config,
                "Check the host's name, or name its authority's file in SSL_CERT_FILE.",
            )
        } else if cause.contains("corrupt message") {
            (
                Failure::Config,
                "If it does not speak TLS, use http:// in its address.",
            )
        } else {
            (
                Failure::Transient,
                "Check the host and that Compass is up, and run again.",
            )
        };
        self.error(failure, action, &format!("no reply ({cause}). {remedy}"))
    }

    fn refused(&self, action: &str, status: StatusCode, reply: &[u8]) -> Fault {
        let reply: Value = serde_json::from_slice(reply).unwrap_or_default();
        let said = reply["message"]
            .as_str()
            .or(reply["error"].as_str())
            .unwrap_or_default();
        // Compass gives an oversized message the status of a rate limit.
        let is_reply_too_large = said.contains("exceeds sendMaxBytes");
        let is_too_large = is_reply_too_large
            || status == StatusCode::PAYLOAD_TOO_LARGE
            || said.contains("larger than configured max");
        let (failure, remedy) = match status.as_u16() {
            _ if is_reply_too_large => (
                Failure::Config,
                "Raise `service.max_send_msg_size` in Compass's config.",
            ),
            _ if is_too_large => (
                Failure::Config,
                "Raise `service.max_recv_msg_size` in Compass's config, or its proxy's limit.",
            ),
            // Compass's own refusals are JSON, but for that of a route which it lacks.
            404 if reply.is_null() && self.answers_ping() => (
                Failure::Config,
                "This Compass is too old: v0.7.1 and earlier lack the API for entities, edges and documents. Run a \
                 build of its main branch, from commit ed7c2ec on.",
            ),
            300..=399 => (
                Failure::Config,
                "Redirects are not followed, so give the final address as the host.",
            ),
            401 | 403 | 407 => (Failure::Config, "Check the credentials in the headers."),
            404 | 405 | 501 => (
                Failure::Config,
                "Check the host, the x-namespace header, and that this Compass is newer than v0.7.1.",
            ),
            408 | 429 | 500..=599 => (Failure::Transient, "Run again later; Compass's log may say why."),
            _ => (Failure::System, "Compass's log may say why."),
        };
        let said = self
            .secrets
            .iter()
            .fold(said.to_owned(), |said, secret| said.replace(secret, "***"));
        let said: String = said
            .chars()
            .filter(|character| !character.is_control())
            .take(300)
            .collect();
        let said = if said.is_empty() {
            said
        } else {
            format!(" ({said})")
        };
        let error = self.error(failure, action, &format!("{status}{said}. {remedy}"));
        Fault {
            status: Some(status),
            is_too_large,
            ..error.into()
        }
    }

    /// Whether the host is a Compass, of any version.
    fn answers_ping(&self) -> bool {
        let response = self.http.get(self.url(&["ping"])).timeout(CONNECT_TIMEOUT).send();
        response
            .and_then(|response| response.bytes())
            .is_ok_and(|body| body.as_ref() == b"pong")
    }

    fn error(&self, failure: Failure, action: &str, message: &str) -> Error {
        Error::new(
            failure,
            format!(
                "Compass at {}: {action}: {message}",
                self.base.origin().ascii_serialization()
            ),
        )
    }
}

/// Repeats a step while its failures are transient. The step is told whether it has been tried before.
pub(crate) fn retry<T>(mut step: impl FnMut(bool) -> Attempt<T>) -> Result<T> {
    let mut failures = 0;
    loop {
        let fault = match step(failures > 0) {
            Ok(done) => return Ok(done),
            Err(fault) => fault,
        };
        let pause = fault.retry_after.unwrap_or(FIRST_PAUSE * (1 << failures));
        failures += 1;
        if fault.error.failure() != Failure::Transient || failures == ATTEMPTS || pause > LONGEST_PAUSE {
            return Err(fault.error);
        }
        log::warn!(
            "Trying again in {:.1} s after: {}",
            pause.as_secs_f32(),
            fault.error
        );
        let end = Instant::now() + pause;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            interrupt::check()?;
            thread::sleep(left.min(Duration::from_millis(100)));
        }
    }
}

/// The header holds either seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || {
        (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now())
            .to_std()
            .ok()
    };
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

fn root_cause(error: &reqwest::Error) -> String {
    let deepest = iter::successors(error.source(), |&cause| cause.source()).last();
    deepest.map_or_else(|| error.to_string(), ToString::to_string)
}
