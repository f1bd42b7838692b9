//! Plans the read of a topic: where each partition starts and ends, and whether the state still fits the log.
//!
//! A saved offset is used only if the log still reaches back to it, and still holds the same message just before
//! it. Otherwise the stream fails, unless the config says to go on; it never moves on in silence.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use chrono::Utc;
use rdkafka::Offset;
use tidemark_protocol::{ConfiguredStream, Error, Result};

use super::State;
use super::assignment::MOST_ASSIGNED;
use super::ends::{self, SETTLING};
use super::fetch::Ending;
use super::fetcher::FetchWait;
use super::keyed::{self, KeyPartitions, TombstoneWatch};
use super::outbox::Outbox;
use super::position::Position;
use super::scan::Scan;
use crate::cluster;
use crate::config::{OnExpiredMessages, OnRecreatedTopic};
use crate::session::Session;

pub(super) enum Stop {
    /// The log is not the one that the state describes, as this shows.
    Recreated(String),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct Reader<'a> {
    pub(super) session: &'a Session,
    pub(super) topic: &'a str,
    pub(super) scans: BTreeMap<i32, Scan>,
    pub(super) outbox: Outbox,
    /// Whether the topic has proved to be one in which compaction may remove a landmark.
    pub(super) may_lack_landmarks: bool,
    /// Where each partition's log last ended short of its span.
    pub(super) dry_at: BTreeMap<i32, u64>,
    /// Since when no partition has moved.
    pub(super) idle_since: Option<Instant>,
    pub(super) fetch_wait: FetchWait,
    /// Set if the stream is keyed by `key_id`.
    pub(super) keys: Option<KeyPartitions>,
    /// Set if such a stream was last synced so long ago that compaction may have removed a tombstone.
    pub(super) tombstones: Option<TombstoneWatch>,
    window: Range<i64>,
    /// It keeps the positions of partitions that are no longer listed in the config.
    pub(super) saved: State,
}

pub(super) fn read(
    session: &Session,
    configured: &ConfiguredStream,
    window: Range<i64>,
    (saved, group): (Option<State>, Option<&str>),
    outbox: Outbox,
) -> Result<()> {
    let topic = configured.stream.name.as_str();
    let count = session.cluster.partition_count(topic)?;
    let saved = match saved {
        Some(saved) => saved,
        None => first_state(session, topic, count, group)?,
    };
    let scans = BTreeMap::new();
    let mut reader = Reader {
        session,
        topic,
        scans,
        outbox,
        may_lack_landmarks: false,
        dry_at: BTreeMap::new(),
        idle_since: None,
        fetch_wait: FetchWait::default(),
        keys: keyed::is_keyed(configured).then(KeyPartitions::default),
        tombstones: None,
        window,
        saved,
    };
    let mut outcome = reader.read(count);
    if let (Err(Stop::Recreated(evidence)), OnRecreatedTopic::Restart) =
        (&outcome, session.config.on_recreated_topic)
    {
        log::warn!(
            "The topic {topic} was recreated or truncated ({evidence}), so it is read again from its start."
        );
        let count = session.cluster.partition_count(topic)?;
        reader.saved = State {
            partition_count: count,
            ..State::default()
        };
        reader.keys = reader.keys.map(|_| KeyPartitions::default());
        outcome = reader.read(count);
    }
    reader.outbox.encoder.warn_of_bad_messages();
    outcome.map_err(|stop| match stop {
        Stop::Failed(error) => error,
        Stop::Recreated(evidence) => Error::config(format!(
            "The topic was recreated or truncated since the state was saved ({evidence}). To read it from its start, \
             clear the stream's state, or set `on_recreated_topic` to restart. Offsets then start over, so also empty \
             the stream's table in a destination that deduplicates."
        )),
    })
}

fn first_state(session: &Session, topic: &str, count: i32, group: Option<&str>) -> Result<State> {
    let mut state = State {
        partition_count: count,
        ..State::default()
    };
    let Some(group) = group else { return Ok(state) };
    let mut committed = session.cluster.group_offsets(group)?;
    committed.retain(|committed| committed.topic == topic && committed.partition < count);
    if committed.is_empty() {
        log::warn!("The group {group} has no offsets for {topic}, so all that the topic retains is read.");
    }
    let partitions: Vec<_> = committed.iter().map(|committed| committed.partition).collect();
    let ends = session.cluster.offsets(topic, &partitions, Offset::End)?;
    if let Some(ahead) = committed
        .iter()
        .find(|committed| ends.get(&committed.partition) < Some(&(committed.offset as u64)))
    {
        return Err(Error::config(format!(
            "The group {group} is at offset {} of partition {}, past its committed messages. If a transaction is open \
             there, run again when it has ended. Otherwise check `group_id`, or set `start_from` to earliest.",
            ahead.offset, ahead.partition
        )));
    }
    state.partitions.extend(
        committed
            .iter()
            .map(|committed| (committed.partition, Position::at(committed.offset as u64))),
    );
    Ok(state)
}

