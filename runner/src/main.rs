//! The platform's side of the Airbyte protocol: runs a source, delivers its records and keeps its state.
//!
//! A command in `commands` loads a `recipe`, starts its `source`, has a `transfer` carry the records to the
//! `sinks`, and saves the `state`. Sinks that hold tables, and `verify`, see records as the rows of a `table`.

mod cli;
mod commands;
mod common;
mod metrics;
mod recipe;
mod sinks;
mod source;
mod state;
mod table;
mod transfer;

use std::process::ExitCode;

use clap::Parser;
use tidemark_protocol::Failure;

use crate::common::{errors, interrupt, logger};

fn main() -> ExitCode {
    tidemark_protocol::use_built_in_lookups();
    let cli = cli::Cli::parse();
    logger::install(cli.log_format);
    // The S3 and Redis clients use the default provider. An error means that one is already set.
    #[expect(
        deprecated,
        reason = "ring has no post-quantum algorithms, but is the only provider linked in"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let ending = cli.command.execute();
    log::logger().flush();
    ExitCode::from(
        match (errors::most_severe(&ending.failures), interrupt::signal()) {
            (None, _) if ending.found_problem => 3,
            (None, _) => 0,
            (_, Some(signal)) => 128 + signal,
            (Some(Failure::Config), _) => 2,
            (Some(Failure::Transient), _) => errors::TRY_AGAIN,
            _ => 1,
        },
    )
}
