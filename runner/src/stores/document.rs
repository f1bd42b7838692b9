//! A JSON document in a store, with a format version.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Failure, Result};

use super::{Lock, Store, Version};

const FORMAT: u32 = 1;

const REMEDY: &str =
    "Restore it from a backup, or delete it with `tidemark state delete` to read everything again.";

#[derive(Serialize)]
struct Formatted<'a, T> {
    format: u32,
    #[serde(flatten)]
    content: &'a T,
}

#[derive(Deserialize)]
struct Format {
    format: u32,
}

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

    /// Also keeps other runs from the document for as long as this lives.
    pub(crate) fn locked(store: &Arc<dyn Store>, key: String) -> Result<Self> {
        let lock = Arc::clone(store).lock(&key)?.ok_or_else(|| {
            Error::transient(format!(
                "Another run holds the lock on {key}. Wait for it to end, or give this recipe another `name`."
            ))
        })?;
        Ok(Self {
            _lock: Some(lock),
            ..Self::new(store, key)
        })
    }

    /// A document that is damaged or from a newer version is refused, never taken as absent.
    pub(crate) fn load<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let found = self.store.get(&self.key)?;
        self.version = found.as_ref().map(|(_, version)| version.clone());
        let Some((text, _)) = found else { return Ok(None) };
        let key = &self.key;
        let damaged = |cause| Error::config(format!("The saved state {key} is damaged ({cause}). {REMEDY}"));
        let Format { format } = serde_json::from_str(&text).map_err(damaged)?;
        if format != FORMAT {
            return Err(Error::config(format!(
                "The saved state {key} has format {format}, from a newer tidemark. Upgrade this one."
            )));
        }
        serde_json::from_str(&text).map(Some).map_err(damaged)
    }

    /// The same for a document that is about to be replaced, which is the way out of one that cannot be understood.
    pub(crate) fn load_to_replace<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        match self.load() {
            Err(error) if error.failure() == Failure::Config => Ok(None),
            loaded => loaded,
        }
    }

    /// Saves, unless another process has written since this one last did or loaded.
    pub(crate) fn try_save(&mut self, content: &impl Serialize) -> Result<bool> {
        let text = serde_json::to_string(&Formatted {
            format: FORMAT,
            content,
        })
        .map_err(Error::system)?;
        let written = self.store.put(&self.key, &text, self.version.as_ref())?;
        Ok(written.map(|version| self.version = Some(version)).is_some())
    }

    pub(crate) fn save(&mut self, content: &impl Serialize) -> Result<()> {
        self.try_save(content)?.then_some(()).ok_or_else(|| {
            Error::transient(format!(
                "Another run has taken over {}, so this one stops. Run only one at a time.",
                self.key
            ))
        })
    }

    pub(crate) fn delete(&mut self) -> Result<()> {
        self.version = None;
        self.store.delete(&self.key)
    }
}
