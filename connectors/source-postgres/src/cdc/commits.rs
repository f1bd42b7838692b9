//! Waits for transactions that are in the log and not yet visible.
//!
//! That gap is an instant, unless a commit waits for a synchronous standby.

use std::time::{Duration, Instant};

use tidemark_protocol::{Backoff, Error, Result};

use crate::database::Database;

/// A writer that is still open after this long, and waits for no standby, had not committed.
const INSTANT: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn wait_until_visible(database: &Database) -> Result<()> {
    let sql = "SELECT l.transactionid,
                      current_setting('synchronous_standby_names') <> '' AND (a.state IS NULL AND l.pid IS NOT NULL
                        OR EXISTS (SELECT FROM pg_stat_activity w WHERE wait_event = 'SyncRep' AND (w.pid = l.pid OR l.pid IS NULL)))
               FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
               WHERE l.locktype = 'transactionid' AND l.mode = 'ExclusiveLock' AND l.granted
                 AND coalesce(a.datname = current_database(), true) AND a.state IS DISTINCT FROM 'idle in transaction'";
    let began = Instant::now();
    let mut backoff = Backoff::new(Duration::from_millis(2)).up_to(Duration::from_millis(200));
    let mut open = database.query(sql).await?;
    while !open.is_empty() && (began.elapsed() < INSTANT || open.iter().any(|writer| writer.flag(1))) {
        if began.elapsed() > PATIENCE {
            return Err(Error::transient(
                "A transaction may be committed in the log and still wait for a synchronous standby, so tables cannot be \
                 read yet. Check the standby. If it is well, grant the role pg_read_all_stats, so that it can tell.",
            ));
        }
        backoff.wait().await;
        let mut still = database.query(sql).await?;
        still.retain(|writer| open.iter().any(|earlier| earlier.text(0) == writer.text(0)));
        open = still;
    }
    Ok(())
}
