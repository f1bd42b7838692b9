//! The source of a run: any Airbyte connector with its config, and the streams that are selected from it.

pub(crate) mod program;
pub(crate) mod restatement;
pub(crate) mod selection;

use serde_json::{Map, Value, json};
use tidemark_protocol::message::Message;
use tidemark_protocol::{Catalog, CompareEstimate, DeniedStream, Result, Settings, StreamId, fold_word};

use crate::state::SourceState;
use program::{Process, Program};
use selection::Selection;

const ROW_INDEX_URL: &str = "row_index_url";
const ROW_INDEX_NAME: &str = "row_index_name";

#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) program: Program,
    pub(crate) config: Value,
}

impl Source {
    pub(crate) fn new(program: Program, config: Map<String, Value>) -> Self {
        Self {
            program,
            config: Value::Object(config),
        }
    }

    /// The JSON Schema of the source's config.
    pub(crate) fn spec(&self) -> Result<Value> {
        self.program.ask("spec", &[], |message| match message {
            Message::Spec { mut spec } => spec.get_mut("connectionSpecification").map(Value::take),
            _ => None,
        })
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.program.check(self.config.to_string().as_bytes())
    }

    pub(crate) fn discover(&self) -> Result<Catalog> {
        let config = self.config.to_string();
        let mut catalog =
            self.program.ask(
                "discover",
                &[("config", config.as_bytes())],
                |message| match message {
                    Message::Catalog { catalog } => Some(catalog),
                    _ => None,
                },
            )?;
        catalog.import_column_types();
        Ok(catalog)
    }

    /// Asks one of Tidemark's sources which of the streams that it no longer offers lack only a privilege.
    pub(crate) fn denied(&self, missing: &[&StreamId]) -> Result<Vec<DeniedStream>> {
        let mut source = self.clone();
        source.config[Catalog::MISSING_KEY] = json!(missing);
        Ok(source.discover()?.denied)
    }

    /// Asks one of Tidemark's sources what it would take to compare these streams.
    pub(crate) fn estimate(&self, compared: &[StreamId]) -> Result<Vec<CompareEstimate>> {
        if compared.is_empty() {
            return Ok(Vec::new());
        }
        let mut source = self.clone();
        source.config[Catalog::ESTIMATE_KEY] = json!(compared);
        Ok(source.discover()?.estimates)
    }

    /// Has the source keep its row indexes under `url`, unless its config names another place. `recipe` is the
    /// name of the only recipe that uses them.
    pub(crate) fn keep_row_indexes(&mut self, url: Option<String>, recipe: &str) {
        if !self.has_row_index_url()
            && let Some(url) = url
        {
            self.set(ROW_INDEX_URL, &url);
            if !self.has_setting(ROW_INDEX_NAME) {
                self.set(ROW_INDEX_NAME, recipe);
            }
        }
    }

    /// Tells a source that keeps row indexes that its records will not be delivered.
    pub(crate) fn announce_dry_run(&mut self) {
        self.config[Settings::DRY_RUN_KEY] = true.into();
    }

    pub(crate) fn has_row_index_url(&self) -> bool {
        self.has_setting(ROW_INDEX_URL)
    }

    /// Sets a key, in place of any other spelling of it.
    fn set(&mut self, key: &str, value: &str) {
        if let Some(settings) = self.config.as_object_mut() {
            settings.retain(|name, _| fold_word(name) != fold_word(key));
        }
        self.config[key] = value.into();
    }

    /// Whether the config sets a key, in any spelling that Tidemark's sources accept.
    fn has_setting(&self, key: &str) -> bool {
        let mut settings = self.config.as_object().into_iter().flatten();
        settings.any(|(name, value)| {
            fold_word(name) == fold_word(key) && value.as_str().is_some_and(|text| !text.trim().is_empty())
        })
    }

    /// Whether the source is set to follow a change log without ever reading a table.
    pub(crate) fn takes_no_snapshots(&self) -> bool {
        let setting = self.config["replication_method"]["snapshot"].as_str();
        setting.is_some_and(|setting| fold_word(setting) == "never")
    }

    pub(crate) fn read(&self, selection: &Selection, state: &SourceState) -> Result<Process> {
        let mut config = self.config.clone();
        if selection.is_tidemark_source && (selection.is_partial || !selection.errors.is_empty()) {
            config[Settings::PARTIAL_KEY] = true.into();
        }
        let config = config.to_string();
        let catalog = selection.source_catalog().to_string();
        let state = state.file_for(selection.ids());
        let mut files = vec![("config", config.as_bytes()), ("catalog", catalog.as_bytes())];
        files.extend(state.as_ref().map(|state| ("state", state.as_bytes())));
        self.program.start("read", &files)
    }
}
