//! The connectors as Singer taps.

mod catalog;
mod compare;
mod feeds;
mod meltano;
mod names;
mod state;
mod target;
mod target_tables;
mod target_types;
mod versions;

use std::fs;
use std::process::Command;

use integration_tests::Connector;
use serde_json::{Value, json};

const ORDERS: &str = "
    CREATE TABLE orders (id integer PRIMARY KEY, note text, total float8, updated_at timestamptz NOT NULL);
    INSERT INTO orders SELECT n, 'new', n, timestamptz '2023-12-31' + n * interval '1 day' FROM generate_series(1, 5) n";

struct Tap {
    connector: Connector,
    catalog: Value,
}

struct Printed {
    stdout: String,
    stderr: String,
    succeeded: bool,
}

impl Tap {
    /// With the discovered catalog, and only these streams selected.
    fn new(connector: Connector, streams: &[&str]) -> Self {
        let mut catalog: Value =
            serde_json::from_str(&run(&connector, &["--discover"], &[]).success().stdout).unwrap();
        for entry in catalog["streams"].as_array_mut().unwrap() {
            entry["metadata"][0]["metadata"]["selected"] =
                streams.iter().any(|name| entry["tap_stream_id"] == *name).into();
        }
        Self { connector, catalog }
    }

    fn entry(&mut self, stream: &str) -> &mut Value {
        self.catalog["streams"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .find(|entry| entry["tap_stream_id"] == stream)
            .unwrap()
    }

    /// Sets a key in a stream's own metadata.
    fn set(&mut self, stream: &str, key: &str, value: impl Into<Value>) {
        self.entry(stream)["metadata"][0]["metadata"][key] = value.into();
    }

    fn sync(&self, state: &Value) -> Printed {
        self.sync_from(&state.to_string())
    }

    fn sync_from(&self, state: &str) -> Printed {
        run(
            &self.connector,
            &[],
            &[("catalog", &self.catalog.to_string()), ("state", state)],
        )
    }

    fn first_sync(&self) -> Printed {
        self.sync(&json!({})).success()
    }
}

fn run(connector: &Connector, flags: &[&str], files: &[(&str, &str)]) -> Printed {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), connector.command(flags));
    for (flag, text) in files
        .iter()
        .chain([&("config", &*connector.config().to_string())])
    {
        let path = folder.path().join(format!("{flag}.json"));
        fs::write(&path, text).unwrap();
        command.arg(format!("--{flag}")).arg(path);
    }
    Printed::of(&mut command)
}

impl Printed {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            stdout,
            stderr,
            succeeded: output.status.success(),
        }
    }

    #[track_caller]
    fn success(self) -> Self {
        assert!(self.succeeded, "{}", self.stderr);
        self
    }

    #[track_caller]
    fn assert_error(&self, words: &[&str]) {
        assert!(
            !self.succeeded && words.iter().all(|word| self.stderr.contains(word)),
            "{}",
            self.stderr
        );
        assert!(self.of_type("RECORD").is_empty());
    }

    /// Also checks that there are only Singer's messages, and that each record follows its schema.
    fn of_type(&self, kind: &str) -> Vec<Value> {
        let messages: Vec<Value> = self
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).expect(line))
            .collect();
        let mut described = Vec::new();
        for message in &messages {
            match message["type"].as_str().unwrap() {
                "SCHEMA" => described.push(&message["stream"]),
                "RECORD" | "ACTIVATE_VERSION" => {
                    assert!(described.contains(&&message["stream"]), "{message}")
                }
                other => assert_eq!(other, "STATE"),
            }
        }
        messages
            .into_iter()
            .filter(|message| message["type"] == kind)
            .collect()
    }

    fn rows(&self) -> Vec<Value> {
        self.of_type("RECORD")
            .into_iter()
            .map(|mut message| message["record"].take())
            .collect()
    }

    #[track_caller]
    fn ids(&self) -> Vec<i64> {
        assert!(self.succeeded, "{}", self.stderr);
        let mut ids: Vec<_> = self
            .rows()
            .iter()
            .map(|row| row["id"].as_i64().unwrap())
            .collect();
        ids.sort_unstable();
        ids
    }

    fn state(&self) -> Value {
        self.of_type("STATE").pop().expect("a STATE")["value"].take()
    }
}
