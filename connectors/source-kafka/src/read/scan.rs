//! Decides which of a partition's messages a run sends. It touches no broker.
//!
//! What is undelivered is a set of blocks: ranges of offsets crossed with ranges of timestamps. A scan walks, in
//! offset order, every block that its window touches. A message leaves that set only by being sent; any other is
//! put in a new block. So no order of timestamps and no change of window can lose one.

use std::ops::Range;

use chrono::{DateTime, Utc};

use super::position::{Block, Landmark, Position};

/// Timestamps are held between these. The first is Kafka's "none"; past the last, a JSON reader may round.
const NO_TIME: i64 = -1;
const LAST_TIME: i64 = (1 << 53) - 1;

/// Reading this many unwanted messages is cheaper than a new fetch.
const SMALL_GAP: u64 = 2000;

/// A window in milliseconds. As a timestamp has no finer part, both ends round up.
pub(super) fn times(start: Option<DateTime<Utc>>, end: Option<DateTime<Utc>>) -> Range<i64> {
    let millis = |time: DateTime<Utc>| {
        (time.timestamp_millis() + i64::from(!time.timestamp_subsec_nanos().is_multiple_of(1_000_000))).max(0)
    };
    start.map_or(NO_TIME, millis)..end.map_or(LAST_TIME + 1, millis)
}

pub(super) fn time(timestamp: Option<i64>) -> i64 {
    timestamp.unwrap_or(NO_TIME).clamp(NO_TIME, LAST_TIME)
}

pub(super) struct Scan {
    window: Range<i64>,
    /// Every wanted message below this has been seen.
    at: u64,
    /// The saved position, less the blocks in `parts`.
    rest: Position,
    parts: Vec<Part>,
    /// Whether there is no position yet, so that nothing which expires was owed.
    is_fresh: bool,
    /// Whether the landmark is yet to be found again.
    seeks_landmark: bool,
}

/// A block that is being walked, and the messages in it that the window leaves out again.
struct Part {
    block: Block,
    origin: Origin,
    early: Option<Block>,
    late: Option<Block>,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Unread,
    BeforeStart,
    AfterEnd,
}

impl Scan {
    /// A scan up to the offset `end`.
    pub(super) fn new(saved: Option<Position>, end: u64, window: Range<i64>) -> Self {
        let (is_fresh, mut rest) = (saved.is_none(), saved.unwrap_or_default());
        let part = |origin| {
            move |block| Part {
                block,
                origin,
                early: None,
                late: None,
            }
        };
        let is_touched = |block: &mut Block| block.earliest < window.end && block.latest >= window.start;
        let unread = Block {
            from: rest.next,
            to: end,
            earliest: NO_TIME,
            latest: LAST_TIME,
        };
        let mut parts = Vec::from_iter(unread.unless_empty().map(part(Origin::Unread)));
        parts.extend(
            rest.before_start
                .extract_if(.., is_touched)
                .map(part(Origin::BeforeStart)),
        );
        parts.extend(
            rest.after_end
                .extract_if(.., is_touched)
                .map(part(Origin::AfterEnd)),
        );
        parts.sort_by_key(|part| part.block.from);
        Self {
            window,
            at: 0,
            seeks_landmark: !parts.is_empty(),
            rest,
            parts,
            is_fresh,
        }
    }

    fn ahead(&self) -> impl Iterator<Item = (Block, Origin)> {
        let ahead = |part: &Part| {
            Block {
                from: part.block.from.max(self.at),
                ..part.block
            }
            .unless_empty()
        };
        self.parts
            .iter()
            .filter_map(move |part| Some((ahead(part)?, part.origin)))
    }

    /// The offsets to fetch next, or `None` at the end.
    pub(super) fn span(&self) -> Option<Range<u64>> {
        let landmark = self.sought().map(|landmark| landmark.offset..landmark.offset + 1);
        let mut spans: Vec<_> = self
            .ahead()
            .map(|(block, _)| block.from..block.to)
            .chain(landmark)
            .collect();
        spans.sort_by_key(|span| span.start);
        spans
            .into_iter()
            .reduce(|span, other| match other.start <= span.end + SMALL_GAP {
                true => span.start..span.end.max(other.end),
                false => span,
            })
    }

    /// The offsets below `oldest` that were still owed.
    pub(super) fn lost_below(&self, oldest: u64) -> Option<Range<u64>> {
        let mut owed = self
            .ahead()
            .filter(|(_, origin)| *origin != Origin::BeforeStart && !self.is_fresh);
        owed.find(|(block, _)| block.from < oldest)
            .map(|(block, _)| block.from..oldest)
    }

    /// Gives up what the broker no longer has.
    pub(super) fn forget_below(&mut self, oldest: u64) {
        self.at = self.at.max(oldest);
        self.rest.before_start.retain(|block| block.to > oldest);
        self.seeks_landmark &= self.rest.last.is_some_and(|landmark| landmark.offset >= oldest);
    }

    /// Passes, unread, the messages below `offset`, all of which are known to lie before the window.
    pub(super) fn skip_to(&mut self, offset: u64) {
        let skipped = self.ahead().filter_map(|(block, _)| {
            Block {
                to: block.to.min(offset),
                latest: block.latest.min(self.window.start - 1),
                ..block
            }
            .unless_empty()
        });
        let skipped: Vec<_> = skipped.collect();
        self.rest.before_start.extend(skipped);
        self.at = self.at.max(offset);
    }

    /// The landmark that must be found again before any message after it is trusted.
    pub(super) fn sought(&self) -> Option<Landmark> {
        self.rest.last.filter(|_| self.seeks_landmark)
    }

