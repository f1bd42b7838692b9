//! An access token, and the OAuth reply that grants one.

use chrono::{DateTime, TimeDelta, Utc};
use reqwest::RequestBuilder;
use serde::Deserialize;
use tidemark_protocol::{Result, Secret};

use super::http;

/// A token is replaced this long before its end.
const MARGIN: TimeDelta = TimeDelta::seconds(60);

pub(super) struct Token {
    pub(super) value: Secret,
    /// `None` if the grant named no end. The token is then used until it is refused.
    pub(super) expires_at: Option<DateTime<Utc>>,
}

impl Token {
    pub(super) fn is_fresh(&self) -> bool {
        self.expires_at.is_none_or(|end| Utc::now() + MARGIN < end)
    }
}

#[derive(Deserialize)]
pub(super) struct Grant {
    access_token: Secret,
    expires_in: Option<u32>,
    /// Replaces the one that was used.
    pub(super) refresh_token: Option<Secret>,
}

impl Grant {
    pub(super) async fn fetch(request: RequestBuilder, remedy: &str) -> Result<Self> {
        http::json(request, remedy).await
    }

    pub(super) fn token(self) -> Token {
        let expires_at = self
            .expires_in
            .map(|seconds| Utc::now() + TimeDelta::seconds(seconds.into()));
        Token {
            value: self.access_token,
            expires_at,
        }
    }
}
