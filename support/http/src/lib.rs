//! Tidemark's HTTP client. It follows pages, retries transient failures, waits out rate limits, and sends
//! credentials to one origin only.
//!
//! Describe a service by implementing [`Api`], and [`Paged`] if it has listings. Then call it through a
//! [`Client`]. In tests, [`Client::with_canned_replies`] replaces the network.

mod api;
mod client;
mod download;
mod endpoint;
mod paging;
mod reply;
mod request;

pub use api::Api;
pub use client::Client;
pub use download::Download;
pub use endpoint::Endpoint;
pub use paging::{Paged, Paging};
pub use reply::{Reply, Verdict};
pub use request::Request;
pub use reqwest::{Method, StatusCode};
pub use url::Url;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tidemark_protocol::Secret;

/// The value of an `Authorization` header for a user and a password.
pub fn basic(username: &str, password: &str) -> Secret {
    format!(
        "Basic {}",
        BASE64_STANDARD.encode(format!("{username}:{password}"))
    )
    .into()
}

/// The value of an `Authorization` header for a token.
pub fn bearer(token: &str) -> Secret {
    format!("Bearer {}", token.trim()).into()
}
