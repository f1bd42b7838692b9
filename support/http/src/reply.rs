//! A service's reply, and whether it calls for a retry.

use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde_json::Value;

/// A reply that has been read to its end.
pub struct Reply {
    /// The HTTP status.
    pub status: StatusCode,
    pub(crate) headers: HeaderMap,
    /// The raw body.
    pub body: Bytes,
}

/// Whether to retry a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Do not retry. The reply may be a success or an error.
    Final,
    /// The failure is transient. Holds the wait that the service asked for, if any.
    Retry(Option<Duration>),
    /// A rate limit is in force for this long.
    Limited(Duration),
}

impl Reply {
    /// A JSON reply for [`Client::with_canned_replies`](crate::Client::with_canned_replies).
    /// Panics if the status or a header is invalid.
    pub fn canned(status: u16, headers: &[(&'static str, &str)], body: &Value) -> Self {
        let mut header_map = HeaderMap::new();
        for (name, value) in headers {
            header_map.append(*name, value.parse().expect("a valid header"));
        }
        Self {
            status: StatusCode::from_u16(status).expect("a valid status"),
            headers: header_map,
            body: body.to_string().into(),
        }
    }

    /// A header's value, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().map(str::trim)
    }

    /// The wait that `Retry-After` asks for, in seconds or as a date.
    pub fn retry_after(&self) -> Option<Duration> {
        let text = self.header(RETRY_AFTER.as_str())?;
        if let Ok(seconds) = text.parse() {
            return Some(Duration::from_secs(seconds));
        }
        Some(self.until(DateTime::parse_from_rfc2822(text).ok()?.to_utc()))
    }

    /// The service's clock, from the `Date` header.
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

    /// The body as JSON, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The string at a JSON pointer in the body, shortened for a message. Empty if there is none.
    pub fn text_at(&self, pointer: &str) -> String {
        self.json()
            .pointer(pointer)
            .and_then(|text| text.as_str())
            .unwrap_or_default()
            .trim_end_matches('.')
            .chars()
            .take(500)
            .collect()
    }

    /// The default verdict, from the status and `Retry-After`.
    pub fn verdict(&self) -> Verdict {
        match self.status.as_u16() {
            429 => self.retry_after().map_or(Verdict::Retry(None), Verdict::Limited),
            408 | 500 | 502..=504 | 529 => Verdict::Retry(self.retry_after()),
            _ => Verdict::Final,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_and_retry_after_decide_the_verdict() {
        let verdict = |status, headers: &[_]| Reply::canned(status, headers, &Value::Null).verdict();
        let seconds = Duration::from_secs;
        assert_eq!(verdict(404, &[]), Verdict::Final);
        assert_eq!(verdict(501, &[]), Verdict::Final);
        assert_eq!(verdict(429, &[]), Verdict::Retry(None));
        assert_eq!(
            verdict(503, &[("retry-after", "7")]),
            Verdict::Retry(Some(seconds(7)))
        );
        let dated = [
            ("date", "Mon, 01 Jan 2024 00:00:00 GMT"),
            ("retry-after", "Mon, 01 Jan 2024 00:01:30 GMT"),
        ];
        assert_eq!(verdict(429, &dated), Verdict::Limited(seconds(90)));
    }
}
