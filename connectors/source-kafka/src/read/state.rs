//! The saved state of a topic: how far each partition has been read.

use std::collections::BTreeMap;

use rdkafka::Message;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cluster::Offsets;

/// The oldest blocks of a longer list are merged. Merging can repeat messages, but cannot lose any.
const MAX_BLOCKS: usize = 8;
const MAX_PARTITIONS_IN_SUMMARY: usize = 6;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TopicState {
    /// The number of partitions when the state was saved.
    pub(super) partition_count: i32,
    /// A partition below `partition_count` that has no entry is read from its oldest message.
    pub(super) partitions: BTreeMap<i32, PartitionPosition>,
    /// Only in a stream keyed by `key_id`: every unread tombstone of a delivered key was written after this
    /// time, in milliseconds. It is the start of the first read, then of the last that left nothing unread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) synced_at: Option<i64>,
    /// Set once a key was found in two partitions. It is saved because a retry would not read both again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_moved_keys: bool,
}

impl TopicState {
    pub(super) fn new(partition_count: i32) -> Self {
        Self {
            partition_count,
            ..Self::default()
        }
    }

    /// Starts each added partition at offset 0, so that messages which have expired from it count as lost.
    pub(super) fn add_partitions(&mut self, partition_count: i32) {
        for partition in self.partition_count.max(0)..partition_count {
            self.partitions.insert(partition, PartitionPosition::at(0));
        }
        self.partition_count = partition_count;
    }

    /// Describes a partition that ends before its saved offset, if there is one.
    pub(super) fn find_truncation(&self, ends: &Offsets) -> Option<String> {
        for (partition, &end) in ends {
            if let Some(&PartitionPosition { next, .. }) = self.partitions.get(partition)
                && next > end
            {
                return Some(format!(
                    "partition {partition} was read up to offset {next}, and now ends at {end}"
                ));
            }
        }
        None
    }

    /// The fingerprint with the highest offset among some partitions, and its partition.
    pub(super) fn newest_fingerprint(&self, partitions: &[i32]) -> Option<(i32, Fingerprint)> {
        partitions
            .iter()
            .filter_map(|partition| Some((*partition, self.partitions.get(partition)?.last?)))
            .max_by_key(|(_, fingerprint)| fingerprint.offset)
    }

    pub(crate) fn summary(&self) -> String {
        let mut offsets = Vec::new();
        for (partition, position) in self.partitions.iter().take(MAX_PARTITIONS_IN_SUMMARY) {
            offsets.push(format!("{partition}:{}", position.next));
        }
        if self.partitions.len() > MAX_PARTITIONS_IN_SUMMARY {
            offsets.push("…".to_owned());
        }
        format!("next offsets {}", offsets.join(", "))
    }
}

/// Every message below `next` was delivered, except those in the blocks, which a date window left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PartitionPosition {
    pub(super) next: u64,
    /// The fingerprint of the last message that was seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) last: Option<Fingerprint>,
    /// Messages from before `start_date`. Nobody asked for them, so they may expire.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) before_start: Vec<Block>,
    /// Messages that `end_date` held back for a later run. If they expire, data is lost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) after_end: Vec<Block>,
}

impl PartitionPosition {
    pub(super) fn at(next: u64) -> Self {
        Self {
            next,
            ..Self::default()
        }
    }

    /// Sorts both lists of blocks, and shortens each to [`MAX_BLOCKS`].
    pub(super) fn merge_oldest_blocks(&mut self) {
        for blocks in [&mut self.before_start, &mut self.after_end] {
            blocks.sort_by_key(|block| block.from);
            while blocks.len() > MAX_BLOCKS {
                let oldest = blocks.remove(0);
                blocks[0] = blocks[0].merge(oldest);
            }
        }
    }
}

/// Identifies a message. A different message at the same offset shows that the topic was recreated.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Fingerprint {
    pub(super) offset: u64,
    /// A hash of the timestamp, the key and the value. Saved states depend on how it is computed.
    pub(super) hash: u32,
}

impl Fingerprint {
    #[inline]
    pub(super) fn of(message: &impl Message) -> Self {
        let mut hash = message.timestamp().to_millis().unwrap_or_default() as u64;
        for bytes in [message.key(), message.payload()].into_iter().flatten() {
            hash = xxh3_64_with_seed(bytes, hash);
        }
        Self {
            offset: message.offset() as u64,
            hash: hash as u32,
        }
    }
}

