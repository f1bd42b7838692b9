//! Reads every row in the window, with a checkpoint after each chunk.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemark_protocol::cursor::Ranges;
use tidemark_protocol::{Error, Result, StreamWriter};

use super::State;
use super::chunks::{Remainder, Selection};
use super::cursor_column::CursorColumn;
use super::relation::Relation;
use super::scan::Scan;

/// A full refresh that has yet to end.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Unfinished {
    request: Request,
    /// What the request's dates came to when the read began.
    window: Ranges,
    remainder: Remainder,
}

/// The settings that decide which rows are read.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    filter: Option<String>,
    window_column: Option<String>,
    dates: [Option<String>; 2],
}

pub(super) async fn read(relation: Arc<Relation>, stream: &mut StreamWriter<State>) -> Result<()> {
    let (options, window) = (relation.options.clone(), &relation.settings.window);
    let request = Request { filter: options.filter, window_column: options.window_column, dates: window.as_written() };
    let column = window_column(&relation).await?;
    let read = match stream.state()? {
        Some(State::Scan(saved)) if saved.request == request && saved.remainder.can_resume(&relation).await? => saved,
        _ => {
            if window.is_unbounded() && request.filter.is_none() {
                relation.estimate(stream).await?;
            }
            Unfinished { request, window: window.ranges(), remainder: Remainder::table(&relation).await? }
        }
    };
    let selection = match column {
        Some(column) => column.select(&relation.filter, &read.window),
        None => Selection::of(relation.filter.clone()),
    };
    let mut scan = Scan::start(&relation, selection, None, read.remainder.clone());
    while let Some(piece) = scan.next().await? {
        stream.send(piece.batch).await?;
        if let Some(remainder) = piece.remainder
            && scan.checkpoint_due(stream.is_ahead_of_checkpoint())
        {
            stream.checkpoint(&State::Scan(Unfinished { remainder, ..read.clone() }))?;
        }
    }
    Ok(())
}

/// The column that the window applies to, if there is a window.
async fn window_column(relation: &Relation) -> Result<Option<CursorColumn>> {
    let window = &relation.settings.window;
    let Some(name) = relation.options.window_column.as_ref().filter(|_| !window.is_unbounded()) else {
        window.require_unbounded("a full refresh has no cursor. Name a date column as the stream's `window_column`")?;
        return Ok(None);
    };
    let column = CursorColumn::new(relation.require(name, "`window_column`")?).ok().filter(|column| column.kind.is_time());
    let column = column.ok_or_else(|| {
        Error::config(format!("`window_column` names `{name}`, which holds no dates. Pick a date or timestamp column."))
    })?;
    if column.is_nullable && !window.ranges().contains(None) {
        let sql = format!("SELECT FROM {} WHERE {} AND {} IS NULL LIMIT 1", relation.name, relation.filter, column.expression);
        if !relation.database.query(&sql).await?.is_empty() {
            log::warn!(
                "Stream {}: rows whose `{name}` is NULL are left out, because NULL sorts before `start_date`. \
                 Read them with a window that has no `start_date`.",
                relation.table.id
            );
        }
    }
    Ok(Some(column))
}
