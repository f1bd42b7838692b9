//! The parts of `discover` and `check` that are specific to change data capture.

use tidemark_protocol::{Error, Result};
use tidemark_sql::{CatalogTable, ChangeTracking};

use super::provider;
use super::published::PublishedTable;
use super::slot::Slot;
use crate::config::Cdc;
use crate::source::Postgres;
use crate::table::{Table, TableKind};

pub(crate) async fn catalog(source: &Postgres, cdc: &Cdc, tables: Vec<Table>) -> Result<Vec<CatalogTable>> {
    let mut found = Vec::new();
    for published in PublishedTable::list(&source.database, &cdc.publication, tables).await? {
        let tracking = match (published.verify(), published.table.kind) {
            (Ok(()), _) => ChangeTracking::Tracked,
            (Err(reason), TableKind::Table | TableKind::Partitioned) => ChangeTracking::Refused(reason),
            (Err(_), TableKind::MaterializedView | TableKind::Derived) => ChangeTracking::NotApplicable,
        };
        found.push(CatalogTable::new(published.to_common(), tracking));
    }
    Ok(found)
}

pub(crate) async fn problems(source: &Postgres, cdc: &Cdc, tables: &[CatalogTable]) -> Result<Vec<Error>> {
    let provider = provider::detect(&source.database).await?;
    let mut problems = Vec::new();
    if let Err(unmet) = Slot::find(&source.database, cdc, provider).await? {
        problems = unmet;
    }
    // A pooler may ignore the request for replication mode, which shows only when a command fails.
    match source.database.pool.server.replicate(provider).await {
        Ok(mut connection) => problems.extend(connection.identify().await.err()),
        Err(error) => problems.push(error),
    }
    let is_offered = |found: &CatalogTable| {
        !source.config.check_privileges || found.table.columns.iter().any(|column| column.is_readable)
    };
    if problems.is_empty() && !tables.iter().any(|found| found.is_tracked() && is_offered(found)) {
        problems.push(Error::config(
            "The changes of no table can be captured. Add the tables to the publication, and give each a \
             primary key or REPLICA IDENTITY FULL. The log of this check has the SQL.",
        ));
    }
    Ok(problems)
}
