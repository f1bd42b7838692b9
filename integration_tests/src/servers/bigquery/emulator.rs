use std::sync::{Arc, LazyLock};

use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::Dataset;
use crate::harness::wait::WAIT_LIMIT;
use crate::{Sandbox, SandboxOptions, ServerImage, wait_until};

pub const PROJECT: &str = "tidemark-test";

const REST_PORT: u16 = 9050;
const STORAGE_PORT: u16 = 9060;

/// The emulator's `Date` header lags. Each read would wait up to two seconds for it to catch up.
const NO_DATE_HEADER: &str = "import functools, uvicorn
uvicorn.run = functools.partial(uvicorn.run, date_header=False)";

/// A running `local-bigquery`, which needs no credentials. Stops when its last clone and dataset are dropped.
#[derive(Clone)]
pub struct Emulator {
    sandbox: Arc<Sandbox>,
    client: Client,
}

impl Emulator {
    /// The one emulator that the tests of this process share.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Emulator> = LazyLock::new(|| Emulator::start(None));
        &SHARED
    }

    /// Starts an emulator for one test, on a Docker network if one is named.
    pub fn start(network: Option<&str>) -> Self {
        static IMAGE: LazyLock<ServerImage> = LazyLock::new(|| ServerImage::build("bigquery"));
        let ports = vec![REST_PORT, STORAGE_PORT];
        let options = SandboxOptions {
            ports,
            network: network.map(Into::into),
            local: false,
        };
        let sandbox = Arc::new(Sandbox::start(&IMAGE, &options));
        let [rest, storage] = [REST_PORT, STORAGE_PORT].map(|port| sandbox.port(port).inside);
        let (host, dir) = (sandbox.listen_address(), sandbox.dir());
        let listeners = format!("--host {host} --port {rest} --grpc-port {storage}");
        sandbox.write("sitecustomize.py", NO_DATE_HEADER);
        sandbox.daemon(
            "emulator",
            &format!("PYTHONPATH=. emulator {listeners} --project {PROJECT} --data-dir {dir}/data"),
            "",
        );

        #[expect(deprecated, reason = "the workspace builds no other provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder()
            .no_proxy()
            .timeout(WAIT_LIMIT)
            .pool_max_idle_per_host(0);
        let emulator = Self {
            sandbox,
            client: client.build().expect("an HTTP client"),
        };
        wait_until("the emulator answers", || {
            emulator.client.get(emulator.url("datasets")).send().is_ok()
        });
        emulator
    }

    /// Creates an empty dataset.
    pub fn dataset(&self) -> Dataset {
        Dataset::create(self)
    }

    /// A config that reaches every dataset of [`PROJECT`].
    pub fn config(&self) -> Value {
        config_for(|port| self.endpoint(port))
    }

    /// Like [`config`](Self::config), for containers on the emulator's network.
    pub fn network_config(&self) -> Value {
        config_for(|port| format!("http://{}:{port}", self.sandbox.container_name()))
    }

    /// Calls the REST API at a path below the project, such as `datasets/shop/tables`. The call must succeed.
    #[track_caller]
    pub fn call(&self, verb: &str, path: &str, body: &Value) -> Value {
        let request = self
            .client
            .request(verb.parse().expect("an HTTP verb"), self.url(path));
        let request = request
            .header("content-type", "application/json")
            .body(body.to_string());
        let reply = request.send().expect("reach the emulator");
        let status = reply.status();
        let text = reply.text().expect("a reply");
        assert!(status.is_success(), "{verb} {path} {body}\n{status} {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    fn url(&self, path: &str) -> String {
        format!(
            "{}/bigquery/v2/projects/{PROJECT}/{path}",
            self.endpoint(REST_PORT)
        )
    }

    fn endpoint(&self, port: u16) -> String {
        format!("http://127.0.0.1:{}", self.sandbox.port(port).host)
    }
}

fn config_for(endpoint: impl Fn(u16) -> String) -> Value {
    json!({"project_id": PROJECT, "api_endpoint": endpoint(REST_PORT), "storage_endpoint": endpoint(STORAGE_PORT)})
}
