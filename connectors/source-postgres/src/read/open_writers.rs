//! Finds the transactions that may still commit rows below a mark, and waits a moment for them.
//!
//! Every transaction holds a lock on its own virtual id from its first instant, before it writes,
//! and any role may see that lock. Missing one could lose its rows; listing too many only delays the bookmark.

use std::ops::Range;
use std::time::{Duration, Instant};

use tidemark_protocol::Result;
use tidemark_protocol::cursor::Transactions;
use tokio::sync::Mutex;

use crate::database::{Database, MARKER};
use crate::quote;

/// How long one stream waits, and how long all the streams of a run do.
const STREAM_PATIENCE: Duration = Duration::from_secs(1);
const RUN_PATIENCE: Duration = Duration::from_secs(2);

/// Shared by a run's streams, so that one long transaction is waited for only once.
#[derive(Default)]
pub(crate) struct OpenWriters(Mutex<Waits>);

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
}

/// Open transactions, and a description of each by its id.
struct Listing {
    transactions: Transactions,
    names: Vec<(String, String)>,
}

impl OpenWriters {
    /// Lists the open transactions and waits for them, unless one is known to outlast the wait.
    pub(super) async fn wait(
        &self,
        database: &Database,
        awaited_before: Option<&Transactions>,
    ) -> Result<Waited> {
        let mut waits = self.0.lock().await;
        let mut listing = list(database).await?;
        let mut open = listing.transactions.clone();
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
            listing = list(database).await?;
            open.keep_open(&listing.transactions);
        }
        waits.spent += began.elapsed();
        if !open.is_empty() && !is_reported && (is_hopeless || patience == STREAM_PATIENCE) {
            waits.long_lived = open.clone();
            let named =
                listing.names.iter().find(|(id, _)| open.running.contains(id) || open.prepared.contains(id));
            log::warn!(
                "A long-lived transaction ({}) is open. Committed rows are sent and none is lost, but until it \
                 ends each run reads the rows since it began again, to skip those already sent. End it if it is forgotten.",
                named.map_or("on the primary", |(_, name)| name)
            );
        }
        // An earlier run on a standby knew the transactions that it waited for only by their bounds.
        if !database.facts.is_standby && awaited_before.is_some_and(|earlier| earlier.span.is_some()) {
            listing.transactions.span = running_ids(database).await?;
        }
        Ok(Waited { open, latest: listing.transactions })
    }
}

/// The bounds of the ids of open transactions, if there are any.
async fn running_ids(database: &Database) -> Result<Option<Range<u64>>> {
    let sql = "SELECT pg_snapshot_xmin(s), pg_snapshot_xmax(s) FROM pg_current_snapshot() s";
    let row = database.query_one(sql).await?;
    Ok(Some(row.parse(0)?..row.parse(1)?).filter(|span| !span.is_empty()))
}

async fn list(database: &Database) -> Result<Listing> {
    let mut listing = Listing { transactions: Transactions::default(), names: Vec::new() };
    if database.facts.is_standby {
        // A standby knows of the primary's transactions only once they have written.
        listing.transactions.span = running_ids(database).await?;
        return Ok(listing);
    }
    // Autovacuum is the process without a user. Prepared transactions are listed last, so that one
    // that is being prepared shows in at least one of the two lists.
    let sql = format!(
        "SELECT false, l.virtualxid, concat_ws(', ', 'pid ' || l.pid, 'user ' || a.usename,
                  'application ' || nullif(a.application_name, ''), 'since ' || a.xact_start)
         FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
         WHERE l.locktype = 'virtualxid' AND l.mode = 'ExclusiveLock' AND l.pid <> pg_backend_pid()
           AND (a.pid IS NULL OR a.datname = current_database() AND a.usesysid IS NOT NULL
                AND NOT (a.usename = session_user AND starts_with(a.query, {})))
         ORDER BY a.xact_start;
         SELECT true, transaction::text, concat('prepared as ', quote_literal(gid), ' at ', prepared)
         FROM pg_prepared_xacts WHERE database = current_database()",
        quote::text(MARKER)
    );
    for row in database.query(&sql).await? {
        let transactions = &mut listing.transactions;
        let ids = if row.flag(0) { &mut transactions.prepared } else { &mut transactions.running };
        ids.insert(row.text(1).to_owned());
        listing.names.push((row.text(1).to_owned(), row.text(2).to_owned()));
    }
    Ok(listing)
}
