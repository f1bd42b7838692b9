//! What the sinks that hold tables share: their options, the label on each table, and the way from records to
//! rows.
//!
//! Records are decoded as they come, and a thread of the sink's own loads them in batches. A checkpoint counts
//! as durable only once that thread has committed every row before it. A row that cannot be held fails its
//! stream, and is reported with the last checkpoint that does not cover it.

mod label;
mod options;
mod worker;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub(super) use label::{Claim, Label, Ownership};
pub(super) use options::{TableOptions, parse_settings};
use tidemark_protocol::{Error, Failure, Result};
use worker::{Task, Worker};

use super::{Record, Refusal, Sink};
use crate::state::RawState;
use crate::table::{Decoder, Layout, Values};

/// The rows of all streams are handed over once they take this many bytes.
const BATCH_BYTES: usize = 4 << 20;
/// How often rows are handed over if they are fewer.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

/// Stores the rows of a run's streams. A config error fails only the stream, and any other fails the sink.
pub(super) trait Destination: Send + 'static {
    /// Takes rows, in the order of their records.
    fn load(&mut self, stream: usize, batch: &Batch) -> Result<()>;

    /// Whether a commit is worth its cost now.
    fn is_commit_due(&self) -> bool {
        true
    }

    /// Makes a stream's rows survive a crash. A destination that does so in `load` need not implement this.
    fn commit(&mut self, _stream: usize) -> Result<()> {
        Ok(())
    }

    /// Publishes an overwrite if its stream is complete, and discards it otherwise.
    fn end(&mut self, stream: usize, is_complete: bool) -> Result<()>;
}

/// Rows of one stream.
pub(super) struct Batch {
    bytes: Vec<u8>,
    /// Where each row ends, and whether it is a deletion.
    ends: Vec<(usize, bool)>,
    /// The latest checkpoint that covers none of the rows.
    follows_checkpoint: u64,
    /// How many of the rows a checkpoint covers.
    checkpointed: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub(super) row: Values<'a>,
    pub(super) is_deletion: bool,
}

impl Batch {
    fn new(follows_checkpoint: u64, capacity: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(capacity),
            ends: Vec::new(),
            follows_checkpoint,
            checkpointed: 0,
        }
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        let mut start = 0;
        self.ends.iter().map(move |&(end, is_deletion)| Change {
            row: Values(&self.bytes[std::mem::replace(&mut start, end)..end]),
            is_deletion,
        })
    }
}

/// Each stream's layout and table. A stream that is refused has the reason, and no table.
type Opened<T> = (Vec<Result<Layout>>, Vec<Option<T>>);

/// Collects the streams' tables as they are opened. A config error refuses its stream, and any other is returned.
pub(super) fn open_tables<T>(opened: impl Iterator<Item = Result<(Layout, T)>>) -> Result<Opened<T>> {
    let (mut layouts, mut tables) = (Vec::new(), Vec::new());
    for outcome in opened {
        let (layout, table) = match outcome {
            Ok((layout, table)) => (Ok(layout), Some(table)),
            Err(error) if error.failure() == Failure::Config => (Err(error), None),
            Err(error) => return Err(error),
        };
        layouts.push(layout);
        tables.push(table);
    }
    Ok((layouts, tables))
}

pub(super) struct TableSink {
    /// What messages call the sink.
    name: &'static str,
    /// `None` for a stream that has failed.
    decoders: Vec<Option<Decoder>>,
    batches: BTreeMap<usize, Batch>,
    batch_bytes: usize,
    latest_checkpoint: u64,
    /// The checkpoint that the worker was last asked to commit, and when.
    requested: (u64, Instant),
    refusals: Vec<Refusal>,
    worker: Worker,
}

