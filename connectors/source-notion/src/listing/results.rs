//! One reply to a search or to a query of a data source. Notion may cap either, and then says so.

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::{Value, json};
use tidemark_http::{Api, Client, Method, Reply, Request};
use tidemark_protocol::Result;

use crate::api::{self, Integration, Object, text};

/// Later versions leave a page's properties out of a search, which would cost a request for each.
const VERSION: &str = "2026-03-11";

/// Notion's cap. A listing that ends at exactly this many results is taken as capped, even if no reply said so.
pub(super) const CAP: usize = 10_000;

pub(super) struct Results {
    pub(super) items: Vec<Value>,
    pub(super) next: Option<String>,
    /// Whether the cursors will end before the results do. Any reply on the way may say so.
    pub(super) is_capped: bool,
    /// The service's time.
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
    /// `direction` is that of the time of the last edit.
    pub(super) async fn of_search(
        client: &Client<Integration>,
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

    /// `None` if the data source has gone, or archived rows were asked for and Notion does not set them apart.
    pub(super) async fn of_query(
        client: &Client<Integration>,
        data_source: &str,
        body: Value,
        cursor: Option<&str>,
    ) -> Result<Option<Self>> {
        let reply = post(
            client,
            &["v1", "data_sources", data_source, "query"],
            body,
            cursor,
        )
        .await?;
        // Notion's reference has that parameter, and its SDK does not.
        let has_no_archive = reply.status == 400 && reply.text_at("/message").contains("is_archived");
        if has_no_archive || client.api().is_missing(&reply) {
            Ok(None)
        } else {
            Self::parse(client, &reply).map(Some)
        }
    }

    fn parse(client: &Client<Integration>, reply: &Reply) -> Result<Self> {
        let body: Body = client.parse(reply)?;
        let next = body.next_cursor.filter(|cursor| !cursor.is_empty());
        let is_capped = body.request_status["type"] == "incomplete";
        if body.has_more && next.is_none() && !is_capped {
            return Err(api::no_cursor());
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
    client: &Client<Integration>,
    path: &[&str],
    mut body: Value,
    cursor: Option<&str>,
) -> Result<Reply> {
    body["page_size"] = 100.into();
    let request = Request::new(Method::POST, client.url(path), Some(body)).header("notion-version", VERSION);
    client.call(&client.continued(request, cursor)?).await
}

/// Fetches the results that are little more than an id, since no window could place them.
pub(super) async fn complete(
    client: &Client<Integration>,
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
