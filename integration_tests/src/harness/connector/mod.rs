//! Runs any connector's binary the way the Airbyte platform does.

mod catalog;
mod follower;
mod invariants;
mod message;
mod output;
mod running;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

pub use catalog::{Catalog, Stream};
pub use follower::Follower;
pub use message::{Message, Record};
pub use output::Output;
pub use running::Running;

/// The path of a workspace binary, built in the same profile as the running test or benchmark.
/// `BINARIES` names another folder of binaries, such as that of an earlier release.
pub fn binary(name: &str) -> PathBuf {
    if let Some(folder) = std::env::var_os("BINARIES") {
        let path = PathBuf::from(folder).join(name);
        return path
            .canonicalize()
            .unwrap_or_else(|error| panic!("BINARIES: {}: {error}", path.display()));
    }
    let executable = std::env::current_exe().expect("the path of this program");
    let found = executable
        .ancestors()
        .skip(1)
        .take(2)
        .map(|dir| dir.join(name))
        .find(|path| path.is_file());
    found.unwrap_or_else(|| {
        panic!(
            "{name} is not built beside {}: run `make test`",
            executable.display()
        )
    })
}

/// A connector with a config. Streams are named `namespace.name`, or `name` without a namespace.
#[derive(Clone)]
pub struct Connector {
    binary: PathBuf,
    config: Value,
    env: Vec<(String, String)>,
}

impl Connector {
    pub fn new(name: &str, config: Value) -> Self {
        Self {
            binary: binary(name),
            config,
            env: Vec::new(),
        }
    }

    pub fn config(&self) -> &Value {
        &self.config
    }

    /// Sets a top-level config key.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.config[key] = value.into();
        self
    }

    /// Sets an environment variable. The connector inherits none.
    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// The `spec` of the one SPEC message.
    #[track_caller]
    pub fn spec(&self) -> Value {
        self.run(&["spec"], &[]).success().only("spec").clone()
    }

    /// Runs `check`, which must exit 0 even if the check fails. The error is the FAILED status's message.
    #[track_caller]
    pub fn check(&self) -> Result<(), String> {
        let output = self.run_with_config(&["check"]);
        assert_eq!(output.status.code(), Some(0), "{output}");
        let status = output.only("connectionStatus");
        match status["status"].as_str() {
            Some("SUCCEEDED") => Ok(()),
            Some("FAILED") => Err(status["message"].as_str().expect("a message").into()),
            _ => panic!("unknown status: {status}"),
        }
    }

    /// Runs `discover`, which must succeed.
    #[track_caller]
    pub fn discover(&self) -> Catalog {
        Catalog::new(self.run_with_config(&["discover"]).success().only("catalog"))
    }

    /// Discovers one stream and reads it as a full refresh, which must succeed.
    #[track_caller]
    pub fn read_all(&self, stream: &str) -> Output {
        self.read(&[self.discover().full_refresh(stream)], None).success()
    }

    /// Runs `read` to its end and checks the protocol's invariants. The read itself may fail.
    #[track_caller]
    pub fn read(&self, streams: &[Stream], state: Option<&Value>) -> Output {
        self.spawn_read(streams, state).finish()
    }

    /// Starts `read`. The connector stalls whenever the test is not reading its output.
    pub fn spawn_read(&self, streams: &[Stream], state: Option<&Value>) -> Running {
        let config = self.config.to_string();
        let catalog = Stream::catalog(streams).to_string();
        let state = state.map(Value::to_string);
        let mut files = vec![("config", config.as_str()), ("catalog", catalog.as_str())];
        files.extend(state.as_deref().map(|state| ("state", state)));
        Running::start(self.command(&["read"]), &files, Some(streams.to_vec()))
    }

    #[track_caller]
    pub fn run_with_config(&self, arguments: &[&str]) -> Output {
        self.run(arguments, &[("config", &self.config.to_string())])
    }

    /// Runs any command. Each `(flag, text)` becomes `--flag flag.json`, a file with that text.
    #[track_caller]
    pub fn run(&self, arguments: &[&str], files: &[(&str, &str)]) -> Output {
        Running::start(self.command(arguments), files, None).finish()
    }

    /// The bare command, for output that is not protocol messages.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments).env_clear().envs(self.env.iter().cloned());
        command
    }
}

/// `namespace.name`, or `name` alone.
fn qualified(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(|| name.into(), |namespace| format!("{namespace}.{name}"))
}

/// The qualified name in a stream or a stream descriptor.
pub(crate) fn name_of(descriptor: &Value) -> String {
    qualified(
        descriptor["namespace"].as_str(),
        descriptor["name"].as_str().expect("a stream name"),
    )
}
