//! Verifies the end offsets that ListOffsets gives.
//!
//! A read stops at those offsets, so one that is too low would lose messages with no error. Each is therefore
//! tested by a fetch. If the fetch finds a message at or past the end, the broker is asked again. A message
//! that was produced in between lies below the second answer, which is then used with no further test, so
//! producers cannot keep the run going. A second answer that still excludes the message is wrong.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};
use tidemark_protocol::{Error, Result};

use super::assignment::{self, LEADER_REFRESH_INTERVAL, MAX_ASSIGNED, POLL_TIMEOUT, Recoverable};
use super::state::Fingerprint;
use crate::client::Client;
use crate::cluster::{self, Cluster, Offsets};
use crate::native::high_watermark;

/// A new leader may take this long to learn how much is committed.
pub(super) const NEW_LEADER_DELAY: Duration = Duration::from_secs(1);

/// Tests the end offsets, and returns those at which the read can stop.
pub(super) fn verify(cluster: &Cluster, topic: &str, mut ends: Offsets) -> Result<Offsets> {
    let mut past_end = Offsets::new();
    for chunk in Vec::from_iter(ends.clone()).chunks(MAX_ASSIGNED) {
        let chunk = chunk.iter().copied().collect();
        assignment::assign(&cluster.consumer, topic, &chunk)?;
        let found = poll_past_ends(cluster, topic, &chunk);
        assignment::unassign_all(&cluster.consumer)?;
        past_end.extend(found?);
    }

    let grown: Vec<_> = past_end.keys().copied().collect();
    ends.extend(cluster.offsets(topic, &grown, Offset::End)?);
    if first_excluded(&past_end, &ends).is_some() {
        std::thread::sleep(NEW_LEADER_DELAY);
        ends.extend(cluster.offsets(topic, &grown, Offset::End)?);
    }
    if let Some((partition, offset)) = first_excluded(&past_end, &ends) {
        return Err(Error::transient(format!(
            "The broker says that partition {partition} ends before offset {offset}, yet it serves a message \
             at that offset, so a read would miss messages. Run again. If this repeats, the broker answers \
             ListOffsets wrongly: upgrade it."
        )));
    }
    Ok(ends)
}

/// The first of these messages that does not lie below its partition's end.
fn first_excluded(messages: &Offsets, ends: &Offsets) -> Option<(i32, u64)> {
    for (&partition, &offset) in messages {
        if ends.get(&partition).is_none_or(|&end| end <= offset) {
            return Some((partition, offset));
        }
    }
    None
}

/// Polls partitions that are assigned at their ends. Returns the offset of the first message of each
/// partition that has one.
fn poll_past_ends(cluster: &Cluster, topic: &str, ends: &Offsets) -> Result<Offsets> {
    let consumer = &cluster.consumer;
    let mut unanswered: BTreeSet<_> = ends.keys().copied().collect();
    let mut found = Offsets::new();
    let mut answered_at = Instant::now();
    let mut refreshed_at = Instant::now();
    while let Some(&first_unanswered) = unanswered.first() {
        let count_before = unanswered.len();
        match consumer.poll(POLL_TIMEOUT) {
            Some(Ok(message)) => {
                let partition = message.partition();
                found.entry(partition).or_insert(message.offset() as u64);
                if unanswered.remove(&partition) {
                    assignment::unassign(consumer, topic, partition)?;
                }
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => {
                unanswered.remove(&partition);
            }
            Some(Err(error)) => match assignment::classify_poll_error(&error, consumer.context())? {
                // The read itself gets the same error, and finds its cause.
                Recoverable::LogChanged => break,
                Recoverable::Transient => {}
            },
            // librdkafka reports the end of a partition only if the broker gives exactly that offset as the
            // last stable one.
            None => unanswered
                .retain(|partition| high_watermark(consumer, topic, *partition) != Some(ends[partition])),
        }
        if unanswered.len() < count_before {
            answered_at = Instant::now();
        }
        if answered_at.elapsed() > cluster.timeout {
            return Err(assignment::timeout_error(cluster, consumer, first_unanswered));
        }
        if answered_at.max(refreshed_at).elapsed() > LEADER_REFRESH_INTERVAL {
            cluster::refresh_leaders(consumer, topic);
            refreshed_at = Instant::now();
        }
    }
    Ok(found)
}

/// Tests, in one assignment, that no partition has a message past its end and that `partition` still holds
/// the message with this fingerprint. A run with nothing new needs no more than that.
///
/// Testing the ends alone is slower: a broker holds a fetch that finds no message, and later requests wait
/// behind it. `false` proves nothing, so the caller must then make both tests in full.
pub(super) fn verify_with_fingerprint(
    cluster: &Cluster,
    topic: &str,
    ends: &Offsets,
    partition: i32,
    fingerprint: Fingerprint,
) -> Result<bool> {
    let mut starts = ends.clone();
    starts.insert(partition, fingerprint.offset);
    assignment::assign(&cluster.consumer, topic, &starts)?;
    let is_verified = poll_for_fingerprint(&cluster.consumer, topic, ends, partition, fingerprint);
    assignment::unassign_all(&cluster.consumer)?;
    is_verified
}

fn poll_for_fingerprint(
    consumer: &Client,
    topic: &str,
    ends: &Offsets,
    partition: i32,
    fingerprint: Fingerprint,
) -> Result<bool> {
    let deadline = Instant::now() + LEADER_REFRESH_INTERVAL;
    let mut unanswered: BTreeSet<_> = ends.keys().copied().collect();
    let mut has_matched = false;
    while !unanswered.is_empty() {
        if Instant::now() > deadline {
            return Ok(false);
        }
        match consumer.poll(POLL_TIMEOUT) {
            Some(Ok(message)) => {
                if message.partition() != partition || Fingerprint::of(&message) != fingerprint {
                    return Ok(false);
                }
                has_matched = true;
                // The message came with the high watermark. Waiting for the partition's EOF would take
                // another fetch, which the broker would hold.
                if high_watermark(consumer, topic, partition) == Some(ends[&partition]) {
                    unanswered.remove(&partition);
                }
            }
            Some(Err(KafkaError::PartitionEOF(ended))) => {
                unanswered.remove(&ended);
            }
            Some(Err(error)) => match assignment::classify_poll_error(&error, consumer.context())? {
                Recoverable::LogChanged => return Ok(false),
                Recoverable::Transient => {}
            },
            // The broker has replied without all that is needed, as it does from tiered storage.
            None if high_watermark(consumer, topic, partition).is_some() => return Ok(false),
            None => {}
        }
    }
    Ok(has_matched)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_offset_must_lie_past_the_message_that_was_found() {
        let messages = Offsets::from([(0, 10), (1, 20)]);
        assert_eq!(first_excluded(&messages, &[(0, 11), (1, 25)].into()), None);
        assert_eq!(
            first_excluded(&messages, &[(0, 11), (1, 20)].into()),
            Some((1, 20))
        );
        assert_eq!(first_excluded(&messages, &[(1, 25)].into()), Some((0, 10)));
    }
}
