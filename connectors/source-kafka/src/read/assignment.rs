//! Assigns partitions to a consumer, and classifies the errors that it reports while it fetches them.

use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use tidemark_protocol::{Error, Failure, Result};

use crate::client::Client;
use crate::cluster::{Cluster, Offsets};
use crate::failure::{LastError, classify};

/// Every fetch request lists all assigned partitions, so a large assignment is slow.
pub(super) const MAX_ASSIGNED: usize = 100;
pub(super) const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// After this much silence, a leader may have been replaced.
pub(super) const LEADER_REFRESH_INTERVAL: Duration = Duration::from_secs(2);

/// A fetch's error that need not fail the stream.
#[derive(Debug, PartialEq)]
pub(super) enum Recoverable {
    /// librdkafka retries by itself.
    Transient,
    /// The offset or the topic no longer exists.
    LogChanged,
}

/// Starts to fetch each partition at its offset.
pub(super) fn assign(consumer: &Client, topic: &str, starts: &Offsets) -> Result<()> {
    let mut list = TopicPartitionList::new();
    for (&partition, &start) in starts {
        list.add_partition_offset(topic, partition, Offset::Offset(start as i64))
            .map_err(|error| classify(&error))?;
    }
    consumer
        .incremental_assign(&list)
        .map_err(|error| classify(&error))
}

/// Stops fetching one partition, whose producers could otherwise starve the other partitions.
pub(super) fn unassign(consumer: &Client, topic: &str, partition: i32) -> Result<()> {
    let mut list = TopicPartitionList::new();
    list.add_partition(topic, partition);
    consumer
        .incremental_unassign(&list)
        .map_err(|error| classify(&error))
}

/// Stops all fetching, and forgets the errors that it caused.
pub(super) fn unassign_all(consumer: &Client) -> Result<()> {
    consumer.unassign().map_err(|error| classify(&error))?;
    consumer.context().take();
    Ok(())
}

/// The consumer's next offset in each assigned partition for which it has one.
pub(super) fn positions(consumer: &Client) -> Result<Offsets> {
    let mut positions = Offsets::new();
    for entry in consumer.position().map_err(|error| classify(&error))?.elements() {
        if let Offset::Offset(offset) = entry.offset() {
            positions.insert(entry.partition(), offset as u64);
        }
    }
    Ok(positions)
}

/// Classifies an error that `poll` returned. `Err` fails the stream.
pub(super) fn classify_poll_error(error: &KafkaError, last_error: &LastError) -> Result<Recoverable> {
    match error.rdkafka_error_code() {
        // The group is never joined.
        Some(Code::GroupAuthorizationFailed) => Ok(Recoverable::Transient),
        Some(
            Code::AutoOffsetReset
            | Code::OffsetOutOfRange
            | Code::UnknownTopicOrPartition
            | Code::UnknownPartition
            | Code::UnknownTopic,
        ) => Ok(Recoverable::LogChanged),
        _ if classify(error).failure() == Failure::Transient => Ok(Recoverable::Transient),
        // The background error has librdkafka's full text, and `error` only a code.
        _ => Err(last_error.take().unwrap_or_else(|| classify(error))),
    }
}

/// The error for a partition that has made no progress for `request_timeout_ms`.
pub(super) fn timeout_error(cluster: &Cluster, consumer: &Client, partition: i32) -> Error {
    let error = consumer.context().take().unwrap_or_else(|| {
        Error::transient(
            "Check that the brokers are up, and run again. If they are only slow, raise \
             `request_timeout_ms`.",
        )
    });
    let seconds = cluster.timeout.as_secs_f32();
    error.context(format!(
        "Partition {partition} is not read to its end, but no message came for {seconds} s"
    ))
}

#[cfg(test)]
mod tests {
    use rdkafka::ClientContext;

    use super::*;

    #[test]
    fn a_fetch_survives_moving_leaders_and_changed_logs_but_not_refusals_or_corruption() {
        for (code, expected) in [
            (Code::NotLeaderForPartition, Ok(Recoverable::Transient)),
            (Code::BrokerTransportFailure, Ok(Recoverable::Transient)),
            (Code::GroupAuthorizationFailed, Ok(Recoverable::Transient)),
            (Code::AutoOffsetReset, Ok(Recoverable::LogChanged)),
            (Code::UnknownTopicOrPartition, Ok(Recoverable::LogChanged)),
            (Code::TopicAuthorizationFailed, Err(Failure::Config)),
            (Code::BadCompression, Err(Failure::System)),
        ] {
            let outcome = classify_poll_error(&KafkaError::MessageConsumption(code), &LastError::default());
            assert_eq!(outcome.map_err(|error| error.failure()), expected, "{code}");
        }
    }

    #[test]
    fn a_failed_fetch_is_reported_with_librdkafkas_full_text() {
        let error = KafkaError::MessageConsumption(Code::BadCompression);
        let last_error = LastError::default();
        last_error.error(error.clone(), "Decompression of message at 41 failed");
        let message = classify_poll_error(&error, &last_error).unwrap_err().to_string();
        assert!(message.contains("message at 41"), "{message}");
    }
}
