//! Fetches one range of offsets from each of some partitions.
//!
//! A range is finished when its last offset has been passed, never because no message came for a while.
//! Transaction markers, aborted messages and compaction leave offsets without a message, so the consumer's
//! own position counts as progress too.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use tidemark_protocol::Result;

use super::assignment::{self, LEADER_REFRESH_INTERVAL, POLL_TIMEOUT, Recoverable};
use super::fetch_wait::{FetchConsumer, FetchWait};
use super::state::Fingerprint;
use super::topic::{ReadError, TopicReader};
use super::{keyed, scan};
use crate::client::Client;
use crate::cluster::{self, Offsets};

pub(super) enum FetchOutcome {
    Complete,
    /// A log ended before its range did. Its leader may lag, or compaction removed its last messages.
    EndedEarly,
    /// An offset or the topic no longer exists.
    LogChanged,
    /// The leader answers but sends no messages, so this longer wait is worth trying.
    Stalled(FetchWait),
    /// The rest is quicker to read in larger fetches.
    Resized,
    /// There is no message at a saved fingerprint's offset. The text says where.
    FingerprintMissing(String),
    /// These offsets of this partition are empty, and may have held a tombstone.
    PossibleTombstones(i32, Range<u64>),
}

/// The unfinished range of each assigned partition.
type Ranges = BTreeMap<i32, Range<u64>>;

