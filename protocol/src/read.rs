//! The `read` command: each stream in turn, whatever became of the one before.

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::assets::{self, Inventory};
use crate::message::{Message, Status};
use crate::output::Output;
use crate::state::SavedStates;
use crate::{ConfiguredCatalog, Error, Result, Settings, Source, StreamId, StreamWriter, input};

/// The streams to read, and where each one stands.
pub(crate) struct Read {
    catalog: ConfiguredCatalog,
    states: SavedStates,
    state_path: PathBuf,
}

impl Read {
    pub(crate) fn load(catalog: &Path, state: Option<&Path>) -> Result<Self> {
        let load = |path: &Path| SavedStates::load(path).map_err(|error| in_state_file(error, path));
        Ok(Self {
            catalog: input::catalog(catalog)?,
            states: state.map(load).transpose()?.unwrap_or_default(),
            state_path: state.map(Path::to_owned).unwrap_or_default(),
        })
    }

    /// Reads every stream, and says whether all of them succeeded.
    pub(crate) async fn run<S: Source>(
        mut self,
        source: &S,
        settings: &Settings,
        output: &Output,
    ) -> Result<bool> {
        if self.catalog.streams.is_empty() {
            log::warn!("The catalog selects no stream, so there is nothing to read.");
        }
        let selected: Vec<_> = self.catalog.streams.iter().map(|entry| entry.stream.id()).collect();
        settings.warn_of_unused_entries(&selected);
        let mut all_complete = true;
        for configured in &self.catalog.streams {
            let id = configured.stream.id();
            let saved = self.states.take(&id, &self.catalog);
            let turn = Turn { saved, state_path: &self.state_path, settings };
            let (configured, identity) = (configured.clone(), source.identity());
            let mut report = StatusReport::start(id.clone(), output);
            let outcome = match source.assets().filter(|_| id == assets::stream_id()) {
                Some(held) => {
                    let summarize = |inventory: &Inventory| Some(inventory.summary());
                    let writer = StreamWriter::new(configured, identity, output.clone(), summarize);
                    turn.take(writer, None, async |writer| {
                        assets::read(held, S::NAME, settings, writer).await
                    })
                    .await
                }
                None => {
                    let adopted = turn.saved.as_ref().and_then(S::adopt_state);
                    let writer = StreamWriter::new(configured, identity, output.clone(), S::summarize);
                    turn.take(writer, adopted, async |writer| source.read(writer).await).await
                }
            };
            match outcome {
                Ok(()) => report.ending = Status::Complete,
                Err(error) => {
                    output.send(Message::error(&error.context(format!("Stream {id}")), Some(id)));
                    all_complete = false;
                }
            }
            drop(report);
            output.flush().await?;
        }
        Ok(all_complete)
    }
}

/// One stream's turn to be read.
struct Turn<'a> {
    saved: Option<Value>,
    state_path: &'a Path,
    settings: &'a Settings,
}

impl Turn<'_> {
    async fn take<P: Serialize + DeserializeOwned>(
        self,
        mut writer: StreamWriter<P>,
        adopted: Option<P>,
        read: impl AsyncFnOnce(&mut StreamWriter<P>) -> Result<()>,
    ) -> Result<()> {
        match (adopted, self.saved) {
            (Some(position), _) => writer.adopt(&position)?,
            (None, Some(saved)) => writer
                .restore(&saved, self.settings)
                .map_err(|error| in_state_file(error, self.state_path))?,
            (None, None) => {}
        }
        let outcome = match writer.is_finished() {
            true => Ok(Ok(())),
            false => AssertUnwindSafe(read(&mut writer)).catch_unwind().await,
        };
        let outcome = outcome.unwrap_or_else(|_| Err(Error::system("The connector panicked")));
        writer.close(outcome.is_ok())?;
        outcome
    }
}

fn in_state_file(error: Error, path: &Path) -> Error {
    error.context(format!("State file {}", path.display()))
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
        Self { stream, output, ending: Status::Incomplete }
    }
}

impl Drop for StatusReport<'_> {
    fn drop(&mut self) {
        self.output.send(Message::status(&self.stream, self.ending));
    }
}
