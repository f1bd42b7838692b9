//! A model destination for change data capture, which applies changes as `docs/guide/cdc.md` describes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Connector, Output, Record, Running, Stream};

/// Runs syncs in sequence. Keeps the state and, for each key, the record with the highest cursor.
#[derive(Clone)]
pub struct Follower {
    pub connector: Connector,
    pub streams: Vec<Stream>,
    pub state: Option<Value>,
    /// By stream, and by the JSON text of the key.
    latest: BTreeMap<String, BTreeMap<String, Version>>,
}

#[derive(Clone)]
struct Version {
    cursor: i64,
    key: Vec<Value>,
    /// `None` after a deletion.
    row: Option<Value>,
}

impl Follower {
    /// Discovers the streams and selects them as incremental.
    #[track_caller]
    pub fn new(connector: Connector, streams: &[&str]) -> Self {
        let mut follower = Self {
            connector,
            streams: Vec::new(),
            state: None,
            latest: BTreeMap::new(),
        };
        follower.select(streams);
        follower
    }

    /// Discovers again, as a schema refresh does, and replaces the selection.
    #[track_caller]
    pub fn select(&mut self, streams: &[&str]) {
        let catalog = self.connector.discover();
        self.streams = streams.iter().map(|name| catalog.by_own_cursor(name)).collect();
    }

    /// Runs a sync, which must succeed, and keeps its records and state.
    #[track_caller]
    pub fn sync(&mut self) -> Output {
        let output = self.read().success();
        self.keep(&output);
        output
    }

    /// Runs a sync, which may fail, and keeps nothing.
    #[track_caller]
    pub fn read(&self) -> Output {
        self.spawn().finish()
    }

    pub fn spawn(&self) -> Running {
        self.connector.spawn_read(&self.streams, self.state.as_ref())
    }

    /// Keeps every record of a run, finished or not, and its last state if it has one.
    #[track_caller]
    pub fn keep(&mut self, output: &Output) {
        for stream in &self.streams {
            let name = stream.name();
            let key: Vec<_> = stream.0["stream"]["source_defined_primary_key"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|path| path[0].as_str())
                .collect();
            if key.is_empty() || stream.0["sync_mode"] != "incremental" {
                continue;
            }
            let latest = self.latest.entry(name.clone()).or_default();
            for record in output.records_of(&name) {
                let text = key
                    .iter()
                    .map(|field| record.raw(field))
                    .collect::<Vec<_>>()
                    .join(",");
                let version = Version {
                    cursor: record.cursor(),
                    key: key.iter().map(|field| record.get(field)).collect(),
                    row: (!record.is_deletion()).then(|| record.columns()),
                };
                // The first wins a tie, so a cursor that fails to rise shows as a wrong row.
                if latest.get(&text).is_none_or(|kept| kept.cursor < version.cursor) {
                    latest.insert(text, version);
                }
            }
        }
        if !output.payloads("state").is_empty() {
            self.state = Some(output.state());
        }
    }

    /// The live rows of a stream with a key, without the CDC fields. Integer keys are in numeric order.
    pub fn rows(&self, stream: &str) -> Vec<Value> {
        let mut versions: Vec<_> = self
            .latest
            .get(stream)
            .into_iter()
            .flat_map(BTreeMap::values)
            .collect();
        versions.sort_by_cached_key(|version| version.key.iter().map(Value::as_i64).collect::<Vec<_>>());
        versions
            .into_iter()
            .filter_map(|version| version.row.clone())
            .collect()
    }

    /// Requires that the live rows are those that a full refresh sends now.
    #[track_caller]
    pub fn assert_matches_table(&self, stream: &str) {
        let texts = |rows: Vec<Value>| {
            let mut texts: Vec<_> = rows.iter().map(Value::to_string).collect();
            texts.sort_unstable();
            texts
        };
        let undated = self
            .connector
            .clone()
            .with("start_date", Value::Null)
            .with("end_date", Value::Null);
        let table = texts(undated.read_all(stream).records().map(Record::columns).collect());
        let folded = texts(self.rows(stream));
        let differing = folded.iter().zip(&table).find(|(folded, table)| folded != table);
        assert_eq!(
            (folded.len(), differing),
            (table.len(), None),
            "(rows, first (folded, table) that differ)"
        );
    }
}

impl Record {
    /// The cursor of a change, by either of its names.
    #[track_caller]
    pub fn cursor(&self) -> i64 {
        let field = if self.data.contains_key("_ab_cdc_cursor") {
            "_ab_cdc_cursor"
        } else {
            "_ab_cdc_lsn"
        };
        self.raw(field).parse().expect("a 64-bit integer")
    }

    pub fn is_deletion(&self) -> bool {
        self.raw("_ab_cdc_deleted_at") != "null"
    }

    /// The record without its CDC fields.
    pub fn columns(&self) -> Value {
        let own = self
            .data
            .keys()
            .filter(|field| !field.starts_with("_ab_cdc_") && *field != "_change_type");
        own.map(|field| (field.clone(), self.get(field))).collect()
    }
}

impl Output {
    /// Each record of a stream as its change type and one field, such as `deleted 1`, in the order sent.
    pub fn changes(&self, stream: &str, field: &str) -> Vec<String> {
        let describe = |record: &Record| {
            format!(
                "{} {}",
                record.raw("_change_type").trim_matches('"'),
                record.raw(field)
            )
        };
        self.records_of(stream).map(describe).collect()
    }
}
