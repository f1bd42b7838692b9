//! Drives the fake BigQuery in `python/bigquery/fake`, which has the features that the emulator lacks.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fakes::http::lock;
use crate::harness::certificates::pem;
use crate::{Connector, unique_name};

/// The pipes of the one Python process that serves all fakes. The process ends when its input closes.
static CONTROL: LazyLock<Mutex<(ChildStdin, BufReader<ChildStdout>)>> = LazyLock::new(|| {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut python = Command::new(tests.join("../target/python-bigquery/bin/python"));
    python
        .args(["-B", "-m", "fake"])
        .current_dir(tests.join("python/bigquery"));
    python
        .env("GRPC_VERBOSITY", "NONE")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    #[expect(clippy::zombie_processes, reason = "it outlives the tests")]
    let mut child = python.spawn().expect("start the fake BigQuery: run `make setup`");
    Mutex::new((
        child.stdin.take().expect("a pipe"),
        BufReader::new(child.stdout.take().expect("a pipe")),
    ))
});

/// A fake project for one test. Tables are named `dataset.table`, and metadata has the REST API's format.
///
/// Dropping the fake fails the test if a request or a reply broke Google's description of the API.
pub struct Fake {
    name: String,
    endpoints: Value,
    certificates: Option<TempDir>,
}

impl Fake {
    pub const PROJECT: &str = "acme";

    /// Serves plain HTTP. A request with credentials fails the test.
    pub fn start() -> Self {
        Self::serve(None)
    }

    /// Serves TLS, and requires tokens from [`token_uri`](Self::token_uri).
    pub fn start_tls() -> Self {
        let folder = tempfile::tempdir().expect("create a folder");
        for file in ["ca.crt", "client.crt", "server.crt", "server.key"] {
            fs::write(folder.path().join(file), pem(file)).expect("write a certificate");
        }
        Self::serve(Some(folder))
    }

    fn serve(certificates: Option<TempDir>) -> Self {
        let mut fake = Self {
            name: unique_name("fake"),
            endpoints: Value::Null,
            certificates,
        };
        let folder = fake.certificates.as_ref().map(TempDir::path);
        fake.endpoints = fake.command("start", json!({"certificates": folder}));
        fake
    }

    /// A connector without credentials, which trusts the fake's certificate.
    pub fn connector(&self) -> Connector {
        let [api, storage] = ["api_endpoint", "storage_endpoint"].map(|key| &self.endpoints[key]);
        let connector = Connector::new(
            "source-bigquery",
            json!({"api_endpoint": api, "storage_endpoint": storage}),
        );
        let connector = connector.with("project_id", Self::PROJECT);
        let Some(folder) = &self.certificates else {
            return connector;
        };
        connector.with_env("SSL_CERT_FILE", &folder.path().join("ca.crt").to_string_lossy())
    }

    pub fn token_uri(&self) -> String {
        self.login_url("/token")
    }

    /// A URL of the token services, which a fake with TLS serves on a separate port.
    pub fn login_url(&self, path: &str) -> String {
        format!("{}{path}", self.endpoints["login"].as_str().expect("a URL"))
    }

    /// A URL of the fake metadata service, which a fake with TLS serves over plain HTTP.
    pub fn metadata_url(&self, path: &str) -> String {
        format!("{}{path}", self.endpoints["metadata"].as_str().expect("a URL"))
    }

    pub fn service_account_key(&self) -> Value {
        json!({
            "type": "service_account",
            "project_id": Self::PROJECT,
            "private_key_id": "1",
            "private_key": pem("client.key"),
            "client_email": "reader@acme.example",
            "token_uri": self.token_uri(),
        })
    }

    pub fn dataset(&self, name: &str, metadata: Value) {
        self.command("put_dataset", json!({"name": name, "metadata": metadata}));
    }

    /// Creates or replaces a table, last modified two days ago, and its dataset if there is none.
    /// Rows are objects, with times and decimals as text and a RANGE as a pair.
    pub fn table(&self, name: &str, metadata: Value, rows: impl IntoIterator<Item = Value>) {
        let rows = Value::from_iter(rows);
        self.command(
            "put_table",
            json!({"name": name, "metadata": metadata, "rows": rows}),
        );
    }

    /// Adds rows, sets `lastModifiedTime`, and then overwrites fields with those of `metadata`.
    pub fn insert(&self, name: &str, metadata: Value, rows: impl IntoIterator<Item = Value>) {
        self.command(
            "insert",
            json!({"name": name, "metadata": metadata, "rows": Value::from_iter(rows)}),
        );
    }

    /// Changes fields of `Settings` in `world.py`, such as `deny_jobs` or `page_size`.
    pub fn configure(&self, settings: Value) {
        self.command("configure", settings);
    }

    /// Refuses the next calls of a method, such as `tables.get`, for a reason in `errors.py`.
    pub fn fail(&self, method: &str, times: usize, reason: &str) {
        self.trigger(json!({"method": method, "times": times, "reason": reason}));
    }

    /// Adds a trigger. It matches requests by `method` and by `containing` a text, ignores the first `skip`,
    /// and fires `times` times. It then refuses the request for a `reason` (in gRPC with an optional
    /// `retry_ms`), or calls `run: [command, arguments]`.
    ///
    /// Three other events count as methods: each `block` of a read stream, a `job` as it runs, and
    /// `METHOD reply`, which comes after the method's work is done.
    pub fn trigger(&self, trigger: Value) {
        self.command("add_trigger", trigger);
    }

    /// The `method`, `parameters` and `body` of the calls whose method starts with `prefix`.
    pub fn requests(&self, prefix: &str) -> Vec<Value> {
        let Value::Array(mut log) = self.command("requests", json!({})) else {
            panic!("not a list")
        };
        log.retain(|request| {
            request["method"]
                .as_str()
                .is_some_and(|method| method.starts_with(prefix))
        });
        log
    }

    pub fn forget_requests(&self) {
        self.command("forget_requests", json!({}));
    }

    /// Calls a method of `World` in `world.py`.
    pub fn command(&self, command: &str, arguments: Value) -> Value {
        let request = format!("{}\n", json!([self.name, command, arguments]));
        let mut line = String::new();
        let (input, output) = &mut *lock(&CONTROL);
        input.write_all(request.as_bytes()).expect("write to the fake");
        output.read_line(&mut line).expect("read from the fake");
        let mut reply: Value = serde_json::from_str(&line).expect("a reply from the fake");
        assert!(
            reply["error"].is_null(),
            "{}",
            reply["error"].as_str().unwrap_or_default()
        );
        reply["result"].take()
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        if self.endpoints.is_null() {
            return;
        }
        if let Some(mismatch) = self.command("stop", json!({}))[0].as_str() {
            eprintln!("{mismatch}");
            assert!(
                std::thread::panicking(),
                "a request or a reply broke Google's description of the API"
            );
        }
    }
}
