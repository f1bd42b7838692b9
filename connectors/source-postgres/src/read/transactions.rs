//! Lists the transactions that may still commit rows.
//!
//! No writer is missed: every transaction locks its own virtual id when it begins, before it writes, and any
//! role may see that lock.

use std::ops::Range;

use chrono::DateTime;
use tidemark_protocol::Result;
use tidemark_protocol::cursor::Transactions;
use tidemark_sql::backend::OpenTransactions;
use tidemark_sql::pool::MARKER;

use super::citus;
use crate::database::Database;
use crate::quote;

/// How many later transactions on a connection count as part of the same script. With no limit, the wait for
/// a busy connection would never end.
const SCRIPT_TRANSACTIONS: u64 = 3;

/// The ids from the oldest open transaction's up to the next to be given out.
pub(super) async fn id_span(database: &Database) -> Result<Range<u64>> {
    let sql = "SELECT pg_snapshot_xmin(s), pg_snapshot_xmax(s) FROM pg_current_snapshot() s";
    let row = database.query_one(sql).await?;
    Ok(row.parse(0)?..row.parse(1)?)
}

async fn running_ids(database: &Database) -> Result<Option<Range<u64>>> {
    Ok(Some(id_span(database).await?).filter(|span| !span.is_empty()))
}

/// With `is_distributed`, the transactions on the other nodes of a Citus cluster are listed too.
pub(super) async fn list(
    database: &Database,
    is_distributed: bool,
    awaited: &[&Transactions],
) -> Result<OpenTransactions> {
    let mut listing = OpenTransactions::default();
    if database.facts.platform.fork.is_some() {
        // A fork's writers count as hidden, so the lookback covers them.
        return Ok(listing);
    }
    if database.facts.is_standby {
        // A standby knows of the primary's transactions only once they have written.
        listing.transactions.span = running_ids(database).await?;
        return Ok(listing);
    }
    // Autovacuum is excluded as the process without a user. Prepared transactions are listed last, so that
    // a transaction that is being prepared shows in at least one of the two lists.
    let running = format!(
        "SELECT false, l.virtualxid, concat_ws(', ', 'pid ' || l.pid, 'user ' || a.usename,
                  'application ' || nullif(a.application_name, ''), 'since ' || a.xact_start),
                floor(extract(epoch FROM coalesce(a.xact_start, pg_postmaster_start_time())))::int8
         FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
         WHERE l.locktype = 'virtualxid' AND l.mode = 'ExclusiveLock' AND l.pid <> pg_backend_pid()
           AND (a.pid IS NULL OR a.datname = current_database() AND a.usesysid IS NOT NULL
                AND NOT (a.usename = session_user AND starts_with(a.query, {})))
         ORDER BY a.xact_start",
        quote::text(MARKER)
    );
    let prepared =
        "SELECT true, transaction::text, concat('prepared as ', quote_literal(gid), ' at ', prepared), NULL
                    FROM pg_prepared_xacts WHERE database = current_database()";
    let mut rows = database.query(&format!("{running}; {prepared}")).await?;
    if is_distributed {
        // A transaction running on one node is prepared on the others, so all running ones are listed first.
        rows.extend(citus::transactions_of_all_nodes(database, &running).await?);
        rows.extend(citus::transactions_of_all_nodes(database, prepared).await?);
    }
    for row in rows {
        let transactions = &mut listing.transactions;
        let ids = if row.flag(0) {
            &mut transactions.prepared
        } else {
            &mut transactions.running
        };
        ids.insert(row.text(1).to_owned());
        let began = row
            .parse(3)
            .ok()
            .and_then(|second| DateTime::from_timestamp(second, 0));
        listing.earliest = listing.earliest.into_iter().chain(began).min();
        listing
            .names
            .push((row.text(1).to_owned(), row.text(2).to_owned()));
    }
    for awaited in awaited {
        follow_scripts(&mut listing.transactions, awaited);
    }
    // If an earlier run was on a standby, it saved only the range of ids that it was waiting for.
    if awaited.iter().any(|awaited| awaited.span.is_some()) {
        listing.transactions.span = running_ids(database).await?;
    }
    Ok(listing)
}

/// Counts an awaited transaction as open while one of the next few on its connection is open. All the
/// transactions of a script that is sent as one message share the same `now()`.
fn follow_scripts(listed: &mut Transactions, awaited: &Transactions) {
    let mut continued = Vec::new();
    for id in &awaited.running {
        // A virtual id is `backend/number`, and the number rises by one with each transaction.
        if let Some((backend, number)) = id.split_once('/')
            && let Ok(number) = number.parse::<u64>()
            && (1..=SCRIPT_TRANSACTIONS)
                .any(|step| listed.running.contains(&format!("{backend}/{}", number + step)))
        {
            continued.push(id.clone());
        }
    }
    listed.running.extend(continued);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running(ids: &[&str]) -> Transactions {
        let mut transactions = Transactions::default();
        transactions.running.extend(ids.iter().map(|id| (*id).to_owned()));
        transactions
    }

    #[test]
    fn a_script_is_followed_for_three_transactions_on_its_own_connection() {
        let mut listed = running(&["3/13", "4/14"]);
        follow_scripts(&mut listed, &running(&["3/10", "4/10", "5/12"]));
        assert_eq!(listed.running, running(&["3/10", "3/13", "4/14"]).running);
    }
}
