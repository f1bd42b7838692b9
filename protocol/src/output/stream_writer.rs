//! The writer through which a connector sends one stream's records and checkpoints.
//!
//! A checkpoint is queued only after `send` has queued the records before it, and both need
//! `&mut self`, so state cannot run ahead of records and its count of them is exact.

use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::message::{Estimate, Event, Message, StateMessage, Status, StreamState};
use crate::output::global_state::GlobalStateWriter;
use crate::output::{Output, Turn};
use crate::singer::RecordFormats;
use crate::state::{Budget, Envelope, Progress, to_json};
use crate::{Batch, ConfiguredStream, Error, Result, Settings, StreamId, StreamSettings, SyncMode, lock};

/// A larger buffer, which only a huge record causes, is freed rather than reused.
const MAX_SPARE_BYTES: usize = 16 << 20;

/// Takes one stream's records and checkpoints. `S` is the connector's [`State`](crate::Source::State).
pub struct StreamWriter<S> {
    configured: ConfiguredStream,
    id: StreamId,
    settings: StreamSettings,
    source: String,
    output: Output,
    /// Set if the run's state is GLOBAL.
    global_state: Option<GlobalStateWriter>,
    /// Set if the state must fit Airbyte's limit.
    budget: Option<Budget>,
    batches: Batches,
    /// The latest position, as JSON.
    position: Option<Value>,
    /// The time in another Singer tap's bookmark, if the connector did not adopt that bookmark itself.
    pub(crate) inherited_time: Option<DateTime<Utc>>,
    /// Whether the state that the run was given came from another source, as `allow_source_change` permits.
    has_changed_source: bool,
    /// Whether this is a full refresh that has ended.
    finished: bool,
    has_reported_running: bool,
    checkpoints: u64,
    records_since_checkpoint: u64,
    summary: Option<String>,
    hooks: StateHooks<S>,
}

/// The connector's [`summarize`](crate::Source::summarize) and [`shrink_state`](crate::Source::shrink_state).
pub(crate) struct StateHooks<S> {
    pub(crate) summarize: fn(&S) -> Option<String>,
    pub(crate) shrink: Option<fn(&mut S, usize)>,
}

/// Makes empty batches for a stream, reusing the buffers of batches that were written.
#[derive(Clone)]
pub struct Batches {
    stream: StreamId,
    formats: Option<Arc<RecordFormats>>,
    spare: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Batches {
    /// An empty batch.
    pub fn empty(&self) -> Batch {
        let spare = lock(&self.spare).pop();
        Batch::new(&self.stream, self.formats.clone(), spare.unwrap_or_default())
    }

    /// Drops a batch's records unsent, and keeps its buffer.
    pub fn discard(&self, batch: Batch) {
        self.recycle(batch.bytes);
    }

    pub(crate) fn recycle(&self, buffer: Vec<u8>) {
        if buffer.capacity() <= MAX_SPARE_BYTES {
            lock(&self.spare).push(buffer);
        }
    }
}

impl<S: Serialize + DeserializeOwned> StreamWriter<S> {
    pub(crate) fn new(
        configured: ConfiguredStream,
        settings: &Settings,
        source: &str,
        output: Output,
        global_state: Option<GlobalStateWriter>,
        budget: Option<Budget>,
        hooks: StateHooks<S>,
    ) -> Self {
        let id = configured.stream.id();
        Self {
            batches: Batches {
                stream: id.clone(),
                formats: output.formats.clone(),
                spare: Arc::default(),
            },
            configured,
            settings: settings.stream(&id).clone(),
            id,
            source: source.to_owned(),
            output,
            global_state,
            budget,
            position: None,
            inherited_time: None,
            has_changed_source: false,
            finished: false,
            has_reported_running: false,
            checkpoints: 0,
            records_since_checkpoint: 0,
            summary: None,
            hooks,
        }
    }

