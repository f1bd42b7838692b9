//! Runs queries on pooled connections. Each statement is a read-only transaction of its own.
//!
//! The short queries of streams that are read side by side are sent as one request, since some proxies cannot
//! take a request before the last one is answered.

use std::sync::Arc;
use std::time::Instant;

use mysql_common::packets::Column;
use tidemark_protocol::{Error, Malformed, Result, StreamId};
use tidemark_sql::batcher::{Batcher, Request};
use tidemark_sql::cdc::Provider;
use tidemark_sql::pool::Pool;

pub(crate) use crate::connect::Row;
use crate::connect::{Reply, Server, ServerError, Stop};
use crate::table::Table;
use crate::{cdc, quote};

/// A request stays far below any usual `max_allowed_packet`, unless a single query is larger.
const MAX_REQUEST_BYTES: usize = 512 << 10;

/// `discover` describes every query, so a locked table must not stop it for long.
const LOCK_WAIT: &str = "SET @tidemark_lock_wait = @@lock_wait_timeout, SESSION lock_wait_timeout = 2";
const USUAL_LOCK_WAIT: &str = "SET SESSION lock_wait_timeout = @tidemark_lock_wait";

/// Statements whose whole reply is kept in memory.
#[derive(Clone, PartialEq)]
struct ShortQuery {
    sql: String,
    max_bytes: usize,
}

pub(crate) struct Database {
    pub(crate) pool: Arc<Pool<Server>>,
    pub(crate) is_mariadb: bool,
    pub(crate) provider: Provider,
    /// The numbers of the server's version.
    pub(crate) release: Vec<u32>,
    /// The zone that the server's `NOW()` is in for other connections.
    pub(crate) zone: String,
    short_queries: Batcher<ShortQuery, Reply>,
    /// These let one query serve many streams.
    pub(crate) tables: Batcher<StreamId, Option<Table>>,
    pub(crate) transactions: Batcher<(), Option<Vec<Row>>>,
}

impl Database {
    pub(crate) async fn open(server: Server, limit: Option<u16>) -> Result<Self> {
        let pool = Pool::new(server, limit);
        let mut database = Self {
            short_queries: Batcher::new(pool.size()),
            tables: Batcher::default(),
            transactions: Batcher::default(),
            pool,
            is_mariadb: false,
            provider: Provider::SelfHosted,
            release: Vec::new(),
            zone: String::new(),
        };
        let row = database
            .query_one("SELECT VERSION(), @@global.time_zone, @@global.basedir")
            .await?;
        let version = row.text(0);
        database.is_mariadb = version.contains("MariaDB");
        database.zone = row.text(1).into_owned();
        database.provider = cdc::detect_provider(&version, &row.text(2));
        database.release = version
            .split(['.', '-'])
            .map_while(|part| part.parse().ok())
            .collect();
        let oldest: &[u32] = if database.is_mariadb { &[10, 6] } else { &[8] };
        // TiDB and Vitess speak the protocol, but lack the lists of transactions and the catalogs that reads
        // rely on.
        if database.release.as_slice() < oldest
            || ["TiDB", "Vitess"].iter().any(|other| version.contains(other))
        {
            return Err(Error::config(format!(
                "The server is version {version}. Use MySQL 8.0 or later, or MariaDB 10.6 or later."
            )));
        }
        Ok(database)
    }

