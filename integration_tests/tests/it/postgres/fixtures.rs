//! Tables and helpers that several topics share.

use integration_tests::servers::postgres::{Database, Session};
use integration_tests::{Connector, Output, Stream, wait_until};

/// More rows than the largest chunk holds, so that a read of them has a checkpoint inside.
pub(crate) const MANY: i64 = 60_000;

pub(crate) const THREE_ROWS: &str =
    "CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c');";

/// A collation whose order is not that of the bytes: a, B, c.
pub(crate) const ENGLISH: &str = "CREATE COLLATION english (locale = 'en_US.utf8');";

/// The `FROM` clause for the connector's sessions in the current database.
pub(crate) const CONNECTOR_SESSIONS: &str =
    "pg_stat_activity WHERE datname = current_database() AND usename = 'reader'
     AND backend_type = 'client backend'";

/// SQL for a table `t (id, note)` with ids 1 to [`MANY`]. `key` is its constraint, if any.
pub(crate) fn many_rows(key: &str) -> String {
    format!(
        "CREATE TABLE t (id int {key}, note text);
         INSERT INTO t SELECT n, 'row ' || n FROM generate_series(1, {MANY}) n;
         ANALYZE t;"
    )
}

/// Requires that `ids`, in any order, are 1 to `last`, each once.
#[track_caller]
pub(crate) fn assert_each_once(mut ids: Vec<i64>, last: i64) {
    ids.sort_unstable();
    let wrong = ids.iter().zip(1..).find(|(id, expected)| **id != *expected);
    assert_eq!(
        (ids.len() as i64, wrong),
        (last, None),
        "(count, first (found, expected) that differ)"
    );
}

/// Reads up to the first checkpoint that follows a record, and kills the connector there.
#[track_caller]
pub(crate) fn killed_at_checkpoint(connector: &Connector, streams: &[Stream]) -> Output {
    let mut running = connector.spawn_read(streams, None);
    running.read_to_checkpoint(1);
    let output = running.kill();
    assert!(
        (output.records().count() as i64) < MANY,
        "no checkpoint came before the end"
    );
    output
}

/// Holds up any query of the connector that reaches one row of `t`, so that a test can interrupt
/// while a query is certainly running.
pub(crate) struct Gate(Session);

impl Gate {
    /// SQL that makes the row with this id wait for the gate.
    pub(crate) fn at(id: i64) -> String {
        format!(
            "CREATE FUNCTION gate() RETURNS bool LANGUAGE plpgsql
                 AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN true; END';
             ALTER TABLE t ENABLE ROW LEVEL SECURITY;
             CREATE POLICY gate ON t USING (CASE WHEN id = {id} THEN gate() ELSE true END);"
        )
    }

    /// Closes the gate until the result is dropped.
    pub(crate) fn close(session: Session) -> Self {
        session.execute("SELECT pg_advisory_lock(1)");
        Self(session)
    }

    /// Waits for a query to reach the gate, and returns its backend's pid.
    pub(crate) fn await_query(&self) -> i32 {
        let sql = format!("SELECT pid FROM {CONNECTOR_SESSIONS} AND wait_event = 'advisory'");
        let mut pid = None;
        wait_until("a query reaches the gate", || {
            pid = self.0.column(&sql).pop();
            pid.is_some()
        });
        pid.unwrap()
    }
}

pub(crate) fn await_no_connector_session(db: &Database) {
    let gone = format!("SELECT count(*) = 0 FROM {CONNECTOR_SESSIONS}");
    wait_until("the connector's sessions are gone", || db.holds(&gone));
}
