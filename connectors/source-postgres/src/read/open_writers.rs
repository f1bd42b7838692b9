//! Finds the transactions that may still commit rows below a mark, and waits a moment for them.
//!
//! Every transaction holds a lock on its own virtual id from its first instant, before it writes,
//! and any role may see that lock. Missing one could lose its rows; listing too many only delays the bookmark.

use std::ops::Range;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use tidemark_protocol::Result;
use tidemark_protocol::cursor::Transactions;
use tokio::sync::Mutex;

use crate::database::{Database, MARKER};
use crate::quote;

/// How long one stream waits, and how long all the streams of a run do.
const STREAM_PATIENCE: Duration = Duration::from_secs(1);
const RUN_PATIENCE: Duration = Duration::from_secs(2);

/// How far a connection is followed. Any further, and a busy one would never seem to end.
const SCRIPT_TRANSACTIONS: u64 = 3;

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
    /// A time before which none of those began, if one is known.
    pub(super) open_since: Option<DateTime<Utc>>,
}

/// Open transactions, and a description of each by its id.
struct Listing {
    transactions: Transactions,
    names: Vec<(String, String)>,
    /// No running transaction began before this.
    earliest: Option<DateTime<Utc>>,
}

impl Listing {
    /// Counts an awaited transaction as open while one of the next few on its connection is. All the
    /// transactions of a script that is sent as one message share its `now()`.
    fn follow_scripts(&mut self, awaited: &Transactions) {
        let goes_on = |id: &&String| {
            let parts =
                id.split_once('/').and_then(|(backend, number)| Some((backend, number.parse::<u64>().ok()?)));
            parts.is_some_and(|(backend, number)| {
                (1..=SCRIPT_TRANSACTIONS)
                    .any(|step| self.transactions.running.contains(&format!("{backend}/{}", number + step)))
            })
        };
        let continued: Vec<_> = awaited.running.iter().filter(goes_on).cloned().collect();
        self.transactions.running.extend(continued);
    }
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
            listing = list(database).await?;
            listing.follow_scripts(&open);
            open.keep_open(&listing.transactions);
        }
        waits.spent += began.elapsed();
        if !open.is_empty() && !is_reported && (is_hopeless || patience == STREAM_PATIENCE) {
            waits.long_lived = open.clone();
            let named =
                listing.names.iter().find(|(id, _)| open.running.contains(id) || open.prepared.contains(id));
            log::warn!(
                "A long-lived transaction ({}) is open. Committed rows are sent and none is lost, but until it \
                 ends, rows that were sent are read again in each run, and some may repeat. End it if it is forgotten.",
                named.map_or("on the primary", |(_, name)| name)
            );
        }
        // An earlier run on a standby knew the transactions that it waited for only by their bounds.
        if !database.facts.is_standby && awaited_before.is_some_and(|earlier| earlier.span.is_some()) {
            listing.transactions.span = running_ids(database).await?;
        }
        awaited_before.inspect(|earlier| listing.follow_scripts(earlier));
        let open_since = earliest.filter(|_| open.prepared.is_empty());
        Ok(Waited { open, latest: listing.transactions, open_since })
    }
}

/// The bounds of the ids of open transactions, if there are any.
async fn running_ids(database: &Database) -> Result<Option<Range<u64>>> {
    let sql = "SELECT pg_snapshot_xmin(s), pg_snapshot_xmax(s) FROM pg_current_snapshot() s";
    let row = database.query_one(sql).await?;
    Ok(Some(row.parse(0)?..row.parse(1)?).filter(|span| !span.is_empty()))
}

async fn list(database: &Database) -> Result<Listing> {
    let mut listing = Listing { transactions: Transactions::default(), names: Vec::new(), earliest: None };
    if database.facts.is_standby {
        // A standby knows of the primary's transactions only once they have written.
        listing.transactions.span = running_ids(database).await?;
        return Ok(listing);
    }
    // Autovacuum is the process without a user. Prepared transactions are listed last, so that one
    // that is being prepared shows in at least one of the two lists.
    let sql = format!(
        "SELECT false, l.virtualxid, concat_ws(', ', 'pid ' || l.pid, 'user ' || a.usename,
                  'application ' || nullif(a.application_name, ''), 'since ' || a.xact_start),
                floor(extract(epoch FROM coalesce(a.xact_start, pg_postmaster_start_time())))::int8
         FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
         WHERE l.locktype = 'virtualxid' AND l.mode = 'ExclusiveLock' AND l.pid <> pg_backend_pid()
           AND (a.pid IS NULL OR a.datname = current_database() AND a.usesysid IS NOT NULL
                AND NOT (a.usename = session_user AND starts_with(a.query, {})))
         ORDER BY a.xact_start;
         SELECT true, transaction::text, concat('prepared as ', quote_literal(gid), ' at ', prepared), NULL
         FROM pg_prepared_xacts WHERE database = current_database()",
        quote::text(MARKER)
    );
    for row in database.query(&sql).await? {
        let transactions = &mut listing.transactions;
        let ids = if row.flag(0) { &mut transactions.prepared } else { &mut transactions.running };
        ids.insert(row.text(1).to_owned());
        let began = row.parse(3).ok().and_then(|second| DateTime::from_timestamp(second, 0));
        listing.earliest = listing.earliest.into_iter().chain(began).min();
        listing.names.push((row.text(1).to_owned(), row.text(2).to_owned()));
    }
    Ok(listing)
}
