//! Runs `tidemark` as a user does, in a folder with a recipe, and reads what it wrote.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::send_signal;
use crate::fakes::source::FakeSource;
use crate::{binary, wait_until};

/// The recipe's file. Its stem, `shop`, names its state.
pub const RECIPE: &str = "shop.yaml";

/// A folder that is the working directory, the home and the `TMPDIR` of every command.
pub struct Project {
    dir: TempDir,
    env: Vec<(String, String)>,
}

impl Default for Project {
    fn default() -> Self {
        Self {
            dir: tempfile::tempdir().expect("create a folder"),
            env: Vec::new(),
        }
    }
}

impl Project {
    /// A project whose recipe reads `source`, keeps state in `state/` and writes to `out/`.
    pub fn new(source: Value) -> Self {
        let project = Self::default();
        let sinks = json!([{"name": "jsonl", "config": {"path": "out"}}]);
        project.write(
            RECIPE,
            &json!({"source": source, "state": "state", "sinks": sinks}).to_string(),
        );
        project
    }

    /// Like [`new`](Self::new), with a fake source that offers these incremental streams.
    pub fn fake(streams: &[&str]) -> (Self, FakeSource) {
        let source = FakeSource::new(streams);
        (Self::new(source.entry()), source)
    }

    /// Sets a top-level key of the recipe that [`new`](Self::new) wrote.
    pub fn set(&self, key: &str, value: impl Into<Value>) {
        let mut recipe: Value = serde_json::from_str(&self.read(RECIPE)).expect("a recipe in JSON");
        recipe[key] = value.into();
        self.write(RECIPE, &recipe.to_string());
    }

    /// Sets an environment variable. Commands inherit only `PATH` and Docker's.
    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn write(&self, relative: &str, text: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().expect("a parent")).expect("create a folder");
        fs::write(path, text).expect("write a file");
    }

    #[track_caller]
    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).expect(relative)
    }

    /// Any program, in the project's folder and environment.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let inherited = std::env::vars().filter(|(name, _)| name == "PATH" || name.starts_with("DOCKER_"));
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.dir).env_clear().envs(inherited);
        command
            .env("HOME", self.dir.path())
            .env("TMPDIR", self.dir.path())
            .envs(self.env.iter().cloned());
        command
    }

    /// Starts `tidemark` with any arguments.
    pub fn spawn(&self, arguments: &[&str]) -> Spawned {
        Spawned::start(self.command(binary("tidemark")).args(arguments))
    }

    /// Runs `tidemark` with any arguments, and waits for the exit.
    #[track_caller]
    pub fn tidemark(&self, arguments: &[&str]) -> Ended {
        self.spawn(arguments).wait()
    }

    /// `tidemark run shop.yaml FLAGS`
    #[track_caller]
    pub fn run(&self, flags: &[&str]) -> Ended {
        self.tidemark(&[&["run", RECIPE], flags].concat())
    }

    /// What `tidemark state show --json` prints.
    #[track_caller]
    pub fn checkpoint(&self) -> Value {
        self.tidemark(&["state", "show", RECIPE, "--json"])
            .success()
            .json()
    }

    /// Every file under a folder, hidden ones too, in order.
    pub fn files(&self, relative: &str) -> Vec<PathBuf> {
        let (mut files, mut folders) = (Vec::new(), vec![self.path(relative)]);
        while let Some(folder) = folders.pop() {
            let Ok(entries) = fs::read_dir(folder) else {
                continue;
            };
            for path in entries.flatten().map(|entry| entry.path()) {
                if path.is_dir() {
                    folders.push(path)
                } else {
                    files.push(path)
                }
            }
        }
        files.sort();
        files
    }

    /// The text of `out/STREAM/*.jsonl`, in the order of the files' names.
    pub fn text(&self, stream: &str) -> String {
        let folder = format!("out/{stream}");
        let is_published = |path: &PathBuf| {
            path.parent() == Some(&self.path(&folder)) && path.extension().is_some_and(|end| end == "jsonl")
        };
        let files = self.files(&folder).into_iter().filter(is_published);
        files
            .map(|path| fs::read_to_string(path).expect("read a file of records"))
            .collect()
    }

    #[track_caller]
    pub fn rows(&self, stream: &str) -> Vec<Value> {
        self.text(stream)
            .lines()
            .map(|line| serde_json::from_str(line).expect(line))
            .collect()
    }

    /// The `id` of each of [`rows`](Self::rows).
    #[track_caller]
    pub fn ids(&self, stream: &str) -> Vec<i64> {
        self.rows(stream)
            .iter()
            .map(|row| row["id"].as_i64().expect("an id"))
            .collect()
    }
}

/// A running command. Dropping this kills the process.
pub struct Spawned {
    child: Child,
    logs: TempDir,
}

impl Spawned {
    pub fn start(command: &mut Command) -> Self {
        let logs = tempfile::tempdir().expect("create a folder");
        let log = |name| File::create(logs.path().join(name)).expect("create a file");
        let child = command
            .stdin(Stdio::null())
            .stdout(log("stdout"))
            .stderr(log("stderr"))
            .spawn();
        Self {
            child: child.expect("start a command"),
            logs,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal by its name, such as `TERM` or `STOP`.
    pub fn signal(&self, name: &str) {
        send_signal(self.id(), name);
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().expect("poll the command").is_some()
    }

    pub fn kill(mut self) -> Ended {
        self.child.kill().expect("kill a command");
        self.wait()
    }

    /// What the command has logged so far.
    pub fn stderr(&self) -> String {
        self.log("stderr")
    }

    #[track_caller]
    pub fn wait(mut self) -> Ended {
        wait_until("the command exits", || self.has_ended());
        let code = self.child.wait().expect("wait for the command").code();
        Ended {
            code,
            stdout: self.log("stdout"),
            stderr: self.stderr(),
        }
    }

    fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path().join(name)).expect("read a log")).into_owned()
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Ended {
    /// `None` if a signal killed the command.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0, "")
    }

    /// Requires an exit code, and some words on stderr.
    #[track_caller]
    pub fn exits(self, code: i32, words: &str) -> Self {
        let is_expected = self.code == Some(code) && self.stderr.contains(words);
        assert!(is_expected, "expected code {code} and `{words}`, but got {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect(&self.stdout)
    }
}

impl fmt::Display for Ended {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "code {:?}\nstdout: {:.2000}\nstderr: {}",
            self.code, self.stdout, self.stderr
        )
    }
}
