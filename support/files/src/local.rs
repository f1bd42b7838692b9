//! Files on a local disk.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tidemark_protocol::{Error, Result};

/// The absolute form of a path that is absolute, under `~`, or relative to `base`.
pub fn resolve(written: &Path, base: &Path) -> Result<PathBuf> {
    let path = match written.strip_prefix("~") {
        Ok(rest) => std::env::home_dir().map(|home| home.join(rest)),
        Err(_) => Some(base.join(written)),
    };
    path.and_then(|path| std::path::absolute(path).ok())
        .ok_or_else(|| {
            Error::config(format!(
                "Cannot tell where `{}` is. Give an absolute path.",
                written.display()
            ))
        })
}

pub(crate) fn list(folder: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut names = Vec::new();
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            names.extend(list(&entry.path())?.iter().map(|inner| format!("{name}/{inner}")));
        } else {
            names.push(name);
        }
    }
    Ok(names)
}

pub(crate) fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some),
    }
}

pub(crate) fn read_end(path: &Path, length: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(length)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A write that is killed can leave a file whose name is the final one with a suffix.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(ErrorKind::InvalidFilename.into());
    };
    create_folder_with_mode(folder, 0o700)?;
    let mut file = tempfile::Builder::new()
        .prefix(name)
        .suffix(".tmp")
        .tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    sync_folder(folder)
}

/// A write that is killed can leave one hidden file, which the next write in that folder replaces.
pub(crate) fn write_shared(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(ErrorKind::InvalidFilename)?;
    create_folder(folder)?;
    let unfinished = folder.join(".unfinished");
    let written = File::create(&unfinished).and_then(|mut file| {
        file.write_all(bytes)?;
        file.sync_data()
    });
    if let Err(error) = written {
        // The disk may be full.
        let _ = fs::remove_file(unfinished);
        return Err(error);
    }
    rename(&unfinished, path)
}

pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_folder(to.parent().ok_or(ErrorKind::InvalidFilename)?)
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// Creates a folder and its parents so that they survive a crash.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    create_folder_with_mode(folder, 0o777)
}

fn create_folder_with_mode(folder: &Path, mode: u32) -> io::Result<()> {
    let missing: Vec<_> = folder.ancestors().take_while(|folder| !folder.is_dir()).collect();
    DirBuilder::new().recursive(true).mode(mode).create(folder)?;
    missing
        .iter()
        .filter_map(|folder| folder.parent())
        .try_for_each(sync_folder)
}

/// Makes the renames and removals in a folder survive a crash.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// The error for a folder that cannot be used. `role` is what messages call it, such as `the state folder`.
pub fn folder_error(role: &str, folder: &Path, cause: io::Error) -> Error {
    let problem = format!("Cannot use {role} {} ({cause})", folder.display());
    let error = match cause.kind() {
        ErrorKind::PermissionDenied
        | ErrorKind::ReadOnlyFilesystem
        | ErrorKind::NotADirectory
        | ErrorKind::AlreadyExists => Error::config(format!(
            "{problem}. Make it a folder that this user may write to, or name another."
        )),
        _ => Error::transient(format!(
            "{problem}. Check the disk and its free space, and run again."
        )),
    };
    error.with_cause(cause)
}
