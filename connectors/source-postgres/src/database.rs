//! Queries, each in a short read-only transaction.
//!
//! Nothing outlives a transaction, neither a setting nor a prepared statement, so a pooler in
//! transaction mode may stand between us and the server.

use std::str::FromStr;
use std::sync::Arc;

use futures_util::TryStreamExt;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row as _};
use tidemark_protocol::{Error, Result};
use tidemark_sql::backend::TextRow;
use tidemark_sql::pool::{Lease, Pool};

use crate::config::Config;
use crate::connect::Server;
use crate::failure::{self, classify};
use crate::platform::Platform;
use crate::quote;

/// Each statement must see what was committed before it, whatever the role's default isolation is.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY;";

/// The settings that decide how a value is printed.
pub(crate) const SPELLING: [(&str, &str); 5] = [
    ("DateStyle", "ISO, MDY"),
    ("TimeZone", "UTC"),
    ("IntervalStyle", "postgres"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
];

const OLDEST_VERSION: u32 = 13_00_00;

/// What does not change during a run.
#[derive(Default)]
pub(crate) struct Facts {
    /// The cluster and the database.
    pub(crate) identity: String,
    pub(crate) version: u32,
    pub(crate) is_standby: bool,
    /// Whether the bytes of its text sort as they would in UTF-8.
    pub(crate) sorts_as_utf8: bool,
    pub(crate) platform: Platform,
}

pub(crate) struct Database {
    pub(crate) facts: Facts,
    pub(crate) pool: Arc<Pool<Server>>,
    preamble: String,
}

impl Database {
    pub(crate) async fn open(config: &Config) -> Result<Self> {
        let server = Server::new(config).await?;
        let requested = server.settings().iter().map(|(name, value)| {
            format!(
                "SELECT WHERE set_config({}, {}, true) IS NULL;",
                quote::text(name),
                quote::text(value)
            )
        });
        let pinned = spelling_statements();
        // Compiling one of these queries would take longer than running it.
        let preamble = format!(
            "{BEGIN} {} {pinned} SET LOCAL jit = off;",
            requested.collect::<String>()
        );
        let pool = Pool::new(server, config.max_db_connections);
        let mut database = Self {
            facts: Facts::default(),
            pool,
            preamble,
        };
        database.learn_facts().await?;
        Ok(database)
    }

    async fn learn_facts(&mut self) -> Result<()> {
        let row = self
            .query_one(
                "SELECT current_setting('server_version_num'), pg_is_in_recovery(), current_database(), \
                 version() LIKE '%linux%', has_function_privilege('pg_control_system()', 'EXECUTE'), \
                 current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII', 'LATIN1')",
            )
            .await?;
        let version = row.parse(0)?;
        if version < OLDEST_VERSION {
            let major = version / 1_00_00;
            return Err(Error::config(format!(
                "The server runs PostgreSQL {major}. Upgrade it to 13 or later."
            )));
        }
        if version >= 14_00_00 && row.flag(3) {
            // The server then notices a killed connector even while a query has nothing to send.
            self.preamble
                .push_str(" SET LOCAL client_connection_check_interval = '1s';");
        }
        let mut identity = row.text(2).to_owned();
        if row.flag(4) {
            let cluster = self
                .query_one("SELECT system_identifier FROM pg_control_system()")
                .await?;
            identity = format!("{}/{identity}", cluster.text(0));
        }
        let platform = Platform::load(self).await?;
        self.facts = Facts {
            identity,
            version,
            is_standby: row.flag(1),
            sorts_as_utf8: row.flag(5),
            platform,
        };
        if !self.facts.is_standby {
            self.pool.server.stay_on_primary();
        }
        Ok(())
    }

    /// Waits for a connection. The transaction begins with its first statement.
    pub(crate) async fn begin(&self) -> Result<Transaction> {
        let (connection, lease) = self.pool.acquire().await?;
        let mut transaction = Transaction {
            connection,
            unsent: self.preamble.clone(),
            lease,
        };
        if self.facts.platform.has_citus {
            transaction.configure_citus().await?;
        }
        Ok(transaction)
    }

    /// Runs statements in a transaction of their own, in one round trip, and gives all their rows.
    pub(crate) async fn query(&self, sql: &str) -> Result<Vec<Row>> {
        self.try_query(sql).await?.map_err(classify)
    }

    /// The same, with the driver's own error inside.
    pub(crate) async fn try_query(&self, sql: &str) -> Result<sqlx::Result<Vec<Row>>> {
        let mut transaction = self.begin().await?;
        let outcome = transaction.try_query(&format!("{sql}; COMMIT")).await?;
        match &outcome {
            Ok(_) => transaction.release(),
            // The caller goes on, and a role with a connection limit may be refused a new connection for a moment.
            Err(error) if failure::is_bad_character(error) => transaction.finish().await,
            Err(_) => {}
        }
        Ok(outcome)
    }

    pub(crate) async fn query_one(&self, sql: &str) -> Result<Row> {
        self.query(sql)
            .await?
            .pop()
            .ok_or_else(|| Error::system("A query that always returns a row returned none"))
    }

    /// Cancels the queries that dropped connections left behind, and logs out.
    pub(crate) async fn close(&self) {
        let cancel = format!(
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity \
             WHERE starts_with(query, {}) AND state = 'active' AND pid <> pg_backend_pid()",
            quote::text(&self.pool.marker)
        );
        self.pool.cancel_abandoned(self.query(&cancel)).await;
        for connection in self.pool.take_idle() {
            let _ = connection.close().await;
        }
    }
}

fn spelling_statements() -> String {
    SPELLING
        .map(|(name, value)| format!("SET LOCAL {name} = '{value}';"))
        .concat()
}

/// A read-only transaction. Dropping it closes its connection.
pub(crate) struct Transaction {
    connection: PgConnection,
    /// Statements that travel with the next query, to save a round trip.
    unsent: String,
    lease: Lease<Server>,
}

impl Transaction {
    /// Adds a statement that returns no rows.
    pub(crate) fn queue(&mut self, statement: &str) {
        self.unsent.push_str(statement);
        self.unsent.push(';');
    }

    /// Hides the shards from the catalogs, and has the workers print values as this connection does.
    ///
    /// Citus passes a setting on by having the workers run the whole message that held it. So the settings for the
    /// workers travel in a message of their own, and no later ones are passed on.
    async fn configure_citus(&mut self) -> Result<()> {
        self.queue("SET LOCAL citus.show_shards_for_app_name_prefixes = ''");
        self.query("SET LOCAL citus.propagate_set_commands = 'local'")
            .await?;
        self.query(&format!(
            "{} SET LOCAL citus.propagate_set_commands = 'none'",
            spelling_statements()
        ))
        .await?;
        Ok(())
    }

    pub(crate) async fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.try_query(sql).await?.map_err(classify)
    }

    async fn try_query(&mut self, sql: &str) -> Result<sqlx::Result<Vec<Row>>> {
        let sql = format!("{} {} {sql}", self.lease.marker, std::mem::take(&mut self.unsent));
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut self.connection);
        Ok(self
            .lease
            .wait(rows)
            .await?
            .map(|rows| rows.into_iter().map(Row).collect()))
    }

    /// Runs text that must be exactly one statement: the server refuses more in this protocol.
    pub(crate) async fn execute_one(&mut self, statement: String) -> Result<()> {
        self.query("").await?;
        let statement = format!("{} {statement}", self.lease.marker);
        let execution = sqlx::query(AssertSqlSafe(statement))
            .persistent(false)
            .execute(&mut self.connection);
        answer(&mut self.lease, execution).await.map(drop)
    }

    /// Starts to copy out a query's rows, in binary.
    pub(crate) async fn copy(&mut self, select: &str) -> Result<Copy<'_>> {
        if !self.unsent.is_empty() {
            self.query("").await?;
        }
        let sql = format!("{} COPY ({select}) TO STDOUT (FORMAT binary)", self.lease.marker);
        let messages = answer(&mut self.lease, self.connection.copy_out_raw(&sql)).await?;
        Ok(Copy {
            messages,
            lease: &mut self.lease,
        })
    }

    /// Ends the transaction. What it read stands even if the server has since closed the connection.
    pub(crate) async fn finish(mut self) {
        if self.query("COMMIT").await.is_ok() {
            self.release();
        }
    }

    fn release(self) {
        self.lease.give_back(self.connection);
    }
}

