//! What one listing has delivered, and the rules by which that grows. They do no I/O.
//!
//! A pass is one read through the listing. Its mark is the highest cursor that it saw, among those no later
//! than its start. A range counts as delivered only after a pass has covered it, and only up to the mark
//! minus the lag. An item that is edited during the pass, or shows up late, gets a cursor above that, so the
//! next pass finds it. Items that were sent and lie outside the delivered ranges are remembered by their
//! hashes.

use std::collections::{BTreeMap, HashSet};

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::{Order, TimeRange};
use crate::cursor::{Bound, Cursor, PackedU64s, Ranges};

type Time = DateTime<Utc>;

/// The number of 64-bit words that a remembered item takes in the state.
const HASHES_PER_ITEM: usize = 4;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct ListingPosition {
    delivered: Ranges,
    mark: Option<Time>,
    remembered: Remembered,
    /// The window of the last run.
    window: TimeRange,
    /// The tag (such as an ETag) of the last pass's first page, and the span of that pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<(String, TimeRange)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) unfinished: Option<Pass>,
}

/// One read through the listing.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pass {
    /// The cursors of the items that the pass wants.
    pub(super) span: TimeRange,
    /// The cursors of the records that it sends. This differs from `span` when records are children of the
    /// items.
    pub(super) window: TimeRange,
    pub(super) started: Option<Time>,
    mark: Option<Time>,
    pub(super) token: Option<String>,
    pub(super) tag: Option<String>,
}

/// An item as it was last seen.
#[derive(Clone, Copy)]
pub(super) struct SentItem {
    pub(super) cursor: Option<Time>,
    /// The hash of the item. `None` if its records may still change while the item stays the same.
    pub(super) item: Option<u64>,
    /// The hash of the records that were sent for the item.
    pub(super) records: u64,
}

/// Keyed by the hash of the item's id.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "PackedU64s", try_from = "PackedU64s")]
struct Remembered(BTreeMap<u64, SentItem>);

impl ListingPosition {
    /// Starts from another tool's bookmark. Items within the lag before the bookmark are sent once more.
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

    /// Forgets items until the rest fit. A forgotten item is sent again when it is next listed.
    pub(super) fn shrink(&mut self, max_hashes: usize) {
        while self.size() * HASHES_PER_ITEM > max_hashes {
            self.remembered.0.pop_last();
        }
    }

    /// Plans the passes that cover the undelivered parts of `window`.
    pub(super) fn plan(
        &mut self,
        window: TimeRange,
        lag: Option<TimeDelta>,
        has_children: bool,
    ) -> Vec<Pass> {
        // A delivered parent was sent without its children from before the window. If the window now starts
        // earlier, every parent must be read again.
        if has_children && window.start < self.window.start {
            *self = Self::default();
        }
        self.window = window;
        // Reopens delivered times only if the lag has grown.
        self.delivered = self.delivered.intersection(&settled_times(self.mark, lag));
        // A parent that was edited after the window's end may still have children inside the window.
        let wanted = TimeRange {
            start: window.start,
            end: if has_children { None } else { window.end },
        };
        let pass = |span| Pass {
            span,
            window,
            started: None,
            mark: self.mark,
            token: None,
            tag: None,
        };
        TimeRange::all_in(&wanted.ranges().minus(&self.delivered))
            .into_iter()
            .map(pass)
            .collect()
    }

    /// The saved tag, if a match would prove that `pass` has nothing to find. That needs a first page, and a
    /// span within the one that the tag was saved for.
    pub(super) fn tag_for(&self, pass: &Pass) -> Option<&str> {
        let (tag, span) = self.tag.as_ref()?;
        let is_covered = pass.span.ranges().minus(&span.ranges()).is_empty();
        if pass.token.is_none() && is_covered {
            Some(tag)
        } else {
            None
        }
    }

    /// Whether the records of an item with this hash were sent.
    pub(super) fn was_sent(&self, id: u64, item: u64) -> bool {
        self.remembered
            .0
            .get(&id)
            .is_some_and(|sent| sent.item == Some(item))
    }

    /// Remembers an item, and returns whether its records differ from those last sent.
    pub(super) fn remember(&mut self, id: u64, sent: SentItem) -> bool {
        self.remembered
            .0
            .insert(id, sent)
            .is_none_or(|earlier| earlier.records != sent.records)
    }

