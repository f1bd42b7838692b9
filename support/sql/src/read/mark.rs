//! Observes the mark: the highest cursor in the data that later writes cannot fall behind.

use tidemark_protocol::Result;
use tidemark_protocol::cursor::{Cursor, Ranges};

use super::{CursorColumn, Relation};
use crate::CursorKind;
use crate::backend::{Backend, CursorFacts};

/// A number or a text has no clock to show that it is too high, as one typed in by hand may be. So the
/// mark stays this many rows below the top.
pub const DOUBTED_ROWS: u32 = 100;

/// What one look at the data found.
pub(super) struct Probe {
    /// The highest value that is not in the future.
    pub(super) highest: Option<Cursor>,
    /// That value, or a lower one where it cannot be trusted.
    pub(super) mark: Option<Cursor>,
    /// The server's present, in the terms of a cursor that is a time.
    pub(super) now: Option<Cursor>,
    /// The number of rows to read, where finding the mark took a scan of the table anyway.
    pub(super) pending_rows: Option<Cursor>,
    pub(super) leaves_out_nulls: bool,
}

pub(super) async fn probe<B: Backend>(
    relation: &Relation<B>,
    column: &CursorColumn,
    facts: &CursorFacts,
    pending: &Ranges,
) -> Result<Probe> {
    let (table, filter, cursor, present) = (
        &relation.name,
        &relation.filter,
        &column.expression,
        &column.is_present,
    );
    let is_left_out = column
        .is_null
        .as_deref()
        .filter(|_| !relation.settings.window.ranges().contains(None))
        .unwrap_or("false");
    // A view may have an index underneath, which only the plain form can use.
    let found = if facts.is_indexed || relation.table.is_derived {
        let (highest, nulls) = (
            relation.highest(cursor, present, 0),
            format!("SELECT 1 FROM {table} WHERE {filter} AND {is_left_out} LIMIT 1"),
        );
        format!("SELECT {highest} AS highest, NULL AS pending, ({nulls}) AS nulls")
    } else {
        format!(
            "SELECT max(CASE WHEN {present} THEN {cursor} END) AS highest, count(CASE WHEN {} THEN 1 END) AS pending, \
             max(CASE WHEN {is_left_out} THEN 1 END) AS nulls FROM {table} WHERE {filter}",
            column.select::<B>("true", pending).condition()
        )
    };
    let mark = match column.kind.is_time() {
        true => facts.mark.clone(),
        false => relation.highest(cursor, present, DOUBTED_ROWS),
    };
    let query = format!(
        "highest, {mark}, {}, pending, nulls FROM ({found}) AS probed",
        facts.now
    );
    let [highest, mark, now, pending_rows, nulls] = relation.fetch_raw(&query).await?;
    let decode = |kind, raw: Option<Vec<u8>>| raw.map_or(Ok(None), |raw| B::decode(kind, &raw));
    Ok(Probe {
        highest: decode(column.kind, highest)?,
        mark: decode(column.kind, mark)?,
        now: decode(CursorKind::LocalTime, now)?,
        pending_rows: decode(CursorKind::Integer, pending_rows)?,
        leaves_out_nulls: nulls.is_some(),
    })
}
