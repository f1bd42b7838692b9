//! Runs queries, each in a short read-only transaction.
//!
//! No setting or prepared statement outlives a transaction, so the connector works behind a pooler in
//! transaction mode.

use std::str::FromStr;
use std::sync::Arc;

use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use sqlx::postgres::{PgColumn, PgRow};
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
/// Some functions, such as `lo_unlink`, write even in a read-only transaction. So none is committed.
const END: &str = "ROLLBACK";

/// The settings that decide how a value is printed.
pub(crate) const OUTPUT_SETTINGS: [(&str, &str); 5] = [
    ("DateStyle", "ISO, MDY"),
    ("TimeZone", "UTC"),
    ("IntervalStyle", "postgres"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
];

const OLDEST_VERSION: u32 = 13_00_00;

/// Facts about the server that are read once, at the start of a run.
#[derive(Default)]
pub(crate) struct ServerFacts {
    /// The cluster and the database.
    pub(crate) identity: String,
    pub(crate) version: u32,
    pub(crate) is_standby: bool,
    /// Whether text in the database's encoding has the same byte order as in UTF-8.
    pub(crate) sorts_as_utf8: bool,
    pub(crate) platform: Platform,
}

pub(crate) struct Database {
    pub(crate) facts: ServerFacts,
    pub(crate) pool: Arc<Pool<Server>>,
    /// The statements that begin every transaction.
    preamble: String,
}

impl Database {
    pub(crate) async fn open(config: &Config) -> Result<Self> {
        let server = Server::new(config).await?;
        let mut preamble = format!("{BEGIN}{}", server.login.setting_statements());
        // These come last, so that the user's settings cannot override them. JIT-compiling one of the
        // connector's queries would take longer than running it.
        preamble += &format!(" {} SET LOCAL jit = off;", output_statements());
        let pool = Pool::new(server, config.max_db_connections);
        let mut database = Self {
            facts: ServerFacts::default(),
            pool,
            preamble,
        };
        database.load_facts().await?;
        Ok(database)
    }

    async fn load_facts(&mut self) -> Result<()> {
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
        let is_linux = row.flag(3);
        let may_read_cluster_id = row.flag(4);
        if version >= 14_00_00 && is_linux {
            // The server then notices a killed connector even while a query has nothing to send.
            self.preamble
                .push_str(" SET LOCAL client_connection_check_interval = '1s';");
        }
        let mut identity = row.text(2).to_owned();
        if may_read_cluster_id {
            let cluster = self
                .query_one("SELECT system_identifier FROM pg_control_system()")
                .await?;
            identity = format!("{}/{identity}", cluster.text(0));
        }
        let platform = Platform::load(self).await?;
        self.facts = ServerFacts {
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

    /// Runs statements in their own transaction, in one round trip, and returns all their rows.
    pub(crate) async fn query(&self, sql: &str) -> Result<Vec<Row>> {
        self.try_query(sql).await?.map_err(classify)
    }

    /// Like [`query`](Self::query), but returns the driver's error unclassified, as the inner error.
    pub(crate) async fn try_query(&self, sql: &str) -> Result<sqlx::Result<Vec<Row>>> {
        let mut transaction = self.begin().await?;
        let outcome = transaction.try_query(&format!("{sql}; {END}")).await?;
        match &outcome {
            Ok(_) => transaction.release(),
            // The caller continues after this error, so keep the connection: a role with a connection limit
            // may be refused a new one until the server has closed the old one.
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

    /// Cancels any queries still running for dropped connections, and logs out.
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

fn output_statements() -> String {
    OUTPUT_SETTINGS
        .map(|(name, value)| format!("SET LOCAL {name} = '{value}';"))
        .concat()
}

/// A read-only transaction. Dropping it closes its connection.
pub(crate) struct Transaction {
    connection: PgConnection,
    /// Statements to send with the next query, which saves a round trip.
    unsent: String,
    lease: Lease<Server>,
}

impl Transaction {
    /// Queues a statement that returns no rows, to be sent with the next query.
    pub(crate) fn queue(&mut self, statement: &str) {
        self.unsent.push_str(statement);
        self.unsent.push(';');
    }

    /// Hides the shards from the catalogs, and makes the workers print values as this connection does.
    ///
    /// Citus propagates a setting by running the whole message that contained it on the workers. So the
    /// workers' settings are sent in their own message, which also turns propagation off again.
    async fn configure_citus(&mut self) -> Result<()> {
        self.queue("SET LOCAL citus.show_shards_for_app_name_prefixes = ''");
        self.query("SET LOCAL citus.propagate_set_commands = 'local'")
            .await?;
        self.query(&format!(
            "{} SET LOCAL citus.propagate_set_commands = 'none'",
            output_statements()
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

    /// Runs exactly one statement. This uses the extended protocol, in which the server refuses more than
    /// one.
    pub(crate) async fn execute_one(&mut self, statement: String) -> Result<()> {
        self.query("").await?;
        let statement = format!("{} {statement}", self.lease.marker);
        let execution = sqlx::query(AssertSqlSafe(statement))
            .persistent(false)
            .execute(&mut self.connection);
        self.lease.wait(execution).await?.map_err(classify)?;
        Ok(())
    }

    /// Starts to copy out a query's rows, in binary.
    pub(crate) async fn copy(&mut self, select: &str) -> Result<Copy<'_>> {
        if !self.unsent.is_empty() {
            self.query("").await?;
        }
        let sql = format!("{} COPY ({select}) TO STDOUT (FORMAT binary)", self.lease.marker);
        let messages = self
            .lease
            .wait(self.connection.copy_out_raw(&sql))
            .await?
            .map_err(classify)?;
        Ok(Copy {
            messages,
            lease: &mut self.lease,
        })
    }

    /// Ends the transaction. An error is ignored, because the rows that were read are valid either way.
    pub(crate) async fn finish(mut self) {
        if self.query(END).await.is_ok() {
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

/// A row of values as the server prints them.
pub(crate) struct Row(PgRow);

impl Row {
    pub(crate) fn get(&self, index: usize) -> Option<&str> {
        self.0.try_get_unchecked(index).ok().flatten()
    }

    /// A value that is not expected to be NULL. NULL reads as empty text.
    pub(crate) fn text(&self, index: usize) -> &str {
        self.get(index).unwrap_or_default()
    }

    pub(crate) fn texts(&self) -> TextRow {
        (0..self.0.len())
            .map(|index| self.get(index).map(str::to_owned))
            .collect()
    }

    /// The server's description of the row's columns.
    pub(crate) fn columns(&self) -> &[PgColumn] {
        self.0.columns()
    }

    pub(crate) fn flag(&self, index: usize) -> bool {
        self.get(index) == Some("t")
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, index: usize) -> Result<T> {
        serde_json::from_str(self.text(index)).map_err(Error::unexpected)
    }

    pub(crate) fn parse<T: FromStr>(&self, index: usize) -> Result<T> {
        let text = self.text(index);
        text.parse()
            .map_err(|_| Error::system(format!("The server gave `{text}` where a number was expected")))
    }
}
