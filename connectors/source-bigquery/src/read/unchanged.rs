//! Uses metadata to skip a table, or those of its partitions, that cannot have changed since the last read.
//!
//! A modified time is trusted only for rows that BigQuery itself stores, only when there is no streaming
//! buffer, and only if it is well before the last read. When in doubt, the table is read.

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use tidemark_protocol::cursor::{Bound, Cursor, Ranges};

use super::condition::{self, CursorColumn};
use super::{ReadContext, partitions};
use crate::quote;
use crate::table::{self, Table};

/// How far a modified time may lag the write.
const MAX_METADATA_LAG: TimeDelta = TimeDelta::minutes(15);

/// A completed read: every row in `ranges` was delivered, as the table was at `time`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LastRead {
    time: DateTime<Utc>,
    ranges: Ranges,
    /// The table's creation time and row count, as the API sent them.
    created: Option<String>,
    rows: Option<String>,
    /// The partitions that hold the rows which the bookmark remembers. They are always read: otherwise the
    /// bookmark would forget those rows, and send them again later.
    partitions: Ranges,
}

impl LastRead {
    pub(super) fn new(table: &Table, time: DateTime<Utc>, ranges: Ranges) -> Self {
        Self {
            time,
            ranges,
            created: table.creation_time.clone(),
            rows: table.num_rows.clone(),
            partitions: Ranges::default(),
        }
    }

    pub(super) fn covers(&self, pending: &Ranges) -> bool {
        pending.minus(&self.ranges).is_empty()
    }

    /// Records the partition of a remembered row, given the row's value in the partition column.
    pub(super) fn remember(&mut self, table: &Table, value: &Cursor) {
        if self.partitions.contains(Some(value)) {
            return;
        }
        let id = match (value, &table.range_partitioning) {
            (Cursor::Time(time), _) => Some(time.format("%Y%m%d").to_string()),
            (Cursor::Integer(number), Some(partitioning)) => partitions::range_id(partitioning, *number),
            _ => return,
        };
        // If the partition is not known, no partition may be skipped.
        let values = id
            .and_then(|id| partitions::values_in(table, &id))
            .unwrap_or_else(Ranges::all);
        self.partitions = self.partitions.union(&values);
    }

    /// Any write that the last read missed has a modified time at or after this one. `None` if modified times
    /// cannot be trusted, or if `pending` may have gained rows without a write.
    fn trusted_since(&self, context: &ReadContext<'_>, pending: &Ranges) -> Option<DateTime<Utc>> {
        let table = &context.table;
        // A filter may depend on the date, or on another table.
        let is_same_request =
            context.options.filter.is_none() && context.period.is_none() && self.covers(pending);
        (table.shows_writes() && is_same_request && table.creation_time == self.created)
            .then(|| self.time - MAX_METADATA_LAG)
    }

    /// Whether the metadata proves that `pending` holds nothing new since this read.
    pub(super) fn is_current(&self, context: &ReadContext<'_>, pending: &Ranges) -> bool {
        let Some(since) = self.trusted_since(context, pending) else {
            return false;
        };
        let modified = table::number(&context.table.last_modified_time)
            .and_then(|millis| DateTime::from_timestamp_millis(millis as i64));
        modified.is_some_and(|modified| modified < since) && context.table.num_rows == self.rows
    }

    /// The condition for the partitions that were written since this read or that hold remembered rows.
    /// `None` if this would not help, or if every partition must be scanned.
    pub(super) async fn written_partitions(
        &self,
        context: &ReadContext<'_>,
        cursor: &CursorColumn,
        pending: &Ranges,
    ) -> Option<String> {
        let ReadContext {
            source,
            table,
            common,
            ..
        } = context;
        let (column, kind) = partitions::column_worth_pruning(context, cursor)?;
        let Some(since) = self.trusted_since(context, pending) else {
            log::info!(
                "Stream {}: the cursor is not the partition column, and this run must scan every partition.",
                common.id
            );
            return None;
        };
        let sql = format!(
            "SELECT partition_id FROM {}.INFORMATION_SCHEMA.PARTITIONS WHERE table_name = {} AND \
             last_modified_time >= TIMESTAMP_MILLIS({})",
            quote::name(&format!("{}.{}", table.id.project_id, table.id.dataset_id)),
            quote::text(&table.id.table_id),
            since.timestamp_millis()
        );
        let rows = match source.rest.metadata_query(&sql, table.location.as_deref()).await {
            Ok(rows) => rows,
            Err(error) => {
                log::warn!(
                    "Stream {}: every partition is scanned, as their times cannot be listed. {error}",
                    common.id
                );
                return None;
            }
        };
        if rows.is_empty() && table.num_rows != self.rows {
            // The row count changed but no partition shows a write, so the list is out of date.
            return None;
        }
        // The NULL partition is always read.
        let mut written = Ranges::between(Bound::Start, Bound::AfterNull).union(&self.partitions);
        for row in &rows {
            let id = row.first()?.as_deref()?;
            if id != "__NULL__" {
                written = written.union(&partitions::values_in(table, id)?);
            }
        }
        Some(condition::within(&column, kind, &written))
    }
}
