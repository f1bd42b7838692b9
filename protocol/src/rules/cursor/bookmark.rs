//! What a stream has delivered, between runs.
//!
//! Only [`Bookmark::finish`] adds a delivered range. The range lies within the window that was read, and
//! below a mark whose transactions had all ended before that read began. So every row that will ever lie in
//! the range was committed in time to be read.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::delivery::Group;
use super::{Bound, Cursor, Delivery, Ranges, Transactions};

/// Without a limit, a window that keeps moving would leave ever more groups behind.
const MAX_GROUPS: usize = 6;

/// The saved position of a cursor read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bookmark {
    /// Every row with a cursor in these ranges was sent.
    delivered: Ranges,
    /// No transaction can still commit a row below this value.
    settled: Option<Cursor>,
    /// A higher mark, which becomes `settled` once the transactions that were open at the time have ended.
    held: Option<HeldMark>,
    /// Fingerprints of the rows that were sent and lie outside `delivered`.
    groups: Vec<Group>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct HeldMark {
    mark: Cursor,
    open: Transactions,
}

/// What a connector observed on the server before a read.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// The highest cursor in the data that is not in the future.
    pub mark: Option<Cursor>,
    /// The transactions that were listed just after the mark was seen, and are still open.
    pub open: Transactions,
    /// The latest listing of open transactions.
    pub listing: Transactions,
    /// A value that none of the open transactions can write below, if one is known.
    pub floor: Option<Cursor>,
    /// Rows from this value on are far in the future. Their fingerprints are kept apart from those of recent
    /// rows.
    pub horizon: Option<Cursor>,
    /// A span below the mark that this read does not count as delivered. Unlike a lookback, it never reopens
    /// a range that was already delivered.
    pub grace: TimeDelta,
}

impl Bookmark {
    /// A bookmark that takes every value below `mark` as delivered, as another tool's state says.
    pub fn below(mark: Cursor) -> Self {
        let delivered = Ranges::between(Bound::AfterNull, Bound::Before(mark.clone()));
        Self {
            delivered,
            settled: Some(mark),
            ..Self::default()
        }
    }

    /// Whether `mark` can move the bookmark. If not, no transactions need listing.
    pub fn can_advance(&self, mark: Option<&Cursor>) -> bool {
        self.held.is_some() || mark > self.settled.as_ref()
    }

    /// The transactions that were still open when an earlier run stopped waiting.
    pub fn awaited(&self) -> Option<&Transactions> {
        self.held.as_ref().map(|held| &held.open)
    }

    /// The highest value below which no new row is expected.
    pub fn settled(&self) -> Option<&Cursor> {
        self.settled.as_ref()
    }

    /// The ranges that were delivered.
    pub fn delivered(&self) -> &Ranges {
        &self.delivered
    }

    /// Whether part of `window` lies below both the settled value and `mark`, but is not delivered. Every run
    /// reads such a gap again.
    pub fn has_gap_below_mark(&self, window: &Ranges, mark: Option<&Cursor>) -> bool {
        let below = trusted(self.settled.as_ref().min(mark), TimeDelta::zero());
        !below.intersection(window).minus(&self.delivered).is_empty()
    }

    /// Stops counting the values outside `window` as delivered.
    pub fn forget_outside(&mut self, window: &Ranges) {
        self.delivered = self.delivered.intersection(window);
    }

    /// Moves the bookmark back, so that new rows are expected from `value` on. `None` moves it to the start.
    pub fn fall_back_to(&mut self, value: Option<Cursor>) {
        self.held.take_if(|held| Some(&held.mark) > value.as_ref());
        self.settled = self.settled.take().min(value);
        self.forget_outside(&trusted(self.settled.as_ref(), TimeDelta::zero()));
    }

    /// Plans the read of `window`. Save the bookmark and the delivery together until it is finished.
    pub fn begin(&mut self, window: &Ranges, lookback: TimeDelta, seen: Observation) -> Delivery {
        // Reopens delivered values only if the lookback has grown since the last run.
        self.delivered = self
            .delivered
            .intersection(&trusted(self.settled.as_ref(), lookback));
        if self.can_advance(seen.mark.as_ref()) {
            let safe_value = seen.floor.min(seen.mark.clone());
            self.settled = self.settled.take().max(safe_value);
            self.settle(seen.mark.clone(), seen.open, &seen.listing);
        }
        // A replica that lags may not yet have all the rows below a mark that was settled elsewhere.
        let trusted = trusted(
            self.settled.as_ref().min(seen.mark.as_ref()),
            lookback.max(seen.grace),
        );
        let pending = window.minus(&self.delivered);
        let mut reached = Vec::new();
        for group in std::mem::take(&mut self.groups) {
            let (inside, outside) = group.split(&pending);
            reached.extend(inside);
            self.groups.extend(outside);
        }
        Delivery::new(pending, &trusted, seen.horizon, reached)
    }

    /// Records that every pending row of the delivery was read.
    pub fn finish(&mut self, delivery: Delivery) {
        let (settled, groups) = delivery.into_parts();
        self.delivered = self.delivered.union(&settled);
        self.groups.extend(groups);
        self.groups.drain(..self.groups.len().saturating_sub(MAX_GROUPS));
    }

    /// Keeps about `max_hashes` hashes in total, in the bookmark and in the unfinished delivery that is saved
    /// with it. A changed row may then cause repeats of other rows, but no loss.
    pub fn shrink(&mut self, unfinished: Option<&mut Delivery>, max_hashes: usize) {
        let own = self.groups.iter_mut().map(|group| &mut group.sent);
        let mut sets: Vec<_> = own
            .chain(unfinished.into_iter().flat_map(Delivery::fingerprints))
            .collect();
        // The small sets come first, and leave what they do not need to the large ones.
        sets.sort_by_key(|set| set.size());
        let (count, mut left) = (sets.len(), max_hashes);
        for (index, set) in sets.into_iter().enumerate() {
            set.shrink(left / (count - index));
            left = left.saturating_sub(set.size());
        }
    }

    /// Settles the held mark and then the new `mark`, each only if its transactions have ended.
    fn settle(&mut self, mark: Option<Cursor>, open: Transactions, listing: &Transactions) {
        if let Some(held) = &mut self.held {
            held.open.keep_open(listing);
        }
        if let Some(held) = self.held.take_if(|held| held.open.is_empty()) {
            self.settled = self.settled.take().max(Some(held.mark));
        }
        let Some(mark) = mark else { return };
        if Some(&mark) <= self.settled.as_ref() {
            return;
        }
        if open.is_empty() {
            self.settled = Some(mark);
            self.held = None;
        } else if self.held.is_none() {
            // An older held mark is never replaced, or on a busy server no mark would ever settle.
            self.held = Some(HeldMark { mark, open });
        }
    }
}

/// The values that no new row is expected to take. NULL and the mark itself are never among them.
fn trusted(mark: Option<&Cursor>, lookback: TimeDelta) -> Ranges {
    mark.map(|mark| Ranges::between(Bound::AfterNull, Bound::Before(mark.minus(lookback))))
        .unwrap_or_default()
}
