//! A blocking SQL session, for any database that sqlx supports.

use std::cell::RefCell;
use std::fmt::Debug;
use std::str::FromStr;

use sqlx::{AssertSqlSafe, ColumnIndex, ConnectOptions, Connection, Database, Decode, Executor, Row};
use tokio::runtime::{Builder, Runtime};

/// A superuser's session on one connection, so a transaction stays open between calls. Values are text.
pub struct Session<D: Database> {
    connection: RefCell<D::Connection>,
    runtime: Runtime,
}

impl<D: Database> Session<D>
where
    for<'c> &'c mut D::Connection: Executor<'c, Database = D>,
    for<'r> String: Decode<'r, D>,
    usize: ColumnIndex<D::Row>,
{
    pub(crate) fn open(options: &<D::Connection as Connection>::Options) -> Result<Self, sqlx::Error> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("a runtime");
        let connection = runtime.block_on(options.connect())?;
        Ok(Self {
            connection: connection.into(),
            runtime,
        })
    }

    /// Runs one or more statements. Postgres runs them in one transaction, and MySQL does not.
    pub fn try_rows(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>, sqlx::Error> {
        let mut connection = self.connection.borrow_mut();
        let rows = self
            .runtime
            .block_on(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut *connection))?;
        let texts = |row: &D::Row| (0..row.len()).map(|index| row.try_get_unchecked(index)).collect();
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
        self.rows(sql)
            .iter()
            .map(|row| row[0].as_deref().expect(sql).parse().expect(sql))
            .collect()
    }

    #[track_caller]
    pub fn value<T: FromStr<Err: Debug>>(&self, sql: &str) -> T {
        self.column(sql).pop().expect(sql)
    }

    /// The answer of a query for one boolean.
    #[track_caller]
    pub fn holds(&self, sql: &str) -> bool {
        matches!(&*self.value::<String>(sql), "t" | "1")
    }
}
