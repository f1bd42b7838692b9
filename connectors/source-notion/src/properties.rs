//! Completes the properties of a page.
//!
//! A page object holds at most 25 references in each property, and computes rollups and formulas from those
//! alone. Each property that may be affected is fetched through its own endpoint, which pages through all of
//! them.

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tidemark_http::{Api, Client};
use tidemark_protocol::feed::Tokens;
use tidemark_protocol::json::text;
use tidemark_protocol::{Error, Result};

use crate::api::{self, NotionApi, Object};

const MAX_REFERENCES: usize = 25;

/// The property types whose value is a list. The property endpoint returns one item for each entry.
const LIST_TYPES: [&str; 4] = ["relation", "people", "title", "rich_text"];

/// The page with every property in full, or `None` if the page was deleted meanwhile.
pub(crate) async fn complete(client: &Client<NotionApi>, mut page: Value) -> Result<Option<Value>> {
    let page_id = text(&page["id"]).to_owned();
    let Some(Value::Object(properties)) = page.get_mut("properties") else {
        return Ok(Some(page));
    };
    let has_truncated_input = properties.values().any(may_be_truncated);
    for (name, property) in properties {
        let is_computed = matches!(text(&property["type"]), "rollup" | "formula");
        let needs_fetch = may_be_truncated(property) || (is_computed && has_truncated_input);
        if !needs_fetch {
            continue;
        }
        let Some(value) = fetch(client, &page_id, property).await? else {
            if Object::Page.fetch(client, &page_id).await?.is_none() {
                return Ok(None);
            }
            return Err(Error::config(format!(
                "Notion does not give the whole property `{name}` of page {page_id}. Share the databases \
                 that the property refers to with the integration, and run again."
            )));
        };
        let kind = text(&property["type"]).to_owned();
        property[kind] = value;
        if let Some(has_more) = property.get_mut("has_more") {
            *has_more = false.into();
        }
    }
    Ok(Some(page))
}

/// Only a relation says whether it was truncated. Any other list may be, once it reaches the limit.
fn may_be_truncated(property: &Value) -> bool {
    let reaches_limit = |list: &Value| list.as_array().is_some_and(|list| list.len() >= MAX_REFERENCES);
    match text(&property["type"]) {
        "relation" if property["has_more"].is_boolean() => property["has_more"] == true,
        "rollup" => {
            let rollup = &property["rollup"];
            rollup["type"] == "incomplete"
                || reaches_limit(&rollup["array"])
                || rollup["array"]
                    .as_array()
                    .is_some_and(|values| values.iter().any(may_be_truncated))
        }
        kind => LIST_TYPES.contains(&kind) && reaches_limit(&property[kind]),
    }
}

/// A property's whole value, in the form used by page objects. `None` if Notion does not find the property.
async fn fetch(client: &Client<NotionApi>, page_id: &str, property: &Value) -> Result<Option<Value>> {
    // Notion returns the id percent-encoded, and the client would encode it a second time.
    let id = percent_decode_str(text(&property["id"])).decode_utf8_lossy();
    let first = api::listing(client, &["pages", page_id, "properties", &id]);
    let kind = text(&property["type"]);
    let mut items = Vec::new();
    let mut token = None::<String>;
    let mut tokens = Tokens::default();
    loop {
        let reply = client
            .call(&client.page_request(first.clone(), token.as_deref())?)
            .await?;
        if client.api().is_missing(&reply) {
            return Ok(None);
        }
        let body: Value = client.parse(&reply)?;
        if kind == "formula" && body["formula"].is_object() {
            return Ok(Some(body["formula"].clone()));
        }
        let page = client.parse_page(&reply, &first, token.as_deref())?;
        items.extend(page.items);
        token = tokens.follow(page.next)?;
        if token.is_some() {
            continue;
        }
        if kind == "rollup" {
            return rollup(body["property_item"]["rollup"].clone(), &items).map(Some);
        }
        return Ok(Some(items.iter().map(|item| item[kind].clone()).collect()));
    }
}

/// A rollup's result is in the last reply, but the entries of an array are the items of all replies.
fn rollup(mut result: Value, items: &[Value]) -> Result<Value> {
    match text(&result["type"]) {
        "" | "incomplete" => {
            return Err(Error::transient(
                "Notion did not finish computing a rollup. Run again.",
            ));
        }
        "array" => result["array"] = items.iter().map(rollup_entry).collect(),
        _ => {}
    }
    Ok(result)
}

fn rollup_entry(item: &Value) -> Value {
    let kind = text(&item["type"]);
    let value = if LIST_TYPES.contains(&kind) {
        json!([item[kind]])
    } else {
        item[kind].clone()
    };
    json!({"type": kind, kind: value})
}
