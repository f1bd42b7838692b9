//! Runs queries, each in a short read-only transaction.
//!
//! No setting or prepared statement outlives a transaction, so the connector works behind a pooler in
//! transaction mode. The short queries of streams that are read side by side share a round trip, but not a
//! transaction, so one that fails leaves the others alone.

mod transaction;

use std::sync::Arc;
use std::time::Instant;

use tidemark_protocol::{Error, Result, StreamId};
use tidemark_sql::batcher::{Batcher, Request};
use tidemark_sql::pool::Pool;

pub(crate) use self::transaction::Transaction;
use crate::basis::{Subject, TableDefinition};
use crate::config::Config;
pub(crate) use crate::connect::Row;
use crate::connect::{Connection, Reply, Server};
use crate::platform::Platform;
use crate::quote;
use crate::table::Table;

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
    /// The requests that begin every transaction.
    preamble: Vec<String>,
    short_queries: Batcher<ShortQuery, Reply>,
    /// These let one catalog query serve many streams.
    pub(crate) tables: Batcher<StreamId, Option<Table>>,
    pub(crate) definitions: Batcher<Subject, Option<TableDefinition>>,
}

/// The statements of one transaction, whose whole reply is kept in memory.
#[derive(Clone, PartialEq)]
struct ShortQuery {
    requests: Vec<String>,
    max_copied_bytes: usize,
}

impl Database {
    pub(crate) async fn open(config: &Config) -> Result<Self> {
        let server = Server::new(config)?;
        let mut preamble = format!("{BEGIN}{}", server.login.setting_statements());
        // These come last, so that the user's settings cannot override them. JIT-compiling one of the
        // connector's queries would take longer than running it.
        preamble += &format!(" {} SET LOCAL jit = off;", output_statements());
        let pool = Pool::new(server, config.max_db_connections);
        let mut database = Self {
            facts: ServerFacts::default(),
            preamble: vec![preamble],
            short_queries: Batcher::new(pool.size()),
            tables: Batcher::default(),
            definitions: Batcher::default(),
            pool,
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
            self.preamble[0].push_str(" SET LOCAL client_connection_check_interval = '1s';");
        }
        let mut identity = row.text(2).to_owned();
        let cluster = async {
            if !may_read_cluster_id {
                return Ok(Vec::new());
            }
            self.query("SELECT system_identifier FROM pg_control_system()")
                .await
        };
        let (cluster, platform) = tokio::try_join!(cluster, Platform::load(self))?;
        if let Some(cluster) = cluster.first() {
            identity = format!("{}/{identity}", cluster.text(0));
        }
        if platform.has_citus {
            self.preamble.extend(citus_preamble());
        }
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

    /// Waits for a connection. The transaction begins with its first query.
    pub(crate) async fn begin(&self) -> Result<Transaction> {
        let (mut connection, lease) = self.pool.acquire().await?;
        self.queue_preamble(&mut connection, &lease.marker);
        Ok(Transaction::new(connection, lease))
    }

    fn queue_preamble(&self, connection: &mut Connection, marker: &str) {
        for sql in &self.preamble {
            connection.queue(marker, sql);
        }
    }

    /// Runs statements in their own transaction, in one round trip, and returns all their rows.
    pub(crate) async fn query(&self, sql: &str) -> Result<Vec<Row>> {
        let reply = self.exchange(vec![sql.to_owned()], usize::MAX).await?;
        reply.into_rows()
    }

    /// Runs requests in their own transaction, in one round trip.
    pub(crate) async fn exchange(&self, requests: Vec<String>, max_copied_bytes: usize) -> Result<Reply> {
        let query = ShortQuery {
            requests,
            max_copied_bytes,
        };
        Box::pin(self.short_queries.ask(query, |batch| self.run_batch(batch))).await
    }

    async fn run_batch(&self, batch: Vec<Request<ShortQuery, Reply>>) {
        let (mut connection, mut lease) = match self.pool.acquire().await {
            Ok(leased) => leased,
            Err(error) => return Request::fail_all(batch, &error),
        };
        let mut ends = Vec::new();
        for request in &batch {
            self.queue_preamble(&mut connection, &lease.marker);
            for sql in &request.question.requests {
                connection.queue(&lease.marker, sql);
            }
            ends.push(connection.queue(&lease.marker, END));
        }
        let began = Instant::now();
        for (request, end) in batch.into_iter().zip(ends) {
            let reply = connection.reply_through(end, request.question.max_copied_bytes);
            request.answer(lease.wait(reply).await.flatten());
            if !connection.is_answered(end) {
                // The rest of the batch is asked again, on another connection.
                return;
            }
            self.pool.note_round_trip(began.elapsed());
        }
        lease.give_back(connection);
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
            connection.close().await;
        }
    }
}

fn output_statements() -> String {
    OUTPUT_SETTINGS
        .map(|(name, value)| format!("SET LOCAL {name} = '{value}';"))
        .concat()
}

/// Hides the shards from the catalogs, and makes the workers print values as this connection does.
///
/// Citus propagates a setting by running the whole request that contained it on the workers. So the workers'
/// settings have a request of their own, which also turns propagation off again.
fn citus_preamble() -> [String; 2] {
    [
        "SET LOCAL citus.show_shards_for_app_name_prefixes = ''; SET LOCAL citus.propagate_set_commands = 'local'"
            .to_owned(),
        format!("{} SET LOCAL citus.propagate_set_commands = 'none'", output_statements()),
    ]
}

/// The statement that sends a query's rows in binary.
pub(crate) fn copy_statement(select: &str) -> String {
    format!("COPY ({select}) TO STDOUT (FORMAT binary)")
}
