//! A connector's process while it runs.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::{Message, Output, Stream, invariants};
use crate::harness::send_signal;
use crate::harness::wait::{WAIT_LIMIT, wait_until};

/// A running connector. Output is read only on demand, so a test that stops reading blocks the connector,
/// as a slow destination would. Dropping this kills the process.
pub struct Running {
    child: Child,
    /// A socket rather than a pipe, for its read timeout: a hung connector fails its test.
    reader: Option<BufReader<UnixStream>>,
    messages: Vec<Message>,
    stdout: String,
    streams: Option<Vec<Stream>>,
    dir: TempDir,
}

struct TimedOut;

impl Running {
    pub(super) fn start(mut command: Command, files: &[(&str, &str)], streams: Option<Vec<Stream>>) -> Self {
        let dir = tempfile::tempdir().expect("create a folder");
        for (flag, text) in files {
            let path = dir.path().join(format!("{flag}.json"));
            fs::write(&path, text).expect("write an input file");
            command.arg(format!("--{flag}")).arg(path);
        }
        let (ours, theirs) = UnixStream::pair().expect("a socket pair");
        let stderr = fs::File::create(dir.path().join("stderr")).expect("create a file");
        command
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(theirs))
            .stderr(stderr);
        let child = command.spawn().expect("start the connector");
        let reader = Some(BufReader::new(ours));
        Self {
            child,
            reader,
            messages: Vec::new(),
            stdout: String::new(),
            streams,
            dir,
        }
    }

    /// Reads one message, or `None` at the end of the output.
    #[track_caller]
    pub fn next_message(&mut self) -> Option<&Message> {
        let Ok(message) = self.next_message_within(WAIT_LIMIT) else {
            panic!("the connector hangs")
        };
        message
    }

    /// After a timeout part of a line may be gone, so nothing more can be read.
    #[track_caller]
    fn next_message_within(&mut self, time: Duration) -> Result<Option<&Message>, TimedOut> {
        let Some(reader) = &mut self.reader else {
            return Ok(None);
        };
        if !reader.buffer().contains(&b'\n') {
            reader
                .get_ref()
                .set_read_timeout(Some(time))
                .expect("set a timeout");
        }
        let mut line = String::new();
        match reader.read_line(&mut line) {
            Ok(0) => return Ok(None),
            Ok(_) => assert!(line.ends_with('\n'), "the output ends inside a line: {line}"),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(TimedOut),
            Err(error) => panic!("unreadable output: {error}"),
        }
        self.messages
            .push(Message::parse(&line).unwrap_or_else(|error| panic!("{error}: {line}")));
        self.stdout += &line;
        Ok(self.messages.last())
    }

    /// Reads until the time is up, `last` accepts a message, or the output ends. Returns whether the output
    /// ended. If it did not, the caller must [`kill`](Self::kill) the connector.
    #[track_caller]
    pub fn read_for(&mut self, time: Duration, mut last: impl FnMut(&Message) -> bool) -> bool {
        let start = Instant::now();
        while let Some(left) = time.checked_sub(start.elapsed()).filter(|left| !left.is_zero()) {
            match self.next_message_within(left) {
                Ok(None) => return true,
                Ok(Some(message)) if !last(message) => {}
                _ => break,
            }
        }
        false
    }

    /// Reads up to and including the first message that is `wanted`. Fails the test if none is.
    #[track_caller]
    pub fn read_until(&mut self, mut wanted: impl FnMut(&Message) -> bool) {
        while let Some(message) = self.next_message() {
            if wanted(message) {
                return;
            }
        }
        panic!("the awaited message never came\n{}", self.wait());
    }

    #[track_caller]
    pub fn read_records(&mut self, count: usize) {
        for _ in 0..count {
            self.read_until(|message| message.record().is_some());
        }
    }

    /// Reads at least `records` more records, and on to the STATE after them.
    #[track_caller]
    pub fn read_to_checkpoint(&mut self, records: usize) {
        self.read_records(records);
        self.read_until(|message| message.payload("state").is_some());
    }

    /// The most memory that the process has held so far, in bytes.
    pub fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).expect("read /proc");
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .expect("a live process");
        line.trim_end_matches("kB").trim().parse::<u64>().expect("a size") * 1024
    }

    /// Reads to the end and checks the protocol's invariants.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        while self.next_message().is_some() {}
        let output = self.wait();
        invariants::check_run(&output);
        if let Some(streams) = &self.streams {
            invariants::check_read(&output, streams);
        }
        output
    }

    /// Sends SIGKILL. Like the next two methods, returns only the messages that the test has read.
    pub fn kill(mut self) -> Output {
        self.child.kill().expect("kill the connector");
        self.wait()
    }

    /// Sends SIGTERM and waits for the exit, with the output still open and unread.
    pub fn terminate(mut self) -> Output {
        send_signal(self.child.id(), "TERM");
        self.wait()
    }

    /// Closes the output, as a reader that died would, and waits for the exit.
    pub fn close_output(mut self) -> Output {
        self.reader = None;
        self.wait()
    }

    fn wait(&mut self) -> Output {
        wait_until("the connector exits", || {
            self.child.try_wait().expect("poll the connector").is_some()
        });
        Output {
            messages: std::mem::take(&mut self.messages),
            stdout: std::mem::take(&mut self.stdout),
            stderr: fs::read_to_string(self.dir.path().join("stderr")).expect("read stderr"),
            status: self.child.wait().expect("wait for the connector"),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
