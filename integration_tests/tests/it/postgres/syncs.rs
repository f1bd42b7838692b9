//! Runs one incremental stream again and again, keeping its state as the platform does.

use integration_tests::servers::postgres::{Database, Server};
use integration_tests::{Connector, Output, Stream};
use serde_json::{Value, json};

/// An empty table whose rows are stamped with the start of the transaction that inserts them.
pub(super) const STAMPED: &str = "CREATE TABLE t (id serial PRIMARY KEY, at timestamptz DEFAULT now(), note text); CREATE INDEX ON t (at);";

/// [`STAMPED`], with one row for each of these times and ids from 1.
pub(super) fn stamped_at(times: &[&str]) -> String {
    format!(
        "{STAMPED} INSERT INTO t (at) SELECT unnest('{{{}}}'::timestamptz[]);",
        times.join(",")
    )
}

/// Rows 1 to 3, on the first days of March 2024.
pub(super) fn three_days() -> Database {
    Database::new(&stamped_at(&["2024-03-01", "2024-03-02", "2024-03-03"]))
}

/// A database on a server of its own, where no other test has a transaction open.
pub(super) fn isolated(setup: &str) -> Database {
    let db = Server::builder().start().database();
    db.execute(setup);
    db
}

/// The syncs of `public.t`.
#[derive(Clone)]
pub(super) struct Syncs {
    pub(super) connector: Connector,
    pub(super) stream: Stream,
    pub(super) state: Option<Value>,
}

impl Syncs {
    pub(super) fn by(db: &Database, cursor: &str) -> Self {
        let connector = db.connector();
        Self {
            stream: connector.discover().incremental("public.t", cursor),
            connector,
            state: None,
        }
    }

    pub(super) fn by_xmin(db: &Database) -> Self {
        let connector = db
            .connector()
            .with("replication_method", json!({"method": "Xmin"}));
        let stream = connector
            .discover()
            .incremental("public.t", "")
            .with("cursor_field", json!([]));
        Self {
            connector,
            stream,
            state: None,
        }
    }

    pub(super) fn with(self, key: &str, value: impl Into<Value>) -> Self {
        Self {
            connector: self.connector.with(key, value),
            ..self
        }
    }

    /// Gives the stream an entry under `streams` with this one key.
    pub(super) fn with_option(self, key: &str, value: impl Into<Value>) -> Self {
        self.with("streams", json!([{"name": "t", key: value.into()}]))
    }

    /// Reads from another server of the same cluster.
    pub(super) fn on(self, server: &Server) -> Self {
        self.with("port", server.port().host)
    }

    /// A run that may fail. Its state is not kept.
    #[track_caller]
    pub(super) fn attempt(&self) -> Output {
        self.connector
            .read(std::slice::from_ref(&self.stream), self.state.as_ref())
    }

    #[track_caller]
    pub(super) fn run(&mut self) -> Output {
        let output = self.attempt().success();
        self.state = Some(output.state());
        output
    }

    /// Requires that the next run sends exactly these ids.
    #[track_caller]
    pub(super) fn expect(&mut self, ids: &[i64]) -> Output {
        let output = self.run();
        assert_eq!(output.integers("id"), ids, "{output}");
        output
    }

    /// Like [`expect`](Self::expect), and the run after it must send nothing.
    #[track_caller]
    pub(super) fn expect_once(&mut self, ids: &[i64]) -> Output {
        let output = self.expect(ids);
        self.expect(&[]);
        output
    }

    /// Kills a run at the first checkpoint after this many records, and returns the ids before it.
    #[track_caller]
    pub(super) fn kill_after(&mut self, records: usize) -> Vec<i64> {
        let mut running = self
            .connector
            .spawn_read(std::slice::from_ref(&self.stream), self.state.as_ref());
        running.read_to_checkpoint(records);
        let output = running.kill();
        self.state = Some(output.state());
        output.integers("id")
    }
}
