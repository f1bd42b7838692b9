//! Remembers which brokers have timed out in this run, so that later topics do not wait for them again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use tidemark_protocol::{Error, Result, lock};

use crate::client::Client;

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// librdkafka picks the broker that it asks for metadata, and may pick a silent one among healthy ones.
const METADATA_PROBES: usize = 3;

#[derive(Default)]
pub(crate) struct Outage {
    /// Set once no broker at all has answered.
    cluster_error: OnceLock<Error>,
    /// The ids of the leaders that did not answer while other brokers did. It may hold -1, for "no leader".
    dead_leaders: Mutex<BTreeSet<i32>>,
}

impl Outage {
    /// Finds out, after a transient error, whether the cluster or some of a topic's leaders are unreachable.
    pub(crate) fn diagnose(&self, client: &Client, topic: Option<&str>, error: &Error) {
        if self.cluster_error.get().is_some() {
            return;
        }
        let Some(leaders) = (0..METADATA_PROBES).find_map(|_| leaders(client, topic).ok()) else {
            self.cluster_error.get_or_init(|| error.clone());
            return;
        };
        let Some(topic) = topic else { return };
        let mut partition_by_leader = BTreeMap::new();
        for (partition, leader) in leaders {
            partition_by_leader.insert(leader, partition);
        }
        for (leader, partition) in partition_by_leader {
            let is_known = lock(&self.dead_leaders).contains(&leader);
            if !is_known && probe_leader(client, topic, partition).is_err() {
                lock(&self.dead_leaders).insert(leader);
            }
        }
    }

    pub(crate) fn require_cluster(&self) -> Result<()> {
        match self.cluster_error.get() {
            Some(error) => Err(error.clone().context("No broker answered earlier in this run")),
            None => Ok(()),
        }
    }

    /// Fails at once if one of these partitions has a leader that the run has already waited for.
    pub(crate) fn require_leaders(&self, client: &Client, topic: &str, partitions: &[i32]) -> Result<()> {
        if lock(&self.dead_leaders).is_empty() {
            return Ok(());
        }
        for (partition, leader) in leaders(client, Some(topic)).unwrap_or_default() {
            if partitions.contains(&partition) && lock(&self.dead_leaders).contains(&leader) {
                return Err(Error::transient(format!(
                    "Partition {partition} has no leader that answers, and this run has already waited for \
                     one. Check that all brokers are up and can be reached, and run again."
                )));
            }
        }
        Ok(())
    }
}

/// Pairs of a partition's id and its leader's id.
fn leaders(client: &Client, topic: Option<&str>) -> KafkaResult<Vec<(i32, i32)>> {
    let metadata = client.fetch_metadata(topic, PROBE_TIMEOUT)?;
    let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
    Ok(partitions
        .map(|partition| (partition.id(), partition.leader()))
        .collect())
}

/// Asks for a partition's end offset, which only its leader can give.
pub(crate) fn probe_leader(client: &Client, topic: &str, partition: i32) -> KafkaResult<()> {
    let mut request = TopicPartitionList::new();
    request.add_partition_offset(topic, partition, Offset::End)?;
    for entry in client.offsets_for_times(request, PROBE_TIMEOUT)?.elements() {
        entry.error()?;
    }
    Ok(())
}
