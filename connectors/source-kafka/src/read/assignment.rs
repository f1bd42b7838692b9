//! Starts and stops a consumer's fetching of partitions, and sorts the errors that it reports meanwhile.

use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use tidemark_protocol::{Error, Failure, Result};

use crate::cluster::{Client, Cluster};
use crate::failure::classify;

/// Every fetch names all assigned partitions, so many at once are slow.
pub(super) const MOST_ASSIGNED: usize = 100;
pub(super) const POLL: Duration = Duration::from_millis(100);
/// After this much silence, a leader may have been replaced.
pub(super) const LEADER_DOUBT: Duration = Duration::from_secs(2);

/// An error of a fetch that need not fail the stream.
pub(super) enum Setback {
    /// The client tries again by itself.
    Transient,
    /// An offset or the topic has gone.
    LogChanged,
}

/// Starts to fetch each partition at its offset.
pub(super) fn assign(consumer: &Client, topic: &str, starts: impl Iterator<Item = (i32, u64)>) -> Result<()> {
    let mut assignment = TopicPartitionList::new();
    for (id, start) in starts {
        let start = Offset::Offset(start as i64);
        assignment
            .add_partition_offset(topic, id, start)
            .map_err(|error| classify(&error))?;
    }
    consumer
        .incremental_assign(&assignment)
        .map_err(|error| classify(&error))
}

/// Stops fetching one partition, whose producers could otherwise starve the rest.
pub(super) fn release(consumer: &Client, topic: &str, id: i32) -> Result<()> {
    let mut released = TopicPartitionList::new();
    released.add_partition(topic, id);
    consumer
        .incremental_unassign(&released)
        .map_err(|error| classify(&error))
}

/// Stops all fetching, and forgets its errors.
pub(super) fn release_all(consumer: &Client) -> Result<()> {
    consumer.unassign().map_err(|error| classify(&error))?;
    consumer.context().take();
    Ok(())
}

pub(super) fn setback(consumer: &Client, error: &KafkaError) -> Result<Setback> {
    match error.rdkafka_error_code() {
        // The group is never used.
        Some(Code::GroupAuthorizationFailed) => Ok(Setback::Transient),
        Some(
            Code::AutoOffsetReset
            | Code::OffsetOutOfRange
            | Code::UnknownTopicOrPartition
            | Code::UnknownPartition
            | Code::UnknownTopic,
        ) => Ok(Setback::LogChanged),
        _ if classify(error).failure() == Failure::Transient => Ok(Setback::Transient),
        _ => Err(consumer.context().take().unwrap_or_else(|| classify(error))),
    }
}

/// The error for a partition that has not moved for `request_timeout_ms`.
pub(super) fn silence(cluster: &Cluster, consumer: &Client, id: i32) -> Error {
    let error = consumer.context().take().unwrap_or_else(|| {
        Error::transient(
            "Check that the brokers are up, and run again. If they are only slow, raise `request_timeout_ms`.",
        )
    });
    let seconds = cluster.patience.as_secs_f32();
    error.context(format!(
        "Partition {id} is not read to its end, but no message came for {seconds} s"
    ))
}
