//! The HTTP client of Tidemark's sources. It pages, retries what may pass, waits out rate limits, and
//! sends credentials to one origin only.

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
