//! Where records go.
//!
//! A sink is one module with two types. Its config implements [`SinkConfig`], and has a line in the list
//! below. Opening the config gives a [`Sink`], which takes the records of one run.

mod airbyte;
mod compass;
mod jsonl;
mod parquet;
mod postgres;
mod record;
mod stdout;
mod tables;

use std::collections::HashSet;
use std::path::PathBuf;

pub(crate) use record::{Operation, Record};
use serde::Deserialize;
use serde_json::{Value, json};
use tidemark_protocol::{Error, Result, StreamId, assets};
use xxhash_rust::xxh3::xxh3_64;

use crate::recipe::Recipe;
use crate::source::selection::Selection;
use crate::state::RawState;
use crate::table::{Layout, Values};

/// Defines [`SinkEntry`] from each sink's name in a recipe and the type of its `config`.
macro_rules! sinks {
    ($($name:ident: $config:ty,)*) => {
        /// One entry under a recipe's `sinks`.
        #[derive(Deserialize)]
        #[serde(tag = "name", content = "config", deny_unknown_fields)]
        #[expect(non_camel_case_types, reason = "a variant has the name that recipes use")]
        pub(crate) enum SinkEntry {
            $($name($config),)*
        }

        impl SinkEntry {
            pub(crate) fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => stringify!($name),)*
                }
            }

            pub(crate) fn config(&self) -> &dyn SinkConfig {
                match self {
                    $(Self::$name(config) => config,)*
                }
            }
        }
    };
}

sinks! {
    stdout: stdout::Config,
    jsonl: jsonl::Config,
    postgres: postgres::Config,
    parquet: parquet::Config,
    airbyte: airbyte::Config,
    compass: compass::Config,
}

/// The sinks of a recipe that lists none.
pub(crate) const DEFAULT: &[SinkEntry] = &[SinkEntry::stdout(None)];

/// A sink's `config`, as the recipe has it. [`Recipe::expand`] fills in its variables.
pub(crate) trait SinkConfig {
    /// Tests the sink without sending it a record. The selection is empty if the source cannot be asked.
    fn check(&self, recipe: &Recipe, selection: &Selection) -> Result<()>;

    /// Prepares for one run of the selected streams. Each has its columns, key and write mode.
    fn open(&self, recipe: &Recipe, selection: &Selection) -> Result<Box<dyn Sink>>;

    /// Opens the sink's copy of the selected streams for reading, if it can be read.
    fn read_back(&self, _recipe: &Recipe, _selection: &Selection) -> Result<Option<Box<dyn StoredCopy>>> {
        Ok(None)
    }

    /// Whether the sink keeps each stream as one table, which a second sink must not write to.
    fn holds_tables(&self) -> bool {
        false
    }

    /// Whether the sink ignores every stream but `_assets`.
    fn takes_only_assets(&self) -> bool {
        false
    }

    /// Whether the sink holds on to records. A new one then lacks the earlier records, and is refused until
    /// `--full` has filled it.
    fn keeps_copy(&self) -> bool {
        true
    }

    /// Tells this sink's copy from that of another sink of its kind. It is taken from the config as written,
    /// so that moving a project or changing a variable makes no new sink.
    fn written_location(&self) -> Option<PathBuf> {
        None
    }

    /// Where the copy really is, with variables and relative paths resolved. A change only draws a warning.
    fn resolved_location(&self, _recipe: &Recipe) -> Option<PathBuf> {
        None
    }
}

