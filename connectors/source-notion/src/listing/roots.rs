//! Checks `root_pages` before a walk relies on it.
//!
//! A topmost page is seldom edited, so it often falls in the gap between the two ends of the search while one
//! of its descendants does not. So every search result is followed up to its topmost shared ancestor, which
//! must be in `root_pages`.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;
use tidemark_http::Client;
use tidemark_protocol::feed::TimeRange;
use tidemark_protocol::json::text;
use tidemark_protocol::{Error, Result};

use super::search::{Progress, Search};
use super::too_many_data_sources;
use crate::api::{NotionApi, Object};

/// How many missing roots the error names.
const MAX_REPORTED_ROOTS: usize = 10;

/// Fails if `roots` lacks a topmost page that the search reveals. Otherwise returns the ids of all data
/// sources.
pub(super) async fn verify(client: &Client<NotionApi>, roots: &[String]) -> Result<BTreeSet<String>> {
    let mut ancestry = Ancestry::default();
    let mut links = Vec::new();
    ancestry.search(client, Object::Page, &mut links).await?;
    if ancestry.search(client, Object::DataSource, &mut links).await? == Progress::Gap {
        return Err(too_many_data_sources());
    }
    let mut missing_roots = Vec::new();
    for link in links {
        let Some(top) = ancestry.topmost(client, link).await? else {
            continue;
        };
        // The search may still return a deleted page.
        if !roots.contains(&top)
            && !missing_roots.contains(&top)
            && Object::Page.fetch(client, &top).await?.is_some()
        {
            missing_roots.push(top);
        }
        if missing_roots.len() == MAX_REPORTED_ROOTS {
            break;
        }
    }
    if !roots.is_empty() && missing_roots.is_empty() {
        return Ok(ancestry.data_sources);
    }
    let examples = if missing_roots.is_empty() {
        String::new()
    } else {
        format!(" It lacks at least {}.", missing_roots.join(", "))
    };
    Err(Error::config(format!(
        "Notion cut a listing short: its search gives only the newest and the oldest pages. To find the \
         rest, list in `root_pages` every topmost page and database that is shared with the \
         integration.{examples}"
    )))
}

/// One step from an item up to its parent.
struct Link {
    /// The highest page seen so far that can be reached only by walking down from a root.
    page: Option<String>,
    parent: Parent,
}

enum Parent {
    Item(Object, String),
    /// A database. Its rows are found by a query, so they need no root.
    Database,
    /// The workspace, or another parent that the walk cannot enter.
    Outside,
}

#[derive(Default)]
struct Ancestry {
    /// The ids of the items that have their own link, or that have already been followed up.
    known: HashSet<String>,
    unshared: HashSet<String>,
    data_sources: BTreeSet<String>,
}

impl Ancestry {
    /// Adds a link for each result of a whole search.
    async fn search(
        &mut self,
        client: &Client<NotionApi>,
        object: Object,
        links: &mut Vec<Link>,
    ) -> Result<Progress> {
        let mut search = Search::default();
        loop {
            let (page, progress) = search.step(client, object, TimeRange::default()).await?;
            links.extend(page.items.iter().map(|item| self.link_from(object, item, None)));
            if progress != Progress::More {
                return Ok(progress);
            }
        }
    }

    /// Marks an item as known and returns the link to its parent. `below` is the page that led to the item.
    fn link_from(&mut self, object: Object, item: &Value, below: Option<String>) -> Link {
        let id = text(&item["id"]).to_owned();
        self.known.insert(id.clone());
        match object {
            Object::Page => Link {
                page: Some(id),
                parent: Parent::of(&item["parent"]),
            },
            Object::DataSource => {
                self.data_sources.insert(id);
                Link {
                    page: None,
                    parent: Parent::of(&item["database_parent"]),
                }
            }
            Object::Block | Object::Database => Link {
                page: below,
                parent: Parent::of(&item["parent"]),
            },
        }
    }

    /// The topmost shared page above a link. `None` if another link covers it, or an ancestor is in the
    /// trash.
    async fn topmost(&mut self, client: &Client<NotionApi>, mut link: Link) -> Result<Option<String>> {
        loop {
            let (object, id) = match link.parent {
                Parent::Item(object, id) => (object, id),
                Parent::Database => return Ok(None),
                Parent::Outside => return Ok(link.page),
            };
            if self.known.contains(&id) {
                return Ok(None);
            }
            if self.unshared.contains(&id) {
                return Ok(link.page);
            }
            let Some(parent) = object.find(client, &id).await? else {
                self.unshared.insert(id);
                return Ok(link.page);
            };
            self.known.insert(id);
            if parent["in_trash"] == true {
                return Ok(None);
            }
            link = self.link_from(object, &parent, link.page);
        }
    }
}

impl Parent {
    fn of(parent: &Value) -> Self {
        let kind = text(&parent["type"]);
        let object = match kind {
            "page_id" => Object::Page,
            "block_id" => Object::Block,
            "data_source_id" => Object::DataSource,
            "database_id" => return Self::Database,
            _ => return Self::Outside,
        };
        Self::Item(object, text(&parent[kind]).to_owned())
    }
}
