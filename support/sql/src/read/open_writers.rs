//! Waits a moment for the transactions that may still commit rows below a mark.
//!
//! Missing a transaction could lose its rows; waiting for too many only delays the bookmark.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use tidemark_protocol::cursor::Transactions;
use tidemark_protocol::{Backoff, Result, lock};

use crate::backend::{CursorFacts, CursorSupport};

/// The longest wait of one stream, and of all the streams of a run together.
const STREAM_WAIT: Duration = Duration::from_secs(1);
const RUN_WAIT: Duration = Duration::from_secs(2);

/// Shared by a run's streams, so that one long transaction is waited for only once.
#[derive(Default)]
pub(crate) struct OpenWriters(Mutex<Waits>);

#[derive(Default)]
struct Waits {
    spent: Duration,
    /// When the latest wait ended. Streams that wait side by side spend the time only once.
    counted_until: Option<Instant>,
    long_lived: Transactions,
}

impl Waits {
    fn count_since(&mut self, began: Instant) {
        let began = self.counted_until.map_or(began, |until| until.max(began));
        self.spent += began.elapsed();
        self.counted_until = Some(Instant::now());
    }
}

/// The outcome of a wait.
pub(super) struct Waited {
    /// The transactions of the first listing that are still open.
    pub(super) open: Transactions,
    /// Every transaction of the last listing.
    pub(super) latest: Transactions,
    /// A time before which none of the open transactions began, if one is known.
    pub(super) open_since: Option<DateTime<Utc>>,
}

impl OpenWriters {
    /// Lists the open transactions and waits for them to end. It does not wait if one of them has already
    /// outlasted a wait, in this run or an earlier one.
    pub(super) async fn wait(
        &self,
        server: &impl CursorSupport,
        facts: &CursorFacts,
        awaited_before: Option<&Transactions>,
    ) -> Result<Waited> {
        let mut listing = server.open_transactions(facts, awaited_before.as_slice()).await?;
        let mut open = listing.transactions.clone();
        let earliest = listing.earliest;
        let is_long_lived = open.overlaps(&lock(&self.0).long_lived)
            || awaited_before.is_some_and(|earlier| open.overlaps(earlier));
        let longest_wait = if is_long_lived {
            Duration::ZERO
        } else {
            STREAM_WAIT.min(RUN_WAIT.saturating_sub(lock(&self.0).spent))
        };
        let began = Instant::now();
        let mut backoff = Backoff::new(Duration::from_millis(2)).up_to(Duration::from_millis(100));
        while !open.is_empty() && began.elapsed() < longest_wait {
            backoff.wait().await;
            let awaited: Vec<_> = awaited_before.into_iter().chain([&open]).collect();
            listing = server.open_transactions(facts, &awaited).await?;
            open.keep_open(&listing.transactions);
        }
        let mut waits = lock(&self.0);
        waits.count_since(began);
        let is_reported = open.overlaps(&waits.long_lived);
        if !open.is_empty() && !is_reported && (is_long_lived || longest_wait == STREAM_WAIT) {
            waits.long_lived = open.clone();
            let named = listing
                .names
                .iter()
                .find(|(id, _)| open.running.contains(id) || open.prepared.contains(id));
            log::warn!(
                "A long-lived transaction ({}) is open. Committed rows are sent and none is lost, but until \
                 it ends, rows that were sent are read again in each run, and some may repeat. End it if it \
                 is forgotten.",
                named.map_or("on the primary", |(_, name)| name)
            );
        }
        let open_since = earliest.filter(|_| open.prepared.is_empty());
        Ok(Waited {
            open,
            latest: listing.transactions,
            open_since,
        })
    }
}
