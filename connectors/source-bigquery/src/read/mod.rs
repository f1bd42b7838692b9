//! Reads a table, in full or by a cursor, and scans as little of it as possible.
//!
//! Rows come from a read session on the table if possible, and otherwise from a query. A
//! [`snapshot::Snapshot`] makes that choice, a [`layout::Layout`] says which columns to fetch, and a
//! [`scan::Scan`] runs one pass over the rows.

mod by_cursor;
mod condition;
mod cursor_state;
mod full_refresh;
mod layout;
mod mark;
mod partitions;
mod reader;
mod resume_point;
mod scan;
mod snapshot;
mod state;
mod table_changes;
mod unchanged;

pub(crate) use partitions::required_bound;
pub(crate) use snapshot::fallback_warning;
pub(crate) use state::StreamState;
use tidemark_protocol::{Batches, Error, Result, StreamId, StreamSettings, StreamWriter, SyncMode};
use tidemark_table::StreamOptions;
use tidemark_table::cursor::Period;

use crate::rest::Found;
use crate::source::BigQuery;
use crate::storage::ReadError;
use crate::table::Table;

/// Everything that one attempt to read a stream needs.
struct ReadContext<'a> {
    source: &'a BigQuery,
    table: Table,
    /// The same table, in the model that the SQL sources share.
    common: tidemark_table::Table,
    /// The indexes of the columns to send.
    selected: Vec<usize>,
    settings: StreamSettings,
    options: StreamOptions,
    /// Set if the dates limit another column than the stream's cursor. It comes with its SQL condition, and
    /// `settings` then has no dates.
    period: Option<(Period, Option<String>)>,
    batches: Batches,
    allowed: Allowed,
}

/// What an attempt may use. Each is turned off once BigQuery has refused it.
#[derive(Clone, Copy)]
struct Allowed {
    /// The session or query result of an interrupted read, which saved state names.
    saved_read: bool,
    sessions: bool,
}

/// Reads one stream. If BigQuery refuses a saved read or a session, tries again without it.
pub(crate) async fn stream(source: &BigQuery, stream: &mut StreamWriter<StreamState>) -> Result<()> {
    if let Some(storage) = &source.storage {
        storage.require_reachable()?;
    }
    let saved_read = match stream.state()? {
        Some(StreamState::FullRefresh(_)) => true,
        Some(StreamState::Cursor(state)) => state.is_unfinished(),
        _ => false,
    };
    let mut allowed = Allowed {
        saved_read,
        sessions: true,
    };
    loop {
        let refusal = match attempt(source, stream, allowed).await {
            Err(ReadError::Refused(refusal)) => refusal,
            Err(ReadError::Failed(error)) => return Err(error),
            Ok(()) => return Ok(()),
        };
        let id = stream.id();
        if allowed.saved_read {
            allowed.saved_read = false;
            log::warn!(
                "Stream {id}: BigQuery no longer serves the read that was under way ({refusal}), so that \
                 read starts again. Rows may repeat."
            );
        } else if refusal.is_permission_denied && allowed.sessions {
            allowed.sessions = false;
            log::warn!("Stream {id}: {}", fallback_warning(refusal));
        } else {
            // Another attempt would be billed in full and fail in the same way.
            return Err(Error::config(format!(
                "BigQuery gave up the read ({refusal}). A read session lasts six hours, so if it took that \
                 long, read fewer dates at a time."
            )));
        }
    }
}

async fn find_table(source: &BigQuery, id: &StreamId) -> Result<Table> {
    if let Some(query) = source.queries.iter().find(|query| query.id == *id) {
        return source.describe_query(query).await;
    }
    let dataset = id.namespace.as_ref().or(source.config.dataset_id.as_ref());
    let dataset = dataset.ok_or_else(|| {
        Error::config(
            "the catalog gives it no `namespace` (in Singer, `schema-name`). Set that to the table's \
             dataset.",
        )
    })?;
    match source
        .rest
        .find(&["datasets", dataset, "tables", &id.name])
        .await?
    {
        Found::Present(table) => Ok(table),
        Found::Denied(error) => Err(error),
        Found::Missing => Err(Error::config(
            "the table does not exist. Refresh the catalog, or take the stream out of it.",
        )),
    }
}

async fn attempt(
    source: &BigQuery,
    stream: &mut StreamWriter<StreamState>,
    allowed: Allowed,
) -> Result<(), ReadError> {
    let table = find_table(source, stream.id()).await?;
    let mut common = table.to_common(&source.private_columns);
    let options = source.options(&common.id)?;
    common.apply_entry(&options, &source.private_columns)?;
    let selected = common.select(stream.configured())?;
    try_filter(source, &table, &options).await?;
    let settings = source.settings.stream(&common.id);
    let mut context = ReadContext {
        source,
        table,
        common,
        selected,
        settings,
        options,
        period: None,
        batches: stream.batches(),
        allowed,
    };
    match stream.configured().sync_mode {
        SyncMode::FullRefresh => full_refresh::read(&context, stream).await,
        SyncMode::Incremental => {
            let is_other_column = |name: &String| stream.configured().cursor() != [name.clone()];
            if let Some(column) = context.options.window_column.clone().filter(is_other_column)
                && !context.settings.window.is_unbounded()
            {
                let condition = full_refresh::window_condition(&context)?;
                let dates = std::mem::take(&mut context.settings.window).ranges();
                context.period = Some((Period { column, dates }, condition));
            }
            by_cursor::read(&context, stream).await
        }
    }
}

/// Checks with a dry run that a stream's filter is one complete condition.
pub(crate) async fn try_filter(source: &BigQuery, table: &Table, options: &StreamOptions) -> Result<()> {
    let (Some(mut sql), Some(filter)) = (options.filter_trial(&table.sql_source()), options.condition())
    else {
        return Ok(());
    };
    if let Some(bound) = required_bound(table) {
        sql = format!("{sql} AND {bound}");
    }
    // The trial query wraps the filter in a CASE, where BigQuery does not see it as a partition filter. A
    // view may require one, so the filter is repeated outside the CASE.
    if !table.is_stored() {
        sql = format!("{sql} AND {filter}");
    }
    source
        .rest
        .try_select(&sql, table.location.as_deref())
        .await
        .map_err(|error| error.context("`filter`"))
}
