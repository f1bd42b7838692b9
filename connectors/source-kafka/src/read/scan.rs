//! Decides which of a partition's messages a run sends. It makes no requests.
//!
//! The undelivered messages are a set of blocks: ranges of offsets crossed with ranges of timestamps. A scan
//! walks, in offset order, every block that its date window overlaps. A message leaves the set only by being
//! sent, and any other is put in a new block. So no order of timestamps and no change of window can lose one.

use std::ops::Range;

use chrono::{DateTime, Utc};

use super::state::{Block, Fingerprint, PartitionPosition};

/// Kafka's value for a message without a timestamp.
const NO_TIMESTAMP: i64 = -1;
/// A JSON parser may round a larger number in the state.
const MAX_TIMESTAMP: i64 = (1 << 53) - 1;
/// Reading through this many unwanted messages is cheaper than a new fetch.
const MAX_GAP: u64 = 2000;

/// A date window in milliseconds. Message timestamps have no finer part, so both ends round up.
pub(super) fn window_millis(start: Option<DateTime<Utc>>, end: Option<DateTime<Utc>>) -> Range<i64> {
    let round_up = |time: DateTime<Utc>| {
        let has_finer_part = !time.timestamp_subsec_nanos().is_multiple_of(1_000_000);
        (time.timestamp_millis() + i64::from(has_finer_part)).max(0)
    };
    start.map_or(NO_TIMESTAMP, round_up)..end.map_or(MAX_TIMESTAMP + 1, round_up)
}

/// A message's timestamp, within the range that a block can hold.
pub(super) fn clamp_timestamp(millis: Option<i64>) -> i64 {
    millis.unwrap_or(NO_TIMESTAMP).clamp(NO_TIMESTAMP, MAX_TIMESTAMP)
}

pub(super) struct Scan {
    window: Range<i64>,
    /// Every wanted message below this offset has been seen.
    next_offset: u64,
    /// The saved position, without the blocks that are in `open_blocks`.
    base: PartitionPosition,
    open_blocks: Vec<OpenBlock>,
    /// Whether the partition has no position yet. Messages that expired before the first read are no loss.
    is_unstarted: bool,
    /// Whether the message in `base.last` must still be fetched and compared.
    must_verify: bool,
}

/// A block that this scan walks, with the messages in it that the window leaves out again.
struct OpenBlock {
    block: Block,
    origin: Origin,
    before_start: Option<Block>,
    after_end: Option<Block>,
}

/// The part of the saved position that a block comes from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Unread,
    BeforeStart,
    AfterEnd,
}

impl OpenBlock {
    fn new(block: Block, origin: Origin) -> Self {
        Self {
            block,
            origin,
            before_start: None,
            after_end: None,
        }
    }
}

impl Scan {
    /// A scan that stops before the offset `end`.
    pub(super) fn new(saved: Option<PartitionPosition>, end: u64, window: Range<i64>) -> Self {
        let is_unstarted = saved.is_none();
        let mut base = saved.unwrap_or_default();
        let mut open_blocks = Vec::new();
        if base.next < end {
            let unread = Block {
                from: base.next,
                to: end,
                earliest: NO_TIMESTAMP,
                latest: MAX_TIMESTAMP,
            };
            open_blocks.push(OpenBlock::new(unread, Origin::Unread));
        }
        let overlaps_window = |block: &mut Block| block.earliest < window.end && block.latest >= window.start;
        for block in base.before_start.extract_if(.., overlaps_window) {
            open_blocks.push(OpenBlock::new(block, Origin::BeforeStart));
        }
        for block in base.after_end.extract_if(.., overlaps_window) {
            open_blocks.push(OpenBlock::new(block, Origin::AfterEnd));
        }
        open_blocks.sort_by_key(|open| open.block.from);
        Self {
            window,
            next_offset: 0,
            must_verify: !open_blocks.is_empty(),
            base,
            open_blocks,
            is_unstarted,
        }
    }

    /// The parts of the open blocks that the scan has not reached.
    fn remaining(&self) -> impl Iterator<Item = (Block, Origin)> {
        self.open_blocks
            .iter()
            .map(|open| {
                let from = open.block.from.max(self.next_offset);
                (Block { from, ..open.block }, open.origin)
            })
            .filter(|(block, _)| !block.is_empty())
    }

    /// The offsets to fetch next, or `None` if the scan is finished.
    pub(super) fn next_range(&self) -> Option<Range<u64>> {
        let mut ranges: Vec<_> = self.remaining().map(|(block, _)| block.from..block.to).collect();
        if let Some(fingerprint) = self.unverified_fingerprint() {
            ranges.push(fingerprint.offset..fingerprint.offset + 1);
        }
        ranges.sort_by_key(|range| range.start);
        let mut joined = ranges.first()?.clone();
        for range in ranges {
            if range.start <= joined.end + MAX_GAP {
                joined.end = joined.end.max(range.end);
            }
        }
        Some(joined)
    }

