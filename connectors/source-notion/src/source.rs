//! The connector, as the protocol crate sees it. Doc comments on the config are the descriptions in Airbyte's form.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidemark_http::{Client, Endpoint};
use tidemark_protocol::assets::Assets;
use tidemark_protocol::feed::{Schema, State, TimeRange};
use tidemark_protocol::{Error, Result, Secret, Settings, Source, Stream, StreamId, StreamWriter};

use crate::api::{self, Integration, Object, text};
use crate::listing::Listing;
use crate::streams;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Config {
    /// The token of an integration that the pages are shared with.
    #[schemars(title = "Authentication", extend("group" = "db", "always_show" = true))]
    credentials: Option<Credentials>,
    /// The token, as older configs have it.
    #[schemars(title = "Access token", extend("group" = "advanced", "airbyte_hidden" = true))]
    access_token: Option<Secret>,
    /// The ids or links of all topmost pages and databases that are shared with the integration. They are needed
    /// only with 20,000 pages or more, if Notion caps its search.
    #[serde(default)]
    #[schemars(title = "Root pages", extend("group" = "advanced"))]
    root_pages: Vec<String>,
    /// Where the API is. The default is https://api.notion.com.
    #[schemars(title = "API URL", extend("group" = "advanced"))]
    api_url: Option<String>,
    /// Has no effect.
    #[serde(rename = "num_workers")]
    #[schemars(title = "Workers", extend("group" = "advanced", "airbyte_hidden" = true, "no_effect" = true))]
    _workers: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "auth_type")]
enum Credentials {
    /// An internal integration's token.
    #[serde(rename = "token")]
    #[schemars(title = "Integration token")]
    Token {
        /// The integration's secret.
        #[schemars(title = "Token")]
        token: Secret,
    },
    /// A token from OAuth.
    #[serde(rename = "OAuth2.0")]
    #[schemars(title = "OAuth")]
    OAuth {
        /// The access token.
        #[schemars(title = "Access token")]
        access_token: Secret,
        /// Has no effect.
        #[serde(rename = "client_id")]
        #[schemars(title = "Client ID", extend("airbyte_hidden" = true, "no_effect" = true))]
        _client_id: Option<Secret>,
        /// Has no effect.
        #[serde(rename = "client_secret")]
        #[schemars(title = "Client secret", extend("airbyte_hidden" = true, "no_effect" = true))]
        _client_secret: Option<Secret>,
    },
}

pub(crate) struct Notion {
    pub(crate) client: Client<Integration>,
    /// The workspace's id.
    pub(crate) workspace: String,
    /// As the API spells ids.
    pub(crate) root_pages: Vec<String>,
}

impl Source for Notion {
    const NAME: &'static str = "notion";
    type Config = Config;
    type State = State;

    async fn connect(config: Config, _: &Settings) -> Result<Self> {
        let token = config.credentials.map(
            |(Credentials::Token { token }
             | Credentials::OAuth {
                 access_token: token, ..
             })| token,
        );
        let token = token.or(config.access_token).ok_or_else(|| {
            Error::config(r#"`credentials` is missing. Set it to {"auth_type": "token", "token": "…"}."#)
        })?;
        let address = config
            .api_url
            .as_deref()
            .unwrap_or("https://api.notion.com")
            .trim_end_matches('/')
            .trim_end_matches("/v1");
        let client = Client::new(
            Endpoint::new("api_url", address)?,
            Integration(tidemark_http::bearer(token.expose())),
        )?;
        let root_pages = config
            .root_pages
            .iter()
            .map(|entry| page_id(entry))
            .collect::<Result<_>>()?;
        let bot: Value = client.get(client.url(["v1", "users", "me"])).await?;
        Ok(Self {
            workspace: text(bot.pointer("/bot/workspace_id").unwrap_or(&bot["id"])).to_owned(),
            client,
            root_pages,
        })
    }

    fn identity(&self) -> &str {
        &self.workspace
    }

    async fn check(&self) -> Vec<Error> {
        let client = &self.client;
        let pages = match Listing::new(self, Object::Page)
            .page(TimeRange::default(), None)
            .await
        {
            Ok(page) => page.items,
            Err(error) => return vec![error],
        };
        let comments = pages.first().map(|page| {
            (
                "comments",
                api::listing(client, &["comments"]).query("block_id", text(&page["id"])),
            )
        });
        if comments.is_none() {
            log::warn!("No page is shared with the integration. Add it under Connections in a page's menu.");
        }
        for (stream, request) in comments
            .into_iter()
            .chain([("users", api::listing(client, &["users"]))])
        {
            if let Err(error) = client.page(request, None).await {
                log::warn!("Stream {stream} cannot be read: {error}");
            }
        }
        Vec::new()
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

/// The id in an entry of `root_pages`. A link has it at the end of its path, without the hyphens.
fn page_id(entry: &str) -> Result<String> {
    let path = entry.trim().split(['?', '#']).next().unwrap_or_default();
    let digits = path.trim_end_matches('/').replace('-', "").to_ascii_lowercase();
    match digits.get(digits.len().saturating_sub(32)..) {
        Some(id) if id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            Ok([&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-"))
        }
        _ => Err(Error::config(format!(
            "`root_pages` has `{entry}`, which holds no id. Use Copy link in the page's menu, and paste that."
        ))),
    }
}
