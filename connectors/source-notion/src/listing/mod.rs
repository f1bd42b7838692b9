//! Lists all pages or data sources, even in a workspace that is larger than Notion's cap on search results.
//!
//! A listing ends only when nothing can be missing, which is in one of three cases:
//!
//! 1. The search ended below the cap.
//! 2. The search was read from both ends, and the two ends met ([`search`]).
//! 3. Every page below the topmost shared pages was visited ([`tree`]). The API cannot list the topmost
//!    pages, so the user names them in `root_pages`. The listing fails if the search reveals one that is not
//!    named ([`roots`]).

mod results;
mod roots;
mod search;
mod tree;

use std::sync::Mutex;

use chrono::{DateTime, Utc};
use search::{Progress, Search};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidemark_protocol::feed::{Page, TimeRange};
use tidemark_protocol::{Error, Result, lock};
use tree::Tree;

use crate::api::{Object, last_edited};
use crate::source::Notion;

pub(crate) struct Listing<'a> {
    source: &'a Notion,
    object: Object,
    /// The latest token and its position, which includes in-memory fields that the token omits.
    latest: Mutex<Option<(String, ListingPosition)>>,
}

/// A page token is this struct as JSON, so its field names are part of the saved state.
#[derive(Default, Serialize, Deserialize)]
struct ListingPosition {
    search: Search,
    /// Whether the search has ended with a gap between its two ends.
    has_gap: bool,
    /// Notion's clock in the latest search reply.
    searched_at: Option<DateTime<Utc>>,
    tree: Option<Tree>,
}

impl<'a> Listing<'a> {
    pub(crate) fn new(source: &'a Notion, object: Object) -> Self {
        Self {
            source,
            object,
            latest: Mutex::default(),
        }
    }

    /// One page of the items that are shared and not in the trash. Up to Notion's cap, the most recently
    /// edited come first. Later items are unordered, and none of them is older than `span`.
    pub(crate) async fn page(&self, span: TimeRange, token: Option<&str>) -> Result<Page> {
        let mut position = self.position(token);
        let (mut page, is_complete) = if position.has_gap {
            self.walk(&mut position, span).await?
        } else {
            self.search(&mut position, span).await?
        };
        if !is_complete {
            let token = serde_json::to_string(&position).map_err(Error::system)?;
            page.next = Some(token.clone());
            *lock(&self.latest) = Some((token, position));
        }
        Ok(page)
    }

    /// Calls `visit` with every item, and with Notion's clock at the time it was listed.
    pub(crate) async fn visit(&self, mut visit: impl FnMut(&Value, DateTime<Utc>)) -> Result<()> {
        let mut token = None;
        loop {
            let page = self.page(TimeRange::default(), token.as_deref()).await?;
            let now = page.now.unwrap_or_else(Utc::now);
            for item in &page.items {
                visit(item, now);
            }
            token = page.next;
            if token.is_none() {
                return Ok(());
            }
        }
    }

    fn position(&self, token: Option<&str>) -> ListingPosition {
        let Some(token) = token else {
            return ListingPosition::default();
        };
        match lock(&self.latest).take() {
            Some((latest, position)) if latest == token => position,
            // A token that version 0.1.0 saved may be a bare Notion cursor.
            _ => serde_json::from_str(token).unwrap_or_else(|_| ListingPosition {
                search: Search::at(token),
                ..ListingPosition::default()
            }),
        }
    }

    /// Returns the next search results, and whether the listing is complete.
    async fn search(&self, position: &mut ListingPosition, span: TimeRange) -> Result<(Page, bool)> {
        let (page, progress) = position
            .search
            .step(&self.source.client, self.object, span)
            .await?;
        position.has_gap = progress == Progress::Gap;
        position.searched_at = page.now;
        Ok((page, progress == Progress::Complete))
    }

    /// Returns the next pages that the search missed, and whether the listing is complete.
    async fn walk(&self, position: &mut ListingPosition, span: TimeRange) -> Result<(Page, bool)> {
        let roots = &self.source.root_pages;
        let tree = match position.tree.take() {
            Some(tree) if tree.starts_at(roots) => tree,
            _ => {
                if !matches!(self.object, Object::Page) {
                    return Err(too_many_data_sources());
                }
                let data_sources = roots::verify(&self.source.client, roots).await?;
                log::info!("Notion caps its search, so the pages below `root_pages` are visited one by one.");
                Tree::new(roots, data_sources)
            }
        };
        let tree = position.tree.insert(tree);
        let mut page = Page::new(tree.step(&self.source.client).await?, None);
        // A time that is too early is safe: the next run only checks recent pages again.
        page.now = position.searched_at;
        page.items
            .retain(|item| position.search.may_have_missed(item) && last_edited(item) >= span.start);
        Ok((page, tree.is_complete()))
    }
}

fn too_many_data_sources() -> Error {
    Error::config(
        "Notion cut a listing short: its search gives only the newest and the oldest data sources. Share \
         fewer databases with each integration.",
    )
}