    /// The offsets that are lost if the partition holds no more messages below `offset`.
    pub(super) fn lost_below(&self, offset: u64) -> Option<Range<u64>> {
        if self.is_unstarted {
            return None;
        }
        for (block, origin) in self.remaining() {
            if origin != Origin::BeforeStart && block.from < offset {
                return Some(block.from..offset);
            }
        }
        None
    }

    /// Gives up the offsets that the broker no longer has.
    pub(super) fn forget_below(&mut self, oldest: u64) {
        self.next_offset = self.next_offset.max(oldest);
        self.base.before_start.retain(|block| block.to > oldest);
        if self.base.last.is_none_or(|last| last.offset < oldest) {
            self.must_verify = false;
        }
    }

    /// Skips the messages below `offset` unread. All of them must be known to lie before the window.
    pub(super) fn skip_to(&mut self, offset: u64) {
        let mut skipped = Vec::new();
        for (mut block, _) in self.remaining() {
            block.to = block.to.min(offset);
            block.latest = block.latest.min(self.window.start - 1);
            if !block.is_empty() {
                skipped.push(block);
            }
        }
        self.base.before_start.extend(skipped);
        self.next_offset = self.next_offset.max(offset);
    }

    /// The fingerprint whose message must be found again before any later message is trusted.
    pub(super) fn unverified_fingerprint(&self) -> Option<Fingerprint> {
        if self.must_verify { self.base.last } else { None }
    }

    pub(super) fn require_verification(&mut self) {
        self.must_verify = true;
    }

    pub(super) fn end_verification(&mut self) {
        self.must_verify = false;
    }

    #[inline]
    pub(super) fn wants(&self, offset: u64, timestamp: i64) -> bool {
        offset >= self.next_offset
            && self.window.contains(&timestamp)
            && self
                .open_blocks
                .iter()
                .any(|open| open.block.contains(offset, timestamp))
    }

    /// Moves past a message. If the scan [wants](Self::wants) it, it must have been sent.
    #[inline]
    pub(super) fn advance_past(&mut self, fingerprint: Fingerprint, timestamp: i64) {
        let offset = fingerprint.offset;
        if offset >= self.next_offset
            && !self.window.contains(&timestamp)
            && let Some(open) = self
                .open_blocks
                .iter_mut()
                .find(|open| open.block.contains(offset, timestamp))
        {
            let left_out = if timestamp < self.window.start {
                &mut open.before_start
            } else {
                &mut open.after_end
            };
            let message = Block::of_message(offset, timestamp);
            *left_out = Some(left_out.unwrap_or(message).merge(message));
        }
        if self.base.last.is_none_or(|last| last.offset < offset) {
            self.base.last = Some(fingerprint);
        }
        self.advance_to(offset + 1);
    }

    /// Notes that no unseen message is left below `offset`. Returns whether the scan moved.
    #[inline]
    pub(super) fn advance_to(&mut self, offset: u64) -> bool {
        self.is_unstarted = false;
        let has_moved = offset > self.next_offset;
        self.next_offset = self.next_offset.max(offset);
        has_moved
    }

