//! The keys that database sources add to an entry under `streams`.

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_protocol::{Result, Settings, StreamId};

use crate::private::ColumnLists;

/// One stream's SQL settings. The protocol crate reads the entry's name and dates.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StreamOptions {
    /// A SELECT whose result is the stream. It runs read-only.
    #[schemars(title = "Query", extend("multiline" = true))]
    pub(crate) query: Option<String>,
    /// The columns that identify a row, in place of the primary key. A view or a query has no other key.
    #[serde(default)]
    #[schemars(title = "Primary key", extend("examples" = ["id"]))]
    pub primary_key: Vec<String>,
    #[serde(flatten)]
    _column_lists: ColumnLists,
    /// A SQL condition that rows must meet. It runs read-only. Changing it starts the stream again.
    #[schemars(title = "Filter", extend("multiline" = true, "examples" = ["status <> 'draft'"]))]
    pub filter: Option<String>,
    /// The date column that the start and end dates apply to, in place of the cursor.
    #[schemars(title = "Window column")]
    pub window_column: Option<String>,
    /// The column that stands in where the cursor is NULL.
    #[schemars(title = "Cursor fallback", extend("examples" = ["created_at"]))]
    pub cursor_fallback: Option<String>,
    /// The zone of a cursor that is stored without one. The default is the server's.
    #[schemars(title = "Cursor time zone", extend("examples" = ["America/Denver"]))]
    pub cursor_timezone: Option<String>,
}

impl StreamOptions {
    /// The options in force for a stream.
    pub fn of(stream: &StreamId, settings: &Settings) -> Result<Self> {
        let options: Self = settings.stream(stream).options()?;
        require_no_nul("filter", options.filter.as_deref().unwrap_or_default())?;
        Ok(options)
    }

    /// A query on `table` that is one valid statement only if the filter is one whole expression.
    ///
    /// The filter is not put in parentheses, since `a) OR (b` would then pass. The line break ends any
    /// comment in the filter.
    pub fn filter_trial(&self, table: &str) -> Option<String> {
        let filter = self.filter.as_ref()?;
        Some(format!(
            "SELECT 1 FROM {table} WHERE CASE WHEN {filter}\n THEN true END"
        ))
    }

    /// The filter as one operand of a longer condition. The line break ends a comment in the filter.
    pub fn condition(&self) -> Option<String> {
        self.filter.as_ref().map(|filter| format!("({filter}\n)"))
    }
}

/// A server takes a NUL for the end of a statement, so it would parse only a part of the user's SQL.
pub(crate) fn require_no_nul(key: &str, sql: &str) -> Result<()> {
    if sql.contains('\0') {
        return Err(tidemark_protocol::Error::config(format!(
            "A `{key}` under `streams` holds a NUL character. Remove that character."
        )));
    }
    Ok(())
}
