//! Full refresh: reads every row in the window, as of one moment.
//!
//! A checkpoint is a position in one read session or query result, whose rows never change. It is resumed
//! only for the same columns, filter and dates; otherwise the read starts again. A later sync must not
//! deliver rows older than itself, so it resumes only if the table's metadata shows no write since.

use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Result, StreamWriter, WriteMode};

use super::condition::CursorColumn;
use super::layout::Layout;
use super::resume_point::ResumePoint;
use super::scan::Scan;
use super::snapshot::Snapshot;
use super::{ReadContext, StreamState};
use crate::storage::ReadError;
use crate::table::{self, Table};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct UnfinishedRefresh {
    request: Request,
    #[serde(rename = "remainder")]
    resume_point: ResumePoint,
    /// The table's [`version`] when the read began.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
}

/// Everything that determines which rows and columns are read.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    columns: String,
    filter: Option<String>,
    window_column: Option<String>,
    dates: [Option<String>; 2],
}

pub(super) async fn read(
    context: &ReadContext<'_>,
    stream: &mut StreamWriter<StreamState>,
) -> Result<(), ReadError> {
    let ReadContext {
        source,
        table,
        options,
        settings,
        ..
    } = context;
    let layout = Layout::new(context, &context.selected, None);
    let condition = window_condition(context)?;
    let request = Request {
        columns: layout.signature(),
        filter: options.filter.clone(),
        window_column: options.window_column.clone(),
        dates: settings.window.as_written(),
    };
    let saved = match stream.state()? {
        Some(StreamState::FullRefresh(saved)) if is_current(&saved, table, stream)? => Some(saved),
        _ => None,
    };
    let (resume_point, version) = match saved {
        Some(saved) if saved.request == request && context.allowed.saved_read => {
            (saved.resume_point, saved.version)
        }
        _ => {
            // The table's own counts apply only if every row is read.
            if condition.is_none()
                && options.filter.is_none()
                && let Some(rows @ 1..) = table::number(&table.num_rows)
            {
                stream.estimate(rows, table::number(&table.num_bytes).unwrap_or_default());
            }
            // A single pass needs no snapshot time, and a table with row access policies would refuse one.
            let resume_point = Snapshot::new(context, None, &layout, condition)
                .open(&layout, None)
                .await?;
            (resume_point, Some(version(table)))
        }
    };
    let mut scan = Scan::start(source, layout, resume_point)?;
    while let Some(rows) = scan.next().await? {
        stream.send(rows.records.batch).await?;
        if scan.is_checkpoint_due() {
            stream.checkpoint(&StreamState::FullRefresh(Box::new(UnfinishedRefresh {
                request: request.clone(),
                resume_point: scan.resume_point.clone(),
                version: version.clone(),
            })))?;
        }
    }
    scan.finish(source).await;
    Ok(())
}

/// A string that changes with every write to a stored table, except a write to its streaming buffer.
fn version(table: &Table) -> String {
    let parts = [&table.creation_time, &table.last_modified_time, &table.num_rows];
    parts.map(|part| part.as_deref().unwrap_or_default()).join(" ")
}

/// Whether the rows of an interrupted read are still current for this sync. If they are not, an overwrite
/// fails, because it cannot take back the stale rows that it has sent.
fn is_current(saved: &UnfinishedRefresh, table: &Table, stream: &StreamWriter<StreamState>) -> Result<bool> {
    let is_unchanged = |saved: &String| table.shows_writes() && *saved == version(table);
    if !stream.has_state_of_earlier_sync() || saved.version.as_ref().is_none_or(is_unchanged) {
        return Ok(true);
    }
    if stream.configured().destination_sync_mode == WriteMode::Overwrite {
        return Err(Error::config(
            "the overwrite cannot be finished, because the table may have changed since it was interrupted, \
             and rows that were sent cannot be taken back. Discard the records of the interrupted read, and \
             run again without this stream's state.",
        ));
    }
    log::warn!(
        "Stream {} starts its read again, because the table may have changed. Rows may repeat.",
        stream.id()
    );
    Ok(false)
}

pub(super) fn window_condition(context: &ReadContext<'_>) -> Result<Option<String>> {
    let window = &context.settings.window;
    let Some((column, kind)) = context.common.window_column(&context.options, window)? else {
        return Ok(None);
    };
    let column = CursorColumn::new(&context.table, column, None, kind);
    super::mark::warn_of_nulls(context, &column);
    Ok(column.within(&window.ranges()))
}
