//! The `read` command: the streams of a change log together, then each other one in turn, whatever became of
//! the one before.

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::assets::{self, Inventory};
use crate::message::{Message, Status};
use crate::output::ledger::Ledger;
use crate::output::stream_writer::StateHooks;
use crate::output::{Output, rate_limit};
use crate::state::{self, Budget, Envelope, Progress, SavedStates};
use crate::{
    ChangeLog, ConfiguredCatalog, ConfiguredStream, Error, LogWriter, Result, Settings, Source, StreamId,
    StreamWriter, SyncMode, input, singer,
};

/// The streams to read, and where each one stands.
pub(crate) struct Read {
    pub(crate) catalog: ConfiguredCatalog,
    pub(crate) states: SavedStates,
    pub(crate) state_path: PathBuf,
}

/// A stream to read, and its saved state.
type Turn = (ConfiguredStream, Option<Value>);

impl Read {
    pub(crate) fn load(catalog: &Path, state: Option<&Path>) -> Result<Self> {
        let load = |path: &Path| SavedStates::load(path).map_err(|error| state::in_file(error, path));
        Ok(Self {
            catalog: input::catalog(catalog)?,
            states: state.map(load).transpose()?.unwrap_or_default(),
            state_path: state.map(Path::to_owned).unwrap_or_default(),
        })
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
        let turn = |entry: &ConfiguredStream| (entry.clone(), states.take(&entry.stream.id(), &catalog));
        let mut turns: Vec<Turn> = catalog.streams.iter().map(turn).collect();
        let is_singer = output.formats.is_some();
        let budget = (is_under_airbyte() && !is_singer).then(|| {
            let saved: Vec<_> = turns
                .iter()
                .map(|(entry, saved)| (entry.stream.id(), saved.as_ref()))
                .collect();
            Budget::new(&saved, states.shared.as_ref())
        });
        let mut run = Run {
            source,
            settings,
            output,
            state_path,
            ledger: None,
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
            (Some(log), shared) => run.follow(log, shared, &mut turns).await?,
            (None, None) => {}
            (None, Some(_)) => {
                return Err(run.in_state_file(Error::config(
                    "it is the GLOBAL state of change data capture, and this run keeps state per stream. \
                     Clear the state to read everything again.",
                )));
            }
        }
        for turn in turns {
            run.read(turn).await?;
        }
        Ok(run.all_complete)
    }
}

/// Whether Airbyte's platform started this process. It limits the state's size, and refuses a change of its type.
/// The runner sets only `WORKER_JOB_ID`, and does neither.
fn is_under_airbyte() -> bool {
    std::env::var_os("WORKER_JOB_ATTEMPT").is_some_and(|attempt| !attempt.is_empty())
}

struct Run<'a, S> {
    source: &'a S,
    settings: &'a Settings,
    output: &'a Output,
    state_path: PathBuf,
    /// Set if the run's state is GLOBAL.
    ledger: Option<Ledger>,
    /// Set if the state must fit Airbyte's limit.
    budget: Option<Budget>,
    all_complete: bool,
}

