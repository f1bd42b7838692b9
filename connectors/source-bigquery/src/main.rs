//! An Airbyte source for Google BigQuery.

mod assets;
mod check;
mod clock;
mod config;
mod credentials;
mod encode;
mod field;
mod jobs;
mod listing;
mod query;
mod quote;
mod read;
mod rest;
mod source;
mod storage;
mod table;

fn main() -> std::process::ExitCode {
    tidemark_protocol::run::<source::BigQuery>()
}
