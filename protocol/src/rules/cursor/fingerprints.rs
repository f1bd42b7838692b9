//! Remembers which rows were sent, in bounded space.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::PackedU64s;

/// Up to this many fingerprints are kept individually. A larger set is kept as this many bucket sums.
const CAPACITY: usize = 2000;

/// The low bits of a fingerprint name its bucket.
const BUCKET_BITS: u64 = 0x7ff;

/// A stable hash of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint(u64);

impl Fingerprint {
    /// Hashes a row's content. Its key picks the bucket, so all versions of a row share one.
    /// A row without a key passes its content twice.
    pub fn new(key: &[u8], content: &[u8]) -> Self {
        Self(xxh3_64(content) & !BUCKET_BITS | (xxh3_64(key) % CAPACITY as u64))
    }

    pub(super) fn bucket(self) -> usize {
        (self.0 & BUCKET_BITS) as usize % CAPACITY
    }
}

/// The fingerprints of some rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Fingerprints {
    /// Every fingerprint, sorted. Equal rows appear as often as they were sent.
    Rows(PackedU64s),
    /// The sum of the fingerprints in each bucket. After [`shrink`](Self::shrink) several buckets share a
    /// sum: bucket `b` is in `sums[b % sums.len()]`, and `sums.len()` divides [`CAPACITY`].
    Buckets(#[serde(deserialize_with = "sums_of_buckets")] PackedU64s),
}

impl Default for Fingerprints {
    fn default() -> Self {
        Self::Rows(PackedU64s::default())
    }
}

impl Fingerprints {
    pub(super) fn add(&mut self, fingerprint: Fingerprint) {
        match self {
            Self::Rows(PackedU64s(rows)) if rows.len() < CAPACITY => {
                rows.insert(rows.partition_point(|row| *row < fingerprint.0), fingerprint.0);
            }
            Self::Rows(_) => {
                *self = Self::Buckets(PackedU64s(self.sums(CAPACITY)));
                self.add(fingerprint);
            }
            Self::Buckets(PackedU64s(sums)) => add_to_sum(sums, fingerprint.bucket(), fingerprint.0),
        }
    }

    /// Adds the fingerprints of `other` that lie in the chosen buckets. `other` must not have been shrunk.
    pub(super) fn add_buckets(&mut self, other: &Self, chosen: impl Fn(usize) -> bool) {
        match other {
            Self::Rows(PackedU64s(rows)) => {
                for row in rows.iter().copied().map(Fingerprint) {
                    if chosen(row.bucket()) {
                        self.add(row);
                    }
                }
            }
            Self::Buckets(PackedU64s(added)) => {
                let mut sums = self.sums(self.resolution());
                for bucket in (0..CAPACITY).filter(|bucket| chosen(*bucket)) {
                    add_to_sum(&mut sums, bucket, added[bucket]);
                }
                *self = Self::Buckets(PackedU64s(sums));
            }
        }
    }

    /// Removes one fingerprint, and returns whether it was there. Always false for bucket sums.
    pub(super) fn take(&mut self, fingerprint: Fingerprint) -> bool {
        let Self::Rows(PackedU64s(rows)) = self else {
            return false;
        };
        rows.binary_search(&fingerprint.0)
            .map(|index| rows.remove(index))
            .is_ok()
    }

    pub(super) fn is_bucketed(&self) -> bool {
        matches!(self, Self::Buckets(_))
    }

    /// The number of hashes that are saved.
    pub(super) fn size(&self) -> usize {
        let (Self::Rows(PackedU64s(hashes)) | Self::Buckets(PackedU64s(hashes))) = self;
        hashes.len()
    }

    /// Keeps at most `max_hashes` sums, and at least one. Unchanged rows are still recognised, but one
    /// changed row resends every row that shares its sum.
    pub(super) fn shrink(&mut self, max_hashes: usize) {
        if self.size() > max_hashes.max(1) {
            let count = (1..=max_hashes)
                .rfind(|count| self.resolution().is_multiple_of(*count))
                .unwrap_or(1);
            *self = Self::Buckets(PackedU64s(self.sums(count)));
        }
    }

    /// The largest number of separate sums that the set can produce.
    fn resolution(&self) -> usize {
        match self {
            Self::Rows(_) => CAPACITY,
            Self::Buckets(PackedU64s(sums)) => sums.len(),
        }
    }

    /// Folds the set into `count` sums. `count` must divide the resolution.
    fn sums(&self, count: usize) -> Vec<u64> {
        let mut sums = vec![0; count];
        match self {
            Self::Rows(PackedU64s(rows)) => {
                for row in rows {
                    add_to_sum(&mut sums, Fingerprint(*row).bucket(), *row);
                }
            }
            Self::Buckets(PackedU64s(own)) => {
                for (bucket, sum) in own.iter().enumerate() {
                    add_to_sum(&mut sums, bucket, *sum);
                }
            }
        }
        sums
    }
}

fn add_to_sum(sums: &mut [u64], bucket: usize, hash: u64) {
    let index = bucket % sums.len();
    sums[index] = sums[index].wrapping_add(hash);
}

/// A set of buckets, one bit each.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct BucketSet(PackedU64s);

impl BucketSet {
    /// The buckets that hold the same rows in both. Only `saved` may have been shrunk.
    pub(super) fn unchanged_between(saved: &Fingerprints, found: &Fingerprints) -> Self {
        let count = saved.resolution();
        let (saved, found) = (saved.sums(count), found.sums(count));
        let mut bits = vec![0; CAPACITY.div_ceil(64)];
        for bucket in 0..CAPACITY {
            bits[bucket / 64] |= u64::from(saved[bucket % count] == found[bucket % count]) << (bucket % 64);
        }
        Self(PackedU64s(bits))
    }

    pub(super) fn contains(&self, bucket: usize) -> bool {
        self.0
            .0
            .get(bucket / 64)
            .is_some_and(|bits| bits >> (bucket % 64) & 1 == 1)
    }

    pub(super) fn is_full(&self) -> bool {
        (0..CAPACITY).all(|bucket| self.contains(bucket))
    }
}

fn sums_of_buckets<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<PackedU64s, D::Error> {
    let words = PackedU64s::deserialize(deserializer)?;
    if CAPACITY.is_multiple_of(words.0.len()) {
        Ok(words)
    } else {
        Err(serde::de::Error::custom("some buckets are missing"))
    }
}
