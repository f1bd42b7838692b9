//! What one listing has delivered, and the rules by which that grows. They touch no service.
//!
//! A range counts as delivered only after a pass has covered it, and only up to the lag behind the pass's mark: the
//! highest cursor that it saw and that is no later than its start. An item that is edited during the pass, or shows
//! up late, gets a cursor above that. Items that were sent and lie outside the ranges are remembered by their hashes.

use std::collections::{BTreeMap, HashSet};

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::{Order, TimeRange};
use crate::cursor::{Bound, Cursor, PackedU64s, Ranges};

type Time = DateTime<Utc>;

/// The 64-bit words that state has for a remembered item.
const HASHES_PER_ITEM: usize = 4;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Position {
    delivered: Ranges,
    mark: Option<Time>,
    remembered: Remembered,
    /// The window of the last run.
    window: TimeRange,
    /// A first page's tag, and the span of its pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<(String, TimeRange)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) unfinished: Option<Pass>,
}

/// One walk through the listing.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pass {
    /// The cursors of the items that it wants.
    pub(super) span: TimeRange,
    /// Those of the records that it sends.
    pub(super) window: TimeRange,
    pub(super) started: Option<Time>,
    mark: Option<Time>,
    pub(super) token: Option<String>,
    pub(super) tag: Option<String>,
}

/// An item as it was last seen.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    pub(super) cursor: Option<Time>,
    /// The hash of the item, if its records cannot have changed without it.
    pub(super) item: Option<u64>,
    pub(super) records: u64,
}

/// By the hash of the item's id.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "PackedU64s", try_from = "PackedU64s")]
struct Remembered(BTreeMap<u64, Memory>);

impl Position {
    /// Goes on from another tool's bookmark. What lies within the lag of it is sent once more.
    pub(super) fn inherited(bookmark: Time, window: TimeRange) -> Self {
        let mark = Some(bookmark.min(Utc::now()));
        Self {
            delivered: TimeRange { end: mark, ..window }.ranges(),
            mark,
            window,
            ..Self::default()
        }
    }

    pub(super) fn summary(&self) -> String {
        let unfinished = if self.unfinished.is_some() {
            ", in the middle of a read"
        } else {
            ""
        };
        format!(
            "{}, and {} remembered{unfinished}",
            self.delivered,
            self.remembered.0.len()
        )
    }

    pub(super) fn size(&self) -> usize {
        self.remembered.0.len()
    }

    /// Remembers fewer items. One that is forgotten is sent again when it is next listed.
    pub(super) fn shrink(&mut self, max_hashes: usize) {
        while self.size() * HASHES_PER_ITEM > max_hashes {
            self.remembered.0.pop_last();
        }
    }

    /// The passes that a window calls for.
    pub(super) fn plan(
        &mut self,
        window: TimeRange,
        lag: Option<TimeDelta>,
        has_children: bool,
    ) -> Vec<Pass> {
        // A parent counts as delivered without the children that lay before the window.
        if has_children && window.start < self.window.start {
            *self = Self::default();
        }
        self.window = window;
        // This takes nothing away unless the lag has grown.
        self.delivered = self.delivered.intersection(&below(self.mark, lag));
        let reach = TimeRange {
            end: window.end.filter(|_| !has_children),
            ..window
        };
        let pass = |span| Pass {
            span,
            window,
            started: None,
            mark: self.mark,
            token: None,
            tag: None,
        };
        TimeRange::all_in(&reach.ranges().minus(&self.delivered))
            .into_iter()
            .map(pass)
            .collect()
    }

    /// The tag that shows, if it still holds, that a pass would find nothing.
    pub(super) fn tag_for(&self, pass: &Pass) -> Option<&str> {
        let (tag, span) = self.tag.as_ref().filter(|_| pass.token.is_none())?;
        pass.span.ranges().minus(&span.ranges()).is_empty().then_some(tag)
    }

    /// Whether the records of an item with this hash were sent.
    pub(super) fn knows(&self, id: u64, item: u64) -> bool {
        self.remembered
            .0
            .get(&id)
            .is_some_and(|memory| memory.item == Some(item))
    }

    /// Notes an item's records, and says whether they must be sent.
    pub(super) fn note(&mut self, id: u64, memory: Memory) -> bool {
        self.remembered
            .0
            .insert(id, memory)
            .is_none_or(|earlier| earlier.records != memory.records)
    }