    /// Restores the state that an earlier run saved. A position from the other sync mode is ignored.
    pub(crate) fn restore(&mut self, saved: &Value, settings: &Settings) -> Result<()> {
        let envelope = Envelope::<S>::open(saved, &self.source, settings.allow_source_change)?;
        self.has_changed_source = envelope.source != self.source;
        match (envelope.progress, self.configured.sync_mode) {
            (Progress::Incremental(position), SyncMode::Incremental)
            | (Progress::FullRefresh(position), SyncMode::FullRefresh) => self.move_to(&position)?,
            // Only a retry of the same Airbyte job may skip a full refresh that has ended.
            (Progress::Finished { job }, SyncMode::FullRefresh) => {
                self.finished = job.is_some() && job == airbyte_job()
            }
            _ => {}
        }
        Ok(())
    }

    /// Starts from a position that another tool saved. A full refresh ignores it.
    pub(crate) fn adopt(&mut self, position: &S) -> Result<()> {
        if self.configured.sync_mode == SyncMode::Incremental {
            self.move_to(position)?;
        }
        Ok(())
    }

    /// The stream's name and namespace.
    pub fn id(&self) -> &StreamId {
        &self.id
    }

    /// The stream's entry in the catalog.
    pub fn configured(&self) -> &ConfiguredStream {
        &self.configured
    }

    /// The stream's window and lookback.
    pub fn settings(&self) -> &StreamSettings {
        &self.settings
    }

    /// The latest checkpoint, from this run or the one before.
    pub fn state(&self) -> Result<Option<S>> {
        self.position
            .as_ref()
            .map(|position| S::deserialize(position).map_err(Error::system))
            .transpose()
    }

    /// The stream's place in the order of the output. Only a stream that [`Source::probe`](crate::Source::probe)
    /// calls small is read before its turn.
    pub fn turn(&self) -> &Turn {
        &self.output.turn
    }

    /// A source of empty batches, which can be handed to other tasks.
    pub fn batches(&self) -> Batches {
        self.batches.clone()
    }

    /// Makes writers that stay open together share their spare buffers. Otherwise memory would grow with each
    /// stream that was read.
    pub(crate) fn share_buffers(writers: &mut [Self]) {
        let spare = Arc::default();
        for writer in writers {
            writer.batches.spare = Arc::clone(&spare);
        }
    }

    /// Says how much there is to read, for progress bars.
    pub fn estimate(&self, rows: u64, bytes: u64) {
        let estimate = Estimate {
            stream: self.id.clone(),
            scope: "STREAM".into(),
            row_estimate: Some(rows),
            byte_estimate: Some(bytes),
        };
        self.output.send(Message::trace(Event::Estimate { estimate }));
    }

    /// Writes a batch, waiting for as long as the reader of stdout takes.
    pub async fn send(&mut self, batch: Batch) -> Result<()> {
        let mut buffer = batch.bytes;
        if batch.records > 0 {
            if !self.has_reported_running {
                self.has_reported_running = true;
                self.output.send(Message::status(&self.id, Status::Running));
            }
            // Counted first: once queued, the records are written even if this future is dropped.
            self.records_since_checkpoint += batch.records;
            if let Some(global_state) = &self.global_state {
                global_state.count(batch.records);
            }
            buffer = self.output.write(buffer, batch.records).await?;
        }
        self.batches.recycle(buffer);
        Ok(())
    }

    /// Writes objects as records, with the fields that the catalog selects.
    pub async fn send_json(&mut self, records: Vec<Value>) -> Result<()> {
        let mut batch = self.batches.empty();
        for mut data in records {
            if let Some(fields) = data.as_object_mut()
                && let Some(selection) = self.configured.selection()
            {
                fields.retain(|name, _| selection.contains_key(name));
            }
            batch.push(|record| serde_json::to_writer(&mut *record.data, &data).map_err(Error::system))?;
        }
        self.send(batch).await
    }

    /// Promises that a read from `state` needs none of the records sent so far.
    pub fn checkpoint(&mut self, state: &S) -> Result<()> {
        self.move_to(state)?;
        self.checkpoints += 1;
        self.emit_state()
    }

    /// How many checkpoints this run has made.
    pub fn checkpoints(&self) -> u64 {
        self.checkpoints
    }

