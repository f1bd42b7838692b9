//! Runs queries. One that reads a table has an id of our own, so a request that is repeated runs, and is billed, once.
//!
//! A job that has failed stays failed, so it can be run again only under a new id.

use gcp_bigquery_client::model::job_configuration_query::JobConfigurationQuery;
use gcp_bigquery_client::model::query_request::QueryRequest;
use serde::Deserialize;
use serde_json::{Value, json};
use tidemark_http::{Method, StatusCode, Url};
use tidemark_protocol::{Backoff, Error, Result};

use crate::config::Config;
use crate::rest::{self, Rest};
use crate::table::{self, Field, Schema, TableId};

/// How long the server is asked to hold a request while its query runs.
const WAIT_MS: i32 = 10_000;
const PAUSE: std::time::Duration = std::time::Duration::from_millis(200);
const JOB_ATTEMPTS: u32 = 4;

/// Who pays for queries, and how much.
pub(crate) struct Billing {
    pub(crate) project: String,
    location: Option<String>,
    most_bytes: Option<String>,
    results_dataset: Option<String>,
}

impl Billing {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            project: config.billing_project().to_owned(),
            location: config.location.clone(),
            most_bytes: config.maximum_bytes_billed.map(|bytes| bytes.to_string()),
            results_dataset: config.results_dataset.clone(),
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JobId {
    project_id: String,
    job_id: String,
    location: Option<String>,
}

/// A page of a query's results, or word that it still runs.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Results {
    job_reference: Option<JobId>,
    #[serde(default)]
    job_complete: bool,
    #[serde(default)]
    rows: Vec<Value>,
    #[serde(default)]
    schema: Schema,
    page_token: Option<String>,
    total_rows: Option<String>,
    total_bytes_billed: Option<String>,
}

/// A query that has ended.
pub(crate) struct Materialized {
    pub(crate) table: TableId,
    pub(crate) fields: Vec<Field>,
    pub(crate) rows: Option<u64>,
    pub(crate) bytes_billed: u64,
}

impl Rest {
    /// Runs a query to its end. One that BigQuery gives up for a transient reason is run again.
    pub(crate) async fn materialize(&self, sql: &str, location: Option<&str>) -> Result<Materialized> {
        let mut attempts = Attempts::default();
        let (job, done) = loop {
            let job = self.insert(sql, location).await?;
            let done = self.wait_for(&job).await?;
            self.set_running(None);
            if !must_run_again(&done, &mut attempts).await? {
                break (job, done);
            }
        };
        let table = TableId::deserialize(&done["configuration"]["query"]["destinationTable"])
            .map_err(|_| Error::system(format!("The query {} left no table of results", job.job_id)))?;
        let billed = done["statistics"]["query"]["totalBytesBilled"]
            .as_str()
            .and_then(|bytes| bytes.parse().ok());
        let results = self.results(&job, &[("maxResults", "0")]).await?;
        let (fields, rows) = (results.schema.fields, table::number(&results.total_rows));
        Ok(Materialized {
            table,
            fields,
            rows,
            bytes_billed: billed.unwrap_or_default(),
        })
    }

    async fn insert(&self, sql: &str, location: Option<&str>) -> Result<JobId> {
        let Billing {
            project,
            most_bytes,
            results_dataset,
            ..
        } = &self.billing;
        let job = self.new_job(location);
        let mut query = json!(JobConfigurationQuery {
            maximum_bytes_billed: most_bytes.clone(),
            ..standard_sql(sql)
        });
        if let Some(dataset) = results_dataset {
            query["destinationTable"] =
                json!({"projectId": project, "datasetId": dataset, "tableId": job.job_id});
        }
        self.set_running(Some(job.clone()));
        let request = job.request(json!({"query": query}));
        let reply = self
            .send(Method::POST, self.url(project, &["jobs"], &[]), Some(&request))
            .await?;
        // A conflict means that an earlier attempt got through.
        if reply.status == StatusCode::CONFLICT {
            return Ok(job);
        }
        let inserted: Value = self.parse(&reply)?;
        Ok(JobId::deserialize(&inserted["jobReference"]).unwrap_or(job))
    }

    /// Only this method tells a job that has failed from a request that has.
    async fn wait_for(&self, job: &JobId) -> Result<Value> {
        let mut backoff = Backoff::new(PAUSE / 4).up_to(PAUSE * 10);
        loop {
            let seen: Value = self.get(self.job_url(job, &["jobs", &job.job_id], &[])).await?;
            if seen["status"]["state"] == "DONE" {
                return Ok(seen);
            }
            backoff.wait().await;
        }
    }

    fn new_job(&self, location: Option<&str>) -> JobId {
        JobId {
            project_id: self.billing.project.clone(),
            job_id: format!("tidemark_{:032x}", fastrand::u128(..)),
            location: self.location(location),
        }
    }

    /// Drops a result in `results_dataset`. BigQuery drops any other by itself.
    pub(crate) async fn discard(&self, result: &TableId) {
        if Some(&result.dataset_id) != self.billing.results_dataset.as_ref()
            || !result.table_id.starts_with("tidemark_")
        {
            return;
        }
        let reply = self
            .send(
                Method::DELETE,
                self.url(&result.project_id, &result.path(), &[]),
                None,
            )
            .await;
        if !reply.is_ok_and(|reply| reply.status.is_success()) {
            log::warn!(
                "The result table {} could not be dropped. Give `results_dataset` a default table expiration.",
                result.table_id
            );
        }
    }

