//! The `read` command. The streams of a change log are read first, together. Every other stream is then read
//! on its own, even if an earlier one failed. Small streams are read side by side, but the output has one stream
//! after the other.

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};

use futures_util::{FutureExt, StreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::assets::{self, Inventory};
use crate::message::{Message, Status};
use crate::output::global_state::GlobalStateWriter;
use crate::output::stream_writer::StateHooks;
use crate::output::{Output, rate_limit};
use crate::state::{self, Budget, Envelope, Progress, SavedStates};
use crate::{
    ChangeLog, ConfiguredCatalog, ConfiguredStream, Error, LockedStreams, LogWriter, Readiness, Result,
    Settings, Source, StreamId, StreamWriter, SyncMode, Turn, input, singer,
};

/// How many streams can be in progress at once. Their queries share round trips to the server.
const MAX_OPEN_STREAMS: usize = 128;

/// The inputs of a read: the selected streams and their saved states.
pub(crate) struct Read {
    pub(crate) catalog: ConfiguredCatalog,
    pub(crate) states: SavedStates,
    pub(crate) state_path: PathBuf,
}

#[derive(Clone)]
struct PendingStream {
    configured: ConfiguredStream,
    saved: Option<Value>,
}

impl PendingStream {
    /// A state that cannot be read gives `None` here. The stream reports it when its turn comes.
    fn incremental_position<P: DeserializeOwned>(&self) -> Option<P> {
        match Envelope::open(self.saved.as_ref()?, "", true).ok()?.progress {
            Progress::Incremental(position) => Some(position),
            _ => None,
        }
    }
}

impl Read {
    pub(crate) fn load(catalog: &Path, state: Option<&Path>) -> Result<Self> {
        let mut read = Self {
            catalog: input::catalog(catalog)?,
            states: SavedStates::default(),
            state_path: PathBuf::new(),
        };
        if let Some(path) = state {
            read.states = SavedStates::load(path).map_err(|error| state::in_file(error, path))?;
            read.state_path = path.to_owned();
        }
        Ok(read)
    }

    /// Reads every stream, and says whether all of them succeeded.
    pub(crate) async fn run<S: Source>(
        self,
        source: &S,
        settings: &Settings,
        output: &Output,
    ) -> Result<bool> {
        let Self {
            catalog,
            mut states,
            state_path,
        } = self;
        if catalog.streams.is_empty() {
            log::warn!("The catalog selects no stream, so there is nothing to read.");
        }
        let selected: Vec<_> = catalog.streams.iter().map(|entry| entry.stream.id()).collect();
        settings.warn_of_unused_entries(&selected);
        let has_saved_streams = !states.streams.is_empty();
        source.verify_settings(&selected).await?;
        let mut pending = Vec::new();
        for configured in catalog.streams {
            let saved = states.take(&configured.stream.id(), &selected);
            pending.push(PendingStream { configured, saved });
        }
        source.prepare_read(
            pending
                .iter()
                .map(|stream| (&stream.configured, stream.incremental_position())),
        );
        let is_singer = output.formats.is_some();
        let mut budget = None;
        if is_under_airbyte() && !is_singer {
            let saved: Vec<_> = pending
                .iter()
                .map(|stream| (stream.configured.stream.id(), stream.saved.as_ref()))
                .collect();
            budget = Some(Budget::new(&saved, states.shared.as_ref()));
        }
        let mut run = Run {
            source,
            settings,
            output,
            state_path,
            global_state: None,
            budget,
            all_complete: true,
        };
        match (source.change_log(), states.shared) {
            (Some(_), None) if has_saved_streams && is_under_airbyte() => {
                return Err(run.in_state_file(Error::config(
                    "it is per-stream state, and change data capture keeps GLOBAL state, which Airbyte does not \
                     save in its place. Clear or refresh all of the connection's streams at once.",
                )));
            }
            (Some(log), shared) => run.read_change_log(log, shared, &mut pending).await?,
            (None, None) => {}
            (None, Some(_)) => {
                return Err(run.in_state_file(Error::config(
                    "it is the GLOBAL state of change data capture, and this run keeps state per stream. \
                     Clear the state to read everything again.",
                )));
            }
        }
        let has_other_streams = !pending.is_empty();
        run.read_streams(pending).await?;
        if let Some(global_state) = run.global_state.as_ref().filter(|_| has_other_streams) {
            // The last stream's checkpoint may have been held back.
            global_state.emit();
        }
        Ok(run.all_complete)
    }
}

/// Whether Airbyte's platform started this process. The platform limits the state's size, and refuses a
/// switch between STREAM and GLOBAL state. The runner does neither, and sets only `WORKER_JOB_ID`.
fn is_under_airbyte() -> bool {
    std::env::var_os("WORKER_JOB_ATTEMPT").is_some_and(|attempt| !attempt.is_empty())
}

struct Run<'a, S> {
    source: &'a S,
    settings: &'a Settings,
    output: &'a Output,
    state_path: PathBuf,
    /// Set if the run's state is GLOBAL.
    global_state: Option<GlobalStateWriter>,
    /// Set if the state must fit Airbyte's limit.
    budget: Option<Budget>,
    all_complete: bool,
}

