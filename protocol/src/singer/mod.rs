//! Singer mode: the same reads, with Singer's catalog, messages and state.

mod catalog;
mod foreign;
mod names;
mod record;
mod schema;
mod selection;
mod state;
mod versions;

use std::path::PathBuf;

pub(crate) use catalog::Catalog;
pub(crate) use foreign::{foreign_time, is_foreign};
pub(crate) use record::{RecordFormat, RecordFormats};
pub(crate) use selection::Selection;
pub(crate) use state::Bookmarks;
pub(crate) use versions::Activations;

/// A tap's flags.
#[derive(clap::Args)]
#[command(next_help_heading = "As a Singer tap, with no command")]
pub(crate) struct Flags {
    /// The config, as JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) config: PathBuf,
    /// Print a Singer catalog
    #[arg(long)]
    pub(crate) discover: bool,
    /// The streams to read, as `--discover` prints them. Without it, all are read
    #[arg(long, value_name = "FILE", alias = "properties")]
    pub(crate) catalog: Option<PathBuf>,
    /// The value of the last STATE message
    #[arg(long, value_name = "FILE")]
    pub(crate) state: Option<PathBuf>,
}
