//! Reads a table in full or by a cursor, scanning as little of it as can be.

mod by_cursor;
mod condition;
mod full_refresh;
mod layout;
mod mark;
mod past;
mod scan;
mod snapshot;
mod unchanged;

use serde::{Deserialize, Serialize};
use serde_json::Value;
pub(crate) use snapshot::fallback_warning;
use tidemark_protocol::{Batches, Error, Result, StreamSettings, StreamWriter, SyncMode};
use tidemark_table::StreamOptions;
use tidemark_table::cursor::Inherited;
pub(crate) use unchanged::required_bound;

use crate::rest::Found;
use crate::source::BigQuery;
use crate::storage::{self, Fault};
use crate::table::Table;

/// How far a stream has been read.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    Scan(Box<full_refresh::Unfinished>),
    Cursor(Box<by_cursor::BigQueryCursorState>),
    /// What Airbyte's connector had read.
    Inherited(Inherited),
}

impl From<by_cursor::BigQueryCursorState> for State {
    fn from(state: by_cursor::BigQueryCursorState) -> Self {
        Self::Cursor(Box::new(state))
    }
}

impl State {
    pub(crate) fn shrink(&mut self, max_hashes: usize) {
        if let Self::Cursor(position) = self {
            position.shrink(max_hashes);
        }
    }

    pub(crate) fn summary(&self) -> String {
        match self {
            Self::Scan(_) => "in the middle of a full refresh".to_owned(),
            Self::Cursor(position) => position.summary(),
            Self::Inherited(_) => "as Airbyte left it".to_owned(),
        }
    }

    /// Version 0.4 has `cursor_field`. Version 1.0 has `cursors`, and a key or a session while its first read goes on.
    pub(crate) fn from_airbyte(saved: &Value) -> Option<Self> {
        let is_airbytes = saved["cursor_field"].is_array()
            || saved["cursors"].is_object()
            || saved["primary_key"].is_object()
            || saved["bigquery_read_session"].is_object();
        let is_finished = ["primary_key", "bigquery_read_session"]
            .iter()
            .all(|key| saved[key].as_object().is_none_or(|progress| progress.is_empty()));
        let cursor = Inherited::cursor_in(saved).filter(|_| is_finished);
        is_airbytes.then(|| Self::Inherited(cursor.unwrap_or(Inherited::Nothing {})))
    }
}

/// A table, and what one stream wants of it.
struct Reading<'a> {
    source: &'a BigQuery,
    table: Table,
    common: tidemark_table::Table,
    /// The places of the columns to send.
    selected: Vec<usize>,
    settings: &'a StreamSettings,
    options: StreamOptions,
    batches: Batches,
    means: Means,
}

/// What an attempt may make use of.
#[derive(Clone, Copy)]
struct Means {
    saved_read: bool,
    sessions: bool,
}

pub(crate) async fn stream(source: &BigQuery, stream: &mut StreamWriter<State>) -> Result<()> {
    if let Some(storage) = &source.storage {
        storage.require_reachable()?;
    }
    let saved_read = match stream.state()? {
        Some(State::Scan(_)) => true,
        Some(State::Cursor(position)) => position.is_unfinished(),
        _ => false,
    };
    let mut means = Means {
        saved_read,
        sessions: true,
    };
    loop {
        let cause = match attempt(source, stream, means).await {
            Err(Fault::Refused(cause)) => cause,
            Err(Fault::Failed(error)) => return Err(error),
            Ok(()) => return Ok(()),
        };
        let id = stream.id();
        if std::mem::take(&mut means.saved_read) {
            log::warn!(
                "Stream {id}: BigQuery no longer serves the read that was under way ({cause}), so that read starts again. Rows may repeat."
            );
        } else if storage::is_denial(&cause) && std::mem::take(&mut means.sessions) {
            log::warn!("Stream {id}: {}", fallback_warning(&cause));
        } else {
            // Another attempt would be billed in full, and end the same way.
            return Err(Error::config(format!(
                "BigQuery gave up the read ({cause}). A read session lasts six hours, so if it took that long, read fewer dates at a time."
            )));
        }
    }
}

async fn attempt(source: &BigQuery, stream: &mut StreamWriter<State>, means: Means) -> Result<(), Fault> {
    let id = stream.id();
    let dataset = id.namespace.as_ref().or(source.config.dataset_id.as_ref());
    let dataset = dataset.ok_or_else(|| {
        Error::config("the catalog gives it no `namespace` (in Singer, `schema-name`). Set that to the table's dataset.")
    })?;
    let table: Table = match source
        .rest
        .find(&["datasets", dataset, "tables", &id.name])
        .await?
    {
        Found::Present(table) => table,
        Found::Denied(error) => return Err(error.into()),
        Found::Missing => {
            return Err(Error::config(
                "the table does not exist. Refresh the catalog, or take the stream out of it.",
            )
            .into());
        }
    };
    let common = table.to_common();
    let (selected, options) = (common.select(stream.configured())?, source.options(&common.id)?);
    try_filter(source, &table, &options).await?;
    let settings = source.settings.stream(&common.id);
    let reading = Reading {
        source,
        table,
        common,
        selected,
        settings,
        options,
        batches: stream.batches(),
        means,
    };
    match stream.configured().sync_mode {
        SyncMode::FullRefresh => full_refresh::read(&reading, stream).await,
        SyncMode::Incremental => by_cursor::read(&reading, stream).await,
    }
}

/// Fails unless a stream's filter is one whole condition.
pub(crate) async fn try_filter(source: &BigQuery, table: &Table, options: &StreamOptions) -> Result<()> {
    let (Some(trial), Some(filter)) = (options.filter_trial(&table.id.quoted()), options.condition()) else {
        return Ok(());
    };
    let bound = required_bound(table)
        .map(|bound| format!(" AND {bound}"))
        .unwrap_or_default();
    // A view may need its partition filter from this very condition, which CASE would hide.
    let own = if table.is_stored() {
        String::new()
    } else {
        format!(" AND {filter}")
    };
    let trial = format!("{trial}{bound}{own}");
    source
        .rest
        .try_select(&trial, table.location.as_deref())
        .await
        .map_err(|error| error.context("`filter`"))
}
