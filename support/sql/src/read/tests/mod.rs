//! Runs the chunk planner and the cursor driver against a database in memory, and compares the copy with the
//! source.

mod comparisons;
mod cursors;
mod database;
mod full_refreshes;
mod interpreter;

use std::collections::BTreeMap;

use database::{Database, NOW};
use serde_json::{Value, json};
use tidemark_protocol::testing::{self, Recording};
use tidemark_protocol::{ConfiguredStream, SyncMode, WriteMode};
use tidemark_table::cursor::Inherited;

use super::{OpenWriters, ReadMode, Relation, StreamState};

/// After so many failures chunks have 10 to 12 rows, so that a small table has many.
const FAILURES: u32 = 6;

const DAY: i64 = 86_400;

fn days_ago(days: i64) -> Option<i64> {
    Some(NOW - days * DAY)
}

/// A stream, its state, and a destination that keeps the last record of each `id`.
#[derive(Clone)]
struct Destination {
    /// `None` for a full refresh.
    cursor: Option<&'static str>,
    config: Value,
    state: Vec<Value>,
    /// Another tool's bookmark, for the next sync.
    inherited: Option<String>,
    copy: BTreeMap<i64, Value>,
}

impl Destination {
    fn new(cursor: Option<&'static str>) -> Self {
        Self {
            cursor,
            config: json!({}),
            state: Vec::new(),
            inherited: None,
            copy: BTreeMap::new(),
        }
    }

    fn configured(&self, database: &Database) -> ConfiguredStream {
        let mut configured = database.table().stream(true).unwrap().configure();
        configured.destination_sync_mode = WriteMode::Append;
        if let Some(cursor) = self.cursor {
            configured.sync_mode = SyncMode::Incremental;
            configured.cursor_field = vec![cursor.to_owned()];
        }
        configured
    }

    /// Reads from the state, and keeps nothing.
    async fn read(&self, database: &Database) -> Recording {
        let settings = testing::settings(&self.config);
        let mode = if self.cursor.is_some() {
            ReadMode::Cursor
        } else {
            ReadMode::FullRefresh
        };
        testing::read_stream(
            self.configured(database),
            &settings,
            &self.state,
            async |stream| {
                if let (Some(column), Some(value)) = (self.cursor, self.inherited.clone()) {
                    stream.checkpoint(&StreamState::Inherited(Inherited::Cursor {
                        column: column.to_owned(),
                        value,
                    }))?;
                }
                let options = tidemark_table::StreamOptions::of(stream.id(), &settings)?;
                let relation = Relation::new(database.open(), mode, &settings, options, stream, FAILURES);
                super::stream(relation, &OpenWriters::default(), stream).await
            },
        )
        .await
    }

    async fn sync(&mut self, database: &Database) -> Recording {
        let recording = self.read(database).await;
        assert_eq!(recording.errors, [""; 0]);
        self.keep(&recording, recording.checkpoints.len() - 1);
        recording
    }

    /// Keeps what a run that was killed just after one checkpoint has delivered.
    fn keep(&mut self, recording: &Recording, checkpoint: usize) {
        let checkpoint = &recording.checkpoints[checkpoint];
        for record in &recording.records[..checkpoint.records_before] {
            self.copy.insert(record["id"].as_i64().unwrap(), record.clone());
        }
        self.state = vec![checkpoint.state.clone()];
        self.inherited = None;
    }

    /// Syncs, and checks that a run which resumes from any checkpoint sends exactly the records after it.
    async fn sync_and_resume_from_every_checkpoint(&mut self, database: &Database) -> Recording {
        let before = self.clone();
        let whole = self.sync(database).await;
        assert!(whole.checkpoints.len() > 3, "the read must have several chunks");
        for (index, checkpoint) in whole.checkpoints[..whole.checkpoints.len() - 1]
            .iter()
            .enumerate()
        {
            let mut resumed = before.clone();
            resumed.keep(&whole, index);
            let rest = resumed.sync(database).await;
            assert_eq!(
                ids(&rest.records),
                ids(&whole.records[checkpoint.records_before..]),
                "checkpoint {index}"
            );
            assert_eq!(resumed.copy, self.copy, "checkpoint {index}");
        }
        whole
    }

    #[track_caller]
    fn assert_holds(&self, database: &Database, condition: &str) {
        assert_eq!(
            Vec::from_iter(self.copy.values().cloned()),
            database.records(condition)
        );
    }
}

/// Sorted, with any repeats.
fn ids(records: &[Value]) -> Vec<i64> {
    let mut ids: Vec<_> = records
        .iter()
        .map(|record| record["id"].as_i64().unwrap())
        .collect();
    ids.sort_unstable();
    ids
}

#[track_caller]
fn assert_warns(recording: &Recording, words: &str) {
    let warnings = &recording.warnings;
    assert!(
        warnings.iter().any(|warning| warning.contains(words)),
        "{warnings:?}"
    );
}
