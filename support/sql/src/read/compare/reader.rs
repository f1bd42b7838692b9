//! Reads one range, or a part of one, and turns its changed rows into records.
//!
//! Whether a row is sent depends only on the hash of its record. A version merely saves reading a row that
//! has not been written.

use std::collections::HashSet;
use std::sync::Arc;

use tidemark_protocol::{Batch, Result};
use tidemark_table::row_index::{Block, Delivered, Entry, FoundRow, Key, Range, RangeDiff, RowHash};
use tokio::sync::mpsc;

use super::ComparedTable;
use super::order::Part;
use super::planner::{Plan, Task};
use crate::backend::{Backend, RawRow, RowSink};

/// The records of a part, or some of them.
pub(super) struct Piece {
    /// Deletions to send before the records.
    pub(super) deleted_early: Vec<Key>,
    pub(super) records: Batch,
    /// The key and hash of each record.
    pub(super) sent: Vec<Entry>,
    /// Comes with a part's last piece.
    pub(super) end: Option<PartEnd>,
}

pub(super) struct PartEnd {
    pub(super) task: Arc<Task>,
    /// What the index holds for the part once its records were sent.
    pub(super) range: Range,
    /// Set if the last piece has a record for every row of the part. `range` then lacks its block, because one
    /// file can be both that block and the note of the records.
    pub(super) unsaved_block: Option<Block>,
    /// Whether this part ends the task's range.
    pub(super) is_last: bool,
}

pub(super) async fn read<B: Backend>(
    plan: Arc<Plan<B>>,
    task: Arc<Task>,
    part: Part<B::Transaction>,
    sender: mpsc::Sender<Result<Piece>>,
) {
    let last_piece = read_part(&plan, task, part, &sender).await;
    // This fails only if the reads were dropped.
    let _ = sender.send(last_piece).await;
}

async fn read_part<B: Backend>(
    plan: &Plan<B>,
    task: Arc<Task>,
    part: Part<B::Transaction>,
    sender: &mpsc::Sender<Result<Piece>>,
) -> Result<Piece> {
    let table = &*plan.table;
    let mut transaction = part.transaction;
    let loading = load(plan, &task, &mut transaction);
    let delivered = task.delivered.get_or_try_init(|| loading).await?;
    let is_new = task.range.table_rows == 0;
    let expected_rows = plan.range_rows() as usize;
    let mut changes = Changes {
        plan,
        sender,
        diff: RangeDiff::new(Arc::clone(delivered), expected_rows),
        wanted: None,
        piece: empty_piece(table),
        buffer: Vec::new(),
        sent_records: 0,
        sent_bytes: 0,
    };
    if is_new {
        changes.piece.sent.reserve(expected_rows);
    }
    if part.is_first {
        changes.piece.deleted_early = delivered.deleted_early().to_vec();
    }
    let condition = &part.condition;
    if delivered.has_sums() {
        changes.check_sums(&mut transaction, condition).await?;
    } else if table.version.is_some() && delivered.has_versions() {
        changes.read_written_rows(&mut transaction, condition).await?;
    }
    if changes.wanted.as_ref().is_none_or(|keys| !keys.is_empty()) {
        changes.read(&mut transaction, condition).await?;
    }
    B::finish(transaction).await;

    let Changes { diff, mut piece, .. } = changes;
    let records = changes.sent_records + piece.records.records();
    if records > 0 && (!part.is_last || is_new) {
        plan.learn(records, changes.sent_bytes + piece.records.size());
    }
    let (table_rows, version_sum) = (diff.rows(), diff.version_sum());
    let block = diff.into_block().ok_or_else(|| table.repeated_key_error())?;
    let mut range = Range {
        table_rows,
        version_sum,
        ..Range::unread(part.last)
    };
    let mut unsaved_block = None;
    if piece.sent.len() == block.keys() {
        piece.sent = Vec::new();
        unsaved_block = Some(block);
    } else {
        range.block = plan.store.put(&block, task.range.block.as_ref()).await?;
    }
    piece.end = Some(PartEnd {
        task: Arc::clone(&task),
        range,
        unsaved_block,
        is_last: part.is_last,
    });
    Ok(piece)
}

