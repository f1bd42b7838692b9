//! Reads the files that a command is given. Errors leave it to the caller to name the file.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;

use crate::config::typos::intended_key;
use crate::{ConfiguredCatalog, Error, Result};

/// The most bytes in a file that people write, such as a config or a recipe.
const SMALL: u64 = 16 << 20;
/// The most bytes in a catalog or a state.
pub(crate) const LARGE: u64 = 1 << 30;

/// Reads a text file as UTF-8, whichever byte-order mark it starts with.
pub(crate) fn open(path: &Path) -> Result<impl BufRead + use<>> {
    Ok(BufReader::with_capacity(
        1 << 16,
        decode(File::open(path).map_err(unreadable)?),
    ))
}

/// Turns text into UTF-8, whichever byte-order mark it starts with.
pub fn decode<R: Read>(bytes: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}

/// Strips a byte-order mark from text that is already decoded.
#[inline]
pub(crate) fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// The whole of a text file that people write, whichever byte-order mark it starts with.
pub fn read(path: &Path) -> Result<String> {
    read_up_to(path, SMALL)
}

/// Like [`read`], for a file of at most `limit` bytes.
pub(crate) fn read_up_to(path: &Path, limit: u64) -> Result<String> {
    file_within(path, limit)?;
    let text = io::read_to_string(open(path)?.take(limit + 1)).map_err(unreadable)?;
    within(text.len() as u64, limit)?;
    Ok(text)
}

/// Refuses a large file before it is read. A pipe has no size, so callers count what they read too.
pub(crate) fn file_within(path: &Path, limit: u64) -> Result<()> {
    within(path.metadata().map_err(unreadable)?.len(), limit)
}

pub(crate) fn within(size: u64, limit: u64) -> Result<()> {
    if size <= limit {
        return Ok(());
    }
    Err(Error::config(format!(
        "it is larger than the limit of {} MiB. Check that it is the right file.",
        limit >> 20
    )))
}

fn invalid(error: &serde_json::Error) -> String {
    format!("not valid JSON ({error})")
}

/// The error for a file that cannot be opened or read.
pub fn unreadable(error: impl Display) -> Error {
    Error::config(format!(
        "cannot be read ({error}). Check that the path is right (inside the container, under Docker), \
         that this user may read the file, and that it is saved as UTF-8."
    ))
}

/// Parses JSON. The error names the key at fault; the caller adds the remedy.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let value = serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
        if !error.inner().is_data() {
            invalid(error.inner())
        } else if error.path().iter().len() > 0 {
            format!("`{}`: {}", error.path(), error.inner())
        } else {
            error.inner().to_string()
        }
    })?;
    deserializer.end().map_err(|error| invalid(&error))?;
    Ok(value)
}

pub(crate) fn catalog(path: &Path) -> Result<ConfiguredCatalog> {
    let load = || {
        let text = read_up_to(path, LARGE)?;
        let catalog: ConfiguredCatalog = parse(&text).map_err(|cause| {
            let is_discovered = text.contains("\"supported_sync_modes\"") && !text.contains("\"sync_mode\"");
            let cause = if is_discovered {
                format!("it is what plain `discover` prints: {cause}")
            } else {
                cause
            };
            Error::config(format!(
                "{cause}. Fix it, or make a new catalog with `discover --configured`."
            ))
        })?;
        warn_of_mistyped_keys(&catalog);
        let mut seen = HashSet::new();
        for entry in &catalog.streams {
            let id = entry.stream.id();
            if !seen.insert(id.clone()) {
                return Err(Error::config(format!(
                    "`streams` lists {id} twice. Remove one of the two."
                )));
            }
        }
        Ok(catalog)
    };
    load().map_err(|error| error.context(format!("Catalog file {}", path.display())))
}

/// The protocol lets a catalog have unknown keys, so only those that look like a typo are reported.
fn warn_of_mistyped_keys(catalog: &ConfiguredCatalog) {
    for key in catalog.streams.iter().flat_map(|entry| entry.unknown_keys.keys()) {
        if let Some(known) = intended_key(key, ["cursor_field", "primary_key", "destination_sync_mode"])
            && key != "destination_object_name"
        {
            log::warn!("Unknown catalog key `{key}` is ignored. Did you mean `{known}`?");
        }
    }
}
