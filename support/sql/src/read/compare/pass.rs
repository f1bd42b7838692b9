//! Compares a whole table with its row index once.
//!
//! A pass that resumes an interrupted one also checks the ranges that were already delivered. So when a pass
//! ends, every row is as it was at the start of that pass, or later.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{ConfiguredStream, Error, Result};
use tidemark_table::row_index::{Overlay, Range, RowIndex};
use tokio::sync::OnceCell;

use super::delivery::{Delivery, Destination};
use super::order::KeyOrder;
use super::planner::{Plan, Reads, Task};
use super::{ComparedTable, key_scan, sums};
use crate::backend::Backend;
use crate::read::scan::MAX_ROWS;

/// What a compared stream saves beside its row index.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Progress {
    /// The columns that the stream began with. See [`RowHasher`](tidemark_table::row_index::RowHasher).
    pub(crate) first_columns: Vec<String>,
    /// How many rows a new range gets, or 0 if no row has been read.
    pub(super) range_rows: u64,
    /// Part of every row's version. Raising it makes the next pass read all rows.
    pub(super) version_epoch: u32,
    /// Whether the last pass was interrupted, or its table was altered meanwhile.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_unfinished: bool,
}

impl Progress {
    pub(crate) fn starting_with<'a>(columns: impl Iterator<Item = &'a str>) -> Self {
        Self {
            first_columns: columns.map(str::to_owned).collect(),
            ..Self::default()
        }
    }
}

/// Sends the differences, and ends with a checkpoint. If the table was altered meanwhile, `progress` is left
/// unfinished, and the caller must compare again.
pub(crate) async fn compare<B: Backend>(
    table: Arc<ComparedTable<B>>,
    configured: &ConfiguredStream,
    index: &mut RowIndex,
    progress: &mut Progress,
    destination: &mut impl Destination,
) -> Result<()> {
    let was_unfinished = std::mem::replace(&mut progress.is_unfinished, true);
    let mut delivery = Delivery::new(&*table, index, progress, destination);
    let overlay = Arc::new(prepare_index(&table, &mut delivery, was_unfinished).await?);
    let plan = Arc::new(Plan::new(
        Arc::clone(&table),
        delivery.index.store().clone(),
        Arc::clone(&overlay),
        delivery.progress.range_rows,
    ));
    cover_highest_key(&plan, &mut delivery.index.contents.ranges).await?;
    let mut tasks = tasks(&plan, &delivery.index.contents.ranges);
    sums::drop_unchanged(&table, &mut tasks).await?;
    if was_unfinished {
        // New ground comes first, so that a run which is always cut short still gets further each time.
        tasks.sort_by_key(|task| task.range.table_rows > 0);
    }
    let mut reads = Reads::start(Arc::clone(&plan), tasks);
    loop {
        match reads.next().await {
            Ok(Some(piece)) => {
                delivery.progress.range_rows = plan.learnt_rows();
                delivery.add(piece).await?;
            }
            Ok(None) => break,
            Err(error) => return fail(&mut delivery, error).await,
        }
    }
    delivery.flush().await?;
    let mut was_altered = false;
    if delivery.has_changed_ranges() || was_unfinished {
        was_altered = match table.was_altered(configured).await {
            Ok(was_altered) => was_altered,
            Err(error) => return fail(&mut delivery, error).await,
        };
    }
    if was_altered {
        // Some rows may have been read under one definition, with the versions of another.
        delivery.progress.version_epoch = delivery.progress.version_epoch.wrapping_add(1);
    } else {
        delivery.delete(overlay.deletions()).await?;
        delivery.flush().await?;
        delivery.drop_open_notes();
        delivery.index.drop_notes();
        // The keys of a range with no rows go to the next range.
        delivery
            .index
            .contents
            .ranges
            .retain(|range| range.table_rows > 0);
        delivery.progress.is_unfinished = false;
    }
    delivery.checkpoint().await
}

async fn fail<B: Backend, D: Destination>(delivery: &mut Delivery<'_, B, D>, error: Error) -> Result<()> {
    // If saving fails too, the first error says more, and the last checkpoint still holds.
    let _ = delivery.save_complete_ranges().await;
    Err(error)
}

/// Makes sure that the index's ranges are in the server's present order, and returns its notes.
async fn prepare_index<B: Backend, D: Destination>(
    table: &ComparedTable<B>,
    delivery: &mut Delivery<'_, B, D>,
    was_unfinished: bool,
) -> Result<Overlay> {
    let contents = &delivery.index.contents;
    let fits = |range: &Range| table.order.fits(&table.relation.table, &range.last);
    let is_in_order = contents.ranges.is_empty()
        || (KeyOrder::is_kept(&contents.order, &table.order_signature) && contents.ranges.iter().all(fits));
    if contents.is_empty() && !was_unfinished && delivery.index.room_for_keys().is_some() {
        // A first read whose keys cannot fit in the state fails here, before it has sent a record.
        key_scan::list_keys(table, delivery.index, &table.in_window, MAX_ROWS).await?;
    }
    if is_in_order && let Some(mut overlay) = delivery.index.overlay().await? {
        delivery.index.doubt_all_notes();
        delivery.index.contents.order.clone_from(&table.order_signature);
        key_scan::delete_noted_keys_early(table, delivery, &mut overlay).await?;
        return Ok(overlay);
    }
    // If the order changed during a pass, that pass may have missed a row in its range and deleted it.
    let trusts_hashes = is_in_order || !was_unfinished;
    key_scan::cut_anew(table, delivery, trusts_hashes).await?;
    Ok(Overlay::default())
}

/// Extends the ranges to the highest key that the table has now. The pass stops there, so that it ends
/// however fast rows are added.
async fn cover_highest_key<B: Backend>(plan: &Plan<B>, ranges: &mut Vec<Range>) -> Result<()> {
    let ComparedTable { relation, order, .. } = &*plan.table;
    let after = ranges.last().map(|range| range.last.as_slice());
    let Some(highest) = order.highest(relation, after).await? else {
        return Ok(());
    };
    // A few new rows join a small last range. Otherwise each run would leave a tiny range behind.
    if let Some(last_range) = ranges.last_mut()
        && last_range.table_rows < plan.range_rows() / 2
    {
        let new_rows = order.between::<B>(&relation.table, Some(&last_range.last), &highest);
        let (transaction, beyond) = order.bound_after(relation, &new_rows, plan.range_rows()).await?;
        B::finish(transaction).await;
        if beyond.is_none() {
            last_range.last = highest;
            return Ok(());
        }
    }
    ranges.push(Range::unread(highest));
    Ok(())
}

fn tasks<B: Backend>(plan: &Plan<B>, ranges: &[Range]) -> Vec<Task> {
    let mut tasks = Vec::new();
    let mut after = None;
    for range in ranges {
        let can_refine = range
            .block
            .as_ref()
            .is_some_and(|block| plan.store.can_refine(block));
        tasks.push(Task {
            after: after.replace(range.last.clone()),
            range: range.clone(),
            // A noted key may lie in any range.
            must_read: can_refine || !plan.overlay.is_empty(),
            found: None,
            delivered: OnceCell::new(),
        });
    }
    tasks
}
