//! Waits for transactions that have committed in the log but are not yet visible to queries.
//!
//! A snapshot or a lookup in that gap would read rows older than changes that were already sent. The gap is
//! very short, unless the commit waits for a synchronous standby.

use std::time::{Duration, Instant};

use tidemark_protocol::{Backoff, Error, Result};

use crate::database::{Database, Row};

/// A writer that is still open after this long, and waits for no standby, had not committed.
const COMMIT_GRACE: Duration = Duration::from_secs(1);
const STANDBY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn wait_until_visible(database: &Database) -> Result<()> {
    // Each open writer's id, and whether the writer may be waiting for a synchronous standby.
    let sql = "SELECT l.transactionid,
                      current_setting('synchronous_standby_names') <> '' AND (a.state IS NULL AND l.pid IS NOT NULL
                        OR EXISTS (SELECT FROM pg_stat_activity w WHERE wait_event = 'SyncRep' AND (w.pid = l.pid OR l.pid IS NULL)))
               FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
               WHERE l.locktype = 'transactionid' AND l.mode = 'ExclusiveLock' AND l.granted
                 AND coalesce(a.datname = current_database(), true) AND a.state IS DISTINCT FROM 'idle in transaction'";
    let began = Instant::now();
    let mut backoff = Backoff::new(Duration::from_millis(2)).up_to(Duration::from_millis(200));
    let mut open = database.query(sql).await?;
    while !open.is_empty() {
        let may_wait_for_standby = open.iter().any(|writer| writer.flag(1));
        if began.elapsed() >= COMMIT_GRACE && !may_wait_for_standby {
            break;
        }
        if began.elapsed() > STANDBY_TIMEOUT {
            return Err(Error::transient(
                "A transaction may be committed in the log and still wait for a synchronous standby, so \
                 tables cannot be read yet. Check the standby. If the standby is healthy, grant the role \
                 pg_read_all_stats, so that the connector can see which transactions wait.",
            ));
        }
        backoff.wait().await;
        // Writers that began during the wait are not in the part of the log that was read.
        let current = database.query(sql).await?;
        let is_awaited = |writer: &Row| open.iter().any(|earlier| earlier.text(0) == writer.text(0));
        open = current.into_iter().filter(is_awaited).collect();
    }
    Ok(())
}