    /// Forgets those of `ids` that the pass is sure to settle, which keeps a first read's memory flat.
    pub(super) fn release(&mut self, ids: &[u64], pass: &Pass, lag: Option<TimeDelta>) {
        let settling = pass.settling(lag);
        for id in ids {
            if self
                .remembered
                .0
                .get(id)
                .is_some_and(|memory| memory.is_in(&settling))
            {
                self.remembered.0.remove(id);
            }
        }
    }

    /// The items of a rising listing are passed by the mark only later.
    pub(super) fn release_all(&mut self, pass: &Pass, lag: Option<TimeDelta>) {
        let settling = pass.settling(lag);
        self.remembered.0.retain(|_, memory| !memory.is_in(&settling));
    }

    /// Records that a pass has ended. `seen` has the id of every item in its span, if that is known.
    pub(super) fn finish(&mut self, pass: Pass, lag: Option<TimeDelta>, seen: Option<&HashSet<u64>>) {
        self.release_all(&pass, lag);
        if let Some(seen) = seen {
            self.remembered
                .0
                .retain(|id, memory| seen.contains(id) || !pass.span.contains(memory.cursor));
        }
        self.delivered = self.delivered.union(&pass.settling(lag));
        (self.mark, self.unfinished) = (self.mark.max(pass.mark), None);
        self.tag = pass.tag.map(|tag| (tag, pass.span));
    }
}

impl Pass {
    /// What a run with another window may finish of it.
    pub(super) fn within(mut self, window: TimeRange, has_children: bool) -> Option<Self> {
        let narrow = |span: TimeRange, end: Option<Time>| TimeRange {
            start: span.start.max(window.start),
            end: span.end.into_iter().chain(end).min(),
        };
        self.span = narrow(self.span, window.end.filter(|_| !has_children));
        self.window = narrow(self.window, window.end);
        [self.span, self.window]
            .iter()
            .all(|span| span.end.is_none() || span.start < span.end)
            .then_some(self)
    }

    /// Notes a listed item's cursor, and says whether a listing in this order is now past the span.
    pub(super) fn observe(&mut self, cursor: Option<Time>, order: Order) -> bool {
        let Some(cursor) = cursor else { return false };
        self.mark = self
            .mark
            .max(Some(cursor).filter(|cursor| Some(*cursor) <= self.started));
        match order {
            Order::Any => false,
            Order::NewestFirst => self.span.start.is_some_and(|start| cursor < start),
            Order::OldestFirst => self.span.end.is_some_and(|end| cursor >= end),
        }
    }

    /// What will count as delivered when it ends. This only grows.
    fn settling(&self, lag: Option<TimeDelta>) -> Ranges {
        self.span
            .ranges()
            .intersection(&self.window.ranges())
            .intersection(&below(self.mark, lag))
    }
}

impl Memory {
    fn is_in(&self, ranges: &Ranges) -> bool {
        ranges.contains(self.cursor.map(Cursor::Time).as_ref())
    }
}

/// The times that no item is expected to take any more.
fn below(mark: Option<Time>, lag: Option<TimeDelta>) -> Ranges {
    let line = |(mark, lag): (Time, TimeDelta)| Bound::Before(Cursor::Time(mark).minus(lag));
    mark.zip(lag)
        .map(|both| Ranges::between(Bound::AfterNull, line(both)))
        .unwrap_or_default()
}

impl From<Remembered> for PackedU64s {
    fn from(remembered: Remembered) -> Self {
        let words = |(
            id,
            Memory {
                cursor,
                item,
                records,
            },
        ): (u64, Memory)| {
            [
                id,
                cursor
                    .map_or(i64::MIN, |time| time.timestamp_micros())
                    .cast_unsigned(),
                item.unwrap_or_default(),
                records,
            ]
        };
        Self(remembered.0.into_iter().flat_map(words).collect())
    }
}

impl TryFrom<PackedU64s> for Remembered {
    type Error = &'static str;

    fn try_from(words: PackedU64s) -> Result<Self, Self::Error> {
        let (entries, []) = words.0.as_chunks() else {
            return Err("not a list of remembered items");
        };
        let entry = |&[id, cursor, item, records]: &[u64; HASHES_PER_ITEM]| {
            let cursor = DateTime::from_timestamp_micros(cursor.cast_signed());
            (
                id,
                Memory {
                    cursor,
                    item: Some(item).filter(|hash| *hash != 0),
                    records,
                },
            )
        };
        Ok(Self(entries.iter().map(entry).collect()))
    }
}
