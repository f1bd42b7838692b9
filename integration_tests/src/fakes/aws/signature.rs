//! Checks Signature Version 4, with none of the code that makes it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chrono::{NaiveDateTime, Utc};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::{digest, hmac};

use super::{REGION, secret_of, session_token_of};
use crate::Request;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');
const MAX_AGE_SECONDS: i64 = 900;

/// Starts the id of a temporary key. The rest is its expiry, in seconds since 1970.
pub(super) const TEMPORARY: &str = "ASIA";

struct Claim<'a> {
    /// `KEY/DAY/REGION/SERVICE/aws4_request`.
    credential: &'a str,
    time: &'a str,
    session_token: Option<&'a str>,
    signature: &'a str,
}

impl Claim<'_> {
    fn holds(&self, service: &str, canonical_request: &str) -> bool {
        let Some((key_id, scope)) = self.credential.split_once('/') else {
            return false;
        };
        let Ok(signed_at) = NaiveDateTime::parse_from_str(self.time, "%Y%m%dT%H%M%SZ") else {
            return false;
        };
        let now = Utc::now().timestamp();
        let is_key_valid = match key_id.strip_prefix(TEMPORARY) {
            Some(expiry) => {
                expiry.parse().is_ok_and(|expiry: i64| now < expiry)
                    && self.session_token == Some(&session_token_of(key_id))
            }
            None => self.session_token.is_none(),
        };
        let sign = |key: &[u8], text: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes())
                .as_ref()
                .to_vec()
        };
        let key = scope
            .split('/')
            .fold(format!("AWS4{}", secret_of(key_id)).into_bytes(), |key, part| {
                sign(&key, part)
            });
        let text = format!(
            "AWS4-HMAC-SHA256\n{}\n{scope}\n{}",
            self.time,
            sha256(canonical_request)
        );
        is_key_valid
            && (now - signed_at.and_utc().timestamp()).abs() < MAX_AGE_SECONDS
            && scope == format!("{}/{REGION}/{service}/aws4_request", signed_at.format("%Y%m%d"))
            && hex::encode(sign(&key, &text)) == self.signature
    }
}

fn sha256(text: &str) -> String {
    hex::encode(digest::digest(&digest::SHA256, text.as_bytes()))
}

/// The parameters of `HOST/?QUERY`, if it is signed for `service`.
pub(super) fn presigned_parameters(url: &str, host: &str, service: &str) -> Option<BTreeMap<String, String>> {
    let query = url.strip_prefix(host)?.strip_prefix("/?")?;
    let mut parameters: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    let signature = parameters.remove("X-Amz-Signature")?;
    parameters.remove("User-Agent");
    let pairs: Vec<_> = parameters
        .iter()
        .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, RESERVED)))
        .collect();
    let canonical = format!("GET\n/\n{}\nhost:{host}\n\nhost\n{}", pairs.join("&"), sha256(""));
    let claim = Claim {
        credential: parameters.get("X-Amz-Credential")?,
        time: parameters.get("X-Amz-Date")?,
        session_token: parameters.get("X-Amz-Security-Token").map(String::as_str),
        signature: &signature,
    };
    claim.holds(service, &canonical).then_some(parameters)
}

pub(crate) fn is_valid_kafka_token(token: &str) -> bool {
    let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap_or_default()).unwrap_or_default();
    let host = format!("https://kafka.{REGION}.amazonaws.com");
    let parameters = presigned_parameters(
        url.trim_start_matches("https://"),
        &host["https://".len()..],
        "kafka-cluster",
    );
    url.starts_with(&host)
        && url.contains("&User-Agent=")
        && parameters.is_some_and(|found| found["Action"] == "kafka-cluster:Connect")
}

/// Whether a request with a text body has the right signature in its headers.
pub(super) fn is_signed(request: &Request, service: &str) -> Option<bool> {
    let part = |name: &str| {
        request
            .header("authorization")?
            .split([' ', ','])
            .find_map(|part| part.strip_prefix(name))
    };
    let names = part("SignedHeaders=")?;
    let mut headers = String::new();
    for name in names.split(';') {
        headers += &format!("{name}:{}\n", request.header(name)?);
    }
    let canonical = format!(
        "{}\n{}\n\n{headers}\n{names}\n{}",
        request.verb,
        request.path(),
        sha256(request.body.as_str()?)
    );
    let claim = Claim {
        credential: part("Credential=")?,
        time: request.header("x-amz-date")?,
        session_token: request.header("x-amz-security-token"),
        signature: part("Signature=")?,
    };
    Some(claim.holds(service, &canonical))
}
