//! Tables and servers that several topics share, and an incremental stream that keeps its state.

use std::slice::from_ref;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use integration_tests::servers::mysql::{Database, Flavour, Server};
use integration_tests::{Connector, Output, Stream};
use serde_json::{Value, json};

/// An empty table whose rows are stamped with the start of the statement that inserts them.
pub(super) const STAMPED: &str = "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY,
    at timestamp(6) NULL DEFAULT now(6), note text, KEY (at));";

/// A table `t` with a row for each of these values of `at`, and ids from 1.
pub(super) fn dated(flavour: Flavour, kind: &str, values: &[&str]) -> Database {
    let rows: Vec<_> = values
        .iter()
        .map(|at| format!("('{at}')").replace("'NULL'", "NULL"))
        .collect();
    let table = STAMPED.replace("timestamp(6) NULL DEFAULT now(6)", &format!("{kind} NULL"));
    let insert = format!("INSERT INTO t (at) VALUES {}", rows.join(", "));
    Database::new(
        flavour,
        &format!("SET sql_mode = '', time_zone = '+00:00'; {table} {insert}"),
    )
}

/// Rows 1 to 3, on the first days of March 2024.
pub(super) fn three_days(flavour: Flavour) -> Database {
    dated(flavour, "timestamp", &["2024-03-01", "2024-03-02", "2024-03-03"])
}

/// The name of the stream of table `t`.
pub(super) fn stream_t(db: &Database) -> String {
    format!("{}.t", db.name())
}

/// A database on a server that no other test uses while the guard lives.
pub(super) fn alone(flavour: Flavour, setup: &str) -> (MutexGuard<'static, Server>, Database) {
    static SERVERS: [OnceLock<Mutex<Server>>; 2] = [OnceLock::new(), OnceLock::new()];
    let server = SERVERS[flavour as usize].get_or_init(|| Mutex::new(Server::builder(flavour).start()));
    let server = server.lock().unwrap_or_else(PoisonError::into_inner);
    let db = server.database();
    db.execute(setup);
    (server, db)
}

/// The syncs of table `t`.
#[derive(Clone)]
pub(super) struct Syncs {
    pub(super) connector: Connector,
    stream: Stream,
    pub(super) state: Option<Value>,
}

impl Syncs {
    pub(super) fn by(db: &Database, cursor: &str) -> Self {
        let stream = db.connector().discover().incremental(&stream_t(db), cursor);
        Self {
            connector: db.connector(),
            stream,
            state: None,
        }
    }

    /// A copy, with the same state, whose entry under `streams` has these keys.
    pub(super) fn with_options(&self, mut entry: Value) -> Self {
        entry["name"] = json!("t");
        Self {
            connector: self.connector.clone().with("streams", json!([entry])),
            ..self.clone()
        }
    }

    /// A run that may fail. Its state is not kept.
    #[track_caller]
    pub(super) fn attempt(&self) -> Output {
        self.connector.read(from_ref(&self.stream), self.state.as_ref())
    }

    /// Requires that the next run sends exactly these ids.
    #[track_caller]
    pub(super) fn sends(&mut self, ids: impl IntoIterator<Item = i64>) -> Output {
        let output = self.attempt().success();
        assert_eq!(output.integers("id"), Vec::from_iter(ids), "{output}");
        self.state = Some(output.state());
        output
    }

    /// Like [`sends`](Self::sends), and the run after it must send nothing.
    #[track_caller]
    pub(super) fn sends_once(&mut self, ids: impl IntoIterator<Item = i64>) -> Output {
        let output = self.sends(ids);
        self.sends([]);
        output
    }
}
