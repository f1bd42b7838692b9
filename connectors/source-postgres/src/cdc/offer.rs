//! What `discover` and `check` say under change data capture.

use tidemark_protocol::{Error, Result};
use tidemark_sql::{CatalogTable, ChangeTracking};

use super::provider;
use super::published::Published;
use super::slot::Slot;
use crate::config::Cdc;
use crate::source::Postgres;
use crate::table::{Kind, Table};

pub(crate) async fn catalog(source: &Postgres, cdc: &Cdc, tables: Vec<Table>) -> Result<Vec<CatalogTable>> {
    let mut found = Vec::new();
    for published in Published::list(&source.database, &cdc.publication, tables).await? {
        let tracking = match (published.verify(), published.table.kind) {
            (Ok(()), _) => ChangeTracking::Tracked,
            (Err(reason), Kind::Table | Kind::Partitioned) => ChangeTracking::Refused(reason),
            (Err(_), Kind::MaterializedView | Kind::Derived) => ChangeTracking::NotApplicable,
        };
        found.push(CatalogTable::new(published.to_common(), tracking));
    }
    Ok(found)
}

pub(crate) async fn problems(source: &Postgres, cdc: &Cdc, tables: &[CatalogTable]) -> Result<Vec<Error>> {
    let provider = provider::detect(&source.database).await?;
    let mut problems = Slot::find(&source.database, cdc, provider)
        .await?
        .err()
        .unwrap_or_default();
    // A pooler may drop the request for replication, and then only a command shows it.
    let identify = async {
        source
            .database
            .pool
            .server
            .replicate(provider)
            .await?
            .identify()
            .await
    };
    problems.extend(identify.await.err());
    let is_offered = |found: &CatalogTable| {
        !source.config.check_privileges || found.table.columns.iter().any(|column| column.is_readable)
    };
    if problems.is_empty() && !tables.iter().any(|found| found.is_tracked() && is_offered(found)) {
        problems.push(Error::config(
            "The changes of no table can be captured. Add the tables to the publication, and give each a primary key or \
             REPLICA IDENTITY FULL. The log of this check has the SQL.",
        ));
    }
    Ok(problems)
}
