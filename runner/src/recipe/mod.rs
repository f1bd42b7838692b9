//! A recipe: which source to read, which of its streams, where they go, and where state is kept.

mod file;
mod mistakes;
mod secrets;
pub(crate) mod variables;
mod yaml;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use file::RecipeFile;
pub(crate) use file::{CompassEntry, ConnectorEntry, Launch, SinkEntry, StreamEntry};
use serde_json::{Map, Value};
use tidemark_protocol::{Error, Result, input};

use crate::cli::StoreChoice;
use crate::program::Program;
use crate::source::Source;
use crate::stores::{self, Store};

pub(crate) struct Recipe {
    /// The key of its state.
    pub(crate) name: String,
    /// Where its relative paths start.
    pub(crate) folder: PathBuf,
    path: PathBuf,
    text: String,
    file: RecipeFile,
    chosen_store: Option<String>,
}

impl Recipe {
    pub(crate) fn load(path: &Path, store: &StoreChoice) -> Result<Self> {
        let in_file = |error: Error| error.context(path.display());
        let text = input::read(path).map_err(in_file)?;
        let file: RecipeFile = yaml::parse(&text).map_err(in_file)?;
        let stem = || {
            path.file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        let absolute =
            std::path::absolute(path).map_err(|error| in_file(Error::config(error.to_string())))?;
        Ok(Self {
            name: file
                .name
                .as_deref()
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .map_or_else(stem, str::to_owned),
            folder: absolute.parent().map(Path::to_owned).unwrap_or_default(),
            path: path.to_owned(),
            text,
            file,
            chosen_store: store.location.clone(),
        })
    }

    /// A mistake, reported at the first line that holds the given word.
    pub(crate) fn mistake(&self, word: &str, message: impl Into<String>) -> Error {
        self.at_line(mistakes::line_of(&self.text, 1, &[word]), message)
    }

    /// A mistake in the entry of `streams` at this place, or in the field that it names.
    pub(crate) fn stream_mistake(&self, place: usize, field: Option<&str>, message: String) -> Error {
        let list = self
            .text
            .lines()
            .position(|line| line.starts_with("streams"))
            .unwrap_or_default();
        let names = self.streams()[..=place].iter().map(|entry| entry.name.as_str());
        self.at_line(
            mistakes::line_of(&self.text, list + 1, &names.chain(field).collect::<Vec<_>>()),
            message,
        )
    }

    fn at_line(&self, line: Option<usize>, message: impl Into<String>) -> Error {
        let error = Error::config(message);
        match line {
            Some(line) => error.context(format!("{}: line {line}", self.path.display())),
            None => error.context(self.path.display()),
        }
    }

    /// The streams that it lists. With none, every stream is meant.
    pub(crate) fn streams(&self) -> &[StreamEntry] {
        self.file.streams.as_deref().unwrap_or_default()
    }

    pub(crate) fn sinks(&self) -> &[SinkEntry] {
        self.file
            .sinks
            .as_deref()
            .filter(|sinks| !sinks.is_empty())
            .unwrap_or(&[SinkEntry::Stdout(None)])
    }

    pub(crate) fn source(&self) -> Result<Source> {
        let entry = &self.file.source;
        let mut config = self.expand_all(&entry.config)?;
        if let Some(scope) = &entry.scope {
            config.insert("scope".to_owned(), self.expand(scope)?.into());
        }
        Ok(Source::new(self.program("source", &entry.launch())?, config))
    }

    /// The connector that an entry names. `role` is `source` or `destination`.
    pub(crate) fn program(&self, role: &str, launch: &Launch) -> Result<Program> {
        let word = launch
            .name
            .as_deref()
            .unwrap_or(if role == "source" { role } else { "airbyte" });
        Program::find(role, launch, &self.folder).map_err(|cause| self.mistake(word, cause))
    }

    pub(crate) fn store(&self) -> Result<Arc<dyn Store>> {
        match (&self.chosen_store, &self.file.state) {
            (None, Some(location)) => stores::open(Some(&self.expand(location)?), &self.folder),
            (chosen, _) => stores::open(chosen.as_deref(), Path::new("")),
        }
    }

    /// The real path of its file, unless its store is a folder below it, which a copy of the project takes along.
    pub(crate) fn file_if_store_is_shared(&self) -> Option<String> {
        let location = match &self.chosen_store {
            Some(chosen) => chosen.clone(),
            None => self.expand(self.file.state.as_deref().unwrap_or_default()).ok()?,
        };
        let location = location.trim();
        let is_shared = location.is_empty()
            || location.starts_with(['/', '~'])
            || location.contains("://")
            || location.contains("..");
        if !is_shared {
            return None;
        }
        // The file itself may be a link to one that several folders share.
        let folder = self.folder.canonicalize().ok()?;
        Some(folder.join(self.path.file_name()?).to_string_lossy().into_owned())
    }

    /// Fills in `${VAR}`. This happens after parsing, so a value is always text and never YAML.
    pub(crate) fn expand(&self, text: &str) -> Result<String> {
        variables::expand(text).map_err(|unset| self.mistake(&unset.name, unset.to_string()))
    }

    pub(crate) fn expand_all(&self, config: &Option<Map<String, Value>>) -> Result<Map<String, Value>> {
        let mut config = config.clone().unwrap_or_default();
        secrets::hide_strays(&config, &self.text);
        config
            .values_mut()
            .try_for_each(variables::expand_all)
            .map_err(|unset| self.mistake(&unset.name, unset.to_string()))?;
        Ok(config)
    }
}
