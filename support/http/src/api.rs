//! What a connector tells the client about its service.

use std::time::Duration;

use reqwest::StatusCode;
use tidemark_protocol::{Result, Secret};

use crate::{Reply, Verdict};

/// What is particular to one service.
pub trait Api: Send + Sync {
    /// What messages call it, such as `The schema registry`.
    const NAME: &'static str;

    /// How often a request is made before its fault is reported.
    const ATTEMPTS: u32 = 6;

    /// Whether a redirect is followed. Credentials never leave the endpoint's origin.
    const FOLLOWS_REDIRECTS: bool = false;

    /// How long one request may wait in all. A service that asks for more is left to the next run.
    fn patience(&self) -> Duration {
        Duration::from_secs(120)
    }

    /// The headers of every request, with their names in lower case.
    fn headers(&self) -> Vec<(&'static str, &str)> {
        Vec::new()
    }

    /// Whether a reply says that a resource does not exist.
    fn is_missing(&self, reply: &Reply) -> bool {
        reply.status == StatusCode::NOT_FOUND
    }

    /// The value of the `Authorization` header. It is asked for before every attempt.
    fn authorization(&self) -> impl Future<Output = Result<Option<Secret>>> + Send;

    /// Whether to make a request again.
    fn judge(&self, reply: &Reply) -> Verdict {
        reply.verdict()
    }

    /// What the service said of a refusal, and what the user can do about it.
    fn explain(&self, reply: &Reply) -> String;
}
