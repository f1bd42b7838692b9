//! A recipe: which source to read, which of its streams, where they go, and where state is kept.

mod file;
mod lines;
mod places;
mod secrets;
mod source_keys;
#[cfg(test)]
mod tests;
pub(crate) mod variables;
mod yaml;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use file::RecipeFile;
pub(crate) use file::{ConnectorEntry, StreamEntry};
pub(crate) use places::where_key_belongs;
use serde_json::{Map, Value};
use tidemark_protocol::{Error, Result, input};

use crate::cli::StoreFlag;
use crate::sinks::{self, SinkEntry};
use crate::source::Source;
use crate::source::program::Program;
use crate::state::stores::{self, Store};

pub(crate) struct Recipe {
    /// The name under which the state is saved.
    pub(crate) name: String,
    /// The folder that relative paths start from.
    pub(crate) folder: PathBuf,
    path: PathBuf,
    text: String,
    file: RecipeFile,
    /// The value of `--state`, which replaces the `state` key.
    chosen_store: Option<String>,
}

impl Recipe {
    pub(crate) fn load(path: &Path, store: &StoreFlag) -> Result<Self> {
        let recipe = input::read(path).and_then(|text| Self::parse(path, text, store));
        recipe.map_err(|error| error.context(path.display()))
    }

    pub(crate) fn parse(path: &Path, text: String, store: &StoreFlag) -> Result<Self> {
        let file: RecipeFile = yaml::parse(&text)?;
        let name = match file.name.as_deref().map(str::trim) {
            Some(name) if !name.is_empty() => name.to_owned(),
            _ => path
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
        };
        let absolute = std::path::absolute(path).map_err(input::unreadable)?;
        Ok(Self {
            name,
            folder: absolute.parent().map(Path::to_owned).unwrap_or_default(),
            path: path.to_owned(),
            text,
            file,
            chosen_store: store.location.clone(),
        })
    }

    /// An error in the recipe, reported at the first line that holds `word`.
    pub(crate) fn error_at(&self, word: &str, message: impl Into<String>) -> Error {
        self.at_line(lines::line_of(&self.text, 1, &[word]), message)
    }

    /// An error in the entry of `streams` at `index`, or in the field that the entry names.
    pub(crate) fn stream_error(&self, index: usize, field: Option<&str>, message: String) -> Error {
        let list_start = self
            .text
            .lines()
            .position(|line| line.starts_with("streams"))
            .unwrap_or_default();
        let names = self.streams()[..=index].iter().map(|entry| entry.name.as_str());
        self.at_line(
            lines::line_of(
                &self.text,
                list_start + 1,
                &names.chain(field).collect::<Vec<_>>(),
            ),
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

    /// The listed streams. If there are none, every stream is meant.
    pub(crate) fn streams(&self) -> &[StreamEntry] {
        self.file.streams.as_deref().unwrap_or_default()
    }

    pub(crate) fn sinks(&self) -> &[SinkEntry] {
        match &self.file.sinks {
            Some(sinks) if !sinks.is_empty() => sinks,
            _ => sinks::DEFAULT,
        }
    }

    pub(crate) fn source(&self) -> Result<Source> {
        let entry = &self.file.source;
        let mut config = self.expand_all(&entry.config)?;
        if let Some(scope) = &entry.scope {
            config.insert("scope".to_owned(), self.expand(scope)?.into());
        }
        let mut source = Source::new(self.program("source", entry)?, config);
        self.add_source_keys(&mut source)?;
        Ok(source)
    }

    /// The connector that an entry names. `role` is `source` or `destination`.
    pub(crate) fn program(&self, role: &str, entry: &ConnectorEntry) -> Result<Program> {
        let word = entry
            .name
            .as_deref()
            .unwrap_or(if role == "source" { role } else { "airbyte" });
        Program::find(role, entry, &self.folder).map_err(|cause| self.error_at(word, cause))
    }

    pub(crate) fn store(&self) -> Result<Arc<dyn Store>> {
        let (location, base) = self.store_location()?;
        stores::open(location.as_deref(), base)
    }

    /// Where the store has room for the source's row indexes, if it has any that the source can reach.
    pub(crate) fn row_index_url(&self, source: &Source) -> Option<String> {
        // A container has neither this machine's folders nor its credentials.
        if source.program.is_image() {
            return None;
        }
        let (location, base) = self.store_location().ok()?;
        stores::row_index_url(location.as_deref(), base)
    }

    /// The store's folder or URL, and the folder that a relative path starts from.
    fn store_location(&self) -> Result<(Option<String>, &Path)> {
        match (&self.chosen_store, &self.file.state) {
            (None, Some(location)) => Ok((Some(self.expand(location)?), &self.folder)),
            (chosen, _) => Ok((chosen.clone(), Path::new(""))),
        }
    }

    /// The real path of the recipe's file, if recipes in other folders may use the same store. A store below
    /// the recipe's folder is not shared, since a copy of the project takes it along.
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
        variables::expand(text).map_err(|unset| self.error_at(&unset.name, unset.to_string()))
    }

    /// A connector's config with its variables filled in.
    pub(crate) fn expand_all(&self, config: &Option<Map<String, Value>>) -> Result<Map<String, Value>> {
        let mut config = config.clone().unwrap_or_default();
        secrets::hide_stray_keys(&config, &self.text);
        config
            .values_mut()
            .try_for_each(variables::expand_all)
            .map_err(|unset| self.error_at(&unset.name, unset.to_string()))?;
        Ok(config)
    }
}
