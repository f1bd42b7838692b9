//! Lists the statements and transactions that may still commit rows.
//!
//! A cursor must not pass a row that is still to commit. `NOW()` is fixed when a statement starts, but InnoDB
//! lists the statement only once it has its table's lock. So running statements are listed first, from the
//! process list, and InnoDB's transactions second: a statement that ends in between has either committed or
//! left a transaction in the second list. InnoDB caches its list, so the list is trusted only if it shows the
//! query that asked for it.
//!
//! In [`Transactions`], statements go under `running` and InnoDB's transactions under `prepared`.

use std::time::Duration;

use tidemark_protocol::cursor::Transactions;
use tidemark_protocol::{Error, Result};
use tidemark_sql::backend::OpenTransactions;
use tidemark_sql::pool::MARKER;

use crate::database::{Database, Row};
use crate::failure::NEEDS_GLOBAL_PRIVILEGE;
use crate::quote;

/// InnoDB renews its list only when nobody has read it for a tenth of a second.
const CACHE_MILLIS: u64 = 105;
const TRIES: u32 = 6;

/// The id that stands for whatever a stale list hid. It counts as a statement, so the cursor waits for a
/// fresh list.
const UNLISTED: &str = "unlisted";

pub(crate) async fn can_see_transactions(database: &Database) -> Result<bool> {
    // This table needs the same privilege as the list of transactions, but has no cache to disturb.
    match database
        .try_query("SELECT count(*) FROM information_schema.INNODB_CMP")
        .await?
    {
        Err(error) if error.number == NEEDS_GLOBAL_PRIVILEGE => Ok(false),
        outcome => outcome.map(|_| true).map_err(Error::from),
    }
}

/// Without PROCESS, only the user's own statements are listed.
pub(super) async fn list(
    database: &Database,
    has_process: bool,
    awaited: &[&Transactions],
) -> Result<OpenTransactions> {
    let mut listing = OpenTransactions::default();
    add_statements(database, awaited, &mut listing).await?;
    if !has_process {
        return Ok(listing);
    }
    // Each list can take a tenth of a second, so one serves all the streams that have asked before it began.
    let load = |_| async { Ok(vec![fresh_transactions(database).await?]) };
    let transactions = database.transactions.look_up((), load).await?;
    // A detached XA transaction has thread 0, and a new start time after a restart. It could be any awaited
    // transaction, as could one that a stale list hides, so all of those still count as open.
    if transactions
        .as_ref()
        .is_none_or(|rows| rows.iter().any(|row| row.number(0) == Some(0)))
    {
        listing
            .transactions
            .prepared
            .extend(awaited.iter().flat_map(|awaited| awaited.prepared.clone()));
    }
    let Some(transactions) = transactions else {
        listing.transactions.running.insert(UNLISTED.to_owned());
        listing.names.push((
            UNLISTED.to_owned(),
            "unknown, because another client keeps reading innodb_trx".to_owned(),
        ));
        return Ok(listing);
    };
    for row in transactions {
        let id = format!("{}@{}", row.text(0), row.text(1));
        listing.names.push((
            id.clone(),
            format!("thread {}, since {}", row.text(0), row.text(1)),
        ));
        listing.transactions.prepared.insert(id);
    }
    Ok(listing)
}

/// Lists the running statements. A statement's only id is its thread and start time, which is exact to about
/// a second. So a statement that matches an awaited one within two seconds keeps that one's id.
async fn add_statements(
    database: &Database,
    awaited: &[&Transactions],
    listing: &mut OpenTransactions,
) -> Result<()> {
    let sql = format!(
        "SELECT ID, UNIX_TIMESTAMP() - TIME, USER, TIME FROM information_schema.PROCESSLIST
         WHERE INFO IS NOT NULL AND ID <> CONNECTION_ID() AND COMMAND <> 'Sleep' AND LOCATE({}, INFO) <> 1",
        quote::text(MARKER)
    );
    for row in database.query(&sql).await? {
        let thread = row.text(0);
        let start = row.number(1).unwrap_or_default();
        let is_same = |id: &&String| {
            let began = id
                .strip_prefix(&*thread)
                .and_then(|rest| rest.strip_prefix('@')?.parse::<u64>().ok());
            began.is_some_and(|began| start <= began + 2)
        };
        let mut ids: Vec<_> = awaited
            .iter()
            .flat_map(|awaited| &awaited.running)
            .filter(is_same)
            .cloned()
            .collect();
        if ids.is_empty() {
            ids.push(format!("{thread}@{start}"));
        }
        for id in ids {
            listing.names.push((
                id.clone(),
                format!(
                    "thread {thread}, user {}, running for {} s",
                    row.text(2),
                    row.text(3)
                ),
            ));
            listing.transactions.running.insert(id);
        }
    }
    Ok(())
}

/// The thread and start time of each transaction of other clients, or `None` if every attempt got a stale
/// list.
async fn fresh_transactions(database: &Database) -> Result<Option<Vec<Row>>> {
    for attempt in 0..TRIES {
        if attempt > 0 {
            tokio::time::sleep(Duration::from_millis(
                CACHE_MILLIS + fastrand::u64(..u64::from(attempt) * 30),
            ))
            .await;
        }
        let nonce = format!("{MARKER}{:016x} */", fastrand::u64(..));
        let sql = format!(
            "START TRANSACTION WITH CONSISTENT SNAPSHOT; SELECT {nonce} trx_mysql_thread_id, trx_started,
               trx_mysql_thread_id = CONNECTION_ID() AND LOCATE({}, trx_query) > 0, LOCATE({}, trx_query) > 0
             FROM information_schema.INNODB_TRX; COMMIT",
            quote::text(&nonce),
            quote::text(MARKER)
        );
        // After an error the transaction is still open, so the connection is not shared, and then closed.
        let (mut connection, mut lease) = database.pool.acquire().await?;
        let sql = format!("{} {sql}", lease.marker);
        let mut rows = match lease.wait(connection.query(&sql)).await?? {
            Ok(rows) => rows,
            // The next attempt finds the privilege gone, and relies on a lookback.
            Err(error) if error.number == NEEDS_GLOBAL_PRIVILEGE => {
                let message = "the user lost the PROCESS privilege during the read. Grant it again, or run the sync again.";
                return Err(Error::transient(message).with_cause(error));
            }
            Err(error) => return Err(error.into()),
        };
        lease.give_back(connection);
        if rows.iter().any(|row| row.flag(2)) {
            rows.retain(|row| !row.flag(3));
            return Ok(Some(rows));
        }
    }
    Ok(None)
}
