//! Guards a stream that is keyed by `key_id`, whose copy holds the latest value of each key.
//!
//! That copy is right only if each key's messages are in one partition, since Kafka has no order between two, and
//! if every tombstone is read before compaction removes it. Where either is in doubt the stream fails.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use tidemark_protocol::{ConfiguredStream, Error};
use xxhash_rust::xxh3::xxh3_64;

/// Bounds memory. A read starts with each partition's oldest keys, which are those that may have moved since.
const SAMPLED_KEYS: usize = 100_000;

pub(super) fn is_keyed(configured: &ConfiguredStream) -> bool {
    let chosen = &configured.primary_key;
    let key = if chosen.is_empty() {
        &configured.stream.source_defined_primary_key
    } else {
        chosen
    };
    *key == [["key_id"]]
}

pub(super) fn keys_moved(evidence: &str) -> Error {
    Error::config(format!(
        "The stream is keyed by `key_id`, but {evidence}. Kafka has no order between partitions, so an older value \
         could replace a newer one. Set `record_key` to offset for this topic, refresh the catalog and read the \
         stream from its start, which keeps every message with its timestamp. Or read a new topic in which each key \
         has one partition."
    ))
}

/// The partitions of the first keys that a run reads, by each key's hash.
#[derive(Default)]
pub(super) struct KeyPartitions(HashMap<u64, i32>);

impl KeyPartitions {
    /// Notes a key, and returns another partition in which it was seen.
    #[inline]
    pub(super) fn conflict(&mut self, key: &[u8], partition: i32) -> Option<i32> {
        let hash = xxh3_64(key);
        if let Some(&earlier) = self.0.get(&hash) {
            return (earlier != partition).then_some(earlier);
        }
        if self.0.len() < SAMPLED_KEYS {
            self.0.insert(hash, partition);
        }
        None
    }
}

/// Tells the empty offsets that may have held a tombstone from those that cannot have.
pub(super) struct TombstoneWatch {
    /// The timestamps of the last `delete.retention.ms`. A tombstone from that span is still there.
    retained: Range<i64>,
    /// The partitions in which the read has reached that span.
    caught_up: HashSet<i32>,
}

impl TombstoneWatch {
    /// `None` if the last sync was recent enough that no unread tombstone can have expired. All are in milliseconds.
    pub(super) fn new(synced_at: i64, now: i64, retention: i64) -> Option<Self> {
        let horizon = now.saturating_sub(retention);
        (synced_at < horizon).then(|| Self {
            retained: horizon..now,
            caught_up: HashSet::new(),
        })
    }

    pub(super) fn note_message(&mut self, partition: i32, timestamp: i64) {
        if self.retained.contains(&timestamp) {
            self.caught_up.insert(partition);
        }
    }

    /// Whether an empty offset after the messages noted so far may have held a tombstone.
    pub(super) fn suspects(&self, partition: i32) -> bool {
        !self.caught_up.contains(&partition)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_suspected_only_after_a_late_sync_and_before_a_recent_message() {
        assert!(TombstoneWatch::new(950, 1000, 100).is_none());

        let mut watch = TombstoneWatch::new(800, 1000, 100).unwrap();
        // A timestamp in the future says nothing of when its message was written.
        for timestamp in [850, 5000] {
            watch.note_message(0, timestamp);
            assert!(watch.suspects(0));
        }
        watch.note_message(0, 950);
        assert_eq!([watch.suspects(0), watch.suspects(1)], [false, true]);
    }
}
