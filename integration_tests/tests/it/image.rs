//! The connectors' images, run as a user runs them and as the platform does.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use integration_tests::servers::postgres::{Database, Server};
use integration_tests::{Stream, binary, docker_available, report_not_run, unique_name};
use serde_json::{Value, json};
use tempfile::TempDir;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What the platform's launch script does: it runs the connector in the background between named
/// pipes, polls for a request to stop, and publishes the exit code by renaming a file.
const LAUNCH: &str = r#"
    (eval "$AIRBYTE_ENTRYPOINT read --config config.json --catalog catalog.json" > stdout 2> stderr) &
    connector=$!
    (while [ ! -f TERMINATED ]; do sleep 1; done; kill $connector) &
    wait $connector
    echo $? > pending.txt
    mv pending.txt exitCode.txt"#;

/// Builds a connector's or the runner's image from the binaries under test, and returns the image's name.
/// With no Docker engine, reports the test as not run, or fails it under CI.
pub(crate) fn build(connector: &str) -> Option<String> {
    static BUILT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if !docker_available() {
        report_not_run("Docker");
        return None;
    }
    let mut built = BUILT.lock().expect("an earlier build failed");
    if built.insert(connector.into()) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../docker/build-image.sh");
        let extras = if connector == "tidemark" {
            connectors()
        } else {
            Vec::new()
        };
        let extras = extras.iter().map(|name| binary(name));
        stdout_of(
            Command::new(script)
                .arg(VERSION)
                .arg(binary(connector))
                .args(extras),
        );
    }
    Some(format!("{connector}:{VERSION}"))
}

/// The names of the connectors' binaries.
pub(crate) fn connectors() -> Vec<String> {
    let folders = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../connectors")).unwrap();
    let names = folders.map(|folder| folder.unwrap().file_name().into_string().unwrap());
    let connectors: Vec<_> = names.filter(|name| name.starts_with("source-")).collect();
    assert!(!connectors.is_empty());
    connectors
}

/// Runs a command that must succeed.
#[track_caller]
pub(crate) fn stdout_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?}: {}\n{stdout}{stderr}",
        output.status
    );
    stdout.into_owned()
}

/// A Postgres with three orders, on a Docker network of its own.
pub(crate) struct Shop {
    pub(crate) network: String,
    /// Reaches the database by name, from that network.
    pub(crate) config: Value,
    pub(crate) database: Database,
}

impl Shop {
    pub(crate) fn start() -> Self {
        let network = unique_name("tidemark-test");
        let server = Server::builder().network(&network).start();
        let database = server.database();
        database.execute(
            "CREATE TABLE orders (id integer PRIMARY KEY, updated_at timestamptz);
             INSERT INTO orders VALUES (1, '2024-01-01'), (2, '2024-01-02'), (3, '2024-01-03')",
        );
        let mut config = database.config();
        config["host"] = server.sandbox().container_name().into();
        config["port"] = server.port().inside.into();
        Self {
            network,
            config,
            database,
        }
    }

    fn volume(&self) -> Volume {
        let orders = self
            .database
            .connector()
            .discover()
            .incremental("public.orders", "updated_at");
        Volume::new(&self.config, &Stream::catalog(&[orders]))
    }

    /// Returns stdout, stderr and the exit code, as the platform would collect them.
    fn launch_as_platform(&self, image: &str, volume: &Volume) -> [String; 3] {
        let folder = volume.0.path();
        stdout_of(
            Command::new("mkfifo")
                .args(["--mode=666", "stdout", "stderr"])
                .current_dir(folder),
        );
        let readers = ["stdout", "stderr"].map(|pipe| {
            // A pipe that the container never opens would block its reader for ever.
            let mut reader = Command::new("timeout");
            reader
                .args(["180", "cat", pipe])
                .current_dir(folder)
                .stdout(Stdio::piped())
                .spawn()
                .unwrap()
        });
        let rootless = [
            "--user=1000:1000",
            "--cap-drop=ALL",
            "--security-opt=no-new-privileges",
        ];
        stdout_of(volume.docker_run(&self.network).args(rootless).args([
            "--entrypoint=sh",
            image,
            "-c",
            LAUNCH,
        ]));
        let [stdout, stderr] =
            readers.map(|reader| String::from_utf8(reader.wait_with_output().unwrap().stdout).unwrap());
        [
            stdout,
            stderr,
            fs::read_to_string(folder.join("exitCode.txt")).unwrap(),
        ]
    }
}

/// A folder with a config and a catalog, which the image's user can read and add to.
pub(crate) struct Volume(TempDir);

impl Volume {
    pub(crate) fn new(config: &Value, catalog: &Value) -> Self {
        let volume = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(&volume.0, Permissions::from_mode(0o777)).unwrap();
        volume.write("config.json", &config.to_string());
        volume.write("catalog.json", &catalog.to_string());
        volume
    }

    /// Runs `read` in an image, from one STATE or from none, and returns stdout.
    pub(crate) fn read(&self, image: &str, network: &str, state: Option<&Value>) -> String {
        self.write("state.json", &json!(state.as_slice()).to_string());
        let arguments = "read --config config.json --catalog catalog.json --state state.json";
        stdout_of(self.docker_run(network).arg(image).args(arguments.split(' ')))
    }

