//! Logs in with a JWT that is signed with a service account's key.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use chrono::Utc;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::json;
use tidemark_protocol::{Error, Result, Secret};

use super::GOOGLE_TOKEN_URL;
use super::http::LoginRequest;
use super::token::{Grant, Token};

#[derive(Deserialize)]
pub(super) struct ServiceAccount {
    client_email: String,
    private_key: Secret,
    private_key_id: Option<String>,
    token_uri: Option<String>,
}

impl ServiceAccount {
    pub(super) async fn token(&self, scope: &str) -> Result<Token> {
        let url = self.token_uri.as_deref().unwrap_or(GOOGLE_TOKEN_URL);
        let assertion = self.assertion(scope, url)?;
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
            ("assertion", &assertion),
        ];
        let remedy =
            "Check that the key and its account are still enabled, and that this machine's clock is right.";
        let grant: Grant = LoginRequest::post_form("token_uri", url, &form)?
            .json(remedy)
            .await?;
        Ok(grant.into_token())
    }

    /// Parses the private key. The parser's errors are dropped, because they may quote the key.
    pub(super) fn key(&self) -> Result<RsaKeyPair> {
        let pem = tidemark_net::pem::tidy(self.private_key.expose(), "PRIVATE KEY").unwrap_or_default();
        let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes()) {
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
            _ => None,
        };
        key.ok_or_else(|| {
            Error::config(
                "its private key is not a complete RSA key of 2,048 bits or more. Paste the key file again.",
            )
        })
    }

    fn assertion(&self, scope: &str, audience: &str) -> Result<String> {
        let mut header = json!({"alg": "RS256", "typ": "JWT"});
        if let Some(id) = &self.private_key_id {
            header["kid"] = json!(id);
        }
        let now = Utc::now().timestamp();
        let claims =
            json!({"iss": self.client_email, "scope": scope, "aud": audience, "iat": now, "exp": now + 3600});
        let signed = format!(
            "{}.{}",
            BASE64.encode(header.to_string()),
            BASE64.encode(claims.to_string())
        );
        let key = self.key()?;
        let mut signature = vec![0; key.public().modulus_len()];
        key.sign(
            &RSA_PKCS1_SHA256,
            &SystemRandom::new(),
            signed.as_bytes(),
            &mut signature,
        )
        .map_err(|_| Error::system("The service account's key could not sign a login"))?;
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }
}