/// Takes records, and says when they are safe. State is saved only as far as every sink has said so.
pub(crate) trait Sink {
    fn write(&mut self, record: &Record<'_>) -> Result<()>;

    /// Notes a checkpoint, which covers all records so far. Checkpoints are numbered from 1.
    fn checkpoint(&mut self, number: u64, state: &RawState) -> Result<()>;

    /// The number of the latest checkpoint whose records would survive a crash. It is called a few times a
    /// second, at a checkpoint or when the source is quiet, and may start or do the work that makes records
    /// durable.
    fn durable(&mut self) -> Result<u64>;

    /// The streams that have failed in this sink since the last call. Each is reported by the time that
    /// [`durable`](Self::durable) passes its last checkpoint.
    fn take_refusals(&mut self) -> Vec<Refusal> {
        Vec::new()
    }

    /// Ends the run. `is_complete` says for each selected stream whether it was read to its end. After a
    /// success, the records of those streams are durable, and so are all records that a checkpoint covers.
    fn finish(&mut self, is_complete: &[bool]) -> Result<()>;
}

/// A stream that a sink cannot take. The other streams go on.
pub(crate) struct Refusal {
    /// The stream's index in the selection.
    pub(crate) stream: usize,
    pub(crate) error: Error,
    /// The latest checkpoint that covers only records that the sink has taken.
    pub(crate) last_checkpoint: u64,
}

/// What a sink holds, for `verify`. A stream is given by its index in the selection.
pub(crate) trait StoredCopy: Send {
    /// The columns and types in which the sink holds a stream.
    fn layout(&self, stream: usize) -> Result<Layout>;

    /// Visits each stored row or record.
    fn read(&mut self, stream: usize, visit: VisitRow<'_>) -> Result<Found>;

    /// Whether the sink holds every record in order, even of a stream that is deduplicated.
    fn is_log(&self) -> bool {
        false
    }
}

/// Takes a row, and whether the row stands for a deletion.
pub(crate) type VisitRow<'a> = &'a mut dyn FnMut(Values<'_>, bool) -> Result<()>;

/// What was in the place of a stream's copy. Only `Rows` were visited.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Found {
    Rows,
    /// A table whose columns the next sync must change first.
    OtherColumns,
    Nothing,
}

/// The JSON Schema of the config of a sink that `init` can write.
pub(crate) fn settings_schema(name: &str) -> Value {
    match name {
        "postgres" => postgres::settings_schema(),
        "parquet" => parquet::settings_schema(),
        _ => json!({"properties": {"path": {"type": "string"}}}),
    }
}

pub(crate) fn open(recipe: &Recipe, selection: &Selection) -> Result<Vec<Box<dyn Sink>>> {
    let mut places = HashSet::new();
    for entry in recipe
        .sinks()
        .iter()
        .filter(|entry| entry.config().holds_tables())
    {
        if !places.insert(copy_name(entry.name(), entry.config())) {
            let message = format!("two {} sinks name the same place. Remove one.", entry.name());
            return Err(recipe.error_at("sinks", message));
        }
    }
    recipe
        .sinks()
        .iter()
        .map(|entry| entry.config().open(recipe, selection))
        .collect()
}

/// Identifies each of a recipe's sinks by its kind and its resolved location.
pub(crate) fn fingerprints(recipe: &Recipe) -> Vec<String> {
    let fingerprint = |entry: &SinkEntry| {
        let location = entry.config().resolved_location(recipe).unwrap_or_default();
        format!("{}-{:016x}", entry.name(), hash(location))
    };
    recipe.sinks().iter().map(fingerprint).collect()
}

/// Identifies each sink that keeps a copy of a stream by its kind and its written location.
pub(crate) fn copies_of(recipe: &Recipe, stream: &StreamId) -> Vec<String> {
    let mut copies = Vec::new();
    for entry in recipe.sinks() {
        let config = entry.config();
        if !config.keeps_copy() || (config.takes_only_assets() && *stream != assets::stream_id()) {
            continue;
        }
        copies.push(copy_name(entry.name(), config));
    }
    copies
}

fn copy_name(kind: &str, config: &dyn SinkConfig) -> String {
    match config.written_location() {
        Some(location) => format!("{kind}-{:08x}", hash(location) as u32),
        None => kind.to_owned(),
    }
}

/// A location is saved only as a hash, since it may hold a secret.
fn hash(location: PathBuf) -> u64 {
    xxh3_64(location.as_os_str().as_encoded_bytes())
}
