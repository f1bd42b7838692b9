//! Identity federation: trades another provider's token, the subject token, for one of Google's.

use std::collections::BTreeMap;
use std::path::PathBuf;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tidemark_protocol::{Error, Result, Secret, input};

use super::executable::Executable;
use super::token::{Grant, Token};
use super::{aws, http};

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
    /// Of the token, or on AWS of the machine's role.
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
        // A client's id already tells which project is billed.
        let project = self
            .workforce_pool_user_project
            .as_ref()
            .filter(|_| self.client_id.is_none());
        let options = project.map(|project| json!({"userProject": project}).to_string());
        form.extend(options.as_deref().map(|options| ("options", options)));
        let url = self
            .token_url
            .as_deref()
            .unwrap_or("https://sts.googleapis.com/v1/token");
        let mut request = http::post_form(url, &form)?;
        if let Some(id) = &self.client_id {
            request = request.basic_auth(id, self.client_secret.as_ref().map(Secret::expose));
        }
        let remedy =
            "Check the identity pool's provider, and that the token from `credential_source` is current.";
        Ok(Grant::fetch(request, remedy).await?.token())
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
            let mut request = http::request(Method::GET, url)?;
            for (name, value) in &source.headers {
                request = request.header(name, value.expose());
            }
            http::text(request, "Check its `url` and `headers`.").await?
        } else {
            return Err(Error::config(
                "it names no file, URL, executable or AWS environment. Use one of those: certificates are not supported.",
            ));
        };
        let Some(format) = source
            .format
            .as_ref()
            .filter(|format| format.kind.as_deref() == Some("json"))
        else {
            return Ok(content.trim().to_owned().into());
        };
        let (document, field) = (
            content.parse::<Value>().unwrap_or_default(),
            &format.subject_token_field_name,
        );
        document[field]
            .as_str()
            .map(|token| token.to_owned().into())
            .ok_or_else(|| {
                Error::config(format!(
                    "what it gave is not JSON with a token in `{field}`. Check its `format`."
                ))
            })
    }
}
