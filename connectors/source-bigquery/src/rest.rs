//! BigQuery's REST API: its requests and its errors.

use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tidemark_http::{Api, Client, Endpoint, Method, Reply, StatusCode, Url, Verdict};
use tidemark_protocol::{Error, Failure, Result, Secret};

use crate::clock::Clock;
use crate::config::Config;
use crate::credentials::Credentials;
use crate::jobs::{Billing, JobId};

/// How many metadata requests are made at once. BigQuery allows a user 100 a second for each method.
pub(crate) const CONCURRENCY: usize = 8;

pub(crate) struct Rest {
    pub(crate) project: String,
    pub(crate) billing: Billing,
    /// The running query, which is cancelled if the run is stopped.
    pub(crate) running: Mutex<Option<JobId>>,
    /// The only dataset to read, if the config names one.
    pub(crate) dataset: Option<String>,
    client: Client<BigQueryApi>,
}

/// The outcome of fetching one resource.
pub(crate) enum Found<T> {
    Present(T),
    Missing,
    Denied(Error),
}

struct BigQueryApi {
    credentials: Option<Arc<Credentials>>,
    clock: Clock,
}

impl Api for BigQueryApi {
    const NAME: &'static str = "BigQuery";
    const ATTEMPTS: u32 = 7;

    async fn authorization(&self) -> Result<Option<Secret>> {
        let Some(credentials) = &self.credentials else {
            return Ok(None);
        };
        credentials.bearer().await.map(Some)
    }

    fn judge(&self, reply: &Reply) -> Verdict {
        self.clock.observe(reply.header("date").unwrap_or_default());
        if let Some(credentials) = &self.credentials {
            match reply.status {
                StatusCode::UNAUTHORIZED if credentials.renew() => return Verdict::Retry(None),
                StatusCode::UNAUTHORIZED => {}
                _ => credentials.note_accepted(),
            }
        }
        match ApiError::of(reply).reason.as_str() {
            reason if is_retryable(reason) => Verdict::Retry(reply.retry_after()),
            "bytesBilledLimitExceeded" => Verdict::Final,
            _ => reply.verdict(),
        }
    }

    fn explain(&self, reply: &Reply) -> String {
        let ApiError { reason, message } = ApiError::of(reply);
        with_remedy(&message, &reason, reply.status.as_u16())
    }
}

/// Whether a request or a job that failed for this reason may succeed when it is repeated unchanged.
pub(crate) fn is_retryable(reason: &str) -> bool {
    matches!(
        reason,
        "rateLimitExceeded"
            | "jobRateLimitExceeded"
            | "backendError"
            | "jobBackendError"
            | "internalError"
            | "jobInternalError"
    )
}

pub(crate) fn job_failure(reason: &str, message: &str) -> Error {
    let is_transient = is_retryable(reason) || reason == "quotaExceeded";
    let (failure, status) = if is_transient {
        (Failure::Transient, 500)
    } else {
        (Failure::Config, 400)
    };
    let error = Error::new(
        failure,
        format!("BigQuery: {}", with_remedy(message, reason, status)),
    );
    error.with_cause(FailedJob(reason.to_owned()))
}

/// The reason that BigQuery gave for a failed job.
#[derive(Debug)]
struct FailedJob(String);

impl std::fmt::Display for FailedJob {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "a job failed with {}", self.0)
    }
}

impl std::error::Error for FailedJob {}

/// Whether a job failed on its SQL, or on a value that it read.
pub(crate) fn is_invalid_query(error: &Error) -> bool {
    error
        .find_cause()
        .is_some_and(|FailedJob(reason)| reason == "invalidQuery")
}

