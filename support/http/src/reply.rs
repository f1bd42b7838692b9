//! What a service answered, and what to do about it.

use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

/// A whole reply.
pub struct Reply {
    /// Its status.
    pub status: StatusCode,
    pub(crate) headers: HeaderMap,
    /// Its body.
    pub body: Bytes,
}

/// Whether a request is to be made again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The reply stands, whether it is a success or a refusal.
    Final,
    /// The fault may pass, after this long if the service said.
    Retry(Option<Duration>),
    /// A rate limit is in force for this long.
    Limited(Duration),
}

impl Reply {
    /// A header's value, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().map(str::trim)
    }

    /// The wait that `Retry-After` asks for, in seconds or as a date.
    pub fn retry_after(&self) -> Option<Duration> {
        let text = self.header(RETRY_AFTER.as_str())?;
        let until = || Some(self.until(DateTime::parse_from_rfc2822(text).ok()?.to_utc()));
        text.parse().ok().map(Duration::from_secs).or_else(until)
    }

    /// The service's time.
    pub fn date(&self) -> Option<DateTime<Utc>> {
        Some(DateTime::parse_from_rfc2822(self.header("date")?).ok()?.to_utc())
    }

    /// How long it is until a time on the service's clock.
    pub fn until(&self, time: DateTime<Utc>) -> Duration {
        (time - self.date().unwrap_or_else(Utc::now))
            .to_std()
            .unwrap_or_default()
    }

    /// The address in `Link: <address>; rel="relation"`.
    pub(crate) fn link(&self, relation: &str) -> Option<&str> {
        let links = self
            .headers
            .get_all("link")
            .iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|text| text.split('<'));
        let wanted = format!("rel={relation}");
        let is_wanted = |relations: &str| {
            relations
                .split([';', ','])
                .any(|part| part.trim().replace('"', "") == wanted)
        };
        links
            .filter_map(|link| link.split_once('>'))
            .find(|(_, relations)| is_wanted(relations))
            .map(|(address, _)| address)
    }

    /// The text at a JSON pointer in the body, for a message.
    pub fn text_at(&self, pointer: &str) -> String {
        let body: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        body.pointer(pointer)
            .and_then(|text| text.as_str())
            .unwrap_or_default()
            .trim_end_matches('.')
            .chars()
            .take(500)
            .collect()
    }

    /// What the status alone calls for.
    pub fn verdict(&self) -> Verdict {
        match self.status.as_u16() {
            429 => self.retry_after().map_or(Verdict::Retry(None), Verdict::Limited),
            408 | 500 | 502..=504 | 529 => Verdict::Retry(self.retry_after()),
            _ => Verdict::Final,
        }
    }
}
