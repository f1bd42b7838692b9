//! Where checkpoints are kept.
//!
//! A write names the version that it replaces, and fails if another run wrote first. So two runs
//! never overwrite each other's state, even where a lock was wrongly taken for dead.

mod compass;
mod escapes;
mod file;
mod lease;
#[cfg(test)]
pub(crate) mod memory;
mod postgres;
mod redis;
mod remote;
mod s3;

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tidemark_files::is_mistyped_address;
use tidemark_protocol::{Error, Result};
use url::Url;

use crate::common::interrupt;

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);
const ROW_INDEX_FOLDER: &str = "row-index";

/// Tells one write of a key from every other.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Version(String);

/// A lock that is held until it is dropped, or until its process dies.
pub(crate) type Lock = Box<dyn Send>;

/// A key-value store with compare-and-swap. Keys are any short text.
pub(crate) trait Store: Send + Sync {
    /// The stored bytes, which the caller decodes, and their version.
    fn get(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>>;

    /// Writes durably if the key still has the expected version, or is absent if none is expected.
    /// Returns the new version, or `None` if another writer came first.
    fn put(&self, key: &str, text: &str, expected: Option<&Version>) -> Result<Option<Version>>;

    fn delete(&self, key: &str) -> Result<()>;

    /// Lists every key. The keys of locks may be among them.
    fn keys(&self) -> Result<Vec<String>>;

    /// Takes the lock on a key, or returns `None` if a live process holds it.
    fn lock(self: Arc<Self>, key: &str) -> Result<Option<Lock>>;
}

/// Takes the lock on a key, once the process that holds it has let it go.
pub(crate) fn wait_for_lock(store: &Arc<dyn Store>, key: &str) -> Result<Lock> {
    let mut has_logged = false;
    loop {
        if let Some(lock) = Arc::clone(store).lock(key)? {
            return Ok(lock);
        }
        if !std::mem::replace(&mut has_logged, true) {
            log::info!("Waiting for another run, which holds the lock on {key}.");
        }
        interrupt::check()?;
        std::thread::sleep(LOCK_POLL_INTERVAL);
    }
}

/// A random token, which no other call returns in this process or another.
pub(crate) fn unique_token() -> String {
    // The standard library seeds these from the operating system.
    let random = RandomState::new();
    format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1))
}

/// Opens a folder or a URL. A relative path starts at `base`.
pub(crate) fn open(location: Option<&str>, base: &Path) -> Result<Arc<dyn Store>> {
    let location = location.map(str::trim).filter(|location| !location.is_empty());
    let url = location.unwrap_or_default();
    match location.and_then(|location| location.split_once("://")) {
        // The text is not quoted, since it may hold a password.
        None if is_mistyped_address(url) => Err(Error::config(
            "`state` looks like an address but is no URL. Write it as postgres://user:password@host/database, or start a folder with ./",
        )),
        None => Ok(Arc::new(file::FileStore::open(location, base)?)),
        Some(("postgres" | "postgresql", _)) => remote::open(url, postgres::PostgresBackend::new),
        Some(("redis" | "rediss", _)) => remote::open(url, redis::RedisBackend::new),
        Some(("s3", _)) => remote::open(url, s3::S3Backend::new),
        Some(("compass+http" | "compass+https", _)) => Ok(Arc::new(compass::CompassStore::open(url)?)),
        Some((scheme, _)) => Err(Error::config(format!(
            "`state` starts with {scheme}://, which is no kind of store. Use a folder, postgres://, s3://, redis:// or compass+https://."
        ))),
    }
}

/// Where a store has room for a source's row indexes, as a value for `row_index_url`. Only a folder and S3
/// have any. It takes the same arguments as [`open`].
pub(crate) fn row_index_url(location: Option<&str>, base: &Path) -> Option<String> {
    let location = location.map(str::trim).filter(|location| !location.is_empty());
    match location {
        Some(location) if location.starts_with("s3://") => {
            let mut url = Url::parse(location).ok()?;
            url.path_segments_mut()
                .ok()?
                .pop_if_empty()
                .push(ROW_INDEX_FOLDER);
            Some(url.into())
        }
        Some(location) if location.contains("://") || is_mistyped_address(location) => None,
        _ => {
            let folder = file::FileStore::open(location, base)
                .ok()?
                .0
                .join(ROW_INDEX_FOLDER);
            // A URL carries any bytes that the path has.
            Url::from_file_path(folder).ok().map(String::from)
        }
    }
}
