//! Streams that are read together, from one log of changes.
//!
//! As with a single stream, a checkpoint is queued only after `send` has written the records before it.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::output::Output;
use crate::output::global_state::GlobalStateWriter;
use crate::state::{Envelope, Progress};
use crate::{Batch, Error, Result, StreamWriter};

/// A log that holds the changes of all incremental streams. `S` is the connector's
/// [`State`](crate::Source::State).
pub trait ChangeLog<S>: Sync {
    /// How far the log has been read.
    type Position: Serialize + DeserializeOwned + Send + Sync;

    /// Sends the records and checkpoints of the log's streams. There is at least one stream.
    fn follow(&self, log: &mut LogWriter<S, Self::Position>) -> impl Future<Output = Result<()>> + Send;

    /// Says in a few words how far the log has been read.
    fn summarize(position: &Self::Position) -> String;

    /// Given the shared state that Airbyte's own connector saved, tells the user how to switch without a
    /// reload.
    fn migration(saved: &Value) -> String;
}

/// Takes the records and checkpoints of a log's streams. A stream is identified by its index in
/// [`streams`](Self::streams).
pub struct LogWriter<S, P> {
    pub(crate) streams: Vec<StreamWriter<S>>,
    pub(crate) failures: Vec<Option<Error>>,
    pub(crate) saved: Option<P>,
    pub(crate) source: String,
    pub(crate) summarize: fn(&P) -> String,
    pub(crate) global_state: GlobalStateWriter,
    pub(crate) output: Output,
}

impl<S: Serialize + DeserializeOwned, P: Serialize> LogWriter<S, P> {
    /// Takes the position that an earlier run saved. A second call returns `None`.
    pub fn take_position(&mut self) -> Option<P> {
        self.saved.take()
    }

    /// The writers of the streams that are read from the log.
    pub fn streams(&self) -> &[StreamWriter<S>] {
        &self.streams
    }

    /// One stream, to be read by itself, as for a snapshot.
    pub fn stream(&mut self, index: usize) -> &mut StreamWriter<S> {
        &mut self.streams[index]
    }

    /// Replaces or clears a stream's own state. The next checkpoint saves it.
    pub fn set_state(&mut self, index: usize, state: Option<&S>) -> Result<()> {
        self.streams[index].stage(state)
    }

    /// Fails one stream. The others continue.
    pub fn fail(&mut self, index: usize, error: Error) {
        self.failures[index] = Some(error);
    }

    /// An empty batch. Call [`Batch::switch_to`] before adding a record.
    pub fn batch(&self) -> Batch {
        self.streams[0].batches().empty()
    }

    /// Writes a batch, waiting for as long as the reader of stdout takes.
    pub async fn send(&mut self, batch: Batch) -> Result<()> {
        self.global_state.count(batch.records);
        let buffer = self.output.write(batch.bytes, batch.records).await?;
        self.streams[0].batches().recycle(buffer);
        Ok(())
    }

    /// Whether a checkpoint is due, counting `unsent` records that are about to be sent.
    pub fn is_checkpoint_due(&self, unsent: u64) -> bool {
        self.global_state.is_due(unsent)
    }

    /// Whether a checkpoint that can wait should wait, because the state is large and was emitted a moment ago.
    pub fn is_checkpoint_too_soon(&self) -> bool {
        self.global_state.is_too_soon()
    }

    /// Promises that a read from `position` needs none of the records sent so far.
    pub fn checkpoint(&mut self, position: &P) -> Result<()> {
        let envelope = Envelope::new(
            &self.source,
            Some((self.summarize)(position)),
            Progress::Incremental(position),
        );
        self.global_state.set_shared(crate::state::to_json(&envelope)?)?;
        self.global_state.emit();
        Ok(())
    }
}

/// The `ChangeLog` type of a source that has none.
pub(crate) enum NoLog {}

impl<S: Send + Sync> ChangeLog<S> for NoLog {
    type Position = ();

    async fn follow(&self, _: &mut LogWriter<S, ()>) -> Result<()> {
        match *self {}
    }

    fn summarize((): &()) -> String {
        String::new()
    }

    fn migration(_: &Value) -> String {
        String::new()
    }
}
