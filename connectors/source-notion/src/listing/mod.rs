//! Lists all pages or data sources, also where Notion caps a search.
//!
//! A listing ends only when nothing can be missing. Either the search ended by itself, or its two ends met
//! ([`search`]), or every page below the topmost shared ones was visited ([`tree`]). No request lists the topmost
//! pages, so the user names them, and the listing fails if the search leads to any other ([`roots`]).

mod results;
mod roots;
mod search;
mod tree;

use std::sync::{Mutex, PoisonError};

use chrono::{DateTime, Utc};
use search::{Progress, Search};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidemark_protocol::feed::{Page, TimeRange};
use tidemark_protocol::{Error, Result};
use tree::Tree;

use crate::api::{Object, edited};
use crate::source::Notion;

pub(crate) struct Listing<'a> {
    source: &'a Notion,
    object: Object,
    /// The position that the latest token stands for, with the parts that a token leaves out.
    latest: Mutex<Option<(String, Position)>>,
}

/// A token is this as JSON.
#[derive(Default, Serialize, Deserialize)]
struct Position {
    search: Search,
    /// Whether the search has ended with a gap between its two ends.
    has_gap: bool,
    /// The service's time in the latest reply to the search.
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

    /// Some of the items that are shared and not in the trash. The last edited come first, as far as Notion's cap.
    /// After that they have no order, and none is older than `span`.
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
            *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some((token, position));
        }
        Ok(page)
    }

    /// Visits all items, each with the service's time.
    pub(crate) async fn visit(&self, mut visit: impl FnMut(&Value, DateTime<Utc>)) -> Result<()> {
        let mut token = None;
        loop {
            let page = self.page(TimeRange::default(), token.as_deref()).await?;
            page.items
                .iter()
                .for_each(|item| visit(item, page.now.unwrap_or_else(Utc::now)));
            token = page.next;
            if token.is_none() {
                return Ok(());
            }
        }
    }

    fn position(&self, token: Option<&str>) -> Position {
        let Some(token) = token else {
            return Position::default();
        };
        match self.latest.lock().unwrap_or_else(PoisonError::into_inner).take() {
            Some((latest, position)) if latest == token => position,
            // State from 0.1.0 has Notion's own cursor.
            _ => serde_json::from_str(token).unwrap_or_else(|_| Position {
                search: Search::at(token),
                ..Position::default()
            }),
        }
    }

    async fn search(&self, position: &mut Position, span: TimeRange) -> Result<(Page, bool)> {
        let (page, progress) = position
            .search
            .step(&self.source.client, self.object, span)
            .await?;
        position.has_gap = progress == Progress::Gap;
        position.searched_at = page.now;
        Ok((page, progress == Progress::Complete))
    }

    async fn walk(&self, position: &mut Position, span: TimeRange) -> Result<(Page, bool)> {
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
        // Too early a time only has recent pages looked at again in the next run.
        page.now = position.searched_at;
        page.items
            .retain(|item| position.search.may_lack(item) && edited(item) >= span.start);
        Ok((page, tree.is_complete()))
    }
}

fn too_many_data_sources() -> Error {
    Error::config(
        "Notion cut a listing short: its search gives only the newest and the oldest data sources. Share fewer \
         databases with each integration.",
    )
}
