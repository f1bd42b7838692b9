//! Assumes a role through STS, and does so again before its credentials expire.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings};
use chrono::{DateTime, TimeDelta, Utc};
use serde::Deserialize;
use tidemark_http::{Api, Client, Endpoint, Method, Reply, Request};
use tidemark_protocol::{Error, Result, Secret};
use tokio::sync::Mutex;
use url::form_urlencoded;

use crate::IamConfig;
use crate::credentials::{CredentialSource, credentials};
use crate::signer::sign;

/// A token must stay valid for its whole life, which ends when its credentials do.
const RENEWAL_MARGIN: TimeDelta = TimeDelta::minutes(20);

pub(crate) struct Role {
    arn: String,
    external_id: Option<Secret>,
    region: String,
    client: Client<Sts>,
    current: Mutex<Option<(Credentials, DateTime<Utc>)>>,
}

struct Sts;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Response {
    assume_role_result: Assumed,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Assumed {
    credentials: Temporary,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Temporary {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
    expiration: DateTime<Utc>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ErrorResponse {
    error: Refusal,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Refusal {
    code: String,
}

impl Api for Sts {
    const NAME: &'static str = "AWS STS";

    /// The signature depends on the request, and is among its headers.
    async fn authorization(&self) -> Result<Option<Secret>> {
        Ok(None)
    }

    /// The reply's message is left out, since it may repeat the request's session token.
    fn explain(&self, reply: &Reply) -> String {
        let response: ErrorResponse = quick_xml::de::from_reader(&reply.body[..]).unwrap_or_default();
        format!(
            "{}. Check the credentials, `role_arn` and `external_id`, and that the role's trust policy admits them.",
            response.error.code
        )
    }
}

impl Role {
    /// `None` if the config names no role.
    pub(crate) fn new(config: &IamConfig, region: &str, domain: &str) -> Result<Option<Self>> {
        let Some(arn) = config.role_arn.clone() else {
            return Ok(None);
        };
        let address = config
            .sts_endpoint
            .clone()
            .unwrap_or_else(|| format!("https://sts.{region}.{domain}"));
        Ok(Some(Self {
            arn,
            external_id: config.external_id.clone(),
            region: region.to_owned(),
            client: Client::new(Endpoint::new("sts_endpoint", &address)?, Sts)?,
            current: Mutex::default(),
        }))
    }

    pub(crate) async fn credentials(&self, source: &CredentialSource) -> Result<Credentials> {
        let mut current = self.current.lock().await;
        if let Some((credentials, expiry)) = &*current
            && Utc::now() + RENEWAL_MARGIN < *expiry
        {
            return Ok(credentials.clone());
        }
        let assumed = self.assume(source.get().await?).await?;
        let renewed = credentials(
            assumed.access_key_id,
            assumed.secret_access_key,
            Some(assumed.session_token),
        );
        *current = Some((renewed.clone(), assumed.expiration));
        Ok(renewed)
    }

    async fn assume(&self, caller: Credentials) -> Result<Temporary> {
        let mut fields = vec![
            ("Action", "AssumeRole"),
            ("Version", "2011-06-15"),
            ("RoleArn", self.arn.as_str()),
            ("RoleSessionName", "tidemark"),
        ];
        fields.extend(self.external_id.as_ref().map(|id| ("ExternalId", id.expose())));
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&fields)
            .finish();
        let url = self.client.url([""]);
        let signable = SignableRequest::new(
            "POST",
            url.as_str(),
            std::iter::empty(),
            SignableBody::Bytes(body.as_bytes()),
        );
        let scope = (self.region.as_str(), "sts");
        let signature = sign(
            signable,
            caller,
            scope,
            SigningSettings::default(),
            SystemTime::now(),
        )?;

        let mut request = Request::new(Method::POST, url.clone(), None).form(&fields);
        for (name, value) in signature.headers() {
            request = request.header(name, value);
        }
        let reply = self.client.call(&request).await?;
        if !reply.status.is_success() {
            return Err(self.client.refusal(&reply));
        }
        // The parser's error is left out, since it may quote the credentials.
        let response: Response = quick_xml::de::from_reader(&reply.body[..])
            .map_err(|_| Error::config("The reply of AWS STS holds no credentials. Check `sts_endpoint`."))?;
        Ok(response.assume_role_result.credentials)
    }
}
