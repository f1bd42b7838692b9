//! An access token, and the OAuth reply that grants one.

use chrono::{DateTime, TimeDelta, Utc};
use serde::Deserialize;
use tidemark_protocol::Secret;

/// A token is replaced this long before it expires.
const EXPIRY_MARGIN: TimeDelta = TimeDelta::seconds(60);

pub(super) struct Token {
    pub(super) value: Secret,
    /// `None` if the grant gave no expiry time. The token is then used until it is refused.
    pub(super) expires_at: Option<DateTime<Utc>>,
}

impl Token {
    pub(super) fn is_fresh(&self) -> bool {
        self.expires_at.is_none_or(|end| Utc::now() + EXPIRY_MARGIN < end)
    }
}

/// An OAuth token endpoint's successful reply.
#[derive(Deserialize)]
pub(super) struct Grant {
    access_token: Secret,
    expires_in: Option<u32>,
    /// A new refresh token, which replaces the one in the request.
    pub(super) refresh_token: Option<Secret>,
}

impl Grant {
    pub(super) fn into_token(self) -> Token {
        let expires_at = self
            .expires_in
            .map(|seconds| Utc::now() + TimeDelta::seconds(seconds.into()));
        Token {
            value: self.access_token,
            expires_at,
        }
    }
}
