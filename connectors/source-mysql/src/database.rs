//! Runs queries on pooled connections. Each query is a read-only transaction of its own.

use std::borrow::Cow;
use std::sync::Arc;

use futures_util::TryStreamExt;
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Connection as _, Executor, Row as _, SqlSafeStr};
use tidemark_protocol::{Error, Result};
use tidemark_sql::cdc::Provider;
use tidemark_sql::pool::{Lease, Pool};

use crate::connect::{Server, Session};
use crate::failure::{self, classify};
use crate::{cdc, quote};

pub(crate) struct Database {
    pub(crate) pool: Arc<Pool<Server>>,
    pub(crate) is_mariadb: bool,
    pub(crate) provider: Provider,
    /// The numbers of the server's version.
    pub(crate) release: Vec<u32>,
    /// The zone that the server's `NOW()` is in for other connections.
    pub(crate) zone: String,
}

impl Database {
    pub(crate) async fn open(server: Server, limit: Option<u16>) -> Result<Self> {
        let mut database = Self {
            pool: Pool::new(server, limit),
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

    pub(crate) async fn connection(&self) -> Result<Connection> {
        let (session, lease) = self.pool.acquire().await?;
        Ok(Connection { session, lease })
    }

    /// Gives the rows of one or more statements.
    pub(crate) async fn query(&self, sql: &str) -> Result<Vec<Row>> {
        self.try_query(sql).await?.map_err(classify)
    }

    /// The inner error is the server's refusal of the query.
    pub(crate) async fn try_query(&self, sql: &str) -> Result<sqlx::Result<Vec<Row>>> {
        let mut connection = self.connection().await?;
        match connection.try_query(sql).await? {
            Err(error) if failure::number(&error).is_none() => Err(classify(error)),
            outcome => {
                connection.release();
                Ok(outcome)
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
    pub(crate) async fn prepare(&self, statement: String) -> Result<()> {
        let mut connection = self.connection().await?;
        let prepared = connection
            .session
            .driver
            .prepare(AssertSqlSafe(statement).into_sql_str());
        connection.lease.wait(prepared).await?.map_err(classify)?;
        connection.release();
        Ok(())
    }

    /// Has the server parse some statements, and describe the result of the last. The connection that does this
    /// takes the place of one in the pool.
    pub(crate) async fn describe_last(
        &self,
        statements: &[String],
    ) -> Result<Vec<mysql_common::packets::Column>> {
        let Connection { session, lease } = self.connection().await?;
        let _ = session.driver.close().await;
        let described = self.pool.server.describe_last(statements).await;
        lease.end();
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
        for session in self.pool.take_idle() {
            let _ = session.driver.close().await;
        }
    }
}

/// A connection in use. Dropping it closes it.
pub(crate) struct Connection {
    session: Session,
    lease: Lease<Server>,
}

impl Connection {
    pub(crate) async fn try_query(&mut self, sql: &str) -> Result<sqlx::Result<Vec<Row>>> {
        let rows = sqlx::raw_sql(AssertSqlSafe(format!("{} {sql}", self.lease.marker)))
            .fetch_all(&mut self.session.driver);
        Ok(self
            .lease
            .wait(rows)
            .await?
            .map(|rows| rows.into_iter().map(Row).collect()))
    }

    /// Starts `SELECT {query}`. Its fields are numbered from 1.
    ///
    /// sqlx mistakes a row whose first field has 16 MB or more for the end of the result, so a NULL goes
    /// first.
    pub(crate) fn select(&mut self, query: &str) -> RowStream<'_> {
        let rows = sqlx::raw_sql(AssertSqlSafe(format!(
            "{} SELECT NULL, {query}",
            self.lease.marker
        )))
        .fetch(&mut self.session.driver);
        RowStream {
            rows,
            lease: &mut self.lease,
        }
    }

    pub(crate) fn release(self) {
        self.lease.give_back(self.session);
    }
}

pub(crate) struct RowStream<'a> {
    rows: futures_util::stream::BoxStream<'a, sqlx::Result<MySqlRow>>,
    lease: &'a mut Lease<Server>,
}

impl RowStream<'_> {
    #[inline]
    pub(crate) async fn next(&mut self) -> Result<Option<Row>> {
        Ok(self
            .lease
            .wait(self.rows.try_next())
            .await?
            .map_err(classify)?
            .map(Row))
    }
}

/// A row of values as the server prints them.
pub(crate) struct Row(MySqlRow);

impl Row {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(crate) fn bytes(&self, index: usize) -> Option<&[u8]> {
        self.0.try_get_unchecked(index).ok().flatten()
    }

    pub(crate) fn get(&self, index: usize) -> Option<Cow<'_, str>> {
        self.bytes(index).map(String::from_utf8_lossy)
    }

    /// A field as text, with NULL as the empty string.
    pub(crate) fn text(&self, index: usize) -> Cow<'_, str> {
        self.get(index).unwrap_or_default()
    }

    pub(crate) fn number(&self, index: usize) -> Option<u64> {
        self.get(index)?.parse().ok()
    }

    pub(crate) fn flag(&self, index: usize) -> bool {
        self.bytes(index) == Some(b"1")
    }
}
