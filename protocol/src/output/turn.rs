//! Lets a stream be read before its turn, while its output still leaves in the order of the catalog.
//!
//! Until its turn comes, a stream's records, checkpoints and statuses are held in one queue, in order. So a
//! checkpoint never overtakes its records, and a run that is interrupted has sent nothing of the stream.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce, watch};

use super::Job;
use crate::lock;

/// The stored bytes of all the tables whose rows are read before their turn.
const ROOM_BYTES: usize = 2 << 20;
/// The most of that room that one table gets.
const MAX_SHARE_BYTES: usize = 512 << 10;

/// How much larger than the stored rows a server's reply and the records may be.
const REPLY_FACTOR: usize = 2;
const RECORD_FACTOR: usize = 8;
const SLACK_BYTES: usize = 64 << 10;

/// A stream that has waited for this long probes its table again before it goes on. Otherwise a lock that was taken
/// meanwhile would hold up all later streams.
const MAX_PROBE_AGE: Duration = Duration::from_secs(2);

/// A stream's place in the order of the output. The default is a turn that has come.
#[derive(Clone, Default)]
pub struct Turn(Option<Arc<Place>>);

struct Place {
    has_come: SetOnce<()>,
    held: Mutex<Held>,
    room: Arc<Semaphore>,
    probe: watch::Sender<Probe>,
}

/// What is known of locks on the stream's table.
#[derive(Clone, Copy, PartialEq)]
enum Probe {
    /// The stream is not reading before its turn.
    NotNeeded,
    UnlockedAt(Instant),
    Wanted,
}

#[derive(Default)]
struct Held {
    jobs: Vec<Job>,
    record_bytes: usize,
    share_bytes: usize,
    reservation: Option<OwnedSemaphorePermit>,
}

impl Turn {
    /// Turns that have not come. They share one limit on memory.
    pub(crate) fn queue(length: usize) -> Vec<Self> {
        let room = Arc::new(Semaphore::new(ROOM_BYTES));
        let place = || Place {
            has_come: SetOnce::new(),
            held: Mutex::default(),
            room: Arc::clone(&room),
            probe: watch::Sender::new(Probe::NotNeeded),
        };
        (0..length).map(|_| Self(Some(Arc::new(place())))).collect()
    }

    /// Whether the stream's output goes straight to stdout.
    pub fn has_come(&self) -> bool {
        self.0.as_ref().is_none_or(|place| place.has_come.initialized())
    }

    /// Waits until all earlier streams have ended. The caller must hold nothing that they may need, such as a
    /// connection.
    pub async fn wait(&self) {
        if let Some(place) = &self.0 {
            place.has_come.wait().await;
        }
    }

    /// Waits until there is memory for the stream's rows, or until its turn comes.
    pub async fn reserve_room(&self) {
        let Some(place) = &self.0 else { return };
        let bytes = match &*lock(&place.held) {
            held if held.reservation.is_some() => return,
            held => held.share_bytes as u32,
        };
        tokio::select! {
            biased;
            () = self.wait() => {}
            reservation = Arc::clone(&place.room).acquire_many_owned(bytes) => {
                let mut held = lock(&place.held);
                if !self.has_come() {
                    held.reservation = reservation.ok();
                }
            }
        }
        self.confirm_unlocked().await;
    }

    /// Asks for a new probe if the last one is old, and waits until it has found no lock.
    pub(crate) async fn confirm_unlocked(&self) {
        let Some(place) = &self.0 else { return };
        place.probe.send_if_modified(|probe| {
            let is_old = matches!(probe, Probe::UnlockedAt(time) if time.elapsed() > MAX_PROBE_AGE);
            if is_old {
                *probe = Probe::Wanted;
            }
            is_old
        });
        let _ = place
            .probe
            .subscribe()
            .wait_for(|probe| *probe != Probe::Wanted)
            .await;
    }

    /// Runs the probes that are asked for. Ends only if one finds a lock before the turn has come.
    pub(crate) async fn watch_for_lock<F: Future<Output = bool>>(&self, is_locked: impl Fn() -> F) {
        let Some(place) = &self.0 else {
            return std::future::pending().await;
        };
        if !self.has_come() {
            place.probe.send_replace(Probe::UnlockedAt(Instant::now()));
        }
        loop {
            let _ = place
                .probe
                .subscribe()
                .wait_for(|probe| *probe == Probe::Wanted)
                .await;
            let is_locked = is_locked().await;
            // The read may have ended, or its turn come, during the probe.
            if *place.probe.borrow() != Probe::Wanted {
                continue;
            }
            if is_locked {
                return;
            }
            place.probe.send_replace(Probe::UnlockedAt(Instant::now()));
        }
    }

