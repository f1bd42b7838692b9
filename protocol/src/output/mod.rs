//! The one writer of stdout.
//!
//! Everything passes through one queue, in order, so a checkpoint never overtakes the records that
//! it covers and lines never mix. A sender of records waits until they are written, which bounds
//! memory however slowly stdout is read. The writer is a thread of its own, so a full pipe never
//! keeps the runtime from seeing a signal.

pub(crate) mod batch;
pub(crate) mod change_log;
pub(crate) mod global_state;
mod logger;
pub(crate) mod rate_limit;
pub(crate) mod similar_lines;
pub(crate) mod stream_writer;
mod terminal;
mod turn;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};

use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

pub(crate) use batch::Change;
pub use batch::{Batch, Record, RecordSpan};
use terminal::Terminal;
pub use turn::Turn;

use crate::message::Message;
use crate::singer::{Activations, Bookmarks, RecordFormats};
use crate::{Error, Result};

/// What stdout is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// Protocol messages.
    Messages,
    /// One document that the user saves to a file. Logs and errors go to stderr.
    Document,
    /// Singer's messages or catalog. Logs and errors go to stderr.
    Singer,
}

enum Job {
    Message(Box<Message>),
    /// Switches to Singer: checkpoints are printed as Singer's state, and each complete stream gets its
    /// ACTIVATE_VERSION message.
    StartSinger(Box<Bookmarks>, Activations),
    /// Prints Singer's latest state, if it has not been printed yet.
    Finish,
    Bytes {
        bytes: Vec<u8>,
        records: u64,
        written: oneshot::Sender<Result<Vec<u8>>>,
    },
}

/// A handle to the writer.
#[derive(Clone)]
pub(crate) struct Output {
    jobs: mpsc::Sender<Job>,
    /// Set if records are Singer's.
    pub(crate) formats: Option<Arc<RecordFormats>>,
    pub(crate) turn: Turn,
}

impl Output {
    /// Starts the writer, and sends the log and panics through it.
    pub(crate) fn start(mode: Mode) -> io::Result<Self> {
        // `io::Stdout` would search every batch for its last line break.
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let output = Self::writing_to(stdout, mode)?;
        logger::install(output.clone());
        Ok(output)
    }

    pub(crate) fn writing_to(stdout: impl Write + Send + 'static, mode: Mode) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel();
        std::thread::Builder::new()
            .name("output".into())
            .spawn(move || write_jobs(stdout, mode, &jobs))?;
        Ok(Self {
            jobs: sender,
            formats: None,
            turn: Turn::default(),
        })
    }

    /// A handle whose records and checkpoints come out as Singer's.
    pub(crate) fn for_singer(
        &self,
        formats: RecordFormats,
        bookmarks: Bookmarks,
        activations: Activations,
    ) -> Self {
        let _ = self.jobs.send(Job::StartSinger(Box::new(bookmarks), activations));
        Self {
            formats: Some(Arc::new(formats)),
            ..self.clone()
        }
    }

    /// A handle for one stream, whose output is held back until [`begin_turn`](Self::begin_turn).
    pub(crate) fn in_turn(&self, turn: &Turn) -> Self {
        Self {
            turn: turn.clone(),
            ..self.clone()
        }
    }

    pub(crate) fn begin_turn(&self) {
        self.turn.begin(&self.jobs);
    }

    /// Queues a message. If it cannot be written, the next `write` or `flush` says so.
    pub(crate) fn send(&self, message: Message) {
        if let Some(job) = self.turn.hold(Job::Message(Box::new(message))) {
            let _ = self.jobs.send(job);
        }
    }

    /// Writes whole lines, and returns their buffer for reuse.
    pub(crate) async fn write(&self, bytes: Vec<u8>, records: u64) -> Result<Vec<u8>> {
        let (written, outcome) = oneshot::channel();
        let job = Job::Bytes {
            bytes,
            records,
            written,
        };
        let Some(job) = self.turn.hold(job) else {
            return Ok(Vec::new());
        };
        self.turn.wait().await;
        let _ = self.jobs.send(job);
        outcome
            .await
            .map_err(|_| Error::system("The writer of stdout stopped"))?
    }

    /// Waits until everything queued is written.
    pub(crate) async fn flush(&self) -> Result<()> {
        self.turn.wait().await;
        self.write(Vec::new(), 0).await.map(drop)
    }

    /// Like [`flush`](Self::flush), but first prints a Singer state that was held back.
    pub(crate) async fn finish(&self) -> Result<()> {
        log::logger().flush();
        let _ = self.jobs.send(Job::Finish);
        self.flush().await
    }
}

/// Completes when the reader of stdout goes away, even while nothing is being written.
pub(crate) async fn closed() {
    // A plain file cannot be polled, and never closes.
    if let Ok(stdout) = io::stdout()
        .as_fd()
        .try_clone_to_owned()
        .and_then(pipe::Sender::from_owned_fd_unchecked)
        && stdout.ready(Interest::ERROR).await.is_ok()
    {
        return;
    }
    std::future::pending().await
}

fn write_jobs(mut stdout: impl Write, mode: Mode, jobs: &mpsc::Receiver<Job>) {
    let mut terminal = Terminal::new(mode);
    // After one failed write nothing more is written. A later checkpoint would claim the lost records.
    let mut outcome = Ok(());
    let mut write = |bytes: &[u8], terminal: &Terminal| {
        if outcome.is_ok() {
            outcome = terminal
                .around_stdout(|| stdout.write_all(bytes))
                .map_err(|error| {
                    Error::transient(format!(
                        "Cannot write to stdout ({error}). Check its reader or disk, and run again."
                    ))
                    .with_cause(error)
                });
        }
        outcome.clone()
    };
    let mut bookmarks: Option<Box<Bookmarks>> = None;
    let mut activations: Option<Activations> = None;
    for job in jobs {
        match job {
            Job::Message(message) => {
                if mode == Mode::Messages {
                    let mut line = serde_json::to_vec(&message).expect("messages have only string keys");
                    line.push(b'\n');
                    let _ = write(&line, &terminal);
                } else if let Message::State { state } = &*message
                    && let Some(line) = bookmarks
                        .as_mut()
                        .and_then(|bookmarks| bookmarks.record_checkpoint(&state.state))
                {
                    let _ = write(&line, &terminal);
                } else if let Some(line) = activations.as_mut().and_then(|waiting| waiting.due(&message)) {
                    let _ = write(&line, &terminal);
                }
                terminal.show(&message);
            }
            Job::StartSinger(initial_bookmarks, pending_activations) => {
                bookmarks = Some(initial_bookmarks);
                activations = Some(pending_activations);
            }
            Job::Finish => {
                if let Some(line) = bookmarks
                    .as_mut()
                    .and_then(|bookmarks| bookmarks.take_unprinted())
                {
                    let _ = write(&line, &terminal);
                }
            }
            Job::Bytes {
                bytes,
                records,
                written,
            } => {
                let outcome = write(&bytes, &terminal);
                terminal.advance(records);
                let _ = written.send(outcome.map(|()| bytes));
            }
        }
    }
}
