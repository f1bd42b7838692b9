//! Decides which tables' changes can be read, for `discover`, `check` and `read`.

use futures_util::future::try_join_all;
use tidemark_protocol::{ConfiguredStream, Error, Result, StreamId};
use tidemark_sql::batcher::MAX_QUESTIONS;
use tidemark_sql::cdc::{FollowedTable, Log, LogError};
use tidemark_sql::{CatalogTable, ChangeTracking};

use super::dump::{Dump, DumpStart};
use super::position::FilePosition;
use super::server::{BinlogStatus, provider, retention};
use super::{Binlog, charsets};
use crate::database::Database;
use crate::quote;
use crate::source::MySql;
use crate::table::Table;

/// Fails with the reason if the binlog does not hold a table's changes.
fn verify(table: &Table) -> Result<()> {
    let reason = if table.common.is_derived {
        "it is a view, so the binlog holds none of its changes"
    } else if table.is_versioned {
        "it is system-versioned, so the binlog shows its history and not its changes"
    } else if table.has_external_rows {
        "its engine keeps its rows elsewhere, so the binlog lacks their changes"
    } else {
        return Binlog::FIELDS.require_free_names(&table.common);
    };
    Err(Error::config(format!("{reason}. Use full refresh.")))
}

/// Prepares a stream's table for reading its changes, or says why they cannot be read.
pub(super) fn follow(table: Table, configured: &ConfiguredStream) -> Result<FollowedTable<Table>> {
    verify(&table)?;
    let followed = FollowedTable::new(configured, Binlog::FIELDS, table.common.clone(), table)?;
    for index in &followed.selected {
        let column = &followed.native.declared[*index];
        if column.charset.as_deref() == Some(charsets::UNSUPPORTED) {
            return Err(Error::config(format!(
                "column `{}` is in {}, which cannot be read from the binlog. Deselect it, \
                 or convert it to utf8mb4.",
                column.name,
                charsets::UNSUPPORTED
            )));
        }
    }
    Ok(followed)
}

pub(crate) fn tracking(table: &Table) -> ChangeTracking {
    match verify(table) {
        Ok(()) => ChangeTracking::Tracked,
        Err(_) if table.common.is_derived => ChangeTracking::NotApplicable,
        Err(reason) => ChangeTracking::Refused(reason),
    }
}

pub(crate) async fn problems(source: &MySql, tables: &[CatalogTable]) -> Result<Vec<Error>> {
    let database = &source.database;
    let mut problems = Vec::from_iter(retention::problem(database).await?);
    let position = match BinlogStatus::ask(database, &source.config.database).await? {
        Ok(status) => {
            if status.gtids.is_none() {
                log::warn!(
                    "The server has no GTIDs, so a failover will need a new snapshot. {}",
                    provider::enable_gtids(database.provider)
                );
            }
            status.end
        }
        Err(unmet) => {
            problems.extend(unmet);
            FilePosition::start_of("")
        }
    };
    // The server checks the privilege before the position, so even an invalid position tests the privilege.
    if let Err(LogError::Failed(error)) = Dump::open(database, DumpStart::At(&position)).await {
        problems.push(error);
    }
    let tracked = tables.iter().filter(|found| found.is_tracked());
    let ids: Vec<_> = tracked.map(|found| &found.table.id).collect();
    for (id, cause) in ids.iter().zip(unlogged_changes(database, &ids).await?) {
        if let Some(cause) = cause {
            log::warn!("Stream {id} is read in full in every run to compare it, because {cause}.");
        }
    }
    Ok(problems)
}

const CASCADES: &str =
    "it has a foreign key with CASCADE or SET NULL, and InnoDB does not log the changes that those make";
const HIDDEN_RULES: &str = "the user lacks SELECT on the whole table, which hides whether a foreign key's \
    CASCADE or SET NULL can change it unlogged";

/// For each table, why its rows may change without being logged, if they may. The queries share round trips.
pub(super) async fn unlogged_changes(
    database: &Database,
    ids: &[&StreamId],
) -> Result<Vec<Option<&'static str>>> {
    let mut causes = Vec::new();
    for batch in ids.chunks(MAX_QUESTIONS) {
        let queries: Vec<_> = batch
            .iter()
            .map(|id| cause_of_unlogged_changes(database, id))
            .collect();
        causes.extend(try_join_all(queries).await?);
    }
    Ok(causes)
}

/// Reads `SHOW CREATE TABLE`, because MariaDB's catalog hides a foreign key's rules from a read-only user.
async fn cause_of_unlogged_changes(database: &Database, id: &StreamId) -> Result<Option<&'static str>> {
    let sql = format!("SHOW CREATE TABLE {}", quote::relation(id));
    let Ok(rows) = database.try_query(&sql).await? else {
        return Ok(Some(HIDDEN_RULES));
    };
    let cascades = |line: &str| {
        line.trim_start().starts_with("CONSTRAINT")
            && ["CASCADE", "SET NULL"]
                .iter()
                .any(|rule| line.rsplit(')').next().is_some_and(|rules| rules.contains(rule)))
    };
    let has_cascades = rows.iter().any(|row| row.text(1).lines().any(cascades));
    Ok(has_cascades.then_some(CASCADES))
}