async fn load<B: Backend>(
    plan: &Plan<B>,
    task: &Task,
    transaction: &mut B::Transaction,
) -> Result<Arc<Delivered>> {
    let table = &*plan.table;
    let block = match &task.range.block {
        Some(stored) => plan.store.load(stored).await?,
        None => Block::default(),
    };
    let mut delivered = Delivered::new(block, Arc::clone(&plan.overlay));
    // Otherwise the deletions are known only at the range's end, when some of its rows may have been sent.
    if table.can_respell_keys && task.range.block.is_some() {
        let mark = |key| delivered.mark_present(&key);
        table
            .for_each_key(transaction, &task.condition(table), mark)
            .await?;
        delivered.delete_early();
    }
    Ok(Arc::new(delivered))
}

fn empty_piece<B: Backend>(table: &ComparedTable<B>) -> Piece {
    Piece {
        deleted_early: Vec::new(),
        records: table.relation.batches.empty(),
        sent: Vec::new(),
        end: None,
    }
}

/// Takes whole rows, and keeps the records of those that changed.
struct Changes<'a, B> {
    plan: &'a Plan<B>,
    sender: &'a mpsc::Sender<Result<Piece>>,
    diff: RangeDiff,
    /// If set, the only keys that are still to be read. `diff` already has the others.
    wanted: Option<HashSet<Key>>,
    piece: Piece,
    buffer: Vec<u8>,
    /// What earlier pieces held.
    sent_records: u64,
    sent_bytes: usize,
}

impl<B: Backend> Changes<'_, B> {
    async fn read(&mut self, transaction: &mut B::Transaction, condition: &str) -> Result<()> {
        let table = &*self.plan.table;
        let query = table.query(&table.rows, condition);
        table.relation.backend.fetch(transaction, &query, self).await
    }

    /// Hashes every row, to find the groups of rows whose sum has changed. Only their rows are still wanted.
    async fn check_sums(&mut self, transaction: &mut B::Transaction, condition: &str) -> Result<()> {
        let table = &*self.plan.table;
        let mut hashes = Hashes {
            table,
            rows: Vec::new(),
            scratch: table.relation.batches.empty(),
            buffer: Vec::new(),
        };
        let query = table.query(&table.rows, condition);
        table
            .relation
            .backend
            .fetch(transaction, &query, &mut hashes)
            .await?;
        table.relation.batches.discard(hashes.scratch);
        if table.relation.is_restated {
            // Every row is read next, and those outside the dates keep the hashes that are proved here.
            hashes
                .rows
                .iter_mut()
                .for_each(|(row, _)| row.is_held_back = false);
            self.diff.check_sums(&hashes.rows);
            return Ok(());
        }
        self.diff.check_sums(&hashes.rows);
        let mut wanted = HashSet::new();
        for (row, hash) in hashes.rows {
            if !self.diff.is_changed(&row, hash) {
                self.diff.add(row, hash);
            } else if !wanted.insert(row.key) {
                return Err(table.repeated_key_error());
            }
        }
        self.wanted = Some(wanted);
        Ok(())
    }

    /// Lists the rows' versions, and reads the rows with a new one by their address if they are few. A row
    /// that was written again in between has moved, and is still wanted afterwards.
    async fn read_written_rows(&mut self, transaction: &mut B::Transaction, condition: &str) -> Result<()> {
        let table = &*self.plan.table;
        let mut versions = Versions {
            table,
            diff: &mut self.diff,
            written: HashSet::new(),
            addresses: Vec::new(),
            buffer: Vec::new(),
        };
        let query = table.query(&table.versions, condition);
        table
            .relation
            .backend
            .fetch(transaction, &query, &mut versions)
            .await?;
        let Versions {
            written, addresses, ..
        } = versions;
        self.wanted = Some(written);
        if !addresses.is_empty() && addresses.len() as u64 <= self.diff.rows() / 4 {
            let at_addresses = format!("{condition} AND {}", B::at_addresses(&addresses));
            self.read(transaction, &at_addresses).await?;
        }
        Ok(())
    }
}

