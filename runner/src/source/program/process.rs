//! A running connector. Dropping it stops it.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, ChildStderr, ChildStdin, Command, Stdio};
use std::sync::Mutex;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tidemark_protocol::{Error, Failure, Result, lock};

use super::{Lines, container};

/// How long a connector has to cancel its queries before it is killed.
const GRACE: Duration = Duration::from_secs(5);

/// The connectors that have not been waited for, each with the id of its container.
static RUNNING: Mutex<Vec<(Pid, Option<String>)>> = Mutex::new(Vec::new());

/// Signals every connector, from any thread.
pub(crate) fn signal_all(signal: Signal) {
    for (pid, container) in lock(&RUNNING).iter() {
        // Docker's client passes on every signal but KILL.
        if let Some(id) = container
            && signal == Signal::KILL
        {
            let _ = container::remove_command(id).spawn();
        } else {
            let _ = kill_process(*pid, signal);
        }
    }
}

pub(crate) struct Process {
    label: String,
    /// The path that the connector was given as `--config`.
    pub(super) config_path: Option<String>,
    child: Child,
    stderr: Option<JoinHandle<String>>,
    /// The last line of stderr, once the process has failed.
    last_log_line: String,
    /// The files or the container that must last as long as the process.
    _resources: Box<dyn Send>,
}

impl Process {
    pub(super) fn start(
        mut command: Command,
        label: &str,
        container: Option<String>,
        resources: Box<dyn Send>,
    ) -> io::Result<Self> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        lock(&RUNNING).push((Pid::from_child(&child), container));
        let thread_label = label.to_owned();
        let stderr = child
            .stderr
            .take()
            .map(|stderr| std::thread::spawn(move || log_stderr(stderr, &thread_label)));
        Ok(Self {
            label: label.to_owned(),
            config_path: None,
            child,
            stderr,
            last_log_line: String::new(),
            _resources: resources,
        })
    }

    /// Takes stdin and stdout. This works once.
    pub(crate) fn pipes(&mut self) -> Result<(ChildStdin, Lines)> {
        match (self.child.stdin.take(), self.child.stdout.take()) {
            (Some(stdin), Some(stdout)) => Ok((stdin, Lines::new(stdout))),
            _ => Err(Error::system("A connector has no pipes")),
        }
    }

    /// Once a process has been waited for, another one may get its id.
    fn unregister(&self) {
        lock(&RUNNING).retain(|(pid, _)| *pid != Pid::from_child(&self.child));
    }

    /// Waits for the exit, and makes an error of any but a clean one.
    pub(crate) fn wait(&mut self) -> Result<()> {
        let status = self.child.wait().map_err(Error::system)?;
        self.unregister();
        let label = &self.label;
        if status.success() {
            return Ok(());
        }
        if let Some(stderr) = self.stderr.take() {
            self.last_log_line = stderr.join().unwrap_or_default();
        }
        let last_log_line = &self.last_log_line;
        let colon = if last_log_line.is_empty() { "" } else { ": " };
        Err(match status.code() {
            // A container reports a signal as an exit code.
            None | Some(137 | 143) => Error::transient(format!(
                "{label} was killed ({status}). Check its memory limit, and run again."
            )),
            Some(code) => Error::new(
                Failure::System,
                format!("{label} exited with code {code}{colon}{last_log_line}. Its log above may say why."),
            ),
        })
    }
}

/// Passes a connector's stderr on to the log, and returns its last line.
fn log_stderr(stderr: ChildStderr, label: &str) -> String {
    let mut last = String::new();
    for line in BufReader::new(stderr).split(b'\n').map_while(io::Result::ok) {
        let line = String::from_utf8_lossy(&line);
        if !line.trim().is_empty() {
            last = line.trim().to_owned();
            log::info!("{label}: {last}");
        }
    }
    last
}

impl Drop for Process {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
            let began = Instant::now();
            while matches!(self.child.try_wait(), Ok(None)) && began.elapsed() < GRACE {
                std::thread::sleep(Duration::from_millis(10));
            }
            let _ = self.child.kill().and_then(|()| self.child.wait());
        }
        self.unregister();
    }
}