    /// Whether the latest checkpoint came from another source, which `allow_source_change` declares to hold
    /// the same data.
    pub fn has_state_of_another_source(&self) -> bool {
        self.has_changed_source && self.checkpoints == 0
    }

    /// Whether the latest checkpoint was made before this sync began. Under Airbyte, a full refresh only gets
    /// state from an earlier attempt of the same sync.
    pub fn has_state_of_earlier_sync(&self) -> bool {
        let is_same_job = self.configured.sync_mode == SyncMode::FullRefresh && airbyte_job().is_some();
        self.position.is_some() && self.checkpoints == 0 && !is_same_job
    }

    /// Whether a read from the latest checkpoint would repeat records that this run has sent.
    pub fn is_ahead_of_checkpoint(&self) -> bool {
        self.records_since_checkpoint > 0
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finished
    }

    /// Ends the stream with a checkpoint, so that a run's output always holds the state for the next.
    pub(crate) fn close(&mut self, complete: bool) -> Result<()> {
        self.finished = complete && self.configured.sync_mode == SyncMode::FullRefresh;
        let needs_state = if complete {
            self.finished || self.is_ahead_of_checkpoint() || self.checkpoints == 0
        } else {
            // A failed stream only repeats the state that it was given.
            self.position.is_some() && self.checkpoints == 0
        };
        if needs_state {
            self.emit_state()?;
        }
        Ok(())
    }

    /// Sets this stream's part of the next GLOBAL checkpoint, without emitting it.
    pub(crate) fn stage(&mut self, position: Option<&S>) -> Result<()> {
        self.position = None;
        self.summary = None;
        self.records_since_checkpoint = 0;
        if let Some(position) = position {
            self.move_to(position)?;
        }
        let state = self.state_to_save()?;
        if let Some(global_state) = &self.global_state {
            global_state.set_stream(&self.id, &state);
        }
        Ok(())
    }

    fn move_to(&mut self, position: &S) -> Result<()> {
        self.position = Some(to_json(position)?);
        self.summary = (self.hooks.summarize)(position);
        Ok(())
    }

    /// The latest position in its envelope, compressed or shrunk if Airbyte's limit requires it.
    fn state_to_save(&self) -> Result<Value> {
        let state = self.envelope(self.position.as_ref())?;
        let Some(budget) = &self.budget else {
            return Ok(state);
        };
        budget.fit(Some(&self.id), state, &|max_hashes| {
            let Some(shrink) = self.hooks.shrink else {
                return Ok(None);
            };
            let Some(mut position) = self.state()? else {
                return Ok(None);
            };
            shrink(&mut position, max_hashes);
            self.envelope(Some(&to_json(&position)?)).map(Some)
        })
    }

    fn envelope(&self, position: Option<&Value>) -> Result<Value> {
        let progress = match (position, self.configured.sync_mode) {
            _ if self.finished => Progress::Finished { job: airbyte_job() },
            (Some(position), SyncMode::Incremental) => Progress::Incremental(position),
            (Some(position), SyncMode::FullRefresh) => Progress::FullRefresh(position),
            (None, _) => Progress::Unstarted {},
        };
        let summary = self.summary.clone().filter(|_| !self.finished);
        to_json(&Envelope::new(&self.source, summary, progress))
    }

    fn emit_state(&mut self) -> Result<()> {
        let stream_state = self.state_to_save()?;
        let records = std::mem::take(&mut self.records_since_checkpoint);
        if let Some(global_state) = &self.global_state {
            global_state.set_stream(&self.id, &stream_state);
            if !global_state.is_too_soon() {
                global_state.emit();
            }
        } else {
            let stream = StreamState {
                stream_descriptor: self.id.clone(),
                stream_state: Some(stream_state),
            };
            self.output
                .send(Message::state(StateMessage::Stream { stream }, records));
        }
        Ok(())
    }
}

fn airbyte_job() -> Option<String> {
    std::env::var("WORKER_JOB_ID").ok().filter(|job| !job.is_empty())
}
