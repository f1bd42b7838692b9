//! Takes the changes that a connector decodes.
//!
//! The cursor that a run starts from is saved before its first record, and how many cursors a change takes depends
//! only on the log. So even if the clock is set back, a change that is sent again gets no lower cursor than it had.

use tidemark_protocol::{Batch, Error, Record, Result};
use tidemark_table::basis::StaleRows;

use super::cursors::Cursors;
use super::options::{OnLoss, Snapshot};
use super::{CdcOptions, ChangeInfo, FollowedTable, JoinedStream, LocationFields, Log, LogState, Writer};
use crate::read::StreamState;

const BATCH_BYTES: usize = 1 << 20;

/// The records and checkpoints of one read of a log.
pub struct ChangeWriter<'a, L: Log> {
    pub(super) writer: &'a mut Writer<L>,
    pub(super) options: &'a CdcOptions,
    /// For each of the writer's streams, its saved entry, once it has joined the log.
    pub(super) joined: Vec<Option<JoinedStream<L::SavedTable>>>,
    pub(super) cursors: Cursors,
    /// The input state with the cursor that this run starts from, until that cursor is saved.
    pub(super) initial_state: Option<LogState<L::Position, L::SavedTable>>,
    /// For each stream, whether it joined in this run, so that its snapshot will replace all but its deletions.
    pub(super) is_joining: Vec<bool>,
    /// The position of the last checkpoint.
    pub(super) position: L::Position,
    /// `end_date`, in microseconds since 1970.
    pub(super) end: Option<i64>,
    pub(super) is_resumed: bool,
    pub(super) batch: Batch,
    /// The stream that the batch now takes records of.
    pub(super) batch_stream: Option<usize>,
    /// The streams that were told once of rows that they may miss.
    pub(super) warned: Vec<usize>,
}

