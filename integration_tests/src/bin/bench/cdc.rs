//! What the cases of change data capture share, in SQL that both Postgres and MySQL accept.

use integration_tests::Connector;
use tempfile::TempDir;

use crate::Settings;
use crate::compare::IndexedRead;
use crate::job::Job;
use crate::report::{Target, count};

pub(crate) const MEBIBYTES: Option<f64> = Some(64.0);
pub(crate) const NOTHING_NEW_TARGET: Target = Target {
    ratio: 5.0,
    mebibytes: None,
};
pub(crate) const NOTHING_NEW_QUERY: &str = "SELECT * FROM orders WHERE updated_at > '2037-01-01'";

/// No stream reads `others`. A write to that table advances the log, as on any server that is in use.
pub(crate) const OTHER_TABLES: &str = "
    CREATE TABLE readings (id bigint PRIMARY KEY, sensor integer NOT NULL, reading integer NOT NULL);
    CREATE TABLE others (n integer)";
pub(crate) const OTHER_WRITE: &str = "INSERT INTO others VALUES (1)";

/// Changes for a run to drain.
pub(crate) struct Backlog {
    pub(crate) work: String,
    /// The rows that `orders` must have beforehand.
    pub(crate) orders: u64,
    pub(crate) table: &'static str,
    pub(crate) changes: u64,
    pub(crate) transactions: Vec<String>,
}

impl Backlog {
    /// Transactions of 30 inserts, 60 updates and 10 deletes.
    pub(crate) fn mixed(settings: &Settings) -> Self {
        let transactions = settings.scaled(10_000);
        let orders = transactions * 70;
        let changes = transactions * 100;
        let transaction = |base| {
            format!(
                "BEGIN;
                 INSERT INTO orders
                 SELECT id + {orders}, customer_id, order_uuid, 'new', description, amount, weight, is_gift,
                        order_date, now(), attrs, note
                 FROM orders WHERE id > {base} AND id <= {base} + 30;
                 UPDATE orders SET status = 'changed', updated_at = now() WHERE id > {base} AND id <= {base} + 60;
                 DELETE FROM orders WHERE id > {base} + 60 AND id <= {base} + 70;
                 COMMIT"
            )
        };
        let transactions = (0..orders).step_by(70).map(transaction).collect();
        Self {
            work: format!("{} changes", count(changes)),
            orders,
            table: "orders",
            changes,
            transactions,
        }
    }

    /// One insert of rows of three integers.
    pub(crate) fn one_transaction(settings: &Settings) -> Self {
        const WIDTH: u64 = 1_000;
        let height = settings.scaled(5_000);
        let insert = format!(
            "INSERT INTO readings
             SELECT (a.id - 1) * {WIDTH} + b.id, b.customer_id, a.customer_id
             FROM orders a, orders b WHERE a.id <= {height} AND b.id <= {WIDTH} ORDER BY 1"
        );
        let changes = height * WIDTH;
        let work = format!("one transaction of {} narrow rows", count(changes));
        Self {
            work,
            orders: height.max(WIDTH),
            table: "readings",
            changes,
            transactions: vec![insert],
        }
    }
}

/// Starts to follow a stream with no snapshot, and returns the sync that continues from there. The stream's keys
/// are in files.
pub(crate) fn next_sync(connector: &Connector, stream: &str, files: &TempDir) -> Job {
    let mut method = connector.config()["replication_method"].clone();
    method["snapshot"] = "never".into();
    IndexedRead::new(
        &connector.clone().with("replication_method", method),
        stream,
        files,
    )
    .next()
}
