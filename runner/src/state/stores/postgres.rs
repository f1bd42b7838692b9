//! Keeps each key in a row of one Postgres table.
//!
//! Every step is one statement in the simple protocol. So PgBouncer has no prepared statement to lose,
//! and a paused run holds no row lock that its successor would wait for.

use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, Row};
use tidemark_protocol::{Error, Result};
use url::Url;

use super::escapes::{decode, encode};
use super::remote::{self, Backend, CONNECT_TIMEOUT, Pool, TIMEOUT, block_on};
use super::{Version, unique_token};

const OPTIONS: &[&str] = &[
    "table",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

const UNDEFINED_TABLE: &str = "42P01";
/// The codes with which `CREATE TABLE IF NOT EXISTS` fails when another session creates the table first.
const CREATED_MEANWHILE: &[&str] = &["23505", "42P07", "42710"];

pub(super) struct PostgresBackend {
    options: PgConnectOptions,
    connections: Pool<PgConnection>,
    name: String,
}

impl PostgresBackend {
    pub(super) fn new(url: Url) -> Result<Self> {
        remote::allow_options(&url, OPTIONS)?;
        let options = PgConnectOptions::from_url(&url).map_err(classify)?;
        let application = options.get_application_name().unwrap_or("tidemark").to_owned();
        // PgBouncer refuses `extra_float_digits`.
        let options = options
            .application_name(&application)
            .extra_float_digits(None)
            .disable_statement_logging();
        let name = remote::option(&url, "table").unwrap_or_else(|| "tidemark_state".to_owned());
        let parts: Vec<_> = name
            .splitn(2, '.')
            .map(|part| format!("\"{}\"", part.replace('"', "\"\"")))
            .collect();
        Ok(Self {
            options,
            connections: Pool::new(),
            name: parts.join("."),
        })
    }

    /// Returns `None` if the statement fails with one of the `expected` codes.
    fn try_run(&self, sql: &str, expected: &[&str]) -> Result<Option<Vec<PgRow>>> {
        let connect = || block_on(CONNECT_TIMEOUT, self.options.connect())?.map_err(classify);
        self.connections.with(connect, |connection| {
            match block_on(TIMEOUT, sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(connection))? {
                Err(error) if expected.contains(&code(&error).as_str()) => Ok(None),
                outcome => outcome.map(Some).map_err(classify),
            }
        })
    }

    /// Takes a missing table as empty. Only a write creates it, so that reading state needs no CREATE
    /// privilege.
    fn run(&self, sql: &str) -> Result<Vec<PgRow>> {
        self.try_run(sql, &[UNDEFINED_TABLE])
            .map(Option::unwrap_or_default)
    }

    fn write(&self, sql: &str) -> Result<Vec<PgRow>> {
        if let Some(rows) = self.try_run(sql, &[UNDEFINED_TABLE])? {
            return Ok(rows);
        }
        let columns = "key text PRIMARY KEY, value text NOT NULL, version text NOT NULL";
        self.try_run(
            &format!("CREATE TABLE IF NOT EXISTS {} ({columns})", self.name),
            CREATED_MEANWHILE,
        )?;
        self.try_run(sql, &[]).map(Option::unwrap_or_default)
    }
}

/// Dollar quotes need no escapes, whatever the server's settings. The tag is random, so the text cannot hold
/// it.
fn literal(text: &str) -> String {
    let tag = unique_token();
    format!("$t{tag}${text}$t{tag}$")
}

fn key_literal(key: &str) -> String {
    literal(&encode(key))
}

fn column(row: &PgRow, index: usize) -> Result<String> {
    row.try_get(index).map_err(classify)
}

fn code(error: &sqlx::Error) -> String {
    error
        .as_database_error()
        .and_then(|error| error.code())
        .unwrap_or_default()
        .into_owned()
}

fn classify(error: sqlx::Error) -> Error {
    let cause = error
        .as_database_error()
        .map_or_else(|| error.to_string(), |error| error.message().to_owned());
    // sqlx has no error type for SASLprep or for a bad certificate, so its text is matched.
    if cause.contains("saslprep") {
        // The text quotes a character of the password.
        return Error::config(
            "its user or password has a character that the SCRAM login does not allow, such as an emoji. Use a role \
             whose name and password have none.",
        );
    }
    let remedy = match (&error, code(&error).as_str()) {
        (sqlx::Error::Io(_) | sqlx::Error::Protocol(_), _) if !cause.contains("certificate") => {
            return remote::connection_error(&cause);
        }
        (sqlx::Error::Io(_) | sqlx::Error::Tls(_), _) => "Check `sslmode` and `sslrootcert` in its URL.",
        (sqlx::Error::Configuration(_), _) => "Correct its URL.",
        (_, "28000" | "28P01" | "3D000") => "Check the user, password and database in its URL.",
        // PgBouncer has one code for all that it refuses.
        (_, "08P01")
            if ["authentication", "no such", "SSL"]
                .iter()
                .any(|words| cause.contains(words)) =>
        {
            "Check the user, password, database and `sslmode` in its URL."
        }
        (_, "42501" | "3F000") => {
            "Grant its user CREATE on the schema, or SELECT, INSERT, UPDATE and DELETE on the table, or set `table` in its URL."
        }
        (_, "25006") => "Point its URL at the primary.",
        (_, code)
            if ["08", "40", "53", "55", "57", "58"]
                .iter()
                .any(|class| code.starts_with(class)) =>
        {
            return Error::transient(format!("{cause}. Run again when the server has recovered."));
        }
        _ => "Use a UTF8 database, and set `table` in its URL to a name that nothing else uses.",
    };
    Error::config(format!("{cause}. {remedy}"))
}

impl Backend for PostgresBackend {
    fn get(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>> {
        let rows = self.run(&format!(
            "SELECT value, version FROM {} WHERE key = {}",
            self.name,
            key_literal(key)
        ))?;
        rows.first()
            .map(|row| Ok((column(row, 0)?.into_bytes(), Version(column(row, 1)?))))
            .transpose()
    }

    fn put(&self, key: &str, text: &str, expected: Option<&Version>, token: &str) -> Result<Option<Version>> {
        let (table, key, text, new) = (&self.name, key_literal(key), literal(text), literal(token));
        let sql = match expected {
            None => format!(
                "INSERT INTO {table} AS saved (key, value, version) VALUES ({key}, {text}, {new})
                 ON CONFLICT (key) DO UPDATE SET version = {new} WHERE saved.version = {new} RETURNING 1"
            ),
            Some(Version(old)) => format!(
                "UPDATE {table} SET value = {text}, version = {new}
                 WHERE key = {key} AND version IN ({}, {new}) RETURNING 1",
                literal(old)
            ),
        };
        Ok(self.write(&sql)?.first().map(|_| Version(token.to_owned())))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.run(&format!(
            "DELETE FROM {} WHERE key = {}",
            self.name,
            key_literal(key)
        ))
        .map(drop)
    }

    fn keys(&self) -> Result<Vec<String>> {
        let rows = self.run(&format!("SELECT key FROM {}", self.name))?;
        rows.iter().map(|row| Ok(decode(&column(row, 0)?))).collect()
    }
}
