//! An Airbyte source for MySQL and MariaDB.

mod assets;
mod basis;
mod cdc;
mod check;
mod config;
mod connect;
mod database;
mod denial;
mod encode;
mod failure;
mod query;
mod quote;
mod read;
mod source;
mod table;
mod types;

fn main() -> std::process::ExitCode {
    tidemark_protocol::run::<tidemark_sql::SqlSource<source::MySql>>()
}
