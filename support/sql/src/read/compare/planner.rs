//! Reads ranges on several connections at once, and hands them over in order. A range that has grown is read
//! in parts, which become ranges of their own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tidemark_protocol::{Error, Result};
use tidemark_table::row_index::{Delivered, Overlay, Range, Store};
use tokio::sync::{OnceCell, mpsc};
use tokio::task::JoinSet;

use super::ComparedTable;
use super::order::{Bound, Cutter};
use super::reader::{self, Piece};
use super::sums::RangeSum;
use crate::backend::Backend;
use crate::read::scan::{MAX_BUFFERED_BYTES, MAX_ROWS, MIN_ROWS};

/// It pays to make the ranges larger if each needs a file of its own, or a slow round trip.
const MAX_BUFFERED_BYTES_FOR_LARGE_RANGES: usize = 36 << 20;

/// A range that is to be read.
pub(super) struct Task {
    pub(super) after: Option<Bound>,
    pub(super) range: Range,
    /// Whether to read the range even if its sum is unchanged.
    pub(super) must_read: bool,
    pub(super) found: Option<RangeSum>,
    /// The range's block, which the first of its readers loads.
    pub(super) delivered: OnceCell<Arc<Delivered>>,
}

impl Task {
    pub(super) fn condition<B: Backend>(&self, table: &ComparedTable<B>) -> String {
        let after = self.after.as_deref();
        table
            .order
            .between::<B>(&table.relation.table, after, &self.range.last)
    }
}

/// What the tasks of one pass share.
pub(super) struct Plan<B> {
    pub(super) table: Arc<ComparedTable<B>>,
    pub(super) store: Store,
    pub(super) overlay: Arc<Overlay>,
    /// A reader hands its records over once they take this much.
    pub(super) piece_bytes: usize,
    /// How many rows a new range gets.
    range_rows: AtomicU64,
}

type PieceReceiver = mpsc::Receiver<Result<Piece>>;

impl<B: Backend> Plan<B> {
    /// `range_rows` is what an earlier run found to be a good size, or 0.
    pub(super) fn new(
        table: Arc<ComparedTable<B>>,
        store: Store,
        overlay: Arc<Overlay>,
        range_rows: u64,
    ) -> Self {
        let relation = &table.relation;
        let range_rows = if range_rows == 0 {
            relation.first_chunk_rows()
        } else {
            range_rows.min(MAX_ROWS)
        };
        let buffered_bytes = if store.has_files() || relation.backend.is_distant() {
            MAX_BUFFERED_BYTES_FOR_LARGE_RANGES
        } else {
            MAX_BUFFERED_BYTES
        };
        Self {
            piece_bytes: buffered_bytes / (relation.backend.connections() + 1),
            range_rows: range_rows.into(),
            table,
            store,
            overlay,
        }
    }

    /// The size for new ranges that this pass has arrived at.
    pub(super) fn learnt_rows(&self) -> u64 {
        self.range_rows.load(Ordering::Relaxed)
    }

    /// How many rows a new range gets.
    pub(super) fn range_rows(&self) -> u64 {
        self.table.range_rows(self.learnt_rows())
    }

    /// Sizes later ranges by the bytes that some records took, so that a range's records fit in one piece.
    pub(super) fn learn(&self, records: u64, bytes: usize) {
        let by_size = (0.75 * self.piece_bytes as f64 * records as f64 / bytes as f64) as u64;
        let rows = by_size.min(self.learnt_rows().max(10 * records));
        self.range_rows
            .store(rows.clamp(MIN_ROWS, MAX_ROWS), Ordering::Relaxed);
    }

