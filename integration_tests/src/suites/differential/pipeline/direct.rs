//! Drives a connector as Airbyte does, with a catalog that stays until it is refreshed.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ErrorClass, Outcome, Pipeline, Selection};
use crate::suites::differential::copy::Row;
use crate::suites::differential::database::Database;
use crate::suites::differential::mode::{Method, Mode};
use crate::suites::differential::script::Kill;
use crate::{Connector, Message, Output, Running, Stream};

pub(super) struct Direct {
    connector: Connector,
    method: Method,
    index_folder: Option<TempDir>,
    stream: Stream,
    state: Option<Value>,
    records: Vec<Row>,
}

impl Direct {
    pub(super) fn new(database: &Database, mode: Mode) -> Self {
        let method = mode.method;
        let index_folder = (!mode.has_index_in_state).then(|| tempfile::tempdir().expect("create a folder"));
        let index_url = index_folder.as_ref().and_then(|folder| folder.path().to_str());
        let connector = database.connector(method).with("row_index_url", index_url);
        let stream = discover(&connector, &database.stream(), method);
        Self {
            connector,
            method,
            index_folder,
            stream,
            state: None,
            records: Vec::new(),
        }
    }

    fn start(&mut self) -> Running {
        // Each full refresh is checked on its own records, so that an earlier one cannot hide a loss.
        if self.method.is_full_refresh() && self.state.is_none() {
            self.records.clear();
        }
        self.connector
            .spawn_read(std::slice::from_ref(&self.stream), self.state.as_ref())
    }

    /// Keeps a run's last state and the records before it, and the later records too if asked.
    fn load(&mut self, output: &Output, keeps_unconfirmed: bool) {
        let last_state = output
            .messages
            .iter()
            .rposition(|message| message.payload("state").is_some());
        let kept = if keeps_unconfirmed {
            output.messages.len()
        } else {
            last_state.unwrap_or(0)
        };
        for record in output.messages[..kept].iter().filter_map(Message::record) {
            let row = record.data.keys().map(|name| (name.clone(), record.get(name)));
            self.records.push(row.collect());
        }
        if last_state.is_some() {
            self.state = Some(output.state());
        }
    }

    fn finish(&mut self, running: Running) -> Outcome {
        let output = running.finish();
        self.load(&output, false);
        if output.status.success() {
            if self.method.is_full_refresh() {
                self.state = None;
            }
            return Outcome::Succeeded {
                records: output.records().count(),
            };
        }
        let has = |class: &str| output.errors().iter().any(|error| error["failure_type"] == class);
        let class = if has("system_error") {
            ErrorClass::System
        } else if has("config_error") {
            ErrorClass::Config
        } else {
            ErrorClass::Transient
        };
        let messages: Vec<_> = output
            .errors()
            .iter()
            .map(|error| error["message"].to_string())
            .collect();
        Outcome::Failed {
            class,
            message: messages.join(" "),
        }
    }
}

impl Pipeline for Direct {
    fn sync(&mut self, is_full: bool) -> Outcome {
        assert!(!is_full, "only the runner has --full");
        let running = self.start();
        self.finish(running)
    }

    fn kill(&mut self, kill: Kill) -> bool {
        let mut running = self.start();
        let mut records = 0;
        let mut has_checkpoint = false;
        while let Some(message) = running.next_message() {
            let is_record = message.record().is_some();
            records += usize::from(is_record);
            has_checkpoint |= records >= kill.records && message.payload("state").is_some();
            let is_due = if !kill.at_checkpoint {
                records >= kill.records
            } else if self.method.is_full_refresh() {
                // The last STATE ends a full refresh. Only a further record shows that a STATE is not last.
                has_checkpoint && is_record
            } else {
                has_checkpoint
            };
            if is_due {
                // An index in the state cannot cover the records that follow the last STATE.
                let may_keep_unconfirmed = !self.method.is_full_refresh() && self.index_folder.is_some();
                self.load(&running.kill(), kill.is_abrupt && may_keep_unconfirmed);
                return true;
            }
        }
        // Any error recurs in the next sync, which is checked.
        self.finish(running);
        false
    }

    fn refresh_catalog(&mut self) -> bool {
        let stream = discover(&self.connector, &self.stream.name(), self.method);
        std::mem::replace(&mut self.stream, stream).0 != self.stream.0
    }

    fn clear(&mut self) {
        self.records.clear();
        // The log's position is shared by all streams, and outlives the reset of one.
        match self
            .state
            .as_mut()
            .and_then(|state| state.pointer_mut("/0/global/stream_states"))
        {
            Some(stream_states) => *stream_states = json!([]),
            None => self.state = None,
        }
    }

    fn records(&mut self) -> &[Row] {
        &self.records
    }

    fn selection(&self) -> Option<Selection> {
        let key: Vec<Vec<String>> =
            serde_json::from_value(self.stream.0["primary_key"].clone()).expect("a key");
        let properties = self.stream.0["stream"]["json_schema"]["properties"]
            .as_object()
            .expect("properties");
        Some(Selection {
            key: key.concat(),
            columns: properties.keys().cloned().collect(),
        })
    }
}

fn discover(connector: &Connector, name: &str, method: Method) -> Stream {
    let catalog = connector.discover();
    let (stream, write) = match (method, method.cursor()) {
        (Method::Overwrite, _) => (catalog.full_refresh(name), "overwrite"),
        (Method::Append, _) => (catalog.full_refresh(name), "append"),
        (_, Some(cursor)) => (catalog.incremental(name, cursor), "append_dedup"),
        (_, None) => (catalog.by_own_cursor(name), "append_dedup"),
    };
    let key = catalog.stream(name)["source_defined_primary_key"].clone();
    stream
        .with("destination_sync_mode", write)
        .with("primary_key", key)
}
