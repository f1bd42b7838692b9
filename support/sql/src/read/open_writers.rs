//! Waits a moment for the transactions that may still commit rows below a mark.
//!
//! Missing one could lose its rows; waiting for too many only delays the bookmark.

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use tidemark_protocol::Result;
use tidemark_protocol::cursor::Transactions;
use tokio::sync::Mutex;

use crate::backend::{CursorFacts, Writers};

/// How long one stream waits, and how long all the streams of a run do.
const STREAM_PATIENCE: Duration = Duration::from_secs(1);
const RUN_PATIENCE: Duration = Duration::from_secs(2);

/// Shared by a run's streams, so that one long transaction is waited for only once.
#[derive(Default)]
pub struct OpenWriters(Mutex<Waits>);

#[derive(Default)]
struct Waits {
    spent: Duration,
    long_lived: Transactions,
}

/// The outcome of a wait.
pub(super) struct Waited {
    /// Those of the first listing that are still open.
    pub(super) open: Transactions,
    pub(super) latest: Transactions,
    /// A time before which none of those began, if one is known.
    pub(super) open_since: Option<DateTime<Utc>>,
}

impl OpenWriters {
    /// Lists the open transactions and waits for them, unless one is known to outlast the wait.
    pub(super) async fn wait(
        &self,
        server: &impl Writers,
        facts: &CursorFacts,
        awaited_before: Option<&Transactions>,
    ) -> Result<Waited> {
        let mut waits = self.0.lock().await;
        let mut listing = server.open_transactions(facts, awaited_before.as_slice()).await?;
        let (mut open, earliest) = (listing.transactions.clone(), listing.earliest);
        let is_reported = open.overlaps(&waits.long_lived);
        let is_hopeless = is_reported || awaited_before.is_some_and(|earlier| open.overlaps(earlier));
        let patience = if is_hopeless {
            Duration::ZERO
        } else {
            STREAM_PATIENCE.min(RUN_PATIENCE.saturating_sub(waits.spent))
        };
        let (began, mut pause) = (Instant::now(), Duration::from_millis(2));
        while !open.is_empty() && began.elapsed() < patience {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(100));
            let awaited: Vec<_> = awaited_before.into_iter().chain([&open]).collect();
            listing = server.open_transactions(facts, &awaited).await?;
            open.keep_open(&listing.transactions);
        }
        waits.spent += began.elapsed();
        if !open.is_empty() && !is_reported && (is_hopeless || patience == STREAM_PATIENCE) {
            waits.long_lived = open.clone();
            let named = listing
                .names
                .iter()
                .find(|(id, _)| open.running.contains(id) || open.prepared.contains(id));
            log::warn!(
                "A long-lived transaction ({}) is open. Committed rows are sent and none is lost, but until it \
                 ends, rows that were sent are read again in each run, and some may repeat. End it if it is forgotten.",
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