/// What came of trying to read a stream.
enum Attempt {
    Ended { is_complete: bool },
    Locked(Box<PendingStream>),
}

impl<S: Source> Run<'_, S> {
    async fn read_streams(&mut self, mut streams: Vec<PendingStream>) -> Result<()> {
        // A single stream holds up no other, so it simply waits for a lock.
        if streams.len() == 1 && self.global_state.is_none() {
            self.all_complete &= self.read_stream(streams.remove(0), self.output).await?;
            return Ok(());
        }
        let mut locked = Vec::new();
        for attempt in self.try_streams(streams).await? {
            match attempt {
                Attempt::Ended { is_complete } => self.all_complete &= is_complete,
                Attempt::Locked(stream) => locked.push(*stream),
            }
        }
        let mut locked = LockedStreams::new(locked, self.settings);
        while let Some(stream) = locked.next().await {
            let id = stream.configured.stream.id();
            if self.source.probe(&id).await != Readiness::Locked {
                self.all_complete &= self.read_stream(stream, self.output).await?;
            } else if let Some((_, error)) = locked.postpone(stream) {
                self.all_complete &= StatusReport::start(id, self.output).end(Some(error), false);
            }
        }
        Ok(())
    }

    async fn try_streams(&self, streams: Vec<PendingStream>) -> Result<Vec<Attempt>> {
        let turns = Turn::queue(streams.len());
        let outputs: Vec<_> = turns.iter().map(|turn| self.output.in_turn(turn)).collect();
        // A GLOBAL state repeats each stream's latest checkpoint, whose records must not be held back. Near
        // Airbyte's limit, no stream may use room that a later one has freed in a checkpoint that is still held.
        let is_serial = self.global_state.is_some() || self.budget.as_ref().is_some_and(Budget::is_tight);
        let open_streams = if is_serial { 1 } else { MAX_OPEN_STREAMS };
        let mut running = stream::iter(streams.into_iter().zip(&outputs))
            .map(|(stream, output)| self.try_stream(stream, output))
            .buffered(open_streams);
        let mut attempts = Vec::new();
        for output in &outputs {
            let early_attempt = tokio::select! {
                biased;
                () = output.turn.confirm_unlocked() => None,
                attempt = running.next() => attempt,
            };
            output.begin_turn();
            let attempt = match early_attempt {
                Some(attempt) => Some(attempt),
                None => running.next().await,
            };
            attempts.extend(attempt.transpose()?);
        }
        Ok(attempts)
    }

    async fn try_stream(&self, stream: PendingStream, output: &Output) -> Result<Attempt> {
        let id = stream.configured.stream.id();
        let mut readiness = self.source.probe(&id).await;
        if readiness == Readiness::InTurn && !output.turn.has_come() {
            output.turn.wait().await;
            // The table may have been locked meanwhile.
            readiness = self.source.probe(&id).await;
        }
        match readiness {
            Readiness::Locked => return Ok(Attempt::Locked(Box::new(stream))),
            Readiness::Early { bytes } => output.turn.set_table_size(bytes),
            Readiness::InTurn => {}
        }
        let is_locked = || async { self.source.probe(&id).await == Readiness::Locked };
        tokio::select! {
            biased;
            () = Box::pin(output.turn.watch_for_lock(is_locked)) => {}
            is_complete = Box::pin(self.read_stream(stream.clone(), output)) => {
                return Ok(Attempt::Ended { is_complete: is_complete? });
            }
        }
        // Nothing of the stream has left, so it can start again later.
        output.turn.discard();
        Ok(Attempt::Locked(Box::new(stream)))
    }

    /// Reads a stream, waits until its output is written, and says whether it is complete.
    async fn read_stream(&self, stream: PendingStream, output: &Output) -> Result<bool> {
        let (source, settings) = (self.source, self.settings);
        let id = stream.configured.stream.id();
        let report = StatusReport::start(id.clone(), output);
        let outcome = match source.assets() {
            Some(source_assets) if id == assets::stream_id() => {
                // The inventory never shrinks: without its entry, an asset's deletion would be missed.
                let hooks = StateHooks {
                    summarize: |inventory: &Inventory| Some(inventory.summary()),
                    shrink: None,
                };
                let writer = self.writer(stream, |_| None, hooks, output);
                read_and_close(writer, async |writer| {
                    assets::read(source_assets, S::NAME, settings, writer).await
                })
                .await
            }
            _ => {
                let writer = self.writer(stream, S::adopt_state, hooks::<S>(), output);
                read_and_close(writer, async |writer| source.read(writer).await).await
            }
        };
        let is_complete = report.end(outcome.err(), true);
        output.turn.end_read();
        output.flush().await?;
        Ok(is_complete)
    }

    /// Makes the run's state GLOBAL. Then takes the incremental streams out of `pending`, and reads them from
    /// the log.
    async fn read_change_log<L: ChangeLog<S::State>>(
        &mut self,
        log: &L,
        shared: Option<Value>,
        pending: &mut Vec<PendingStream>,
    ) -> Result<()> {
        let source = self.source.identity();
        let unstarted = state::to_json(&Envelope::<()>::new(source, None, Progress::Unstarted {}))?;
        let shared = shared
            .filter(|shared| !state::is_empty(shared))
            .unwrap_or_else(|| unstarted.clone());
        let saved = self
            .saved_log_position::<L>(&shared)
            .map_err(|error| self.in_state_file(error))?;
        let stream_states = pending.iter().map(|stream| {
            let state = stream.saved.as_ref().unwrap_or(&unstarted);
            (stream.configured.stream.id(), state)
        });
        let global_state =
            GlobalStateWriter::new(&shared, stream_states, self.output.clone(), self.budget.clone());
        self.global_state = Some(global_state.clone());
        drop(shared);

        let is_in_log = |PendingStream { configured, .. }: &mut PendingStream| {
            configured.sync_mode == SyncMode::Incremental && configured.stream.id() != assets::stream_id()
        };
        let mut streams = Vec::new();
        for stream in pending.extract_if(.., is_in_log) {
            streams.push(self.writer(stream, S::adopt_state, hooks::<S>(), self.output)?);
        }
        if streams.is_empty() {
            return Ok(());
        }
        StreamWriter::share_buffers(&mut streams);
        let reports: Vec<_> = streams
            .iter()
            .map(|stream| StatusReport::start(stream.id().clone(), self.output))
            .collect();
        let mut writer = LogWriter {
            failures: vec![None; streams.len()],
            streams,
            saved,
            source: source.to_owned(),
            summarize: L::summarize,
            global_state,
            output: self.output.clone(),
        };
        let outcome = without_panic(log.follow(&mut writer)).await;
        // If the shared state did not fit, the streams' latest states may depend on a position that was never
        // saved. So nothing more is saved.
        let is_out_of_room = outcome.is_err() && self.budget.as_ref().is_some_and(Budget::has_refused);
        if !is_out_of_room {
            writer.global_state.emit();
        }
        for (report, failure) in reports.into_iter().zip(writer.failures) {
            self.all_complete &= report.end(failure, outcome.is_ok());
        }
        if let Err(error) = outcome {
            if is_out_of_room {
                return Err(error);
            }
            self.output.send(Message::error(&error, None));
        }
        self.output.flush().await
    }

    fn saved_log_position<L: ChangeLog<S::State>>(&self, shared: &Value) -> Result<Option<L::Position>> {
        if shared["format"].is_null() && shared["state"].is_object() {
            return Err(Error::config(format!(
                "this is the CDC state of Airbyte's connector, which cannot be continued. Clear it. {}",
                L::migration(&shared["state"])
            )));
        }
        match Envelope::open(shared, self.source.identity(), self.settings.allow_source_change)?.progress {
            Progress::Incremental(position) => Ok(Some(position)),
            _ => Ok(None),
        }
    }

    fn writer<P: Serialize + DeserializeOwned>(
        &self,
        PendingStream { configured, saved }: PendingStream,
        adopt: fn(&Value) -> Option<P>,
        hooks: StateHooks<P>,
        output: &Output,
    ) -> Result<StreamWriter<P>> {
        if let Some(budget) = &self.budget {
            budget.check_room_for(&configured.stream.id())?;
        }
        let mut writer = StreamWriter::new(
            configured,
            self.settings,
            self.source.identity(),
            output.clone(),
            self.global_state.clone(),
            self.budget.clone(),
            hooks,
        );
        let Some(saved) = saved else { return Ok(writer) };
        if let Some(position) = adopt(&saved) {
            writer.adopt(&position)?;
        } else if singer::is_foreign(&saved) {
            writer.inherited_time = singer::foreign_time(&saved);
            if writer.inherited_time.is_none() {
                log::warn!(
                    "Stream {} starts from the beginning, because its inherited bookmark is not a time.",
                    writer.id()
                );
            }
        } else {
            writer
                .restore(&saved, self.settings)
                .map_err(|error| self.in_state_file(error))?;
        }
        Ok(writer)
    }

    fn in_state_file(&self, error: Error) -> Error {
        state::in_file(error, &self.state_path)
    }
}

