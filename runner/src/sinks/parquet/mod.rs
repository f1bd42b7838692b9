//! Keeps each stream as Parquet files in a folder of its own, on disk or on S3.
//!
//! The files are the current table, with one row for each key. A checkpoint counts as durable only once the
//! changes before it are in those files. One run writes at a time, under a lock in the recipe's store.

mod folder;
mod footer;
mod parts;
mod read;
mod schema;
mod table;
#[cfg(test)]
mod tests;
mod write;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use folder::StreamFolder;
use parts::PartFiles;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use table::{FILE_SIZE, Plan, Table, file_columns};
use tidemark_files::{Folder, is_mistyped_address};
use tidemark_protocol::{Error, Failure, Result, config_schema, fold_word};
use xxhash_rust::xxh3::xxh3_64;

use super::tables::{Batch, Claim, Destination, TableOptions, TableSink, open_tables, parse_settings};
use super::{Found, Sink, SinkConfig, StoredCopy, VisitRow, copy_name};
use crate::common::errors::combine;
use crate::common::{files, runtime};
use crate::recipe::Recipe;
use crate::source::selection::{SelectedStream, Selection};
use crate::state::stores::{self, Lock};
use crate::table::Layout;

const NAME: &str = "The parquet sink";

/// Commits are at least this far apart, and take at most a fifth of a run's time.
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);
const PAUSE_PER_COMMIT_TIME: u32 = 4;

#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Config(Map<String, Value>);

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// A folder, or `s3://bucket/prefix`.
    path: String,
    #[serde(flatten)]
    options: TableOptions,
}

pub(super) fn settings_schema() -> Value {
    config_schema::<Settings>()
}

/// The place that a config names.
struct Lake {
    root: Folder,
    options: TableOptions,
    /// The sink's name among those that a stream has filled.
    copy: String,
}

impl Config {
    fn lake(&self, recipe: &Recipe) -> Result<Lake> {
        let Settings { path, options } = parse_settings("parquet", &self.0, recipe)?;
        let mut location = path;
        if !location.contains("://") && !is_mistyped_address(&location) {
            let folder = files::resolve(location.as_ref(), &recipe.folder)?;
            files::require_lasting(&folder)?;
            location = folder.display().to_string();
        }
        let root =
            Folder::open(&location).map_err(|error| error.context("The `path` of the parquet sink"))?;
        Ok(Lake {
            root: root.shared(),
            options,
            copy: copy_name("parquet", self),
        })
    }
}

impl Lake {
    fn layout(&self, stream: &SelectedStream, selection: &Selection) -> Result<Layout> {
        let mut layout = self.options.layout(stream, selection)?;
        layout.columns.iter_mut().for_each(schema::adapt);
        Ok(layout)
    }

    fn plan(&self, recipe: &Recipe, selection: &Selection, stream: &SelectedStream) -> Result<Plan> {
        let layout = self.layout(stream, selection)?;
        let claim = Claim::new(recipe, selection, stream, &layout, &self.options, &self.copy);
        Plan::new(StreamFolder::new(&self.root, &stream.id), layout, claim)
    }

    /// A restatement does not hold the lock of its recipe's runs, so the sink has its own.
    fn lock(&self, recipe: &Recipe) -> Result<Lock> {
        let key = format!("sink.{}.{:016x}", recipe.name, xxh3_64(self.copy.as_bytes()));
        stores::wait_for_lock(&recipe.store()?, &key)
    }
}

impl SinkConfig for Config {
    fn check(&self, recipe: &Recipe, selection: &Selection) -> Result<()> {
        let lake = self.lake(recipe)?;
        let probe = format!(".check-{:016x}", fastrand::u64(..));
        runtime::wait(async {
            lake.root.write(&probe, Vec::new()).await?;
            lake.root.read(&probe).await?;
            lake.root.remove(&probe).await
        })?;
        let problem = |stream: &SelectedStream| {
            let error = lake.plan(recipe, selection, stream).err()?;
            Some(error.context(format!("Stream {}", stream.id)))
        };
        combine(selection.streams.iter().filter_map(problem).collect())
    }

    fn open(&self, recipe: &Recipe, selection: &Selection) -> Result<Box<dyn Sink>> {
        let lake = self.lake(recipe)?;
        lake.options.warn_of_unknown_columns(selection);
        let lock = lake.lock(recipe)?;
        let opened = selection.streams.iter().map(|stream| {
            let plan = lake.plan(recipe, selection, stream)?;
            Ok((plan.layout.clone(), Table::open(plan)?))
        });
        let (layouts, tables) = open_tables(opened).map_err(|error| error.context(NAME))?;
        let writer = Writer {
            tables,
            waiting_size: 0,
            next_commit: Instant::now() + COMMIT_INTERVAL,
            _lock: lock,
        };
        Ok(Box::new(TableSink::new(NAME, layouts, writer)))
    }