    /// Fails unless BigQuery would run this text as one SELECT. It costs nothing.
    pub(crate) async fn try_select(&self, sql: &str, location: Option<&str>) -> Result<()> {
        let job = self.new_job(location);
        let request = job.request(json!({"dryRun": true, "query": standard_sql(sql)}));
        let tried: Value = self.parse(
            &self
                .send(
                    Method::POST,
                    self.url(&job.project_id, &["jobs"], &[]),
                    Some(&request),
                )
                .await?,
        )?;
        match tried["statistics"]["query"]["statementType"].as_str() {
            Some("SELECT") => Ok(()),
            _ => Err(Error::config(
                "it is not one condition. Write it like `status <> 'draft'`, with no semicolon.",
            )),
        }
    }

    /// Runs a query whose result is small, in one request if it is quick.
    pub(crate) async fn metadata_query(
        &self,
        sql: &str,
        location: Option<&str>,
    ) -> Result<Vec<Vec<Option<String>>>> {
        // It has no `request_id`, so that a request that is repeated after its job has failed starts another job.
        let request = json!(QueryRequest {
            location: self.location(location),
            maximum_bytes_billed: self.billing.most_bytes.clone(),
            timeout_ms: Some(WAIT_MS),
            ..QueryRequest::new(sql)
        });
        let (mut attempts, mut rows) = (Attempts::default(), Vec::new());
        let mut page = loop {
            let url = self.url(&self.billing.project, &["queries"], &[]);
            let page: Results = self.parse(&self.send(Method::POST, url, Some(&request)).await?)?;
            let Some(job) = page.job_reference.as_ref().filter(|_| !page.job_complete) else {
                break page;
            };
            if !must_run_again(&self.wait_for(job).await?, &mut attempts).await? {
                break page;
            }
        };
        if let Some(bytes) = page.total_bytes_billed.as_deref().filter(|bytes| *bytes != "0") {
            log::info!("A query of metadata had {bytes} bytes billed.");
        }
        let job = page.job_reference.clone();
        loop {
            let cells = |row: &Value| {
                row["f"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|cell| cell["v"].as_str().map(str::to_owned))
                    .collect()
            };
            rows.extend(page.rows.iter().map(cells));
            let token = page.page_token.take().filter(|token| !token.is_empty());
            if page.job_complete && token.is_none() {
                return match table::number(&page.total_rows) {
                    Some(total) if total > rows.len() as u64 => Err(short_result(rows.len() as u64, total)),
                    _ => Ok(rows),
                };
            }
            let job = job
                .as_ref()
                .ok_or_else(|| Error::system("An unfinished query has no job"))?;
            page = self
                .results(job, token.as_deref().map(|token| ("pageToken", token)).as_slice())
                .await?;
        }
    }

    /// Stops the query of a run that is ending early, as it would be billed for nothing.
    pub(crate) async fn cancel(&self) {
        if let Some(job) = self.set_running(None) {
            let _ = self
                .send(
                    Method::POST,
                    self.job_url(&job, &["jobs", &job.job_id, "cancel"], &[]),
                    Some(&json!({})),
                )
                .await;
        }
    }

    /// Waits for a query to end. One that failed gives its error here.
    async fn results(&self, job: &JobId, query: &[(&str, &str)]) -> Result<Results> {
        let mut url = self.job_url(job, &["queries", &job.job_id], query);
        url.query_pairs_mut()
            .append_pair("timeoutMs", &WAIT_MS.to_string());
        loop {
            let results: Results = self.get(url.clone()).await?;
            if results.job_complete {
                return Ok(results);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    fn job_url(&self, job: &JobId, path: &[&str], query: &[(&str, &str)]) -> Url {
        let location = job.location.as_deref().map(|location| ("location", location));
        self.url(&job.project_id, path, &[query, location.as_slice()].concat())
    }

    fn location(&self, of_data: Option<&str>) -> Option<String> {
        self.billing.location.as_deref().or(of_data).map(str::to_owned)
    }

    fn set_running(&self, job: Option<JobId>) -> Option<JobId> {
        std::mem::replace(&mut *self.running.lock().ok()?, job)
    }
}

impl JobId {
    fn request(&self, configuration: Value) -> Value {
        let mut reference = json!({"projectId": self.project_id, "jobId": self.job_id});
        if let Some(location) = &self.location {
            reference["location"] = json!(location);
        }
        json!({"jobReference": reference, "configuration": configuration})
    }
}

/// Whether a job that is done has failed in a way that another may not. If so, this waits before it returns.
async fn must_run_again(done: &Value, attempts: &mut Attempts) -> Result<bool> {
    let failure = &done["status"]["errorResult"];
    let Some(reason) = failure["reason"].as_str() else {
        return Ok(false);
    };
    if !rest::is_retryable(reason) || attempts.count == JOB_ATTEMPTS {
        return Err(rest::job_failure(
            reason,
            failure["message"].as_str().unwrap_or(reason),
        ));
    }
    log::warn!("A query is run again, after it failed with {reason}.");
    attempts.count += 1;
    attempts.backoff.wait().await;
    Ok(true)
}

/// The runs of one query so far.
struct Attempts {
    count: u32,
    backoff: Backoff,
}

impl Default for Attempts {
    fn default() -> Self {
        Self {
            count: 1,
            backoff: Backoff::new(PAUSE * 2),
        }
    }
}

pub(crate) fn short_result(sent: u64, total: u64) -> Error {
    Error::transient(format!(
        "BigQuery sent {sent} of the {total} rows in a query's result. Run again."
    ))
}

fn standard_sql(sql: &str) -> JobConfigurationQuery {
    JobConfigurationQuery {
        query: sql.to_owned(),
        use_legacy_sql: Some(false),
        ..Default::default()
    }
}
