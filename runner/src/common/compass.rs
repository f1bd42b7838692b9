//! Calls Compass, the data catalog, for its sink and its store.
//!
//! `tidemark-http` makes each request once, and [`retry`] repeats a whole step. A write whose reply was lost
//! may have been applied, so only the caller knows what to look up before it writes again.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tidemark_http::{Api, Endpoint, Method, Reply, Request, StatusCode, Url};
use tidemark_protocol::{Backoff, Error, Failure, Result, Secret, lock};

use super::{interrupt, runtime};

const SERVICE: &str = "raystack.compass.v1beta1.CompassService";

/// Longer than Compass's own limit, so that a request is seldom repeated while it is still being served.
const TIMEOUT: Duration = Duration::from_secs(70);
/// How long requests may go unanswered, all attempts together, before the client gives up for good.
const MAX_SILENCE: Duration = Duration::from_secs(90);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

const ATTEMPTS: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// A server that asks for a longer pause than this is left to the next run.
const MAX_PAUSE: Duration = Duration::from_secs(120);

struct CompassApi;

impl Api for CompassApi {
    const NAME: &'static str = "Compass";
    const READ_TIMEOUT: Duration = TIMEOUT;

    /// Credentials are among the user's headers, or in the host's URL.
    async fn authorization(&self) -> Result<Option<Secret>> {
        Ok(None)
    }

    /// Not called for single attempts. [`Client::refused`] words the refusals.
    fn explain(&self, _: &Reply) -> String {
        String::new()
    }
}

pub(crate) struct Client {
    http: tidemark_http::Client<CompassApi>,
    origin: String,
    headers: Vec<(String, String)>,
    /// The words of the headers, longest first. A server may quote them in an error.
    secrets: Vec<String>,
    /// When the first request since the latest reply was sent.
    waiting_since: Mutex<Option<Instant>>,
}

pub(crate) struct FailedAttempt {
    pub(crate) error: Error,
    pub(crate) status: Option<StatusCode>,
    /// Whether the request or its reply was over a size limit.
    pub(crate) is_too_large: bool,
    retry_after: Option<Duration>,
}

pub(crate) type Attempt<T> = Result<T, FailedAttempt>;

impl From<Error> for FailedAttempt {
    fn from(error: Error) -> Self {
        Self {
            error,
            status: None,
            is_too_large: false,
            retry_after: None,
        }
    }
}

