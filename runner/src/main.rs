//! The platform's side of the Airbyte protocol: runs a source, delivers its records and keeps its state.

mod checkpoint;
mod cli;
mod commands;
mod compass;
mod console;
mod envelope;
mod errors;
mod files;
mod history;
mod interrupt;
mod program;
mod progress;
mod recipe;
mod restatement;
mod selection;
mod sinks;
mod source;
mod states;
mod stores;
mod transfer;

use std::process::ExitCode;

use clap::Parser;
use tidemark_protocol::Failure;

fn main() -> ExitCode {
    tidemark_protocol::use_built_in_lookups();
    let command = cli::Command::parse();
    console::install();
    // The HTTP and Redis clients use the default provider. An error means that it is already set.
    #[expect(
        deprecated,
        reason = "ring has no post-quantum algorithms, but is the only provider linked in"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    ExitCode::from(match (errors::gravest(&command.execute()), interrupt::signal()) {
        (None, _) => 0,
        (_, Some(signal)) => 128 + signal,
        (Some(Failure::Config), _) => 2,
        (Some(Failure::Transient), _) => 75,
        _ => 1,
    })
}
