//! The blocks of a page.

use std::collections::HashSet;

use serde_json::Value;
use tidemark_http::Client;
use tidemark_protocol::json::text;
use tidemark_protocol::{Result, json};

use crate::api::{self, NotionApi};

/// Pages and databases have their own streams, so their blocks are skipped. So are AI blocks.
const SKIPPED_TYPES: [&str; 3] = ["child_page", "child_database", "ai_block"];

/// The direct children of a page or block, each with its index in `parent.sequence_number`.
pub(crate) async fn children(client: &Client<NotionApi>, id: &str) -> Result<Vec<Value>> {
    let mut blocks =
        api::visible_items(client, api::listing(client, &["blocks", id, "children"]), id).await?;
    blocks.retain(|block| block["parent"].is_object() && !SKIPPED_TYPES.contains(&text(&block["type"])));
    for (index, block) in blocks.iter_mut().enumerate() {
        block["parent"]["sequence_number"] = index.into();
    }
    Ok(blocks)
}

/// All of a page's blocks.
pub(crate) async fn descendants(client: &Client<NotionApi>, page: &str) -> Result<Vec<Value>> {
    let mut blocks = Vec::new();
    let mut parents = vec![page.to_owned()];
    // Synced blocks can form a cycle, so no block is opened twice.
    let mut opened = HashSet::new();
    while let Some(parent) = parents.pop() {
        for block in children(client, &parent).await? {
            let id = text(&block["id"]);
            let has_children = block["has_children"] == true;
            if has_children && block["type"] == "unsupported" {
                log::warn!("The content of {id} is left out: it is of a type that the API lacks.");
            } else if has_children && opened.insert(id.to_owned()) {
                parents.push(id.to_owned());
            }
            blocks.push(block);
        }
    }
    Ok(blocks)
}

/// Joins the pieces of a rich text.
pub(crate) fn plain_text(rich_text: &Value) -> String {
    json::items(rich_text)
        .map(|piece| text(&piece["plain_text"]))
        .collect()
}
