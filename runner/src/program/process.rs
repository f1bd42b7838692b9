//! A running connector. Dropping it stops it.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tidemark_protocol::{Error, Result};

use super::{Lines, container};

/// How long a connector has to cancel its queries before it is killed.
const GRACE: Duration = Duration::from_secs(5);

/// The connectors that have not been waited for, each with the id of its container.
static RUNNING: Mutex<Vec<(Pid, Option<String>)>> = Mutex::new(Vec::new());

fn running() -> MutexGuard<'static, Vec<(Pid, Option<String>)>> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Signals every connector, from any thread.
pub(crate) fn signal_all(signal: Signal) {
    for (pid, container) in running().iter() {
        match container {
            // Docker's client passes every signal on but this one.
            Some(id) if signal == Signal::KILL => drop(container::removal(id).spawn()),
            _ => drop(kill_process(*pid, signal)),
        }
    }
}

pub(crate) struct Process {
    label: String,
    child: Child,
    stderr: Option<JoinHandle<String>>,
    /// The last line of its stderr, once it has failed.
    last_words: String,
    /// The files or the container that must last as long as the process.
    _held: Box<dyn Send>,
}

impl Process {
    pub(super) fn start(
        mut command: Command,
        label: &str,
        container: Option<String>,
        held: Box<dyn Send>,
    ) -> io::Result<Self> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        running().push((Pid::from_child(&child), container));
        let (label, own_label) = (label.to_owned(), label.to_owned());
        let stderr = child.stderr.take().map(|stderr| {
            std::thread::spawn(move || {
                let lines = BufReader::new(stderr).split(b'\n').map_while(io::Result::ok);
                let lines = lines
                    .map(|line| String::from_utf8_lossy(&line).trim().to_owned())
                    .filter(|line| !line.is_empty());
                lines
                    .inspect(|line| log::info!("{own_label}: {line}"))
                    .last()
                    .unwrap_or_default()
            })
        });
        Ok(Self {
            label,
            child,
            stderr,
            last_words: String::new(),
            _held: held,
        })
    }

    /// Its stdin and stdout. They can be taken once.
    pub(crate) fn pipes(&mut self) -> Result<(ChildStdin, Lines)> {
        let pipes = self.child.stdin.take().zip(self.child.stdout.take());
        pipes
            .map(|(stdin, stdout)| (stdin, Lines::new(stdout)))
            .ok_or_else(|| Error::system("A connector has no pipes"))
    }

    /// Once a process has been waited for, another one may get its id.
    fn unregister(&self) {
        running().retain(|(pid, _)| *pid != Pid::from_child(&self.child));
    }

    /// Waits for the exit, and makes an error of any but a clean one.
    pub(crate) fn wait(&mut self) -> Result<()> {
        let status = self.child.wait().map_err(Error::system)?;
        self.unregister();
        let label = &self.label;
        if status.success() {
            return Ok(());
        }
        let words = self.stderr.take().and_then(|stderr| stderr.join().ok());
        if let Some(words) = words.filter(|words| !words.is_empty()) {
            self.last_words = format!(": {words}");
        }
        let last_words = &self.last_words;
        Err(match status.code() {
            // A container reports a signal as an exit code.
            None | Some(137 | 143) => Error::transient(format!(
                "{label} was killed ({status}). Check its memory limit, and run again."
            )),
            Some(code) => Error::new(
                tidemark_protocol::Failure::System,
                format!("{label} exited with code {code}{last_words}. Its log above may say why."),
            ),
        })
    }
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