    pub(super) fn seek_landmark(&mut self, seeks: bool) {
        self.seeks_landmark = seeks;
    }

    #[inline]
    pub(super) fn wants(&self, offset: u64, time: i64) -> bool {
        offset >= self.at
            && self.window.contains(&time)
            && self.parts.iter().any(|part| part.block.holds(offset, time))
    }

    /// Moves past a message, which must have been sent if it was wanted.
    #[inline]
    pub(super) fn pass(&mut self, landmark: Landmark, time: i64) {
        let offset = landmark.offset;
        if offset >= self.at
            && !self.window.contains(&time)
            && let Some(part) = self.parts.iter_mut().find(|part| part.block.holds(offset, time))
        {
            let (side, block) = (
                if time < self.window.start {
                    &mut part.early
                } else {
                    &mut part.late
                },
                Block::of(offset, time),
            );
            *side = Some(side.map_or(block, |side| side.hull(block)));
        }
        if self.rest.last.is_none_or(|last| last.offset < offset) {
            self.rest.last = Some(landmark);
        }
        self.reach(offset + 1);
    }

    /// Notes that no message is left below `offset`, and says whether that is news.
    #[inline]
    pub(super) fn reach(&mut self, offset: u64) -> bool {
        self.is_fresh = false;
        let before = self.at;
        self.at = self.at.max(offset);
        self.at > before
    }

    /// What to save. A partition that is yet to be started has nothing.
    pub(super) fn position(&self) -> Option<Position> {
        if self.is_fresh && self.span().is_some() {
            return None;
        }
        let mut position = self.rest.clone();
        for part in &self.parts {
            position.before_start.extend(part.early);
            position.after_end.extend(part.late);
            if part.origin == Origin::Unread {
                position.next = self.at.clamp(part.block.from, part.block.to);
            }
        }
        for (block, origin) in self.ahead() {
            match origin {
                Origin::Unread => {}
                Origin::BeforeStart => position.before_start.push(block),
                Origin::AfterEnd => position.after_end.push(block),
            }
        }
        Some(position.bounded())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a scan for at most `budget` messages, and counts what it sends. Says whether it ended.
    fn run(
        log: &[Option<i64>],
        saved: &mut Option<Position>,
        window: Range<i64>,
        mut budget: usize,
        sent: &mut [u32],
    ) -> bool {
        let mut scan = Scan::new(saved.clone(), log.len() as u64, window.clone());
        if let Some(first) = log
            .iter()
            .position(|time| time.is_some_and(|time| time >= window.start))
        {
            scan.skip_to(first as u64);
        }
        'scan: while let Some(span) = scan.span() {
            for (offset, time) in span
                .clone()
                .filter_map(|offset| Some((offset, log[offset as usize]?)))
            {
                let Some(left) = budget.checked_sub(1) else {
                    break 'scan;
                };
                budget = left;
                if scan.sought().is_some_and(|landmark| landmark.offset == offset) {
                    scan.seek_landmark(false);
                }
                if scan.wants(offset, time) {
                    assert!(window.contains(&time));
                    sent[offset as usize] += 1;
                }
                scan.pass(Landmark { offset, hash: 0 }, time);
            }
            scan.reach(span.end);
        }
        *saved = scan.position();
        scan.span().is_none()
    }

    #[test]
    fn no_window_order_or_kill_loses_a_message() {
        for seed in 0..600 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut log, mut sent, mut saved, mut was_merged) =
                (Vec::new(), Vec::new(), None::<Position>, false);
            for _ in 0..random.usize(1..25) {
                log.extend(
                    (0..random.usize(..20)).map(|_| (random.u8(..5) > 0).then(|| random.i64(-1..100))),
                );
                sent.resize(log.len(), 0);
                let start = random.i64(-1..100);
                let window = start..random.i64(start + 1..=100);
                let budget = if random.bool() {
                    usize::MAX
                } else {
                    random.usize(..log.len() + 1)
                };
                let has_ended = run(&log, &mut saved, window.clone(), budget, &mut sent);
                was_merged |= saved
                    .as_ref()
                    .is_some_and(|saved| saved.before_start.len().max(saved.after_end.len()) == 8);
                for (time, count) in log.iter().zip(&sent) {
                    let is_due = has_ended && time.is_some_and(|time| window.contains(&time));
                    assert!(
                        *count >= u32::from(is_due) && (*count <= 1 || was_merged),
                        "seed {seed}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_rolling_window_repeats_nothing_and_keeps_its_state_small() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut log, mut sent, mut saved) = (Vec::new(), Vec::new(), None);
        for now in (100..3000).step_by(10) {
            log.extend((0..20).map(|_| Some(now + random.i64(-90..400))));
            sent.resize(log.len(), 0);
            assert!(run(&log, &mut saved, now - 50..now, usize::MAX, &mut sent));
            assert!(serde_json::to_string(&saved).unwrap().len() < 1100);
        }
        assert_eq!(sent.iter().max(), Some(&1));
    }

    #[test]
    fn only_what_was_owed_can_be_lost() {
        let block = Block {
            from: 2,
            to: 5,
            earliest: 7,
            latest: 7,
        };
        let lost = |saved| Scan::new(saved, 50, 0..10).lost_below(8);
        assert_eq!(lost(None), None);
        assert_eq!(lost(Some(Position::at(3))), Some(3..8));
        assert_eq!(
            lost(Some(Position {
                before_start: vec![block],
                ..Position::at(9)
            })),
            None
        );
        assert_eq!(
            lost(Some(Position {
                after_end: vec![block],
                ..Position::at(9)
            })),
            Some(2..8)
        );
    }
}
