//! Chooses how long a broker may take over a fetch.
//!
//! A broker holds a fetch at a partition's end for the whole of `fetch.wait.max.ms`, and every later request
//! on that connection waits behind it. So the run's shared consumer allows almost no wait. But before Kafka
//! 3.8, the same setting also ends a read from tiered storage, and the broker then replies with no messages.
//! A read that stalls in that way continues with a new consumer that allows a longer wait, because a
//! consumer's settings cannot be changed.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tidemark_protocol::Result;

use super::fetch_size::FIRST_FETCH_BYTES;
use crate::client::Client;
use crate::cluster::Cluster;

/// The waits to try in turn. All are below the client's `socket.timeout.ms`.
const LONG_WAITS: [Duration; 3] = [
    Duration::from_secs(2),
    Duration::from_secs(8),
    Duration::from_secs(32),
];
/// A read has stalled when no message has come for its fetch wait plus this margin.
const STALL_MARGIN: Duration = Duration::from_secs(2);

/// `None` stands for the short wait of the shared consumer.
#[derive(Clone, Copy, Default)]
pub(super) struct FetchWait(Option<Duration>);

impl FetchWait {
    /// The next wait to try, if the read has been `idle` for so long that this wait may be too short.
    pub(super) fn after_stall(self, idle: Duration) -> Option<Self> {
        let current = self.0.unwrap_or_default();
        if idle <= current + STALL_MARGIN {
            return None;
        }
        let longer = LONG_WAITS.into_iter().find(|wait| *wait > current)?;
        Some(Self(Some(longer)))
    }
}

/// The consumer for one assignment: the shared one, or a temporary one with a longer wait or larger fetches.
pub(super) struct FetchConsumer<'a> {
    shared: &'a Client,
    /// Never used for a second assignment, which would wait behind the last fetch of the first.
    temporary: Option<Arc<Client>>,
}

impl<'a> FetchConsumer<'a> {
    pub(super) fn new(cluster: &'a Cluster, wait: FetchWait, fetch_bytes: usize) -> Result<Self> {
        let mut temporary = None;
        if wait.0.is_some() || fetch_bytes != FIRST_FETCH_BYTES {
            temporary = Some(cluster.other_consumer(wait.0, fetch_bytes)?);
        }
        Ok(Self {
            shared: &cluster.consumer,
            temporary,
        })
    }
}

impl Deref for FetchConsumer<'_> {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.temporary.as_deref().unwrap_or(self.shared)
    }
}

impl Drop for FetchConsumer<'_> {
    /// Closing a consumer waits for the brokers, so another thread does it.
    fn drop(&mut self) {
        if let Some(consumer) = self.temporary.take() {
            std::thread::spawn(move || drop(consumer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_grows_only_after_a_stall_that_outlasts_it() {
        let next_wait = |wait: Option<u64>, idle| {
            let longer = FetchWait(wait.map(Duration::from_secs)).after_stall(Duration::from_secs(idle))?;
            Some(longer.0?.as_secs())
        };
        assert_eq!(next_wait(None, 2), None);
        assert_eq!(next_wait(None, 3), Some(2));
        assert_eq!(next_wait(Some(2), 4), None);
        assert_eq!(next_wait(Some(2), 5), Some(8));
        assert_eq!(next_wait(Some(8), 11), Some(32));
        assert_eq!(next_wait(Some(32), 1000), None);
    }
}
