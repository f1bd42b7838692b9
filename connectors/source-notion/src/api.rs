//! Notion's API.

use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tidemark_http::{Api, Client, Paged, Paging, Reply, Request, Verdict};
use tidemark_protocol::feed::Tokens;
use tidemark_protocol::{Error, Result, Secret};
use xxhash_rust::xxh3::xxh3_64;

const VERSION: &str = "2026-12-01";

/// Notion allows about three requests a second.
pub(crate) const CONCURRENCY: usize = 3;

pub(crate) struct Integration(pub(crate) Secret);

impl Api for Integration {
    const NAME: &'static str = "Notion";

    fn patience(&self) -> Duration {
        Duration::from_secs(3600)
    }

    fn headers(&self) -> Vec<(&'static str, &str)> {
        vec![("notion-version", VERSION)]
    }

    fn is_missing(&self, reply: &Reply) -> bool {
        reply.status == 404 && reply.text_at("/code") == "object_not_found"
    }

    async fn authorization(&self) -> Result<Option<Secret>> {
        Ok(Some(self.0.clone()))
    }

    fn judge(&self, reply: &Reply) -> Verdict {
        if reply.status == 409 {
            Verdict::Retry(None)
        } else {
            reply.verdict()
        }
    }

    fn explain(&self, reply: &Reply) -> String {
        let remedy = match reply.status.as_u16() {
            400 if reply.text_at("/message").contains("start_cursor") => {
                "Run again, which starts the listing anew."
            }
            401 => "Check the token in `credentials`.",
            403 => "Let the integration read content, comments and user information, or deselect the stream.",
            409 | 429 | 500.. => "Run again later.",
            _ => "Check `api_url`, and that the page is shared with the integration.",
        };
        format!("{}. {remedy}", reply.text_at("/message"))
    }
}

impl Paged for Integration {
    const PAGING: Paging = Paging::Cursor {
        next: "/next_cursor",
        parameter: "start_cursor",
    };
    const ITEMS: &'static str = "/results";

    fn verify(page: &Value) -> Result<()> {
        if page["has_more"] == true && text(&page["next_cursor"]).is_empty() {
            return Err(no_cursor());
        }
        if page["request_status"]["type"] != "incomplete" {
            return Ok(());
        }
        Err(Error::config(
            "Notion cut a listing short, because it has too many results. Split the page that has so many \
             blocks, comments or references, or deselect the stream.",
        ))
    }
}

pub(crate) fn no_cursor() -> Error {
    Error::transient("Notion has more results, and gave no cursor for them. Run again.")
}

/// A database holds data sources, which hold its schemas and its rows. A search finds no databases.
#[derive(Clone, Copy)]
pub(crate) enum Object {
    Page,
    Database,
    DataSource,
    Block,
}

impl Object {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Page => "page",
            Self::Database => "database",
            Self::DataSource => "data_source",
            Self::Block => "block",
        }
    }

    /// One by its id, unless it is purged or not shared.
    pub(crate) async fn find(self, client: &Client<Integration>, id: &str) -> Result<Option<Value>> {
        client
            .find(&client.request(["v1", &format!("{}s", self.name()), id]))
            .await
    }

    /// One by its id, unless it is in the trash, purged or no longer shared.
    pub(crate) async fn fetch(self, client: &Client<Integration>, id: &str) -> Result<Option<Value>> {
        let found = self.find(client, id).await?;
        if found
            .as_ref()
            .is_some_and(|found| !found["last_edited_time"].is_string())
        {
            return Err(Error::config(format!(
                "Notion withholds the details of {id}. Let the integration read content."
            )));
        }
        Ok(found.filter(|found| found["in_trash"] != true))
    }
}

/// Runs some fetches, a few at once, and gives all that they found in their order.
pub(crate) async fn each<T: IntoIterator>(
    fetches: Vec<impl Future<Output = Result<T>>>,
) -> Result<Vec<T::Item>> {
    let found: Vec<T> = stream::iter(fetches).buffered(CONCURRENCY).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

pub(crate) fn listing(client: &Client<Integration>, path: &[&str]) -> Request {
    client
        .request(["v1"].iter().chain(path))
        .query("page_size", "100")
}

/// The items of a page's or a block's own listing. They end where Notion will not show them.
pub(crate) async fn parts(client: &Client<Integration>, request: Request, owner: &str) -> Result<Vec<Value>> {
    let (mut items, mut token, mut tokens) = (Vec::new(), None::<String>, Tokens::default());
    loop {
        let reply = client
            .call(&client.continued(request.clone(), token.as_deref())?)
            .await?;
        // A synced block whose original is not shared, or a kind of block that the API lacks.
        if client.api().is_missing(&reply)
            || (reply.status == 400 && reply.text_at("/message").contains("not supported"))
        {
            log::warn!(
                "The content of {owner} is left out: {}.",
                reply.text_at("/message")
            );
            return Ok(items);
        }
        let page = client.page_in(&reply, &request, token.as_deref())?;
        items.extend(page.items);
        token = tokens.follow(page.next)?;
        if token.is_none() {
            return Ok(items);
        }
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn time(value: &Value) -> Option<DateTime<Utc>> {
    value.as_str()?.parse().ok()
}

pub(crate) fn edited(item: &Value) -> Option<DateTime<Utc>> {
    time(&item["last_edited_time"])
}

/// Stands for an item in a large set.
pub(crate) fn id_hash(item: &Value) -> u64 {
    xxh3_64(text(&item["id"]).as_bytes())
}