/// The messages with `from <= offset < to` and `earliest <= timestamp <= latest`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Block {
    pub(super) from: u64,
    pub(super) to: u64,
    pub(super) earliest: i64,
    pub(super) latest: i64,
}

impl Block {
    pub(super) fn of_message(offset: u64, timestamp: i64) -> Self {
        Self {
            from: offset,
            to: offset + 1,
            earliest: timestamp,
            latest: timestamp,
        }
    }

    pub(super) fn contains(&self, offset: u64, timestamp: i64) -> bool {
        (self.from..self.to).contains(&offset) && (self.earliest..=self.latest).contains(&timestamp)
    }

    /// The smallest block that contains both blocks.
    pub(super) fn merge(self, other: Self) -> Self {
        Self {
            from: self.from.min(other.from),
            to: self.to.max(other.to),
            earliest: self.earliest.min(other.earliest),
            latest: self.latest.max(other.latest),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.from >= self.to || self.earliest > self.latest
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::Timestamp;
    use rdkafka::message::OwnedMessage;
    use serde_json::{Value, json};

    use super::*;

    fn saved() -> Value {
        let block = json!({"from": 1, "to": 3, "earliest": 10, "latest": 20});
        json!({"partition_count": 3, "synced_at": 5, "has_moved_keys": true, "partitions": {
            "0": {"next": 5, "last": {"offset": 4, "hash": 1}, "before_start": [block], "after_end": [block]},
            "1": {"next": 9, "last": {"offset": 8, "hash": 2}},
        }})
    }

    fn state() -> TopicState {
        serde_json::from_value(saved()).unwrap()
    }

    #[test]
    fn a_state_keeps_its_saved_names() {
        assert_eq!(json!(state()), saved());
    }

    #[test]
    fn only_added_partitions_start_at_offset_0() {
        let mut state = state();
        state.add_partitions(5);
        assert_eq!(state.summary(), "next offsets 0:5, 1:9, 3:0, 4:0");
        state.add_partitions(8);
        assert_eq!(state.summary(), "next offsets 0:5, 1:9, 3:0, 4:0, 5:0, 6:0, …");
    }

    #[test]
    fn a_partition_is_truncated_if_it_ends_before_its_saved_offset() {
        assert_eq!(state().find_truncation(&[(0, 5), (1, 12), (2, 0)].into()), None);
        assert_eq!(
            state().find_truncation(&[(0, 5), (1, 8)].into()).unwrap(),
            "partition 1 was read up to offset 9, and now ends at 8"
        );
    }

    #[test]
    fn the_newest_fingerprint_is_from_a_partition_that_is_read() {
        let newest = |partitions| {
            state()
                .newest_fingerprint(partitions)
                .map(|(partition, _)| partition)
        };
        assert_eq!(newest(&[0, 1, 2]), Some(1));
        assert_eq!(newest(&[0, 2]), Some(0));
        assert_eq!(newest(&[2]), None);
    }

    #[test]
    fn a_fingerprint_covers_the_timestamp_the_key_and_the_value() {
        let hash = |millis, key: &str, value: &str| {
            let (key, value) = (Some(key.into()), Some(value.into()));
            let timestamp = Timestamp::CreateTime(millis);
            Fingerprint::of(&OwnedMessage::new(
                value,
                key,
                "orders".into(),
                timestamp,
                0,
                0,
                None,
            ))
            .hash
        };
        let original = hash(1, "k", "v");
        assert_eq!(
            original,
            xxh3_64_with_seed(b"v", xxh3_64_with_seed(b"k", 1)) as u32
        );
        for other in [hash(2, "k", "v"), hash(1, "K", "v"), hash(1, "k", "V")] {
            assert_ne!(other, original);
        }
    }

    #[test]
    fn merged_blocks_still_contain_every_message() {
        let messages = (0..20).rev().map(|offset| (offset, offset as i64 * 7 % 10));
        let mut position = PartitionPosition::at(20);
        position.after_end.extend(
            messages
                .clone()
                .map(|(offset, time)| Block::of_message(offset, time)),
        );
        position.merge_oldest_blocks();
        assert_eq!(position.after_end.len(), MAX_BLOCKS);
        for (offset, time) in messages {
            assert!(
                position
                    .after_end
                    .iter()
                    .any(|block| block.contains(offset, time)),
                "{offset}"
            );
        }
    }
}