    fn read_back(&self, recipe: &Recipe, selection: &Selection) -> Result<Option<Box<dyn StoredCopy>>> {
        let lake = self.lake(recipe)?;
        let table_of = |stream: &SelectedStream| {
            Ok((
                StreamFolder::new(&lake.root, &stream.id),
                lake.layout(stream, selection)?,
            ))
        };
        Ok(Some(Box::new(StoredFiles(
            selection.streams.iter().map(table_of).collect(),
        ))))
    }

    fn holds_tables(&self) -> bool {
        true
    }

    fn written_location(&self) -> Option<PathBuf> {
        let (_, path) = self.0.iter().find(|(key, _)| fold_word(key) == "path")?;
        // A URL's options hold credentials, which change while the copy stays.
        let path = path.as_str()?;
        let place = path
            .split_once('?')
            .filter(|_| path.contains("://"))
            .map_or(path, |(place, _)| place);
        Some(files::as_written(place))
    }
}

struct Writer {
    /// By stream. A stream that was refused has none.
    tables: Vec<Option<Table>>,
    /// The memory that the waiting changes of all tables take.
    waiting_size: usize,
    next_commit: Instant,
    _lock: Lock,
}

impl Writer {
    fn with_table(&mut self, stream: usize, work: impl FnOnce(&mut Table) -> Result<()>) -> Result<()> {
        let Some(table) = &mut self.tables[stream] else {
            return Ok(());
        };
        self.waiting_size -= table.waiting_size();
        let outcome = work(table);
        self.waiting_size += table.waiting_size();
        outcome
    }
}

impl Destination for Writer {
    fn load(&mut self, stream: usize, batch: &Batch) -> Result<()> {
        self.with_table(stream, |table| table.load(batch))?;
        while self.waiting_size >= FILE_SIZE {
            let size_of = |index: &usize| self.tables[*index].as_ref().map_or(0, Table::waiting_size);
            let largest = (0..self.tables.len()).max_by_key(size_of).unwrap_or(stream);
            match self.with_table(largest, Table::free_memory) {
                // That table has kept its error, and fails its own stream at the next commit.
                Err(error) if largest != stream && error.failure() == Failure::Config => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn is_commit_due(&self) -> bool {
        Instant::now() >= self.next_commit
    }

    fn commit(&mut self, stream: usize) -> Result<()> {
        let began = Instant::now();
        let outcome = self.with_table(stream, Table::commit);
        self.next_commit =
            self.next_commit.max(began + COMMIT_INTERVAL) + began.elapsed() * (1 + PAUSE_PER_COMMIT_TIME);
        outcome
    }

    fn end(&mut self, stream: usize, is_complete: bool) -> Result<()> {
        self.with_table(stream, |table| table.end(is_complete))
    }
}

/// Each stream's files, as a query of its folder finds them.
struct StoredFiles(Vec<Result<(StreamFolder, Layout)>>);

impl StoredCopy for StoredFiles {
    fn layout(&self, stream: usize) -> Result<Layout> {
        let (_, layout) = self.0[stream].as_ref().map_err(Error::clone)?;
        Ok(layout.clone())
    }

    fn read(&mut self, stream: usize, visit: VisitRow<'_>) -> Result<Found> {
        let (folder, layout) = self.0[stream].as_ref().map_err(Error::clone)?;
        let listing = folder.list()?;
        if listing.parts.is_empty() {
            return Ok(Found::Nothing);
        }
        let columns = file_columns(layout);
        // Records with equal cursors must come in their order, which is that of their keys.
        let mut parts: Vec<_> = listing
            .parts
            .iter()
            .map(|number| (folder.footer(*number).ok(), *number))
            .collect();
        if parts
            .iter()
            .filter_map(|(footer, _)| footer.as_ref())
            .any(|footer| !footer.columns.starts_with(&columns))
        {
            return Ok(Found::OtherColumns);
        }
        parts.sort_by_key(|(footer, _)| footer.as_ref().map(|footer| footer.first.clone()));
        let own = parts.iter().map(|(_, number)| folder.read(*number));
        for file in own.chain(listing.foreign.iter().map(|name| folder.read_named(name))) {
            read::for_each_row(file?, &columns, |row| visit(row, layout.is_deletion(row)))?;
        }
        Ok(Found::Rows)
    }
}
