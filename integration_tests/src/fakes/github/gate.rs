//! The checks on every request: credentials, versions, rate limits, ETags and the faults that a test sets up.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use chrono::DateTime;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::routes::Call;
use super::{TOKENS, World};
use crate::fakes::http::{Reply, Request};

const VERSIONS: [&str; 2] = ["2022-11-28", "2026-03-10"];

type Change = Box<dyn FnOnce(&mut World) + Send>;

#[derive(Default)]
pub struct Gate {
    /// Acts as an Enterprise Server that has only the older version, below `/api/v3`.
    pub is_enterprise: bool,
    /// `(text, status, message)`: refuses requests whose targets contain the text.
    pub refusals: Vec<(&'static str, u16, &'static str)>,
    /// Replaces the fake's own origin in links and redirects.
    pub origin: Option<String>,
    pub(super) log: Vec<Exchange>,
    changes: Vec<(&'static str, usize, Change)>,
    /// When each token's quota is renewed.
    exhausted: BTreeMap<String, Instant>,
    /// A secondary limit's status, its end, and whether replies have `Retry-After`.
    throttled: Option<(u16, Instant, bool)>,
}

/// A request and how it was answered.
#[derive(Debug)]
pub struct Exchange {
    /// The path and query, percent-decoded.
    pub target: String,
    pub token: Option<String>,
    pub status: u16,
}

impl Gate {
    /// Makes a change after `count` more requests whose targets contain `text` have been answered.
    pub fn after(
        &mut self,
        count: usize,
        text: &'static str,
        change: impl FnOnce(&mut World) + Send + 'static,
    ) {
        self.changes.push((text, count, Box::new(change)));
    }

    /// Uses up a token's primary limit.
    pub fn exhaust(&mut self, token: &str, seconds: u64) {
        self.exhausted
            .insert(token.into(), Instant::now() + Duration::from_secs(seconds));
    }

    /// Puts a secondary limit in force.
    pub fn throttle(&mut self, status: u16, seconds: u64, has_retry_after: bool) {
        self.throttled = Some((
            status,
            Instant::now() + Duration::from_secs(seconds),
            has_retry_after,
        ));
    }

    /// A limit refuses at least one request, however late that request comes.
    fn limit(&mut self, token: &str, now: i64) -> Option<Reply> {
        let left = |end: Instant| end.saturating_duration_since(Instant::now()).as_secs_f64().ceil() as i64;
        let has_refused = self
            .log
            .last()
            .is_some_and(|last| matches!(last.status, 403 | 429));
        self.exhausted.retain(|_, end| !has_refused || left(*end) > 0);
        self.throttled
            .take_if(|(_, end, _)| has_refused && left(*end) == 0);
        let quota = |remaining: u32, wait: i64| {
            format!(
                "x-ratelimit-limit: 5000\r\nx-ratelimit-remaining: {remaining}\r\nx-ratelimit-reset: {}",
                now + wait
            )
        };
        if let Some(end) = self.exhausted.get(token) {
            return Some(with(
                refusal(403, "API rate limit exceeded for user ID 1."),
                quota(0, left(*end)),
            ));
        }
        let (status, end, has_retry_after) = self.throttled?;
        let message =
            "You have exceeded a secondary rate limit. Please wait a few minutes before you try again.";
        let reply = with(refusal(status, message), quota(4000, 3000));
        Some(if has_retry_after {
            with(reply, format!("retry-after: {}", left(end)))
        } else {
            reply
        })
    }
}

pub(super) fn answer(world: &mut World, request: &Request) -> Reply {
    let token = request
        .header("authorization")
        .and_then(|value| value.strip_prefix("Bearer "));
    let target = percent_decode_str(&request.target)
        .decode_utf8_lossy()
        .into_owned();
    let reply = admit(world, request, &target, token);
    let date = DateTime::from_timestamp(world.now, 0)
        .expect("a time")
        .format("date: %a, %d %b %Y %T GMT");
    let reply = with(
        reply,
        format!("{date}\r\ncontent-type: application/json; charset=utf-8"),
    );
    for (text, count, change) in std::mem::take(&mut world.gate.changes) {
        match count - usize::from(target.contains(text)) {
            0 => change(world),
            count => world.gate.changes.push((text, count, change)),
        }
    }
    world.gate.log.push(Exchange {
        target,
        token: token.map(str::to_owned),
        status: reply.status,
    });
    reply
}

fn admit(world: &mut World, request: &Request, target: &str, token: Option<&str>) -> Reply {
    let gate = &mut world.gate;
    let (prefix, versions) = if gate.is_enterprise {
        ("/api/v3", &VERSIONS[..1])
    } else {
        ("", &VERSIONS[..])
    };
    let version = request.header("x-github-api-version").unwrap_or(VERSIONS[0]);
    if request.header("user-agent").is_none() {
        return refusal(
            403,
            "Request forbidden by administrative rules. Please make sure your request has a User-Agent header",
        );
    }
    if !versions.contains(&version) {
        return refusal(400, "Bad Request");
    }
    let Some(token) = token.filter(|token| TOKENS.contains(token)) else {
        return refusal(401, "Bad credentials");
    };
    if let Some(reply) = gate.limit(token, world.now) {
        return reply;
    }
    if let Some((_, status, message)) = gate.refusals.iter().find(|(text, ..)| target.contains(text)) {
        return refusal(*status, message);
    }
    let origin = gate
        .origin
        .clone()
        .unwrap_or_else(|| format!("http://{}", request.header("host").unwrap_or_default()));
    let path = request
        .path()
        .strip_prefix(prefix)
        .filter(|_| request.verb == "GET");
    let call = Call {
        world,
        request,
        root: origin + prefix,
        is_older: version == VERSIONS[0],
    };
    let reply = path
        .and_then(|path| call.route(path))
        .unwrap_or_else(|| refusal(404, "Not Found"));
    if reply.status != 200 {
        return reply;
    }
    // The ETag covers one page's body, but not the links.
    let etag = format!("W/\"{}\"", sha((token, request.header("accept"), &reply.body)));
    let is_unchanged = request.header("if-none-match") == Some(&etag);
    let reply = if is_unchanged {
        Reply {
            status: 304,
            header: None,
            body: String::new(),
        }
    } else {
        reply
    };
    with(
        reply,
        format!("etag: {etag}\r\nx-github-api-version-selected: {version}"),
    )
}

pub(super) fn refusal(status: u16, message: &str) -> Reply {
    let body = json!({"message": message, "documentation_url": "https://docs.github.com/rest", "status": status.to_string()});
    Reply::json(status, body)
}

pub(super) fn with(mut reply: Reply, header: String) -> Reply {
    reply.header = Some(match reply.header {
        Some(earlier) => format!("{earlier}\r\n{header}"),
        None => header,
    });
    reply
}

pub(super) fn sha(content: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    format!("{:040x}", hasher.finish())
}
