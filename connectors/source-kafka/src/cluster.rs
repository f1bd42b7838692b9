//! The connection to the brokers, and what they tell of topics, offsets and groups. Every call blocks.

use std::collections::{BTreeMap, HashMap};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, OwnedResourceSpecifier, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::groups::GroupList;
use rdkafka::metadata::{Metadata, MetadataTopic};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tidemark_protocol::{Error, Failure, Result};

use crate::config::Config;
use crate::failure::{self, Complaints};
use crate::native::{self, Committed};
use crate::outage::{self, Outage};

const CONSUMER: [(&str, &str); 11] = [
    // The client insists on a group's name, but never joins it or commits to it.
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("enable.partition.eof", "true"),
    ("allow.auto.create.topics", "false"),
    // These bound memory. A broker still sends a single batch that is larger.
    ("fetch.max.bytes", "2097152"),
    ("queued.max.messages.kbytes", "8192"),
    ("queued.min.messages", "20000"),
    ("receive.message.max.bytes", "1000000000"),
    // The default suits a consumer that never ends: it idles for a second.
    ("fetch.queue.backoff.ms", "1"),
];

/// How long a broker may hold a fetch that finds no message. Every topic's read includes such fetches.
const FETCH_WAIT: Duration = Duration::from_millis(2);

const PAUSE: Duration = Duration::from_millis(100);
/// A broker that has just started lists no topics, for up to this long.
const STARTING: Duration = Duration::from_secs(10);

pub(crate) type Client = BaseConsumer<Complaints>;

/// Neither client is ever dropped: that would wait for the brokers, and there is nothing to tell them.
pub(crate) struct Cluster {
    pub(crate) consumer: ManuallyDrop<Client>,
    pub(crate) id: String,
    /// How long a broker may be down or silent.
    pub(crate) patience: Duration,
    admin: OnceLock<ManuallyDrop<AdminClient<DefaultClientContext>>>,
    properties: ClientConfig,
    group: String,
    outage: Outage,
}

impl Cluster {
    pub(crate) fn connect(config: &Config) -> Result<Self> {
        let servers = config
            .bootstrap_servers
            .replace(',', " ")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(",");
        if servers.is_empty() {
            return Err(Error::config(
                "`bootstrap_servers` names no broker. Write it like kafka-1:9092,kafka-2:9092.",
            ));
        }
        // Without this, OpenSSL frees its state when the process exits, under the client's running threads.
        openssl_sys::init();
        let mut properties = ClientConfig::new();
        properties
            .set("bootstrap.servers", servers)
            .set("client.id", config.client_id.as_deref().unwrap_or("tidemark"))
            .set("enable.metrics.push", "false")
            // Connecting on demand, the client idles for a second in about half of all runs.
            .set("enable.sparse.connections", "false")
            .set("socket.keepalive.enable", "true")
            // The client would otherwise drop a slow fetch after a minute, however long the config says to wait.
            .set(
                "socket.timeout.ms",
                config.request_timeout_ms.clamp(60_000, 300_000).to_string(),
            )
            .set("reconnect.backoff.ms", "20")
            .set("reconnect.backoff.max.ms", "1000");
        config.protocol.apply(&mut properties)?;
        let group = config.group_id.as_deref().unwrap_or("tidemark").to_owned();
        let mut cluster = Self {
            consumer: ManuallyDrop::new(consumer(&properties, &group, FETCH_WAIT)?),
            id: String::new(),
            patience: Duration::from_millis(config.request_timeout_ms.into()),
            admin: OnceLock::new(),
            properties,
            group,
            outage: Outage::default(),
        };
        let unanswered = || KafkaError::MetadataFetch(Code::OperationTimedOut);
        cluster.id = cluster.persist(|_| {
            cluster
                .consumer
                .client()
                .fetch_cluster_id(PAUSE)
                .ok_or_else(unanswered)
        })?;
        Ok(cluster)
    }

