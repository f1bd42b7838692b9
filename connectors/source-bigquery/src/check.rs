//! The `check` command: tries each way of reading rows on one table, and every stream's filter. Nothing here
//! is billed.

use serde_json::Value;
use tidemark_protocol::{Error, Result, Source};

use crate::read;
use crate::source::BigQuery;
use crate::storage::ReadError;
use crate::table::{Table, TableId};

/// How many tables to inspect in search of a stored one.
const TABLES_TRIED: usize = 20;

pub(crate) async fn problems(source: &BigQuery) -> Result<Vec<Error>> {
    let ids = source.readable_tables().await?;
    let mut problems = entry_problems(source).await?;
    let Some(table) = sample_table(source, &ids).await? else {
        log::warn!(
            "No table could be found to try. Check `project_id`, `dataset_id`, `include`, `exclude` and the \
             account's roles."
        );
        return Ok(problems);
    };
    let session_refusal = session_refusal(source, &table).await?;
    if let Some(dataset) = &source.config.results_dataset {
        let url = source
            .rest
            .url(source.config.billing_project(), &["datasets", dataset], &[]);
        if let Err(error) = source.rest.get::<Value>(url).await {
            problems.push(error.context("`results_dataset`"));
        }
    }
    match (try_query(source, &table).await, session_refusal) {
        (Err(error), _) if !table.is_stored() => {
            problems.push(error.context("Views can be read only by a query"))
        }
        (Err(error), Some(reason)) => problems.push(error.context(format!(
            "Rows can be read neither by the Storage Read API ({reason}) nor by a query"
        ))),
        (Err(error), None) => {
            log::warn!("Queries cannot be run, so views and external tables cannot be read. {error}")
        }
        (Ok(()), Some(reason)) if source.storage.is_some() => {
            log::warn!("{}", read::fallback_warning(&reason))
        }
        (Ok(()), _) => {}
    }
    for id in &ids {
        let options = source.options(&id.stream())?;
        if options.filter.is_some()
            && let Some(table) = source.describe(id).await?
            && let Err(error) = read::try_filter(source, &table, &options).await
        {
            problems.push(error.context(format!("Stream {}", id.stream())));
        }
    }
    Ok(problems)
}

/// The mistakes in queries and column lists. Finding them takes a request for every table.
async fn entry_problems(source: &BigQuery) -> Result<Vec<Error>> {
    let mut problems = Vec::new();
    if !source.queries.is_empty() || !source.private_columns.is_empty() {
        for stream in source.discover().await? {
            problems.extend(stream.problem_as_error());
        }
    }
    Ok(problems)
}

/// A table to try. A stored table is preferred, because only that can test a read session.
async fn sample_table(source: &BigQuery, ids: &[TableId]) -> Result<Option<Table>> {
    let mut view = None;
    for id in ids.iter().take(TABLES_TRIED) {
        match source.describe(id).await? {
            Some(table) if table.is_stored() => return Ok(Some(table)),
            Some(table) => view = Some(table),
            None => {}
        }
    }
    Ok(view)
}

/// Why the Storage Read API cannot be used. `None` if it works, or if this table cannot test it.
async fn session_refusal(source: &BigQuery, table: &Table) -> Result<Option<String>> {
    let Some(storage) = &source.storage else {
        return Ok(Some("it is not in use".to_owned()));
    };
    let columns = match table.fields().first() {
        Some(field) if table.is_stored() && field.fits_avro() => vec![field.name.clone()],
        _ => return Ok(None),
    };
    match storage
        .open(&table.id, columns, read::required_bound(table), None)
        .await
    {
        Ok(_) => Ok(None),
        Err(ReadError::Refused(refusal)) => Ok(Some(refusal.to_string())),
        Err(ReadError::Failed(error)) => Err(error),
    }
}

async fn try_query(source: &BigQuery, table: &Table) -> Result<()> {
    let sql = if table.is_stored() {
        let condition = read::required_bound(table).unwrap_or_else(|| "TRUE".to_owned());
        format!("SELECT 1 FROM {} WHERE {condition}", table.id.quoted())
    } else {
        "SELECT 1".to_owned()
    };
    source.rest.try_select(&sql, table.location.as_deref()).await
}
