//! The subject token on AWS: a signed GetCallerIdentity request, which Google forwards to AWS to learn who
//! signed it.

use std::collections::BTreeMap;

use chrono::Utc;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::{digest, hmac};
use serde::Deserialize;
use serde_json::json;
use tidemark_http::{Method, Url};
use tidemark_protocol::{Error, Result, Secret};

use super::external::CredentialSource;
use super::http::LoginRequest;
use super::variable;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');
const REMEDY: &str =
    "Give the machine an IAM role, or set AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Keys {
    access_key_id: String,
    secret_access_key: Secret,
    token: Option<Secret>,
}

pub(super) async fn subject_token(source: &CredentialSource, audience: &str) -> Result<Secret> {
    let region = region(source).await?;
    let keys = keys(source).await?;
    let address = source
        .regional_cred_verification_url
        .as_deref()
        .unwrap_or_default()
        .replace("{region}", &region);
    let url = Url::parse(&address).map_err(|error| {
        Error::config(
            "its `regional_cred_verification_url` is not a web address. Create the file again with gcloud.",
        )
        .with_cause(error)
    })?;
    let time = Utc::now().format("%Y%m%dT%H%M%SZ").to_string();
    let mut headers = BTreeMap::from([
        ("host", url.host_str().unwrap_or_default()),
        ("x-amz-date", &time),
        ("x-goog-cloud-target-resource", audience),
    ]);
    if let Some(token) = &keys.token {
        headers.insert("x-amz-security-token", token.expose());
    }
    let authorization = authorization(&url, &headers, &time, &region, &keys);
    headers.insert("Authorization", &authorization);
    let headers: Vec<_> = headers
        .iter()
        .map(|(key, value)| json!({"key": key, "value": value}))
        .collect();
    let request = json!({"url": address, "method": "POST", "headers": headers});
    Ok(escape(&request.to_string()).into())
}

async fn region(source: &CredentialSource) -> Result<String> {
    if let Some(region) = variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION")) {
        return Ok(region);
    }
    let url = source
        .region_url
        .as_deref()
        .ok_or_else(|| Error::config("it has no `region_url`. Set AWS_REGION."))?;
    let zone = metadata_request(source, "region_url", url)
        .await?
        .text(REMEDY)
        .await?;
    // A zone's name is its region's name plus one letter.
    let mut region = zone.trim().to_owned();
    region.pop();
    Ok(region)
}

async fn keys(source: &CredentialSource) -> Result<Keys> {
    if let (Some(access_key_id), Some(secret)) =
        (variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"))
    {
        let token = variable("AWS_SESSION_TOKEN").map(Secret::from);
        return Ok(Keys {
            access_key_id,
            secret_access_key: secret.into(),
            token,
        });
    }
    let url = source
        .url
        .as_deref()
        .ok_or_else(|| Error::config(format!("it has no `url`. {REMEDY}")))?;
    let role = metadata_request(source, "url", url).await?.text(REMEDY).await?;
    let role_url = format!("{url}/{}", role.trim());
    metadata_request(source, "url", &role_url)
        .await?
        .json(REMEDY)
        .await
}

/// A GET to the instance metadata service. Version 2 of that service needs a session token in each request.
async fn metadata_request(source: &CredentialSource, key: &'static str, url: &str) -> Result<LoginRequest> {
    let request = LoginRequest::get(key, url)?;
    let Some(session_url) = &source.imdsv2_session_token_url else {
        return Ok(request);
    };
    let session_token = LoginRequest::new(Method::PUT, "imdsv2_session_token_url", session_url, None)?
        .header("x-aws-ec2-metadata-token-ttl-seconds", "300")
        .text(REMEDY)
        .await?;
    Ok(request.header("x-aws-ec2-metadata-token", &session_token))
}

/// The `Authorization` header for a POST with no body, signed with AWS Signature Version 4.
fn authorization(url: &Url, headers: &BTreeMap<&str, &str>, time: &str, region: &str, keys: &Keys) -> String {
    let mut query: Vec<_> = url
        .query_pairs()
        .map(|(name, value)| [escape(&name), escape(&value)])
        .collect();
    query.sort();
    let query = Vec::from_iter(query.iter().map(|pair| pair.join("="))).join("&");
    let lines: String = headers
        .iter()
        .flat_map(|(name, value)| [name, ":", value, "\n"])
        .collect();
    let names = Vec::from_iter(headers.keys().copied()).join(";");
    let canonical = ["POST", url.path(), &query, &lines, &names, &sha256("")].join("\n");

    let scope = [&time[.."YYYYMMDD".len()], region, "sts", "aws4_request"];
    let to_sign = ["AWS4-HMAC-SHA256", time, &scope.join("/"), &sha256(&canonical)].join("\n");
    // Each HMAC is the key of the next. The last one is the signature.
    let mut signature = format!("AWS4{}", keys.secret_access_key.expose()).into_bytes();
    for part in scope.into_iter().chain([to_sign.as_str()]) {
        signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &signature), part.as_bytes())
            .as_ref()
            .to_vec();
    }
    let credential = format!("{}/{}", keys.access_key_id, scope.join("/"));
    let signature = hex(&signature);
    format!("AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={names}, Signature={signature}")
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn sha256(text: &str) -> String {
    hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
