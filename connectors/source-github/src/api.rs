//! GitHub's REST API and its rate limits. Requests are sent one at a time, as GitHub asks.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use chrono::{DateTime, Datelike, SecondsFormat, TimeDelta, Utc};
use tidemark_http::{Api, Client, Endpoint, Paged, Paging, Reply, Request, Verdict};
use tidemark_protocol::feed::Page;
use tidemark_protocol::{Result, Secret, lock};

use crate::config::Config;

const VERSION: &str = "2026-03-10";

/// The last version whose pull requests have `merge_commit_sha`, and the one that every Enterprise Server
/// has.
pub(crate) const OLDER_VERSION: &str = "2022-11-28";
pub(crate) const VERSION_HEADER: &str = "x-github-api-version";

pub(crate) const PER_PAGE: usize = 100;

/// A `since` at the epoch returns an empty listing. GitHub does not document the earliest date that works, so
/// this year leaves a wide margin.
pub(crate) const FIRST_FILTER_YEAR: i32 = 1980;

/// The wait that GitHub asks for after a secondary rate limit with no `Retry-After`. It doubles each time.
const SECONDARY_WAIT: Duration = Duration::from_secs(60);

pub(crate) struct GitHubApi {
    limits: Mutex<RateLimits>,
    version: &'static str,
    patience: Duration,
}

struct RateLimits {
    /// Each token, and when its quota is renewed. The first token is the one in use.
    tokens: Vec<(Secret, Instant)>,
    /// How many replies in a row were secondary rate limits.
    secondary_limits: u32,
}

impl GitHubApi {
    pub(crate) fn client(config: &Config) -> Result<Client<Self>> {
        let endpoint = Endpoint::new("api_url", config.api_url())?;
        let tokens = config
            .tokens()?
            .into_iter()
            .map(|token| (token, Instant::now()))
            .collect();
        let is_enterprise_server = endpoint.root().path().contains("/api/v3");
        let api = Self {
            limits: Mutex::new(RateLimits {
                tokens,
                secondary_limits: 0,
            }),
            version: if is_enterprise_server {
                OLDER_VERSION
            } else {
                VERSION
            },
            patience: Duration::from_mins(config.max_waiting_time.unwrap_or(120).into()),
        };
        Client::new(endpoint, api)
    }
}

impl Api for GitHubApi {
    const NAME: &'static str = "GitHub";
    /// A repository that was renamed or transferred answers with a redirect.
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
        Ok(Some(lock(&self.limits).tokens[0].0.clone()))
    }

    // GitHub has no error codes for these cases, so some are recognized by their message.
    fn judge(&self, reply: &Reply) -> Verdict {
        let mut limits = lock(&self.limits);
        let earlier_limits = std::mem::take(&mut limits.secondary_limits);
        // A diff that is too large to generate fails the same way on every attempt.
        if reply.status == 500 && reply.text_at("/message").contains("taking too long") {
            return Verdict::Final;
        }
        if !matches!(reply.status.as_u16(), 403 | 429) {
            return reply.verdict();
        }
        if let Some(wait) = reply.retry_after() {
            return Verdict::Limited(wait);
        }
        if let Some(reset) = exhausted_quota_reset(reply) {
            // Switch to the token whose quota is renewed first. That may be one with quota left.
            limits.tokens[0].1 = Instant::now() + reply.until(reset) + Duration::from_secs(1);
            limits.tokens.sort_by_key(|(_, renewed)| *renewed);
            return Verdict::Limited(limits.tokens[0].1.saturating_duration_since(Instant::now()));
        }
        let message = reply.text_at("/message");
        if reply.status == 403 && !message.contains("rate limit") && !message.contains("abuse") {
            return Verdict::Final;
        }
        limits.secondary_limits = earlier_limits + 1;
        Verdict::Limited(SECONDARY_WAIT * (1 << earlier_limits.min(10)))
    }

    fn explain(&self, reply: &Reply) -> String {
        let message = reply.text_at("/message");
        let remedy = match reply.status.as_u16() {
            401 => "Check the token in `credentials`.",
            403 | 429 if message.contains("rate limit") => "Run again later, or raise `max_waiting_time`.",
            403 => {
                "Let the token read this, and authorize it for the organization's single sign-on, or \
                 deselect the stream."
            }
            404 => "Check `org`, `repositories` and `api_url`, and that the token may see them.",
            429 | 500.. => "Run again later.",
            _ => "Check `api_url`, or take the repository or the stream out of the sync.",
        };
        format!("{message}. {remedy}")
    }
}

/// When the token's quota is renewed, if the reply says that it is used up.
fn exhausted_quota_reset(reply: &Reply) -> Option<DateTime<Utc>> {
    if reply.header("x-ratelimit-remaining")? != "0" {
        return None;
    }
    DateTime::from_timestamp(reply.header("x-ratelimit-reset")?.parse().ok()?, 0)
}

impl Paged for GitHubApi {
    const PAGING: Paging = Paging::LinkHeader;
    const ITEMS: &'static str = "";
}

/// The request for a listing's first page. `path` is split at slashes, so the names in it must come from
/// GitHub or have been validated.
pub(crate) fn listing(client: &Client<GitHubApi>, path: &str) -> Request {
    resource(client, path).query("per_page", &PER_PAGE.to_string())
}

pub(crate) fn resource(client: &Client<GitHubApi>, path: &str) -> Request {
    client.request(path.split('/'))
}

/// Whether the resource is hidden from the token, or blocked. It may still exist.
pub(crate) fn is_denied(reply: &Reply) -> bool {
    matches!(reply.status.as_u16(), 403 | 404 | 451)
}

/// An ETag covers one page. If that page is full, an item can be added on the next without changing the ETag.
pub(crate) fn etag_covers_listing(page: &Page) -> bool {
    page.next.is_none() && page.items.len() < PER_PAGE
}

pub(crate) fn format_time(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// The `since` parameter that includes `time`, or `None` if the time is too early to filter by. It may let
/// earlier items through, so callers filter too.
pub(crate) fn since(time: DateTime<Utc>) -> Option<String> {
    // GitHub's docs have said both that `since` includes its own second and that it does not.
    let time = time - TimeDelta::seconds(1);
    (time.year() >= FIRST_FILTER_YEAR).then(|| format_time(time))
}
