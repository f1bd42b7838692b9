//! Streams of JSON items that a service lists page by page.
//!
//! A connector implements [`Feed`], which only fetches. Windows, bookmarks, repeats and checkpoints are handled here.

mod position;
mod reader;
mod schema;
#[cfg(test)]
mod simulation;
mod time_range;
mod walk;

use std::collections::{BTreeMap, HashSet};

use chrono::{DateTime, TimeDelta, Utc};
use position::Position;
pub use reader::Reader;
pub use schema::{Kind, Schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use time_range::TimeRange;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result, StreamWriter};

/// A listing, whose items have the key and the cursor of their stream's [`Schema`].
pub trait Feed: Sync {
    /// What the listing promises.
    fn traits(&self) -> Traits {
        Traits::default()
    }

    /// Fetches one page. It may hold items that were not asked for.
    fn page(&self, ask: &Ask<'_>) -> impl Future<Output = Result<Page>> + Send;

    /// The records of an item that has changed: itself with its details, its children, or none if it has gone.
    fn records(&self, item: Value) -> impl Future<Output = Result<Vec<Value>>> + Send {
        async { Ok(vec![item]) }
    }

    /// Takes out what differs between two fetches of an unchanged item or record, such as a signed address.
    fn steady(_item: &mut Value) {}
}

/// What a listing promises. The default is that an item's cursor moves with each change, and nothing else.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Traits {
    /// The order of its items.
    pub order: Order,
    /// How far behind the newest item another may still appear, unless the user sets `lookback`. With `None`, an
    /// item can change and keep its cursor, so every item is remembered.
    pub lag: Option<TimeDelta>,
    /// For how long after its cursor an item's records can change with no sign in the listing.
    pub blur: TimeDelta,
    /// Whether an item's records are its children, whose own cursors may be earlier.
    pub has_children: bool,
    /// How many items' records are fetched at once.
    pub concurrency: usize,
}

impl Default for Traits {
    fn default() -> Self {
        let lag = Some(TimeDelta::minutes(15));
        Self {
            order: Order::Any,
            lag,
            blur: TimeDelta::zero(),
            has_children: false,
            concurrency: 4,
        }
    }
}

impl Traits {
    /// The default, in an order.
    pub fn sorted(order: Order) -> Self {
        Self {
            order,
            ..Self::default()
        }
    }

    /// For items in any order that are told apart by their content alone.
    pub fn by_content() -> Self {
        Self {
            lag: None,
            ..Self::default()
        }
    }
}

/// The order of a listing, by cursor. A sorted one is left once it is past what is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// None.
    Any,
    /// Falling.
    NewestFirst,
    /// Rising.
    OldestFirst,
}

/// A request for a page.
#[non_exhaustive]
pub struct Ask<'a> {
    /// The cursors that are wanted, for a service that can filter.
    pub span: TimeRange,
    /// The [`next`](Page::next) of the page before, perhaps from an earlier run.
    pub token: Option<&'a str>,
    /// The [`tag`](Page::tag) of an earlier first page.
    pub tag: Option<&'a str>,
}

/// Some items.
#[derive(Default)]
#[non_exhaustive]
pub struct Page {
    /// The items.
    pub items: Vec<Value>,
    /// What to ask for the page after it with, if there is one.
    pub next: Option<String>,
    /// The service's time.
    pub now: Option<DateTime<Utc>>,
    /// On a first page, a value that stays the same only while the whole listing does, such as an ETag.
    pub tag: Option<String>,
    /// Whether the tag that was asked with still holds. There are then no items.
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

/// The tokens that one walk through a listing has followed.
#[derive(Default)]
pub struct Tokens(HashSet<u64>);

impl Tokens {
    /// Gives a page's [`next`](Page::next) back, unless it was followed before.
    pub fn follow(&mut self, next: Option<String>) -> Result<Option<String>> {
        if next
            .as_ref()
            .is_some_and(|token| !self.0.insert(xxh3_64(token.as_bytes())))
        {
            return Err(Error::transient(
                "The pages of a listing lead in a circle. Run again.",
            ));
        }
        Ok(next)
    }
}

/// Items that are already at hand are a listing of one page.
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
pub struct State(BTreeMap<String, Position>);

impl State {
    /// A few words for people.
    pub fn summary(&self) -> String {
        match self.0.values().collect::<Vec<_>>().as_slice() {
            [only] => only.summary(),
            all => format!("{} listings", all.len()),
        }
    }

    /// Does what [`Source::shrink_state`](crate::Source::shrink_state) asks. Each listing keeps its proportion.
    pub fn shrink(&mut self, max_hashes: usize) {
        let items: usize = self.0.values().map(Position::size).sum();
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