    /// Forgets the items among `ids` that will count as delivered when the pass ends. This keeps the sent
    /// of a first read flat.
    pub(super) fn release(&mut self, ids: &[u64], pass: &Pass, lag: Option<TimeDelta>) {
        let settling = pass.settling(lag);
        for id in ids {
            if self
                .remembered
                .0
                .get(id)
                .is_some_and(|sent| sent.is_in(&settling))
            {
                self.remembered.0.remove(id);
            }
        }
    }

    /// Like [`release`](Self::release), for all items. In an ascending listing, the mark passes an item only
    /// on a later page.
    pub(super) fn release_all(&mut self, pass: &Pass, lag: Option<TimeDelta>) {
        let settling = pass.settling(lag);
        self.remembered.0.retain(|_, sent| !sent.is_in(&settling));
    }

    /// Records that a pass has ended. `seen` holds the id of every item in its span, if that is known.
    /// Remembered items that it lacks are gone, and are forgotten.
    pub(super) fn finish(&mut self, pass: Pass, lag: Option<TimeDelta>, seen: Option<&HashSet<u64>>) {
        self.release_all(&pass, lag);
        if let Some(seen) = seen {
            self.remembered
                .0
                .retain(|id, sent| seen.contains(id) || !pass.span.contains(sent.cursor));
        }
        self.delivered = self.delivered.union(&pass.settling(lag));
        self.mark = self.mark.max(pass.mark);
        self.unfinished = None;
        self.tag = pass.tag.map(|tag| (tag, pass.span));
    }
}

impl Pass {
    /// Narrows an unfinished pass to the current run's window. Returns `None` if nothing is left of it.
    pub(super) fn within(mut self, window: TimeRange, has_children: bool) -> Option<Self> {
        let narrow = |span: TimeRange, end: Option<Time>| TimeRange {
            start: span.start.max(window.start),
            end: span.end.into_iter().chain(end).min(),
        };
        self.span = narrow(self.span, if has_children { None } else { window.end });
        self.window = narrow(self.window, window.end);
        let is_empty = |range: TimeRange| range.end.is_some() && range.start >= range.end;
        if is_empty(self.span) || is_empty(self.window) {
            return None;
        }
        Some(self)
    }

    /// Notes a listed item's cursor, and says whether a listing in this order is now past the span.
    pub(super) fn observe(&mut self, cursor: Option<Time>, order: Order) -> bool {
        let Some(cursor) = cursor else { return false };
        if Some(cursor) <= self.started {
            self.mark = self.mark.max(Some(cursor));
        }
        match order {
            Order::Any => false,
            Order::NewestFirst => self.span.start.is_some_and(|start| cursor < start),
            Order::OldestFirst => self.span.end.is_some_and(|end| cursor >= end),
        }
    }

    /// The times that will count as delivered when the pass ends. They only grow during a pass.
    fn settling(&self, lag: Option<TimeDelta>) -> Ranges {
        self.span
            .ranges()
            .intersection(&self.window.ranges())
            .intersection(&settled_times(self.mark, lag))
    }
}

impl SentItem {
    fn is_in(&self, ranges: &Ranges) -> bool {
        ranges.contains(self.cursor.map(Cursor::Time).as_ref())
    }
}

/// The times that no item is expected to take any more.
fn settled_times(mark: Option<Time>, lag: Option<TimeDelta>) -> Ranges {
    let (Some(mark), Some(lag)) = (mark, lag) else {
        return Ranges::default();
    };
    Ranges::between(Bound::AfterNull, Bound::Before(Cursor::Time(mark).minus(lag)))
}

impl From<Remembered> for PackedU64s {
    fn from(remembered: Remembered) -> Self {
        let mut words = Vec::with_capacity(remembered.0.len() * HASHES_PER_ITEM);
        for (id, sent) in remembered.0 {
            // `i64::MIN` is no valid time, so it reads back as `None`.
            let micros = sent.cursor.map_or(i64::MIN, |time| time.timestamp_micros());
            words.extend([id, micros.cast_unsigned(), sent.item.unwrap_or(0), sent.records]);
        }
        Self(words)
    }
}

impl TryFrom<PackedU64s> for Remembered {
    type Error = &'static str;

    fn try_from(words: PackedU64s) -> Result<Self, Self::Error> {
        let (entries, []) = words.0.as_chunks() else {
            return Err("not a list of remembered items");
        };
        let mut items = BTreeMap::new();
        for &[id, micros, item, records] in entries {
            let cursor = DateTime::from_timestamp_micros(micros.cast_signed());
            let item = if item == 0 { None } else { Some(item) };
            items.insert(
                id,
                SentItem {
                    cursor,
                    item,
                    records,
                },
            );
        }
        Ok(Self(items))
    }
}
