//! Keeps a cursor safe on a Citus cluster, where every node can take writes.
//!
//! The coordinator does not list a transaction that began on a worker, so every node is asked for its own.
//! Citus's cluster-wide views skip a node that does not answer, which would count that node's transactions as
//! ended. Here such a node fails the stream.

use tidemark_protocol::{Error, Failure, Result};

use super::OpenTable;
use crate::database::{Database, Row};
use crate::quote;

/// Each worker takes sequence values from its own range. The lowest of those ranges starts here.
const FIRST_WORKER_VALUE: i64 = 1 << 48;

/// Runs a query for open transactions on every node. Each id begins with the number of its node.
pub(super) async fn transactions_of_all_nodes(database: &Database, query: &str) -> Result<Vec<Row>> {
    let command =
        format!("SELECT coalesce(json_agg(t), '[]') FROM ({query}) AS t(is_prepared, id, name, began)");
    let sql = format!(
        "SELECT t.is_prepared, concat(nodeid, ':', t.id), concat('on Citus node ', nodeid, ', ', t.name), t.began,
                CASE WHEN NOT success THEN concat('node ', nodeid, ' did not answer: ', result) END
         FROM pg_catalog.run_command_on_all_nodes({})
         LEFT JOIN json_to_recordset(CASE WHEN success THEN result::json END)
           AS t(is_prepared bool, id text, name text, began int8) ON true
         WHERE t.id IS NOT NULL OR NOT success",
        quote::text(&command)
    );
    let rows = match database.query(&sql).await {
        Ok(rows) => rows,
        Err(error) if error.failure() == Failure::Transient => return Err(error),
        Err(error) => {
            return Err(error.context(
                "a cursor must see the open transactions of all Citus nodes. That takes Citus 11 or later, \
                 and the right to execute run_command_on_all_nodes()",
            ));
        }
    };
    if let Some(failure) = rows.iter().find_map(|row| row.get(4)) {
        return Err(Error::transient(format!(
            "a cursor must see the open transactions of all Citus nodes, and {failure}. Run the sync again \
             once the role can log in to every node from this one."
        )));
    }
    Ok(rows)
}

/// Fails on a worker that does not know its coordinator, and so cannot ask for that node's transactions.
pub(super) async fn require_known_coordinator(database: &Database) -> Result<()> {
    let sql = "SELECT FROM pg_catalog.pg_dist_local_group
               WHERE groupid <> 0 AND NOT EXISTS (SELECT FROM pg_catalog.pg_dist_node WHERE groupid = 0)";
    if database.query(sql).await?.is_empty() {
        return Ok(());
    }
    Err(Error::config(
        "this Citus worker cannot see the coordinator's open transactions, so a cursor could miss their \
         rows. Connect to the coordinator, or run citus_set_coordinator_host() there.",
    ))
}

/// Fails if a worker has filled a sequence column. Its values are above all that other nodes will assign.
pub(super) async fn refuse_numbers_from_workers(open: &OpenTable, column: &str) -> Result<()> {
    let sql = format!(
        "SELECT 1 FROM {} WHERE {} >= {FIRST_WORKER_VALUE} LIMIT 1",
        open.name,
        quote::name(column)
    );
    if open.database.query(&sql).await?.is_empty() {
        return Ok(());
    }
    Err(Error::config(format!(
        "rows were inserted through a Citus worker, and each node numbers `{column}` from a range of its \
         own. So new rows can have lower numbers than delivered ones, and would be missed. Use a date as the \
         cursor."
    )))
}
