//! source-bigquery against Google's Python client, from a server that replays prepared batches.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use integration_tests::{Connector, Stream, binary};
use serde_json::json;

use crate::Settings;
use crate::job::{Job, file_argument};
use crate::report::{Baseline, Row, Target, count};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python/bigquery");

pub(crate) fn read(settings: &Settings, rows: u64) -> Vec<Row> {
    let rows = settings.scaled(rows);
    let files = tempfile::tempdir().expect("create a folder");
    let server = Replay::start(rows);
    let config = json!({
        "project_id": "bench",
        "dataset_id": "shop",
        "api_endpoint": format!("http://127.0.0.1:{}", server.rest_port),
        "storage_endpoint": format!("http://127.0.0.1:{}", server.storage_port),
    });
    let orders = Connector::new("source-bigquery", config.clone())
        .discover()
        .full_refresh("shop.orders");
    let inputs = [("config", config), ("catalog", Stream::catalog(&[orders]))];
    let inputs = inputs.map(|(flag, content)| file_argument(&files, flag, &content));
    let ours = Job::new(binary("source-bigquery")).args(["read"]).args(inputs);
    assert_eq!(ours.sent().records, rows);

    let job = Job::new(python()).env("PYTHONPATH", SCRIPTS).args([
        "-B",
        "-m",
        "bench.baseline",
        &server.storage_port,
    ]);
    let baseline = Baseline {
        name: "Google's Python client",
        job,
    };
    let work = format!("BigQuery, {} rows", count(rows));
    let target = Target {
        ratio: 0.5,
        mebibytes: Some(96.0),
    };
    vec![Row::measure(work, &ours, &baseline, target, settings.rounds)]
}

fn python() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/python-bigquery/bin/python")
}

struct Replay {
    process: Child,
    rest_port: String,
    storage_port: String,
}

impl Replay {
    fn start(rows: u64) -> Self {
        let mut command = Command::new(python());
        command
            .args(["-B", "-m", "bench.replay", &rows.to_string()])
            .current_dir(SCRIPTS);
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = process.expect("start the replay server: run `make setup`");
        let mut line = String::new();
        BufReader::new(process.stdout.take().expect("piped"))
            .read_line(&mut line)
            .expect("read the ports");
        let (rest, storage) = line.trim().split_once(' ').expect("two ports");
        Self {
            process,
            rest_port: rest.to_owned(),
            storage_port: storage.to_owned(),
        }
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        // Waiting closes the server's input, which stops the server.
        let _ = self.process.wait();
    }
}
