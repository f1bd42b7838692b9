//! Waits for transactions that are in the binlog but not yet visible to queries, as when a commit waits for a
//! semi-synchronous replica.
//!
//! Without the wait their rows would be lost: the snapshot would not see them, and the table's changes are
//! read only from a later position.

use std::time::{Duration, Instant};

use tidemark_protocol::{Error, Result};

use super::{current_end, file_position, grant_remedy};
use crate::cdc::position::FilePosition;
use crate::database::{Database, Row};
use crate::read;

const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn wait_for_commits(database: &Database) -> Result<()> {
    let began = Instant::now();
    let has_process = read::can_see_transactions(database).await?;
    let end = current_end(database).await?;
    let mut awaited = committing(database, has_process, &end).await?;
    while !awaited.is_empty() {
        if began.elapsed() > TIMEOUT {
            let mut message =
                "A commit is in the binlog and still not visible, so tables cannot be read yet. \
                 Check the server's semi-synchronous replicas, and run the sync again."
                    .to_owned();
            if !has_process {
                let remedy = grant_remedy(database, "PROCESS").await?;
                message += &format!(" On a busy server, only the process list tells commits apart. {remedy}");
            }
            return Err(Error::transient(message));
        }
        tokio::time::sleep(Duration::from_millis(5).max(began.elapsed() / 100)).await;
        let still = committing(database, has_process, &end).await?;
        awaited.retain(|commit| still.contains(commit));
    }
    Ok(())
}

/// An id for each commit that is under way. Where the server cannot tell commits apart, one id stands for
/// all.
async fn committing(database: &Database, has_process: bool, end: &FilePosition) -> Result<Vec<String>> {
    if has_process {
        let sql = "SELECT ID FROM information_schema.PROCESSLIST WHERE ID <> CONNECTION_ID() \
            AND COMMAND NOT LIKE 'Binlog%' AND (LOWER(STATE) LIKE '%commit%' \
            OR LOWER(STATE) LIKE '%semi-sync ack from %' OR LOWER(STATE) = 'query end')";
        return Ok(database
            .query(sql)
            .await?
            .iter()
            .map(|row| row.text(0).into_owned())
            .collect());
    }
    if database.is_mariadb {
        // MariaDB tells any user how far into the binlog a query sees.
        let status = |name| {
            format!(
                "(SELECT VARIABLE_VALUE FROM information_schema.SESSION_STATUS \
                 WHERE VARIABLE_NAME = '{name}')"
            )
        };
        let sql = format!(
            "SELECT {}, {}",
            status("BINLOG_SNAPSHOT_FILE"),
            status("BINLOG_SNAPSHOT_POSITION")
        );
        let visible = file_position(&database.query_one(&sql).await?);
        let is_behind = visible.order(end).is_lt();
        return Ok(if is_behind {
            vec!["any".to_owned()]
        } else {
            Vec::new()
        });
    }
    // In MySQL a transaction owns its GTID, or counts as an anonymous one, from when it is logged until it is
    // visible.
    let sql = "SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'; SELECT @@global.gtid_owned";
    let rows = database.query(sql).await?;
    let has_anonymous = rows.first().is_none_or(|row| row.number(1) != Some(0));
    let mut commits = rows.last().map(owned_gtids).unwrap_or_default();
    if has_anonymous {
        commits.push("anonymous".to_owned());
    }
    Ok(commits)
}

/// Parses text such as `source:7#12:8#15,source:3#9`, in which each number is followed by the thread that
/// owns it.
fn owned_gtids(row: &Row) -> Vec<String> {
    row.text(0)
        .split([':', ','])
        .filter(|part| part.contains('#'))
        .map(str::to_owned)
        .collect()
}
