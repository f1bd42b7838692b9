//! Write an Airbyte source as a config struct and one small trait, [`Source`].
//!
//! This crate owns the command line, the input files, stdout and the state envelope. A connector
//! writes only its records' data and its position. This one counts, as an Airbyte source or a Singer tap, and goes
//! on from where its last run stopped:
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

pub mod assets;
mod catalog;
mod change_log;
mod cli;
mod config;
pub mod cursor;
pub mod dates;
mod error;
pub mod feed;
mod field_type;
pub mod input;
pub mod json;
mod ledger;
mod lookups;
pub mod message;
mod output;
mod patterns;
mod rate_limit;
mod read;
mod secret;
mod settings;
mod singer;
mod source;
mod spelling;
mod state;
mod stream_writer;
mod window;

pub use catalog::{
    Catalog, ConfiguredCatalog, ConfiguredStream, DeniedStream, Stream, StreamId, SyncMode, WriteMode,
};
pub use change_log::{ChangeLog, LogWriter};
pub use cli::run;
pub use error::{Error, Failure, Result};
pub use field_type::FieldType;
pub use lookups::use_built_in_lookups;
pub use output::{Batch, Nulled, Record, RecordSpan};
pub use rate_limit::report_rate_limit;
pub use secret::Secret;
pub use settings::{Settings, StreamSettings};
pub use source::Source;
pub use spelling::nearest;
pub use state::unpack_state;
pub use stream_writer::{Batches, StreamWriter};
pub use window::Window;
