//! Notion's API: its errors and paging, and lookups by id.

use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tidemark_http::{Api, Client, Paged, Paging, Reply, Request, Verdict};
use tidemark_protocol::feed::Tokens;
use tidemark_protocol::json::text;
use tidemark_protocol::{Error, Result, Secret};
use xxhash_rust::xxh3::xxh3_64;

const VERSION: &str = "2026-12-01";

/// Notion allows about three requests a second.
pub(crate) const CONCURRENCY: usize = 3;

/// Holds the value of the `Authorization` header.
pub(crate) struct NotionApi(pub(crate) Secret);

impl Api for NotionApi {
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
                "Run again, which restarts the listing."
            }
            401 => "Check the token in `credentials`.",
            403 => "Let the integration read content, comments and user information, or deselect the stream.",
            409 | 429 | 500.. => "Run again later.",
            _ => "Check `api_url`, and that the page is shared with the integration.",
        };
        format!("{}. {remedy}", reply.text_at("/message"))
    }
}

impl Paged for NotionApi {
    const PAGING: Paging = Paging::Cursor {
        next: "/next_cursor",
        parameter: "start_cursor",
    };
    const ITEMS: &'static str = "/results";

    fn verify(page: &Value) -> Result<()> {
        if page["has_more"] == true && text(&page["next_cursor"]).is_empty() {
            return Err(missing_cursor_error());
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

pub(crate) fn missing_cursor_error() -> Error {
    Error::transient("Notion has more results, and gave no cursor for them. Run again.")
}

/// The types of object. A database contains data sources, and each data source has a schema and rows. Search
/// finds data sources but not databases.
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

    /// Looks up an object, which may be in the trash. `None` if it is purged or not shared.
    pub(crate) async fn find(self, client: &Client<NotionApi>, id: &str) -> Result<Option<Value>> {
        client
            .find(&client.request(["v1", &format!("{}s", self.name()), id]))
            .await
    }

    /// Like `find`, but also `None` for an object in the trash, and an error if its details are withheld.
    pub(crate) async fn fetch(self, client: &Client<NotionApi>, id: &str) -> Result<Option<Value>> {
        let Some(object) = self.find(client, id).await? else {
            return Ok(None);
        };
        if !object["last_edited_time"].is_string() {
            return Err(Error::config(format!(
                "Notion withholds the details of {id}. Let the integration read content."
            )));
        }
        Ok((object["in_trash"] != true).then_some(object))
    }
}

/// Runs up to `CONCURRENCY` fetches at a time, and concatenates their results in order.
pub(crate) async fn fetch_all<T: IntoIterator>(
    fetches: Vec<impl Future<Output = Result<T>>>,
) -> Result<Vec<T::Item>> {
    let found: Vec<T> = stream::iter(fetches).buffered(CONCURRENCY).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

pub(crate) fn listing(client: &Client<NotionApi>, path: &[&str]) -> Request {
    client
        .request(["v1"].iter().chain(path))
        .query("page_size", "100")
}

/// Lists the children or comments of the page or block `owner`. If Notion will not show them, this warns and
/// returns the items read so far.
pub(crate) async fn visible_items(
    client: &Client<NotionApi>,
    request: Request,
    owner: &str,
) -> Result<Vec<Value>> {
    let mut items = Vec::new();
    let mut token = None::<String>;
    let mut tokens = Tokens::default();
    loop {
        let reply = client
            .call(&client.page_request(request.clone(), token.as_deref())?)
            .await?;
        // A synced block whose original is not shared is reported as missing. A type of block that the API
        // does not support has no error code of its own.
        let is_unsupported = reply.status == 400 && reply.text_at("/message").contains("not supported");
        if is_unsupported || client.api().is_missing(&reply) {
            log::warn!(
                "The content of {owner} is left out: {}.",
                reply.text_at("/message")
            );
            return Ok(items);
        }
        let page = client.parse_page(&reply, &request, token.as_deref())?;
        items.extend(page.items);
        token = tokens.follow(page.next)?;
        if token.is_none() {
            return Ok(items);
        }
    }
}

pub(crate) fn time(value: &Value) -> Option<DateTime<Utc>> {
    value.as_str()?.parse().ok()
}

pub(crate) fn last_edited(item: &Value) -> Option<DateTime<Utc>> {
    time(&item["last_edited_time"])
}

/// Identifies an item in a large set, in less memory than its id.
pub(crate) fn id_hash(item: &Value) -> u64 {
    xxh3_64(text(&item["id"]).as_bytes())
}
