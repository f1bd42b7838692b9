//! Tries each way of reading rows on one table, and every stream's filter. Nothing here is billed.

use serde_json::Value;
use tidemark_protocol::{Error, Result};

use crate::read;
use crate::source::BigQuery;
use crate::storage::Fault;
use crate::table::Table;

/// How far to look for a stored table to try.
const TABLES_TRIED: usize = 20;

pub(crate) async fn problems(source: &BigQuery) -> Result<Vec<Error>> {
    let ids = source.readable_tables().await?;
    let mut first = None;
    for id in ids.iter().take(TABLES_TRIED) {
        first = source.describe(id).await?.or(first);
        if first.as_ref().is_some_and(Table::is_stored) {
            break;
        }
    }
    let Some(first) = first else {
        log::warn!(
            "No table could be found to try. Check `project_id`, `dataset_id`, `include`, `exclude` and the account's roles."
        );
        return Ok(Vec::new());
    };
    let refusal = match (&source.storage, first.fields().first()) {
        (None, _) => Some("it is not in use".to_owned()),
        (Some(storage), Some(field)) if first.is_stored() && field.fits_avro() => {
            match storage
                .open(
                    &first.id,
                    vec![field.name.clone()],
                    read::required_bound(&first),
                    None,
                )
                .await
            {
                Ok(_) => None,
                Err(Fault::Refused(cause)) => Some(cause),
                Err(Fault::Failed(error)) => return Err(error),
            }
        }
        _ => None,
    };
    let mut problems = Vec::new();
    if let Some(dataset) = &source.config.results_dataset {
        let url = source
            .rest
            .url(source.config.billing_project(), &["datasets", dataset], &[]);
        problems.extend(
            source
                .rest
                .get::<Value>(url)
                .await
                .err()
                .map(|error| error.context("`results_dataset`")),
        );
    }
    let trial = match (first.is_stored(), read::required_bound(&first)) {
        (true, bound) => {
            format!(
                "SELECT 1 FROM {} WHERE {}",
                first.id.quoted(),
                bound.as_deref().unwrap_or("TRUE")
            )
        }
        (false, _) => "SELECT 1".to_owned(),
    };
    match (
        source.rest.try_select(&trial, first.location.as_deref()).await,
        refusal,
    ) {
        (Err(error), _) if !first.is_stored() => {
            problems.push(error.context("Views can be read only by a query"))
        }
        (Err(error), Some(cause)) => problems.push(error.context(format!(
            "Rows can be read neither by the Storage Read API ({cause}) nor by a query"
        ))),
        (Err(error), None) => {
            log::warn!("Queries cannot be run, so views and external tables cannot be read. {error}")
        }
        (Ok(()), Some(cause)) if source.storage.is_some() => {
            log::warn!("{}", read::fallback_warning(&cause))
        }
        (Ok(()), _) => {}
    }
    for id in &ids {
        let options = source.options(&id.stream())?;
        if options.filter.is_none() {
            continue;
        }
        if let Some(table) = source.describe(id).await? {
            let outcome = read::try_filter(source, &table, &options).await;
            problems.extend(
                outcome
                    .err()
                    .map(|error| error.context(format!("Stream {}", id.stream()))),
            );
        }
    }
    Ok(problems)
}
