//! The HTTP requests of a login.
//!
//! Requests and replies both hold secrets. So an error never quotes a request, and from a reply it quotes
//! only the stated reason for a refusal, with the request's secrets masked.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tidemark_http::{Api, Client, Endpoint, Method, Reply, Request, Url};
use tidemark_protocol::{Error, Failure, Result, Secret};

use super::redaction::Secrets;

const TIMEOUT: Duration = Duration::from_secs(30);

/// A request to a token service or a metadata server.
pub(super) struct LoginRequest {
    endpoint: Endpoint,
    request: Request,
    secrets: Secrets,
}

impl LoginRequest {
    /// `key` names the setting that holds the address, for messages.
    pub(super) fn new(method: Method, key: &'static str, address: &str, body: Option<Value>) -> Result<Self> {
        let url = match Url::parse(address) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            _ => {
                return Err(Error::config(format!(
                    "`{key}` is not a web address. Fix it, or create the credentials again."
                )));
            }
        };
        let mut endpoint = Endpoint::allowing_password(key, url.as_str())?;
        // Plain HTTP is meant for the machine's own metadata server, which a proxy cannot reach.
        if endpoint.is_plain() {
            endpoint = endpoint.without_proxy();
        }
        Ok(Self {
            endpoint,
            secrets: Secrets::in_url(&url),
            request: Request::new(method, url, body).timeout(TIMEOUT),
        })
    }

    pub(super) fn get(key: &'static str, address: &str) -> Result<Self> {
        Self::new(Method::GET, key, address, None)
    }

    pub(super) fn post_form(key: &'static str, address: &str, fields: &[(&str, &str)]) -> Result<Self> {
        let mut login = Self::new(Method::POST, key, address, None)?;
        login.secrets.add_form(fields);
        login.request = login.request.form(fields);
        Ok(login)
    }

    pub(super) fn header(mut self, name: &str, value: &str) -> Self {
        self.secrets.add(value);
        self.request = self.request.header(name, value);
        self
    }

    pub(super) fn authorization(self, value: &Secret) -> Self {
        self.header("authorization", value.expose())
    }

    /// Returns the body of a successful reply. `remedy` tells the user what to do about a refusal.
    ///
    /// The request is sent once, because the BigQuery call that needs the token has its own retries. Tokens
    /// last an hour, so no connection is worth keeping.
    pub(super) async fn text(self, remedy: &str) -> Result<String> {
        let origin = self.endpoint.root().origin().ascii_serialization();
        let client = Client::new(
            self.endpoint,
            LoginService {
                secrets: self.secrets,
            },
        )?;
        let reply = client
            .call_once(&self.request)
            .await
            .map_err(|error| match error.failure() {
                Failure::Transient => {
                    error.context("Cannot get an access token (check the network and `HTTPS_PROXY`)")
                }
                _ => error.context("Cannot get an access token"),
            })?;
        let status = reply.status;
        match status.as_u16() {
            200..300 => Ok(String::from_utf8_lossy(&reply.body).into_owned()),
            408 | 429 | 500.. => Err(Error::transient(format!(
                "Cannot get an access token from {origin} ({status}). Run again later."
            ))),
            _ => Err(Error::config(format!(
                "{origin} refused the credentials ({status}{}). {remedy}",
                client.api().explain(&reply)
            ))),
        }
    }

    pub(super) async fn json<T: DeserializeOwned>(self, remedy: &str) -> Result<T> {
        // serde's error is not kept as the cause, because it may quote a token.
        serde_json::from_str(&self.text(remedy).await?).map_err(|_| {
            Error::transient(
                "Cannot get an access token (a reply is not as documented). Check the network, and run \
                 again.",
            )
        })
    }
}

struct LoginService {
    secrets: Secrets,
}

impl Api for LoginService {
    const NAME: &'static str = "The login service";

    async fn authorization(&self) -> Result<Option<Secret>> {
        Ok(None)
    }

    /// The reason for a refusal, in OAuth's format or in that of Google's APIs. Each part follows a colon.
    fn explain(&self, reply: &Reply) -> String {
        let body = reply.json();
        let mut reason = String::new();
        for pointer in ["/error", "/error_description", "/error/message"] {
            if let Some(Value::String(part)) = body.pointer(pointer) {
                reason.extend([": ", part]);
            }
        }
        // Masked before it is shortened, so that the cut cannot leave a piece of a secret.
        self.secrets.mask(&reason).chars().take(500).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_that_repeats_the_request_shows_no_secret() {
        let address = "http://user:password-in-url@127.0.0.1:1/token?key=secret-in-the-query";
        let form = [
            ("grant_type", "refresh_token"),
            ("refresh_token", "secret-in-the-form"),
        ];
        let login = LoginRequest::post_form("token_uri", address, &form).unwrap();
        let secrets = login.header("x-key", "secret-in-a-header").secrets;
        let echo = format!(
            "refresh_token secret-in-the-form, secret-in-the-query, secret-in-a-header, {}",
            tidemark_http::basic("user", "password-in-url")
                .expose()
                .trim_end_matches('=')
        );
        let reply = Reply::canned(
            400,
            &[],
            &json!({"error": "invalid_grant", "error_description": echo}),
        );
        assert_eq!(
            LoginService { secrets }.explain(&reply),
            ": invalid_grant: refresh_token ***, ***, ***, Basic ***"
        );
    }

    #[test]
    fn an_address_must_be_http_or_https() {
        for address in [
            "127.0.0.1/token",
            "ftp://127.0.0.1/token",
            "mailto:s3cret",
            "localhost:1/s3cret",
        ] {
            let error = LoginRequest::get("token_uri", address).err().expect(address);
            let message = error.internal_message();
            assert!(message.contains("`token_uri` is not a web address"), "{message}");
            assert!(!message.contains("s3cret"), "{message}");
        }
    }
}
