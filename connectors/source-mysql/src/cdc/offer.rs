//! Which tables' changes can be read, and what `discover` and `check` say of that.

use tidemark_protocol::{Error, Result, Stream};
use tidemark_sql::cdc::{Fault, Marks};

use super::dump::{Dump, Start};
use super::position::Place;
use super::server::{Status, provider, retention};
use crate::database::Database;
use crate::quote;
use crate::source::MySql;
use crate::table::Table;

pub(super) fn verify(table: &Table) -> Result<()> {
    match () {
        () if table.shape.is_derived => Err(Error::config(
            "it is a view, so the binlog holds none of its changes. Use full refresh.",
        )),
        () if table.is_versioned => Err(Error::config(
            "it is system-versioned, so the binlog shows its history and not its changes. Use full refresh.",
        )),
        () if table.is_facade => Err(Error::config(
            "its engine keeps its rows elsewhere, so the binlog lacks their changes. Use full refresh.",
        )),
        () => Marks::Binlog.fit(&table.shape),
    }
}

pub(crate) fn stream(table: &Table, only_readable: bool) -> Option<Stream> {
    let outcome = verify(table);
    if let Some(error) = outcome.as_ref().err().filter(|_| !table.shape.is_derived) {
        log::warn!("Stream {} offers only full refresh: {error}", table.shape.id);
    }
    Marks::Binlog.stream(&table.shape, only_readable, outcome.is_ok())
}

pub(crate) async fn problems(source: &MySql, tables: &[Table]) -> Result<Vec<Error>> {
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
    if let Err(Fault::Failed(error)) = Dump::open(database, Start::At(&place)).await {
        problems.push(error);
    }
    warn_of_cascades(
        database,
        &tables
            .iter()
            .filter(|table| verify(table).is_ok())
            .collect::<Vec<_>>(),
    )
    .await?;
    Ok(problems)
}

/// MariaDB's catalog hides a foreign key's rules from a user who may only read.
pub(super) async fn warn_of_cascades(database: &Database, tables: &[&Table]) -> Result<()> {
    for id in tables.iter().map(|table| &table.shape.id) {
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