impl TableSink {
    /// `layouts` has the layout of each selected stream, or the reason why the destination refuses it.
    pub(super) fn new(
        name: &'static str,
        layouts: Vec<Result<Layout>>,
        destination: impl Destination,
    ) -> Self {
        let mut sink = Self {
            name,
            decoders: Vec::new(),
            batches: BTreeMap::new(),
            batch_bytes: 0,
            latest_checkpoint: 0,
            requested: (0, Instant::now()),
            refusals: Vec::new(),
            worker: Worker::start(destination),
        };
        for (stream, layout) in layouts.into_iter().enumerate() {
            sink.decoders.push(None);
            match layout {
                Ok(layout) => sink.decoders[stream] = Some(Decoder::new(layout)),
                Err(error) => sink.refuse(stream, error),
            }
        }
        sink
    }

    fn refuse(&mut self, stream: usize, error: Error) {
        self.decoders[stream] = None;
        self.drop_uncheckpointed(stream);
        self.refusals.push(Refusal {
            stream,
            error,
            last_checkpoint: self.latest_checkpoint,
        });
    }

    /// The next run sends these rows again.
    fn drop_uncheckpointed(&mut self, stream: usize) {
        if let Some(batch) = self.batches.get_mut(&stream) {
            batch.ends.truncate(batch.checkpointed);
        }
    }

    fn hand_over(&mut self) -> Result<()> {
        self.batch_bytes = 0;
        for (stream, batch) in std::mem::take(&mut self.batches) {
            if !batch.ends.is_empty() {
                self.send(Task::Load(stream, batch))?;
            }
        }
        Ok(())
    }

    fn send(&mut self, task: Task) -> Result<()> {
        self.worker.send(task).map_err(|error| error.context(self.name))
    }
}

impl Sink for TableSink {
    #[inline]
    fn write(&mut self, record: &Record<'_>) -> Result<()> {
        let stream = record.stream_index;
        let Some(decoder) = &mut self.decoders[stream] else {
            return Ok(());
        };
        let batch = self
            .batches
            .entry(stream)
            .or_insert_with(|| Batch::new(self.latest_checkpoint, 0));
        let start = batch.bytes.len();
        match decoder.decode(record.data, record.altered_values, &mut batch.bytes) {
            Ok(is_deletion) => {
                batch.ends.push((batch.bytes.len(), is_deletion));
                self.batch_bytes += batch.bytes.len() - start;
            }
            Err(error) => self.refuse(stream, error),
        }
        if self.batch_bytes >= BATCH_BYTES {
            self.hand_over()?;
            // The stream is likely to fill the next batch too, which then never has to grow.
            self.batches.insert(
                stream,
                Batch::new(self.latest_checkpoint, BATCH_BYTES + BATCH_BYTES / 8),
            );
        }
        Ok(())
    }

    fn checkpoint(&mut self, number: u64, _: &RawState) -> Result<()> {
        self.latest_checkpoint = number;
        for batch in self.batches.values_mut() {
            batch.checkpointed = batch.ends.len();
        }
        Ok(())
    }

    fn durable(&mut self) -> Result<u64> {
        let (checkpoint, time) = self.requested;
        if self.latest_checkpoint > checkpoint && time.elapsed() >= COMMIT_INTERVAL {
            self.hand_over()?;
            self.send(Task::Commit(self.latest_checkpoint))?;
            self.requested = (self.latest_checkpoint, Instant::now());
        }
        self.worker.durable().map_err(|error| error.context(self.name))
    }

    fn take_refusals(&mut self) -> Vec<Refusal> {
        let mut refusals = std::mem::take(&mut self.refusals);
        refusals.extend(self.worker.take_refusals());
        for refusal in &mut refusals {
            refusal.error = refusal.error.clone().context(self.name);
        }
        refusals
    }

    fn finish(&mut self, is_complete: &[bool]) -> Result<()> {
        let mut is_complete = is_complete.to_vec();
        for (stream, is_complete) in is_complete.iter_mut().enumerate() {
            *is_complete &= self.decoders[stream].is_some();
            if !*is_complete {
                self.drop_uncheckpointed(stream);
            }
        }
        self.hand_over()?;
        self.requested.0 = self.latest_checkpoint;
        self.send(Task::Finish(self.latest_checkpoint, is_complete))?;
        self.worker.wait().map_err(|error| error.context(self.name))
    }
}