    /// A further consumer, whose fetches a broker may hold for so long.
    pub(crate) fn consumer_with_wait(&self, fetch_wait: Duration) -> Result<Client> {
        consumer(&self.properties, &self.group, fetch_wait)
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

    /// Repeats a request, which is given the time that is left, while brokers restart and leaders move.
    /// No partition may be assigned, as the messages would be thrown away.
    fn persist<T>(&self, request: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        self.outage.require_cluster()?;
        let (deadline, mut cause) = (Instant::now() + self.patience, None);
        loop {
            let error = match request(deadline.saturating_duration_since(Instant::now()).max(PAUSE)) {
                Ok(answer) => return Ok(answer),
                Err(error) => failure::classify(&error),
            };
            if error.failure() != Failure::Transient {
                return Err(error);
            }
            let pause = Instant::now() + PAUSE;
            while Instant::now() < pause {
                self.consumer.poll(PAUSE / 4);
            }
            cause = self.consumer.context().take().or(cause);
            if Instant::now() >= deadline
                || cause
                    .as_ref()
                    .is_some_and(|cause| cause.failure() != Failure::Transient)
            {
                return Err(cause.unwrap_or(error));
            }
        }
    }

    /// Every topic that the user may see.
    pub(crate) fn metadata(&self) -> Result<Metadata> {
        let deadline = Instant::now() + STARTING.min(self.patience);
        loop {
            let metadata = self.persist(|timeout| {
                let metadata = self.consumer.fetch_metadata(None, timeout)?;
                // A topic that is deleted while the broker makes its list is named in it as unknown.
                metadata
                    .topics()
                    .iter()
                    .try_for_each(topic_error)
                    .map_err(leaderless)
                    .map(|()| metadata)
            })?;
            if !metadata.topics().is_empty() || Instant::now() >= deadline {
                return Ok(metadata);
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// How many partitions a topic has, or `None` if the broker that was asked knows no such topic.
    pub(crate) fn find_topic(&self, topic: &str) -> Result<Option<i32>> {
        self.persist(|timeout| {
            let metadata = self.consumer.fetch_metadata(Some(topic), timeout)?;
            let found = metadata
                .topics()
                .first()
                .ok_or(KafkaError::MetadataFetch(Code::BrokerNotAvailable))?;
            match topic_error(found) {
                Err(KafkaError::MetadataFetch(Code::UnknownTopicOrPartition)) => Ok(None),
                outcome => outcome.and_then(|()| count_partitions(found)).map(Some),
            }
        })
    }

    pub(crate) fn partition_count(&self, topic: &str) -> Result<i32> {
        if let Some(count) = self.find_topic(topic)? {
            return Ok(count);
        }
        let metadata = self.metadata()?;
        if metadata.topics().is_empty() {
            return Err(Error::transient(format!(
                "The topic {topic} does not exist, nor any other. If the brokers are starting, run again. Otherwise \
                 check `bootstrap_servers`."
            )));
        }
        let found = metadata.topics().iter().find(|found| found.name() == topic);
        let found = found.ok_or_else(|| {
            Error::config(format!(
                "The topic {topic} does not exist. Create it, or take it out of the config and the catalog."
            ))
        })?;
        count_partitions(found).map_err(|error| failure::classify(&error))
    }

    /// Looks up one point in each partition: `Beginning`, `End`, or as `Offset` the first message at or after a
    /// timestamp. The end is that of the committed messages. A partition without such a message is left out.
    pub(crate) fn offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        point: Offset,
    ) -> Result<BTreeMap<i32, u64>> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        self.outage.require_leaders(&self.consumer, topic, partitions)?;
        let offsets = self.persist(|timeout| {
            let mut asked = TopicPartitionList::with_capacity(partitions.len());
            partitions
                .iter()
                .try_for_each(|id| asked.add_partition_offset(topic, *id, point))?;
            let mut offsets = BTreeMap::new();
            for entry in self
                .consumer
                .offsets_for_times(asked, timeout)
                .map_err(leaderless)?
                .elements()
            {
                entry.error().map_err(leaderless)?;
                match (entry.offset(), point) {
                    // The client leaves the timestamp in place for a partition that the reply lacks.
                    (Offset::Offset(offset), Offset::Offset(timestamp)) if offset == timestamp => {}
                    (Offset::Offset(offset), _) => drop(offsets.insert(entry.partition(), offset as u64)),
                    (_, Offset::Offset(_)) => {}
                    _ => return Err(KafkaError::MetadataFetch(Code::OffsetNotAvailable)),
                }
            }
            Ok(offsets)
        });
        offsets.map_err(|error| self.leaderless_partition(topic, partitions).unwrap_or(error))
    }

    fn leaderless_partition(&self, topic: &str, partitions: &[i32]) -> Option<Error> {
        let metadata = self.consumer.fetch_metadata(Some(topic), PAUSE * 10).ok()?;
        let mut found = metadata.topics().first()?.partitions().iter();
        let partition =
            found.find(|partition| partition.leader() < 0 && partitions.contains(&partition.id()))?;
        Some(Error::transient(format!(
            "Partition {} has no leader. Start one of the brokers that hold it, {:?}, and run again.",
            partition.id(),
            partition.replicas()
        )))
    }

    /// The settings of those topics for which the user may see them.
    pub(crate) fn settings(&self, topics: &[&str]) -> Result<HashMap<String, ConfigResource>> {
        let mut settings = HashMap::new();
        for topics in topics.chunks(500) {
            let resources: Vec<_> = topics
                .iter()
                .map(|topic| ResourceSpecifier::Topic(topic))
                .collect();
            let described = self.persist(|timeout| {
                let reply = self
                    .admin()?
                    .describe_configs(&resources, &AdminOptions::new().request_timeout(Some(timeout)));
                match tokio::runtime::Handle::current().block_on(reply) {
                    Err(KafkaError::AdminOp(
                        Code::UnsupportedFeature
                        | Code::UnsupportedVersion
                        | Code::ClusterAuthorizationFailed,
                    )) => Ok(Vec::new()),
                    outcome => outcome,
                }
            })?;
            // A refusal for one topic comes back as a topic without settings.
            for resource in described
                .into_iter()
                .flatten()
                .filter(|resource| !resource.entries.is_empty())
            {
                if let OwnedResourceSpecifier::Topic(topic) = &resource.specifier {
                    settings.insert(topic.clone(), resource);
                }
            }
        }
        if let Some(hidden) = topics.iter().find(|topic| !settings.contains_key(**topic)) {
            log::warn!(
                "The settings of {} topics, such as {hidden}, cannot be read, so their retention and compaction are \
                 unknown. Allow the user to DescribeConfigs them. If the brokers lack that request, set \
                 `record_key` to key_id for compacted topics.",
                topics.len() - settings.len()
            );
        }
        Ok(settings)
    }

    fn admin(&self) -> KafkaResult<&AdminClient<DefaultClientContext>> {
        if let Some(admin) = self.admin.get() {
            return Ok(admin);
        }
        let admin = ManuallyDrop::new(self.properties.create()?);
        Ok(self.admin.get_or_init(|| admin))
    }

    pub(crate) fn groups(&self) -> Result<GroupList> {
        self.persist(|timeout| self.consumer.fetch_group_list(None, timeout))
    }

    pub(crate) fn group_offsets(&self, group: &str) -> Result<Vec<Committed>> {
        let offsets = self.persist(|timeout| native::group_offsets(self.consumer.client(), group, timeout));
        offsets.map_err(|error| error.context(format!("Consumer group {group}")))
    }
}

fn consumer(properties: &ClientConfig, group: &str, fetch_wait: Duration) -> Result<Client> {
    let mut properties = properties.clone();
    properties
        .set("group.id", group)
        .set("fetch.wait.max.ms", fetch_wait.as_millis().to_string());
    properties.extend(CONSUMER.map(|(key, value)| (key.to_owned(), value.to_owned())));
    properties
        .create_with_context(Complaints::default())
        .map_err(|error| failure::classify(&error))
}

/// Asks, without waiting long, who leads a topic's partitions now. The client never asks while a leader is merely
/// silent.
pub(crate) fn refresh_leaders(consumer: &Client, topic: &str) {
    let _ = consumer.fetch_metadata(Some(topic), PAUSE * 10);
}

pub(crate) fn is_compacted(settings: &ConfigResource) -> bool {
    settings
        .get("cleanup.policy")
        .and_then(|policy| policy.value.as_ref())
        .is_some_and(|policy| policy.contains("compact"))
}

/// For how many milliseconds compaction keeps a tombstone, or `None` if the topic is not compacted.
/// Settings that cannot be read are taken to be Kafka's default for a compacted topic.
pub(crate) fn tombstone_retention(settings: Option<&ConfigResource>) -> Option<i64> {
    const ONE_DAY: i64 = 86_400_000;
    let Some(settings) = settings else {
        return Some(ONE_DAY);
    };
    let retention = settings
        .get("delete.retention.ms")
        .and_then(|entry| entry.value.as_ref()?.parse().ok());
    is_compacted(settings).then(|| retention.unwrap_or(ONE_DAY))
}

/// Partitions are numbered from 0, so a list that is empty or has a gap lacks some of them.
fn count_partitions(topic: &MetadataTopic) -> KafkaResult<i32> {
    let count = topic.partitions().len() as i32;
    if topic.partitions().iter().map(|partition| partition.id()).max() != Some(count - 1) {
        return Err(KafkaError::MetadataFetch(Code::Partial));
    }
    Ok(count)
}

fn topic_error(topic: &MetadataTopic) -> KafkaResult<()> {
    topic
        .error()
        .map_or(Ok(()), |code| Err(KafkaError::MetadataFetch(code.into())))
}

/// A broker that is taking over a partition may deny knowing it.
fn leaderless(error: KafkaError) -> KafkaError {
    match error.rdkafka_error_code() {
        Some(Code::UnknownTopicOrPartition) => KafkaError::MetadataFetch(Code::LeaderNotAvailable),
        _ => error,
    }
}
