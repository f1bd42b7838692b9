//! Fetches one span of offsets from each of some partitions.
//!
//! A span ends when its last offset has been passed, never on a quiet spell. Transaction markers, aborted messages
//! and compaction leave offsets that no message carries, so the client's own position counts too.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use tidemark_protocol::Result;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::assignment::{self, LEADER_DOUBT, POLL, Setback};
use super::fetcher::{FetchWait, Fetcher};
use super::position::Landmark;
use super::topic::{Reader, Stop};
use super::{keyed, scan};
use crate::cluster::{self, Client};
use crate::failure::classify;

pub(super) enum Ending {
    Complete,
    /// A log ended before its span did. Its leader may be lagging, or its last messages were compacted away.
    Short,
    /// An offset or the topic has gone.
    Interrupted,
    /// The leader answers but sends no messages, so this longer wait is worth trying.
    Stalled(FetchWait),
    /// No message is where a landmark was.
    LandmarkMissing(String),
    /// These offsets of a partition are empty, and may have held a tombstone.
    TombstonesInDoubt(i32, Range<u64>),
}

/// The spans that are not yet finished.
type Spans = BTreeMap<i32, Range<u64>>;

impl Reader<'_> {
    pub(super) fn fetch(&mut self, partitions: &[i32]) -> Result<Ending, Stop> {
        let consumer = Fetcher::new(&self.session.cluster, self.fetch_wait)?;
        let spans: Spans = partitions
            .iter()
            .filter_map(|id| Some((*id, self.scans.get(id)?.span()?)))
            .collect();
        assignment::assign(
            &consumer,
            self.topic,
            spans.iter().map(|(id, span)| (*id, span.start)),
        )?;
        let ending = self.drain(&consumer, spans);
        assignment::release_all(&consumer)?;
        ending
    }

    fn drain(&mut self, consumer: &Client, mut spans: Spans) -> Result<Ending, Stop> {
        let (cluster, mut ending) = (&self.session.cluster, Ending::Complete);
        let (assigned_at, mut refreshed_at) = (Instant::now(), Instant::now());
        while !spans.is_empty() {
            let early_ending = match consumer.poll(POLL) {
                Some(Ok(message)) => self.take(consumer, &message, &mut spans)?,
                Some(Err(KafkaError::PartitionEOF(id))) => {
                    let Some(span) = spans.get(&id).cloned() else {
                        continue;
                    };
                    let position = positions(consumer)?.remove(&id).unwrap_or(span.start);
                    // Offsets are given up as empty only when two fetches found them so, and the leader said
                    // between the two that its log reaches past them.
                    let is_confirmed = self.dry_at.insert(id, position) == Some(position);
                    let reached = if is_confirmed { span.end } else { position };
                    let early_ending = self.advance(id, reached, &spans);
                    self.release(consumer, id, &mut spans)?;
                    if reached < span.end {
                        ending = Ending::Short;
                    }
                    early_ending
                }
                Some(Err(error)) => match assignment::setback(consumer, &error)? {
                    Setback::Transient => None,
                    Setback::LogChanged => Some(Ending::Interrupted),
                },
                None => self.catch_up(consumer, &mut spans)?,
            };
            let now = Instant::now();
            let idle_since = *self.idle_since.get_or_insert(now);
            if now - idle_since > cluster.patience {
                let id = spans.keys().next().copied().unwrap_or_default();
                return Err(assignment::silence(cluster, consumer, id).into());
            }
            if early_ending.is_none() && now - idle_since.max(refreshed_at) > LEADER_DOUBT {
                // A leader that is down, or busy sending a large reply, would gain nothing from a longer wait.
                if let Some(longer) = self.fetch_wait.after_stall(now - idle_since.max(assigned_at))
                    && spans
                        .keys()
                        .next()
                        .is_some_and(|id| cluster.leader_answers(self.topic, *id))
                {
                    return Ok(Ending::Stalled(longer));
                }
                cluster::refresh_leaders(consumer, self.topic);
                refreshed_at = Instant::now();
            }
            if self.outbox.is_checkpoint_due(now) {
                self.checkpoint()?;
                // Time spent waiting for stdout is not the broker's.
                self.idle_since = self.idle_since.map(|since| since + now.elapsed());
            }
            if let Some(ending) = early_ending {
                return Ok(ending);
            }
        }
        Ok(ending)
    }

    #[inline]
    fn take(
        &mut self,
        consumer: &Client,
        message: &BorrowedMessage<'_>,
        spans: &mut Spans,
    ) -> Result<Option<Ending>, Stop> {
        let (id, offset) = (message.partition(), message.offset() as u64);
        let Some(end) = spans.get(&id).map(|span| span.end) else {
            return Ok(None);
        };
        if let Some(ending) = self.advance(id, offset, spans) {
            return Ok(Some(ending));
        }
        if let Some(scan) = self.scans.get_mut(&id).filter(|_| offset < end) {
            let (time, landmark) = (scan::time(message.timestamp().to_millis()), landmark(message));
            if let Some(sought) = scan.sought().filter(|sought| sought.offset == offset) {
                if sought.hash != landmark.hash {
                    return Err(Stop::Recreated(format!(
                        "partition {id} has another message at offset {offset}"
                    )));
                }
                scan.seek_landmark(false);
            }
            if scan.wants(offset, time) {
                if let (Some(keys), Some(key)) = (&mut self.keys, message.key())
                    && let Some(other) = keys.conflict(key, id)
                {
                    self.saved.has_moved_keys = true;
                    let evidence =
                        format!("the key at offset {offset} of partition {id} is also in partition {other}");
                    return Err(keyed::keys_moved(&evidence).into());
                }
                self.outbox.push(message)?;
            }
            if let Some(tombstones) = &mut self.tombstones {
                tombstones.note_message(id, time);
            }
            scan.pass(landmark, time);
            self.idle_since = None;
        }
        if offset + 1 >= end {
            self.release(consumer, id, spans)?;
        }
        Ok(None)
    }

    /// Notes that a partition has no more messages below `offset`.
    #[inline]
    fn advance(&mut self, id: i32, offset: u64, spans: &Spans) -> Option<Ending> {
        let (offset, scan) = (offset.min(spans.get(&id)?.end), self.scans.get_mut(&id)?);
        if let Some(missed) = scan.sought().filter(|sought| sought.offset < offset) {
            if !self.may_lack_landmarks {
                return Some(Ending::LandmarkMissing(format!(
                    "partition {id} has lost its message at offset {}",
                    missed.offset
                )));
            }
            scan.seek_landmark(false);
        }
        if self
            .tombstones
            .as_ref()
            .is_some_and(|tombstones| tombstones.suspects(id))
            && let Some(empty) = scan.lost_below(offset)
        {
            return Some(Ending::TombstonesInDoubt(id, empty));
        }
        if scan.reach(offset) {
            self.idle_since = None;
        }
        None
    }

    /// Follows the client past offsets that it has dropped without a message.
    fn catch_up(&mut self, consumer: &Client, spans: &mut Spans) -> Result<Option<Ending>> {
        for (id, position) in positions(consumer)? {
            if let Some(ending) = self.advance(id, position, spans) {
                return Ok(Some(ending));
            }
            if spans.get(&id).is_some_and(|span| position >= span.end) {
                self.release(consumer, id, spans)?;
            }
        }
        Ok(None)
    }

    fn release(&self, consumer: &Client, id: i32, spans: &mut Spans) -> Result<()> {
        spans.remove(&id);
        assignment::release(consumer, self.topic, id)
    }
}

fn positions(consumer: &Client) -> Result<BTreeMap<i32, u64>> {
    let positions = consumer.position().map_err(|error| classify(&error))?;
    let known = positions
        .elements()
        .into_iter()
        .filter_map(|entry| match entry.offset() {
            Offset::Offset(offset) => Some((entry.partition(), offset as u64)),
            _ => None,
        });
    Ok(known.collect())
}

#[inline]
fn landmark(message: &BorrowedMessage<'_>) -> Landmark {
    let time = message.timestamp().to_millis().unwrap_or_default() as u64;
    let hash = [message.key(), message.payload()]
        .into_iter()
        .flatten()
        .fold(time, |seed, bytes| xxh3_64_with_seed(bytes, seed));
    Landmark {
        offset: message.offset() as u64,
        hash: hash as u32,
    }
}