    /// Whether a range has few enough rows to stay one range.
    async fn stays_whole(&self, task: &Task) -> Result<bool> {
        let ComparedTable { relation, order, .. } = &*self.table;
        let usual = self.range_rows();
        let largest = relation.after_failures(MAX_ROWS).max(usual);
        let limit = task.range.table_rows.clamp(usual, largest) * 3 / 2;
        let width = order.width(task.after.as_deref(), &task.range.last);
        if let Some(found) = task.found {
            return Ok(found.rows <= limit);
        } else if width.is_some_and(|width| width <= limit.into()) {
            return Ok(true);
        } else if task.range.table_rows == 0 {
            // The range is new, and cutting it finds its size anyway.
            return Ok(false);
        }
        let condition = task.condition(&self.table);
        let (transaction, beyond) = order.bound_after(relation, &condition, limit).await?;
        B::finish(transaction).await;
        Ok(beyond.is_none())
    }

    /// Starts each part as soon as there is room for it. A part keeps one connection from start to end, and
    /// earlier parts get theirs first. So the part that is to be handed over next never waits for a later one.
    /// Before the stream's turn, a part gets a connection only if it proves large, so parts are read one at a time.
    async fn start_readers(
        self: &Arc<Self>,
        tasks: Vec<Task>,
        parts: &mpsc::Sender<Result<PieceReceiver>>,
        readers: &mut JoinSet<()>,
    ) -> Result<()> {
        let ComparedTable { relation, order, .. } = &*self.table;
        for task in tasks {
            let stays_whole = self.stays_whole(&task).await?;
            let mut cutter = Cutter::new(task.after.clone(), task.range.last.clone());
            let task = Arc::new(task);
            while !cutter.is_done() {
                let Ok(slot) = parts.reserve().await else {
                    return Ok(());
                };
                if !order.is_indexed() {
                    while readers.join_next().await.is_some() {}
                }
                relation.turn.reserve_room().await;
                let is_early = !relation.turn.has_come();
                let rows = (!stays_whole).then(|| self.range_rows());
                let part = cutter.next(relation, order, rows).await?;
                let (sender, receiver) = mpsc::channel(1);
                readers.spawn(reader::read(Arc::clone(self), Arc::clone(&task), part, sender));
                slot.send(Ok(receiver));
                if is_early {
                    readers.join_next().await;
                }
                while readers.try_join_next().is_some() {}
            }
        }
        Ok(())
    }
}

/// Running reads. Dropping this stops them and closes their connections.
pub(super) struct Reads {
    parts: mpsc::Receiver<Result<PieceReceiver>>,
    current: Option<PieceReceiver>,
    /// How many ranges have not been handed over to their end.
    ranges_left: usize,
    _planner: JoinSet<()>,
}

impl Reads {
    pub(super) fn start<B: Backend>(plan: Arc<Plan<B>>, tasks: Vec<Task>) -> Self {
        let (sender, parts) = mpsc::channel(plan.table.relation.backend.connections());
        let ranges_left = tasks.len();
        if ranges_left > 0 && plan.table.relation.is_large() {
            plan.table.relation.backend.open_connections();
        }
        let mut planner = JoinSet::new();
        planner.spawn(async move {
            let mut readers = JoinSet::new();
            if let Err(error) = plan.start_readers(tasks, &sender, &mut readers).await {
                // This fails only if the reads were dropped.
                let _ = sender.send(Err(error)).await;
            }
            while readers.join_next().await.is_some() {}
        });
        Self {
            parts,
            current: None,
            ranges_left,
            _planner: planner,
        }
    }

    /// The next records, or `None` once every range was read to its end.
    pub(super) async fn next(&mut self) -> Result<Option<Piece>> {
        if self.ranges_left == 0 {
            return Ok(None);
        }
        let stopped = || Error::system("A reader of the table stopped early");
        let mut part = match self.current.take() {
            Some(part) => part,
            None => self.parts.recv().await.ok_or_else(stopped)??,
        };
        let piece = part.recv().await.ok_or_else(stopped)??;
        match &piece.end {
            Some(end) => self.ranges_left -= usize::from(end.is_last),
            None => self.current = Some(part),
        }
        Ok(Some(piece))
    }
}
