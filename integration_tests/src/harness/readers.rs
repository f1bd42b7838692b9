//! Reads a project's files with DuckDB and pyarrow.

use super::runner::{Project, Spawned};

const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/python/bin/python");
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python/validators/read_lake.py");

impl Project {
    /// The rows of a DuckDB query, as text.
    #[track_caller]
    pub fn duckdb(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        let printed = self.start_reader(&["--duckdb", sql]).wait().success();
        serde_json::from_str(&printed.stdout).expect("rows")
    }

    /// The name, the type and the values of each column that pyarrow reads from a folder.
    #[track_caller]
    pub fn pyarrow(&self, folder: &str) -> Vec<[String; 3]> {
        let printed = self.start_reader(&["--pyarrow", folder]).wait().success();
        serde_json::from_str(&printed.stdout).expect("columns")
    }

    /// Repeats a DuckDB query while `work` runs. Returns each distinct result or error.
    pub fn query_during(&self, sql: &str, work: impl FnOnce()) -> Vec<String> {
        let reader = self.start_reader(&["--duckdb", sql, "--until", "queries.stop"]);
        crate::wait_until("the first query has run", || {
            self.path("queries.started").exists()
        });
        work();
        self.write("queries.stop", "");
        let outcomes: Vec<[String; 1]> =
            serde_json::from_str(&reader.wait().success().stdout).expect("outcomes");
        outcomes.into_iter().flatten().collect()
    }

    fn start_reader(&self, arguments: &[&str]) -> Spawned {
        Spawned::start(self.command(PYTHON).arg(SCRIPT).args(arguments))
    }
}
