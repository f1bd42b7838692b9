//! One read of the rows that a bookmark does not cover.
//!
//! A row is skipped only if its own fingerprint was saved, or if a survey found its whole bucket
//! as it was when sent. A fingerprint is saved only for a row that was sent or skipped in that way.
//! So every saved fingerprint stands for a row that the destination was given.

use serde::{Deserialize, Serialize};

use super::fingerprints::{BucketSet, Fingerprints};
use super::{Bound, Cursor, Fingerprint, Ranges};

/// Rows that were sent and lie outside the delivered ranges.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Group {
    extent: Ranges,
    pub(super) sent: Fingerprints,
}

impl Group {
    /// The part inside `ranges`, and the part outside if it is worth keeping.
    pub(super) fn split(self, ranges: &Ranges) -> (Option<Self>, Option<Self>) {
        let part = |extent: Ranges| {
            (!extent.is_empty()).then(|| Self {
                extent,
                sent: self.sent.clone(),
            })
        };
        let inside = part(self.extent.intersection(ranges));
        // Sums say nothing about a part of their rows.
        let outside =
            part(self.extent.minus(ranges)).filter(|_| inside.is_none() || !self.sent.is_bucketed());
        (inside, outside)
    }
}

/// A group that an earlier run saved.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Known {
    group: Group,
    unchanged: BucketSet,
}

/// A group in the making.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Tally {
    bounds: Option<(Bound, Bound)>,
    sent: Fingerprints,
}

impl Tally {
    fn widen(&mut self, from: Bound, to: Bound) {
        self.bounds = Some(match self.bounds.take() {
            Some((low, high)) => (low.min(from), high.max(to)),
            None => (from, to),
        });
    }
}

/// NULL, recent and future rows change for different reasons, so each has a group of its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Tallies([Tally; 3]);

impl Tallies {
    fn add(&mut self, cursor: Option<&Cursor>, fingerprint: Fingerprint, horizon: Option<&Cursor>) {
        let [null, recent, future] = &mut self.0;
        let (tally, from, to) = match cursor {
            None => (null, Bound::Start, Bound::AfterNull),
            Some(value) if horizon.is_none_or(|horizon| value < horizon) => {
                (recent, Bound::Before(value.clone()), Bound::After(value.clone()))
            }
            // Open above, since infinities have no exact value here.
            Some(value) => (future, Bound::Before(value.clone()), Bound::End),
        };
        tally.widen(from, to);
        tally.sent.add(fingerprint);
    }
}

/// A read in progress. It can be saved and finished by a later run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delivery {
    pending: Ranges,
    /// The ranges that count as delivered once the read ends.
    settling: Ranges,
    /// The ranges that the next run reads again.
    unsettled: Ranges,
    horizon: Option<Cursor>,
    known: Vec<Known>,
    tallies: Tallies,
}

impl Delivery {
    pub(super) fn new(
        pending: Ranges,
        trusted: &Ranges,
        horizon: Option<Cursor>,
        groups: Vec<Group>,
    ) -> Self {
        let known = groups
            .into_iter()
            .map(|group| Known {
                group,
                unchanged: BucketSet::default(),
            })
            .collect();
        let (settling, unsettled) = (pending.intersection(trusted), pending.minus(trusted));
        Self {
            pending,
            settling,
            unsettled,
            horizon,
            known,
            tallies: Tallies::default(),
        }
    }

    /// The ranges to read.
    pub fn pending(&self) -> &Ranges {
        &self.pending
    }

    /// The ranges that count as delivered once the read ends.
    pub fn settling(&self) -> &Ranges {
        &self.settling
    }

    /// The ranges whose rows must pass through [`admit`](Self::admit). Other pending rows are simply sent.
    pub fn tracked(&self) -> Ranges {
        self.known.iter().fold(self.unsettled.clone(), |tracked, known| {
            tracked.union(&known.group.extent)
        })
    }