impl<B: Backend> RowSink for Changes<'_, B> {
    #[inline]
    fn add(&mut self, row: &impl RawRow) -> Result<bool> {
        let table = &*self.plan.table;
        let mut found = table.found(&table.rows, row, &mut self.buffer)?;
        if self
            .wanted
            .as_mut()
            .is_some_and(|wanted| !wanted.remove(&found.key))
        {
            return Ok(false);
        }
        // Only files have room for versions.
        if table.hashes_raw_rows && self.plan.store.has_files() {
            found.version = table.raw_version(row)?;
        }
        let is_restated = table.relation.is_restated;
        let unsettled = if is_restated {
            Some(found)
        } else {
            self.diff.add_unread(found)
        };
        let Some(found) = unsettled else {
            return Ok(false);
        };
        let Piece { records, sent, .. } = &mut self.piece;
        records.push_if(|record| {
            let start = record.data.len();
            row.encode(record)?;
            crate::allocator::note_row(record.data.len() - start);
            let hash = table.hasher.hash(record, start);
            let key = found.key.clone();
            let change = if is_restated {
                self.diff.restate(found, hash)
            } else {
                self.diff.add(found, hash)
            };
            let Some(change) = change else {
                return Ok(false);
            };
            sent.push(Entry::new(key, hash));
            record.data.pop();
            record.data.extend_from_slice(table.trailers.of(change));
            Ok(true)
        })?;
        Ok(records.size() >= self.plan.piece_bytes)
    }

    async fn flush(&mut self) {
        let piece = std::mem::replace(&mut self.piece, empty_piece(&self.plan.table));
        self.sent_records += piece.records.records();
        self.sent_bytes += piece.records.size();
        // These fail only if the reads were dropped, which stops this task too.
        let _ = self.sender.send(Ok(piece)).await;
        // Wait until the piece was taken before reading more rows, so that memory stays bounded.
        let _ = self.sender.reserve().await;
    }
}

/// Takes whole rows, and keeps only their hashes.
struct Hashes<'a, B> {
    table: &'a ComparedTable<B>,
    rows: Vec<(FoundRow, RowHash)>,
    scratch: Batch,
    buffer: Vec<u8>,
}

impl<B: Backend> RowSink for Hashes<'_, B> {
    #[inline]
    fn add(&mut self, row: &impl RawRow) -> Result<bool> {
        let found = self.table.found(&self.table.rows, row, &mut self.buffer)?;
        let mut hash = RowHash::UNKNOWN;
        let outcome = self.scratch.push_if(|record| {
            let start = record.data.len();
            row.encode(record)?;
            hash = self.table.hasher.hash(record, start);
            Ok(false)
        });
        // A bad value outside the dates must not fail the stream.
        if !found.is_held_back {
            outcome?;
        }
        self.rows.push((found, hash));
        Ok(false)
    }
}

/// Takes keys and versions, and keeps the rows that were written since they were delivered.
struct Versions<'a, B> {
    table: &'a ComparedTable<B>,
    diff: &'a mut RangeDiff,
    written: HashSet<Key>,
    addresses: Vec<Vec<u8>>,
    buffer: Vec<u8>,
}

impl<B: Backend> RowSink for Versions<'_, B> {
    #[inline]
    fn add(&mut self, row: &impl RawRow) -> Result<bool> {
        let list = &self.table.versions;
        let found = self.table.found(list, row, &mut self.buffer)?;
        if let Some(written) = self.diff.add_unread(found) {
            if !self.written.insert(written.key) {
                return Err(self.table.repeated_key_error());
            }
            self.addresses
                .push(row.field(list.last_field)?.unwrap_or_default().to_vec());
        }
        Ok(false)
    }
}
