use std::time::Duration;

use rdkafka::admin::{AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message as _, Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::producer::Producer;
use super::{Broker, Event, PartitionOffset, Transaction};
use crate::harness::wait::WAIT_LIMIT;
use crate::{Connector, Stream, wait_until};

/// A topic. Every change is in effect when its method returns.
#[derive(Clone)]
pub struct Topic {
    broker: Broker,
    name: String,
}

impl Topic {
    /// Settings under which a topic is compacted at once, except for the last batch of each partition.
    pub const COMPACTED: &[(&str, &str)] = &[
        ("cleanup.policy", "compact"),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
    ];

    /// An empty topic on the shared broker.
    pub fn new(partitions: i32) -> Self {
        Self::with_settings(partitions, &[])
    }

    pub fn with_settings(partitions: i32, settings: &[(&str, &str)]) -> Self {
        Broker::shared().topic(partitions, settings)
    }

    pub(super) fn create(broker: &Broker, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let new = NewTopic {
            config: settings.into(),
            ..NewTopic::new(name, partitions, TopicReplication::Fixed(1))
        };
        wait_until("the topic is created", || {
            let results =
                broker.administer(async |admin, options| admin.create_topics([&new], options).await);
            match results.expect("create a topic").remove(0) {
                // A topic of this name is still being deleted.
                Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => false,
                result => result.map(|_| true).expect("create a topic"),
            }
        });
        let topic = Self {
            broker: broker.clone(),
            name: name.into(),
        };
        topic.await_partitions(partitions);
        topic
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// A connector config that subscribes to this topic alone.
    pub fn config(&self) -> Value {
        let mut config = self.broker.config();
        config["subscription"] = json!({"subscription_type": "subscribe", "topic_pattern": self.name});
        config
    }

    pub fn connector(&self) -> Connector {
        Connector::new("source-kafka", self.config())
    }

    /// The topic as an incremental stream, as discovered with the default settings.
    #[track_caller]
    pub fn incremental(&self) -> Stream {
        self.connector().discover().by_own_cursor(&self.name)
    }

    /// Takes [`Event`]s, JSON values or strings, and returns each message's position.
    pub fn produce(&self, events: impl IntoIterator<Item: Into<Event>>) -> Vec<PartitionOffset> {
        self.produce_with(&[], events)
    }

    /// Like [`produce`](Self::produce), with librdkafka settings such as `("compression.type", "zstd")`.
    pub fn produce_with(
        &self,
        settings: &[(&str, &str)],
        events: impl IntoIterator<Item: Into<Event>>,
    ) -> Vec<PartitionOffset> {
        Producer::new(&self.broker, settings).send(&self.name, events)
    }

    pub fn begin(&self) -> Transaction {
        Transaction::begin(self)
    }

    /// Adds partitions until there are `total`.
    pub fn grow_to(&self, total: i32) {
        let new = NewPartitions::new(&self.name, total as usize);
        let results = self
            .broker
            .administer(async |admin, options| admin.create_partitions([&new], options).await);
        results
            .expect("add partitions")
            .remove(0)
            .expect("add partitions");
        self.await_partitions(total);
    }

    /// Replaces all of the topic's own settings.
    pub fn configure(&self, settings: &[(&str, &str)]) {
        let topic = ResourceSpecifier::Topic(&self.name);
        let change = AlterConfig {
            specifier: topic,
            entries: settings.iter().copied().collect(),
        };
        let results = self
            .broker
            .administer(async |admin, options| admin.alter_configs([&change], options).await);
        results
            .expect("configure a topic")
            .remove(0)
            .expect("configure a topic");
    }

    /// Removes the messages before `offset`, as retention would.
    pub fn delete_before(&self, partition: i32, offset: i64) {
        let offsets = self.list([(partition, Offset::Offset(offset))]);
        let results = self
            .broker
            .administer(async |admin, options| admin.delete_records(&offsets, options).await);
        results.expect("delete messages").elements()[0]
            .error()
            .expect("delete messages");
    }

    pub fn delete(&self) {
        let results = self
            .broker
            .administer(async |admin, options| admin.delete_topics(&[&self.name], options).await);
        results
            .expect("delete a topic")
            .remove(0)
            .expect("delete a topic");
        self.await_partitions(0);
    }

    /// Deletes the topic, and creates an empty one of the same name with the default settings.
    pub fn recreate(&self, partitions: i32) {
        self.delete();
        Self::create(&self.broker, &self.name, partitions, &[]);
    }

    /// By partition, the offset that the next message will get.
    pub fn end_offsets(&self) -> Vec<i64> {
        self.ends("read_uncommitted")
    }

    pub fn has_open_transactions(&self) -> bool {
        self.ends("read_committed") != self.end_offsets()
    }

    /// The sorted positions of the committed messages that the topic still holds.
    pub fn retained(&self) -> Vec<PartitionOffset> {
        let consumer = self.consumer("read_committed");
        let mut unfinished = self.partitions(&consumer);
        consumer
            .assign(&self.list((0..unfinished).map(|id| (id, Offset::Beginning))))
            .expect("assign");
        let mut positions = Vec::new();
        while unfinished > 0 {
            match consumer.poll(WAIT_LIMIT).expect("a message or a partition's end") {
                Ok(message) => positions.push((message.partition(), message.offset())),
                Err(KafkaError::PartitionEOF(_)) => unfinished -= 1,
                Err(error) => panic!("{error}"),
            }
        }
        positions.sort_unstable();
        positions
    }

    /// Waits until a [`COMPACTED`](Self::COMPACTED) topic holds no more than `messages`. Only what
    /// precedes the last call of [`produce`](Self::produce) on a partition is compacted.
    pub fn wait_for_compaction(&self, messages: usize) {
        wait_until("the topic is compacted", || self.retained().len() <= messages);
    }

    pub(super) fn list(&self, offsets: impl IntoIterator<Item = (i32, Offset)>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.name, partition, offset)
                .expect("a valid offset");
        }
        list
    }

    fn ends(&self, isolation: &str) -> Vec<i64> {
        let consumer = self.consumer(isolation);
        let mut ends = None;
        wait_until("every partition has a leader", || {
            ends = self.try_ends(&consumer);
            ends.is_some()
        });
        ends.unwrap_or_default()
    }

    fn try_ends(&self, consumer: &BaseConsumer) -> Option<Vec<i64>> {
        let count = self.partitions(consumer);
        if count == 0 {
            return Some(Vec::new());
        }
        let wanted = self.list((0..count).map(|id| (id, Offset::End)));
        let ends = consumer.offsets_for_times(wanted, Duration::from_secs(5)).ok()?;
        let ends = ends.elements();
        ends.iter()
            .map(|end| {
                end.offset()
                    .to_raw()
                    .filter(|&raw| raw >= 0 && end.error().is_ok())
            })
            .collect()
    }

    fn await_partitions(&self, count: i32) {
        wait_until("the topic has the expected partitions", || {
            self.end_offsets().len() == count as usize
        });
    }

    fn partitions(&self, consumer: &BaseConsumer) -> i32 {
        let metadata = consumer
            .fetch_metadata(Some(&self.name), WAIT_LIMIT)
            .expect("the topic's metadata");
        metadata.topics()[0].partitions().len() as i32
    }

    /// The consumer never joins or commits to its group, so the broker does not list the group.
    fn consumer(&self, isolation: &str) -> BaseConsumer {
        let mut config = self.broker.client_config();
        config
            .set("group.id", "unused")
            .set("enable.auto.commit", "false")
            .set("isolation.level", isolation);
        config
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10");
        config.create().expect("a consumer")
    }
}
