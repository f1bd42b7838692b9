//! An Airbyte source for PostgreSQL.

mod assets;
mod basis;
mod cdc;
mod check;
mod config;
mod connect;
mod database;
mod discover;
mod encode;
mod failure;
mod platform;
mod query;
mod read;
mod source;
mod storage;
mod table;
mod types;

use tidemark_postgres::quote;

fn main() -> std::process::ExitCode {
    tidemark_protocol::run::<tidemark_sql::SqlSource<source::Postgres>>()
}
