//! What a connector tells the client about its service.

use std::time::Duration;

use reqwest::StatusCode;
use tidemark_protocol::{Result, Secret};

use crate::{Reply, Verdict};

/// One service's authentication, headers, retry rules and error messages.
pub trait Api: Send + Sync {
    /// The service's name in messages, such as `The schema registry`.
    const NAME: &'static str;

    /// How many times a request is sent before its transient failure is reported.
    const ATTEMPTS: u32 = 6;

    /// Whether a redirect is followed. Credentials never leave the endpoint's origin.
    const FOLLOWS_REDIRECTS: bool = false;

    /// How long the service may stay silent in the middle of a request.
    const READ_TIMEOUT: Duration = Duration::from_secs(50);

    /// The total time that one request may wait between attempts. If the service asks for a longer wait,
    /// the request fails with a transient error.
    fn patience(&self) -> Duration {
        Duration::from_secs(120)
    }

    /// The headers to send with every request.
    fn headers(&self) -> Vec<(&'static str, &str)> {
        Vec::new()
    }

    /// Whether a reply says that a resource does not exist.
    fn is_missing(&self, reply: &Reply) -> bool {
        reply.status == StatusCode::NOT_FOUND
    }

    /// The value of the `Authorization` header. Called before every attempt, so a token can be renewed.
    fn authorization(&self) -> impl Future<Output = Result<Option<Secret>>> + Send;

    /// Decides whether a reply is final or the request should be retried.
    fn judge(&self, reply: &Reply) -> Verdict {
        reply.verdict()
    }

    /// The service's reason for an error reply, and what the user can do about it.
    fn explain(&self, reply: &Reply) -> String;
}
