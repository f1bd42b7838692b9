//! Turns the changes that a connector decodes into records and checkpoints.
//!
//! A change that is sent again never gets a lower cursor than it had, even if the clock is set back. That
//! holds because a run saves the cursor that it starts from before its first record, and the number of
//! cursors that a change uses depends only on the log.

use futures_util::{StreamExt, TryStreamExt, stream};
use tidemark_protocol::{Batch, ChangeType, Record, Result, StreamId};

use super::cursors::Cursors;
use super::keys::{SavedKeys, StreamKeys};
use super::{CdcOptions, ChangeInfo, FollowedTable, JoinedStream, LocationFields, Log, LogState, Writer};

pub(super) const BATCH_BYTES: usize = 1 << 20;
/// With the keys in files, each batch waits for a file to be synced.
pub(super) const BATCH_BYTES_WITH_FILES: usize = 12 << 20;

/// How many streams write the files of their keys at once.
const CONCURRENT_WRITES: usize = 8;

/// Writes the records and checkpoints of one read of a log.
pub struct ChangeWriter<'a, L: Log> {
    pub(super) writer: &'a mut Writer<L>,
    pub(super) options: &'a CdcOptions,
    /// For each of the writer's streams, what the state saves of it. `None` until the stream has joined the
    /// log.
    pub(super) joined: Vec<Option<JoinedStream<L::SavedTable>>>,
    /// For each stream, the keys that it has delivered. `None` if it has no key, or while its table is read.
    pub(super) keys: Vec<Option<StreamKeys>>,
    /// The keys of streams that followed the log once, and do not now.
    pub(super) left_out: Vec<(StreamId, SavedKeys)>,
    pub(super) cursors: Cursors,
    /// The input state, with its cursor raised to the one that this run starts from. It is saved before the
    /// first record, and is `None` once any checkpoint was made.
    pub(super) initial_state: Option<LogState<L::Position, L::SavedTable>>,
    /// For each stream, whether it joined in this run. It then needs only deletions, since a snapshot
    /// follows.
    pub(super) is_joining: Vec<bool>,
    /// The position of the last checkpoint.
    pub(super) position: L::Position,
    /// `end_date`, in microseconds since 1970.
    pub(super) end: Option<i64>,
    pub(super) is_resumed: bool,
    pub(super) batch: Batch,
    /// The size at which the batch is sent.
    pub(super) batch_bytes: usize,
    /// The index of the stream of the batch's last record.
    pub(super) batch_stream: Option<usize>,
    /// The streams that were already warned that they may be out of date.
    pub(super) warned: Vec<usize>,
}

