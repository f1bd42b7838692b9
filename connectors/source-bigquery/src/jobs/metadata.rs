//! Runs queries of metadata, whose results are small enough to hold in memory.

use gcp_bigquery_client::model::query_request::QueryRequest;
use serde_json::{Value, json};
use tidemark_protocol::{Error, Result, json};

use super::{Attempts, ResultPage, WAIT_MS, must_run_again, short_result};
use crate::rest::Rest;
use crate::table;

/// The values of a row as text. `None` is NULL.
pub(crate) type Row = Vec<Option<String>>;

impl Rest {
    /// Runs a query and returns all its rows. A quick query takes one request.
    pub(crate) async fn metadata_query(&self, sql: &str, location: Option<&str>) -> Result<Vec<Row>> {
        let mut page = self.first_page(sql, location).await?;
        if let Some(bytes) = &page.total_bytes_billed
            && bytes != "0"
        {
            log::info!("A query of metadata had {bytes} bytes billed.");
        }
        let job = page.job_reference.clone();
        let mut rows = Vec::new();
        loop {
            rows.extend(page.rows.iter().map(cells));
            let token = page.page_token.as_deref().filter(|token| !token.is_empty());
            if page.job_complete && token.is_none() {
                break;
            }
            let Some(job) = &job else {
                return Err(Error::system("An unfinished query has no job"));
            };
            let parameter = token.map(|token| ("pageToken", token));
            page = self.results(job, parameter.as_slice()).await?;
        }
        match table::number(&page.total_rows) {
            Some(total) if total > rows.len() as u64 => Err(short_result(rows.len() as u64, total)),
            _ => Ok(rows),
        }
    }

    /// Runs the query until a job succeeds. The page is empty if the job outlasted the first request.
    async fn first_page(&self, sql: &str, location: Option<&str>) -> Result<ResultPage> {
        // With no `request_id`, repeating the request after a failed job starts a new job.
        let request = json!(QueryRequest {
            location: self.location(location),
            maximum_bytes_billed: self.billing.max_bytes.clone(),
            timeout_ms: Some(WAIT_MS),
            ..QueryRequest::new(sql)
        });
        let mut attempts = Attempts::default();
        loop {
            let url = self.url(&self.billing.project, &["queries"], &[]);
            let page: ResultPage = self.post(url, &request).await?;
            if !page.job_complete
                && let Some(job) = &page.job_reference
                && must_run_again(&self.wait_for(job).await?, &mut attempts).await?
            {
                continue;
            }
            return Ok(page);
        }
    }
}

fn cells(row: &Value) -> Row {
    let cells = json::items(&row["f"]);
    cells.map(|cell| cell["v"].as_str().map(str::to_owned)).collect()
}
