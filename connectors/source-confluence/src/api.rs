//! Confluence Cloud's REST API, version 2.

use std::time::Duration;

use serde_json::Value;
use tidemark_http::{Api, Client, Paged, Paging, Reply, Request, StatusCode};
use tidemark_protocol::{Error, Result, Secret};

/// Also the limit for the number of ids or keys in a filter.
pub(crate) const MAX_PAGE_SIZE: usize = 250;

/// Holds the value of the `Authorization` header.
pub(crate) struct ConfluenceApi(pub(crate) Secret);

impl Api for ConfluenceApi {
    const NAME: &'static str = "Confluence";

    /// Confluence renews its quotas each hour.
    fn patience(&self) -> Duration {
        Duration::from_secs(2 * 3600)
    }

    fn headers(&self) -> Vec<(&'static str, &str)> {
        vec![("accept", "application/json")]
    }

    /// A bad token also gets a 404, but with no title or only "Not Found".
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
                "Check `domain_name`, `email` and `api_token`. A token with scopes needs \
                 read:space:confluence and read:page:confluence, and https://api.atlassian.com/ex/confluence/<cloud id> as `api_url`."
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

impl Paged for ConfluenceApi {
    /// The link cannot be followed, because it lacks the path prefix of Atlassian's API gateway.
    const PAGING: Paging = Paging::CursorInLink {
        next: "/_links/next",
        parameter: "cursor",
    };
    const ITEMS: &'static str = "/results";
}

/// The two kinds of document. They share one range of ids.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ContentType {
    Page,
    BlogPost,
}

impl ContentType {
    pub(crate) const ALL: [Self; 2] = [Self::Page, Self::BlogPost];

    /// The request that lists the documents outside the trash, without their bodies.
    pub(crate) fn listing(self, client: &Client<ConfluenceApi>) -> Request {
        listing(client, &[self.path()])
    }

    /// Fetches a document with its body, and with `labels` as a sorted list of names. `None` if it is gone.
    pub(crate) async fn fetch(self, client: &Client<ConfluenceApi>, id: &str) -> Result<Option<Value>> {
        let request = client.request(["wiki", "api", "v2", self.path(), id]);
        let request = request
            .query("body-format", "storage")
            .query("include-labels", "true");
        let Some(mut document) = client.find::<Value>(&request).await?.filter(is_live) else {
            // An anonymous caller is told that a private page does not exist.
            verify_login(client).await?;
            return Ok(None);
        };
        let labels = if document["labels"]["meta"]["hasMore"] == true {
            client.all(listing(client, &[self.path(), id, "labels"])).await?
        } else {
            document["labels"]["results"]
                .as_array()
                .cloned()
                .unwrap_or_default()
        };
        let mut names: Vec<_> = labels.iter().filter_map(|label| label["name"].as_str()).collect();
        names.sort_unstable();
        document["labels"] = names.into();
        Ok(Some(document))
    }

    fn path(self) -> &'static str {
        match self {
            Self::Page => "pages",
            Self::BlogPost => "blogposts",
        }
    }
}

pub(crate) fn listing(client: &Client<ConfluenceApi>, path: &[&str]) -> Request {
    client
        .request(["wiki", "api", "v2"].iter().chain(path))
        .query("limit", &MAX_PAGE_SIZE.to_string())
}

pub(crate) fn is_live(item: &Value) -> bool {
    !matches!(item["status"].as_str(), Some("trashed" | "deleted"))
}

/// A space whose key was changed keeps its original key in `key`. The key that users see is its alias.
pub(crate) fn has_key(space: &Value, key: &str) -> bool {
    let is_same = |field: &str| {
        space[field]
            .as_str()
            .is_some_and(|found| found.eq_ignore_ascii_case(key))
    };
    is_same("key") || is_same("currentActiveAlias")
}

/// Whether a page or a blog post has this id. Any 404 counts as no, so verify the login afterwards.
pub(crate) async fn has_document(client: &Client<ConfluenceApi>, id: &str) -> Result<bool> {
    for content in ContentType::ALL {
        let reply = client
            .call(&client.request(["wiki", "api", "v2", content.path(), id]))
            .await?;
        if reply.status != StatusCode::NOT_FOUND {
            return Ok(is_live(&client.parse(&reply)?));
        }
    }
    Ok(false)
}

/// Fails unless the token is accepted. A public site treats a bad token as an anonymous caller and shows only
/// its public pages, so the other pages would seem deleted.
pub(crate) async fn verify_login(client: &Client<ConfluenceApi>) -> Result<()> {
    let reply = client
        .call(&client.request(["wiki", "rest", "api", "user", "current"]))
        .await?;
    // Only a valid token is told that it lacks a scope. The status is 401 either way, so the text decides.
    if reply.text_at("/message").contains("scope does not match")
        || client.parse::<Value>(&reply)?["type"] != "anonymous"
    {
        return Ok(());
    }
    Err(Error::config(
        "Confluence treats this login as anonymous. Check `email` and `api_token`.",
    ))
}