impl<L: Log> ChangeWriter<'_, L> {
    /// Whether the read starts at a position from the input state. Only then is it certain that the
    /// destination has every change before that position.
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// Whether the read must stop before a transaction that was committed at this time.
    pub fn is_past_end(&self, micros: i64) -> bool {
        self.end.is_some_and(|end| micros >= end)
    }

    /// Reserves `count` consecutive cursors, none below `lowest`, and returns the first.
    #[inline]
    pub fn reserve(&mut self, lowest: i64, count: u64) -> Result<i64> {
        self.cursors.reserve(lowest, count)
    }

    /// Call this when a log is abandoned, as after a failover. It raises the cursor above any records of that
    /// log that were sent after the last checkpoint.
    pub fn skip_cursors_ahead(&mut self) {
        self.cursors.skip_ahead();
    }

    /// Adds a record. `write` writes the row as a JSON object, and the change fields are appended to it.
    #[inline]
    pub fn push(
        &mut self,
        table: &FollowedTable<L::Table>,
        info: &ChangeInfo<impl LocationFields>,
        write: impl FnOnce(&mut Record<'_>) -> Result<()>,
    ) -> Result<()> {
        if self.batch_stream != Some(table.stream) {
            self.batch_stream = Some(table.stream);
            self.batch.switch_to(self.writer.streams()[table.stream].id());
        }
        let keys = &mut self.keys[table.stream];
        let mut entry = None;
        let pushed = self.batch.push(|record| {
            let start = record.data.len();
            write(record)?;
            crate::allocator::note_row(record.data.len() - start);
            if let Some(keys) = keys {
                entry = keys.entry(record, start, info.change == ChangeType::Deleted);
            }
            // The change fields go in place of the closing brace.
            record.data.pop();
            table.fields.write(info, record.data);
            Ok(())
        });
        if let Err(error) = pushed {
            return Err(error.context(format!("Stream {}", table.common.id)));
        }
        if let (Some(keys), Some(entry)) = (keys, entry) {
            keys.add(entry);
        }
        Ok(())
    }

    /// Sends the batch if it is full.
    #[inline]
    pub async fn flush_if_full(&mut self) -> Result<()> {
        if self.batch.size() >= self.batch_bytes {
            self.flush().await?;
        }
        Ok(())
    }

    /// Whether a checkpoint is due, counting `waiting` records that the caller has yet to push.
    pub fn is_checkpoint_due(&self, waiting: u64) -> bool {
        self.writer.is_checkpoint_due(self.batch.records() + waiting)
    }

    /// Sends the batch and saves `position`. The caller must have pushed every change before that position.
    pub async fn checkpoint(&mut self, position: L::Position) -> Result<()> {
        self.flush().await?;
        self.position = position;
        self.initial_state = None;
        let state = self.log_state().await?;
        self.writer.checkpoint(&state)
    }

    /// The state to save. It also saves the streams' keys, if those are in files.
    pub(super) async fn log_state(&mut self) -> Result<LogState<L::Position, L::SavedTable>> {
        let mut saves = Vec::new();
        for (joined, keys) in self.joined.iter_mut().zip(&mut self.keys) {
            if let (Some(joined), Some(keys)) = (joined, keys) {
                saves.push(async {
                    joined.keys = Some(keys.save().await?);
                    Ok(())
                });
            }
        }
        run_all(saves).await?;
        let has_joined = |id: &StreamId| self.joined.iter().flatten().any(|joined| joined.stream == *id);
        self.left_out.retain(|(id, _)| !has_joined(id));
        Ok(LogState {
            position: self.position.clone(),
            cursor: self.cursors.last(),
            streams: self.joined.iter().flatten().cloned().collect(),
            left_out: self.left_out.clone(),
        })
    }

    /// Whether a table needs only its deletions, because a snapshot of all its rows follows.
    #[inline]
    pub fn wants_only_deletions(&self, table: &FollowedTable<L::Table>) -> bool {
        self.is_joining[table.stream]
    }

    /// What the next checkpoint saves of a table, if the table has joined the log.
    pub fn saved_table(&mut self, table: &FollowedTable<L::Table>) -> Option<&mut L::SavedTable> {
        self.joined[table.stream]
            .as_mut()
            .map(|joined| &mut joined.saved_table)
    }

    async fn flush(&mut self) -> Result<()> {
        // No record may leave with a cursor that the clock has not reached. A run with no state could reuse
        // it.
        let wait = self.cursors.time_ahead_of_clock();
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        if self.batch.records() == 0 {
            return Ok(());
        }
        if let Some(initial_state) = self.initial_state.take() {
            self.writer.checkpoint(&initial_state)?;
        }
        let mut notes = Vec::new();
        for keys in self.keys.iter_mut().flatten().filter(|keys| keys.has_pending()) {
            notes.push(keys.note());
        }
        run_all(notes).await?;
        let full = std::mem::replace(&mut self.batch, self.writer.batch());
        self.batch_stream = None;
        self.writer.send(full).await?;
        // This takes back the buffer that was just sent, so that only one grows to the full size.
        self.batch = self.writer.batch();
        Ok(())
    }
}

async fn run_all(writes: Vec<impl Future<Output = Result<()>>>) -> Result<()> {
    stream::iter(writes)
        .buffer_unordered(CONCURRENT_WRITES)
        .try_collect()
        .await
}
