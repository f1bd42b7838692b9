use serde_json::{Value, json};

use super::{Emulator, PROJECT};
use crate::harness::wait::WAIT_LIMIT;
use crate::{Connector, unique_name};

/// A dataset of one test's own.
#[derive(Clone)]
pub struct Dataset {
    name: String,
    emulator: Emulator,
}

impl Dataset {
    /// Creates a dataset on the shared emulator and runs `setup` in it.
    #[track_caller]
    pub fn new(setup: &str) -> Self {
        let dataset = Emulator::shared().dataset();
        if !setup.is_empty() {
            dataset.execute(setup);
        }
        dataset
    }

    pub(super) fn create(emulator: &Emulator) -> Self {
        let name = unique_name("ds");
        emulator.call(
            "POST",
            "datasets",
            &json!({"datasetReference": {"projectId": PROJECT, "datasetId": name}}),
        );
        Self {
            name,
            emulator: emulator.clone(),
        }
    }

    pub fn emulator(&self) -> &Emulator {
        &self.emulator
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The qualified name of a table's stream.
    pub fn stream(&self, table: &str) -> String {
        format!("{}.{table}", self.name)
    }

    /// Runs GoogleSQL statements, which must succeed. Bare table names refer to this dataset.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        let query = json!({
            "query": sql,
            "useLegacySql": false,
            "defaultDataset": {"projectId": PROJECT, "datasetId": self.name},
            "timeoutMs": WAIT_LIMIT.as_secs() * 1000,
        });
        let reply = self.emulator.call("POST", "queries", &query);
        assert!(
            reply["jobComplete"] == true && reply["errors"].get(0).is_none(),
            "{sql}\n{reply}"
        );
    }

    /// source-bigquery with [`config`](Self::config).
    pub fn connector(&self) -> Connector {
        Connector::new("source-bigquery", self.config())
    }

    /// A config that reaches this dataset alone, through the Storage Read API.
    pub fn config(&self) -> Value {
        let mut config = self.emulator.config();
        config["dataset_id"] = self.name().into();
        config
    }
}