    /// Drops all that was held, as if the stream had not been started.
    pub(crate) fn discard(&self) {
        if let Some(place) = &self.0 {
            *lock(&place.held) = Held::default();
            place.probe.send_replace(Probe::NotNeeded);
        }
    }

    /// The largest reply of a server that the stream may keep before its turn.
    pub fn max_reply_bytes(&self) -> usize {
        let share_bytes = self.0.as_ref().map_or(0, |place| lock(&place.held).share_bytes);
        REPLY_FACTOR * share_bytes + SLACK_BYTES
    }

    pub(crate) fn set_table_size(&self, bytes: u64) {
        if let Some(place) = &self.0 {
            lock(&place.held).share_bytes = bytes.min(MAX_SHARE_BYTES as u64) as usize;
        }
    }

    /// Notes that the stream has ended, and frees its room if it has no records.
    pub(crate) fn end_read(&self) {
        if let Some(place) = &self.0 {
            place.probe.send_replace(Probe::NotNeeded);
            let mut held = lock(&place.held);
            if held.record_bytes == 0 {
                held.reservation = None;
            }
        }
    }

    /// Holds a job back. Returns it instead if the turn has come, or if its records do not fit.
    pub(super) fn hold(&self, mut job: Job) -> Option<Job> {
        let Some(place) = &self.0 else { return Some(job) };
        let mut held = lock(&place.held);
        if self.has_come() {
            return Some(job);
        }
        if let Job::Bytes { bytes, .. } = &mut job {
            if held.record_bytes + bytes.len() > RECORD_FACTOR * held.share_bytes + SLACK_BYTES {
                return Some(job);
            }
            bytes.shrink_to_fit();
            held.record_bytes += bytes.len();
        }
        held.jobs.push(job);
        None
    }

    /// Hands what was held to the writer of stdout.
    pub(super) fn begin(&self, writer: &mpsc::Sender<Job>) {
        let Some(place) = &self.0 else { return };
        let mut held = lock(&place.held);
        for job in std::mem::take(&mut held.jobs) {
            // The next write or flush reports a writer that has stopped.
            let _ = writer.send(job);
        }
        held.reservation = None;
        let _ = place.has_come.set(());
        place.probe.send_replace(Probe::NotNeeded);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use serde_json::json;

    use super::*;
    use crate::testing::record;

    fn line(id: u32, padding: usize) -> Vec<u8> {
        let record = json!({"type": "RECORD", "record": {"data": id}});
        format!("{record}{}\n", " ".repeat(padding)).into_bytes()
    }

    #[tokio::test]
    async fn output_leaves_in_the_order_of_the_turns_and_not_at_all_without_one() {
        let recording = record(async |output| {
            let turns = Turn::queue(3);
            let [first, second, third] = [0, 1, 2].map(|index| output.in_turn(&turns[index]));
            third.write(line(3, 0), 1).await?;
            second.write(line(2, 0), 1).await?;
            first.begin_turn();
            first.write(line(1, 0), 1).await?;
            second.begin_turn();
            Ok(())
        });
        assert_eq!(recording.await.records, [1, 2]);
    }

    #[tokio::test]
    async fn records_that_do_not_fit_wait_for_the_turn_and_follow_those_that_were_held() {
        let recording = record(async |output| {
            let early = output.in_turn(&Turn::queue(1)[0]);
            early.write(line(1, 0), 1).await?;
            let mut large = Box::pin(early.write(line(2, SLACK_BYTES), 1));
            assert!((&mut large).now_or_never().is_none());
            early.begin_turn();
            large.await.map(drop)
        });
        assert_eq!(recording.await.records, [1, 2]);
    }

    #[test]
    fn a_stream_waits_for_room_until_another_frees_it() {
        let turns = Turn::queue(ROOM_BYTES / MAX_SHARE_BYTES + 1);
        for turn in &turns {
            turn.set_table_size(u64::MAX);
        }
        let (last, others) = turns.split_last().unwrap();
        for turn in others {
            assert!(turn.reserve_room().now_or_never().is_some());
        }
        assert!(last.reserve_room().now_or_never().is_none());
        others[0].end_read();
        assert!(last.reserve_room().now_or_never().is_some());
    }
}
