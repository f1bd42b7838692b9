//! Writes each stream's records to files in a folder of its own.
//!
//! A file has a hidden name until it is synced, and a checkpoint counts as durable only once every
//! file before it is renamed and its folder synced. That work runs beside the writing of the next files.

mod changes;
mod folder;
mod read;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use changes::with_changes;
use folder::{OpenFile, StreamFolder};
use serde::Deserialize;
use tidemark_protocol::{Error, Result};

use super::{Record, Sink, SinkConfig, StoredCopy};
use crate::common::files;
use crate::recipe::Recipe;
use crate::source::selection::Selection;
use crate::state::RawState;

/// Files are closed at the first checkpoint after this many bytes or this long.
const FILE_BYTES: u64 = 32 << 20;
const FILE_TIME: Duration = Duration::from_secs(3);

const MAX_OPEN_FILES: usize = 32;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "the key `path`")]
pub(crate) struct Config {
    path: String,
}

impl Config {
    fn root(&self, recipe: &Recipe) -> Result<PathBuf> {
        files::resolve(recipe.expand(&self.path)?.trim().as_ref(), &recipe.folder)
    }
}

impl SinkConfig for Config {
    fn check(&self, recipe: &Recipe, _: &Selection) -> Result<()> {
        check_writable(&self.root(recipe)?)
    }

    fn open(&self, recipe: &Recipe, selection: &Selection) -> Result<Box<dyn Sink>> {
        Ok(Box::new(JsonlSink::open(
            self.root(recipe)?,
            &recipe.name,
            selection,
        )?))
    }

    fn read_back(&self, recipe: &Recipe, selection: &Selection) -> Result<Option<Box<dyn StoredCopy>>> {
        Ok(Some(Box::new(read::StoredLines::new(
            &self.root(recipe)?,
            &recipe.name,
            selection,
        ))))
    }

    fn written_location(&self) -> Option<PathBuf> {
        Some(files::as_written(&self.path))
    }

    fn resolved_location(&self, recipe: &Recipe) -> Option<PathBuf> {
        self.root(recipe).ok()
    }
}

struct JsonlSink {
    root: PathBuf,
    folders: Vec<StreamFolder>,
    /// The files being written, by stream index.
    open: BTreeMap<usize, OpenFile>,
    opened_at: Instant,
    latest_checkpoint: u64,
    /// The files being made durable, and the checkpoint that they end with.
    sealing: Option<(JoinHandle<io::Result<()>>, u64)>,
    durable: u64,
    /// After a failure no checkpoint counts as durable: a later sync can succeed although the kernel dropped
    /// data.
    failure: Option<Error>,
}

fn check_writable(root: &Path) -> Result<()> {
    files::require_lasting(root)?;
    files::create_folder(root)
        .and_then(|()| tempfile::tempfile_in(root))
        .map_err(|error| folder_error(root, error))?;
    Ok(())
}

fn folder_error(root: &Path, error: io::Error) -> Error {
    files::folder_error("the output folder", root, error)
}

/// A folder that two streams would write to, also on a file system that ignores case.
fn shared_folder(folders: &[StreamFolder]) -> io::Result<Option<&Path>> {
    let mut by_name: HashMap<String, Vec<&Path>> = HashMap::new();
    for path in folders.iter().map(StreamFolder::path) {
        let same_name = by_name.entry(path.to_string_lossy().to_lowercase()).or_default();
        for other in same_name.iter() {
            if files::is_same_folder(path, other)? {
                return Ok(Some(path));
            }
        }
        same_name.push(path);
    }
    Ok(None)
}

