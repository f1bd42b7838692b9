//! The discovered catalog, and the configured streams that tests make from it.

use serde_json::{Value, json};

use super::name_of;

/// What `discover` found.
pub struct Catalog {
    pub streams: Vec<Value>,
}

impl Catalog {
    pub(super) fn new(catalog: &Value) -> Self {
        Self {
            streams: catalog["streams"].as_array().expect("a list of streams").clone(),
        }
    }

    /// The names of all streams, in the order discovered.
    pub fn names(&self) -> Vec<String> {
        self.streams.iter().map(name_of).collect()
    }

    /// The sorted names of the streams that have a namespace.
    pub fn tables(&self) -> Vec<String> {
        let tables = self
            .streams
            .iter()
            .filter(|stream| stream["namespace"].is_string());
        let mut names: Vec<_> = tables.map(name_of).collect();
        names.sort();
        names
    }

    #[track_caller]
    pub fn stream(&self, name: &str) -> &Value {
        match self.streams.iter().find(|stream| name_of(stream) == name) {
            Some(stream) => stream,
            None => panic!("{name} was not discovered, only {:?}", self.tables()),
        }
    }

    /// The JSON schemas of a stream's fields, by name.
    #[track_caller]
    pub fn properties(&self, name: &str) -> &serde_json::Map<String, Value> {
        self.stream(name)["json_schema"]["properties"]
            .as_object()
            .expect("properties")
    }

    #[track_caller]
    pub fn full_refresh(&self, name: &str) -> Stream {
        let stream = self.stream(name);
        Stream(json!({"stream": stream, "sync_mode": "full_refresh", "destination_sync_mode": "overwrite"}))
    }

    #[track_caller]
    pub fn incremental(&self, name: &str, cursor: &str) -> Stream {
        self.by_own_cursor(name).with("cursor_field", json!([cursor]))
    }

    /// An incremental stream whose cursor the source defines.
    #[track_caller]
    pub fn by_own_cursor(&self, name: &str) -> Stream {
        self.full_refresh(name)
            .with("sync_mode", "incremental")
            .with("destination_sync_mode", "append")
    }
}

/// An entry of the configured catalog.
#[derive(Clone, Debug)]
pub struct Stream(pub Value);

impl Stream {
    /// The content of a `--catalog` file.
    pub fn catalog(streams: &[Self]) -> Value {
        json!({"streams": streams.iter().map(|stream| &stream.0).collect::<Vec<_>>()})
    }

    pub fn name(&self) -> String {
        name_of(&self.0["stream"])
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0[key] = value.into();
        self
    }

    /// Deselects every other field, as the platform does: by removing it from the schema.
    pub fn select(mut self, fields: &[&str]) -> Self {
        let properties = self.0["stream"]["json_schema"]["properties"]
            .as_object_mut()
            .expect("properties");
        properties.retain(|name, _| fields.contains(&name.as_str()));
        self
    }
}
