//! The kinds of credentials, where the default ones are found, and how each gets a token.

use std::env;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::{Value, json};
use tidemark_http::Method;
use tidemark_protocol::{Error, Result, Secret, input};

use super::external::ExternalAccount;
use super::http::LoginRequest;
use super::service_account::ServiceAccount;
use super::token::{Grant, Token};
use super::{GOOGLE_TOKEN_URL, variable};

/// The scope that a token needs before it can be exchanged for a service account's token.
const IMPERSONATION_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

pub(super) enum Login {
    ServiceAccount(ServiceAccount),
    User(User),
    WorkforceUser(User),
    External(Box<ExternalAccount>),
    Impersonated(Box<Login>, Impersonation),
    MetadataServer,
}

#[derive(Deserialize)]
pub(super) struct User {
    client_id: String,
    client_secret: Secret,
    refresh_token: Secret,
    #[serde(alias = "token_url")]
    token_uri: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Impersonation {
    service_account_impersonation_url: String,
    delegates: Option<Vec<String>>,
    service_account_impersonation: Option<ImpersonationOptions>,
}

#[derive(Deserialize)]
struct ImpersonationOptions {
    token_lifetime_seconds: Option<u32>,
}

impl Login {
    /// Parses the service account key in a config. Other types of credentials are refused, because they name
    /// files, addresses and programs, and a config must not be able to make the connector open those.
    pub(super) fn from_key(text: &str) -> Result<Self> {
        // serde's error is not kept as the cause, because it may quote the key.
        let parsed = serde_json::from_reader(input::decode(text.as_bytes()));
        let account: ServiceAccount = parsed.map_err(|_| {
            Error::config(
                "it is not a service account's key. Paste the whole JSON file, with its `private_key` and \
                 `client_email`. Other credentials work through `use_default_credentials`.",
            )
        })?;
        account.key()?;
        Ok(Self::ServiceAccount(account))
    }

    /// Finds the application-default credentials, in the order that Google's own libraries use.
    pub(super) fn machine_default() -> Result<Self> {
        let path = match variable("GOOGLE_APPLICATION_CREDENTIALS") {
            Some(path) => Some(PathBuf::from(path)),
            None => gcloud_login_file(),
        };
        match path {
            Some(path) => Self::from_path(&path).map_err(|error| error.context(path.display())),
            None => Ok(Self::MetadataServer),
        }
    }

    fn from_path(path: &Path) -> Result<Self> {
        let file = serde_json::from_str(&input::read(path)?).map_err(|error| {
            Error::config("it is not JSON. Create it again with gcloud.").with_cause(error)
        })?;
        Self::from_json(&file)
    }

    fn from_json(file: &Value) -> Result<Self> {
        Ok(match file["type"].as_str().unwrap_or("service_account") {
            "service_account" => {
                let account: ServiceAccount = parse(file)?;
                account.key()?;
                Self::ServiceAccount(account)
            }
            "authorized_user" => Self::User(parse(file)?),
            "external_account_authorized_user" => Self::WorkforceUser(parse(file)?),
            "impersonated_service_account" => Self::Impersonated(
                Box::new(Self::from_json(&file["source_credentials"])?),
                parse(file)?,
            ),
            "external_account" => {
                let account = Self::External(Box::new(parse(file)?));
                if file["service_account_impersonation_url"].is_string() {
                    Self::Impersonated(Box::new(account), parse(file)?)
                } else {
                    account
                }
            }
            other => {
                return Err(Error::config(format!(
                    "credentials of the type {other} are not supported. Use a service account's key."
                )));
            }
        })
    }

