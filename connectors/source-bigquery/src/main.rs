//! An Airbyte source for Google BigQuery.

mod assets;
mod check;
mod clock;
mod config;
mod credentials;
mod encode;
mod jobs;
mod listing;
mod proxy;
mod quote;
mod read;
mod rest;
mod retry_info;
mod source;
mod storage;
mod table;

fn main() -> std::process::ExitCode {
    tidemark_protocol::run::<source::BigQuery>()
}
