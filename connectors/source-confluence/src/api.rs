//! Confluence Cloud's REST API, version 2.

use std::time::Duration;

use serde_json::Value;
use tidemark_http::{Api, Client, Paged, Paging, Reply, Request, StatusCode};
use tidemark_protocol::{Error, Result, Secret};

/// The most items in a page, and the most ids in a filter.
pub(crate) const LIMIT: usize = 250;

pub(crate) struct Atlassian(pub(crate) Secret);

impl Api for Atlassian {
    const NAME: &'static str = "Confluence";

    /// Its quotas are renewed each hour.
    fn patience(&self) -> Duration {
        Duration::from_secs(2 * 3600)
    }

    fn headers(&self) -> Vec<(&'static str, &str)> {
        vec![("accept", "application/json")]
    }

    /// A bare "Not Found" is what a bad token gets.
    fn is_missing(&self, reply: &Reply) -> bool {
        reply.status == StatusCode::NOT_FOUND
            && !matches!(reply.text_at("/errors/0/title").as_str(), "" | "Not Found")
    }

    async fn authorization(&self) -> Result<Option<Secret>> {
        Ok(Some(self.0.clone()))
    }

    fn explain(&self, reply: &Reply) -> String {
        let remedy = match reply.status.as_u16() {
            401 | 403 | 404 => {
                "Check `domain_name`, `email` and `api_token`. A token with scopes needs read:space:confluence and \
                 read:page:confluence, and https://api.atlassian.com/ex/confluence/<cloud id> as `api_url`."
            }
            429 | 500.. => "Run again later.",
            _ => "Check the config.",
        };
        format!(
            "{}{}. {remedy}",
            reply.text_at("/errors/0/title"),
            reply.text_at("/message")
        )
    }
}

impl Paged for Atlassian {
    /// The link lacks the gateway's prefix.
    const PAGING: Paging = Paging::CursorInLink {
        next: "/_links/next",
        parameter: "cursor",
    };
    const ITEMS: &'static str = "/results";
}

/// The two kinds of document, whose ids never clash.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Content {
    Page,
    BlogPost,
}

impl Content {
    pub(crate) const ALL: [Self; 2] = [Self::Page, Self::BlogPost];

    /// Lists those that are not in the trash, without their bodies.
    pub(crate) fn listing(self, client: &Client<Atlassian>) -> Request {
        listing(client, &[self.path()])
    }

    /// Fetches one with its body, and with `labels` as a list of names.
    pub(crate) async fn fetch(self, client: &Client<Atlassian>, id: &str) -> Result<Option<Value>> {
        let request = client.request(["wiki", "api", "v2", self.path(), id]);
        let request = request
            .query("body-format", "storage")
            .query("include-labels", "true");
        let Some(mut document) = client.find::<Value>(&request).await?.filter(is_live) else {
            // An anonymous caller is told that a private page does not exist.
            verify_login(client).await?;
            return Ok(None);
        };
        let labels = match document["labels"]["meta"]["hasMore"] == true {
            true => client.all(listing(client, &[self.path(), id, "labels"])).await?,
            false => document["labels"]["results"]
                .as_array()
                .cloned()
                .unwrap_or_default(),
        };
        let mut names: Vec<_> = labels.iter().filter_map(|label| label["name"].as_str()).collect();
        names.sort_unstable();
        document["labels"] = names.into();
        Ok(Some(document))
    }

    fn path(self) -> &'static str {
        if self == Self::Page { "pages" } else { "blogposts" }
    }
}

pub(crate) fn listing(client: &Client<Atlassian>, path: &[&str]) -> Request {
    client
        .request(["wiki", "api", "v2"].iter().chain(path))
        .query("limit", &LIMIT.to_string())
}

pub(crate) fn is_live(item: &Value) -> bool {
    !matches!(item["status"].as_str(), Some("trashed" | "deleted"))
}

/// A space whose key was changed keeps the first as `key`. People see the new one, which is its alias.
pub(crate) fn has_key(space: &Value, key: &str) -> bool {
    let is_same = |field: &str| {
        space[field]
            .as_str()
            .is_some_and(|own| own.eq_ignore_ascii_case(key))
    };
    is_same("key") || is_same("currentActiveAlias")
}

/// Whether a page or a blog post has this id. Any 404 is taken as a no, so the login must be checked afterwards.
pub(crate) async fn has_document(client: &Client<Atlassian>, id: &str) -> Result<bool> {
    for content in Content::ALL {
        let reply = client
            .call(&client.request(["wiki", "api", "v2", content.path(), id]))
            .await?;
        if reply.status != StatusCode::NOT_FOUND {
            return Ok(is_live(&client.parse(&reply)?));
        }
    }
    Ok(false)
}

/// Fails unless the token is taken. Otherwise a public site would show its public pages, and the rest would seem gone.
pub(crate) async fn verify_login(client: &Client<Atlassian>) -> Result<()> {
    let reply = client
        .call(&client.request(["wiki", "rest", "api", "user", "current"]))
        .await?;
    // Only a good token is told that it lacks a scope.
    if reply.text_at("/message").contains("scope does not match")
        || client.parse::<Value>(&reply)?["type"] != "anonymous"
    {
        return Ok(());
    }
    Err(Error::config(
        "Confluence took the login for an anonymous one. Check `email` and `api_token`.",
    ))
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
