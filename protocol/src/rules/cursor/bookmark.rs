//! What a stream has delivered, between runs.
//!
//! A range is added only by [`Bookmark::finish`], only within the window that was read, and only
//! below a mark whose transactions had all ended before that read began. Every row that will ever
//! lie in it was therefore committed in time to be read.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::delivery::Group;
use super::{Bound, Cursor, Delivery, Ranges, Transactions};

/// Windows that keep moving would otherwise leave groups behind without limit.
const MOST_GROUPS: usize = 6;

/// The saved position of a cursor read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bookmark {
    /// Every row with a cursor in these ranges was sent.
    delivered: Ranges,
    /// No transaction can still commit a row below this value.
    settled: Option<Cursor>,
    /// A higher mark that waits for its transactions.
    held: Option<Held>,
    /// Rows that were sent and lie outside the ranges.
    groups: Vec<Group>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Held {
    mark: Cursor,
    open: Transactions,
}

/// What a connector saw before it reads.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Observation {
    /// The highest cursor in the data that is not in the future.
    pub mark: Option<Cursor>,
    /// Of the transactions listed after the mark was seen, those still open.
    pub open: Transactions,
    /// The latest listing of open transactions.
    pub listing: Transactions,
    /// A value that none of the open transactions can write below, if one is known.
    pub floor: Option<Cursor>,
    /// Values from here on are far enough in the future to be remembered apart from recent ones.
    pub horizon: Option<Cursor>,
    /// A span below the mark that stays open for now. Unlike a lookback, it takes back nothing that was delivered.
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

    /// The transactions that an earlier run waited for in vain.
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

    /// Whether some values of `window` lie below both the bookmark and `mark`, and are still read in each run.
    pub fn has_gap_below_mark(&self, window: &Ranges, mark: Option<&Cursor>) -> bool {
        let below = trusted(self.settled.as_ref().min(mark), TimeDelta::zero());
        !below.intersection(window).minus(&self.delivered).is_empty()
    }

    /// Stops counting the values outside `window` as delivered.
    pub fn forget_outside(&mut self, window: &Ranges) {
        self.delivered = self.delivered.intersection(window);
    }

    /// Expects new rows from `value` on, or with any value if it is `None`.
    pub fn fall_back_to(&mut self, value: Option<Cursor>) {
        self.held.take_if(|held| Some(&held.mark) > value.as_ref());
        self.settled = self.settled.take().min(value);
        self.forget_outside(&trusted(self.settled.as_ref(), TimeDelta::zero()));
    }

    /// Plans the read of `window`. Save the bookmark and the delivery together until it is finished.
    pub fn begin(&mut self, window: &Ranges, lookback: TimeDelta, seen: Observation) -> Delivery {
        // This takes nothing away unless the lookback has grown since the last run.
        self.delivered = self
            .delivered
            .intersection(&trusted(self.settled.as_ref(), lookback));
        if self.can_advance(seen.mark.as_ref()) {
            self.settled = self.settled.take().max(seen.floor.min(seen.mark.clone()));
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
        self.groups.drain(..self.groups.len().saturating_sub(MOST_GROUPS));
    }

    /// Keeps about `max_hashes` hashes, here and in the unfinished delivery that is saved with it. That can cause
    /// repeats when a row changes, but no loss.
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

    fn settle(&mut self, mark: Option<Cursor>, open: Transactions, listing: &Transactions) {
        if let Some(held) = &mut self.held {
            held.open.keep_open(listing);
        }
        if let Some(held) = self.held.take_if(|held| held.open.is_empty()) {
            self.settled = self.settled.take().max(Some(held.mark));
        }
        match mark.filter(|mark| Some(mark) > self.settled.as_ref()) {
            Some(mark) if open.is_empty() => (self.settled, self.held) = (Some(mark), None),
            // The oldest held mark stays, or a busy server would never let any settle.
            Some(mark) => drop(self.held.get_or_insert(Held { mark, open })),
            None => {}
        }
    }
}

/// The values that no new row is expected to take. NULL and the mark itself are never among them.
fn trusted(mark: Option<&Cursor>, lookback: TimeDelta) -> Ranges {
    mark.map(|mark| Ranges::between(Bound::AfterNull, Bound::Before(mark.minus(lookback))))
        .unwrap_or_default()
}
