//! Asks the server for the sum of the rows' versions in each range.
//!
//! A version is a 64-bit hash that changes whenever its row may have. So a range with its saved sum has the
//! rows that it had, and need not be read. Versions are only ever compared for equality: their age says
//! nothing after a partition was attached, or when an unchanged row begins to pass a filter.

use futures_util::{StreamExt, TryStreamExt, stream};
use tidemark_protocol::{Malformed, Result, parse_text};

use super::ComparedTable;
use super::planner::Task;
use crate::backend::Backend;
use crate::read::Selection;

/// One query sums ranges up to these limits.
const MAX_ROWS: u64 = 100_000;
const MAX_RANGES: usize = 100;

/// Counts the rows of each task that has a saved sum, and drops the tasks whose sum is unchanged.
pub(super) async fn drop_unchanged<B: Backend>(
    table: &ComparedTable<B>,
    tasks: &mut Vec<Task>,
) -> Result<()> {
    let Some(version) = &table.version else {
        return Ok(());
    };
    let max_rows = table.relation.after_failures(MAX_ROWS);
    let mut batches: Vec<Vec<&mut Task>> = Vec::new();
    let mut rows = 0;
    for task in tasks.iter_mut().filter(|task| task.range.version_sum != 0) {
        rows += task.range.table_rows;
        match batches.last_mut() {
            Some(batch) if rows <= max_rows && batch.len() < MAX_RANGES => batch.push(task),
            _ => {
                rows = task.range.table_rows;
                batches.push(vec![task]);
            }
        }
    }
    let mut queries = Vec::new();
    for batch in batches {
        queries.push(sum(table, version, batch));
    }
    stream::iter(queries)
        .buffer_unordered(table.relation.backend.connections())
        .try_collect::<()>()
        .await?;
    tasks.retain(|task| task.must_read || task.found.is_none_or(|found| found.sum != task.range.version_sum));
    Ok(())
}

/// What the server found in one range.
#[derive(Clone, Copy)]
pub(super) struct RangeSum {
    pub(super) rows: u64,
    sum: u64,
}

async fn sum<B: Backend>(table: &ComparedTable<B>, version: &str, tasks: Vec<&mut Task>) -> Result<()> {
    let relation = &table.relation;
    let totals = format!("CONCAT(COUNT(*), ' ', COALESCE(SUM({version}), 0))");
    let subqueries: Vec<_> = tasks
        .iter()
        .map(|task| format!("({})", relation.select(&totals, &task.condition(table))))
        .collect();
    let sql = format!("SELECT {}", subqueries.join(", "));
    let row = relation
        .probe(&Selection::of(relation.filter.clone()), &sql)
        .await?;
    for (task, text) in tasks.into_iter().zip(row.ok_or(Malformed)?) {
        let text = text.unwrap_or_default();
        let (rows, sum) = text.split_once(' ').ok_or(Malformed)?;
        task.found = Some(RangeSum {
            rows: parse_text(rows)?,
            // The server's sum is exact, and the saved one wraps around.
            sum: parse_text::<i128>(sum)? as u64,
        });
    }
    Ok(())
}
