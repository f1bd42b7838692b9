//! Streams of JSON items that a service lists page by page.
//!
//! A connector implements [`Feed`], which only fetches. Windows, bookmarks, repeats and checkpoints are
//! handled here.

mod position;
mod reader;
mod schema;
#[cfg(test)]
mod simulation;
mod time_range;
mod walk;

use std::collections::{BTreeMap, HashSet};

use chrono::{DateTime, TimeDelta, Utc};
use position::ListingPosition;
pub use reader::Reader;
pub use schema::{Kind, Schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use time_range::TimeRange;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result, StreamWriter};

/// One paged listing of a service. Its items have the key and the cursor that the stream's [`Schema`] names.
pub trait Feed: Sync {
    /// What the service guarantees about this listing.
    fn traits(&self) -> Traits {
        Traits::default()
    }

    /// Fetches one page. It may hold items that were not asked for.
    fn page(&self, ask: &Ask<'_>) -> impl Future<Output = Result<Page>> + Send;

    /// The records to send for a changed item: the item with its details, its children, or nothing if it is
    /// gone.
    fn records(&self, item: Value) -> impl Future<Output = Result<Vec<Value>>> + Send {
        async { Ok(vec![item]) }
    }

    /// Removes whatever differs between two fetches of an unchanged item or record, such as a signed URL. The
    /// result is only hashed, never sent.
    fn steady(_item: &mut Value) {}
}

/// What a service guarantees about a listing. The default assumes only that every change moves an item's
/// cursor.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Traits {
    /// The order of the items.
    pub order: Order,
    /// How far behind the newest cursor an item may still appear. The user's `lookback` replaces it. `None`
    /// means that an item can change and keep its cursor, so a hash of every item is saved.
    pub lag: Option<TimeDelta>,
    /// For how long after its cursor an item's records can still change without any change in the listing.
    pub blur: TimeDelta,
    /// Whether an item's records are its children, whose own cursors may be earlier.
    pub has_children: bool,
    /// How many items' records are fetched at once.
    pub concurrency: usize,
}

impl Default for Traits {
    fn default() -> Self {
        Self {
            order: Order::Any,
            lag: Some(TimeDelta::minutes(15)),
            blur: TimeDelta::zero(),
            has_children: false,
            concurrency: 4,
        }
    }
}

impl Traits {
    /// The default guarantees, for a listing in `order`.
    pub fn sorted(order: Order) -> Self {
        Self {
            order,
            ..Self::default()
        }
    }

    /// For an unordered listing in which only an item's content shows that it has changed.
    pub fn by_content() -> Self {
        Self {
            lag: None,
            ..Self::default()
        }
    }
}

/// The order of a listing, by cursor. A read of a sorted listing stops once it is past the wanted range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// No order.
    Any,
    /// Descending.
    NewestFirst,
    /// Ascending.
    OldestFirst,
}

/// A request for a page.
#[non_exhaustive]
pub struct Ask<'a> {
    /// The cursors that are wanted, for a service that can filter.
    pub span: TimeRange,
    /// The [`next`](Page::next) of the previous page, which an earlier run may have fetched.
    pub token: Option<&'a str>,
    /// The [`tag`](Page::tag) of an earlier first page.
    pub tag: Option<&'a str>,
}

/// One page of a listing.
#[derive(Default)]
#[non_exhaustive]
pub struct Page {
    /// The items.
    pub items: Vec<Value>,
    /// The token for the next page, if there is one.
    pub next: Option<String>,
    /// The time on the service's clock.
    pub now: Option<DateTime<Utc>>,
    /// On a first page, a value that stays the same only while the whole listing does, such as an ETag.
    pub tag: Option<String>,
    /// Whether the request's [`tag`](Ask::tag) still matches. The page then has no items.
    pub is_unchanged: bool,
}

impl Page {
    /// A page with these items.
    pub fn new(items: Vec<Value>, next: Option<String>) -> Self {
        Self {
            items,
            next,
            ..Self::default()
        }
    }
}

/// The page tokens that one pass has followed. It detects a listing that would never end.
#[derive(Default)]
pub struct Tokens(HashSet<u64>);

impl Tokens {
    /// Returns a page's [`next`](Page::next), or fails if that token was followed before.
    pub fn follow(&mut self, next: Option<String>) -> Result<Option<String>> {
        if let Some(token) = &next
            && !self.0.insert(xxh3_64(token.as_bytes()))
        {
            return Err(Error::transient(
                "The pages of a listing lead in a circle. Run again.",
            ));
        }
        Ok(next)
    }
}

/// Items that are already in sent are a listing of one page.
impl Feed for Page {
    fn traits(&self) -> Traits {
        Traits::by_content()
    }

    async fn page(&self, _: &Ask<'_>) -> Result<Page> {
        Ok(Self::new(self.items.clone(), None))
    }
}

/// How far each of a stream's listings has been read.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct State(BTreeMap<String, ListingPosition>);

impl State {
    /// A short description, for [`Source::summarize`](crate::Source::summarize).
    pub fn summary(&self) -> String {
        match self.0.values().collect::<Vec<_>>().as_slice() {
            [only] => only.summary(),
            all => format!("{} listings", all.len()),
        }
    }

    /// Implements [`Source::shrink_state`](crate::Source::shrink_state). Each listing gets a share of the
    /// hashes in proportion to its size.
    pub fn shrink(&mut self, max_hashes: usize) {
        let items: usize = self.0.values().map(ListingPosition::size).sum();
        for position in self.0.values_mut() {
            position.shrink(max_hashes * position.size() / items.max(1));
        }
    }
}

impl AsMut<Self> for State {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

/// Reads a stream that is one listing.
pub async fn read(stream: &mut StreamWriter<State>, schema: &Schema, feed: &impl Feed) -> Result<()> {
    let mut reader = Reader::new(stream, schema)?;
    reader.read("", feed).await?;
    reader.finish()
}
