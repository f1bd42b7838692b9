//! Runs each extractor as its manual says. All but dlt are Singer taps, ours included.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use integration_tests::binary;
use integration_tests::servers::postgres::{PASSWORD, READER};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Source;
use crate::job::{Cost, Job, file_argument};

const DLT_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python/peer-dlt/extract.py");
const CURSOR: &str = "updated_at";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tool {
    Tidemark,
    Meltano,
    Pipelinewise,
    Dlt,
}

pub(super) const TOOLS: [Tool; 4] = [Tool::Tidemark, Tool::Meltano, Tool::Pipelinewise, Tool::Dlt];

impl Tool {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Tidemark => "Tidemark",
            Self::Meltano => "Meltano's tap",
            Self::Pipelinewise => "pipelinewise",
            Self::Dlt => "dlt",
        }
    }

    /// Times a discovery, which must find `tables` tables.
    pub(super) fn discover(self, source: &Source, tables: u64) -> Cost {
        let (cost, catalog) = self.catalog(source);
        let streams = catalog["streams"].as_array().expect("streams");
        let found = streams
            .iter()
            .filter(|stream| stream["tap_stream_id"] != "_assets")
            .count();
        assert_eq!(found as u64, tables, "{}", self.name());
        cost
    }

    /// dlt's first sync of `orders` with its fastest reader. The caller adds the destination.
    pub(super) fn first_load(self, source: &Source, folder: &Path) -> Job {
        let options = [
            "--table=orders",
            "--backend=connectorx",
            "--cursor",
            CURSOR,
            "--state",
        ];
        self.job(source).args(options).args([folder.join("state")])
    }

    fn catalog(self, source: &Source) -> (Cost, Value) {
        let path = source.files.path().join("discovered.json");
        let cost = self
            .job(source)
            .args(["--discover"])
            .cost(&path)
            .expect("a discovery");
        (
            cost,
            serde_json::from_slice(&fs::read(path).expect("read the catalog")).expect("a catalog"),
        )
    }

    fn job(self, source: &Source) -> Job {
        let ours = source.database.config();
        let database = &ours["database"];
        let port = &ours["port"];
        let theirs = |database_key: &str, schemas: Value| {
            json!({"host": ours["host"], "port": port, "user": READER, "password": PASSWORD,
                   database_key: database, "filter_schemas": schemas})
        };
        let (job, config) = match self {
            Self::Tidemark => (Job::new(binary("source-postgres")), ours.clone()),
            Self::Meltano => (
                peer("meltano", "tap-postgres"),
                theirs("database", json!(["public"])),
            ),
            Self::Pipelinewise => (
                peer("pipelinewise", "tap-postgres"),
                theirs("dbname", json!("public")),
            ),
            Self::Dlt => (peer("dlt", "python").args([DLT_SCRIPT]), ours.clone()),
        };
        job.env("HOME", source.files.path())
            .args([file_argument(&source.files, "config", &config)])
    }
}

/// Counts the rows of a folder of Parquet files, with the pyarrow that dlt has.
pub(super) fn parquet_rows(folder: &Path, stdout: &Path) -> u64 {
    const COUNT: &str = "import sys, pyarrow.dataset as data; print(data.dataset(sys.argv[1]).count_rows())";
    peer("dlt", "python")
        .args(["-c", COUNT])
        .args([folder])
        .cost(stdout)
        .expect("a count");
    lines(stdout).collect::<String>().parse().expect("a number")
}

fn peer(name: &str, program: &str) -> Job {
    let path = format!(
        "{}/../target/python-peer-{name}/bin/{program}",
        env!("CARGO_MANIFEST_DIR")
    );
    Job::new(path)
        .env("DO_NOT_TRACK", "1")
        .env("RUNTIME__DLTHUB_TELEMETRY", "false")
}

/// Syncs one table, each time from the state of the sync before.
pub(super) struct Pipeline {
    tool: Tool,
    job: Job,
    /// Holds the state.
    folder: TempDir,
}

