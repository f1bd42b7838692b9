//! Tells a table that was dropped from one that the user may no longer read. `information_schema` hides both.

use tidemark_protocol::{Failure, Result, StreamId};

use crate::failure::{self, NO_SUCH_DATABASE, NO_SUCH_TABLE};
use crate::quote;
use crate::source::MySql;

/// The server's refusal and the grant, unless the table is gone or no longer configured.
pub(crate) async fn of(source: &MySql, id: &StreamId) -> Result<Option<String>> {
    let (database, table) = (&source.database, quote::relation(id));
    let passes_filters = source.passes_filters(&quote::text(&id.name));
    if id.namespace.as_ref() != Some(&source.config.database)
        || !database
            .query_one(&format!("SELECT {passes_filters}"))
            .await?
            .flag(0)
    {
        return Ok(None);
    }
    let Err(error) = database
        .try_query(&format!("SELECT 1 FROM {table} LIMIT 0"))
        .await?
    else {
        return Ok(None);
    };
    if matches!(failure::number(&error), Some(NO_SUCH_TABLE | NO_SUCH_DATABASE)) {
        return Ok(None);
    }
    let error = failure::classify(error);
    if error.failure() == Failure::Transient {
        return Err(error);
    }
    Ok(Some(format!(
        "{error} If the privilege was lost, run: GRANT SELECT ON {table} TO {};",
        database.user().await?
    )))
}
