//! The source of a run: any Airbyte connector with its config, and the streams that are selected from it.

pub(crate) mod program;
pub(crate) mod restatement;
pub(crate) mod selection;

use serde_json::{Map, Value, json};
use tidemark_protocol::message::Message;
use tidemark_protocol::{Catalog, DeniedStream, Result, StreamId, fold_word};

use crate::state::SourceState;
use program::{Process, Program};
use selection::Selection;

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

    /// Whether the source is set to follow a change log without ever reading a table.
    pub(crate) fn takes_no_snapshots(&self) -> bool {
        let setting = self.config["replication_method"]["snapshot"].as_str();
        setting.is_some_and(|setting| fold_word(setting) == "never")
    }

    pub(crate) fn read(&self, selection: &Selection, state: &SourceState) -> Result<Process> {
        let config = self.config.to_string();
        let catalog = selection.source_catalog().to_string();
        let state = state.file_for(selection.ids());
        let mut files = vec![("config", config.as_bytes()), ("catalog", catalog.as_bytes())];
        files.extend(state.as_ref().map(|state| ("state", state.as_bytes())));
        self.program.start("read", &files)
    }
}