fn hooks<S: Source>() -> StateHooks<S::State> {
    StateHooks {
        summarize: S::summarize,
        shrink: Some(S::shrink_state),
    }
}

/// Runs one stream's read, and closes its writer whether or not the read succeeded.
async fn read_and_close<P: Serialize + DeserializeOwned>(
    writer: Result<StreamWriter<P>>,
    read: impl AsyncFnOnce(&mut StreamWriter<P>) -> Result<()>,
) -> Result<()> {
    let mut writer = writer?;
    let outcome = if writer.is_finished() {
        Ok(())
    } else {
        without_panic(read(&mut writer)).await
    };
    let closed = writer.close(outcome.is_ok());
    outcome.and(closed)
}

/// Turns a panic in `work` into an error.
pub(crate) async fn without_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .await
        .unwrap_or_else(|_| Err(Error::system("The connector panicked")))
}

/// Reports a stream's end when dropped, so that an interrupted read is reported too.
struct StatusReport<'a> {
    stream: StreamId,
    output: &'a Output,
    final_status: Status,
}

impl<'a> StatusReport<'a> {
    fn start(stream: StreamId, output: &'a Output) -> Self {
        output.send(Message::status(&stream, Status::Started));
        rate_limit::set_current_stream(Some((stream.clone(), output.clone())));
        Self {
            stream,
            output,
            final_status: Status::Incomplete,
        }
    }

    /// Reports the stream's own failure, if any, and returns whether the stream is complete. `was_read` is
    /// false if the change log as a whole failed.
    fn end(mut self, failure: Option<Error>, was_read: bool) -> bool {
        let id = &self.stream;
        match failure {
            Some(error) => self.output.send(Message::error(
                &error.context(format!("Stream {id}")),
                Some(id.clone()),
            )),
            None if was_read => self.final_status = Status::Complete,
            None => {}
        }
        self.final_status == Status::Complete
    }
}

impl Drop for StatusReport<'_> {
    fn drop(&mut self) {
        rate_limit::set_current_stream(None);
        self.output.send(Message::status(&self.stream, self.final_status));
    }
}
