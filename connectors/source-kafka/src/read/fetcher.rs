//! Chooses how long a broker may take over a fetch.
//!
//! A broker holds a fetch at a partition's end for the whole of `fetch.wait.max.ms`, and every later request on that
//! connection waits behind it. So the run's consumer allows almost no wait. But before Kafka 3.8, the same setting
//! also ends a read from tiered storage, and the broker then replies with no messages. A read that stalls in that way
//! goes on with a consumer of its own that allows more, because a consumer's settings cannot be changed.

use std::ops::Deref;
use std::time::Duration;

use tidemark_protocol::Result;

use crate::cluster::{Client, Cluster};

/// The waits to try in turn. All are below the client's `socket.timeout.ms`.
const LONG_WAITS: [Duration; 3] = [
    Duration::from_secs(2),
    Duration::from_secs(8),
    Duration::from_secs(32),
];
/// A read has stalled when no message has come for its wait and this much more.
const STALL_MARGIN: Duration = Duration::from_secs(2);

/// `None` is the wait of the run's own consumer.
#[derive(Clone, Copy, Default)]
pub(super) struct FetchWait(Option<Duration>);

impl FetchWait {
    /// The next wait to try, if no message has come for so long that this one may be too short.
    pub(super) fn after_stall(self, idle: Duration) -> Option<Self> {
        let current = self.0.unwrap_or_default();
        if idle <= current + STALL_MARGIN {
            return None;
        }
        LONG_WAITS
            .into_iter()
            .find(|wait| *wait > current)
            .map(|wait| Self(Some(wait)))
    }
}

/// The consumer for one assignment.
pub(super) struct Fetcher<'a> {
    shared: &'a Client,
    /// Never used for a second assignment, which would wait behind the last fetch of the first.
    own: Option<Client>,
}

impl<'a> Fetcher<'a> {
    pub(super) fn new(cluster: &'a Cluster, wait: FetchWait) -> Result<Self> {
        let own = wait.0.map(|wait| cluster.consumer_with_wait(wait)).transpose()?;
        Ok(Self {
            shared: &cluster.consumer,
            own,
        })
    }
}

impl Deref for Fetcher<'_> {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.own.as_ref().unwrap_or(self.shared)
    }
}

impl Drop for Fetcher<'_> {
    /// Closing a consumer waits for the brokers, which the read need not do.
    fn drop(&mut self) {
        if let Some(consumer) = self.own.take() {
            std::thread::spawn(move || drop(consumer));
        }
    }
}
