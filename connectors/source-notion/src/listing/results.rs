//! One reply to a search or a data source query. Notion may cap the results of either.

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::{Value, json};
use tidemark_http::{Api, Client, Method, Reply, Request};
use tidemark_protocol::Result;
use tidemark_protocol::json::text;

use crate::api::{self, NotionApi, Object};

/// Later API versions omit page properties from search results, which would cost one request for each page.
const VERSION: &str = "2026-03-11";

/// A listing that ends at exactly this many results is treated as capped, even if no reply said so.
pub(super) const RESULT_CAP: usize = 10_000;

pub(super) struct Results {
    pub(super) items: Vec<Value>,
    pub(super) next: Option<String>,
    /// Whether the listing will end before all results are returned. Any one of its replies may say so.
    pub(super) is_capped: bool,
    /// Notion's clock.
    pub(super) now: Option<DateTime<Utc>>,
}

#[derive(Deserialize)]
struct Body {
    results: Vec<Value>,
    has_more: bool,
    next_cursor: Option<String>,
    #[serde(default)]
    request_status: Value,
}

impl Results {
    /// Results are sorted by last edit, in `direction`.
    pub(super) async fn of_search(
        client: &Client<NotionApi>,
        object: Object,
        direction: &str,
        cursor: Option<&str>,
    ) -> Result<Self> {
        let body = json!({
            "filter": {"property": "object", "value": object.name()},
            "sort": {"timestamp": "last_edited_time", "direction": direction},
        });
        Self::parse(client, &post(client, &["v1", "search"], body, cursor).await?)
    }

    /// `None` if the data source is gone, or if the query asks for archived rows and Notion has no such
    /// filter.
    pub(super) async fn of_query(
        client: &Client<NotionApi>,
        data_source: &str,
        body: Value,
        cursor: Option<&str>,
    ) -> Result<Option<Self>> {
        let path = ["v1", "data_sources", data_source, "query"];
        let reply = post(client, &path, body, cursor).await?;
        // `is_archived` is in Notion's API reference but not in its SDK, so it may be refused. Only the
        // message names the refused parameter.
        let has_no_archive = reply.status == 400 && reply.text_at("/message").contains("is_archived");
        if has_no_archive || client.api().is_missing(&reply) {
            Ok(None)
        } else {
            Self::parse(client, &reply).map(Some)
        }
    }

    fn parse(client: &Client<NotionApi>, reply: &Reply) -> Result<Self> {
        let body: Body = client.parse(reply)?;
        let next = body.next_cursor.filter(|cursor| !cursor.is_empty());
        let is_capped = body.request_status["type"] == "incomplete";
        if body.has_more && next.is_none() && !is_capped {
            return Err(api::missing_cursor_error());
        }
        Ok(Self {
            items: body.results,
            next,
            is_capped,
            now: reply.date(),
        })
    }
}

async fn post(
    client: &Client<NotionApi>,
    path: &[&str],
    mut body: Value,
    cursor: Option<&str>,
) -> Result<Reply> {
    body["page_size"] = 100.into();
    let request = Request::new(Method::POST, client.url(path), Some(body)).header("notion-version", VERSION);
    client.call(&client.page_request(request, cursor)?).await
}

/// Fetches the full object for each partial result. A partial result has no edit time to compare with a
/// window.
pub(super) async fn complete(
    client: &Client<NotionApi>,
    object: Object,
    results: Vec<Value>,
) -> Result<Vec<Value>> {
    let mut items = Vec::new();
    for item in results {
        if item["last_edited_time"].is_string() {
            items.push(item);
        } else {
            items.extend(object.fetch(client, text(&item["id"])).await?);
        }
    }
    Ok(items)
}
