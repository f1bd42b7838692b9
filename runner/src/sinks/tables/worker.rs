//! The thread on which a [`Destination`] does its work, beside the decoding of the next records.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use tidemark_protocol::{Error, Failure, Result, lock};

use super::{Batch, Destination};
use crate::sinks::Refusal;

/// Enough batches that the source can go on while a file is written or a transaction commits.
const QUEUED_TASKS: usize = 4;

pub(super) enum Task {
    Load(usize, Batch),
    /// Every row before this checkpoint has been sent.
    Commit(u64),
    /// The last checkpoint, and whether each stream is complete.
    Finish(u64, Vec<bool>),
}

#[derive(Default)]
struct Progress {
    durable: u64,
    refusals: Vec<Refusal>,
}

pub(super) struct Worker {
    tasks: SyncSender<Task>,
    thread: Option<JoinHandle<Result<()>>>,
    progress: Arc<Mutex<Progress>>,
    failure: Option<Error>,
}

impl Worker {
    pub(super) fn start(destination: impl Destination) -> Self {
        let (tasks, received) = mpsc::sync_channel(QUEUED_TASKS);
        let progress = Arc::<Mutex<Progress>>::default();
        let loader = Loader {
            destination,
            progress: Arc::clone(&progress),
            uncommitted: BTreeSet::new(),
            failed: BTreeSet::new(),
        };
        Self {
            tasks,
            thread: Some(thread::spawn(move || loader.run(received))),
            progress,
            failure: None,
        }
    }

    /// Waits while the thread is behind.
    pub(super) fn send(&mut self, task: Task) -> Result<()> {
        if self.tasks.send(task).is_err() {
            return self.wait();
        }
        Ok(())
    }

    pub(super) fn durable(&mut self) -> Result<u64> {
        if self.thread.as_ref().is_none_or(JoinHandle::is_finished) {
            self.wait()?;
        }
        Ok(lock(&self.progress).durable)
    }

    pub(super) fn take_refusals(&self) -> Vec<Refusal> {
        std::mem::take(&mut lock(&self.progress).refusals)
    }

    /// Waits for the thread, which ends after [`Task::Finish`] or a failure.
    pub(super) fn wait(&mut self) -> Result<()> {
        if let Some(thread) = self.thread.take() {
            let outcome = thread
                .join()
                .unwrap_or_else(|_| Err(Error::system("its writer panicked")));
            self.failure = outcome.err();
        }
        match &self.failure {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }
}

struct Loader<D> {
    destination: D,
    progress: Arc<Mutex<Progress>>,
    /// The streams that have been given rows since the last commit.
    uncommitted: BTreeSet<usize>,
    failed: BTreeSet<usize>,
}

impl<D: Destination> Loader<D> {
    fn run(mut self, tasks: Receiver<Task>) -> Result<()> {
        for task in tasks {
            match task {
                Task::Load(stream, batch) if !self.failed.contains(&stream) => {
                    self.uncommitted.insert(stream);
                    let loaded = self.destination.load(stream, &batch);
                    self.settle(stream, loaded, batch.follows_checkpoint)?;
                }
                Task::Commit(checkpoint) if self.destination.is_commit_due() => self.commit(checkpoint)?,
                Task::Load(..) | Task::Commit(_) => {}
                Task::Finish(checkpoint, is_complete) => return self.finish(checkpoint, &is_complete),
            }
        }
        Ok(())
    }

    fn commit(&mut self, checkpoint: u64) -> Result<()> {
        let durable = lock(&self.progress).durable;
        for stream in std::mem::take(&mut self.uncommitted) {
            let committed = self.destination.commit(stream);
            self.settle(stream, committed, durable)?;
        }
        lock(&self.progress).durable = checkpoint;
        Ok(())
    }

    fn finish(&mut self, checkpoint: u64, is_complete: &[bool]) -> Result<()> {
        self.commit(checkpoint)?;
        for (stream, is_complete) in is_complete.iter().enumerate() {
            let ended = self
                .destination
                .end(stream, *is_complete && !self.failed.contains(&stream));
            // The state of an overwrite that was not published is never resumed, so its checkpoints may stand.
            self.settle(stream, ended, checkpoint)?;
        }
        Ok(())
    }

    /// Turns a config error into the failure of its stream, and returns any other error.
    fn settle(&mut self, stream: usize, outcome: Result<()>, last_checkpoint: u64) -> Result<()> {
        match outcome {
            Err(error) if error.failure() == Failure::Config => {
                self.failed.insert(stream);
                lock(&self.progress).refusals.push(Refusal {
                    stream,
                    error,
                    last_checkpoint,
                });
                Ok(())
            }
            outcome => outcome,
        }
    }
}
