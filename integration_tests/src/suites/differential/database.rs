//! The servers, and a read of the table that shares no code with the connectors.

use serde_json::{Value, json};

use super::copy::{Row, Table};
use super::mode::{Method, Mode};
use crate::servers::mysql::{self, Flavour};
use crate::{Connector, servers::postgres};

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    Postgres,
    MySql,
    MariaDb,
}

impl Product {
    pub const ALL: [Self; 3] = [Self::Postgres, Self::MySql, Self::MariaDb];

    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::MySql => "mysql",
            Self::MariaDb => "mariadb",
        }
    }
}

/// A server for one script at a time: another test's open transaction would make a sync repeat rows.
pub enum Server {
    Postgres(postgres::Server),
    MySql(mysql::Server),
}

impl Server {
    /// Turns on the log that change data capture needs. Row metadata and GTIDs keep their defaults.
    pub fn start(product: Product) -> Self {
        let flavour = match product {
            Product::Postgres => return Self::Postgres(postgres::Server::builder().start()),
            Product::MySql => Flavour::MySql,
            Product::MariaDb => Flavour::MariaDb,
        };
        let builder = mysql::Server::builder(flavour)
            .setting("log_bin", "binlog")
            .setting("server_id", "1")
            .setting("binlog_format", "ROW")
            .setting("sync_binlog", "0");
        Self::MySql(builder.start())
    }

    pub(super) fn product(&self) -> Product {
        match self {
            Self::Postgres(_) => Product::Postgres,
            Self::MySql(server) if server.flavour() == Flavour::MySql => Product::MySql,
            Self::MySql(_) => Product::MariaDb,
        }
    }

    /// An empty database that is ready to be read in a mode.
    pub(super) fn database(&self, mode: Mode) -> Database {
        match self {
            Self::Postgres(server) => {
                let database = server.database();
                if mode.method == Method::Cdc {
                    database.publish("FOR ALL TABLES");
                }
                Database::Postgres(database)
            }
            Self::MySql(server) => {
                let metadata = if mode.has_full_metadata { "FULL" } else { "DEFAULT" };
                Database::MySql(server.database_with(&format!("SET GLOBAL binlog_row_metadata = {metadata}")))
            }
        }
    }
}

/// The database of one script, whose table is `t`.
pub(super) enum Database {
    Postgres(postgres::Database),
    MySql(mysql::Database),
}

const NUMERIC_TYPES: [&str; 7] = [
    "int",
    "integer",
    "bigint",
    "decimal",
    "numeric",
    "double",
    "double precision",
];

impl Database {
    pub(super) fn try_rows(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>, sqlx::Error> {
        match self {
            Self::Postgres(database) => database.try_rows(sql),
            Self::MySql(database) => database.try_rows(sql),
        }
    }

    /// The name that a recipe gives the source.
    pub(super) fn source_name(&self) -> &'static str {
        match self {
            Self::Postgres(_) => "postgres",
            Self::MySql(_) => "mysql",
        }
    }

    pub(super) fn connector(&self, method: Method) -> Connector {
        match (self, method) {
            (Self::Postgres(database), Method::Cdc) => database.cdc_connector(),
            (Self::Postgres(database), Method::Xmin) => database
                .connector()
                .with("replication_method", json!({"method": "Xmin"})),
            (Self::Postgres(database), _) => database.connector(),
            (Self::MySql(database), Method::Cdc) => database.cdc_connector(),
            (Self::MySql(database), _) => database.connector(),
        }
    }

    pub(super) fn stream(&self) -> String {
        format!("{}.t", self.schema())
    }

    fn schema(&self) -> &str {
        match self {
            Self::Postgres(_) => "public",
            Self::MySql(database) => database.name(),
        }
    }

    /// Reads the table, with each value in the JSON type that the docs give its column.
    pub(super) fn table(&self) -> Table {
        let is_t = format!("table_schema = '{}' AND table_name = 't'", self.schema());
        let columns = self.texts(&format!(
            "SELECT column_name, data_type FROM information_schema.columns WHERE {is_t}"
        ));
        let key = self.texts(&format!(
            "SELECT column_name FROM information_schema.key_column_usage WHERE {is_t} ORDER BY ordinal_position"
        ));
        let select_list: Vec<_> = columns.iter().map(|column| self.expression(&column[0])).collect();
        let rows = self
            .try_rows(&format!("SELECT {} FROM t", select_list.join(", ")))
            .expect("read the table");
        let field = |(column, text): (&Vec<String>, Option<String>)| {
            let value = match text {
                Some(text) if NUMERIC_TYPES.contains(&column[1].as_str()) => text.parse().expect("a number"),
                text => Value::from(text),
            };
            (column[0].clone(), value)
        };
        Table {
            rows: rows
                .into_iter()
                .map(|row| columns.iter().zip(row).map(field).collect::<Row>())
                .collect(),
            key: key.concat(),
        }
    }

    fn expression<'a>(&self, column: &'a str) -> &'a str {
        match (self, column) {
            (Self::Postgres(_), "at") => r#"to_char(at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"#,
            (Self::MySql(_), "at") => "date_format(at, '%Y-%m-%dT%H:%i:%s.%f')",
            _ => column,
        }
    }

    fn texts(&self, sql: &str) -> Vec<Vec<String>> {
        let rows = self.try_rows(sql).expect(sql);
        rows.into_iter()
            .map(|row| row.into_iter().flatten().collect())
            .collect()
    }
}
