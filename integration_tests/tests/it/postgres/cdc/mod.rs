//! Change data capture, as `docs/guide/cdc.md` and `docs/sources/postgres-cdc.md` describe it.

mod check;
mod columns;
mod conformance;
mod connection;
mod cursor;
mod dates;
mod encodings;
mod failover;
mod identities;
mod lookups;
mod managed;
mod migration;
mod partitions;
mod publications;
mod records;
mod runner;
mod slot;
mod snapshots;
mod state_loss;
mod streams;
mod values;
mod volume;

use std::ops::{Deref, DerefMut};

use integration_tests::servers::postgres::Database;
use integration_tests::{Connector, Follower, Output};
use serde_json::Value;

use super::fixtures::THREE_ROWS;

const T: &str = "public.t";
const U: &str = "public.u";

/// A table `u` beside [`THREE_ROWS`].
const SECOND_TABLE: &str = "CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1), (2);";

const ON_LOSS: &str = "invalid_cdc_cursor_position_behavior";

/// A database and a [`Follower`] of its changes. Derefs to the follower.
struct Capture {
    db: Database,
    follower: Follower,
}

impl Capture {
    /// Publishes every table, and syncs `t` once.
    #[track_caller]
    fn new(setup: &str) -> Self {
        Self::of(Database::new(setup), "FOR ALL TABLES", &[T])
    }

    /// Both `t` and `u`, synced once.
    fn two_tables() -> Self {
        Self::of(
            Database::new(&format!("{THREE_ROWS} {SECOND_TABLE}")),
            "FOR ALL TABLES",
            &[T, U],
        )
    }

    #[track_caller]
    fn of(db: Database, publication: &str, streams: &[&str]) -> Self {
        let mut capture = Self::unsynced(db, publication, streams);
        capture.sync();
        capture
    }

    #[track_caller]
    fn unsynced(db: Database, publication: &str, streams: &[&str]) -> Self {
        db.publish(publication);
        Self {
            follower: db.follower(streams),
            db,
        }
    }

    /// Runs SQL as one transaction, and then a sync.
    #[track_caller]
    fn after(&mut self, sql: &str) -> Output {
        self.db.execute(sql);
        self.sync()
    }

    /// Requires that SQL makes these changes to `t`, by `id`, and that the destination then equals the table.
    #[track_caller]
    fn assert_changes(&mut self, sql: &str, expected: &[&str]) -> Output {
        let output = self.after(sql);
        assert_eq!(output.changes(T, "id"), expected, "{sql}\n{output}");
        self.assert_matches_table(T);
        output
    }

    /// Requires that `sql` causes a new snapshot of `t`, with `cause` logged, and that the next sync is idle.
    #[track_caller]
    fn assert_new_snapshot(&mut self, sql: &str, cause: &str) {
        let output = self.after(sql);
        let mut logs = output.logs("WARN").into_iter().chain(output.logs("INFO"));
        assert!(
            logs.any(|log| log.contains(T) && log.contains(cause)),
            "expected a log that mentions {cause}\n{output}"
        );
        self.assert_matches_table(T);
        self.assert_idle();
    }

    #[track_caller]
    fn assert_idle(&mut self) {
        let output = self.sync();
        assert_eq!(
            (output.records().count(), output.logs("WARN")),
            (0, vec![]),
            "{output}"
        );
    }

    /// Requires a config error with these words, and no record.
    #[track_caller]
    fn assert_refused(&self, words: &[&str]) {
        let output = self.read();
        output.assert_error("config_error", words);
        assert_eq!(output.records().count(), 0, "{output}");
    }

    /// Sets a key under `replication_method`.
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.follower.connector = with_option(&self.connector, key, value);
    }

    /// Sets a top-level key.
    fn configure(&mut self, key: &str, value: impl Into<Value>) {
        self.follower.connector = self.connector.clone().with(key, value);
    }

    /// The saved position, as `pg_lsn` prints it.
    fn position(&self) -> String {
        let shared = &self.state.as_ref().expect("a state")[0]["global"]["shared_state"];
        shared["progress"]["incremental"]["position"]["lsn"]
            .as_str()
            .unwrap_or_else(|| panic!("{shared}"))
            .to_owned()
    }

    fn confirmed(&self) -> String {
        self.db.value(&format!(
            "SELECT confirmed_flush_lsn FROM {}",
            self.db.slot_clause()
        ))
    }
}

impl Deref for Capture {
    type Target = Follower;

    fn deref(&self) -> &Follower {
        &self.follower
    }
}

impl DerefMut for Capture {
    fn deref_mut(&mut self) -> &mut Follower {
        &mut self.follower
    }
}

fn with_option(connector: &Connector, key: &str, value: impl Into<Value>) -> Connector {
    let mut method = connector.config()["replication_method"].clone();
    method[key] = value.into();
    connector.clone().with("replication_method", method)
}

/// Requires that `t` offers only full refresh, and that `discover`, `check` and `read` say why in these
/// words.
#[track_caller]
fn assert_not_captured(setup: &str, publication: &str, words: &[&str]) {
    let db = Database::new(&format!("{SECOND_TABLE} {setup}"));
    let mut capture = Capture::unsynced(db, publication, &[T]);
    assert_eq!(
        capture.streams[0].0["stream"]["supported_sync_modes"],
        serde_json::json!(["full_refresh"])
    );
    for command in ["discover", "check"] {
        capture
            .connector
            .run_with_config(&[command])
            .assert_warning(&[&[T], words].concat());
    }
    // Imitates a catalog that was made while the table could still be captured.
    capture.streams[0].0["stream"]["json_schema"]["properties"]["_change_type"] = serde_json::json!({});
    capture.assert_refused(&[&[T], words].concat());
}

#[track_caller]
fn assert_rising(output: &Output) {
    let cursors: Vec<_> = output.records().map(|record| record.cursor()).collect();
    assert!(cursors.len() > 1, "{output}");
    assert_eq!(cursors.windows(2).find(|pair| pair[0] >= pair[1]), None);
}
