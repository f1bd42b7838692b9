//! Reads every row in the window, at one moment.
//!
//! A checkpoint is a place in one read session or query result, whose rows never change. It is used only for the
//! same columns, filter and dates; any other request starts again. Those rows are from before a later sync began, so
//! such a sync goes on with them only if the table shows no write since.

use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Result, StreamWriter, WriteMode};

use super::condition::CursorColumn;
use super::layout::Layout;
use super::scan::{ResumePoint, Scan};
use super::snapshot::Snapshot;
use super::{Reading, State};
use crate::storage::Fault;
use crate::table::{self, Table};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Unfinished {
    request: Request,
    remainder: ResumePoint,
    /// The table's [`version`] when the read began.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
}

/// All that decides what is read.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    columns: String,
    filter: Option<String>,
    window_column: Option<String>,
    dates: [Option<String>; 2],
}

pub(super) async fn read(reading: &Reading<'_>, stream: &mut StreamWriter<State>) -> Result<(), Fault> {
    let Reading {
        source,
        table,
        options,
        settings,
        ..
    } = reading;
    let (layout, condition) = (
        Layout::new(reading, &reading.selected, None),
        window_condition(reading)?,
    );
    let request = Request {
        columns: layout.signature(),
        filter: options.filter.clone(),
        window_column: options.window_column.clone(),
        dates: settings.window.as_written(),
    };
    let saved = match stream.state()? {
        Some(State::Scan(saved)) if is_current(&saved, table, stream)? => Some(saved),
        _ => None,
    };
    let (remainder, version) = match saved {
        Some(saved) if saved.request == request && reading.means.saved_read => {
            (saved.remainder, saved.version)
        }
        _ => {
            if let (None, None, Some(rows @ 1..)) =
                (&condition, &options.filter, table::number(&table.num_rows))
            {
                stream.estimate(rows, table::number(&table.num_bytes).unwrap_or_default());
            }
            // One pass needs no snapshot time, which a table with row access policies would refuse.
            let remainder = Snapshot::new(reading, None, &layout, condition)
                .open(&layout, None)
                .await?;
            (remainder, Some(version(table)))
        }
    };
    let mut scan = Scan::start(source, layout, remainder)?;
    while let Some(rows) = scan.next().await? {
        stream.send(rows.records.batch).await?;
        if scan.is_checkpoint_due() {
            stream.checkpoint(&State::Scan(Box::new(Unfinished {
                request: request.clone(),
                remainder: scan.remainder.clone(),
                version: version.clone(),
            })))?;
        }
    }
    if let Some(result) = &scan.remainder.result {
        source.rest.discard(result).await;
    }
    Ok(())
}

/// Changes with every write to a stored table, except one to its streaming buffer.
fn version(table: &Table) -> String {
    let parts = [&table.creation_time, &table.last_modified_time, &table.num_rows];
    parts.map(|part| part.as_deref().unwrap_or_default()).join(" ")
}

/// Whether an interrupted read's rows are as recent as this sync. If not, an overwrite fails.
fn is_current(saved: &Unfinished, table: &Table, stream: &StreamWriter<State>) -> Result<bool> {
    let is_unwritten = |saved: &String| table.shows_writes() && *saved == version(table);
    if !stream.has_state_of_earlier_sync() || saved.version.as_ref().is_none_or(is_unwritten) {
        return Ok(true);
    }
    if stream.configured().destination_sync_mode == WriteMode::Overwrite {
        return Err(Error::config(
            "the overwrite cannot be finished, because the table may have changed since it was interrupted, and \
             rows that were sent cannot be taken back. Discard the records of the interrupted read, and run again \
             without this stream's state.",
        ));
    }
    log::warn!(
        "Stream {} starts its read again, because the table may have changed. Rows may repeat.",
        stream.id()
    );
    Ok(false)
}

fn window_condition(reading: &Reading<'_>) -> Result<Option<String>> {
    let window = &reading.settings.window;
    let Some((column, kind)) = reading.common.window_column(&reading.options, window)? else {
        return Ok(None);
    };
    let column = CursorColumn::new(&reading.table, column, None, kind);
    super::mark::warn_of_nulls(reading, &column);
    Ok(column.within(&window.ranges()))
}
