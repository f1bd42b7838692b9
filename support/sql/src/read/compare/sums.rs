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

/// One range in this many is summed first, to see whether summing the others is worthwhile.
const RANGES_PER_SAMPLE: usize = 16;
const MIN_SAMPLE: usize = 4;

/// Counts the rows of each task that has a saved sum, and drops the tasks whose sum is unchanged.
pub(super) async fn drop_unchanged<B: Backend>(
    table: &ComparedTable<B>,
    tasks: &mut Vec<Task>,
) -> Result<()> {
    let Some(version) = &table.version else {
        return Ok(());
    };
    let mut sample = Vec::new();
    let mut others = Vec::new();
    for (index, task) in tasks
        .iter_mut()
        .filter(|task| task.range.version_sum != 0)
        .enumerate()
    {
        if index % RANGES_PER_SAMPLE == 0 {
            sample.push(task);
        } else {
            others.push(task);
        }
    }
    let sampled = sample.len();
    sum_all(table, version, &mut sample).await?;
    // Reading a range costs about twice as much as summing it. So if most have changed, the sums save nothing.
    let changed = sample.iter().filter(|task| !is_unchanged(task)).count();
    if sampled < MIN_SAMPLE || changed * 4 < sampled * 3 {
        sum_all(table, version, &mut others).await?;
    }
    tasks.retain(|task| !is_unchanged(task));
    Ok(())
}

fn is_unchanged(task: &Task) -> bool {
    !task.must_read
        && task
            .found
            .is_some_and(|found| found.sum == task.range.version_sum)
}

async fn sum_all<B: Backend>(table: &ComparedTable<B>, version: &str, tasks: &mut [&mut Task]) -> Result<()> {
    let max_rows = table.relation.after_failures(MAX_ROWS);
    let mut batches: Vec<Vec<&mut Task>> = Vec::new();
    let mut rows = 0;
    for task in tasks {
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
        .await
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
