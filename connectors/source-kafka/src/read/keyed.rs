//! Guards a stream that is keyed by `key_id`, whose copy holds the latest value of each key.
//!
//! Such a copy is right only if each key's messages are in one partition, since Kafka has no order between
//! partitions, and if every tombstone is read before compaction removes it. If either is in doubt, the stream
//! fails.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use tidemark_protocol::{ConfiguredStream, Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::TopicState;

/// Bounds memory. A read starts with each partition's oldest keys, which are those that may have moved since.
const MAX_TRACKED_KEYS: usize = 100_000;

pub(super) fn is_keyed(configured: &ConfiguredStream) -> bool {
    if configured.primary_key.is_empty() {
        configured.stream.source_defined_primary_key == [["key_id"]]
    } else {
        configured.primary_key == [["key_id"]]
    }
}

/// Fails if the state shows that a key may have messages in two partitions.
pub(super) fn require_unmoved_keys(saved: &TopicState, partition_count: i32) -> Result<()> {
    if saved.has_moved_keys {
        return Err(moved_keys_error("an earlier run found a key in two partitions"));
    }
    let has_read_messages = saved.partitions.values().any(|position| position.next > 0);
    if has_read_messages && partition_count > saved.partition_count {
        return Err(moved_keys_error(&format!(
            "the topic has grown from {} to {partition_count} partitions, which moves keys",
            saved.partition_count
        )));
    }
    Ok(())
}

pub(super) fn moved_keys_error(evidence: &str) -> Error {
    Error::config(format!(
        "The stream is keyed by `key_id`, but {evidence}. Kafka has no order between partitions, so an older \
         value could replace a newer one. Set `record_key` to offset for this topic, refresh the catalog and \
         read the stream from its start, which keeps every message with its timestamp. Or read a new topic \
         in which each key has one partition."
    ))
}

/// The partitions of the first keys that a run reads, by each key's hash.
#[derive(Default)]
pub(super) struct KeyPartitions(HashMap<u64, i32>);

impl KeyPartitions {
    /// Remembers a key's partition. If the key was first seen in another partition, returns that one.
    #[inline]
    pub(super) fn find_other_partition(&mut self, key: &[u8], partition: i32) -> Option<i32> {
        let hash = xxh3_64(key);
        if let Some(&first) = self.0.get(&hash) {
            return (first != partition).then_some(first);
        }
        if self.0.len() < MAX_TRACKED_KEYS {
            self.0.insert(hash, partition);
        }
        None
    }
}

/// Tells the empty offsets that may have held a tombstone from those that cannot have.
pub(super) struct TombstoneWatch {
    /// The last `delete.retention.ms` before this run. No tombstone from this period has been removed.
    recent: Range<i64>,
    /// The partitions in which the read has reached a message from that period.
    caught_up: HashSet<i32>,
}

impl TombstoneWatch {
    /// `None` if the last sync was so recent that no unread tombstone can have expired. All three arguments
    /// are in milliseconds.
    pub(super) fn new(synced_at: i64, now: i64, retention: i64) -> Option<Self> {
        let recent = now.saturating_sub(retention)..now;
        if synced_at >= recent.start {
            return None;
        }
        Some(Self {
            recent,
            caught_up: HashSet::new(),
        })
    }

    pub(super) fn note_message(&mut self, partition: i32, timestamp: i64) {
        if self.recent.contains(&timestamp) {
            self.caught_up.insert(partition);
        }
    }

    /// Whether an empty offset after the messages noted so far may have held a tombstone.
    pub(super) fn may_have_expired(&self, partition: i32) -> bool {
        !self.caught_up.contains(&partition)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read::state::PartitionPosition;

    #[test]
    fn a_tombstone_may_have_expired_only_after_a_late_sync_and_before_a_recent_message() {
        assert!(TombstoneWatch::new(950, 1000, 100).is_none());

        let mut watch = TombstoneWatch::new(800, 1000, 100).unwrap();
        // A timestamp in the future says nothing of when its message was written.
        for timestamp in [850, 5000] {
            watch.note_message(0, timestamp);
            assert!(watch.may_have_expired(0));
        }
        watch.note_message(0, 950);
        assert!(!watch.may_have_expired(0));
        assert!(watch.may_have_expired(1));
    }

    #[test]
    fn added_partitions_move_keys_only_once_a_message_was_read() {
        let mut saved = TopicState::new(1);
        saved.partitions.insert(0, PartitionPosition::at(0));
        assert!(require_unmoved_keys(&saved, 2).is_ok());

        saved.partitions.insert(0, PartitionPosition::at(1));
        assert!(require_unmoved_keys(&saved, 1).is_ok());
        assert!(require_unmoved_keys(&saved, 2).is_err());

        saved.has_moved_keys = true;
        assert!(require_unmoved_keys(&saved, 1).is_err());
    }

    #[test]
    fn a_key_may_repeat_only_in_its_own_partition() {
        let mut keys = KeyPartitions::default();
        assert_eq!(keys.find_other_partition(b"a", 0), None);
        assert_eq!(keys.find_other_partition(b"b", 1), None);
        assert_eq!(keys.find_other_partition(b"a", 0), None);
        assert_eq!(keys.find_other_partition(b"a", 1), Some(0));
    }
}
