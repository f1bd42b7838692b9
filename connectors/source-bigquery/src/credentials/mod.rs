//! Access tokens, from a service account's key or the machine's default credentials.

mod aws;
mod executable;
mod external;
mod http;
mod login;
mod redaction;
mod service_account;
mod token;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use login::Login;
use tidemark_protocol::{Error, Result, Secret, lock};
use token::Token;

use crate::config::Config;

const SCOPE: &str = "https://www.googleapis.com/auth/bigquery";
const GOOGLE_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";

/// For this long after the first refusal, a refused request is retried with a new token. That covers the
/// requests that were in flight with the old token. A later refusal means that new tokens are refused too.
const RENEWAL_WINDOW: Duration = Duration::from_secs(2);

pub(crate) struct Credentials {
    /// Locked during a login, so that concurrent requests share one.
    session: tokio::sync::Mutex<Session>,
    must_renew: AtomicBool,
    refused_since: Mutex<Option<Instant>>,
}

struct Session {
    login: Login,
    token: Option<Token>,
    /// The last failed login, and when it ended.
    failure: Option<(Instant, Error)>,
}

impl Credentials {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        let login = match (&config.credentials_json, config.use_default_credentials) {
            (Some(key), false) => {
                Login::from_key(key.expose()).map_err(|error| error.context("`credentials_json`"))?
            }
            (None, true) => {
                Login::machine_default().map_err(|error| error.context("The default credentials"))?
            }
            _ => {
                return Err(Error::config(
                    "BigQuery needs exactly one kind of credentials. Set `credentials_json` to a service \
                     account's key, or else turn on `use_default_credentials`.",
                ));
            }
        };
        Ok(Self {
            session: Session {
                login,
                token: None,
                failure: None,
            }
            .into(),
            must_renew: AtomicBool::new(false),
            refused_since: Mutex::default(),
        })
    }

    /// The value of an `Authorization` header.
    pub(crate) async fn bearer(&self) -> Result<Secret> {
        let asked_at = Instant::now();
        let mut session = self.session.lock().await;
        // Requests that waited for a failed login share its error. Otherwise each would wait through the same
        // outage in turn.
        if let Some((failed_at, error)) = &session.failure
            && *failed_at > asked_at
        {
            return Err(error.clone());
        }
        let must_renew = self.must_renew.swap(false, Ordering::Relaxed);
        if let Some(token) = &session.token
            && token.is_fresh()
            && !must_renew
        {
            return Ok(tidemark_http::bearer(token.value.expose()));
        }
        session.token = None;
        match session.login.token(SCOPE).await {
            Ok(token) => {
                let header = tidemark_http::bearer(token.value.expose());
                session.token = Some(token);
                Ok(header)
            }
            Err(error) => {
                session.failure = Some((Instant::now(), error.clone()));
                Err(error)
            }
        }
    }

    /// Call when a token is refused. Makes the next request log in again, and returns whether a retry is
    /// worthwhile.
    pub(crate) fn renew(&self) -> bool {
        self.must_renew.store(true, Ordering::Relaxed);
        lock(&self.refused_since)
            .get_or_insert_with(Instant::now)
            .elapsed()
            < RENEWAL_WINDOW
    }

    /// Call when a token is accepted, so that the next refusal opens a new [`RENEWAL_WINDOW`].
    pub(crate) fn note_accepted(&self) {
        *lock(&self.refused_since) = None;
    }
}

/// An environment variable, unless it is empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
