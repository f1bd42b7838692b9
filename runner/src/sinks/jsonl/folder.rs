//! One stream's folder. Its files are named `<time>-<generation>-<recipe>.jsonl`, so they sort in the order
//! written.
//!
//! An overwrite is staged as one file in a hidden folder, and replaces the old records only when the stream is
//! complete. No file is ever removed, since a query may have listed it: the new file takes the name of the last
//! overwrite's, and any other is emptied. No run publishes what another run staged.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use xxhash_rust::xxh3::xxh3_64;

use crate::common::files;
use crate::source::selection::SelectedStream;

const TIME_FORMAT: &str = "%Y%m%dT%H%M%S%6fZ";
const STAGING: &str = ".overwrite";
const UNFINISHED: &str = ".tmp";

pub(super) struct StreamFolder {
    path: PathBuf,
    /// How the names of this generation's files end.
    suffix: String,
    /// A hash of the recipe's name.
    owner: String,
    overwrites: bool,
    /// Whether later runs add files to the overwrite's, which must then have a name that readers have not seen.
    is_rebuilt: bool,
    /// The time in the newest file's name, once the folder has been listed.
    latest_time: Option<DateTime<Utc>>,
}

impl StreamFolder {
    pub(super) fn new(root: &Path, recipe: &str, stream: &SelectedStream) -> Self {
        let owner = format!("{:08x}", xxh3_64(recipe.as_bytes()) as u32);
        Self {
            path: root.join(files::stream_folder_name(&stream.id)),
            suffix: format!("-{:x}-{owner}.jsonl", stream.generation),
            owner,
            overwrites: stream.overwrites(),
            is_rebuilt: stream.is_rebuilt && !stream.is_always_overwritten(),
            latest_time: None,
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn new_file(&mut self) -> io::Result<OpenFile> {
        if self.overwrites {
            files::create_folder(&self.path.join(STAGING))?;
            let file = File::options()
                .create(true)
                .append(true)
                .open(self.staged_path())?;
            return Ok(OpenFile::new(file, None));
        }
        files::create_folder(&self.path)?;
        // Another run must not see the file between its creation and its lock, or it would take it for
        // abandoned.
        let _folder_lock = files::lock_folder(&self.path)?;
        let name = self.new_name()?;
        let temporary = self.path.join(format!(".{name}{UNFINISHED}"));
        let file = File::create_new(&temporary)?;
        file.lock()?;
        Ok(OpenFile::new(file, Some((temporary, self.path.join(name)))))
    }

    /// The caller holds the folder's lock.
    fn new_name(&mut self) -> io::Result<String> {
        let latest_time = match self.latest_time {
            Some(time) => time,
            None => remove_abandoned(&self.path)?,
        };
        // Names keep rising even if the clock is set back.
        let time = Utc::now().max(latest_time + TimeDelta::microseconds(1));
        self.latest_time = Some(time);
        Ok(format!("{}{}", time.format(TIME_FORMAT), self.suffix))
    }

    fn staged_path(&self) -> PathBuf {
        self.path.join(STAGING).join(format!(
            "{}{}",
            DateTime::UNIX_EPOCH.format(TIME_FORMAT),
            self.suffix
        ))
    }

    /// The files that readers see, in the order to load them.
    pub(super) fn published(&self) -> io::Result<Vec<PathBuf>> {
        let names = files::names_in(&self.path)?.into_iter();
        let visible = names.filter(|name| name.ends_with(".jsonl") && !name.starts_with('.'));
        Ok(visible.map(|name| self.path.join(name)).collect())
    }

    /// Whether this is an overwrite, and another recipe has files here.
    pub(super) fn would_replace_other_recipe(&self) -> io::Result<bool> {
        if !self.overwrites {
            return Ok(false);
        }
        let mut names = files::names_in(&self.path)?;
        names.extend(files::names_in(&self.path.join(STAGING))?);
        Ok(names
            .iter()
            .filter_map(|name| owner_of(name))
            .any(|owner| owner != self.owner))
    }

    /// Removes the files that an unfinished overwrite staged.
    pub(super) fn discard_staged(&self) -> io::Result<()> {
        let staging = self.path.join(STAGING);
        if self.overwrites && staging.is_dir() {
            fs::remove_dir_all(staging)?;
        }
        Ok(())
    }

    /// Publishes a finished overwrite's file, and then empties the older ones.
    pub(super) fn publish(&mut self) -> io::Result<()> {
        if !self.overwrites || !self.path.is_dir() {
            return Ok(());
        }
        let _folder_lock = files::lock_folder(&self.path)?;
        let mut old_names = files::names_in(&self.path)?;
        old_names.retain(|name| time_of(name).is_some());
        let staged = self.staged_path();
        if staged.is_file() {
            let name = match old_names.pop_if(|name| !self.is_rebuilt && owner_of(name).is_some()) {
                Some(name) => name,
                None => self.new_name()?,
            };
            fs::rename(&staged, self.path.join(name))?;
            files::sync_folder(&self.path)?;
        }
        for path in old_names.iter().map(|name| self.path.join(name)) {
            if fs::metadata(&path)?.len() > 0 {
                // A reader that has the file open keeps all its lines, which it would not after a truncation.
                files::create_folder(&self.path.join(STAGING))?;
                File::create(&staged)?;
                fs::rename(&staged, path)?;
            }
        }
        files::sync_folder(&self.path)
    }
}

/// Removes the unfinished files of killed runs, which hold no lock. Returns the time in the newest file's
/// name.
fn remove_abandoned(folder: &Path) -> io::Result<DateTime<Utc>> {
    let names = files::names_in(folder)?;
    let is_unfinished = |name: &&String| {
        name.strip_prefix('.')
            .and_then(|name| time_of(name.strip_suffix(UNFINISHED)?))
            .is_some()
    };
    for path in names.iter().filter(is_unfinished).map(|name| folder.join(name)) {
        if File::open(&path).is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = fs::remove_file(path);
        }
    }
    Ok(names
        .iter()
        .filter_map(|name| time_of(name))
        .max()
        .unwrap_or_default())
}

/// The time in a name, if the file is one of ours.
fn time_of(name: &str) -> Option<DateTime<Utc>> {
    let (time, _generation) = name.strip_suffix(".jsonl")?.split_once('-')?;
    Some(NaiveDateTime::parse_from_str(time, TIME_FORMAT).ok()?.and_utc())
}

/// The recipe's hash in a file's name. Files from version 0.1.0 have none.
fn owner_of(name: &str) -> Option<&str> {
    time_of(name)?;
    name.strip_suffix(".jsonl")?.split('-').nth(2)
}

/// A file that is being written. Dropping it removes it, unless it is sealed or belongs to an overwrite.
pub(super) struct OpenFile {
    writer: BufWriter<File>,
    /// The file's hidden path, and the one that it gets when sealed. An overwrite's file has neither.
    paths: Option<(PathBuf, PathBuf)>,
    len: u64,
    /// The file's length at the latest checkpoint.
    checkpointed_len: u64,
}

impl OpenFile {
    fn new(file: File, paths: Option<(PathBuf, PathBuf)>) -> Self {
        Self {
            writer: BufWriter::with_capacity(256 << 10, file),
            paths,
            len: 0,
            checkpointed_len: 0,
        }
    }

    #[inline]
    pub(super) fn write_line(&mut self, data: &str) -> io::Result<()> {
        self.len += data.len() as u64 + 1;
        self.writer.write_all(data.as_bytes())?;
        self.writer.write_all(b"\n")
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn mark_checkpoint(&mut self) {
        self.checkpointed_len = self.len;
    }

    pub(super) fn truncate_to_checkpoint(&mut self) -> io::Result<()> {
        self.len = self.checkpointed_len;
        self.writer.flush()?;
        self.writer.get_ref().set_len(self.len)
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }

    /// Syncs the flushed file and gives it its visible name. An empty file is removed instead.
    pub(super) fn seal(self) -> io::Result<()> {
        if self.len == 0 {
            return Ok(());
        }
        self.writer.get_ref().sync_all()?;
        if let Some((temporary, path)) = &self.paths
            && let Some(folder) = path.parent()
        {
            fs::rename(temporary, path)?;
            files::sync_folder(folder)?;
        }
        Ok(())
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if let Some((temporary, _)) = &self.paths {
            let _ = fs::remove_file(temporary);
        }
    }
}
