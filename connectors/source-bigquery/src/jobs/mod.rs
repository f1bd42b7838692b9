//! Runs queries as jobs.
//!
//! A query that reads a table gets a job id that we choose, so a repeated request runs, and is billed, only
//! once. A failed job stays failed, so running it again needs a new id.

pub(crate) mod metadata;

use std::time::Duration;

use gcp_bigquery_client::model::job_configuration_query::JobConfigurationQuery;
use serde::Deserialize;
use serde_json::{Value, json};
use tidemark_http::{Method, StatusCode, Url};
use tidemark_protocol::{Backoff, Error, Result, lock};

use crate::config::Config;
use crate::field::Field;
use crate::rest::{self, Rest};
use crate::table::{self, Schema, TableId};

/// How long the server is asked to hold a request while its query runs.
const WAIT_MS: i32 = 10_000;
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const JOB_ATTEMPTS: u32 = 4;

/// Starts the id of each job, and so the name of each table that we create in `results_dataset`.
pub(crate) const JOB_ID_PREFIX: &str = "tidemark_";

/// Who pays for queries, and how much.
pub(crate) struct Billing {
    pub(crate) project: String,
    location: Option<String>,
    max_bytes: Option<String>,
    results_dataset: Option<String>,
}

impl Billing {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            project: config.billing_project().to_owned(),
            location: config.location.clone(),
            max_bytes: config.maximum_bytes_billed.map(|bytes| bytes.to_string()),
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

/// A page of a query's results. It is empty while the query is still running.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResultPage {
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

/// A finished query, and the table that holds its result.
pub(crate) struct Materialized {
    pub(crate) table: TableId,
    pub(crate) fields: Vec<Field>,
    pub(crate) rows: Option<u64>,
    pub(crate) bytes_billed: u64,
}

/// What a dry run says of a query.
pub(crate) struct DryRun {
    pub(crate) fields: Vec<Field>,
    /// Where the query's tables are.
    pub(crate) location: Option<String>,
}

impl Rest {
    /// Runs a query to completion. A job that fails for a transient reason is run again.
    pub(crate) async fn materialize(&self, sql: &str, location: Option<&str>) -> Result<Materialized> {
        let mut attempts = Attempts::default();
        let (job, done) = loop {
            let job = self.insert(sql, location).await?;
            let done = self.wait_for(&job).await?;
            *lock(&self.running) = None;
            if !must_run_again(&done, &mut attempts).await? {
                break (job, done);
            }
        };
        let table =
            TableId::deserialize(&done["configuration"]["query"]["destinationTable"]).map_err(|error| {
                Error::system(format!("The query {} left no table of results", job.job_id)).with_cause(error)
            })?;
        let billed = done["statistics"]["query"]["totalBytesBilled"]
            .as_str()
            .and_then(|bytes| bytes.parse().ok());
        let results = self.results(&job, &[("maxResults", "0")]).await?;
        Ok(Materialized {
            table,
            fields: results.schema.fields,
            rows: table::number(&results.total_rows),
            bytes_billed: billed.unwrap_or_default(),
        })
    }

    async fn insert(&self, sql: &str, location: Option<&str>) -> Result<JobId> {
        let Billing {
            project,
            max_bytes,
            results_dataset,
            ..
        } = &self.billing;
        let job = self.new_job(location);
        let mut query = json!(JobConfigurationQuery {
            maximum_bytes_billed: max_bytes.clone(),
            ..standard_sql(sql)
        });
        if let Some(dataset) = results_dataset {
            query["destinationTable"] =
                json!({"projectId": project, "datasetId": dataset, "tableId": job.job_id});
        }
        *lock(&self.running) = Some(job.clone());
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

    /// Polls `jobs.get` until the job is done, and returns the job's resource. Unlike `jobs.getQueryResults`,
    /// that method distinguishes a failed job from a failed request.
    async fn wait_for(&self, job: &JobId) -> Result<Value> {
        let mut backoff = Backoff::new(POLL_INTERVAL / 4).up_to(POLL_INTERVAL * 10);
        loop {
            let resource: Value = self.get(self.job_url(job, &["jobs", &job.job_id], &[])).await?;
            if resource["status"]["state"] == "DONE" {
                return Ok(resource);
            }
            backoff.wait().await;
        }
    }

    fn new_job(&self, location: Option<&str>) -> JobId {
        JobId {
            project_id: self.billing.project.clone(),
            job_id: format!("{JOB_ID_PREFIX}{:032x}", fastrand::u128(..)),
            location: self.location(location),
        }
    }

    /// Drops a result table that we created in `results_dataset`. BigQuery drops other result tables by
    /// itself.
    pub(crate) async fn discard(&self, result: &TableId) {
        if Some(&result.dataset_id) != self.billing.results_dataset.as_ref()
            || !result.table_id.starts_with(JOB_ID_PREFIX)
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
                "The result table {} could not be dropped. Give `results_dataset` a default table \
                 expiration.",
                result.table_id
            );
        }
    }

