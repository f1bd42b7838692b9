//! Prometheus metrics, in a file or over HTTP.
//!
//! They come from the status in each recipe's store, so counters keep rising from one process to the next. Times
//! are exported as timestamps, and never as ages, so that an alert fires even if this process has stopped.

mod exposition;
mod server;

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tidemark_protocol::{Error, Result, lock};

use crate::recipe::Recipe;
use crate::state::SavedStatus;

pub(crate) struct Metrics {
    file: Option<PathBuf>,
    /// What the server answers, if there is one.
    served: Option<Arc<Mutex<String>>>,
    recipes: BTreeMap<String, SavedStatus>,
}

impl Metrics {
    pub(crate) fn start(file: Option<PathBuf>, address: Option<SocketAddr>) -> Result<Self> {
        Ok(Self {
            file,
            served: address.map(server::start).transpose()?,
            recipes: BTreeMap::new(),
        })
    }

    /// Reads a recipe's status again. `has_failed` is about the run that just ended, whose failure the store may
    /// not know of. If the store cannot be read, the last status stays.
    pub(crate) fn update(&mut self, recipe: &Recipe, has_failed: bool) {
        if self.file.is_none() && self.served.is_none() {
            return;
        }
        let saved = self.recipes.entry(recipe.name.clone()).or_default();
        if let Ok(loaded) = SavedStatus::load(recipe) {
            *saved = loaded;
        }
        saved.status.is_failing |= has_failed;
    }

    /// Notes a recipe that could not be loaded, under the name that it has by default.
    pub(crate) fn note_unreadable(&mut self, path: &Path) {
        let name = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        self.recipes.entry(name).or_default().status.is_failing = true;
    }

    pub(crate) fn publish(&self) -> Result<()> {
        if self.file.is_none() && self.served.is_none() {
            return Ok(());
        }
        let text = exposition::text(&self.recipes).map_err(Error::unexpected)?;
        if let Some(served) = &self.served {
            lock(served).clone_from(&text);
        }
        let Some(path) = &self.file else { return Ok(()) };
        replace_file(path, &text).map_err(|cause| {
            Error::config(format!(
                "--metrics-file: cannot write {} ({}). Name a file in a folder that exists and may be written to.",
                path.display(),
                cause.kind()
            ))
        })
    }
}

/// A collector must never see half a file, and usually runs as another user.
fn replace_file(path: &Path, text: &str) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.persist(&path)?;
    Ok(())
}
