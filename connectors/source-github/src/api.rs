//! GitHub's REST API. Requests are made one at a time, as it asks.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use chrono::{DateTime, Datelike, SecondsFormat, TimeDelta, Utc};
use serde_json::Value;
use tidemark_http::{Api, Client, Endpoint, Paged, Paging, Reply, Request, Verdict};
use tidemark_protocol::{Result, Secret};

use crate::config::Config;

const VERSION: &str = "2026-03-10";

/// The last version whose pull requests have `merge_commit_sha`, and the one that every Enterprise Server has.
pub(crate) const OLDER_VERSION: &str = "2022-11-28";
pub(crate) const VERSION_HEADER: &str = "x-github-api-version";

pub(crate) const PER_PAGE: usize = 100;

/// A filter at the epoch gives an empty listing. GitHub does not say where that ends, so this keeps well clear.
pub(crate) const FIRST_FILTER_YEAR: i32 = 1980;

/// What GitHub asks for after a secondary limit with no `Retry-After`. It doubles each time.
const SECONDARY_WAIT: Duration = Duration::from_secs(60);

pub(crate) struct Hub {
    limits: Mutex<Limits>,
    version: &'static str,
    patience: Duration,
}

struct Limits {
    /// Each token, and when its quota is renewed. The first is in use.
    tokens: Vec<(Secret, Instant)>,
    /// Secondary limits in a row.
    strikes: u32,
}

impl Hub {
    pub(crate) fn client(config: &Config) -> Result<Client<Self>> {
        let endpoint = Endpoint::new("api_url", config.api_url())?;
        let tokens = config
            .tokens()?
            .into_iter()
            .map(|token| (token, Instant::now()))
            .collect();
        let api = Self {
            limits: Mutex::new(Limits { tokens, strikes: 0 }),
            version: if endpoint.root().path().contains("/api/v3") {
                OLDER_VERSION
            } else {
                VERSION
            },
            patience: Duration::from_mins(config.max_waiting_time.unwrap_or(120).into()),
        };
        Client::new(endpoint, api)
    }

    fn limits(&self) -> MutexGuard<'_, Limits> {
        self.limits.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Api for Hub {
    const NAME: &'static str = "GitHub";
    /// A repository that was renamed or transferred answers with one.
    const FOLLOWS_REDIRECTS: bool = true;

    fn patience(&self) -> Duration {
        self.patience
    }

    fn headers(&self) -> Vec<(&'static str, &str)> {
        vec![
            ("accept", "application/vnd.github+json"),
            (VERSION_HEADER, self.version),
        ]
    }

    async fn authorization(&self) -> Result<Option<Secret>> {
        Ok(Some(self.limits().tokens[0].0.clone()))
    }

    fn judge(&self, reply: &Reply) -> Verdict {
        let mut limits = self.limits();
        let strikes = std::mem::take(&mut limits.strikes);
        // A diff that is too large stays so.
        if reply.status == 500 && reply.text_at("/message").contains("taking too long") {
            return Verdict::Final;
        }
        if !matches!(reply.status.as_u16(), 403 | 429) {
            return reply.verdict();
        }
        if let Some(wait) = reply.retry_after() {
            return Verdict::Limited(wait);
        }
        let reset = reply
            .header("x-ratelimit-reset")
            .and_then(|second| DateTime::from_timestamp(second.parse().ok()?, 0));
        if let Some(reset) = reset.filter(|_| reply.header("x-ratelimit-remaining") == Some("0")) {
            limits.tokens[0].1 = Instant::now() + reply.until(reset) + Duration::from_secs(1);
            limits.tokens.sort_by_key(|(_, renewed)| *renewed);
            return Verdict::Limited(limits.tokens[0].1.saturating_duration_since(Instant::now()));
        }
        if reply.status == 403
            && !["rate limit", "abuse"]
                .iter()
                .any(|words| reply.text_at("/message").contains(words))
        {
            return Verdict::Final;
        }
        limits.strikes = strikes + 1;
        Verdict::Limited(SECONDARY_WAIT * (1 << strikes.min(10)))
    }

    fn explain(&self, reply: &Reply) -> String {
        let message = reply.text_at("/message");
        let remedy = match reply.status.as_u16() {
            401 => "Check the token in `credentials`.",
            403 | 429 if message.contains("rate limit") => "Run again later, or raise `max_waiting_time`.",
            403 => {
                "Let the token read this, and authorize it for the organization's single sign-on, or deselect the stream."
            }
            404 => "Check `org`, `repositories` and `api_url`, and that the token may see them.",
            429 | 500.. => "Run again later.",
            _ => "Check `api_url`, or take the repository or the stream out of the sync.",
        };
        format!("{message}. {remedy}")
    }
}

impl Paged for Hub {
    const PAGING: Paging = Paging::LinkHeader;
    const ITEMS: &'static str = "";
}

/// The first page of a listing. `path` is made of names that GitHub gave, or that were checked.
pub(crate) fn listing(client: &Client<Hub>, path: &str) -> Request {
    resource(client, path).query("per_page", &PER_PAGE.to_string())
}

pub(crate) fn resource(client: &Client<Hub>, path: &str) -> Request {
    client.request(path.split('/'))
}

/// Whether the token may not see something, or it is blocked. It may well exist.
pub(crate) fn is_denied(reply: &Reply) -> bool {
    matches!(reply.status.as_u16(), 403 | 404 | 451)
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn spelled(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// The value of `since` that lets a time through, unless the parameter is better left out. Callers filter too.
pub(crate) fn since(time: DateTime<Utc>) -> Option<String> {
    // GitHub's docs have said both that `since` includes its own second and that it does not.
    let time = time - TimeDelta::seconds(1);
    (time.year() >= FIRST_FILTER_YEAR).then(|| spelled(time))
}
