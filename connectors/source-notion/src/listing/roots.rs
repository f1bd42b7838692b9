//! Tests `root_pages` before a walk relies on it.
//!
//! A topmost page is seldom edited, so it often lies between the two ends of the search while something below it does
//! not. So every page and data source that the search gives is followed up to its topmost shared page.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;
use tidemark_http::Client;
use tidemark_protocol::feed::TimeRange;
use tidemark_protocol::{Error, Result};

use super::search::{Progress, Search};
use super::too_many_data_sources;
use crate::api::{Integration, Object, text};

/// How many topmost pages that `root_pages` lacks are named in the error.
const MOST_NAMED: usize = 10;

/// Fails if `roots` lacks a topmost page that can be found. Otherwise gives the ids of all data sources.
pub(super) async fn verify(client: &Client<Integration>, roots: &[String]) -> Result<BTreeSet<String>> {
    let mut ancestry = Ancestry::default();
    let mut links = Vec::new();
    ancestry.search(client, Object::Page, &mut links).await?;
    if ancestry.search(client, Object::DataSource, &mut links).await? == Progress::Gap {
        return Err(too_many_data_sources());
    }
    let mut unnamed = Vec::new();
    for link in links {
        let Some(top) = ancestry.topmost(client, link).await? else {
            continue;
        };
        // The search may still give a page that has gone.
        if !roots.contains(&top)
            && !unnamed.contains(&top)
            && Object::Page.fetch(client, &top).await?.is_some()
        {
            unnamed.push(top);
        }
        if unnamed.len() == MOST_NAMED {
            break;
        }
    }
    if !roots.is_empty() && unnamed.is_empty() {
        return Ok(ancestry.data_sources);
    }
    let examples = if unnamed.is_empty() {
        String::new()
    } else {
        format!(" It lacks at least {}.", unnamed.join(", "))
    };
    Err(Error::config(format!(
        "Notion cut a listing short: its search gives only the newest and the oldest pages. To have the rest found, \
         list in `root_pages` every topmost page and database that is shared with the integration.{examples}"
    )))
}

/// A step on the way up.
struct Link {
    /// The highest page so far that only a walk from above can reach.
    page: Option<String>,
    parent: Parent,
}

enum Parent {
    Item(Object, String),
    /// A database, all of whose rows are queried.
    Database,
    /// The workspace, or something else that no walk enters.
    Outside,
}

#[derive(Default)]
struct Ancestry {
    /// The ids of the items that have a link of their own, or have been followed up already.
    known: HashSet<String>,
    unshared: HashSet<String>,
    data_sources: BTreeSet<String>,
}

impl Ancestry {
    /// Adds a link for each result of a whole search.
    async fn search(
        &mut self,
        client: &Client<Integration>,
        object: Object,
        links: &mut Vec<Link>,
    ) -> Result<Progress> {
        let mut search = Search::default();
        loop {
            let (page, progress) = search.step(client, object, TimeRange::default()).await?;
            links.extend(page.items.iter().map(|item| self.note(object, item, None)));
            if progress != Progress::More {
                return Ok(progress);
            }
        }
    }

    /// Gives the link from an item to its parent. `below` is the page from which the item was reached.
    fn note(&mut self, object: Object, item: &Value, below: Option<String>) -> Link {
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

    /// The topmost shared page above a link, unless another link leads there too, or the way is through the trash.
    async fn topmost(&mut self, client: &Client<Integration>, mut link: Link) -> Result<Option<String>> {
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
            link = self.note(object, &parent, link.page);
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
