//! Which tables' changes can be read, and what `discover` and `check` say of that.

use tidemark_protocol::{Error, Result, StreamId};
use tidemark_sql::cdc::{Log, LogError};
use tidemark_sql::{CatalogTable, ChangeTracking};

use super::Binlog;
use super::dump::{Dump, Start};
use super::position::Place;
use super::server::{Status, provider, retention};
use crate::database::Database;
use crate::quote;
use crate::source::MySql;
use crate::table::Table;

pub(super) fn verify(table: &Table) -> Result<()> {
    match () {
        () if table.common.is_derived => Err(Error::config(
            "it is a view, so the binlog holds none of its changes. Use full refresh.",
        )),
        () if table.is_versioned => Err(Error::config(
            "it is system-versioned, so the binlog shows its history and not its changes. Use full refresh.",
        )),
        () if table.is_facade => Err(Error::config(
            "its engine keeps its rows elsewhere, so the binlog lacks their changes. Use full refresh.",
        )),
        () => Binlog::FIELDS.require_free_names(&table.common),
    }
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
    let place = match Status::ask(database, &source.config.database).await? {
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
            Place::start_of("")
        }
    };
    // The server checks the privilege before the position.
    if let Err(LogError::Failed(error)) = Dump::open(database, Start::At(&place)).await {
        problems.push(error);
    }
    let tracked: Vec<_> = tables
        .iter()
        .filter(|found| found.is_tracked())
        .map(|found| &found.table.id)
        .collect();
    warn_of_cascades(database, &tracked).await?;
    Ok(problems)
}

/// MariaDB's catalog hides a foreign key's rules from a user who may only read.
pub(super) async fn warn_of_cascades(database: &Database, tables: &[&StreamId]) -> Result<()> {
    for id in tables {
        let rows = database
            .try_query(&format!("SHOW CREATE TABLE {}", quote::relation(id)))
            .await?
            .unwrap_or_default();
        let cascades = |line: &str| {
            line.trim_start().starts_with("CONSTRAINT")
                && ["CASCADE", "SET NULL"]
                    .iter()
                    .any(|rule| line.rsplit(')').next().is_some_and(|rules| rules.contains(rule)))
        };
        if rows.iter().any(|row| row.text(1).lines().any(cascades)) {
            log::warn!(
                "Stream {id} has a foreign key with CASCADE or SET NULL, and InnoDB does not log the changes that those \
                 make. Have the application make them, or use full refresh."
            );
        }
    }
    Ok(())
}
