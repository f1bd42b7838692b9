//! One stream's folder. Its files are named `<time>-<generation>-<recipe>.jsonl`, so they sort in the order
//! written.
//!
//! An overwrite stages its files in a hidden folder. They replace the old files only when the stream is
//! complete, and repeating that step after a crash removes nothing more. No run publishes what another run
//! staged.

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
    /// The time in the newest file's name, once the folder has been listed.
    latest_time: Option<DateTime<Utc>>,
}

impl StreamFolder {
    pub(super) fn new(root: &Path, recipe: &str, stream: &SelectedStream) -> Self {
        let mut name = files::safe_name(&stream.id.to_string());
        // Otherwise "a.b".c and a."b.c" would share a folder.
        if let Some(namespace) = &stream.id.namespace {
            name = name.replacen('.', "%2E", files::safe_name(namespace).matches('.').count());
        }
        let owner = format!("{:08x}", xxh3_64(recipe.as_bytes()) as u32);
        Self {
            path: root.join(name),
            suffix: format!("-{:x}-{owner}.jsonl", stream.generation),
            owner,
            overwrites: stream.overwrites(),
            latest_time: None,
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn new_file(&mut self) -> io::Result<OpenFile> {
        let folder = if self.overwrites {
            self.path.join(STAGING)
        } else {
            self.path.clone()
        };
        files::create_folder(&folder)?;
        // Another run must not see the file between its creation and its lock, or it would take it for
        // abandoned.
        let _folder_lock = files::lock_folder(&folder)?;
        let latest_time = match self.latest_time {
            Some(time) => time,
            None => remove_abandoned(&folder)?,
        };
        // Names keep rising even if the clock is set back.
        let time = Utc::now().max(latest_time + TimeDelta::microseconds(1));
        self.latest_time = Some(time);
        let name = format!("{}{}", time.format(TIME_FORMAT), self.suffix);
        let temporary = folder.join(format!(".{name}{UNFINISHED}"));
        let file = File::create_new(&temporary)?;
        file.lock()?;
        Ok(OpenFile {
            writer: BufWriter::with_capacity(256 << 10, file),
            temporary,
            path: folder.join(name),
            len: 0,
            checkpointed_len: 0,
        })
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

    /// Publishes a finished overwrite's files, and then removes the older ones.
    pub(super) fn publish(&self) -> io::Result<()> {
        if !self.overwrites || !self.path.is_dir() {
            return Ok(());
        }
        let staging = self.path.join(STAGING);
        for name in files::names_in(&staging)? {
            if name.ends_with(&self.suffix) {
                fs::rename(staging.join(&name), self.path.join(&name))?;
            }
        }
        files::sync_folder(&self.path)?;
        for name in files::names_in(&self.path)? {
            if time_of(&name).is_some() && !name.ends_with(&self.suffix) {
                fs::remove_file(self.path.join(name))?;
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

/// A file that is being written. Unless it is sealed, dropping it removes it.
pub(super) struct OpenFile {
    writer: BufWriter<File>,
    temporary: PathBuf,
    path: PathBuf,
    len: u64,
    /// The file's length at the latest checkpoint.
    checkpointed_len: u64,
}

impl OpenFile {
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

    /// Syncs the file and gives it its visible name. An empty file is removed instead.
    pub(super) fn seal(mut self) -> io::Result<()> {
        if self.len == 0 {
            return Ok(());
        }
        self.writer.flush()?;
        self.writer.get_ref().sync_all()?;
        fs::rename(&self.temporary, &self.path)?;
        if let Some(folder) = self.path.parent() {
            files::sync_folder(folder)?;
        }
        Ok(())
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.temporary);
    }
}
