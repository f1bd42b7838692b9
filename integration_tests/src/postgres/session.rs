use std::cell::RefCell;
use std::fmt::Debug;
use std::str::FromStr;

use sqlx::postgres::{PgConnectOptions, PgConnection, PgRow, PgSslMode};
use sqlx::{AssertSqlSafe, Connection, Row};
use tokio::runtime::{Builder, Runtime};

use super::{PASSWORD, SUPERUSER};

/// One superuser connection, so a transaction stays open between calls. Values come back as text.
pub struct Session {
    connection: RefCell<PgConnection>,
    runtime: Runtime,
}

impl Session {
    pub(super) fn connect(port: u16, database: &str) -> Self {
        Self::try_connect(port, database).expect("connect to Postgres")
    }

    pub(super) fn try_connect(port: u16, database: &str) -> Result<Self, sqlx::Error> {
        let options = PgConnectOptions::new_without_pgpass()
            .host("127.0.0.1")
            .port(port)
            .username(SUPERUSER)
            .password(PASSWORD)
            .database(database)
            .ssl_mode(PgSslMode::Disable)
            .application_name("test");
        let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime");
        let connection = runtime.block_on(PgConnection::connect_with(&options))?;
        Ok(Self { connection: connection.into(), runtime })
    }

    /// Runs one statement, or several as one transaction.
    pub fn try_rows(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>, sqlx::Error> {
        let mut connection = self.connection.borrow_mut();
        let rows = self.runtime.block_on(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut *connection))?;
        let texts = |row: &PgRow| (0..row.len()).map(|index| row.try_get_unchecked(index)).collect();
        rows.iter().map(texts).collect()
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\n{sql}"),
        }
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.rows(sql);
    }

    /// The first column, which must hold no NULL.
    #[track_caller]
    pub fn column<T: FromStr<Err: Debug>>(&self, sql: &str) -> Vec<T> {
        self.rows(sql).iter().map(|row| row[0].as_deref().expect(sql).parse().expect(sql)).collect()
    }

    #[track_caller]
    pub fn value<T: FromStr<Err: Debug>>(&self, sql: &str) -> T {
        self.column(sql).pop().expect(sql)
    }

    /// The answer of a query for one boolean.
    #[track_caller]
    pub fn holds(&self, sql: &str) -> bool {
        self.value::<String>(sql) == "t"
    }
}