impl Reader<'_> {
    fn read(&mut self, count: i32) -> Result<(), Stop> {
        self.dry_at.clear();
        let started_at = Utc::now().timestamp_millis();
        self.require_one_partition_per_key(count)?;
        self.plan(count)?;
        self.watch_tombstones(started_at)?;
        let outcome = self.fetch_all();
        if self.keys.is_some() && outcome.is_ok() && !self.holds_back() {
            self.saved.synced_at = Some(started_at);
        }
        // What came before a failure is kept, but no position in a log that has proved to be another.
        if !matches!(outcome, Err(Stop::Recreated(_))) {
            self.checkpoint()?;
        }
        outcome
    }

    fn require_one_partition_per_key(&self, count: i32) -> Result<()> {
        if self.keys.is_none() {
            return Ok(());
        }
        if self.saved.has_moved_keys {
            return Err(keyed::keys_moved("an earlier run found a key in two partitions"));
        }
        let before = self.saved.partition_count;
        if count > before && self.saved.partitions.values().any(|position| position.next > 0) {
            let evidence =
                format!("the topic has grown from {before} to {count} partitions, which moves keys");
            return Err(keyed::keys_moved(&evidence));
        }
        Ok(())
    }

    fn watch_tombstones(&mut self, now: i64) -> Result<()> {
        self.tombstones = None;
        if self.keys.is_none() || self.pending().next().is_none() {
            return Ok(());
        }
        let Some(synced_at) = self.saved.synced_at else {
            // Set before the first checkpoint, since a first read that is killed may be resumed much later.
            self.saved.synced_at = Some(now);
            return Ok(());
        };
        let settings = self.session.cluster.settings(&[self.topic])?;
        let retention = cluster::tombstone_retention(settings.get(self.topic));
        self.tombstones = retention.and_then(|retention| TombstoneWatch::new(synced_at, now, retention));
        Ok(())
    }

    /// Whether `end_date` has left messages for a later run.
    fn holds_back(&self) -> bool {
        self.scans
            .values()
            .filter_map(Scan::position)
            .any(|position| !position.after_end.is_empty())
    }

    fn plan(&mut self, count: i32) -> Result<(), Stop> {
        if count < self.saved.partition_count {
            return Err(Stop::Recreated(format!(
                "it had {} partitions, and has {count}",
                self.saved.partition_count
            )));
        }
        self.saved
            .partitions
            .extend((self.saved.partition_count.max(0)..count).map(|added| (added, Position::at(0))));
        self.saved.partition_count = count;

        let partitions = self.session.subscription.partitions(self.topic, count)?;
        let scan = |(id, end): (i32, u64)| {
            (
                id,
                Scan::new(self.saved.partitions.get(&id).cloned(), end, self.window.clone()),
            )
        };
        self.scans = self.ends(&partitions)?.into_iter().map(scan).collect();
        if self.pending().next().is_none() {
            // A recreated topic may end just where the old one did. One landmark is enough to tell.
            let newest = self
                .saved
                .partitions
                .iter()
                .filter(|(id, _)| self.scans.contains_key(id));
            let newest = newest
                .filter_map(|(id, position)| Some((position.last?.offset, *id)))
                .max();
            if let Some(scan) = newest.and_then(|(_, id)| self.scans.get_mut(&id)) {
                scan.seek_landmark(true);
            }
        }
        let pending: Vec<_> = self.pending().collect();
        self.drop_expired(&pending)?;
        if self.window.start > 0 {
            // A broker that finds no such message may have looked in one segment only, so that answer is not used.
            for (id, first) in self.offsets(&pending, Offset::Offset(self.window.start))? {
                self.scans.entry(id).and_modify(|scan| scan.skip_to(first));
            }
        }
        Ok(())
    }

    fn ends(&self, partitions: &[i32]) -> Result<BTreeMap<i32, u64>, Stop> {
        let shortfall = |ends: &BTreeMap<i32, u64>| {
            ends.iter().find_map(|(id, end)| {
                let next = self.saved.partitions.get(id)?.next;
                (next > *end)
                    .then(|| format!("partition {id} was read up to offset {next}, and now ends at {end}"))
            })
        };
        let mut ends = ends::find(&self.session.cluster, self.topic, partitions)?;
        if shortfall(&ends).is_some() {
            std::thread::sleep(SETTLING);
            ends = ends::find(&self.session.cluster, self.topic, partitions)?;
        }
        shortfall(&ends).map_or(Ok(ends), |evidence| Err(Stop::Recreated(evidence)))
    }

    fn drop_expired(&mut self, partitions: &[i32]) -> Result<()> {
        let oldest = self.offsets(partitions, Offset::Beginning)?;
        let lost = oldest.iter().filter_map(|(id, oldest)| {
            let lost = self.scans.get(id)?.lost_below(*oldest)?;
            Some(format!(
                "offsets {} to {} of partition {id}",
                lost.start,
                lost.end - 1
            ))
        });
        let lost: Vec<_> = lost.collect();
        if !lost.is_empty() {
            let more = if lost.len() > 10 {
                format!(", and those of {} more partitions", lost.len() - 10)
            } else {
                String::new()
            };
            let gap = format!(
                "Messages of {} expired or were deleted before they were read: {}{more}",
                self.topic,
                lost[..lost.len().min(10)].join(", ")
            );
            match self.session.config.on_expired_messages {
                OnExpiredMessages::Continue => {
                    log::warn!("{gap}. The read goes on at the oldest that are left.")
                }
                OnExpiredMessages::Fail => {
                    return Err(Error::config(format!(
                        "{gap}. To go on at the oldest that are left, set `on_expired_messages` to continue. Then sync \
                         more often, or raise the topic's retention."
                    )));
                }
            }
        }
        for (id, oldest) in oldest {
            self.scans.entry(id).and_modify(|scan| scan.forget_below(oldest));
        }
        Ok(())
    }

    fn fetch_all(&mut self) -> Result<(), Stop> {
        loop {
            let partitions: Vec<_> = self.pending().take(MOST_ASSIGNED).collect();
            if partitions.is_empty() {
                return Ok(());
            }
            match self.fetch(&partitions)? {
                Ending::Complete => {}
                Ending::Short => self.require_ends(&partitions)?,
                Ending::Stalled(longer) => {
                    log::info!(
                        "Fetches of {} come back empty, as from tiered storage. The broker is given longer for each.",
                        self.topic
                    );
                    self.fetch_wait = longer;
                    self.dry_at.clear();
                }
                Ending::Interrupted => {
                    self.session.cluster.partition_count(self.topic)?;
                    self.require_ends(&partitions)?;
                    for id in &partitions {
                        self.scans.entry(*id).and_modify(|scan| scan.seek_landmark(true));
                    }
                    self.drop_expired(&partitions)?;
                }
                Ending::TombstonesInDoubt(partition, offsets) => {
                    self.report_tombstones(partition, &offsets)?
                }
                Ending::LandmarkMissing(evidence) => {
                    self.dry_at.clear();
                    let settings = self.session.cluster.settings(&[self.topic])?;
                    self.may_lack_landmarks = settings.get(self.topic).is_none_or(cluster::is_compacted);
                    if !self.may_lack_landmarks {
                        return Err(Stop::Recreated(evidence));
                    }
                }
            }
        }
    }

    fn report_tombstones(&mut self, partition: i32, offsets: &Range<u64>) -> Result<()> {
        let gap = format!(
            "The last sync of {} was longer ago than its `delete.retention.ms`, and offsets {} to {} of partition \
             {partition} are empty. If compaction removed a tombstone there, the copy keeps a deleted key",
            self.topic,
            offsets.start,
            offsets.end - 1
        );
        if self.session.config.on_expired_messages == OnExpiredMessages::Fail {
            return Err(Error::config(format!(
                "{gap}. Empty the stream's table and clear its state, or set `on_expired_messages` to continue. Then \
                 sync more often, or raise `delete.retention.ms`."
            )));
        }
        log::warn!("{gap}.");
        self.tombstones = None;
        self.dry_at.clear();
        Ok(())
    }

    /// Makes sure that the log still reaches as far as the next fetch is to go.
    fn require_ends(&self, partitions: &[i32]) -> Result<()> {
        let ends = self.offsets(partitions, Offset::End)?;
        match ends.iter().find(|(id, end)| {
            self.scans
                .get(id)
                .and_then(Scan::span)
                .is_some_and(|span| span.end > **end)
        }) {
            None => Ok(()),
            Some((id, end)) => Err(Error::transient(format!(
                "Partition {id} fell back to offset {end} during the read. Run again."
            ))),
        }
    }

    fn pending(&self) -> impl Iterator<Item = i32> {
        self.scans
            .iter()
            .filter(|(_, scan)| scan.span().is_some())
            .map(|(id, _)| *id)
    }

    fn offsets(&self, partitions: &[i32], point: Offset) -> Result<BTreeMap<i32, u64>> {
        self.session.cluster.offsets(self.topic, partitions, point)
    }

    pub(super) fn checkpoint(&mut self) -> Result<()> {
        let mut partitions = self.saved.partitions.clone();
        partitions.extend(
            self.scans
                .iter()
                .filter_map(|(id, scan)| Some((*id, scan.position()?))),
        );
        self.outbox.checkpoint(State {
            partitions,
            ..self.saved
        })
    }
}
