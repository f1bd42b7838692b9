//! Runs the read of one topic: plans it, fetches until every scan is finished, and saves the state.
//!
//! A checkpoint holds only what the scans have passed, and follows the records that it covers. If the log
//! proves not to be the one that the state describes, no final checkpoint is sent, so a retry fails too.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use chrono::Utc;
use rdkafka::Offset;
use tidemark_protocol::{ConfiguredStream, Error, Result};

use super::assignment::MAX_ASSIGNED;
use super::fetch::FetchOutcome;
use super::fetch_size::FetchSize;
use super::fetch_wait::FetchWait;
use super::keyed::{self, KeyPartitions, TombstoneWatch};
use super::scan::{self, Scan};
use super::sender::RecordSender;
use super::{TopicState, plan};
use crate::cluster::Offsets;
use crate::config::{OnExpiredMessages, OnRecreatedTopic};
use crate::session::Session;
use crate::topic_config;

pub(super) enum ReadError {
    /// The log is not the one that the state describes. The text is the evidence.
    Recreated(String),
    Failed(Error),
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct TopicReader<'a> {
    pub(super) session: &'a Session,
    pub(super) topic: &'a str,
    /// The date window in milliseconds.
    pub(super) window: Range<i64>,
    /// The state that the read started from. A checkpoint keeps its positions for partitions with no scan.
    pub(super) saved: TopicState,
    /// A scan for each partition that the config selects.
    pub(super) scans: BTreeMap<i32, Scan>,
    pub(super) sender: RecordSender,
    /// Set once a fingerprint's message was missing, and the topic's config allows for compaction.
    pub(super) may_be_compacted: bool,
    /// The offset at which a fetch last reached the end of each partition's log.
    pub(super) eof_offsets: Offsets,
    /// Since when no scan has moved.
    pub(super) idle_since: Option<Instant>,
    pub(super) fetch_wait: FetchWait,
    pub(super) fetch_size: FetchSize,
    /// Set if the stream is keyed by `key_id`.
    pub(super) keys: Option<KeyPartitions>,
    /// Set if a keyed stream was last synced so long ago that compaction may have removed a tombstone.
    pub(super) tombstones: Option<TombstoneWatch>,
}

pub(super) fn read(
    session: &Session,
    configured: &ConfiguredStream,
    saved: Option<TopicState>,
    sender: RecordSender,
) -> Result<()> {
    let topic = configured.stream.name.as_str();
    let settings = session.settings.stream(&configured.stream.id());
    if settings.lookback.is_some() {
        log::info!(
            "`lookback` has no effect on the topic {topic}: offsets find a late message whatever its \
             timestamp."
        );
    }
    let partition_count = session.cluster.partition_count(topic)?;
    let saved = match saved {
        Some(saved) => saved,
        None => plan::initial_state(session, configured, partition_count)?,
    };
    let mut reader = TopicReader {
        session,
        topic,
        window: scan::window_millis(settings.window.start(), settings.window.end()),
        saved,
        scans: BTreeMap::new(),
        sender,
        may_be_compacted: false,
        eof_offsets: Offsets::new(),
        idle_since: None,
        fetch_wait: FetchWait::default(),
        fetch_size: FetchSize::default(),
        keys: keyed::is_keyed(configured).then(KeyPartitions::default),
        tombstones: None,
    };
    let mut outcome = reader.read(partition_count);
    if let Err(ReadError::Recreated(evidence)) = &outcome
        && session.config.on_recreated_topic == OnRecreatedTopic::Restart
    {
        log::warn!(
            "The topic {topic} was recreated or truncated ({evidence}), so it is read again from its start."
        );
        outcome = reader.restart();
    }
    reader.sender.encoder.warn_of_bad_messages();
    outcome.map_err(|error| match error {
        ReadError::Failed(error) => error,
        ReadError::Recreated(evidence) => Error::config(format!(
            "The topic was recreated or truncated since the state was saved ({evidence}). To read it from \
             its start, clear the stream's state, or set `on_recreated_topic` to restart. Offsets then start \
             over, so also empty the stream's table in a destination that deduplicates."
        )),
    })
}