impl Pipeline {
    /// Follows the cursor, with the tool's fastest reader.
    pub(super) fn fastest(tool: Tool, source: &Source, table: &str) -> Self {
        let pipeline = Self::new(tool, source, table, Some(CURSOR));
        let option = (tool == Tool::Dlt).then_some("--backend=connectorx");
        Self {
            job: pipeline.job.args(option),
            ..pipeline
        }
    }

    /// Sends only changes, in the tool's way that needs nothing but `SELECT`. For the others that is a cursor.
    pub(super) fn by_default(tool: Tool, source: &Source, table: &str) -> Self {
        Self::new(tool, source, table, (tool != Tool::Tidemark).then_some(CURSOR))
    }

    fn new(tool: Tool, source: &Source, table: &str, cursor: Option<&str>) -> Self {
        let folder = tempfile::tempdir().expect("create a folder");
        let state = folder.path().join("state");
        let selection = if tool == Tool::Dlt {
            vec![format!("--table={table}"), format!("--cursor={CURSOR}")]
        } else {
            fs::write(&state, "{}").expect("write the state");
            vec![file_argument(
                &folder,
                "catalog",
                &selected(tool.catalog(source).1, table, cursor),
            )]
        };
        Self {
            tool,
            job: tool.job(source).args(selection).args(["--state"]).args([state]),
            folder,
        }
    }

    /// The error is what a failed sync printed.
    pub(super) fn sync(&self) -> Result<Synced, String> {
        let output = tempfile::tempdir().expect("create a folder");
        let stdout = output.path().join("stdout");
        if self.tool == Tool::Dlt {
            let cost = self
                .job
                .clone()
                .args(["--output"])
                .args([output.path()])
                .cost(&stdout)?;
            let files = lines(&stdout).map(PathBuf::from).collect();
            return Ok(Synced {
                cost,
                files,
                is_singer: false,
                _output: output,
            });
        }
        let cost = self.job.cost(&stdout)?;
        if let Some(line) = lines(&stdout).filter(|line| is_of_type(line, "STATE")).last() {
            let state = parse(&line)["value"].to_string();
            fs::write(self.folder.path().join("state"), state).expect("write the state");
        }
        Ok(Synced {
            cost,
            files: vec![stdout],
            is_singer: true,
            _output: output,
        })
    }
}

/// A Singer catalog of the one table.
fn selected(catalog: Value, table: &str, cursor: Option<&str>) -> Value {
    let streams = catalog["streams"].as_array().expect("streams");
    let found = streams
        .iter()
        .find(|stream| stream["tap_stream_id"] == format!("public-{table}"));
    let mut stream = found.expect("the table in the catalog").clone();
    for entry in stream["metadata"].as_array_mut().expect("metadata") {
        entry["metadata"]["selected"] = true.into();
        if entry["breadcrumb"] == json!([]) && cursor.is_some() {
            entry["metadata"]["replication-method"] = "INCREMENTAL".into();
            entry["metadata"]["replication-key"] = cursor.into();
        }
    }
    // Meltano's SDK reads these two from the stream itself.
    stream["replication_method"] = "INCREMENTAL".into();
    stream["replication_key"] = cursor.into();
    json!({"streams": [stream]})
}

/// What one sync wrote. Dropping this removes the files.
pub(super) struct Synced {
    pub(super) cost: Cost,
    files: Vec<PathBuf>,
    is_singer: bool,
    _output: TempDir,
}

impl Synced {
    pub(super) fn records(&self) -> impl Iterator<Item = String> {
        self.files
            .iter()
            .flat_map(|path| lines(path))
            .filter(|line| !self.is_singer || is_of_type(line, "RECORD"))
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = Value> {
        self.records().map(|line| {
            let mut message = parse(&line);
            if self.is_singer {
                message["record"].take()
            } else {
                message
            }
        })
    }
}

fn lines(path: &Path) -> impl Iterator<Item = String> + use<> {
    BufReader::new(File::open(path).expect("open the output"))
        .lines()
        .map(|line| line.expect("a line"))
}

/// Every tap here names the type first. Parsing a million lines would take minutes.
fn is_of_type(line: &str, kind: &str) -> bool {
    line.split('"').nth(3) == Some(kind)
}

fn parse(line: &str) -> Value {
    serde_json::from_str(line).expect("a line of JSON")
}
