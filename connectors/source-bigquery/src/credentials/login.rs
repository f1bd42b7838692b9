//! The kinds of credentials, where the default ones are found, and how each gets a token.

use std::env;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tidemark_protocol::{Error, Result, Secret, input};

use super::external::ExternalAccount;
use super::service_account::ServiceAccount;
use super::token::{Grant, Token};
use super::{GOOGLE_TOKEN_URL, http, variable};

/// What a token needs in order to be traded for that of a service account.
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
    /// The other types are refused here: they name files, addresses and programs that a config must not make the
    /// connector open.
    pub(super) fn from_key(text: &str) -> Result<Self> {
        let account: ServiceAccount = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|_| {
            Error::config(
                "it is not a service account's key. Paste the whole JSON file, with its `private_key` and \
                 `client_email`. Other credentials work through `use_default_credentials`.",
            )
        })?;
        account.key()?;
        Ok(Self::ServiceAccount(account))
    }

    pub(super) fn machine_default() -> Result<Self> {
        let gcloud = variable("CLOUDSDK_CONFIG")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".config/gcloud")))
            .map(|folder| folder.join("application_default_credentials.json"));
        let named = variable("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from);
        let Some(path) = named.or(gcloud.filter(|path| path.exists())) else {
            return Ok(Self::MetadataServer);
        };
        let parse = |text: String| {
            let file = serde_json::from_str(text.trim_start_matches('\u{feff}'));
            Self::from_file(&file.map_err(|_| Error::config("it is not JSON. Create it again with gcloud."))?)
        };
        input::read(&path)
            .and_then(parse)
            .map_err(|error| error.context(path.display()))
    }

    fn from_file(file: &Value) -> Result<Self> {
        Ok(match file["type"].as_str().unwrap_or("service_account") {
            "service_account" => {
                let account: ServiceAccount = parse(file)?;
                account.key()?;
                Self::ServiceAccount(account)
            }
            "authorized_user" => Self::User(parse(file)?),
            "external_account_authorized_user" => Self::WorkforceUser(parse(file)?),
            "impersonated_service_account" => Self::Impersonated(
                Box::new(Self::from_file(&file["source_credentials"])?),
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
                let own = Box::pin(source.token(IMPERSONATION_SCOPE)).await?;
                impersonation.token(&own, scope).await
            }
            Self::MetadataServer => metadata_token(scope).await,
        }
    }
}

/// Only a missing field is named, because serde's other messages quote values.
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
    /// The token service of workforce pools takes the client's login in a header.
    async fn token(&mut self, is_workforce: bool) -> Result<Token> {
        let url = self.token_uri.as_deref().unwrap_or(GOOGLE_TOKEN_URL);
        let grant = [
            ("grant_type", "refresh_token"),
            ("refresh_token", self.refresh_token.expose()),
        ];
        let request = if is_workforce {
            http::post_form(url, &grant)?.basic_auth(&self.client_id, Some(self.client_secret.expose()))
        } else {
            let client = [
                ("client_id", self.client_id.as_str()),
                ("client_secret", self.client_secret.expose()),
            ];
            http::post_form(url, &[grant, client].concat())?
        };
        let mut grant = Grant::fetch(request, "Run `gcloud auth application-default login` again.").await?;
        if let Some(next) = grant.refresh_token.take() {
            self.refresh_token = next;
        }
        Ok(grant.token())
    }
}

impl Impersonation {
    async fn token(&self, own: &Token, scope: &str) -> Result<Token> {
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
        let request = http::request(Method::POST, &self.service_account_impersonation_url)?
            .bearer_auth(own.value.expose())
            .header("content-type", "application/json")
            .body(body.to_string());
        let remedy =
            "Grant Service Account Token Creator, or Workload Identity User, on the impersonated account.";
        let generated: Generated = http::json(request, remedy).await?;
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
    let request = http::request(Method::GET, &url)?.header("metadata-flavor", "Google");
    let grant = Grant::fetch(request, "Attach a service account to this machine.").await.map_err(|error| {
        error.context("`GOOGLE_APPLICATION_CREDENTIALS` is not set and gcloud has no login, so the metadata server was asked")
    })?;
    Ok(grant.token())
}
