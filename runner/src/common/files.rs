//! File system helpers for the file store and the sinks.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_encode_byte;
pub(crate) use tidemark_files::local::{create_folder, folder_error, resolve, sync_folder};
use tidemark_protocol::{Error, Result, StreamId};
use xxhash_rust::xxh3::xxh3_64;

/// File systems allow 255 bytes, and an extension may follow.
const MAX_NAME_BYTES: usize = 200;

/// Whether this is Tidemark's container image, whose own files vanish with each container.
pub(crate) fn is_in_image() -> bool {
    std::env::var_os("TIDEMARK_IMAGE").is_some()
}

/// Whether a folder is, or would be, among the image's own files and not mounted.
pub(crate) fn would_vanish(folder: &Path) -> bool {
    let device = |path: &Path| {
        path.ancestors()
            .find_map(|folder| fs::metadata(folder).ok())
            .map(|found| found.dev())
    };
    is_in_image() && device(folder) == device(Path::new("/"))
}

/// Refuses an output folder that [would vanish](would_vanish).
pub(crate) fn require_lasting(folder: &Path) -> Result<()> {
    if would_vanish(folder) {
        return Err(Error::config(format!(
            "The output folder {} is inside the container, and would vanish with it. Mount a folder there.",
            folder.display()
        )));
    }
    Ok(())
}

/// A path from a recipe, without the differences of spelling that lead to the same place.
pub(crate) fn as_written(path: &str) -> PathBuf {
    let parts = Path::new(path.trim()).components();
    parts.filter(|part| *part != Component::CurDir).collect()
}

pub(crate) fn temporary_folder_error(cause: io::Error) -> Error {
    folder_error("the temporary folder", &std::env::temp_dir(), cause)
}

/// The name of a stream's folder in a sink.
pub(crate) fn stream_folder_name(stream: &StreamId) -> String {
    let name = safe_name(&stream.to_string());
    match &stream.namespace {
        // Otherwise "a.b".c and a."b.c" would share a folder.
        Some(namespace) => name.replacen('.', "%2E", safe_name(namespace).matches('.').count()),
        None => name,
    }
}

/// Escapes any text into one visible file name that cannot lead out of its folder. Different texts get
/// different names.
pub(crate) fn safe_name(text: &str) -> String {
    let mut name = String::new();
    for character in text.chars() {
        let is_special = character.is_ascii_control() || r#"/\%:*?"<>|"#.contains(character);
        if is_special || (character == '.' && name.is_empty()) {
            name.push_str(percent_encode_byte(character as u8));
        } else {
            name.push(character);
        }
    }
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        name = format!("{name}%-{:016x}", xxh3_64(text.as_bytes()));
    }
    name
}

/// Whether two paths lead to one folder. Only the file system can tell, so both are created.
pub(crate) fn is_same_folder(left: &Path, right: &Path) -> io::Result<bool> {
    let identity = |folder: &Path| {
        create_folder(folder)?;
        fs::metadata(folder).map(|found| (found.dev(), found.ino()))
    };
    Ok(identity(left)? == identity(right)?)
}

/// Waits for a folder's lock, which lasts until the result is dropped.
pub(crate) fn lock_folder(folder: &Path) -> io::Result<File> {
    let file = File::open(folder)?;
    file.lock()?;
    Ok(file)
}

/// The sorted names in a folder, which need not exist.
pub(crate) fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut names = entries
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}
