//! Plans the read of a topic: where each partition starts and ends, and whether the state still fits the log.
//!
//! A saved offset is used only if the log still reaches back to it, and still holds the same message just
//! before it. Otherwise the stream fails, or warns if the config says to continue.

use rdkafka::Offset;
use tidemark_protocol::{ConfiguredStream, Error, Result, SyncMode};

use super::TopicState;
use super::assignment::MAX_ASSIGNED;
use super::ends::{self, NEW_LEADER_DELAY};
use super::scan::Scan;
use super::state::PartitionPosition;
use super::topic::{ReadError, TopicReader};
use crate::cluster::Offsets;
use crate::config::OnExpiredMessages;
use crate::session::Session;

const MAX_PARTITIONS_IN_MESSAGE: usize = 10;

/// The state of a stream that has none saved: empty, or at the offsets of a consumer group.
pub(super) fn initial_state(
    session: &Session,
    configured: &ConfiguredStream,
    partition_count: i32,
) -> Result<TopicState> {
    let topic = &configured.stream.name;
    let mut state = TopicState::new(partition_count);
    // A full refresh overwrites the copy, so starting it at the group's offsets would delete older messages.
    let (Some(group), SyncMode::Incremental) = (session.start_group(), configured.sync_mode) else {
        return Ok(state);
    };
    let mut committed = session.cluster.group_offsets(group)?;
    committed.retain(|entry| entry.topic == *topic && entry.partition < partition_count);
    if committed.is_empty() {
        log::warn!("The group {group} has no offsets for {topic}, so every retained message is read.");
    }
    let partitions: Vec<_> = committed.iter().map(|entry| entry.partition).collect();
    let ends = session.cluster.offsets(topic, &partitions, Offset::End)?;
    for entry in committed {
        if ends.get(&entry.partition).is_none_or(|&end| end < entry.offset) {
            return Err(Error::config(format!(
                "The group {group} is at offset {} of partition {}, past its committed messages. If a \
                 transaction is open there, run again when it has ended. Otherwise check `group_id`, or set \
                 `start_from` to earliest.",
                entry.offset, entry.partition
            )));
        }
        state
            .partitions
            .insert(entry.partition, PartitionPosition::at(entry.offset));
    }
    Ok(state)
}

impl TopicReader<'_> {
    /// Gives each selected partition a scan.
    pub(super) fn plan(&mut self, partition_count: i32) -> Result<(), ReadError> {
        if partition_count < self.saved.partition_count {
            return Err(ReadError::Recreated(format!(
                "it had {} partitions, and has {partition_count}",
                self.saved.partition_count
            )));
        }
        self.saved.add_partitions(partition_count);

        let partitions = self
            .session
            .subscription
            .partitions(self.topic, partition_count)?;
        let listed_ends = self.offsets(&partitions, Offset::End)?;
        self.create_scans(&listed_ends);
        if self.is_finished() && self.confirm_nothing_new(&partitions, &listed_ends)? {
            return Ok(());
        }
        self.create_scans(&self.verify_ends(&partitions, listed_ends)?);
        // A recreated topic may end exactly where the old one did. One fingerprint is enough to tell.
        if self.is_finished()
            && let Some((partition, _)) = self.saved.newest_fingerprint(&partitions)
        {
            self.scan(partition).require_verification();
        }
        let unfinished: Vec<_> = self.unfinished().collect();
        self.skip_expired(&unfinished)?;
        if self.window.start > 0 {
            // A partition in which the broker finds no such message is still scanned, because the broker may
            // have looked in one segment only.
            for (partition, first) in self.offsets(&unfinished, Offset::Offset(self.window.start))? {
                self.scan(partition).skip_to(first);
            }
        }
        Ok(())
    }

    fn create_scans(&mut self, ends: &Offsets) {
        self.scans.clear();
        for (&partition, &end) in ends {
            let saved = self.saved.partitions.get(&partition).cloned();
            self.scans
                .insert(partition, Scan::new(saved, end, self.window.clone()));
        }
    }

    /// The quick path of a run with nothing to read. `true` means that the ends are right, and that the log
    /// is the one that the state describes. `false` means only that the full checks must decide.
    fn confirm_nothing_new(&mut self, partitions: &[i32], ends: &Offsets) -> Result<bool> {
        if partitions.len() > MAX_ASSIGNED || self.saved.find_truncation(ends).is_some() {
            return Ok(false);
        }
        let Some((partition, fingerprint)) = self.saved.newest_fingerprint(partitions) else {
            return Ok(false);
        };
        // Fetching an expired offset would make librdkafka back off from the partition.
        let oldest = self.offsets(&[partition], Offset::Beginning)?[&partition];
        if oldest > fingerprint.offset {
            return Ok(false);
        }
        self.scan(partition).forget_below(oldest);
        ends::verify_with_fingerprint(&self.session.cluster, self.topic, ends, partition, fingerprint)
    }

    /// Returns end offsets that a fetch has confirmed, and that no saved offset lies past.
    fn verify_ends(&self, partitions: &[i32], listed_ends: Offsets) -> Result<Offsets, ReadError> {
        let cluster = &self.session.cluster;
        let mut ends = ends::verify(cluster, self.topic, listed_ends)?;
        if self.saved.find_truncation(&ends).is_some() {
            std::thread::sleep(NEW_LEADER_DELAY);
            ends = ends::verify(cluster, self.topic, self.offsets(partitions, Offset::End)?)?;
        }
        match self.saved.find_truncation(&ends) {
            Some(evidence) => Err(ReadError::Recreated(evidence)),
            None => Ok(ends),
        }
    }

    /// Moves the scans past the offsets that retention has removed. If any of those were still to be sent,
    /// `on_expired_messages` decides between an error and a warning.
    pub(super) fn skip_expired(&mut self, partitions: &[i32]) -> Result<()> {
        let oldest_offsets = self.offsets(partitions, Offset::Beginning)?;
        let mut losses = Vec::new();
        for (&partition, &oldest) in &oldest_offsets {
            if let Some(lost) = self.scan(partition).lost_below(oldest) {
                losses.push(format!(
                    "offsets {} to {} of partition {partition}",
                    lost.start,
                    lost.end - 1
                ));
            }
        }
        // No scan may move before this, or the checkpoint after the error would hide the loss from a retry.
        if !losses.is_empty() {
            self.report_losses(losses)?;
        }
        for (partition, oldest) in oldest_offsets {
            self.scan(partition).forget_below(oldest);
        }
        Ok(())
    }

    fn report_losses(&self, mut losses: Vec<String>) -> Result<()> {
        let count = losses.len();
        if count > MAX_PARTITIONS_IN_MESSAGE {
            losses.truncate(MAX_PARTITIONS_IN_MESSAGE);
            losses.push(format!("and more, in {count} partitions in all"));
        }
        let problem = format!(
            "Messages of {} expired or were deleted before they were read: {}",
            self.topic,
            losses.join(", ")
        );
        if self.session.config.on_expired_messages == OnExpiredMessages::Fail {
            return Err(Error::config(format!(
                "{problem}. To continue at the oldest message that is left, set `on_expired_messages` to \
                 continue. Then sync more often, or raise the topic's retention."
            )));
        }
        log::warn!("{problem}. The read continues at the oldest message that is left.");
        Ok(())
    }
}