impl TopicReader<'_> {
    fn read(&mut self, partition_count: i32) -> Result<(), ReadError> {
        let started_at = Utc::now().timestamp_millis();
        if self.keys.is_some() {
            keyed::require_unmoved_keys(&self.saved, partition_count)?;
        }
        self.plan(partition_count)?;
        if self.keys.is_some() {
            self.tombstones = self.watch_tombstones(started_at)?;
        }
        let outcome = self.fetch_all();
        if self.keys.is_some() && outcome.is_ok() && !self.has_held_back_messages() {
            self.saved.synced_at = Some(started_at);
        }
        // Progress before a failure is saved, unless the offsets have proved to be those of another log.
        if !matches!(outcome, Err(ReadError::Recreated(_))) {
            self.checkpoint()?;
        }
        outcome
    }

    /// Forgets what is known of the old log, and reads the topic from its start.
    fn restart(&mut self) -> Result<(), ReadError> {
        let partition_count = self.session.cluster.partition_count(self.topic)?;
        self.saved = TopicState::new(partition_count);
        self.eof_offsets.clear();
        if let Some(keys) = &mut self.keys {
            *keys = KeyPartitions::default();
        }
        self.read(partition_count)
    }

    fn watch_tombstones(&mut self, now: i64) -> Result<Option<TombstoneWatch>> {
        let Some(synced_at) = self.saved.synced_at else {
            // Set before the first checkpoint, since a first read that is killed may be resumed much later.
            self.saved.synced_at = Some(now);
            return Ok(None);
        };
        if self.is_finished() {
            return Ok(None);
        }
        let configs = self.session.cluster.topic_configs(&[self.topic])?;
        let retention = topic_config::tombstone_retention_ms(configs.get(self.topic));
        Ok(retention.and_then(|retention| TombstoneWatch::new(synced_at, now, retention)))
    }

    /// Whether `end_date` has left messages for a later run.
    fn has_held_back_messages(&self) -> bool {
        self.scans
            .values()
            .filter_map(Scan::position)
            .any(|position| !position.after_end.is_empty())
    }

    fn fetch_all(&mut self) -> Result<(), ReadError> {
        loop {
            let partitions: Vec<_> = self.unfinished().take(MAX_ASSIGNED).collect();
            if partitions.is_empty() {
                return Ok(());
            }
            match self.fetch(&partitions)? {
                FetchOutcome::Complete => {}
                FetchOutcome::EndedEarly => self.require_log_covers_ranges(&partitions)?,
                FetchOutcome::Stalled(longer_wait) => {
                    log::info!(
                        "Fetches of {} come back empty, as from tiered storage. The broker is given longer \
                         for each.",
                        self.topic
                    );
                    self.fetch_wait = longer_wait;
                    self.eof_offsets.clear();
                }
                FetchOutcome::Resized => self.eof_offsets.clear(),
                FetchOutcome::LogChanged => {
                    // Each step fails for one cause: the topic was deleted, was truncated, or lost messages
                    // to retention. If it was recreated, the next fetch finds other fingerprints.
                    self.session.cluster.partition_count(self.topic)?;
                    self.require_log_covers_ranges(&partitions)?;
                    for &partition in &partitions {
                        self.scan(partition).require_verification();
                    }
                    self.skip_expired(&partitions)?;
                }
                FetchOutcome::PossibleTombstones(partition, offsets) => {
                    self.report_possible_tombstones(partition, &offsets)?;
                    self.tombstones = None;
                    self.eof_offsets.clear();
                }
                FetchOutcome::FingerprintMissing(evidence) => {
                    self.eof_offsets.clear();
                    let configs = self.session.cluster.topic_configs(&[self.topic])?;
                    self.may_be_compacted = configs.get(self.topic).is_none_or(topic_config::is_compacted);
                    if !self.may_be_compacted {
                        return Err(ReadError::Recreated(evidence));
                    }
                }
            }
        }
    }

    fn report_possible_tombstones(&self, partition: i32, offsets: &Range<u64>) -> Result<()> {
        let problem = format!(
            "The last sync of {} was longer ago than its `delete.retention.ms`, and offsets {} to {} of \
             partition {partition} are empty. If compaction removed a tombstone there, the copy keeps a \
             deleted key",
            self.topic,
            offsets.start,
            offsets.end - 1
        );
        if self.session.config.on_expired_messages == OnExpiredMessages::Fail {
            return Err(Error::config(format!(
                "{problem}. Empty the stream's table and clear its state, or set `on_expired_messages` to \
                 continue. Then sync more often, or raise `delete.retention.ms`."
            )));
        }
        log::warn!("{problem}.");
        Ok(())
    }

    /// Fails if a partition's log ends before the range that is to be fetched next.
    fn require_log_covers_ranges(&mut self, partitions: &[i32]) -> Result<()> {
        for (partition, end) in self.offsets(partitions, Offset::End)? {
            if self
                .scan(partition)
                .next_range()
                .is_some_and(|range| range.end > end)
            {
                return Err(Error::transient(format!(
                    "Partition {partition} fell back to offset {end} during the read. Run again."
                )));
            }
        }
        Ok(())
    }

    /// The scan of a partition that the plan includes.
    #[inline]
    pub(super) fn scan(&mut self, partition: i32) -> &mut Scan {
        self.scans
            .get_mut(&partition)
            .expect("the plan gave each selected partition a scan")
    }

    /// The partitions that have offsets left to fetch.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = i32> {
        self.scans
            .iter()
            .filter(|(_, scan)| scan.next_range().is_some())
            .map(|(partition, _)| *partition)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.unfinished().next().is_none()
    }

    pub(super) fn offsets(&self, partitions: &[i32], target: Offset) -> Result<Offsets> {
        self.session.cluster.offsets(self.topic, partitions, target)
    }

    pub(super) fn checkpoint(&mut self) -> Result<()> {
        let mut partitions = self.saved.partitions.clone();
        for (&partition, scan) in &self.scans {
            if let Some(position) = scan.position() {
                partitions.insert(partition, position);
            }
        }
        self.sender.checkpoint(TopicState {
            partitions,
            ..self.saved
        })
    }
}
