//! The query for the mark: the highest cursor in the data that later writes cannot fall behind.

use tidemark_protocol::Result;
use tidemark_protocol::cursor::{Cursor, Ranges};
use tidemark_table::CursorKind;
use tidemark_table::cursor::ROWS_ABOVE_MARK;

use super::{CursorColumn, Relation};
use crate::backend::{Backend, CursorFacts};

/// The result of the query for the mark.
#[derive(Default)]
pub(super) struct Probe {
    /// The highest value that is not in the future.
    pub(super) highest: Option<Cursor>,
    /// `highest`, or a lower value where that cannot be trusted.
    pub(super) mark: Option<Cursor>,
    /// The server's present, in the cursor's zone.
    pub(super) now: Option<Cursor>,
    /// The number of rows to read, if finding the mark took a scan of the table anyway.
    pub(super) pending_rows: Option<Cursor>,
    /// Whether the window leaves out rows whose cursor is NULL.
    pub(super) leaves_out_nulls: bool,
}

pub(super) async fn probe<B: Backend>(
    relation: &Relation<B>,
    column: &CursorColumn,
    facts: &CursorFacts,
    pending: &Ranges,
) -> Result<Probe> {
    let (cursor, is_present) = (&column.expression, &column.is_present);
    let is_left_out = column
        .nulls_outside(&relation.settings.window.ranges())
        .unwrap_or("false");
    // With no index, one scan computes everything. A view may have an index underneath, so it gets the form
    // that can use one.
    let found = if facts.is_indexed || relation.table.is_derived {
        let highest = relation.highest(cursor, is_present, 0);
        let nulls = B::limit(&relation.select("1", is_left_out), 1, 0);
        format!("SELECT {highest} AS highest, NULL AS pending, ({nulls}) AS nulls")
    } else {
        let is_pending = column.select::<B>("true", pending).condition();
        let totals = format!(
            "max(CASE WHEN {is_present} THEN {cursor} END) AS highest, count(CASE WHEN {is_pending} THEN 1 \
             END) AS pending, max(CASE WHEN {is_left_out} THEN 1 END) AS nulls"
        );
        relation.select(&totals, "true")
    };
    let mark = if column.kind.is_time() {
        facts.mark.clone()
    } else {
        relation.highest(cursor, is_present, ROWS_ABOVE_MARK)
    };
    let query = format!(
        "highest, {mark}, {}, pending, nulls FROM ({found}) AS probed",
        facts.now
    );
    let [highest, mark, now, pending_rows, nulls] = relation.fetch_raw(&query).await?;
    Ok(Probe {
        highest: decode::<B>(column.kind, highest)?,
        mark: decode::<B>(column.kind, mark)?,
        now: decode::<B>(CursorKind::LocalTime, now)?,
        pending_rows: decode::<B>(CursorKind::Integer, pending_rows)?,
        leaves_out_nulls: nulls.is_some(),
    })
}

/// The server's present, in the cursor's zone.
pub(super) async fn now<B: Backend>(relation: &Relation<B>, facts: &CursorFacts) -> Result<Option<Cursor>> {
    let [now] = relation.fetch_raw(&facts.now).await?;
    decode::<B>(CursorKind::LocalTime, now)
}

fn decode<B: Backend>(kind: CursorKind, raw: Option<Vec<u8>>) -> Result<Option<Cursor>> {
    match raw {
        Some(raw) => Ok(B::decode(kind, &raw)?),
        None => Ok(None),
    }
}
