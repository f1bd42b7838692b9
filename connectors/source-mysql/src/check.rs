//! Lists what keeps the user from reading the configured tables.

use tidemark_protocol::{Error, Result};
use tidemark_sql::CatalogTable;

use crate::source::MySql;
use crate::{cdc, quote, read};

pub(crate) async fn problems(source: &MySql, tables: &[CatalogTable]) -> Result<Vec<Error>> {
    let mut problems = Vec::new();
    let user = source.database.user().await?;
    if tables.is_empty() {
        log::warn!(
            "No table would be discovered. Check `database`, `table_filters`, `include`, \
             `exclude` and the user's grants."
        );
    } else if source.config.check_privileges
        && !tables
            .iter()
            .flat_map(|found| &found.table.columns)
            .any(|column| column.is_readable)
    {
        let database = quote::name(&source.config.database);
        problems.push(Error::config(format!(
            "The user may read no table in {database}. Run: GRANT SELECT ON {database}.* TO {user};"
        )));
    }
    if !read::can_see_transactions(&source.database).await? {
        log::warn!(
            "The user cannot see open transactions, so cursor reads rely on a lookback. \
             Run: GRANT PROCESS ON *.* TO {user};"
        );
    }
    if source.config.cdc().is_some() {
        problems.extend(cdc::problems(source, tables).await?);
    }
    Ok(problems)
}
