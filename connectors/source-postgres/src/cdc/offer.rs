//! What `discover` and `check` say under change data capture.

use tidemark_protocol::{Error, Result, Stream};
use tidemark_sql::cdc::Marks;

use super::provider;
use super::published::Published;
use super::slot::Slot;
use crate::config::Cdc;
use crate::source::Postgres;
use crate::table::{Kind, Table};

/// More would bury the rest of the log.
const MOST_WARNINGS: usize = 20;

pub(crate) async fn streams(source: &Postgres, cdc: &Cdc, tables: Vec<Table>) -> Result<Vec<Stream>> {
    let (mut streams, mut refused) = (Vec::new(), 0);
    for table in Published::list(&source.database, &cdc.publication, tables).await? {
        let (outcome, is_table) = (
            table.verify(),
            matches!(table.table.kind, Kind::Table | Kind::Partitioned),
        );
        let Some(stream) = Marks::Wal.stream(&table.shape(), source.config.check_privileges, outcome.is_ok())
        else {
            continue;
        };
        if let Some(error) = outcome.err().filter(|_| is_table) {
            refused += 1;
            if refused <= MOST_WARNINGS {
                log::warn!("Stream {} offers only full refresh: {error}", stream.id());
            }
        }
        streams.push(stream);
    }
    if refused > MOST_WARNINGS {
        log::warn!("{} more tables offer only full refresh.", refused - MOST_WARNINGS);
    }
    Ok(streams)
}

pub(crate) async fn problems(source: &Postgres, cdc: &Cdc) -> Result<Vec<Error>> {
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
    let streams = crate::discover::streams(source).await?;
    if problems.is_empty() && !streams.iter().any(|stream| stream.source_defined_cursor) {
        problems.push(Error::config(
            "The changes of no table can be captured. Add the tables to the publication, and give each a primary key or \
             REPLICA IDENTITY FULL. The log of this check has the SQL.",
        ));
    }
    Ok(problems)
}
