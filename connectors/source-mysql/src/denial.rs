//! Tells a table that was dropped from one that the user may no longer read. `information_schema` hides both.

use tidemark_protocol::{Error, Failure, Result, StreamId};

use crate::database::Database;
use crate::failure::{NO_SUCH_DATABASE, NO_SUCH_TABLE};
use crate::quote;
use crate::source::MySql;

pub(crate) enum Access {
    Readable,
    Gone,
    Denied(Error),
}

/// Queries a table, since only the server's error shows why the catalog lacks it.
pub(crate) async fn probe(database: &Database, id: &StreamId) -> Result<Access> {
    let sql = format!("SELECT 1 FROM {} LIMIT 0", quote::relation(id));
    let Err(error) = database.try_query(&sql).await? else {
        return Ok(Access::Readable);
    };
    if matches!(error.number, NO_SUCH_TABLE | NO_SUCH_DATABASE) {
        return Ok(Access::Gone);
    }
    let error = Error::from(error);
    if error.failure() == Failure::Transient {
        return Err(error);
    }
    Ok(Access::Denied(error))
}

/// The server's error and the grant to run, if the config covers a table that the user may not read.
pub(crate) async fn of(source: &MySql, id: &StreamId) -> Result<Option<String>> {
    if id.namespace.as_ref() != Some(&source.config.database) || !source.filters_allow(&id.name).await? {
        return Ok(None);
    }
    let Access::Denied(error) = probe(&source.database, id).await? else {
        return Ok(None);
    };
    Ok(Some(format!(
        "{error} If the privilege was lost, run: GRANT SELECT ON {} TO {};",
        quote::relation(id),
        source.database.user().await?
    )))
}
