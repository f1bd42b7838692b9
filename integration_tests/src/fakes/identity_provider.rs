//! An OAuth token endpoint, whose tokens Kafka's own validator of unsigned tokens accepts.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::json;

use super::http::{Reply, Service};
use crate::Request;

pub const CLIENT_ID: &str = "reader-app";
pub const CLIENT_SECRET: &str = "client-s3cret";

const LIFETIME_SECONDS: i64 = 4;

/// Counts the tokens that it has handed out.
pub struct IdentityProvider(Service<u32>);

impl IdentityProvider {
    pub fn start() -> Self {
        Self(Service::answering(answer))
    }

    pub fn url(&self) -> String {
        format!("{}/oauth2/token", self.0.url())
    }

    pub fn issued_tokens(&self) -> u32 {
        *self.0.state()
    }
}

pub(crate) fn unsigned_token(lifetime_seconds: i64) -> String {
    let now = chrono::Utc::now().timestamp_millis() as f64 / 1000.0;
    let claims = json!({"sub": "reader", "iat": now - 1.0, "exp": now + lifetime_seconds as f64});
    let [header, claims] =
        [json!({"alg": "none"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    format!("{header}.{claims}.")
}

fn answer(issued: &mut u32, request: &Request) -> Reply {
    let login = format!(
        "Basic {}",
        BASE64_STANDARD.encode(format!("{CLIENT_ID}:{CLIENT_SECRET}"))
    );
    if request.action != "POST /oauth2/token"
        || request.body != "grant_type=client_credentials&scope=kafka+read"
    {
        return Reply::json(400, json!({"error": "invalid_request"}));
    }
    if request.header("authorization") != Some(&login) {
        return Reply::json(401, json!({"error": "invalid_client"}));
    }
    *issued += 1;
    Reply::json(
        200,
        json!({"access_token": unsigned_token(LIFETIME_SECONDS), "expires_in": LIFETIME_SECONDS}),
    )
}
