//! The requests of a login. No error quotes a request, or more of a reply than its stated reason.

use std::error::Error as _;
use std::time::Duration;

use reqwest::{Method, RequestBuilder, Url, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidemark_protocol::{Error, Failure, Result};

use super::redaction::Secrets;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);

/// Starts a request. HTTPS goes through `HTTPS_PROXY`. Plain HTTP goes through no proxy, because it is meant for the
/// machine's own metadata server. Tokens last an hour, so no connection is worth keeping.
pub(super) fn request(method: Method, address: &str) -> Result<RequestBuilder> {
    let url = Url::parse(address)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| {
        Error::config("The credentials hold an address that is not a web address. Create them again.")
    })?;
    // It fails only if a provider is installed already.
    #[allow(deprecated, reason = "the workspace builds no other provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = reqwest::Client::builder()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(TIMEOUT);
    if url.scheme() == "http" {
        builder = builder.no_proxy().tls_certs_only([]);
    }
    let client = builder.build().map_err(|error| {
        Error::config(format!(
            "Cannot set up HTTPS ({}). Install root certificates.",
            root_cause(error)
        ))
    })?;
    Ok(client.request(method, url))
}

pub(super) fn post_form(address: &str, fields: &[(&str, &str)]) -> Result<RequestBuilder> {
    let body = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(fields)
        .finish();
    Ok(request(Method::POST, address)?
        .header("content-type", "application/x-www-form-urlencoded")
        .body(body))
}

/// The body of a successful reply. `remedy` is for a refusal.
pub(super) async fn text(request: RequestBuilder, remedy: &str) -> Result<String> {
    let (client, request) = request.build_split();
    let request = request.map_err(|_| {
        Error::config("The credentials hold a header that is not one line of text. Create them again.")
    })?;
    let origin = request.url().origin().ascii_serialization();
    let secrets = Secrets::of(&request);
    let unanswered = |error: reqwest::Error| {
        let cause = root_cause(error);
        let failure = if cause.contains("certificate") {
            Failure::Config
        } else {
            Failure::Transient
        };
        let remedy = "Check the network, `HTTPS_PROXY` and the root certificates, and run again.";
        Error::new(
            failure,
            format!("No access token could be had from {origin} ({cause}). {remedy}"),
        )
    };
    let reply = client.execute(request).await.map_err(unanswered)?;
    let status = reply.status();
    let body = reply.text().await.map_err(unanswered)?;
    match status.as_u16() {
        200..300 => Ok(body),
        408 | 429 | 500.. => Err(Error::transient(format!(
            "No access token could be had from {origin} ({status}). Run again later."
        ))),
        _ => Err(Error::config(format!(
            "{origin} refused the credentials ({status}{}). {remedy}",
            reason(&body, &secrets)
        ))),
    }
}

pub(super) async fn json<T: DeserializeOwned>(request: RequestBuilder, remedy: &str) -> Result<T> {
    serde_json::from_str(&text(request, remedy).await?).map_err(|_| {
        Error::transient(
            "No access token could be had (a reply is not as documented). Check the network, and run again.",
        )
    })
}

/// What a refusal says in OAuth's form or in that of Google's APIs, each part after a colon.
fn reason(body: &str, secrets: &Secrets) -> String {
    let body: Value = serde_json::from_str(body).unwrap_or_default();
    let parts = [
        &body["error"],
        &body["error_description"],
        &body["error"]["message"],
    ];
    let parts = parts
        .into_iter()
        .filter_map(Value::as_str)
        .flat_map(|part| [": ", part]);
    secrets
        .mask(&parts.collect::<String>())
        .chars()
        .take(500)
        .collect()
}

fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes
        .last()
        .map_or_else(|| error.to_string(), ToString::to_string)
}
