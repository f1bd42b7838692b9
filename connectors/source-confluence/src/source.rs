//! The `Source` implementation and its config. Doc comments on the config appear in Airbyte's form.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidemark_http::{Client, Endpoint};
use tidemark_protocol::assets::Assets;
use tidemark_protocol::feed::{Schema, State};
use tidemark_protocol::{Error, Result, Secret, Settings, Source, Stream, StreamId, StreamWriter};

use crate::api::{self, ConfluenceApi, ContentType};
use crate::streams;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Config {
    /// The site's host name.
    #[schemars(title = "Domain name", extend("group" = "db", "examples" = ["example.atlassian.net"]))]
    domain_name: String,
    /// The address of the account that the token belongs to.
    #[schemars(title = "Email", extend("group" = "db"))]
    email: String,
    /// An API token of that account.
    #[schemars(title = "API token", extend("group" = "db"))]
    api_token: Secret,
    /// The keys of the spaces to read. An empty list means all that the account can see.
    #[serde(default)]
    #[schemars(title = "Spaces", extend("group" = "sync"))]
    spaces: Vec<String>,
    /// Where the API is, without /wiki, if not on the site itself. A token with scopes needs this.
    #[schemars(title = "API URL", extend("group" = "advanced"))]
    #[schemars(extend("examples" = ["https://api.atlassian.com/ex/confluence/<cloud id>"]))]
    api_url: Option<String>,
    /// Has no effect.
    #[serde(rename = "num_workers")]
    #[schemars(title = "Workers", extend("group" = "advanced", "airbyte_hidden" = true, "no_effect" = true))]
    _workers: Option<i64>,
}

pub(crate) struct Confluence {
    pub(crate) client: Client<ConfluenceApi>,
    /// The site's host name.
    pub(crate) site: String,
    /// The config's `spaces`, without repeats. Empty means all spaces.
    pub(crate) space_keys: Vec<String>,
}

impl Confluence {
    /// The spaces that the config selects.
    pub(crate) async fn spaces(&self) -> Result<Vec<Value>> {
        let spaces = if self.space_keys.is_empty() {
            self.live_spaces(None).await?
        } else {
            self.spaces_with_keys(&self.space_keys).await?
        };
        api::verify_login(&self.client).await?;
        Ok(spaces)
    }

    /// Fails if a configured key matches none of `spaces`.
    pub(crate) fn require_keys(&self, spaces: &[Value]) -> Result<()> {
        Error::require_none(self.unknown_key_errors(spaces))
    }

    pub(crate) async fn spaces_with_keys(&self, keys: &[String]) -> Result<Vec<Value>> {
        let mut spaces = Vec::new();
        for keys in keys.chunks(api::MAX_PAGE_SIZE) {
            spaces.extend(self.live_spaces(Some(&keys.join(","))).await?);
        }
        // Atlassian does not document whether the filter matches the original key or the alias.
        if !keys
            .iter()
            .all(|key| spaces.iter().any(|space| api::has_key(space, key)))
        {
            spaces = self.live_spaces(None).await?;
            spaces.retain(|space| keys.iter().any(|key| api::has_key(space, key)));
        }
        Ok(spaces)
    }

    async fn live_spaces(&self, keys: Option<&str>) -> Result<Vec<Value>> {
        let mut listing = api::listing(&self.client, &["spaces"])
            .query("description-format", "plain")
            .query("include-icon", "true");
        if let Some(keys) = keys {
            listing = listing.query("keys", keys);
        }
        self.client
            .list(listing, |space| api::is_live(&space).then_some(space))
            .await
    }

    pub(crate) fn unknown_key_errors(&self, spaces: &[Value]) -> Vec<Error> {
        let mut errors = Vec::new();
        for key in &self.space_keys {
            if !spaces.iter().any(|space| api::has_key(space, key)) {
                errors.push(Error::config(format!(
                    "No space has the key `{key}`, or the account cannot see it. Fix `spaces`, or restore \
                     the access."
                )));
            }
        }
        errors
    }
}

impl Source for Confluence {
    const NAME: &'static str = "confluence";
    type Config = Config;
    type State = State;

    async fn connect(config: Config, _: &Settings) -> Result<Self> {
        // An address copied from the browser has a path, which is dropped.
        let site = Endpoint::new("domain_name", &config.domain_name)?.root().clone();
        let endpoint = match &config.api_url {
            Some(address) => {
                Endpoint::new("api_url", address.trim_end_matches('/').trim_end_matches("/wiki"))?
            }
            None => Endpoint::new("domain_name", &site.origin().ascii_serialization())?,
        };
        let authorization = tidemark_http::basic(&config.email, config.api_token.expose().trim());
        let client = Client::new(endpoint, ConfluenceApi(authorization))?;
        api::verify_login(&client).await?;
        let mut seen = HashSet::new();
        let mut space_keys = config.spaces;
        space_keys.retain(|key| seen.insert(key.clone()));
        Ok(Self {
            client,
            site: site.host_str().unwrap_or_default().to_owned(),
            space_keys,
        })
    }

    fn identity(&self) -> &str {
        &self.site
    }

    async fn check(&self) -> Vec<Error> {
        let mut problems = match self.spaces().await {
            Ok(spaces) => self.unknown_key_errors(&spaces),
            Err(error) => vec![error],
        };
        let one_page = ContentType::Page.listing(&self.client).query("limit", "1");
        if let Err(error) = self.client.page(one_page, None).await {
            problems.push(error);
        }
        problems
    }

    async fn discover(&self) -> Result<Vec<Stream>> {
        Ok(streams::ALL.map(Schema::stream).into())
    }

    async fn read(&self, stream: &mut StreamWriter<State>) -> Result<()> {
        streams::read(self, stream).await
    }

    fn assets(&self) -> Option<&impl Assets> {
        Some(self)
    }

    fn ignores_window(stream: &StreamId) -> bool {
        Schema::ignores_window(&streams::ALL, stream)
    }

    fn shrink_state(state: &mut State, max_hashes: usize) {
        state.shrink(max_hashes);
    }

    fn summarize(state: &State) -> Option<String> {
        Some(state.summary())
    }
}
