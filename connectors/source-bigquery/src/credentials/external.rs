//! Identity federation: exchanges a token from another provider (the subject token) for a Google access
//! token.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};
use tidemark_protocol::{Error, Result, Secret, input};

use super::aws;
use super::executable::Executable;
use super::http::LoginRequest;
use super::token::{Grant, Token};

#[derive(Deserialize)]
pub(super) struct ExternalAccount {
    pub(super) audience: String,
    pub(super) subject_token_type: String,
    pub(super) service_account_impersonation_url: Option<String>,
    token_url: Option<String>,
    client_id: Option<String>,
    client_secret: Option<Secret>,
    workforce_pool_user_project: Option<String>,
    credential_source: CredentialSource,
}

/// Where the subject token comes from.
#[derive(Deserialize)]
pub(super) struct CredentialSource {
    file: Option<PathBuf>,
    /// The address of the subject token. On AWS, the address of the machine's role.
    pub(super) url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    format: Option<Format>,
    executable: Option<Executable>,
    environment_id: Option<String>,
    pub(super) region_url: Option<String>,
    pub(super) regional_cred_verification_url: Option<String>,
    pub(super) imdsv2_session_token_url: Option<String>,
}

#[derive(Deserialize)]
struct Format {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    subject_token_field_name: String,
}

impl ExternalAccount {
    pub(super) async fn token(&self, scope: &str) -> Result<Token> {
        let subject_token = self
            .subject_token()
            .await
            .map_err(|error| error.context("`credential_source`"))?;
        let mut form = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            (
                "requested_token_type",
                "urn:ietf:params:oauth:token-type:access_token",
            ),
            ("audience", &self.audience),
            ("scope", scope),
            ("subject_token", subject_token.expose()),
            ("subject_token_type", &self.subject_token_type),
        ];
        // A client id already determines the billed project.
        let options;
        if let Some(project) = &self.workforce_pool_user_project
            && self.client_id.is_none()
        {
            options = json!({"userProject": project}).to_string();
            form.push(("options", &options));
        }
        let url = self
            .token_url
            .as_deref()
            .unwrap_or("https://sts.googleapis.com/v1/token");
        let mut request = LoginRequest::post_form("token_url", url, &form)?;
        if let Some(id) = &self.client_id {
            let secret = self.client_secret.as_ref().map_or("", Secret::expose);
            request = request.authorization(&tidemark_http::basic(id, secret));
        }
        let remedy =
            "Check the identity pool's provider, and that the token from `credential_source` is current.";
        Ok(request.json::<Grant>(remedy).await?.into_token())
    }

    async fn subject_token(&self) -> Result<Secret> {
        let source = &self.credential_source;
        match source.environment_id.as_deref() {
            Some("aws1") => return aws::subject_token(source, &self.audience).await,
            Some(other) => {
                return Err(Error::config(format!(
                    "the environment {other} is not supported. Use aws1, a file, a URL or an executable."
                )));
            }
            None => {}
        }
        if let Some(executable) = &source.executable {
            return executable.subject_token(self).await;
        }
        let content = if let Some(path) = &source.file {
            input::read(path).map_err(|error| error.context(path.display()))?
        } else if let Some(url) = &source.url {
            let mut request = LoginRequest::get("url", url)?;
            for (name, value) in &source.headers {
                request = request.header(name, value.expose());
            }
            request.text("Check its `url` and `headers`.").await?
        } else {
            return Err(Error::config(
                "it names no file, URL, executable or AWS environment. Use one of those: certificates are \
                 not supported.",
            ));
        };
        match &source.format {
            Some(format) if format.kind.as_deref() == Some("json") => {
                token_in_json(&content, &format.subject_token_field_name)
            }
            _ => Ok(content.trim().to_owned().into()),
        }
    }
}

fn token_in_json(content: &str, field: &str) -> Result<Secret> {
    let document: Value = content.parse().unwrap_or_default();
    let Some(token) = document[field].as_str() else {
        return Err(Error::config(format!(
            "its content is not JSON with a token in `{field}`. Check its `format`."
        )));
    };
    Ok(token.to_owned().into())
}
