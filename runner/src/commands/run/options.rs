//! The flags of `tidemark run`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::cli::parse_duration;
use crate::recipe::Recipe;

#[derive(Args, Default)]
pub(crate) struct Options {
    /// Read only this stream; may be given more than once
    #[arg(long = "stream", value_name = "NAME")]
    pub(super) streams: Vec<String>,
    /// Send everything again, with the deletions that are due, and replace the state on success
    #[arg(long, conflicts_with_all = ["reset", "start_date", "end_date"])]
    pub(super) full: bool,
    /// Delete the saved state first
    #[arg(long, conflicts_with_all = ["start_date", "end_date"])]
    pub(super) reset: bool,
    /// Read the streams from the start, replace what the sinks hold, and go on from there
    #[arg(long, conflicts_with_all = ["full", "reset", "start_date", "end_date"])]
    pub(super) overwrite: bool,
    /// Read and count, but deliver nothing and save nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Restate from this date on, leaving the saved state alone
    #[arg(long, value_name = "DATE")]
    pub(super) start_date: Option<String>,
    /// Restate up to this date, which is left out
    #[arg(long, value_name = "DATE")]
    pub(super) end_date: Option<String>,
    /// Keep running, and start a run this often, such as every 5s
    #[arg(long, value_name = "SPAN", value_parser = parse_duration,
        conflicts_with_all = ["full", "reset", "overwrite", "dry_run", "start_date", "end_date"])]
    pub(super) every: Option<Duration>,
    /// End a run at a checkpoint after this long, with exit code 75
    #[arg(long, value_name = "SPAN", value_parser = parse_duration)]
    pub(super) timeout: Option<Duration>,
    /// Write Prometheus metrics to this file after each run
    #[arg(long, value_name = "PATH")]
    pub(super) metrics_file: Option<PathBuf>,
    /// Serve Prometheus metrics at this address, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    pub(super) metrics_addr: Option<SocketAddr>,
}

impl Options {
    /// What bars and the closing report call a run.
    pub(super) fn label(&self, recipe: &Recipe) -> String {
        if self.dry_run {
            format!("{} (dry run)", recipe.name)
        } else {
            recipe.name.clone()
        }
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.to_socket_addrs().ok().and_then(|mut found| found.next());
    address.ok_or("write it as HOST:PORT, such as 127.0.0.1:9464, or 0.0.0.0:9464 for every interface")
}
