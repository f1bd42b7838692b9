//! Describes a stream's `query` as if it were a view. Dry runs do that, and they are free.

use tidemark_protocol::Result;
use tidemark_table::QueryStream;

use crate::source::BigQuery;
use crate::table::Table;

impl BigQuery {
    pub(crate) async fn describe_query(&self, query: &QueryStream) -> Result<Table> {
        let describe = async {
            // Only a query that is valid both alone and in parentheses can neither close those nor add a statement.
            let refusal = "it is another statement, or several. Remove what is not the SELECT.";
            let alone = self.rest.dry_run(&query.sql, None, refusal).await?;
            let names: Vec<_> = alone.fields.iter().map(|field| field.name.as_str()).collect();
            QueryStream::require_distinct_names(&names)?;
            let wrapped = format!("SELECT * FROM {}", query.subquery());
            self.rest
                .dry_run(&wrapped, alone.location.as_deref(), refusal)
                .await
        };
        let described: Result<_> = describe.await;
        let described = described.map_err(QueryStream::explain)?;
        Ok(Table::of_query(query, &self.config.project_id, described))
    }
}
