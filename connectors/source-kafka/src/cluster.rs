//! Asks the brokers about topics, offsets and consumer groups. Calls block, and retry transient errors.

use std::collections::{BTreeMap, HashMap};
use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminOptions, ConfigResource, OwnedResourceSpecifier, ResourceSpecifier};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::groups::GroupList;
use rdkafka::metadata::{Metadata, MetadataTopic};
use rdkafka::{Offset, TopicPartitionList};
use tidemark_protocol::{Error, Failure, Result};

use crate::client::{Admin, Client, Clients};
use crate::config::Config;
use crate::failure::classify;
use crate::native::{self, CommittedOffset};
use crate::outage::{self, Outage};
use crate::read::FIRST_FETCH_BYTES;

/// How long a broker may hold a fetch that finds no message. Every topic's read includes such fetches.
const FETCH_WAIT: Duration = Duration::from_millis(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The timeout of a metadata request that the run can do without.
const OPTIONAL_METADATA_TIMEOUT: Duration = Duration::from_secs(1);
/// A broker that has just started lists no topics for up to this long.
const BROKER_STARTUP_TIME: Duration = Duration::from_secs(10);
const MAX_TOPICS_PER_REQUEST: usize = 500;

/// An offset for each partition id.
pub(crate) type Offsets = BTreeMap<i32, u64>;

/// The clients are never dropped: closing one waits for the brokers, and there is nothing to tell them.
pub(crate) struct Cluster {
    pub(crate) consumer: ManuallyDrop<Arc<Client>>,
    pub(crate) id: String,
    /// How long a broker may be down or silent.
    pub(crate) timeout: Duration,
    admin: OnceLock<ManuallyDrop<Arc<Admin>>>,
    clients: Clients,
    group: String,
    outage: Outage,
}

impl Cluster {
    pub(crate) fn connect(config: &Config) -> Result<Self> {
        let clients = Clients::new(config)?;
        let group = config.group_id.as_deref().unwrap_or("tidemark").to_owned();
        let mut cluster = Self {
            consumer: ManuallyDrop::new(clients.consumer(&group, FETCH_WAIT, FIRST_FETCH_BYTES)?),
            id: String::new(),
            timeout: Duration::from_millis(config.request_timeout_ms.into()),
            admin: OnceLock::new(),
            clients,
            group,
            outage: Outage::default(),
        };
        cluster.id = cluster.retry(|_| {
            let id = cluster.consumer.client().fetch_cluster_id(RETRY_PAUSE);
            id.ok_or(KafkaError::MetadataFetch(Code::OperationTimedOut))
        })?;
        Ok(cluster)
    }

    /// Creates another consumer, with its own `fetch.max.bytes`, and perhaps its own `fetch.wait.max.ms`.
    pub(crate) fn other_consumer(
        &self,
        fetch_wait: Option<Duration>,
        fetch_bytes: usize,
    ) -> Result<Arc<Client>> {
        self.clients
            .consumer(&self.group, fetch_wait.unwrap_or(FETCH_WAIT), fetch_bytes)
    }

    /// Whether a partition's leader answers a request promptly.
    pub(crate) fn leader_answers(&self, topic: &str, partition: i32) -> bool {
        outage::probe_leader(&self.consumer, topic, partition).is_ok()
    }

    /// After a stream's transient error, notes the brokers that later streams must not wait for again.
    pub(crate) fn note_failure(&self, topic: Option<&str>, error: &Error) {
        if error.failure() == Failure::Transient {
            self.outage.diagnose(&self.consumer, topic, error);
        }
    }

    /// Repeats a request while brokers restart and leaders move. `request` is given the time that is left.
    ///
    /// No partition may be assigned, since this polls the consumer and discards its messages.
    fn retry<T>(&self, request: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        self.outage.require_cluster()?;
        let deadline = Instant::now() + self.timeout;
        let mut connection_error = None;
        loop {
            let time_left = deadline.saturating_duration_since(Instant::now());
            let error = match request(time_left.max(RETRY_PAUSE)) {
                Ok(reply) => return Ok(reply),
                Err(error) => classify(&error),
            };
            if error.failure() != Failure::Transient {
                return Err(error);
            }
            // Polling delivers librdkafka's connection errors, which say why the request failed.
            let resume_at = Instant::now() + RETRY_PAUSE;
            while Instant::now() < resume_at {
                self.consumer.poll(RETRY_PAUSE / 4);
            }
            connection_error = self.consumer.context().take().or(connection_error);
            let error = connection_error.clone().unwrap_or(error);
            if error.failure() != Failure::Transient || Instant::now() >= deadline {
                return Err(error);
            }
        }
    }

    /// Lists every topic that the user may see.
    pub(crate) fn metadata(&self) -> Result<Metadata> {
        let deadline = Instant::now() + BROKER_STARTUP_TIME.min(self.timeout);
        loop {
            let metadata = self.retry(|timeout| {
                let metadata = self.consumer.fetch_metadata(None, timeout)?;
                for topic in metadata.topics() {
                    // A topic that is deleted while the broker makes its list is listed as unknown.
                    check_topic(topic).map_err(unknown_as_transient)?;
                }
                Ok(metadata)
            })?;
            if !metadata.topics().is_empty() || Instant::now() >= deadline {
                return Ok(metadata);
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    /// How many partitions a topic has, or `None` if the broker that was asked knows no such topic.
    pub(crate) fn find_topic(&self, name: &str) -> Result<Option<i32>> {
        self.retry(|timeout| {
            let metadata = self.consumer.fetch_metadata(Some(name), timeout)?;
            let Some(topic) = metadata.topics().first() else {
                return Err(KafkaError::MetadataFetch(Code::BrokerNotAvailable));
            };
            match check_topic(topic) {
                Ok(()) => count_partitions(topic).map(Some),
                Err(KafkaError::MetadataFetch(Code::UnknownTopicOrPartition)) => Ok(None),
                Err(error) => Err(error),
            }
        })
    }

    pub(crate) fn partition_count(&self, name: &str) -> Result<i32> {
        if let Some(count) = self.find_topic(name)? {
            return Ok(count);
        }
        // The broker may be starting. The full list tells that from a topic that does not exist.
        let metadata = self.metadata()?;
        if metadata.topics().is_empty() {
            return Err(Error::transient(format!(
                "The topic {name} does not exist, nor any other. If the brokers are starting, run again. \
                 Otherwise check `bootstrap_servers`."
            )));
        }
        let Some(topic) = metadata.topics().iter().find(|topic| topic.name() == name) else {
            return Err(Error::config(format!(
                "The topic {name} does not exist. Create it, or take it out of the config and the catalog."
            )));
        };
        count_partitions(topic).map_err(|error| classify(&error))
    }

    /// Looks up one offset in each partition, with ListOffsets. `target` is one of:
    ///
    /// - `Beginning`: the oldest offset that is retained.
    /// - `End`: the offset after the committed messages.
    /// - `Offset(timestamp)`: the first message at or after the timestamp. A partition with none is left out.
    pub(crate) fn offsets(&self, topic: &str, partitions: &[i32], target: Offset) -> Result<Offsets> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        self.outage.require_leaders(&self.consumer, topic, partitions)?;
        let offsets = self.retry(|timeout| {
            let mut request = TopicPartitionList::with_capacity(partitions.len());
            for &partition in partitions {
                request.add_partition_offset(topic, partition, target)?;
            }
            let reply = self.consumer.offsets_for_times(request, timeout);
            parse_offsets(&reply.map_err(unknown_as_transient)?, target)
        });
        offsets.map_err(|error| self.missing_leader_error(topic, partitions).unwrap_or(error))
    }

    /// A more exact error than a timeout, if one of the partitions has no leader.
    fn missing_leader_error(&self, topic: &str, partitions: &[i32]) -> Option<Error> {
        let metadata = self
            .consumer
            .fetch_metadata(Some(topic), OPTIONAL_METADATA_TIMEOUT)
            .ok()?;
        let listed = metadata.topics().first()?.partitions();
        let leaderless = listed
            .iter()
            .find(|partition| partition.leader() < 0 && partitions.contains(&partition.id()))?;
        Some(Error::transient(format!(
            "Partition {} has no leader. Start one of the brokers that hold it, {:?}, and run again.",
            leaderless.id(),
            leaderless.replicas()
        )))
    }

    /// The config of each topic, by name. A topic that the user may not describe is left out with a warning.
    pub(crate) fn topic_configs(&self, topics: &[&str]) -> Result<HashMap<String, ConfigResource>> {
        let mut configs = HashMap::new();
        for chunk in topics.chunks(MAX_TOPICS_PER_REQUEST) {
            let admin = self.admin()?;
            for config in self.retry(|timeout| Self::describe_configs(admin, chunk, timeout))? {
                // A refusal for one topic comes back as a config with no entries.
                if let OwnedResourceSpecifier::Topic(topic) = &config.specifier
                    && !config.entries.is_empty()
                {
                    configs.insert(topic.clone(), config);
                }
            }
        }
        if let Some(example) = topics.iter().find(|topic| !configs.contains_key(**topic)) {
            let which = match topics.len() - configs.len() {
                1 => format!("the topic {example}"),
                count => format!("{count} topics, such as {example},"),
            };
            log::warn!(
                "The settings of {which} cannot be read, so retention and compaction are unknown. Allow the \
                 user to DescribeConfigs. If the brokers lack that request, set `record_key` to key_id for \
                 compacted topics."
            );
        }
        Ok(configs)
    }

    fn describe_configs(
        admin: &Admin,
        topics: &[&str],
        timeout: Duration,
    ) -> KafkaResult<Vec<ConfigResource>> {
        let resources: Vec<_> = topics
            .iter()
            .map(|topic| ResourceSpecifier::Topic(topic))
            .collect();
        let options = AdminOptions::new().request_timeout(Some(timeout));
        let reply = admin.describe_configs(&resources, &options);
        match tokio::runtime::Handle::current().block_on(reply) {
            Ok(configs) => Ok(configs.into_iter().flatten().collect()),
            Err(KafkaError::AdminOp(
                Code::UnsupportedFeature | Code::UnsupportedVersion | Code::ClusterAuthorizationFailed,
            )) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    fn admin(&self) -> Result<&Admin> {
        if let Some(admin) = self.admin.get() {
            return Ok(admin);
        }
        let admin = ManuallyDrop::new(self.clients.admin()?);
        Ok(self.admin.get_or_init(|| admin))
    }

    pub(crate) fn groups(&self) -> Result<GroupList> {
        self.retry(|timeout| self.consumer.fetch_group_list(None, timeout))
    }

    pub(crate) fn group_offsets(&self, group: &str) -> Result<Vec<CommittedOffset>> {
        self.retry(|timeout| native::group_offsets(&self.consumer, group, timeout))
            .map_err(|error| error.context(format!("Consumer group {group}")))
    }
}

/// Makes a consumer look up a topic's leaders again. librdkafka never does while a leader is merely silent.
pub(crate) fn refresh_leaders(consumer: &Client, topic: &str) {
    let _ = consumer.fetch_metadata(Some(topic), OPTIONAL_METADATA_TIMEOUT);
}

fn parse_offsets(reply: &TopicPartitionList, target: Offset) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for entry in reply.elements() {
        entry.error().map_err(unknown_as_transient)?;
        match (entry.offset(), target) {
            // librdkafka leaves the timestamp in place for a partition that the broker's reply lacks.
            (Offset::Offset(offset), Offset::Offset(timestamp)) if offset == timestamp => {}
            (Offset::Offset(offset), _) => {
                offsets.insert(entry.partition(), offset as u64);
            }
            // No message is as late as the timestamp.
            (_, Offset::Offset(_)) => {}
            _ => return Err(KafkaError::MetadataFetch(Code::OffsetNotAvailable)),
        }
    }
    Ok(offsets)
}

/// Partitions are numbered from 0, so a list that is empty or has a gap lacks some of them.
fn count_partitions(topic: &MetadataTopic) -> KafkaResult<i32> {
    let count = topic.partitions().len() as i32;
    if topic.partitions().iter().map(|partition| partition.id()).max() != Some(count - 1) {
        return Err(KafkaError::MetadataFetch(Code::Partial));
    }
    Ok(count)
}

fn check_topic(topic: &MetadataTopic) -> KafkaResult<()> {
    match topic.error() {
        Some(code) => Err(KafkaError::MetadataFetch(code.into())),
        None => Ok(()),
    }
}

/// Makes "unknown topic or partition" an error to retry. A broker says it while it takes over a partition.
fn unknown_as_transient(error: KafkaError) -> KafkaError {
    match error.rdkafka_error_code() {
        Some(Code::UnknownTopicOrPartition) => KafkaError::MetadataFetch(Code::LeaderNotAvailable),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(offsets: &[Offset], target: Offset) -> KafkaResult<Offsets> {
        let mut reply = TopicPartitionList::new();
        for (partition, offset) in (0..).zip(offsets) {
            reply.add_partition_offset("orders", partition, *offset).unwrap();
        }
        parse_offsets(&reply, target)
    }

    #[test]
    fn a_partition_with_no_message_after_a_timestamp_is_left_out() {
        let timestamp = Offset::Offset(1_700_000_000_000);
        let offsets = parse(&[Offset::End, Offset::Offset(7), timestamp], timestamp);
        assert_eq!(offsets, Ok(Offsets::from([(1, 7)])));
    }

    #[test]
    fn a_reply_that_lacks_an_end_offset_is_retried() {
        let error = parse(&[Offset::Offset(7), Offset::End], Offset::End).unwrap_err();
        assert_eq!(classify(&error).failure(), Failure::Transient);
    }
}
