//! Runs one command and measures it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use integration_tests::unique_name;
use serde_json::Value;

use crate::report::median;

/// Writes a connector's input into a folder, and returns the argument that names it.
pub(crate) fn file_argument(folder: impl AsRef<Path>, flag: &str, content: &Value) -> String {
    let path = folder.as_ref().join(unique_name(flag));
    fs::write(&path, content.to_string()).expect("write an input file");
    format!("--{flag}={}", path.display())
}

/// A command that can be run many times. The command inherits no environment and must succeed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Job {
    words: Vec<OsString>,
    env: Vec<(&'static str, OsString)>,
    /// How fast stdout is read. With `None`, stdout is /dev/null.
    lines_per_second: Option<u32>,
    /// The folder for the command's files and stdout. It exists only during a run.
    folder: Option<PathBuf>,
    /// Commands that run before each run, and are not timed.
    preparations: Vec<Self>,
    /// The command whose stdout is this one's stdin.
    input: Option<Box<Self>>,
}

/// What a connector sent.
#[derive(Default)]
pub(crate) struct Sent {
    pub(crate) records: u64,
    /// The size of all STATE messages together.
    pub(crate) state_bytes: usize,
    /// The last state of each stream, or the global one.
    latest_states: BTreeMap<String, Value>,
}

impl Sent {
    /// The content of the next run's `--state`.
    pub(crate) fn state(&self) -> Value {
        self.latest_states.values().cloned().collect()
    }
}

/// The time and peak memory of one run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub(crate) seconds: f64,
    pub(crate) mebibytes: f64,
}

impl Cost {
    pub(crate) fn median(costs: &[Self]) -> Self {
        Self {
            seconds: median(costs.iter().map(|cost| cost.seconds)),
            mebibytes: median(costs.iter().map(|cost| cost.mebibytes)),
        }
    }
}

impl Job {
    pub(crate) fn new(program: impl Into<OsString>) -> Self {
        Self::default().args([program])
    }

    pub(crate) fn args(mut self, words: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.words.extend(words.into_iter().map(Into::into));
        self
    }

    pub(crate) fn env(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.env.push((name, value.into()));
        self
    }

    pub(crate) fn read_slowly(self, lines_per_second: u32) -> Self {
        Self {
            lines_per_second: Some(lines_per_second),
            ..self
        }
    }

    /// Keeps all of the command's threads on the first core.
    pub(crate) fn on_one_core(self) -> Self {
        let taskset = Self::new("/usr/bin/taskset").args(["--cpu-list", "0"]);
        Self {
            words: taskset.args(&self.words).words,
            ..self
        }
    }

    pub(crate) fn writing_in(self, folder: &Path) -> Self {
        Self {
            folder: Some(folder.into()),
            ..self
        }
    }

    pub(crate) fn after(mut self, preparation: &Self) -> Self {
        self.preparations.push(preparation.clone());
        self
    }

    pub(crate) fn piped_into(self, reader: Self) -> Self {
        Self {
            input: Some(Box::new(self)),
            ..reader
        }
    }

    /// Runs once, and returns the wall time in seconds.
    pub(crate) fn time(&self) -> f64 {
        self.prepare();
        if self.folder.is_some() {
            return self.run_in_folder(|_| ()).0;
        }
        let start = Instant::now();
        if let Some(pace) = self.lines_per_second {
            let mut lines = 0_u32;
            self.for_each_line(|_| {
                lines += 1;
                if lines.is_multiple_of(1000) {
                    thread::sleep((Duration::from_secs(1) * lines / pace).saturating_sub(start.elapsed()));
                }
            });
        } else if let Some(input) = &self.input {
            let mut writer = input.start(Stdio::piped());
            let pipe = writer.stdout.take().expect("piped");
            self.finish(self.start_reading(pipe.into(), Stdio::null()));
            input.finish(writer);
        } else {
            self.finish(self.start(Stdio::null()));
        }
        start.elapsed().as_secs_f64()
    }

    /// Runs once, and counts the lines of stdout that are `wanted`.
    pub(crate) fn lines_sent(&self, wanted: impl Fn(&[u8]) -> bool) -> u64 {
        self.prepare();
        let mut lines = 0;
        self.for_each_line(|line| lines += u64::from(wanted(line)));
        lines
    }

