//! One read of the rows that a bookmark does not cover.
//!
//! A row is skipped only if its own fingerprint was saved, or if a survey found that its whole bucket is
//! unchanged since it was sent. A fingerprint is saved only for a row that was sent, or skipped for one of
//! those reasons. So every saved fingerprint stands for a row that the destination was given.

use serde::{Deserialize, Serialize};

use super::fingerprints::{BucketSet, Fingerprints};
use super::{Bound, Cursor, Fingerprint, Ranges};

/// Rows that were sent and lie outside the delivered ranges.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Group {
    /// The cursor values that the rows lie within.
    extent: Ranges,
    pub(super) sent: Fingerprints,
}

impl Group {
    /// Splits the group into the part inside `ranges` and the part outside. A part that is of no use is
    /// `None`.
    pub(super) fn split(self, ranges: &Ranges) -> (Option<Self>, Option<Self>) {
        let part = |extent: Ranges| {
            (!extent.is_empty()).then(|| Self {
                extent,
                sent: self.sent.clone(),
            })
        };
        let inside = part(self.extent.intersection(ranges));
        // Bucket sums cover the whole group, so they cannot be compared with only a part of its rows.
        let outside =
            part(self.extent.minus(ranges)).filter(|_| inside.is_none() || !self.sent.is_bucketed());
        (inside, outside)
    }
}

/// A group that an earlier run saved.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedGroup {
    group: Group,
    /// The buckets in which the survey found no change.
    unchanged: BucketSet,
}

/// A group that this read is collecting, for the next run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct NewGroup {
    bounds: Option<(Bound, Bound)>,
    sent: Fingerprints,
}

impl NewGroup {
    fn widen(&mut self, from: Bound, to: Bound) {
        self.bounds = Some(match self.bounds.take() {
            Some((low, high)) => (low.min(from), high.max(to)),
            None => (from, to),
        });
    }
}

/// NULL, recent and future rows change for different reasons, so each has a group of its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct NewGroups([NewGroup; 3]);

impl NewGroups {
    fn add(&mut self, cursor: Option<&Cursor>, fingerprint: Fingerprint, horizon: Option<&Cursor>) {
        let [null, recent, future] = &mut self.0;
        let (new_group, from, to) = match cursor {
            None => (null, Bound::Start, Bound::AfterNull),
            Some(value) if horizon.is_none_or(|horizon| value < horizon) => {
                (recent, Bound::Before(value.clone()), Bound::After(value.clone()))
            }
            // Open above, since infinities have no exact value here.
            Some(value) => (future, Bound::Before(value.clone()), Bound::End),
        };
        new_group.widen(from, to);
        new_group.sent.add(fingerprint);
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
    known: Vec<SavedGroup>,
    tallies: NewGroups,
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
            .map(|group| SavedGroup {
                group,
                unchanged: BucketSet::default(),
            })
            .collect();
        Self {
            settling: pending.intersection(trusted),
            unsettled: pending.minus(trusted),
            pending,
            horizon,
            known,
            tallies: NewGroups::default(),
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
                // The survey already saved this bucket's sum. If the row has changed since, the next run
                // finds out.
                return false;
            }
            is_new = !known.group.sent.take(fingerprint);
        }
        if self.unsettled.contains(cursor) {
            self.tallies.add(cursor, fingerprint, self.horizon.as_ref());
        }
        is_new
    }

    /// Starts the extra pass that bucketed groups need, or returns `None` if there are none. Finish it before
    /// admitting any row.
    pub fn survey(&mut self) -> Option<Survey<'_>> {
        if !self.known.iter().any(|known| known.group.sent.is_bucketed()) {
            return None;
        }
        Some(Survey {
            found: vec![Default::default(); self.known.len()],
            delivery: self,
        })
    }

    /// Every set of fingerprints, for shrinking. A resumed read makes no survey, so it repeats the rows of a
    /// saved group that was shrunk.
    pub(super) fn fingerprints(&mut self) -> impl Iterator<Item = &mut Fingerprints> {
        let known = self.known.iter_mut().map(|known| &mut known.group.sent);
        known.chain(self.tallies.0.iter_mut().map(|new_group| &mut new_group.sent))
    }

    pub(super) fn into_parts(self) -> (Ranges, Vec<Group>) {
        let groups = self
            .tallies
            .0
            .into_iter()
            .filter_map(|NewGroup { bounds, sent }| {
                let (from, to) = bounds?;
                Some(Group {
                    extent: Ranges::between(from, to).intersection(&self.unsettled),
                    sent,
                })
            });
        (self.settling, groups.collect())
    }
}

/// A pass over the groups that are too large for single fingerprints. It sends nothing, and finds the buckets
/// that are unchanged.
pub struct Survey<'a> {
    delivery: &'a mut Delivery,
    /// For each saved group: the rows that it holds now, and the subset of them that stays unsettled.
    found: Vec<(Fingerprints, NewGroups)>,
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

    /// Adds a row that lies in the survey's ranges.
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
            // The old sums are not needed again, so they are dropped to keep checkpoints small.
            known.unchanged = BucketSet::unchanged_between(&std::mem::take(&mut known.group.sent), &rows);
            if known.unchanged.is_full() {
                *pending = pending.minus(&known.group.extent);
            }
            for (new_group, found) in tallies.0.iter_mut().zip(found.0) {
                if let Some((from, to)) = found.bounds {
                    new_group.widen(from, to);
                    new_group
                        .sent
                        .add_buckets(&found.sent, |bucket| known.unchanged.contains(bucket));
                }
            }
        }
    }
}