    /// The condition on `information_schema.STATISTICS` for an index that queries may use.
    pub(crate) fn is_visible_index(&self) -> &'static str {
        if self.is_mariadb {
            "`IGNORED` = 'NO'"
        } else {
            "IS_VISIBLE = 'YES'"
        }
    }

    /// The user's account, as GRANT takes it.
    pub(crate) async fn user(&self) -> Result<String> {
        let row = self.query_one("SELECT CURRENT_USER()").await?;
        let account = row.text(0);
        let (name, host) = account.rsplit_once('@').unwrap_or_default();
        Ok(format!("{}@{}", quote::text(name), quote::text(host)))
    }

    /// The server's clock, in microseconds since 1970.
    pub(crate) async fn now_micros(&self) -> Result<i64> {
        let row = self
            .query_one("SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))")
            .await?;
        row.text(0)
            .parse()
            .map_err(|error| Error::system("The server's time is not a number").with_cause(error))
    }

    /// Gives the rows of one or more statements.
    pub(crate) async fn query(&self, sql: &str) -> Result<Vec<Row>> {
        Ok(self.try_query(sql).await??)
    }

    /// The inner error is the server's refusal of the query.
    pub(crate) async fn try_query(&self, sql: &str) -> Result<Result<Vec<Row>, ServerError>> {
        Ok(self.exchange(sql, usize::MAX).await?.into_rows())
    }

    /// Runs statements in one round trip, and keeps at most `max_bytes` of their rows.
    pub(crate) async fn exchange(&self, sql: &str, max_bytes: usize) -> Result<Reply> {
        let query = ShortQuery {
            sql: sql.to_owned(),
            max_bytes,
        };
        Box::pin(self.short_queries.ask(query, |batch| self.run_batch(batch))).await
    }

    /// The requests that this leaves unanswered are asked again.
    async fn run_batch(&self, mut batch: Vec<Request<ShortQuery, Reply>>) {
        let (mut connection, mut lease) = match self.pool.acquire().await {
            Ok(leased) => leased,
            Err(error) => return Request::fail_all(batch, &error),
        };
        // No stored value equals the marker, which holds this run's random id.
        let marker = lease.marker.clone();
        let mut sql = String::new();
        let mut sent = 0;
        for request in &batch {
            if sent > 0 {
                if sql.len() + request.question.sql.len() > MAX_REQUEST_BYTES {
                    break;
                }
                sql += &format!("\n;{marker} SELECT '{marker}';");
            }
            sql += &format!("{marker} {}", request.question.sql);
            sent += 1;
        }
        batch.truncate(sent);
        let began = Instant::now();
        if let Err(error) = lease.wait(connection.send_query(&sql)).await.flatten() {
            return Request::fail_all(batch, &error);
        }
        for request in batch {
            let reply = connection.reply(Some(&marker), request.question.max_bytes);
            let (reply, stop) = match lease.wait(reply).await.flatten() {
                Ok(read) => read,
                Err(error) => return request.answer(Err(error)),
            };
            self.pool.note_round_trip(began.elapsed());
            let is_session_over = reply.refusal.as_ref().is_some_and(ServerError::ends_session);
            request.answer(Ok(reply));
            match stop {
                Stop::AtSeparator => {}
                Stop::AtEnd if !is_session_over => return lease.give_back(connection),
                Stop::AtEnd | Stop::InResult => return,
            }
        }
    }

    pub(crate) async fn query_one(&self, sql: &str) -> Result<Row> {
        self.query(sql)
            .await?
            .pop()
            .ok_or_else(|| Error::system("A query that always returns a row returned none"))
    }

    /// Has the server parse text that must be exactly one statement, without running it.
    pub(crate) async fn prepare(&self, statement: &str) -> Result<()> {
        let (mut connection, mut lease) = self.pool.acquire().await?;
        let prepared = lease.wait(connection.prepare(statement)).await???;
        connection.deallocate(prepared).await?;
        lease.give_back(connection);
        Ok(())
    }

    /// Has the server parse some statements, and describe the result of the last.
    pub(crate) async fn describe_last(&self, statements: &[String]) -> Result<Vec<Column>> {
        let (mut connection, mut lease) = self.pool.acquire().await?;
        let describe = async {
            connection.query(LOCK_WAIT).await??;
            let mut described = Err(Malformed.into());
            for statement in statements {
                match connection.prepare(statement).await? {
                    Ok(prepared) => {
                        described = Ok(prepared.columns.clone());
                        connection.deallocate(prepared).await?;
                    }
                    Err(refusal) => {
                        described = Err(refusal.into());
                        break;
                    }
                }
            }
            connection.query(USUAL_LOCK_WAIT).await??;
            Ok::<_, Error>(described)
        };
        let described = lease.wait(describe).await??;
        lease.give_back(connection);
        described
    }

    /// Ends the queries that dropped connections left behind, and logs out.
    pub(crate) async fn close(&self) {
        let cancel = async {
            let marker = quote::text(&self.pool.marker);
            let sql = format!(
                "SELECT ID FROM information_schema.PROCESSLIST WHERE LOCATE({marker}, INFO) = 1 \
                 AND ID <> CONNECTION_ID()"
            );
            for row in self.query(&sql).await? {
                // The query may have ended by itself since it was listed.
                let _ = self
                    .try_query(&format!("KILL {}", quote::number(&row.text(0))))
                    .await?;
            }
            Ok(())
        };
        self.pool.cancel_abandoned(cancel).await;
        for connection in self.pool.take_idle() {
            connection.close().await;
        }
    }
}