impl<L: Log> ChangeWriter<'_, L> {
    /// Whether the read starts at a position that came back as input state, and so was delivered.
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// Whether the read must stop before a transaction that was committed at this time.
    pub fn is_past_end(&self, micros: i64) -> bool {
        self.end.is_some_and(|end| micros >= end)
    }

    /// Sets `count` cursors aside, from `lowest` on if that is still free, and gives the first.
    #[inline]
    pub fn reserve(&mut self, lowest: i64, count: u64) -> Result<i64> {
        self.cursors.reserve(lowest, count)
    }

    /// Raises the cursor above the records of an abandoned log, which may have arrived with no checkpoint after them.
    pub fn skip_cursors_ahead(&mut self) {
        self.cursors.skip_ahead();
    }

    /// Adds a record, whose row `write` produces.
    #[inline]
    pub fn push(
        &mut self,
        table: &FollowedTable<L::Table>,
        info: &ChangeInfo<impl LocationFields>,
        write: impl FnOnce(&mut Record<'_>) -> Result<()>,
    ) -> Result<()> {
        if self.batch_stream.replace(table.stream) != Some(table.stream) {
            self.batch.switch_to(self.writer.streams()[table.stream].id());
        }
        let pushed = self.batch.push(|record| {
            write(record)?;
            record.data.pop();
            table.fields.write(info, record.data);
            Ok(())
        });
        match pushed {
            Ok(_) => Ok(()),
            Err(error) => Err(error.context(format!("Stream {}", table.common.id))),
        }
    }

    /// Writes the records so far, if they are many.
    #[inline]
    pub async fn flush_if_full(&mut self) -> Result<()> {
        if self.batch.size() >= BATCH_BYTES {
            self.flush().await
        } else {
            Ok(())
        }
    }

    /// Whether to make a checkpoint, with so many records still to be pushed.
    pub fn is_checkpoint_due(&self, waiting: u64) -> bool {
        self.writer.is_checkpoint_due(self.batch.records() + waiting)
    }

    /// Promises that every change before a position has been pushed.
    pub async fn checkpoint(&mut self, position: L::Position) -> Result<()> {
        self.flush().await?;
        self.position = position;
        self.initial_state = None;
        self.writer.checkpoint(&self.log_state())
    }

    pub(super) fn log_state(&self) -> LogState<L::Position, L::SavedTable> {
        let streams = self.joined.iter().flatten().cloned().collect();
        LogState {
            position: self.position.clone(),
            cursor: self.cursors.last(),
            streams,
        }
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

    /// Has a table read again after the log, since its rows have values that the log does not show.
    pub fn reread(&mut self, table: &FollowedTable<L::Table>, cause: &str) -> Result<()> {
        self.reread_rows(table, StaleRows::everything(), cause)
    }

    /// Like [`reread`](Self::reread), for only the rows that have a value in a column which a change lacks.
    pub fn reread_column(&mut self, table: &FollowedTable<L::Table>, name: &str, cause: &str) -> Result<()> {
        self.reread_rows(table, StaleRows::column(name), cause)
    }

    pub(super) fn reread_rows(
        &mut self,
        table: &FollowedTable<L::Table>,
        rows: StaleRows,
        cause: &str,
    ) -> Result<()> {
        let id = &table.common.id;
        let (mut due, has_begun) = match self.writer.streams()[table.stream].state()? {
            Some(StreamState::Captured {}) => (StaleRows::default(), false),
            Some(StreamState::Due(due)) => (due, false),
            Some(StreamState::Scan(unfinished)) => (unfinished.rows, true),
            // The stream's first snapshot is still to come.
            _ => return Ok(()),
        };
        if self.options.snapshot == Snapshot::Never {
            if self.is_first_warning(table) {
                log::warn!(
                    "Stream {id} is out of date, because {cause}. To fix it, set `snapshot` to initial, and reset the stream."
                );
            }
            return Ok(());
        }
        let before = due.clone();
        due.add(rows);
        if due == before && !has_begun {
            return Ok(());
        }
        if due.is_everything() {
            log::warn!(
                "Stream {id} gets a new snapshot, because {cause}. It cannot report rows that are gone."
            );
        } else {
            log::info!("Stream {id} sends the rows again that are affected, because {cause}.");
        }
        self.writer.set_state(table.stream, Some(&StreamState::Due(due)))
    }

    /// Fails because some changes of a table cannot be read. A snapshot would not make up for a deletion among them.
    pub fn report_gap(&mut self, table: &FollowedTable<L::Table>, cause: &str) -> Result<()> {
        let outcome = self.accept_loss(table, &format!("some changes cannot be read, because {cause}"));
        outcome.map_err(|error| error.context(format!("Stream {}", table.common.id)))
    }

    /// Fails because the destination may hold rows that no change will remove, unless the stream has sent
    /// none or the user has chosen a new snapshot.
    pub(super) fn accept_loss(&mut self, table: &FollowedTable<L::Table>, problem: &str) -> Result<()> {
        if !self.has_delivered(table)? {
            return Ok(());
        }
        if self.options.invalid_cdc_cursor_position_behavior == OnLoss::Resync {
            return self.reread(table, problem);
        }
        Err(Error::config(format!(
            "{problem}. Then reset the stream, and clear its table in the destination. Or, to take a new snapshot \
             that cannot report the rows deleted meanwhile, set `invalid_cdc_cursor_position_behavior` to \
             \"Re-sync data\" for one run."
        )))
    }

    /// Warns of rows that were removed with no change logged for each, as by TRUNCATE.
    pub fn warn_of_unlogged_deletions(&self, table: &FollowedTable<L::Table>, how: &str) {
        log::warn!(
            "Stream {}: {how}. The log does not name the rows that went, so they stay in the destination. To drop \
             them, clear the stream there and here.",
            table.common.id
        );
    }

    /// Warns that the log does not name some rows that may have left a table before its first snapshot.
    pub fn warn_of_unnamed_deletions(&mut self, table: &FollowedTable<L::Table>) {
        if self.is_first_warning(table) {
            log::warn!(
                "Stream {}: some deletions from before its snapshot cannot be sent, because they were logged without \
                 its present key. If the destination has rows from an earlier sync, clear its table and reset the stream.",
                table.common.id
            );
        }
    }

    /// Whether rows of a table may have been sent. If not, the stream is new, or the user has reset it.
    pub(super) fn has_delivered(&self, table: &FollowedTable<L::Table>) -> Result<bool> {
        let state = self.writer.streams()[table.stream].state()?;
        Ok(matches!(
            state,
            Some(StreamState::Due(_) | StreamState::Scan(_) | StreamState::Captured {})
        ))
    }

    fn is_first_warning(&mut self, table: &FollowedTable<L::Table>) -> bool {
        let is_first = !self.warned.contains(&table.stream);
        if is_first {
            self.warned.push(table.stream);
        }
        is_first
    }

    async fn flush(&mut self) -> Result<()> {
        let lead = self.cursors.lead();
        if !lead.is_zero() {
            tokio::time::sleep(lead).await;
        }
        if self.batch.records() == 0 {
            return Ok(());
        }
        if let Some(initial_state) = self.initial_state.take() {
            self.writer.checkpoint(&initial_state)?;
        }
        let full = std::mem::replace(&mut self.batch, self.writer.batch());
        self.batch_stream = None;
        self.writer.send(full).await
    }
}
