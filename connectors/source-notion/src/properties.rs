//! Completes the properties of a page.
//!
//! A page object holds at most 25 references in each property, and computes rollups and formulas from those alone.
//! Each property that may be affected is fetched through its own endpoint, which pages through all of them.

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tidemark_http::{Api, Client};
use tidemark_protocol::feed::Tokens;
use tidemark_protocol::{Error, Result};

use crate::api::{self, Integration, Object, text};

const MOST_REFERENCES: usize = 25;

/// The types whose value is a list, which the property endpoint gives as one item for each entry.
const LISTS: [&str; 4] = ["relation", "people", "title", "rich_text"];

/// The page with every property in full, or `None` if the page has gone meanwhile.
pub(crate) async fn complete(client: &Client<Integration>, mut page: Value) -> Result<Option<Value>> {
    let page_id = text(&page["id"]).to_owned();
    let Some(Value::Object(properties)) = page.get_mut("properties") else {
        return Ok(Some(page));
    };
    let has_cut_input = properties.values().any(may_be_cut);
    for (name, property) in properties {
        let is_computed = matches!(text(&property["type"]), "rollup" | "formula");
        if !(may_be_cut(property) || (is_computed && has_cut_input)) {
            continue;
        }
        let Some(value) = fetch(client, &page_id, property).await? else {
            if Object::Page.fetch(client, &page_id).await?.is_none() {
                return Ok(None);
            }
            return Err(Error::config(format!(
                "Notion does not give the whole property `{name}` of page {page_id}. Share the databases that the \
                 property refers to with the integration, and run again."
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

/// Only a relation says whether it was cut. Any other list is suspect once it reaches the limit.
fn may_be_cut(property: &Value) -> bool {
    let reaches_limit = |list: &Value| list.as_array().is_some_and(|list| list.len() >= MOST_REFERENCES);
    match text(&property["type"]) {
        "relation" if property["has_more"].is_boolean() => property["has_more"] == true,
        "rollup" => {
            let rollup = &property["rollup"];
            rollup["type"] == "incomplete"
                || reaches_limit(&rollup["array"])
                || rollup["array"]
                    .as_array()
                    .is_some_and(|values| values.iter().any(may_be_cut))
        }
        kind => LISTS.contains(&kind) && reaches_limit(&property[kind]),
    }
}

/// A property's whole value, in the form that a page object has. `None` if Notion does not find the property.
async fn fetch(client: &Client<Integration>, page_id: &str, property: &Value) -> Result<Option<Value>> {
    // Notion gives the id escaped, and the client escapes it again.
    let id = percent_decode_str(text(&property["id"])).decode_utf8_lossy();
    let first = api::listing(client, &["pages", page_id, "properties", &id]);
    let kind = text(&property["type"]);
    let (mut items, mut token, mut tokens) = (Vec::new(), None::<String>, Tokens::default());
    loop {
        let reply = client
            .call(&client.continued(first.clone(), token.as_deref())?)
            .await?;
        if client.api().is_missing(&reply) {
            return Ok(None);
        }
        let body: Value = client.parse(&reply)?;
        if kind == "formula" && body["formula"].is_object() {
            return Ok(Some(body["formula"].clone()));
        }
        let page = client.page_in(&reply, &first, token.as_deref())?;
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
    let value = if LISTS.contains(&kind) {
        json!([item[kind]])
    } else {
        item[kind].clone()
    };
    json!({"type": kind, kind: value})
}
