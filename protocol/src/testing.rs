//! Runs a source, or one stream's read, in memory. Tests use it to check what is sent with no process and no
//! files.
//!
//! The functions panic on input that the test itself got wrong.

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::commands::read::Read;
use crate::message::Message;
use crate::output::stream_writer::StateHooks;
use crate::output::{Mode, Output};
use crate::state::SavedStates;
use crate::{ConfiguredCatalog, ConfiguredStream, Error, Result, Settings, Source, StreamWriter, config};

/// What a read printed.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Recording {
    /// The data of each record.
    pub records: Vec<Value>,
    /// Each checkpoint, in order.
    pub checkpoints: Vec<Checkpoint>,
    /// The message of each error.
    pub errors: Vec<String>,
    /// The warnings that were logged on the test's own thread.
    pub warnings: Vec<String>,
}

/// One STATE message of a [`Recording`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Checkpoint {
    /// How many records came before it.
    pub records_before: usize,
    /// The state, as a later read takes it.
    pub state: Value,
}

impl Recording {
    /// The state for the next read.
    pub fn state(&self) -> Vec<Value> {
        self.checkpoints
            .iter()
            .map(|checkpoint| checkpoint.state.clone())
            .collect()
    }
}

/// Parses the shared keys of a config, such as `start_date` and `streams`.
pub fn settings(config: &Value) -> Settings {
    config::typed(config)
        .and_then(Settings::new)
        .expect("valid settings")
}

/// Checks a config as the commands do, and connects.
pub async fn connect<S: Source>(config: Value) -> Result<(S, Settings)> {
    let (config, settings) = config::parse::<S>(config)?;
    Ok((S::connect(config, &settings).await?, settings))
}

/// Does what the `read` command does.
pub async fn read<S: Source>(
    source: &S,
    settings: &Settings,
    streams: Vec<ConfiguredStream>,
    state: &[Value],
) -> Recording {
    let read = Read {
        catalog: ConfiguredCatalog { streams },
        states: saved(state),
        state_path: PathBuf::new(),
    };
    record(async |output| read.run(source, settings, output).await.map(drop)).await
}

/// Hands `read` the writer of one stream, for code that is not a whole source.
pub async fn read_stream<S: Serialize + DeserializeOwned>(
    stream: ConfiguredStream,
    settings: &Settings,
    state: &[Value],
    read: impl AsyncFnOnce(&mut StreamWriter<S>) -> Result<()>,
) -> Recording {
    let saved = saved(state).streams.remove(&stream.stream.id());
    record(async |output| {
        let hooks = StateHooks {
            summarize: |_| None,
            shrink: None,
        };
        let mut writer = StreamWriter::new(stream, settings, "test", output.clone(), None, None, hooks);
        if let Some(saved) = saved {
            writer.restore(&saved, settings)?;
        }
        let outcome = read(&mut writer).await;
        let closed = writer.close(outcome.is_ok());
        outcome.and(closed)
    })
    .await
}

fn saved(state: &[Value]) -> SavedStates {
    let mut states = SavedStates::default();
    states.add(&Value::from(state).to_string()).expect("valid state");
    states
}

pub(crate) async fn record(work: impl AsyncFnOnce(&Output) -> Result<(), Error>) -> Recording {
    // Only the first test in the process can install the logger, and that is enough.
    let _ = log::set_logger(&WarningCollector);
    log::set_max_level(log::LevelFilter::Warn);
    WARNINGS.take();
    let printed = SharedBuffer::default();
    let output = Output::writing_to(printed.clone(), Mode::Messages).expect("a thread for the output");
    if let Err(error) = work(&output).await {
        output.send(Message::error(&error, None));
    }
    output.finish().await.expect("writing to memory");

    let mut recording = Recording {
        warnings: WARNINGS.take(),
        ..Recording::default()
    };
    let printed = printed.0.lock().expect("the output");
    for message in serde_json::Deserializer::from_slice(&printed).into_iter::<Value>() {
        let mut message = message.expect("only JSON is printed");
        if message["type"] == "RECORD" {
            recording.records.push(message["record"]["data"].take());
        } else if message["type"] == "STATE" {
            let records_before = recording.records.len();
            recording.checkpoints.push(Checkpoint {
                records_before,
                state: message["state"].take(),
            });
        } else if let Some(error) = message["trace"]["error"]["message"].as_str() {
            recording.errors.push(error.to_owned());
        }
    }
    recording
}

#[derive(Clone, Default)]
struct SharedBuffer(Arc<Mutex<Vec<u8>>>);

impl Write for SharedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().expect("the output").write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

thread_local!(static WARNINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

/// Tests run side by side in one process, which has one logger. So each thread keeps its own warnings.
struct WarningCollector;

impl log::Log for WarningCollector {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        WARNINGS.with_borrow_mut(|warnings| warnings.push(record.args().to_string()));
    }

    fn flush(&self) {}
}