impl Client {
    /// No error quotes `host` or a header, as either may hold a token.
    pub(crate) fn new(host: &str, headers: &[(String, String)]) -> Result<Self> {
        let endpoint =
            Endpoint::allowing_password("host", host.trim()).map_err(|error| error.context("Compass"))?;
        let url = endpoint.root();
        let words = headers
            .iter()
            .flat_map(|(_, value)| value.split_whitespace())
            .chain(url.password());
        let mut secrets: Vec<_> = words.filter(|word| word.len() > 3).map(str::to_owned).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Ok(Self {
            origin: url.origin().ascii_serialization(),
            http: tidemark_http::Client::new(endpoint, CompassApi)?,
            headers: headers.to_vec(),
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
        self.http.url(path)
    }

    /// Makes one request, which errors call `action`. Only status 200 with the expected JSON is a success.
    pub(crate) fn send<T: DeserializeOwned>(
        &self,
        action: &str,
        method: Method,
        url: Url,
        body: Option<&Value>,
    ) -> Attempt<T> {
        let silence = lock(&self.waiting_since)
            .get_or_insert_with(Instant::now)
            .elapsed();
        let Some(time_left) = MAX_SILENCE.checked_sub(silence) else {
            return Err(self.given_up(action));
        };
        let request = self.request(method, url, body).timeout(TIMEOUT);
        let Some(outcome) = runtime::block_on(time_left, self.http.call_once(&request))? else {
            return Err(self.given_up(action));
        };
        let reply = outcome.map_err(|error| error.context(action))?;
        *lock(&self.waiting_since) = None;
        if reply.status != StatusCode::OK {
            return Err(self.refused(action, &reply));
        }
        serde_json::from_slice(&reply.body).map_err(|_| {
            let message =
                "the reply is not Compass's. Check the host, and that no login page stands in front of it.";
            self.error(Failure::Config, action, message).into()
        })
    }

    fn request(&self, method: Method, url: Url, body: Option<&Value>) -> Request {
        let mut request = Request::new(method, url, body.cloned());
        for (name, value) in &self.headers {
            request = request.header(name.trim(), value.trim());
        }
        request
    }

    /// The failure after [`MAX_SILENCE`], which is not retried.
    fn given_up(&self, action: &str) -> FailedAttempt {
        let seconds = MAX_SILENCE.as_secs();
        let message =
            format!("no reply in {seconds} s. Check the host and that Compass is up, and run again.");
        FailedAttempt {
            retry_after: Some(Duration::MAX),
            ..self.error(Failure::Transient, action, &message).into()
        }
    }

    fn refused(&self, action: &str, reply: &Reply) -> FailedAttempt {
        let status = reply.status;
        let body = reply.json();
        let reason = body["message"]
            .as_str()
            .or(body["error"].as_str())
            .unwrap_or_default();
        // Compass gives an oversized message the status of a rate limit, so only its text tells them apart.
        let is_reply_too_large = reason.contains("exceeds sendMaxBytes");
        let is_too_large = is_reply_too_large
            || status == StatusCode::PAYLOAD_TOO_LARGE
            || reason.contains("larger than configured max");
        let (failure, remedy) = match status.as_u16() {
            _ if is_reply_too_large => (
                Failure::Config,
                "Raise `service.max_send_msg_size` in Compass's config.",
            ),
            _ if is_too_large => (
                Failure::Config,
                "Raise `service.max_recv_msg_size` in Compass's config, or its proxy's limit.",
            ),
            // Compass's own refusals are JSON, except for a route that it lacks.
            404 if body.is_null() && self.answers_ping() => (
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
        let message = match self.redact(reason).as_str() {
            "" => format!("{status}. {remedy}"),
            reason => format!("{status} ({reason}). {remedy}"),
        };
        FailedAttempt {
            error: self.error(failure, action, &message),
            status: Some(status),
            is_too_large,
            retry_after: reply.retry_after(),
        }
    }

    /// Makes the server's text fit for a log: short, on one line, and free of header values.
    fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in &self.secrets {
            text = text.replace(secret, "***");
        }
        text.chars()
            .filter(|character| !character.is_control())
            .take(300)
            .collect()
    }

    /// Whether the host is a Compass, of any version.
    fn answers_ping(&self) -> bool {
        let ping = self.request(Method::GET, self.url(&["ping"]), None);
        let outcome = runtime::block_on(PING_TIMEOUT, self.http.call_once(&ping));
        matches!(outcome, Ok(Some(Ok(reply))) if reply.body == "pong")
    }

    fn error(&self, failure: Failure, action: &str, message: &str) -> Error {
        Error::new(
            failure,
            format!("Compass at {}: {action}: {message}", self.origin),
        )
    }
}

/// Repeats a step while its failures are transient. The step is told whether it has been tried before.
pub(crate) fn retry<T>(mut step: impl FnMut(bool) -> Attempt<T>) -> Result<T> {
    let mut backoff = Backoff::new(FIRST_PAUSE).with_jitter();
    let mut failures = 0;
    loop {
        let FailedAttempt {
            error, retry_after, ..
        } = match step(failures > 0) {
            Ok(done) => return Ok(done),
            Err(failed) => failed,
        };
        failures += 1;
        let pause = retry_after.unwrap_or(backoff.next_pause());
        if error.failure() != Failure::Transient || failures == ATTEMPTS || pause > MAX_PAUSE {
            return Err(error);
        }
        log::warn!("Trying again in {:.1} s after: {error}", pause.as_secs_f32());
        let end = Instant::now() + pause;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            interrupt::check()?;
            thread::sleep(left.min(Duration::from_millis(100)));
        }
    }
}