impl JsonlSink {
    fn open(root: PathBuf, recipe: &str, selection: &Selection) -> Result<Self> {
        check_writable(&root)?;
        let folders: Vec<_> = selection
            .streams
            .iter()
            .map(|stream| StreamFolder::new(&root, recipe, stream))
            .collect();
        let unusable = |error| folder_error(&root, error);
        if let Some(path) = shared_folder(&folders).map_err(unusable)? {
            return Err(Error::config(format!(
                "Two streams would share the folder {}. Rename one, or leave it out of the source's config.",
                path.display()
            )));
        }
        for folder in &folders {
            if folder.would_replace_other_recipe().map_err(unusable)? {
                return Err(Error::config(format!(
                    "{} holds files that a recipe with another name wrote, and overwriting the stream would delete \
                     them. Give this recipe a `path` of its own, or move those files away.",
                    folder.path().display()
                )));
            }
            folder.discard_staged().map_err(unusable)?;
        }
        Ok(Self {
            root,
            folders,
            open: BTreeMap::new(),
            opened_at: Instant::now(),
            latest_checkpoint: 0,
            sealing: None,
            durable: 0,
            failure: None,
        })
    }

    /// Runs `work` unless the sink has failed before, and remembers a failure.
    #[inline]
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) -> Result<()> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        if let Err(cause) = work(self) {
            let error = folder_error(&self.root, cause);
            self.failure = Some(error.clone());
            return Err(error);
        }
        Ok(())
    }

    /// Hands the open files to a thread that makes them durable.
    fn start_sealing(&mut self) -> io::Result<()> {
        self.await_sealing()?;
        let mut files = std::mem::take(&mut self.open);
        // An overwrite's file is opened again for its next lines, which must follow these.
        files.values_mut().try_for_each(OpenFile::flush)?;
        self.sealing = Some((
            std::thread::spawn(move || files.into_values().try_for_each(OpenFile::seal)),
            self.latest_checkpoint,
        ));
        self.opened_at = Instant::now();
        Ok(())
    }

    fn await_sealing(&mut self) -> io::Result<()> {
        if let Some((thread, checkpoint)) = self.sealing.take() {
            thread
                .join()
                .unwrap_or_else(|_| Err(io::Error::other("a writer panicked")))?;
            self.durable = checkpoint;
        }
        Ok(())
    }
}

impl Sink for JsonlSink {
    fn write(&mut self, record: &Record<'_>) -> Result<()> {
        let annotated = record
            .altered_values
            .map(|changes| with_changes(record.data, changes));
        let line = annotated.as_deref().unwrap_or(record.data);
        self.attempt(|sink| {
            if let Some(file) = sink.open.get_mut(&record.stream_index) {
                return file.write_line(line);
            }
            if sink.open.len() >= MAX_OPEN_FILES {
                sink.start_sealing()?;
            }
            let file = sink.folders[record.stream_index].new_file()?;
            sink.open
                .entry(record.stream_index)
                .or_insert(file)
                .write_line(line)
        })
    }

    fn checkpoint(&mut self, number: u64, _: &RawState) -> Result<()> {
        self.latest_checkpoint = number;
        for file in self.open.values_mut() {
            file.mark_checkpoint();
        }
        Ok(())
    }

    fn durable(&mut self) -> Result<u64> {
        self.attempt(|sink| {
            if sink
                .sealing
                .as_ref()
                .is_some_and(|(thread, _)| thread.is_finished())
            {
                sink.await_sealing()?;
            }
            let is_due = sink.opened_at.elapsed() >= FILE_TIME
                || sink.open.values().map(OpenFile::len).sum::<u64>() >= FILE_BYTES;
            if is_due && sink.sealing.is_none() && sink.latest_checkpoint > sink.durable {
                sink.start_sealing()?;
            }
            Ok(())
        })?;
        Ok(self.durable)
    }

    fn finish(&mut self, is_complete: &[bool]) -> Result<()> {
        self.attempt(|sink| {
            for (_, file) in sink.open.iter_mut().filter(|(stream, _)| !is_complete[**stream]) {
                // The next run sends these records again.
                file.truncate_to_checkpoint()?;
            }
            sink.start_sealing()?;
            sink.await_sealing()?;
            for (folder, is_complete) in sink.folders.iter_mut().zip(is_complete) {
                if *is_complete {
                    folder.publish()?;
                }
                folder.discard_staged()?;
            }
            Ok(())
        })
    }
}
