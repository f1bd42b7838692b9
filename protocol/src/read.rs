//! The `read` command: each stream in turn, whatever became of the one before.

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};

use futures_util::FutureExt;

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
            let mut writer = StreamWriter::new(configured.clone(), source.identity(), output.clone());
            let mut report = StatusReport::start(writer.id().clone(), output);
            let restored = match self.states.take(writer.id(), &self.catalog) {
                Some(saved) => match S::adopt_state(&saved) {
                    Some(position) => writer.adopt(&position),
                    None => writer
                        .restore(&saved, settings)
                        .map_err(|error| in_state_file(error, &self.state_path)),
                },
                None => Ok(()),
            };
            let outcome = match restored {
                Ok(()) if !writer.is_finished() => read_stream(source, &mut writer).await,
                outcome => outcome,
            };
            writer.close(outcome.is_ok())?;
            match outcome {
                Ok(()) => report.ending = Status::Complete,
                Err(error) => {
                    let id = writer.id();
                    output.send(Message::error(&error.context(format!("Stream {id}")), Some(id.clone())));
                    all_complete = false;
                }
            }
            drop(report);
            output.flush().await?;
        }
        Ok(all_complete)
    }
}

async fn read_stream<S: Source>(source: &S, writer: &mut StreamWriter<S::State>) -> Result<()> {
    let outcome = AssertUnwindSafe(source.read(writer)).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(Error::system("The connector panicked")))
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