    /// Checks with a dry run, which is free, that `sql` is a single valid SELECT.
    pub(crate) async fn try_select(&self, sql: &str, location: Option<&str>) -> Result<()> {
        let refusal = "it is not one condition. Write it like `status <> 'draft'`, with no semicolon.";
        self.dry_run(sql, location, refusal).await.map(drop)
    }

    /// Describes the result of a SELECT. Any other statement, or a script, fails with `refusal`.
    pub(crate) async fn dry_run(&self, sql: &str, location: Option<&str>, refusal: &str) -> Result<DryRun> {
        let job = self.new_job(location);
        let request = job.request(json!({"dryRun": true, "query": standard_sql(sql)}));
        let dry_run: Value = self
            .post(self.url(&job.project_id, &["jobs"], &[]), &request)
            .await?;
        let details = &dry_run["statistics"]["query"];
        if details["statementType"] != "SELECT" {
            return Err(Error::config(refusal));
        }
        let schema = Option::<Schema>::deserialize(&details["schema"]).map_err(Error::unexpected)?;
        Ok(DryRun {
            fields: schema.unwrap_or_default().fields,
            location: dry_run["jobReference"]["location"].as_str().map(str::to_owned),
        })
    }

    /// Cancels the running query when a run ends early, because it would be billed for nothing.
    pub(crate) async fn cancel(&self) {
        let running = lock(&self.running).take();
        if let Some(job) = running {
            let url = self.job_url(&job, &["jobs", &job.job_id, "cancel"], &[]);
            // The run is ending, so nothing could be done about a failure.
            let _ = self.send(Method::POST, url, Some(&json!({}))).await;
        }
    }

    /// Waits for a query to finish, and fetches a page of its results. A failed query gives its error here.
    async fn results(&self, job: &JobId, query: &[(&str, &str)]) -> Result<ResultPage> {
        let mut url = self.job_url(job, &["queries", &job.job_id], query);
        url.query_pairs_mut()
            .append_pair("timeoutMs", &WAIT_MS.to_string());
        loop {
            let results: ResultPage = self.get(url.clone()).await?;
            if results.job_complete {
                return Ok(results);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn job_url(&self, job: &JobId, path: &[&str], query: &[(&str, &str)]) -> Url {
        let location = job.location.as_deref().map(|location| ("location", location));
        self.url(&job.project_id, path, &[query, location.as_slice()].concat())
    }

    fn location(&self, data_location: Option<&str>) -> Option<String> {
        self.billing
            .location
            .as_deref()
            .or(data_location)
            .map(str::to_owned)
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

/// Returns `false` if the finished job succeeded. After a transient failure, waits and returns `true`. Any
/// other failure, or running out of attempts, is an error.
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
            backoff: Backoff::new(POLL_INTERVAL * 2),
        }
    }
}

pub(crate) fn short_result(sent: u64, total: u64) -> Error {
    Error::transient(format!(
        "BigQuery sent {sent} of the {} in a query's result. Run again.",
        tidemark_protocol::counted(total, "row")
    ))
}

fn standard_sql(sql: &str) -> JobConfigurationQuery {
    JobConfigurationQuery {
        query: sql.to_owned(),
        use_legacy_sql: Some(false),
        ..Default::default()
    }
}