impl<S: Source> Run<'_, S> {
    async fn read(&mut self, (configured, saved): Turn) -> Result<()> {
        let (source, settings, id) = (self.source, self.settings, configured.stream.id());
        let report = StatusReport::start(id.clone(), self.output);
        let outcome = match source.assets().filter(|_| id == assets::stream_id()) {
            Some(held) => {
                // Without an entry of the inventory, an asset's deletion would be missed.
                let hooks = StateHooks {
                    summarize: |held: &Inventory| Some(held.summary()),
                    shrink: None,
                };
                let writer = self.writer(configured, saved, |_| None, hooks);
                alone(writer, async |writer| {
                    assets::read(held, S::NAME, settings, writer).await
                })
                .await
            }
            None => {
                let writer = self.writer(configured, saved, S::adopt_state, hooks::<S>());
                alone(writer, async |writer| source.read(writer).await).await
            }
        };
        self.all_complete &= report.end(outcome.err(), true);
        self.output.flush().await
    }

    /// Makes the run's state GLOBAL, and takes the log's streams out of `turns` and reads them.
    async fn follow<L: ChangeLog<S::State>>(
        &mut self,
        log: &L,
        shared: Option<Value>,
        turns: &mut Vec<Turn>,
    ) -> Result<()> {
        let source = self.source.identity();
        let unstarted = state::to_json(&Envelope::<()>::new(source, None, Progress::Unstarted {}))?;
        let shared = shared
            .filter(|shared| !state::is_empty(shared))
            .unwrap_or_else(|| unstarted.clone());
        let saved = self
            .position::<L>(&shared)
            .map_err(|error| self.in_state_file(error))?;
        let entry = |(entry, saved): &Turn| (entry.stream.id(), saved.as_ref().unwrap_or(&unstarted).clone());
        let ledger = Ledger::new(
            shared,
            turns.iter().map(entry).collect(),
            self.output.clone(),
            self.budget.clone(),
        );
        self.ledger = Some(ledger.clone());

        let is_followed = |(entry, _): &mut Turn| {
            entry.sync_mode == SyncMode::Incremental && entry.stream.id() != assets::stream_id()
        };
        let writer = |(entry, saved): Turn| self.writer(entry, saved, S::adopt_state, hooks::<S>());
        let streams: Vec<_> = turns
            .extract_if(.., is_followed)
            .map(writer)
            .collect::<Result<_>>()?;
        if streams.is_empty() {
            return Ok(());
        }
        let start = |stream: &StreamWriter<S::State>| StatusReport::start(stream.id().clone(), self.output);
        let reports: Vec<_> = streams.iter().map(start).collect();
        let (failures, source, output) = (vec![None; streams.len()], source.to_owned(), self.output.clone());
        let mut writer = LogWriter {
            streams,
            failures,
            saved,
            source,
            summarize: L::summarize,
            ledger,
            output,
        };
        let outcome = without_panic(log.follow(&mut writer)).await;
        // The streams' latest states may depend on a shared state that found no room, so none may be saved after that.
        let is_out_of_room = outcome.is_err() && self.budget.as_ref().is_some_and(Budget::has_refused);
        if !is_out_of_room {
            writer.ledger.emit();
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

    fn position<L: ChangeLog<S::State>>(&self, shared: &Value) -> Result<Option<L::Position>> {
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
        configured: ConfiguredStream,
        saved: Option<Value>,
        adopt: fn(&Value) -> Option<P>,
        hooks: StateHooks<P>,
    ) -> Result<StreamWriter<P>> {
        if let Some(budget) = &self.budget {
            budget.admit(&configured.stream.id())?;
        }
        let (output, ledger, budget) = (self.output.clone(), self.ledger.clone(), self.budget.clone());
        let mut writer = StreamWriter::new(
            configured,
            self.settings,
            self.source.identity(),
            output,
            ledger,
            budget,
            hooks,
        );
        match (saved.as_ref().and_then(adopt), saved) {
            (Some(position), _) => writer.adopt(&position)?,
            (None, Some(saved)) if singer::is_foreign(&saved) => {
                writer.inherited = singer::foreign_time(&saved)
            }
            (None, Some(saved)) => writer
                .restore(&saved, self.settings)
                .map_err(|error| self.in_state_file(error))?,
            (None, None) => {}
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

/// Reads one stream by itself.
async fn alone<P: Serialize + DeserializeOwned>(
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
    ending: Status,
}

impl<'a> StatusReport<'a> {
    fn start(stream: StreamId, output: &'a Output) -> Self {
        output.send(Message::status(&stream, Status::Started));
        rate_limit::report_for(Some((stream.clone(), output.clone())));
        Self {
            stream,
            output,
            ending: Status::Incomplete,
        }
    }

    /// Says whether the stream is complete.
    fn end(mut self, failure: Option<Error>, was_read: bool) -> bool {
        let id = &self.stream;
        match failure {
            Some(error) => self.output.send(Message::error(
                &error.context(format!("Stream {id}")),
                Some(id.clone()),
            )),
            None if was_read => self.ending = Status::Complete,
            None => {}
        }
        self.ending == Status::Complete
    }
}

impl Drop for StatusReport<'_> {
    fn drop(&mut self) {
        rate_limit::report_for(None);
        self.output.send(Message::status(&self.stream, self.ending));
    }
}
