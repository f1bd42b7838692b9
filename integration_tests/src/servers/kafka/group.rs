use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};

use super::{Broker, PartitionOffset, Topic};
use crate::harness::wait::WAIT_LIMIT;
use crate::{unique_name, wait_until};

pub struct Group {
    broker: Broker,
    id: String,
}

/// A live member of a group. Commits nothing, and leaves the group when dropped.
#[must_use]
pub struct Member {
    _consumer: BaseConsumer,
}

impl Group {
    pub(super) fn new(broker: &Broker) -> Self {
        Self {
            broker: broker.clone(),
            id: unique_name("group"),
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Commits each position as the next offset to read. The group must have no live member.
    pub fn commit(&self, topic: &Topic, positions: &[PartitionOffset]) {
        let offsets = topic.list(
            positions
                .iter()
                .map(|&(partition, offset)| (partition, Offset::Offset(offset))),
        );
        let consumer = self.consumer();
        wait_until("the offsets are committed", || {
            consumer.commit(&offsets, CommitMode::Sync).is_ok()
        });
    }

    /// What the group has committed in a topic.
    pub fn committed(&self, topic: &Topic) -> Vec<PartitionOffset> {
        let partitions = topic.list((0..topic.end_offsets().len() as i32).map(|id| (id, Offset::Invalid)));
        let offsets = self
            .consumer()
            .committed_offsets(partitions, WAIT_LIMIT)
            .expect("the group's offsets");
        let offsets = offsets.elements();
        let positions = offsets
            .iter()
            .filter_map(|entry| Some((entry.partition(), entry.offset().to_raw()?)));
        positions.filter(|&(_, offset)| offset >= 0).collect()
    }

    /// Waits until the member has partitions of the topic. The group must have no other member,
    /// since one that is not polled holds up the rebalance.
    pub fn join(&self, topic: &Topic) -> Member {
        let consumer = self.consumer();
        consumer.subscribe(&[topic.name()]).expect("subscribe");
        wait_until("the member has partitions", || {
            let _ = consumer.poll(Duration::from_millis(20));
            consumer
                .assignment()
                .is_ok_and(|partitions| partitions.count() > 0)
        });
        Member { _consumer: consumer }
    }

    /// Makes the broker forget the group, which must have no live member.
    pub fn delete(&self) {
        let results = self
            .broker
            .administer(async |admin, options| admin.delete_groups(&[&self.id], options).await);
        results
            .expect("delete a group")
            .remove(0)
            .expect("delete a group");
    }

    fn consumer(&self) -> BaseConsumer {
        let mut config = self.broker.client_config();
        config
            .set("group.id", &self.id)
            .set("enable.auto.commit", "false");
        config.create().expect("a consumer")
    }
}