    /// Notes a tracked row, and says whether it must be sent.
    pub fn admit(&mut self, cursor: Option<&Cursor>, fingerprint: Fingerprint) -> bool {
        let mut is_new = true;
        if let Some(known) = self
            .known
            .iter_mut()
            .find(|known| known.group.extent.contains(cursor))
        {
            if known.unchanged.contains(fingerprint.bucket()) {
                // The survey tallied this bucket. If the row changed since, the next run sees that.
                return false;
            }
            is_new = !known.group.sent.take(fingerprint);
        }
        if self.unsettled.contains(cursor) {
            self.tallies.add(cursor, fingerprint, self.horizon.as_ref());
        }
        is_new
    }

    /// The first pass that large groups need, if there are any. It comes before any row is admitted.
    pub fn survey(&mut self) -> Option<Survey<'_>> {
        let found = vec![Default::default(); self.known.len()];
        self.known
            .iter()
            .any(|known| known.group.sent.is_bucketed())
            .then_some(Survey {
                delivery: self,
                found,
            })
    }

    /// Its sets of fingerprints. A resumed read makes no survey, so it repeats the rows of a known group that was shrunk.
    pub(super) fn fingerprints(&mut self) -> impl Iterator<Item = &mut Fingerprints> {
        let known = self.known.iter_mut().map(|known| &mut known.group.sent);
        known.chain(self.tallies.0.iter_mut().map(|tally| &mut tally.sent))
    }

    pub(super) fn into_parts(self) -> (Ranges, Vec<Group>) {
        let groups = self.tallies.0.into_iter().filter_map(|Tally { bounds, sent }| {
            let (from, to) = bounds?;
            Some(Group {
                extent: Ranges::between(from, to).intersection(&self.unsettled),
                sent,
            })
        });
        (self.settling, groups.collect())
    }
}

/// A pass over large groups that sends nothing, and finds the buckets that are unchanged.
pub struct Survey<'a> {
    delivery: &'a mut Delivery,
    /// For each known group: all the rows now in it, and those of them that stay unsettled.
    found: Vec<(Fingerprints, Tallies)>,
}

impl Survey<'_> {
    /// The ranges to read.
    pub fn ranges(&self) -> Ranges {
        let large = self
            .delivery
            .known
            .iter()
            .filter(|known| known.group.sent.is_bucketed());
        large.fold(Ranges::default(), |ranges, known| {
            ranges.union(&known.group.extent)
        })
    }

    /// Notes a row.
    pub fn add(&mut self, cursor: Option<&Cursor>, fingerprint: Fingerprint) {
        let delivery = &self.delivery;
        if let Some(index) = delivery
            .known
            .iter()
            .position(|known| known.group.extent.contains(cursor))
        {
            let (rows, tallies) = &mut self.found[index];
            rows.add(fingerprint);
            if delivery.unsettled.contains(cursor) {
                tallies.add(cursor, fingerprint, delivery.horizon.as_ref());
            }
        }
    }

    /// Ends the survey, once every row of its ranges was added.
    pub fn finish(self) {
        let Delivery {
            pending,
            known,
            tallies,
            ..
        } = self.delivery;
        for (known, (rows, found)) in known.iter_mut().zip(self.found) {
            if !known.group.sent.is_bucketed() {
                continue;
            }
            // The sums have done their work, and would only swell each checkpoint.
            known.unchanged = BucketSet::alike(&std::mem::take(&mut known.group.sent), &rows);
            if known.unchanged.is_full() {
                *pending = pending.minus(&known.group.extent);
            }
            for (tally, found) in tallies.0.iter_mut().zip(found.0) {
                if let Some((from, to)) = found.bounds {
                    tally.widen(from, to);
                    tally
                        .sent
                        .add_buckets(&found.sent, |bucket| known.unchanged.contains(bucket));
                }
            }
        }
    }
}