fn with_remedy(message: &str, reason: &str, status: u16) -> String {
    let remedy = match (reason, status) {
        ("bytesBilledLimitExceeded", _) => "Raise `maximum_bytes_billed`, or select fewer columns or dates.",
        ("responseTooLarge", _) => {
            "Set `results_dataset`, or read fewer dates at a time. For a table, grant the role BigQuery Read \
             Session User."
        }
        ("quotaExceeded", _) => "Run again when the quota has been renewed, or raise it.",
        _ if is_retryable(reason) || matches!(status, 408 | 429 | 500..) => "Run again later.",
        (_, 401) => "Check the credentials. An endpoint that needs them must be https.",
        ("accessDenied", _) | (_, 403) => {
            "Grant BigQuery Data Viewer on the data, and BigQuery Job User on the billing project."
        }
        ("notFound", _) | (_, 404) => {
            "Check `project_id`, `dataset_id`, `job_project_id`, `location`, `results_dataset` and \
             `api_endpoint`."
        }
        _ => "Check the config, and any `filter`.",
    };
    format!("{}. {remedy}", message.trim_end_matches('.'))
}

/// The error in a reply's body. Both fields are empty if there is none.
#[derive(Debug, Default)]
pub(crate) struct ApiError {
    /// BigQuery's error code, such as `notFound`.
    reason: String,
    message: String,
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "BigQuery's reason: {}", self.reason)
    }
}

impl std::error::Error for ApiError {}

impl ApiError {
    /// Whether the account may run no job at all. A denied dataset has the same code, `accessDenied`, so only
    /// the permission that BigQuery's message names tells the two apart.
    pub(crate) fn denies_jobs(&self) -> bool {
        self.message.contains("bigquery.jobs.create")
    }

    fn of(reply: &Reply) -> Self {
        if reply.status.is_success() {
            return Self::default();
        }
        let body = reply.json();
        let text = |value: &Value| value.as_str().unwrap_or_default().chars().take(1000).collect();
        Self {
            reason: text(&body["error"]["errors"][0]["reason"]),
            message: text(&body["error"]["message"]),
        }
    }
}

impl Rest {
    pub(crate) fn new(
        config: &Config,
        endpoint: Endpoint,
        credentials: Option<Arc<Credentials>>,
    ) -> Result<Self> {
        let api = BigQueryApi {
            credentials: credentials.filter(|_| !endpoint.is_plain()),
            clock: Clock::default(),
        };
        Ok(Self {
            project: config.project_id.clone(),
            billing: Billing::new(config),
            running: Mutex::default(),
            dataset: config.dataset_id.clone(),
            client: Client::new(endpoint, api)?,
        })
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.client.api().clock
    }

    pub(crate) fn url(&self, project: &str, path: &[&str], query: &[(&str, &str)]) -> Url {
        let mut url = self
            .client
            .url(["bigquery", "v2", "projects", project].iter().chain(path));
        url.query_pairs_mut()
            .extend_pairs(query)
            .append_pair("prettyPrint", "false");
        url
    }

    pub(crate) async fn send(&self, method: Method, url: Url, body: Option<&Value>) -> Result<Reply> {
        self.client.send(method, url, body).await
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T> {
        self.client.parse(reply).map_err(|error| {
            let cause = ApiError::of(reply);
            match cause.reason.as_str() {
                // The HTTP status of these two errors suggests the wrong kind of failure.
                "quotaExceeded" => Error::transient(error.to_string()).with_cause(cause),
                "bytesBilledLimitExceeded" => Error::config(error.to_string()).with_cause(cause),
                _ if cause.message.is_empty() => error,
                _ => error.with_cause(cause),
            }
        })
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, url: Url) -> Result<T> {
        self.parse(&self.send(Method::GET, url, None).await?)
    }

    pub(crate) async fn post<T: DeserializeOwned>(&self, url: Url, body: &Value) -> Result<T> {
        self.parse(&self.send(Method::POST, url, Some(body)).await?)
    }

    /// Fetches a resource below the project.
    pub(crate) async fn find<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Found<T>> {
        self.find_at(self.url(&self.project, path, &[])).await
    }

    pub(crate) async fn find_at<T: DeserializeOwned>(&self, url: Url) -> Result<Found<T>> {
        let reply = self.send(Method::GET, url, None).await?;
        match (self.parse(&reply), ApiError::of(&reply).reason.as_str()) {
            (Ok(resource), _) => Ok(Found::Present(resource)),
            (Err(_), "notFound") => Ok(Found::Missing),
            (Err(error), "accessDenied") => Ok(Found::Denied(error)),
            (Err(error), _) => Err(error),
        }
    }
}
