//! Where records go.

mod airbyte;
mod compass;
mod jsonl;
mod stdout;

use std::path::{Component, Path, PathBuf};

use tidemark_protocol::{Result, StreamId, assets};
use xxhash_rust::xxh3::xxh3_64;

use crate::files;
use crate::recipe::{Recipe, SinkEntry};
use crate::selection::Selection;
use crate::states::State;

pub(crate) struct Record<'a> {
    /// The place of its stream in the selection.
    pub(crate) stream: usize,
    /// Its data, as JSON.
    pub(crate) data: &'a str,
    /// Its `meta.changes`, as JSON, if it has any.
    pub(crate) changes: Option<&'a str>,
    /// The whole RECORD message.
    pub(crate) line: &'a [u8],
}

/// Takes records, and says when they are safe. State is saved only as far as every sink has said so.
pub(crate) trait Sink {
    fn write(&mut self, record: &Record<'_>) -> Result<()>;

    /// Notes a checkpoint, which covers all records so far. Their numbers count up from 1.
    fn checkpoint(&mut self, number: u64, state: &State) -> Result<()>;

    /// The number of the latest checkpoint whose records would survive a crash. It is asked a few times
    /// a second, at a checkpoint or when the source is quiet, and may start or do the work that this takes.
    fn durable(&mut self) -> Result<u64>;

    /// Ends the run, given which streams were read to their end. After success all their records,
    /// and all that a checkpoint covers, are durable.
    fn finish(&mut self, is_complete: &[bool]) -> Result<()>;
}

pub(crate) fn open(recipe: &Recipe, selection: &Selection) -> Result<Vec<Box<dyn Sink>>> {
    let open = |entry: &SinkEntry| -> Result<Box<dyn Sink>> {
        Ok(match entry {
            SinkEntry::Stdout(_) => Box::new(stdout::Stdout::default()),
            SinkEntry::Jsonl { path } => Box::new(jsonl::Jsonl::open(
                folder(recipe, path)?,
                &recipe.name,
                selection,
            )?),
            SinkEntry::Airbyte(entry) => {
                Box::new(airbyte::Destination::new(recipe, entry)?.start(selection)?)
            }
            SinkEntry::Compass(entry) => Box::new(compass::Compass::open(recipe, entry, selection)?),
        })
    };
    recipe.sinks().iter().map(open).collect()
}

/// Tests a sink without sending it anything.
pub(crate) fn check(recipe: &Recipe, entry: &SinkEntry) -> Result<()> {
    match entry {
        SinkEntry::Stdout(_) => Ok(()),
        SinkEntry::Jsonl { path } => jsonl::check(&folder(recipe, path)?),
        SinkEntry::Airbyte(entry) => airbyte::Destination::new(recipe, entry)?.check(),
        SinkEntry::Compass(entry) => compass::check(recipe, entry),
    }
}

pub(crate) fn name(entry: &SinkEntry) -> &'static str {
    match entry {
        SinkEntry::Stdout(_) => "stdout",
        SinkEntry::Jsonl { .. } => "jsonl",
        SinkEntry::Airbyte(_) => "airbyte",
        SinkEntry::Compass(_) => "compass",
    }
}

/// What tells a sink from others: its kind, and for files their folder. It is hashed, since that may come from a secret.
pub(crate) fn fingerprint(recipe: &Recipe, entry: &SinkEntry) -> String {
    let place = if let SinkEntry::Jsonl { path } = entry {
        folder(recipe, path).ok()
    } else {
        None
    };
    format!(
        "{}-{:016x}",
        name(entry),
        xxh3_64(place.unwrap_or_default().as_os_str().as_encoded_bytes())
    )
}

/// The sinks that keep a copy of a stream. Each is known by what the recipe says, so that moving a project or
/// changing a variable makes no new sink.
pub(crate) fn copies_of(recipe: &Recipe, stream: &StreamId) -> Vec<String> {
    let identify = |entry: &SinkEntry| match entry {
        SinkEntry::Stdout(_) => None,
        SinkEntry::Compass(_) if *stream != assets::stream_id() => None,
        SinkEntry::Compass(_) | SinkEntry::Airbyte(_) => Some(name(entry).to_owned()),
        SinkEntry::Jsonl { path } => {
            let path: PathBuf = Path::new(path.trim())
                .components()
                .filter(|part| *part != Component::CurDir)
                .collect();
            Some(format!(
                "jsonl-{:08x}",
                xxh3_64(path.as_os_str().as_encoded_bytes()) as u32
            ))
        }
    };
    recipe.sinks().iter().filter_map(identify).collect()
}

fn folder(recipe: &Recipe, path: &str) -> Result<PathBuf> {
    files::resolve(&recipe.expand(path)?, &recipe.folder)
}
