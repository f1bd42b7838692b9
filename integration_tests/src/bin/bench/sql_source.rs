//! What the cases that run on both Postgres and MySQL need from a database.

use integration_tests::{Connector, Stream};
use tempfile::TempDir;

use crate::job::{Job, Sent, file_argument};

pub(crate) trait SqlSource {
    const NAME: &str;
    const SMALL_TABLE_ROWS: u64 = 50;

    /// A new database on the shared server.
    fn empty() -> Self;

    fn execute(&self, sql: &str);

    /// A table of the integers `n` from 1 to `count`, for a FROM clause.
    fn series(count: u64) -> String;

    /// The name of a table's stream.
    fn stream(&self, table: &str) -> String;

    fn port(&self) -> u16;

    /// A connector that does not use TLS, like the baselines.
    fn plain_connector(&self) -> Connector;

    fn files(&self) -> &TempDir;

    /// Creates the tables `t1`, `t2` and so on, and returns the names of their streams.
    fn create_small_tables(&self, tables: u64) -> Vec<String> {
        let create = |number| {
            self.execute(&format!(
                "CREATE TABLE t{number} (id bigint PRIMARY KEY, name varchar(100) NOT NULL, amount decimal(12,2),
                                         updated_at timestamp NOT NULL);
                 CREATE INDEX t{number}_updated_at ON t{number} (updated_at);
                 INSERT INTO t{number}
                 SELECT n, concat('name ', n), n, timestamp '2024-01-01 00:00:00' FROM {}",
                Self::series(Self::SMALL_TABLE_ROWS)
            ));
            self.stream(&format!("t{number}"))
        };
        (1..=tables).map(create).collect()
    }

    fn read_with(&self, connector: &Connector, streams: &[Stream]) -> Job {
        Job::new(connector.command(&[]).get_program()).args([
            "read",
            &file_argument(self.files(), "config", connector.config()),
            &file_argument(self.files(), "catalog", &Stream::catalog(streams)),
        ])
    }

    /// The read that goes on from what a first read sent.
    fn continued(&self, first: &Job, sent: &Sent) -> Job {
        first
            .clone()
            .args([file_argument(self.files(), "state", &sent.state())])
    }
}
