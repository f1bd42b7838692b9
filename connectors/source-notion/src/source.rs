//! The `Source` implementation and its config. Doc comments on the config appear in Airbyte's form.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidemark_http::{Client, Endpoint};
use tidemark_protocol::assets::Assets;
use tidemark_protocol::feed::{Schema, State, TimeRange};
use tidemark_protocol::json::text;
use tidemark_protocol::{Error, Result, Secret, Settings, Source, Stream, StreamId, StreamWriter};

use crate::api::{self, NotionApi, Object};
use crate::listing::Listing;
use crate::streams;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Config {
    /// The token of an integration that the pages are shared with.
    #[schemars(title = "Authentication", extend("group" = "db", "always_show" = true))]
    credentials: Option<Credentials>,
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
    pub(crate) client: Client<NotionApi>,
    /// The workspace's id.
    pub(crate) workspace: String,
    /// Ids in the API's form: lower case, with hyphens.
    pub(crate) root_pages: Vec<String>,
}

impl Source for Notion {
    const NAME: &'static str = "notion";
    type Config = Config;
    type State = State;

    async fn connect(config: Config, _: &Settings) -> Result<Self> {
        let token = match config.credentials {
            Some(Credentials::Token { token }) => token,
            Some(Credentials::OAuth { access_token, .. }) => access_token,
            None => {
                return Err(Error::config(
                    r#"`credentials` is missing. Set it to {"auth_type": "token", "token": "…"}."#,
                ));
            }
        };
        let address = config
            .api_url
            .as_deref()
            .unwrap_or("https://api.notion.com")
            .trim_end_matches('/')
            .trim_end_matches("/v1");
        let client = Client::new(
            Endpoint::new("api_url", address)?,
            NotionApi(tidemark_http::bearer(token.expose())),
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
        let listing = Listing::new(self, Object::Page);
        let pages = match listing.page(TimeRange::default(), None).await {
            Ok(page) => page.items,
            Err(error) => return vec![error],
        };
        // Comments and users each need a capability of their own. The other streams work without those.
        let mut probes = Vec::new();
        if let Some(page) = pages.first() {
            let request = api::listing(&self.client, &["comments"]).query("block_id", text(&page["id"]));
            probes.push(("comments", request));
        } else {
            log::warn!("No page is shared with the integration. Add it under Connections in a page's menu.");
        }
        probes.push(("users", api::listing(&self.client, &["users"])));
        for (stream, request) in probes {
            if let Err(error) = self.client.page(request, None).await {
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

/// Extracts the id from an entry of `root_pages`. In a link, the id ends the path and has no hyphens.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_page_may_be_an_id_or_a_link() {
        let id = "01234567-89ab-cdef-0123-456789abcdef";
        for entry in [
            id,
            "https://www.notion.so/acme/My-Page-0123456789ABCDEF0123456789abcdef/?pvs=4#top",
        ] {
            assert_eq!(page_id(entry).unwrap(), id);
        }
        let error = page_id("Handbook").unwrap_err();
        assert!(error.to_string().contains("`root_pages` has `Handbook`"));
    }
}
