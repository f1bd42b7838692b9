//! Finds the offset at which the read of each partition ends.
//!
//! A read stops at the answer to ListOffsets, so an answer that is too low would lose messages in silence. Each
//! answer is therefore tested by a fetch at that offset. If the fetch finds a message, the broker is asked again. A
//! message that was produced meanwhile is covered by the second answer, which then stands and is not tested again, so
//! producers cannot keep the run going. A second answer that still lies below the message is wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};
use tidemark_protocol::{Error, Result};

use super::assignment::{self, LEADER_DOUBT, MOST_ASSIGNED, POLL, Setback};
use crate::cluster::{self, Cluster};
use crate::native;

/// A new leader may take a moment to learn how much is committed.
pub(super) const SETTLING: Duration = Duration::from_secs(1);

/// An offset for each partition.
type Offsets = BTreeMap<i32, u64>;

pub(super) fn find(cluster: &Cluster, topic: &str, partitions: &[i32]) -> Result<Offsets> {
    let mut ends = cluster.offsets(topic, partitions, Offset::End)?;
    let mut later_messages = Offsets::new();
    for group in Vec::from_iter(ends.clone()).chunks(MOST_ASSIGNED) {
        assignment::assign(&cluster.consumer, topic, group.iter().copied())?;
        let found = first_messages(cluster, topic, group.iter().copied().collect());
        assignment::release_all(&cluster.consumer)?;
        later_messages.extend(found?);
    }

    let moved = Vec::from_iter(later_messages.keys().copied());
    let uncovered = |ends: &Offsets| {
        later_messages
            .iter()
            .find(|(id, offset)| ends.get(id) <= Some(offset))
    };
    ends.extend(cluster.offsets(topic, &moved, Offset::End)?);
    if uncovered(&ends).is_some() {
        std::thread::sleep(SETTLING);
        ends.extend(cluster.offsets(topic, &moved, Offset::End)?);
    }
    if let Some((id, offset)) = uncovered(&ends) {
        return Err(Error::transient(format!(
            "The broker says that partition {id} ends before offset {offset}, yet it serves a message at that offset, \
             so a read would miss messages. Run again. If this repeats, the broker answers ListOffsets wrongly: \
             upgrade it."
        )));
    }
    Ok(ends)
}

/// The offset of the first message of each assigned partition that has one at or after its supposed end.
fn first_messages(cluster: &Cluster, topic: &str, ends: Offsets) -> Result<Offsets> {
    let consumer = &cluster.consumer;
    let mut unanswered: BTreeSet<_> = ends.keys().copied().collect();
    let mut found = Offsets::new();
    let (mut answered_at, mut refreshed_at) = (Instant::now(), Instant::now());
    while let Some(&waiting) = unanswered.first() {
        let answered = match consumer.poll(POLL) {
            Some(Ok(message)) => {
                found
                    .entry(message.partition())
                    .or_insert(message.offset() as u64);
                vec![message.partition()]
            }
            Some(Err(KafkaError::PartitionEOF(id))) => vec![id],
            Some(Err(error)) => match assignment::setback(consumer, &error)? {
                // The read meets the same, and finds out why.
                Setback::LogChanged => break,
                Setback::Transient => Vec::new(),
            },
            // The client reports a partition's end only if the broker gives exactly that as its last stable offset.
            None => {
                let is_at_end = |id: &i32| {
                    native::high_watermark(consumer.client(), topic, *id).is_some_and(|high| high == ends[id])
                };
                unanswered.iter().copied().filter(is_at_end).collect()
            }
        };
        for id in answered {
            if unanswered.remove(&id) {
                if found.contains_key(&id) {
                    assignment::release(consumer, topic, id)?;
                }
                answered_at = Instant::now();
            }
        }
        if answered_at.elapsed() > cluster.patience {
            return Err(assignment::silence(cluster, consumer, waiting));
        }
        if answered_at.max(refreshed_at).elapsed() > LEADER_DOUBT {
            cluster::refresh_leaders(consumer, topic);
            refreshed_at = Instant::now();
        }
    }
    Ok(found)
}