    fn docker_run(&self, network: &str) -> Command {
        let mut command = Command::new("docker");
        command.args([
            "run",
            "--rm",
            "--network",
            network,
            "--workdir",
            "/source",
            "--volume",
        ]);
        command.arg(format!("{}:/source", self.0.path().display()));
        command
    }

    fn write(&self, name: &str, content: &str) {
        let path = self.0.path().join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    }
}

/// The value at a JSON pointer in each message that has one.
pub(crate) fn select(output: &str, pointer: &str) -> Vec<Value> {
    let messages = output
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).expect(line));
    messages
        .filter_map(|message| message.pointer(pointer).cloned())
        .collect()
}

#[test]
fn every_image_is_small_labelled_and_unprivileged() {
    for connector in connectors() {
        let Some(image) = build(&connector) else { return };
        let details = stdout_of(Command::new("docker").args(["image", "inspect", &image]));
        let details = &serde_json::from_str::<Value>(&details).unwrap()[0];
        let config = &details["Config"];
        // librdkafka brings OpenSSL and the compression codecs, and BigQuery needs gRPC.
        let is_large = ["source-bigquery", "source-kafka"].contains(&connector.as_str());
        let limit = if is_large { 30_000_000 } else { 25_000_000 };
        assert!(
            details["Size"].as_u64().unwrap() <= limit,
            "{image} has {} bytes",
            details["Size"]
        );
        assert!(
            details["RepoTags"]
                .as_array()
                .unwrap()
                .contains(&json!(format!("{connector}:latest")))
        );
        assert_eq!(config["Labels"]["io.airbyte.name"], connector);
        assert_eq!(config["Labels"]["io.airbyte.version"], VERSION);
        assert_eq!(config["User"], "1000:1000");
        let [Value::String(entrypoint)] = &config["Entrypoint"].as_array().unwrap()[..] else {
            panic!("expected a one-word entrypoint in {config}")
        };
        assert!(
            config["Env"]
                .as_array()
                .unwrap()
                .contains(&json!(format!("AIRBYTE_ENTRYPOINT={entrypoint}")))
        );

        let probe = "[ -s /etc/ssl/certs/ca-certificates.crt ] && [ -x /bin/mv ] && [ -x /bin/sleep ] \
                     && : > /tmp/file && : > /airbyte/file && $AIRBYTE_ENTRYPOINT spec";
        let run = [
            "run",
            "--rm",
            "--network=none",
            "--entrypoint=sh",
            &image,
            "-c",
            probe,
        ];
        assert_eq!(
            select(&stdout_of(Command::new("docker").args(run)), "/type"),
            ["SPEC"]
        );
    }
}

#[test]
fn docker_run_reads_and_then_resumes_from_state() {
    let Some(image) = build("source-postgres") else {
        return;
    };
    let shop = Shop::start();
    let volume = shop.volume();
    let read = |state: Option<&Value>| volume.read(&image, &shop.network, state);

    let first = read(None);
    assert_eq!(select(&first, "/record/data/id"), [1, 2, 3]);
    shop.database
        .execute("INSERT INTO orders VALUES (4, '2024-01-04')");
    assert_eq!(
        select(&read(select(&first, "/state").last()), "/record/data/id"),
        [4]
    );
}

#[test]
fn the_platform_can_launch_a_sync() {
    let Some(image) = build("source-postgres") else {
        return;
    };
    let shop = Shop::start();
    let [stdout, stderr, code] = shop.launch_as_platform(&image, &shop.volume());
    assert_eq!((stderr.as_str(), code.trim()), ("", "0"), "{stdout}");
    assert_eq!(select(&stdout, "/record/data/id"), [1, 2, 3]);
    assert_eq!(
        select(&stdout, "/trace/stream_status/status").last().unwrap(),
        "COMPLETE"
    );
}

#[test]
fn the_platform_learns_why_a_sync_failed() {
    let Some(image) = build("source-postgres") else {
        return;
    };
    let mut shop = Shop::start();
    shop.config["password"] = "mistaken".into();
    let [stdout, stderr, code] = shop.launch_as_platform(&image, &shop.volume());
    assert_eq!(stderr, "");
    assert_ne!(code.trim(), "0");
    assert_eq!(select(&stdout, "/trace/error/failure_type"), ["config_error"]);
}

#[test]
fn a_static_binary_ignores_the_name_service_modules_of_its_host() {
    let Some(image) = build("source-postgres") else {
        return;
    };
    let shop = Shop::start();
    let volume = shop.volume();
    volume.write("nsswitch.conf", "hosts: myhostname\npasswd: systemd\n");
    let mount = format!(
        "--volume={}/nsswitch.conf:/etc/nsswitch.conf",
        volume.0.path().display()
    );
    let arguments = [&mount, "--user=4321", &image, "check", "--config", "config.json"];
    let output = stdout_of(volume.docker_run(&shop.network).args(arguments));
    assert_eq!(
        select(&output, "/connectionStatus/status"),
        ["SUCCEEDED"],
        "{output}"
    );
}