// A method that returns `Option<FetchOutcome>` gives `Some` to stop the fetch before its ranges are finished.
impl TopicReader<'_> {
    pub(super) fn fetch(&mut self, partitions: &[i32]) -> Result<FetchOutcome, ReadError> {
        let consumer = FetchConsumer::new(&self.session.cluster, self.fetch_wait, self.fetch_size.bytes)?;
        let mut ranges = Ranges::new();
        let mut starts = Offsets::new();
        for &partition in partitions {
            if let Some(range) = self.scan(partition).next_range() {
                starts.insert(partition, range.start);
                ranges.insert(partition, range);
            }
        }
        assignment::assign(&consumer, self.topic, &starts)?;
        let outcome = self.poll_ranges(&consumer, ranges);
        assignment::unassign_all(&consumer)?;
        outcome
    }

    fn poll_ranges(&mut self, consumer: &Client, mut ranges: Ranges) -> Result<FetchOutcome, ReadError> {
        let cluster = &self.session.cluster;
        let assigned_at = Instant::now();
        let mut refreshed_at = assigned_at;
        let mut outcome = FetchOutcome::Complete;
        while !ranges.is_empty() {
            let stop = match consumer.poll(POLL_TIMEOUT) {
                Some(Ok(message)) => self.handle_message(consumer, &message, &mut ranges)?,
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    let Some(range) = ranges.get(&partition).cloned() else {
                        continue;
                    };
                    let reached = self.offset_reached_at_eof(consumer, partition, &range)?;
                    if reached < range.end {
                        outcome = FetchOutcome::EndedEarly;
                    }
                    self.finish_range(consumer, partition, &mut ranges)?;
                    self.advance(partition, reached.min(range.end))
                }
                Some(Err(error)) => match assignment::classify_poll_error(&error, consumer.context())? {
                    Recoverable::Transient => None,
                    Recoverable::LogChanged => Some(FetchOutcome::LogChanged),
                },
                None => self.follow_consumer(consumer, &mut ranges)?,
            };

            let now = Instant::now();
            let idle_since = *self.idle_since.get_or_insert(now);
            if now - idle_since > cluster.timeout {
                let partition = ranges.keys().next().copied().unwrap_or_default();
                return Err(assignment::timeout_error(cluster, consumer, partition).into());
            }
            if stop.is_none() && now - idle_since.max(refreshed_at) > LEADER_REFRESH_INTERVAL {
                // A leader that is down, or busy sending a large reply, gains nothing from a longer wait.
                if let Some(longer_wait) = self.fetch_wait.after_stall(now - idle_since.max(assigned_at))
                    && let Some(&partition) = ranges.keys().next()
                    && cluster.leader_answers(self.topic, partition)
                {
                    return Ok(FetchOutcome::Stalled(longer_wait));
                }
                cluster::refresh_leaders(consumer, self.topic);
                refreshed_at = Instant::now();
            }
            if self.sender.is_checkpoint_due(now) {
                self.checkpoint()?;
                // Time spent waiting for stdout does not count against the broker.
                self.idle_since = Some(idle_since + now.elapsed());
            }
            if let Some(outcome) = stop {
                return Ok(outcome);
            }
        }
        Ok(outcome)
    }

    /// Offsets between the end of the log and the end of the range count as empty only when two fetches have
    /// ended at the same offset. Between the two, the leader confirms that its log covers the range.
    fn offset_reached_at_eof(
        &mut self,
        consumer: &Client,
        partition: i32,
        range: &Range<u64>,
    ) -> Result<u64> {
        let positions = assignment::positions(consumer)?;
        let position = positions.get(&partition).copied().unwrap_or(range.start);
        let previous = self.eof_offsets.insert(partition, position);
        Ok(if previous == Some(position) {
            range.end
        } else {
            position
        })
    }

    #[inline]
    fn handle_message(
        &mut self,
        consumer: &Client,
        message: &BorrowedMessage<'_>,
        ranges: &mut Ranges,
    ) -> Result<Option<FetchOutcome>, ReadError> {
        let partition = message.partition();
        let offset = message.offset() as u64;
        let Some(&Range { end, .. }) = ranges.get(&partition) else {
            return Ok(None);
        };
        if let Some(stop) = self.advance(partition, offset.min(end)) {
            return Ok(Some(stop));
        }
        if offset < end {
            self.scan_message(message)?;
        }
        if offset + 1 >= end {
            self.finish_range(consumer, partition, ranges)?;
        }
        let is_resized = !ranges.is_empty() && self.fetch_size.observe(message);
        Ok(is_resized.then_some(FetchOutcome::Resized))
    }

    /// Sends a message if its partition's scan wants it, and only then moves the scan past it.
    #[inline]
    fn scan_message(&mut self, message: &BorrowedMessage<'_>) -> Result<(), ReadError> {
        let partition = message.partition();
        let Some(scan) = self.scans.get_mut(&partition) else {
            return Ok(());
        };
        let fingerprint = Fingerprint::of(message);
        let offset = fingerprint.offset;
        let timestamp = scan::clamp_timestamp(message.timestamp().to_millis());
        if let Some(expected) = scan.unverified_fingerprint()
            && expected.offset == offset
        {
            if expected != fingerprint {
                let evidence = format!("partition {partition} has another message at offset {offset}");
                return Err(ReadError::Recreated(evidence));
            }
            scan.end_verification();
        }
        if scan.wants(offset, timestamp) {
            if let Some(keys) = &mut self.keys
                && let Some(key) = message.key()
                && let Some(other) = keys.find_other_partition(key, partition)
            {
                self.saved.has_moved_keys = true;
                let evidence = format!(
                    "the key at offset {offset} of partition {partition} is also in partition {other}"
                );
                return Err(keyed::moved_keys_error(&evidence).into());
            }
            self.sender.push(message)?;
        }
        if let Some(tombstones) = &mut self.tombstones {
            tombstones.note_message(partition, timestamp);
        }
        scan.advance_past(fingerprint, timestamp);
        self.idle_since = None;
        Ok(())
    }

    /// Moves a scan over the empty offsets below `offset`, unless one of them should have held a message.
    #[inline]
    fn advance(&mut self, partition: i32, offset: u64) -> Option<FetchOutcome> {
        let scan = self.scans.get_mut(&partition)?;
        if let Some(expected) = scan.unverified_fingerprint()
            && expected.offset < offset
        {
            if !self.may_be_compacted {
                return Some(FetchOutcome::FingerprintMissing(format!(
                    "partition {partition} has lost its message at offset {}",
                    expected.offset
                )));
            }
            scan.end_verification();
        }
        if let Some(tombstones) = &self.tombstones
            && tombstones.may_have_expired(partition)
            && let Some(empty) = scan.lost_below(offset)
        {
            return Some(FetchOutcome::PossibleTombstones(partition, empty));
        }
        if scan.advance_to(offset) {
            self.idle_since = None;
        }
        None
    }

    /// Moves the scans past the offsets that the consumer has passed without delivering a message.
    fn follow_consumer(&mut self, consumer: &Client, ranges: &mut Ranges) -> Result<Option<FetchOutcome>> {
        for (partition, position) in assignment::positions(consumer)? {
            let Some(&Range { end, .. }) = ranges.get(&partition) else {
                continue;
            };
            if let Some(stop) = self.advance(partition, position.min(end)) {
                return Ok(Some(stop));
            }
            if position >= end {
                self.finish_range(consumer, partition, ranges)?;
            }
        }
        Ok(None)
    }

    fn finish_range(&self, consumer: &Client, partition: i32, ranges: &mut Ranges) -> Result<()> {
        ranges.remove(&partition);
        assignment::unassign(consumer, self.topic, partition)
    }
}
