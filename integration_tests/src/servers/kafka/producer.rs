//! Producers that wait for acknowledgements, with and without transactions.

use std::collections::BTreeSet;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientContext, Message as _};

use super::{Broker, Event, Topic};
use crate::harness::wait::WAIT_LIMIT;
use crate::{unique_name, wait_until};

/// A partition, and an offset in it.
pub type PartitionOffset = (i32, i64);

/// How many messages may await their acknowledgement. Well within librdkafka's queue.
const MAX_IN_FLIGHT: usize = 20_000;

type Delivery = (usize, KafkaResult<PartitionOffset>);

struct Reporter(Sender<Delivery>);

impl ClientContext for Reporter {}

impl ProducerContext for Reporter {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        let result = result
            .as_ref()
            .map(|message| (message.partition(), message.offset()));
        let _ = self.0.send((index, result.map_err(|(error, _)| error.clone())));
    }
}

/// Writes in order, and waits out a restart of the broker.
pub(super) struct Producer {
    client: BaseProducer<Reporter>,
    deliveries: Receiver<Delivery>,
}

impl Producer {
    pub(super) fn new(broker: &Broker, settings: &[(&str, &str)]) -> Self {
        let mut config = broker.client_config();
        config
            .set("max.in.flight", "1")
            .set("message.max.bytes", "100000000");
        config.set("message.timeout.ms", WAIT_LIMIT.as_millis().to_string());
        // A broker that is starting denies knowing any topic, which would fail the messages in flight.
        config.set("topic.metadata.propagation.max.ms", "2000000");
        for (name, value) in settings {
            config.set(*name, *value);
        }
        let (sender, deliveries) = channel();
        Self {
            client: config.create_with_context(Reporter(sender)).expect("a producer"),
            deliveries,
        }
    }

    pub(super) fn transactional(broker: &Broker) -> Self {
        let id = unique_name("transactions");
        let producer = Self::new(
            broker,
            &[("transactional.id", &id), ("transaction.timeout.ms", "600000")],
        );
        producer
            .client
            .init_transactions(WAIT_LIMIT)
            .expect("set up transactions");
        producer
    }

    pub(super) fn begin(&self) {
        self.client.begin_transaction().expect("begin a transaction");
    }

    /// Returns once the broker has decided. The broker writes the markers a moment later.
    pub(super) fn end(&self, commits: bool) {
        let ended = if commits {
            self.client.commit_transaction(WAIT_LIMIT)
        } else {
            self.client.abort_transaction(WAIT_LIMIT)
        };
        ended.expect("end a transaction");
    }

    /// Returns each message's position, once all are acknowledged.
    pub(super) fn send(
        &self,
        topic: &str,
        events: impl IntoIterator<Item: Into<Event>>,
    ) -> Vec<PartitionOffset> {
        let mut positions = Vec::new();
        let mut acknowledged = 0;
        let mut await_deliveries = |positions: &mut Vec<PartitionOffset>, max_pending: usize| {
            while positions.len() - acknowledged > max_pending {
                self.client.poll(Duration::from_millis(2));
                for (index, result) in self.deliveries.try_iter() {
                    positions[index] = result.expect("deliver a message");
                    acknowledged += 1;
                }
            }
        };
        for event in events {
            let event: Event = event.into();
            let queued = self.client.send(event.record(topic, positions.len()));
            queued.map_err(|(error, _)| error).expect("queue a message");
            positions.push(PartitionOffset::default());
            await_deliveries(&mut positions, MAX_IN_FLIGHT);
        }
        await_deliveries(&mut positions, 0);
        positions
    }
}

/// An open transaction on one topic. If dropped, it stays open for ten minutes.
pub struct Transaction {
    topic: Topic,
    producer: Producer,
    partitions: BTreeSet<i32>,
}

impl Transaction {
    pub(super) fn begin(topic: &Topic) -> Self {
        let producer = Producer::transactional(topic.broker());
        producer.begin();
        Self {
            topic: topic.clone(),
            producer,
            partitions: BTreeSet::new(),
        }
    }

    /// The messages are in the log when this returns.
    pub fn produce(&mut self, events: impl IntoIterator<Item: Into<Event>>) -> Vec<PartitionOffset> {
        let positions = self.producer.send(self.topic.name(), events);
        self.partitions
            .extend(positions.iter().map(|(partition, _)| partition));
        positions
    }

    /// Waits for the markers, which take one offset in each partition written to.
    pub fn commit(self) {
        self.end(true);
    }

    /// Waits for the markers, as [`commit`](Self::commit) does.
    pub fn abort(self) {
        self.end(false);
    }

    fn end(self, commits: bool) {
        let before = self.topic.end_offsets();
        self.producer.end(commits);
        wait_until("the transaction's markers are written", || {
            let after = self.topic.end_offsets();
            self.partitions
                .iter()
                .all(|&partition| after[partition as usize] > before[partition as usize])
        });
    }
}
