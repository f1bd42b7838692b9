//! How far a topic has been read, as state keeps it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Past this many blocks in a list, the oldest are merged. That can only cause repeats.
const MOST_BLOCKS: usize = 8;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct State {
    /// Partitions from this number on were added since, and are owed from offset 0.
    pub(super) partition_count: i32,
    pub(super) partitions: BTreeMap<i32, Position>,
    /// In a stream keyed by `key_id`, the time in milliseconds after which every unread tombstone of a delivered
    /// key began to age: the start of the first read, and then of the last read that left nothing unread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) synced_at: Option<i64>,
    /// Set once a key was found in two partitions. A later run would not read both messages again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_moved_keys: bool,
}

impl State {
    pub(crate) fn summary(&self) -> String {
        let shown = self
            .partitions
            .iter()
            .take(6)
            .map(|(id, position)| format!("{id}:{}", position.next));
        let more = if self.partitions.len() > 6 { ", …" } else { "" };
        format!("next offsets {}{more}", shown.collect::<Vec<_>>().join(", "))
    }
}

/// Every message below `next` was delivered, except those in the blocks, which a window left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Position {
    pub(super) next: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) last: Option<Landmark>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) before_start: Vec<Block>,
    /// Unlike the others, these are owed: it is a loss if they expire.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) after_end: Vec<Block>,
}

impl Position {
    pub(super) fn at(next: u64) -> Self {
        Self {
            next,
            ..Self::default()
        }
    }

    pub(super) fn bounded(mut self) -> Self {
        for blocks in [&mut self.before_start, &mut self.after_end] {
            blocks.sort_by_key(|block| block.from);
            while blocks.len() > MOST_BLOCKS {
                let oldest = blocks.remove(0);
                blocks[0] = blocks[0].hull(oldest);
            }
        }
        self
    }
}

/// The newest message that was seen. Another message at its offset shows that the log is another.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Landmark {
    pub(super) offset: u64,
    pub(super) hash: u32,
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
    pub(super) fn of(offset: u64, time: i64) -> Self {
        Self {
            from: offset,
            to: offset + 1,
            earliest: time,
            latest: time,
        }
    }

    pub(super) fn holds(&self, offset: u64, time: i64) -> bool {
        (self.from..self.to).contains(&offset) && (self.earliest..=self.latest).contains(&time)
    }

    pub(super) fn hull(self, other: Self) -> Self {
        Self {
            from: self.from.min(other.from),
            to: self.to.max(other.to),
            earliest: self.earliest.min(other.earliest),
            latest: self.latest.max(other.latest),
        }
    }

    pub(super) fn unless_empty(self) -> Option<Self> {
        (self.from < self.to && self.earliest <= self.latest).then_some(self)
    }
}