    /// Runs once, and counts the lines of the files that the command leaves in a subfolder.
    pub(crate) fn lines_written(&self, subfolder: &str) -> u64 {
        let count = |folder: &Path| {
            let entries = fs::read_dir(folder.join(subfolder)).expect("list the output");
            let files = entries.map(|entry| fs::File::open(entry?.path()));
            files
                .map(|file| {
                    BufReader::new(file.expect("open the output"))
                        .split(b'\n')
                        .count() as u64
                })
                .sum()
        };
        self.run_in_folder(count).1
    }

    /// The output is removed at once, or the kernel would write it out during the next timed run.
    fn run_in_folder<T>(&self, inspect: impl FnOnce(&Path) -> T) -> (f64, T) {
        let folder = self.folder.as_ref().expect("a folder to write in");
        fs::create_dir(folder).expect("create a folder");
        let stdout = fs::File::create(folder.join("stdout")).expect("create a file");
        let start = Instant::now();
        self.finish(self.start(stdout.into()));
        let outcome = (start.elapsed().as_secs_f64(), inspect(folder));
        fs::remove_dir_all(folder).expect("remove the output");
        outcome
    }

    /// Runs once, and returns the peak resident set in MiB.
    pub(crate) fn peak_memory(&self) -> f64 {
        self.watching_memory(Self::time).1
    }

    /// Runs once, with stdout in a file. The error is the stderr of a run that failed.
    pub(crate) fn cost(&self, stdout: &Path) -> Result<Cost, String> {
        let stdout = fs::File::create(stdout).expect("create a file");
        let ((output, seconds), mebibytes) = self.watching_memory(|job| {
            let start = Instant::now();
            let output = job
                .start(stdout.into())
                .wait_with_output()
                .expect("wait for the command");
            (output, start.elapsed().as_secs_f64())
        });
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        Ok(Cost { seconds, mebibytes })
    }

    /// Calls `run` with this job wrapped in GNU time. Also returns the peak resident set in MiB.
    fn watching_memory<T>(&self, run: impl FnOnce(&Self) -> T) -> (T, f64) {
        let report = tempfile::NamedTempFile::new().expect("create a file");
        let time = Self::new("/usr/bin/time")
            .args(["--quiet", "--format=%M", "--output"])
            .args([report.path()]);
        let outcome = run(&Self {
            words: time.args(&self.words).words,
            ..self.clone()
        });
        let kibibytes = fs::read_to_string(report.path()).expect("GNU time's report");
        (outcome, kibibytes.trim().parse::<f64>().expect("a size") / 1024.0)
    }

    /// Runs a connector once. Records are only counted, since parsing millions would take minutes.
    pub(crate) fn sent(&self) -> Sent {
        self.prepare();
        let mut sent = Sent::default();
        self.for_each_line(|line| {
            if line.starts_with(br#"{"type":"RECORD""#) {
                sent.records += 1;
                return;
            }
            let mut message: Value = serde_json::from_slice(line).expect("a protocol message");
            if let Some(error) = message.pointer("/trace/error/message") {
                eprintln!("{error}");
            } else if let Some(state) = message.get_mut("state") {
                sent.state_bytes += line.len();
                let stream = state["stream"]["stream_descriptor"].to_string();
                sent.latest_states.insert(stream, state.take());
            }
        });
        sent
    }

    fn prepare(&self) {
        for preparation in &self.preparations {
            preparation.time();
        }
    }

    fn for_each_line(&self, mut visit: impl FnMut(&[u8])) {
        let mut child = self.start(Stdio::piped());
        let mut output = BufReader::with_capacity(1 << 16, child.stdout.take().expect("piped"));
        let mut line = Vec::new();
        while output.read_until(b'\n', &mut line).expect("read the output") > 0 {
            visit(&line);
            line.clear();
        }
        self.finish(child);
    }

    fn start(&self, stdout: Stdio) -> Child {
        self.start_reading(Stdio::null(), stdout)
    }

    fn start_reading(&self, stdin: Stdio, stdout: Stdio) -> Child {
        let mut command = Command::new(&self.words[0]);
        command
            .args(&self.words[1..])
            .env_clear()
            .envs(self.env.iter().cloned());
        // With a terminal as stderr, a connector would draw progress bars.
        command.stdin(stdin).stdout(stdout).stderr(Stdio::piped());
        command
            .spawn()
            .unwrap_or_else(|error| panic!("{:?}: {error}", self.words))
    }

    fn finish(&self, child: Child) {
        let output = child.wait_with_output().expect("wait for the command");
        assert!(output.status.success(), "{:?}: {output:?}", self.words);
    }
}
