//! Shared test tables, and a helper that syncs a stream through both the Storage Read API and REST.

use std::slice::from_ref;

use integration_tests::servers::bigquery::Dataset;
use integration_tests::{Connector, Output, Stream};
use serde_json::{Value, json};

/// A connector that uses the Storage Read API, and one that uses only REST.
pub(super) fn both_paths(dataset: &Dataset) -> [Connector; 2] {
    [
        dataset.connector(),
        dataset.connector().with("use_storage_read_api", false),
    ]
}

/// A table `t` with a row for each of these values of `stamp`, and ids from 1.
pub(super) fn stamped(kind: &str, values: &[&str]) -> Dataset {
    let dataset = Dataset::new(&format!("CREATE TABLE t (id INT64, stamp {kind}, note STRING)"));
    insert(&dataset, kind, 1, values);
    dataset
}

pub(super) fn insert(dataset: &Dataset, kind: &str, first_id: i64, values: &[&str]) {
    let row = |(id, value)| format!("({id}, CAST('{value}' AS {kind}))").replace("'NULL'", "NULL");
    let rows: Vec<_> = (first_id..).zip(values).map(row).collect();
    dataset.execute(&format!("INSERT INTO t (id, stamp) VALUES {}", rows.join(", ")));
}

/// Rows 1 to 3, on the first days of March 2024.
pub(super) fn three_days(kind: &str) -> Dataset {
    stamped(kind, &["2024-03-01", "2024-03-02", "2024-03-03"])
}

/// A series of incremental syncs of table `t`, through both APIs. Each API has its own state.
pub(super) struct Syncs {
    stream: Stream,
    paths: [(Connector, Option<Value>); 2],
}

impl Syncs {
    pub(super) fn by(dataset: &Dataset, cursor: &str) -> Self {
        let stream = dataset
            .connector()
            .discover()
            .incremental(&dataset.stream("t"), cursor);
        Self {
            stream,
            paths: both_paths(dataset).map(|connector| (connector, None)),
        }
    }

    /// Sets a top-level config key.
    pub(super) fn with(self, key: &str, value: Value) -> Self {
        let paths = self
            .paths
            .map(|(connector, state)| (connector.with(key, value.clone()), state));
        Self { paths, ..self }
    }

    /// Gives the stream an entry under `streams` with these keys.
    pub(super) fn with_options(self, mut entry: Value) -> Self {
        entry["name"] = json!("t");
        self.with("streams", json!([entry]))
    }

    /// Replaces the stream's state.
    pub(super) fn inheriting(self, saved: Value) -> Self {
        let descriptor = json!({"name": "t", "namespace": self.stream.0["stream"]["namespace"]});
        let stream = json!({"stream_descriptor": descriptor, "stream_state": saved});
        let state = json!([{"type": "STREAM", "stream": stream}]);
        Self {
            paths: self.paths.map(|(connector, _)| (connector, Some(state.clone()))),
            ..self
        }
    }

    /// Runs once through each API. The runs may fail, and their states are not kept.
    pub(super) fn attempt(&self) -> [Output; 2] {
        self.paths
            .each_ref()
            .map(|(connector, state)| connector.read(from_ref(&self.stream), state.as_ref()))
    }

    /// Runs once through each API. The runs must succeed, and their states are kept.
    #[track_caller]
    pub(super) fn run(&mut self) -> [Output; 2] {
        let outputs = self.attempt();
        for ((connector, state), output) in self.paths.iter_mut().zip(&outputs) {
            assert!(output.status.success(), "{}\n{output}", connector.config());
            *state = Some(output.state());
        }
        outputs
    }

    /// Requires that the next run sends exactly these ids.
    #[track_caller]
    pub(super) fn sends(&mut self, ids: impl IntoIterator<Item = i64>) -> [Output; 2] {
        let (ids, outputs) = (Vec::from_iter(ids), self.run());
        for (path, output) in ["Storage Read", "REST"].iter().zip(&outputs) {
            assert_eq!(output.integers("id"), ids, "by {path}: {output}");
        }
        outputs
    }

    /// Like [`sends`](Self::sends), and the run after it must send nothing.
    #[track_caller]
    pub(super) fn sends_once(&mut self, ids: impl IntoIterator<Item = i64>) {
        self.sends(ids);
        self.sends([]);
    }
}
