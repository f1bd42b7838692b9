//! Gets the tokens of OAUTHBEARER logins, and gives each client a new one before the last expires.
//!
//! librdkafka asks for a token only while a consumer is polled, and never asks an admin client's owner. So a task
//! hands the tokens over unasked.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use chrono::{DateTime, Utc};
use tidemark_aws::Signer;
use tidemark_http::{Api, Client, Endpoint, Method, Reply, Request, Url};
use tidemark_protocol::{Error, Result, Secret, lock};
use tokio::runtime::Handle;

/// For a reply with no `expires_in`, and for MSK, whose token ends early if its credentials do.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);
const MAX_LIFETIME: Duration = Duration::from_secs(86_400);
const MIN_PAUSE: Duration = Duration::from_millis(500);

pub(crate) enum TokenSource {
    ClientCredentials(Box<ClientCredentials>),
    MskIam(Box<Signer>),
}

/// OAuth's `client_credentials` grant.
pub(crate) struct ClientCredentials {
    client: Client<IdentityProvider>,
    url: Url,
    scope: Option<String>,
    extensions: Vec<(String, String)>,
}

struct IdentityProvider(Secret);

#[derive(Clone)]
pub(crate) struct Token {
    pub(crate) value: Secret,
    pub(crate) expires: DateTime<Utc>,
    pub(crate) extensions: Vec<(String, String)>,
}

/// A client that logs in with tokens.
pub(crate) trait TokenHolder: Send + Sync {
    fn set_token(&self, token: &Token) -> Result<()>;
}

/// The current token, and the clients that get the next.
pub(crate) struct Tokens(Mutex<(Token, Vec<Weak<dyn TokenHolder>>)>);

impl Api for IdentityProvider {
    const NAME: &'static str = "The token endpoint";

    async fn authorization(&self) -> Result<Option<Secret>> {
        Ok(Some(self.0.clone()))
    }

    fn explain(&self, reply: &Reply) -> String {
        format!(
            "{}. Check the client's id, its secret and the scope, and `oauthbearer_token_endpoint_url`.",
            reply.json()["error"].as_str().unwrap_or("no reason was given")
        )
    }
}

impl ClientCredentials {
    pub(crate) fn new(
        url: &str,
        (id, secret): (String, String),
        scope: Option<String>,
        extensions: Vec<(String, String)>,
    ) -> Result<Self> {
        let endpoint = Endpoint::new("oauthbearer_token_endpoint_url", url)?;
        Ok(Self {
            url: endpoint.root().clone(),
            client: Client::new(endpoint, IdentityProvider(tidemark_http::basic(&id, &secret)))?,
            scope,
            extensions,
        })
    }

    async fn fetch(&self) -> Result<Token> {
        let mut fields = vec![("grant_type", "client_credentials")];
        fields.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let asked = Utc::now();
        let reply = self
            .client
            .call(&Request::new(Method::POST, self.url.clone(), None).form(&fields))
            .await?;
        if !reply.status.is_success() {
            return Err(self.client.refusal(&reply));
        }
        let granted = reply.json();
        let Some(value) = granted["access_token"].as_str() else {
            return Err(Error::config(
                "The token endpoint's reply has no `access_token`. Check `oauthbearer_token_endpoint_url`.",
            ));
        };
        let lifetime = granted["expires_in"]
            .as_u64()
            .map_or(ASSUMED_LIFETIME, Duration::from_secs);
        Ok(Token {
            value: value.to_owned().into(),
            expires: asked + lifetime.min(MAX_LIFETIME),
            extensions: self.extensions.clone(),
        })
    }
}

impl TokenSource {
    async fn fetch(&self) -> Result<Token> {
        match self {
            Self::ClientCredentials(grant) => grant.fetch().await,
            Self::MskIam(signer) => Ok(Token {
                value: signer.kafka_token().await?,
                expires: Utc::now() + ASSUMED_LIFETIME,
                extensions: Vec::new(),
            }),
        }
    }
}

impl Tokens {
    /// Gets the first token, and renews it until the process ends. Call it on a blocking thread of the runtime.
    pub(crate) fn start(source: TokenSource) -> Result<Arc<Self>> {
        let runtime = Handle::current();
        let first = runtime.block_on(source.fetch())?;
        let tokens = Arc::new(Self(Mutex::new((first, Vec::new()))));
        runtime.spawn(Arc::clone(&tokens).renew(source));
        Ok(tokens)
    }

    /// Gives a client the current token, and the later ones for as long as the client exists.
    pub(crate) fn supply(&self, holder: Arc<dyn TokenHolder>) -> Result<()> {
        let (token, holders) = &mut *lock(&self.0);
        holder.set_token(token)?;
        holders.push(Arc::downgrade(&holder));
        Ok(())
    }

    /// Renewing halfway leaves time for retries, and for the brokers to ask for a new login.
    async fn renew(self: Arc<Self>, source: TokenSource) {
        loop {
            let expires = lock(&self.0).0.expires;
            let left = (expires - Utc::now()).to_std().unwrap_or_default();
            tokio::time::sleep((left / 2).max(MIN_PAUSE)).await;
            if let Err(error) = source.fetch().await.and_then(|token| self.hand_out(token)) {
                log::warn!("The login's token could not be renewed, and that is tried again. {error}");
            }
        }
    }

    fn hand_out(&self, token: Token) -> Result<()> {
        let (current, holders) = &mut *lock(&self.0);
        *current = token;
        holders.retain(|holder| holder.strong_count() > 0);
        for holder in holders.iter().filter_map(Weak::upgrade) {
            holder.set_token(current)?;
        }
        Ok(())
    }
}
