//! The connector's settings. Doc comments here are the descriptions in Airbyte's form.

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_protocol::Secret;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Config {
    /// The project that holds the data.
    #[schemars(title = "Project ID", extend("group" = "db"))]
    pub(crate) project_id: String,
    #[serde(flatten)]
    pub(crate) hashing: tidemark_table::HashKeyConfig,
    /// The dataset to read. If empty, all of the project's are.
    #[schemars(title = "Dataset ID", extend("group" = "db", "always_show" = true))]
    pub(crate) dataset_id: Option<String>,
    /// The whole text of a service account's JSON key.
    #[schemars(title = "Service account key", extend("group" = "security", "always_show" = true, "multiline" = true))]
    pub(crate) credentials_json: Option<Secret>,
    /// In the place of a key, use the application-default credentials of the machine that runs the connector.
    #[serde(default)]
    #[schemars(title = "Use default credentials", extend("group" = "security"))]
    pub(crate) use_default_credentials: bool,
    /// The project that is billed for queries and read sessions. The default is the one that holds the data.
    #[schemars(title = "Billing project ID", extend("group" = "db"))]
    pub(crate) job_project_id: Option<String>,
    /// Where queries run. The default is each dataset's own location.
    #[schemars(title = "Location", extend("group" = "db", "examples" = ["EU", "us-east1"]))]
    pub(crate) location: Option<String>,
    /// Fail a stream, rather than let one query, or its read sessions together, scan more bytes than this.
    #[schemars(title = "Maximum bytes billed", range(min = 1), extend("group" = "db"))]
    pub(crate) maximum_bytes_billed: Option<i64>,
    /// Read rows through the Storage Read API, which is faster and cheaper than a query.
    #[serde(default = "enabled")]
    #[schemars(title = "Use the Storage Read API", extend("group" = "advanced"))]
    pub(crate) use_storage_read_api: bool,
    /// The most streams of a table to read at once. The default is 4.
    #[schemars(title = "Maximum read streams", range(min = 1, max = 1000), extend("group" = "advanced"))]
    pub(crate) max_db_connections: Option<u16>,
    /// A dataset of the billing project in which queries may put their results, for those over BigQuery's limit
    /// of 10 GB. Give it a default table expiration.
    #[schemars(title = "Results dataset", extend("group" = "advanced"))]
    pub(crate) results_dataset: Option<String>,
    /// The root URL of the REST API, for an emulator or a private endpoint. Plain http is sent no credentials.
    #[schemars(title = "API endpoint", extend("group" = "advanced", "examples" = ["https://bigquery.googleapis.com"]))]
    pub(crate) api_endpoint: Option<String>,
    /// The root URL of the Storage Read API. It is needed for that API whenever the API endpoint is set.
    #[schemars(title = "Storage endpoint", extend("group" = "advanced", "examples" = ["https://bigquerystorage.googleapis.com"]))]
    pub(crate) storage_endpoint: Option<String>,
}

impl Config {
    pub(crate) fn billing_project(&self) -> &str {
        self.job_project_id.as_ref().unwrap_or(&self.project_id)
    }
}

fn enabled() -> bool {
    true
}
