//! The blocks of a page.

use std::collections::HashSet;

use serde_json::Value;
use tidemark_http::Client;
use tidemark_protocol::Result;

use crate::api::{self, Integration, text};

/// Pages and databases have streams of their own.
const LEFT_OUT: [&str; 3] = ["child_page", "child_database", "ai_block"];

/// The blocks right below a page or a block, each with its rank among them.
pub(crate) async fn children(client: &Client<Integration>, id: &str) -> Result<Vec<Value>> {
    let mut blocks = api::parts(client, api::listing(client, &["blocks", id, "children"]), id).await?;
    blocks.retain(|block| block["parent"].is_object() && !LEFT_OUT.contains(&text(&block["type"])));
    for (rank, block) in blocks.iter_mut().enumerate() {
        block["parent"]["sequence_number"] = rank.into();
    }
    Ok(blocks)
}

/// All of a page's blocks.
pub(crate) async fn descendants(client: &Client<Integration>, page: &str) -> Result<Vec<Value>> {
    let (mut blocks, mut parents) = (Vec::new(), vec![page.to_owned()]);
    // Synced blocks could lead in a circle, so no block is opened twice.
    let mut opened = HashSet::new();
    while let Some(parent) = parents.pop() {
        for block in children(client, &parent).await? {
            let (id, has_children) = (text(&block["id"]), block["has_children"] == true);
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
pub(crate) fn plain(rich_text: &Value) -> String {
    rich_text
        .as_array()
        .into_iter()
        .flatten()
        .map(|piece| text(&piece["plain_text"]))
        .collect()
}
