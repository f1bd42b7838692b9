//! The keys that SQL sources add to an entry under `streams`.

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_protocol::{Result, Settings, StreamId};
use tidemark_table::StreamOptions;

/// One stream's SQL settings.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SqlStreamOptions {
    #[serde(flatten)]
    pub(crate) common: StreamOptions,
    /// The columns that identify a row, in place of the primary key. With them, a view can be compared.
    #[serde(default)]
    #[schemars(title = "Primary key", extend("examples" = ["id"]))]
    pub(crate) primary_key: Vec<String>,
}

impl SqlStreamOptions {
    /// The options in force for a stream.
    pub(crate) fn of(stream: &StreamId, settings: &Settings) -> Result<Self> {
        settings.stream(stream).options()
    }
}