    /// The position to save, or `None` if the first read of the partition has not begun.
    pub(super) fn position(&self) -> Option<PartitionPosition> {
        if self.is_unstarted && self.next_range().is_some() {
            return None;
        }
        let mut position = self.base.clone();
        for open in &self.open_blocks {
            position.before_start.extend(open.before_start);
            position.after_end.extend(open.after_end);
            if open.origin == Origin::Unread {
                position.next = self.next_offset.clamp(open.block.from, open.block.to);
            }
        }
        for (block, origin) in self.remaining() {
            match origin {
                Origin::Unread => {}
                Origin::BeforeStart => position.before_start.push(block),
                Origin::AfterEnd => position.after_end.push(block),
            }
        }
        position.merge_oldest_blocks();
        Some(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One partition, with the position that its runs have saved.
    #[derive(Default)]
    struct Simulation {
        /// The timestamp at each offset. `None` is an offset without a message.
        log: Vec<Option<i64>>,
        /// How often each offset was sent.
        times_sent: Vec<u32>,
        saved: Option<PartitionPosition>,
    }

    impl Simulation {
        /// Runs a scan that is killed after `max_messages`. Returns whether it finished.
        fn run(&mut self, window: Range<i64>, mut max_messages: usize) -> bool {
            self.times_sent.resize(self.log.len(), 0);
            let mut scan = Scan::new(self.saved.clone(), self.log.len() as u64, window.clone());
            if let Some(first) = self.log.iter().position(|time| *time >= Some(window.start)) {
                scan.skip_to(first as u64);
            }
            'scan: while let Some(range) = scan.next_range() {
                for offset in range.clone() {
                    let Some(time) = self.log[offset as usize] else {
                        continue;
                    };
                    if max_messages == 0 {
                        break 'scan;
                    }
                    max_messages -= 1;
                    let fingerprint = Fingerprint { offset, hash: 0 };
                    if scan.unverified_fingerprint() == Some(fingerprint) {
                        scan.end_verification();
                    }
                    if scan.wants(offset, time) {
                        assert!(window.contains(&time));
                        self.times_sent[offset as usize] += 1;
                    }
                    scan.advance_past(fingerprint, time);
                }
                scan.advance_to(range.end);
            }
            self.saved = scan.position();
            scan.next_range().is_none()
        }
    }

    #[test]
    fn no_window_order_or_kill_loses_a_message() {
        for seed in 0..600 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut partition = Simulation::default();
            let mut may_have_merged = false;
            for _ in 0..random.usize(1..25) {
                for _ in 0..random.usize(..20) {
                    partition
                        .log
                        .push((random.u8(..5) > 0).then(|| random.i64(-1..100)));
                }
                let start = random.i64(-1..100);
                let window = start..random.i64(start + 1..=100);
                let max_messages = if random.bool() {
                    usize::MAX
                } else {
                    random.usize(..=partition.log.len())
                };
                let has_finished = partition.run(window.clone(), max_messages);
                if let Some(saved) = &partition.saved {
                    may_have_merged |= saved.before_start.len().max(saved.after_end.len()) == 8;
                }
                for (time, &count) in partition.log.iter().zip(&partition.times_sent) {
                    let is_due = has_finished && time.is_some_and(|time| window.contains(&time));
                    assert!(count >= 1 || !is_due, "seed {seed} loses a message");
                    assert!(count <= 1 || may_have_merged, "seed {seed} repeats a message");
                }
            }
        }
    }

    #[test]
    fn a_rolling_window_repeats_nothing_and_keeps_its_state_small() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut partition = Simulation::default();
        for now in (100..3000).step_by(10) {
            partition
                .log
                .extend((0..20).map(|_| Some(now + random.i64(-90..400))));
            assert!(partition.run(now - 50..now, usize::MAX));
            assert!(serde_json::to_string(&partition.saved).unwrap().len() < 1100);
        }
        assert_eq!(partition.times_sent.iter().max(), Some(&1));
    }

    #[test]
    fn only_unread_and_held_back_messages_count_as_lost() {
        let blocks = vec![Block {
            from: 2,
            to: 5,
            earliest: 7,
            latest: 7,
        }];
        let before_start = PartitionPosition {
            before_start: blocks.clone(),
            ..PartitionPosition::at(9)
        };
        let after_end = PartitionPosition {
            after_end: blocks,
            ..PartitionPosition::at(9)
        };
        let lost = |saved| Scan::new(saved, 50, 0..10).lost_below(8);
        assert_eq!(lost(None), None);
        assert_eq!(lost(Some(PartitionPosition::at(3))), Some(3..8));
        assert_eq!(lost(Some(before_start)), None);
        assert_eq!(lost(Some(after_end)), Some(2..8));
    }

    #[test]
    fn a_resumed_scan_starts_at_the_last_message_unless_it_has_expired() {
        let saved = PartitionPosition {
            last: Some(Fingerprint { offset: 8, hash: 0 }),
            ..PartitionPosition::at(10)
        };
        let mut scan = Scan::new(Some(saved), 20, 0..100);
        assert_eq!(scan.next_range(), Some(8..20));
        assert!(!scan.wants(8, 50) && scan.wants(10, 50));
        scan.forget_below(9);
        assert_eq!(scan.next_range(), Some(10..20));
    }

    #[test]
    fn a_first_scan_saves_nothing_until_it_has_begun() {
        let mut scan = Scan::new(None, 20, 0..100);
        scan.forget_below(5);
        assert!(scan.position().is_none());
        scan.advance_past(Fingerprint { offset: 5, hash: 0 }, 50);
        assert_eq!(scan.position().unwrap().next, 6);
    }

    #[test]
    fn a_window_rounds_up_and_only_an_open_start_includes_messages_without_a_timestamp() {
        let micros = DateTime::from_timestamp_micros;
        assert_eq!(window_millis(micros(1000), micros(2001)), 1..3);
        assert!(!window_millis(micros(-5000), None).contains(&clamp_timestamp(None)));
        for timestamp in [None, Some(i64::MIN), Some(i64::MAX)] {
            assert!(window_millis(None, None).contains(&clamp_timestamp(timestamp)));
        }
    }
}
