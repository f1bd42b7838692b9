//! Write an Airbyte source as a config struct and one small trait, [`Source`].
//!
//! This crate owns the command line, the input files, stdout and the state envelope. A connector
//! writes only its records' data and its position. The source below counts, as an Airbyte source or a Singer
//! tap, and resumes where its last run stopped:
//!
//! ```no_run
//! use serde_json::json;
//! use tidemark_protocol::{Error, FieldType, Result, Settings, Source, Stream, StreamId, StreamWriter, SyncMode};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Counter {
//!     /// The number to stop before.
//!     end: u64,
//! }
//!
//! impl Source for Counter {
//!     const NAME: &'static str = "counter";
//!     type Config = Self;
//!     /// The next number.
//!     type State = u64;
//!
//!     async fn connect(config: Self, _: &Settings) -> Result<Self> {
//!         Ok(config)
//!     }
//!
//!     fn identity(&self) -> &str {
//!         "numbers"
//!     }
//!
//!     async fn check(&self) -> Vec<Error> {
//!         Vec::new()
//!     }
//!
//!     async fn discover(&self) -> Result<Vec<Stream>> {
//!         let id = StreamId { name: "numbers".into(), namespace: None };
//!         let mut stream = Stream::new(id, [("n".into(), FieldType::Integer.schema(false))]);
//!         stream.supported_sync_modes.push(SyncMode::Incremental);
//!         stream.source_defined_cursor = true;
//!         Ok(vec![stream])
//!     }
//!
//!     async fn read(&self, stream: &mut StreamWriter<u64>) -> Result<()> {
//!         for n in stream.state()?.unwrap_or(0)..self.end {
//!             stream.send_json(vec![json!({"n": n})]).await?;
//!             stream.checkpoint(&(n + 1))?;
//!         }
//!         Ok(())
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     tidemark_protocol::run::<Counter>()
//! }
//! ```
//!
//! # Where things are
//!
//! | Path | Holds |
//! |---|---|
//! | `source.rs` | The [`Source`] trait. Start here |
//! | `commands/` | The command line, and the loop over streams in `read` |
//! | `config/` | Config files, the settings that all sources share, dates, and `spec` |
//! | `wire/` | Airbyte's messages, catalogs and field types |
//! | `output/` | Batches of records, the writers that a connector is given, and the thread that owns stdout |
//! | `state/` | State files, the envelope around a position, and Airbyte's size limit |
//! | `sync.rs` | Locking a mutex after a panic |
//! | `rules/` | What to send and when: [`cursor`] for tables, [`feed`] for APIs, [`assets`] for metadata |
//! | `values/` | Decoding bytes, and writing [`json`] values |
//! | `singer/` | Singer's catalog, messages and state, on top of the same reads |
//! | `testing.rs` | Runs a source in memory |

mod commands;
mod config;
mod error;
mod output;
mod plural;
mod rules;
mod singer;
mod source;
mod state;
mod sync;
pub mod testing;
mod values;
mod wire;

pub use commands::cli::run;
pub use commands::lookups::use_built_in_lookups;
pub use config::patterns::NamePattern;
pub use config::secret::Secret;
pub use config::settings::{Settings, StreamEntry, StreamSettings};
pub use config::typos::{closest_match, did_you_mean, fold_word};
pub use config::window::Window;
pub use config::{StreamKeys, config_schema, dates, input, parse_config, shared_settings};
pub use error::{Error, Failure, Result};
pub use output::change_log::{ChangeLog, LogWriter};
pub use output::rate_limit::report_rate_limit;
pub use output::similar_lines::SimilarLines;
pub use output::stream_writer::{Batches, StreamWriter};
pub use output::{Batch, Record, RecordSpan, Turn};
pub use plural::counted;
pub use rules::backoff::Backoff;
pub use rules::checkpoint_timer::CheckpointTimer;
pub use rules::locked_streams::LockedStreams;
pub use rules::{assets, cursor, feed};
pub use source::{Readiness, Source};
pub use state::{state_documents, unpack_state};
pub use sync::lock;
pub use values::bytes::{ByteReader, Malformed, parse_text, utf8};
pub use values::json;
pub use values::nulled::Nulled;
pub use wire::catalog::{
    Catalog, ConfiguredCatalog, ConfiguredStream, DeniedStream, Stream, StreamId, SyncMode, WriteMode,
};
pub use wire::change_fields::{self, ChangeType};
pub use wire::column_type::{ColumnSize, ColumnType, Concealment};
pub use wire::compare::CompareEstimate;
pub use wire::field_type::FieldType;
pub use wire::message;