    pub(super) async fn token(&mut self, scope: &str) -> Result<Token> {
        match self {
            Self::ServiceAccount(account) => account.token(scope).await,
            Self::User(user) => user.token(false).await,
            Self::WorkforceUser(user) => user.token(true).await,
            Self::External(account) => account.token(scope).await,
            Self::Impersonated(source, impersonation) => {
                let source_token = Box::pin(source.token(IMPERSONATION_SCOPE)).await?;
                impersonation.token(&source_token, scope).await
            }
            Self::MetadataServer => metadata_token(scope).await,
        }
    }
}

/// Parses a credentials file. The error quotes serde only for a missing field, because its other messages
/// quote values. serde has no error kind for a missing field, so its text is matched.
fn parse<'a, T: Deserialize<'a>>(file: &'a Value) -> Result<T> {
    T::deserialize(file).map_err(|error| {
        let cause = error.to_string();
        let cause = if cause.starts_with("missing field") {
            &cause
        } else {
            "a field has the wrong type"
        };
        Error::config(format!(
            "it is incomplete ({cause}). Create it again with gcloud."
        ))
    })
}

impl User {
    /// Exchanges the refresh token for an access token. The token service for workforce pools takes the
    /// client's id and secret in a header, and Google's usual one takes them in the form.
    async fn token(&mut self, is_workforce: bool) -> Result<Token> {
        let url = self.token_uri.as_deref().unwrap_or(GOOGLE_TOKEN_URL);
        let grant = [
            ("grant_type", "refresh_token"),
            ("refresh_token", self.refresh_token.expose()),
        ];
        let request = if is_workforce {
            let client = tidemark_http::basic(&self.client_id, self.client_secret.expose());
            LoginRequest::post_form("token_url", url, &grant)?.authorization(&client)
        } else {
            let client = [
                ("client_id", self.client_id.as_str()),
                ("client_secret", self.client_secret.expose()),
            ];
            LoginRequest::post_form("token_uri", url, &[grant, client].concat())?
        };
        let mut grant: Grant = request
            .json("Run `gcloud auth application-default login` again.")
            .await?;
        if let Some(next) = grant.refresh_token.take() {
            self.refresh_token = next;
        }
        Ok(grant.into_token())
    }
}

impl Impersonation {
    async fn token(&self, source_token: &Token, scope: &str) -> Result<Token> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Generated {
            access_token: Secret,
            expire_time: DateTime<Utc>,
        }
        let lifetime = self
            .service_account_impersonation
            .as_ref()
            .and_then(|options| options.token_lifetime_seconds);
        let body = json!({
            "scope": [scope],
            "delegates": self.delegates.as_deref().unwrap_or_default(),
            "lifetime": format!("{}s", lifetime.unwrap_or(3600)),
        });
        let url = &self.service_account_impersonation_url;
        let request = LoginRequest::new(Method::POST, "service_account_impersonation_url", url, Some(body))?
            .authorization(&tidemark_http::bearer(source_token.value.expose()));
        let remedy =
            "Grant Service Account Token Creator, or Workload Identity User, on the impersonated account.";
        let generated: Generated = request.json(remedy).await?;
        Ok(Token {
            value: generated.access_token,
            expires_at: Some(generated.expire_time),
        })
    }
}

async fn metadata_token(scope: &str) -> Result<Token> {
    let host = variable("GCE_METADATA_HOST").unwrap_or_else(|| "169.254.169.254".to_owned());
    let url =
        format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/token?scopes={scope}");
    let request = LoginRequest::get("GCE_METADATA_HOST", &url)?.header("metadata-flavor", "Google");
    let context = "`GOOGLE_APPLICATION_CREDENTIALS` is not set and gcloud has no login, so the \
                   metadata server was asked";
    let grant: Grant = request
        .json("Attach a service account to this machine.")
        .await
        .map_err(|error| error.context(context))?;
    Ok(grant.into_token())
}

fn gcloud_login_file() -> Option<PathBuf> {
    let folder = match variable("CLOUDSDK_CONFIG") {
        Some(folder) => PathBuf::from(folder),
        None => env::home_dir()?.join(".config/gcloud"),
    };
    let path = folder.join("application_default_credentials.json");
    path.exists().then_some(path)
}