/// The messages of a COPY. The server sends one per row.
pub(crate) struct Copy<'a> {
    messages: futures_util::stream::BoxStream<'a, sqlx::Result<bytes::Bytes>>,
    lease: &'a mut Lease<Server>,
}

impl Copy<'_> {
    #[inline]
    pub(crate) async fn next(&mut self) -> Result<Option<bytes::Bytes>> {
        self.lease.wait(self.messages.try_next()).await?.map_err(classify)
    }
}

async fn answer<T>(lease: &mut Lease<Server>, request: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    lease.wait(request).await?.map_err(classify)
}

/// A row of values in the server's own spelling.
pub(crate) struct Row(PgRow);

impl Row {
    pub(crate) fn get(&self, index: usize) -> Option<&str> {
        self.0.try_get_unchecked(index).ok().flatten()
    }

    /// A value that is never NULL.
    pub(crate) fn text(&self, index: usize) -> &str {
        self.get(index).unwrap_or_default()
    }

    pub(crate) fn texts(&self) -> TextRow {
        (0..self.0.len())
            .map(|index| self.get(index).map(str::to_owned))
            .collect()
    }

    pub(crate) fn flag(&self, index: usize) -> bool {
        self.get(index) == Some("t")
    }

    pub(crate) fn parse<T: FromStr>(&self, index: usize) -> Result<T> {
        let text = self.text(index);
        text.parse()
            .map_err(|_| Error::system(format!("The server gave `{text}` where a number was expected")))
    }
}
