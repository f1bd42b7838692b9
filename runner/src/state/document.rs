//! A JSON document in a store, with a format version.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Result, utf8};

use super::stores::{Lock, Store, Version};

const FORMAT: u32 = 1;

const REMEDY: &str =
    "Restore it from a backup, or delete it with `tidemark state delete` to read everything again.";

#[derive(Serialize)]
struct WithFormat<'a, T> {
    format: u32,
    #[serde(flatten)]
    content: &'a T,
}

#[derive(Deserialize)]
struct Format {
    format: u32,
}

/// The cause of the error for a document that another run has locked.
#[derive(Debug)]
pub(crate) struct LockIsHeld;

impl std::fmt::Display for LockIsHeld {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the lock is held")
    }
}

impl std::error::Error for LockIsHeld {}

/// One key, and the version of it that this process last saw.
pub(crate) struct Document {
    store: Arc<dyn Store>,
    key: String,
    version: Option<Version>,
    _lock: Option<Lock>,
}

impl Document {
    pub(crate) fn new(store: &Arc<dyn Store>, key: String) -> Self {
        Self {
            store: Arc::clone(store),
            key,
            version: None,
            _lock: None,
        }
    }

    /// Opens a document and keeps other runs from it until the result is dropped.
    pub(crate) fn locked(store: &Arc<dyn Store>, key: String) -> Result<Self> {
        let lock = Arc::clone(store).lock(&key)?.ok_or_else(|| {
            Error::transient(format!(
                "Another run holds the lock on {key}. Wait for it to end, or give this recipe another `name`."
            ))
            .with_cause(LockIsHeld)
        })?;
        Ok(Self {
            _lock: Some(lock),
            ..Self::new(store, key)
        })
    }

    /// A document that is damaged or from a newer version is refused, never taken as absent.
    pub(crate) fn load<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        self.fetch()?.map(|bytes| self.decode(&bytes)).transpose()
    }

    /// Loads a document that is about to be replaced. One that cannot be read counts as absent, so that
    /// `--reset` and `state import` can repair it.
    pub(crate) fn load_to_replace<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        Ok(self.fetch()?.and_then(|bytes| self.decode(&bytes).ok()))
    }

    fn fetch(&mut self) -> Result<Option<Vec<u8>>> {
        let (bytes, version) = self.store.get(&self.key)?.unzip();
        self.version = version;
        Ok(bytes)
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        let key = &self.key;
        let damaged =
            |cause: String| Error::config(format!("The saved state {key} is damaged ({cause}). {REMEDY}"));
        let text = utf8(bytes).map_err(|_| damaged("it is not UTF-8".to_owned()))?;
        let Format { format } = serde_json::from_str(text).map_err(|cause| damaged(cause.to_string()))?;
        if format != FORMAT {
            return Err(Error::config(format!(
                "The saved state {key} has format {format}, from a newer tidemark. Upgrade this one."
            )));
        }
        serde_json::from_str(text).map_err(|cause| damaged(cause.to_string()))
    }

    /// Saves, and returns `true`. Returns `false` if another process has written since this one last loaded
    /// or saved.
    pub(crate) fn try_save(&mut self, content: &impl Serialize) -> Result<bool> {
        let text = serde_json::to_string(&WithFormat {
            format: FORMAT,
            content,
        })
        .map_err(Error::system)?;
        let Some(version) = self.store.put(&self.key, &text, self.version.as_ref())? else {
            return Ok(false);
        };
        self.version = Some(version);
        Ok(true)
    }

    pub(crate) fn save(&mut self, content: &impl Serialize) -> Result<()> {
        if self.try_save(content)? {
            return Ok(());
        }
        Err(Error::transient(format!(
            "Another run has taken over {}, so this one stops. Run only one at a time.",
            self.key
        )))
    }

    pub(crate) fn delete(&mut self) -> Result<()> {
        self.version = None;
        self.store.delete(&self.key)
    }
}
