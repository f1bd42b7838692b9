//! Writes each stream's records to files in a folder of its own.
//!
//! A file has a hidden name until it is synced, and a checkpoint counts as durable only once every
//! file before it is renamed and its folder synced. That work runs beside the writing of the next files.

mod folder;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use folder::{OpenFile, StreamFolder};
use tidemark_protocol::{Error, Result};

use super::{Record, Sink};
use crate::files;
use crate::selection::Selection;
use crate::states::State;

/// Files are closed at the first checkpoint after this many bytes or this long.
const FILE_BYTES: u64 = 32 << 20;
const FILE_TIME: Duration = Duration::from_secs(3);

const MOST_OPEN_FILES: usize = 32;

/// The key that holds a record's `meta.changes`. A table that Airbyte loaded has a column `_airbyte_meta` of its own.
const META_KEY: &str = "_tidemark_meta";

pub(super) struct Jsonl {
    root: PathBuf,
    folders: Vec<StreamFolder>,
    open: BTreeMap<usize, OpenFile>,
    opened: Instant,
    latest: u64,
    /// The files being made durable, and the checkpoint that they end with.
    sealing: Option<(JoinHandle<io::Result<()>>, u64)>,
    durable: u64,
    /// After a failure nothing more is vouched for: a later sync can succeed although data was dropped.
    failure: Option<Error>,
}

pub(super) fn check(root: &Path) -> Result<()> {
    if files::would_vanish(root) {
        return Err(Error::config(format!(
            "The output folder {} is inside the container, and would vanish with it. Mount a folder there.",
            root.display()
        )));
    }
    let probe = files::create_folder(root).and_then(|()| tempfile::tempfile_in(root));
    probe
        .map(drop)
        .map_err(|error| files::failure("the output folder", root, &error))
}

/// A folder that two streams would write to, also on a file system that ignores case.
fn shared_folder(folders: &[StreamFolder]) -> io::Result<Option<&Path>> {
    let mut by_name: HashMap<String, Vec<&Path>> = HashMap::new();
    for path in folders.iter().map(StreamFolder::path) {
        let namesakes = by_name.entry(path.to_string_lossy().to_lowercase()).or_default();
        for other in namesakes.iter() {
            if files::is_same_folder(path, other)? {
                return Ok(Some(path));
            }
        }
        namesakes.push(path);
    }
    Ok(None)
}

/// A record's data, with its changes as one more key.
fn with_changes(data: &str, changes: &str) -> String {
    let Some(fields) = data.strip_suffix('}') else {
        return data.to_owned();
    };
    let comma = if fields.trim_end() == "{" { "" } else { "," };
    format!(r#"{fields}{comma}"{META_KEY}":{{"changes":{changes}}}}}"#)
}

impl Jsonl {
    pub(super) fn open(root: PathBuf, recipe: &str, selection: &Selection) -> Result<Self> {
        check(&root)?;
        let folders: Vec<_> = selection
            .streams
            .iter()
            .map(|stream| StreamFolder::new(&root, recipe, stream))
            .collect();
        let unusable = |error| files::failure("the output folder", &root, &error);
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
            opened: Instant::now(),
            latest: 0,
            sealing: None,
            durable: 0,
            failure: None,
        })
    }

    #[inline]
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) -> Result<()> {
        if self.failure.is_none() {
            self.failure = work(self)
                .err()
                .map(|error| files::failure("the output folder", &self.root, &error));
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn start_sealing(&mut self) -> io::Result<()> {
        self.await_sealing()?;
        let files = std::mem::take(&mut self.open);
        self.sealing = Some((
            std::thread::spawn(move || files.into_values().try_for_each(OpenFile::seal)),
            self.latest,
        ));
        self.opened = Instant::now();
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

impl Sink for Jsonl {
    fn write(&mut self, record: &Record<'_>) -> Result<()> {
        let annotated = record.changes.map(|changes| with_changes(record.data, changes));
        let line = annotated.as_deref().unwrap_or(record.data);
        self.attempt(|sink| {
            if let Some(file) = sink.open.get_mut(&record.stream) {
                return file.write_line(line);
            }
            if sink.open.len() >= MOST_OPEN_FILES {
                sink.start_sealing()?;
            }
            let file = sink.folders[record.stream].new_file()?;
            sink.open.entry(record.stream).or_insert(file).write_line(line)
        })
    }

    fn checkpoint(&mut self, number: u64, _: &State) -> Result<()> {
        self.latest = number;
        self.open.values_mut().for_each(OpenFile::mark_covered);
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
            let is_due = sink.opened.elapsed() >= FILE_TIME
                || sink.open.values().map(OpenFile::len).sum::<u64>() >= FILE_BYTES;
            if is_due && sink.sealing.is_none() && sink.latest > sink.durable {
                sink.start_sealing()
            } else {
                Ok(())
            }
        })?;
        Ok(self.durable)
    }

    fn finish(&mut self, is_complete: &[bool]) -> Result<()> {
        self.attempt(|sink| {
            for (_, file) in sink.open.iter_mut().filter(|(stream, _)| !is_complete[**stream]) {
                // The next run sends these records again.
                file.drop_uncovered()?;
            }
            sink.start_sealing()?;
            sink.await_sealing()?;
            for (folder, is_complete) in sink.folders.iter().zip(is_complete) {
                if *is_complete {
                    folder.complete()?;
                }
                folder.discard_staged()?;
            }
            Ok(())
        })
    }
}
