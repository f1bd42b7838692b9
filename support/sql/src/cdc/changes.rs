//! Takes the changes that a connector decodes.
//!
//! The cursor that a run starts from is saved before its first record, and how many cursors a change takes depends
//! only on the log. So even if the clock is set back, a change that is sent again gets no lower cursor than it had.

use tidemark_protocol::{Batch, Error, Record, Result};

use super::cursors::Cursors;
use super::options::{OnLoss, Snapshot};
use super::{Followed, Log, Member, Options, Shared, Stamp, Writer};
use crate::basis::Stale;
use crate::read::State;

const BATCH_BYTES: usize = 1 << 20;

/// The records and checkpoints of one read of a log.
pub struct Changes<'a, L: Log> {
    pub(super) writer: &'a mut Writer<L>,
    pub(super) options: &'a Options,
    /// One for each of the writer's streams.
    pub(super) members: Vec<Option<Member<L::Memo>>>,
    pub(super) cursors: Cursors,
    /// The input state with the cursor that this run starts from, until that cursor is saved.
    pub(super) opening: Option<Shared<L::Position, L::Memo>>,
    /// For each stream, whether it joined in this run, so that its snapshot will replace all but its deletions.
    pub(super) is_joining: Vec<bool>,
    /// That of the last checkpoint.
    pub(super) position: L::Position,
    /// `end_date`, in microseconds since 1970.
    pub(super) end: Option<i64>,
    pub(super) is_resumed: bool,
    pub(super) batch: Batch,
    /// The stream that the batch now takes records of.
    pub(super) addressee: Option<usize>,
    /// The streams that were told once of rows that they may miss.
    pub(super) warned: Vec<usize>,
}

impl<L: Log> Changes<'_, L> {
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

    /// Lifts the cursor clear of a log that is left behind, whose records may have arrived with no checkpoint after them.
    pub fn leap(&mut self) {
        self.cursors.leap();
    }

    /// Adds a record, whose row `write` produces.
    #[inline]
    pub fn push(
        &mut self,
        table: &Followed<L::Table>,
        stamp: &Stamp<'_>,
        write: impl FnOnce(&mut Record<'_>) -> Result<()>,
    ) -> Result<()> {
        if self.addressee.replace(table.stream) != Some(table.stream) {
            self.batch.switch_to(self.writer.streams()[table.stream].id());
        }
        let pushed = self.batch.push(|record| {
            write(record)?;
            record.data.pop();
            table.trailer.write(stamp, record.data);
            Ok(())
        });
        pushed
            .map(drop)
            .map_err(|error| error.context(format!("Stream {}", table.shape.id)))
    }

    /// Writes the records so far, if they are many.
    #[inline]
    pub async fn make_room(&mut self) -> Result<()> {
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
        (self.position, self.opening) = (position, None);
        self.writer.checkpoint(&self.shared())
    }

    pub(super) fn shared(&self) -> Shared<L::Position, L::Memo> {
        let streams = self.members.iter().flatten().cloned().collect();
        Shared {
            position: self.position.clone(),
            cursor: self.cursors.last(),
            streams,
        }
    }

    /// Whether a table needs only its deletions, because a snapshot of all its rows follows.
    #[inline]
    pub fn wants_only_deletions(&self, table: &Followed<L::Table>) -> bool {
        self.is_joining[table.stream]
    }

    /// What is remembered of a table that is being followed.
    pub fn memo(&mut self, table: &Followed<L::Table>) -> Option<&mut L::Memo> {
        self.members[table.stream].as_mut().map(|member| &mut member.memo)
    }

    /// Has a table read again after the log, since its rows have values that the log does not show.
    pub fn reread(&mut self, table: &Followed<L::Table>, cause: &str) -> Result<()> {
        self.reread_rows(table, Stale::everything(), cause)
    }

    /// The same for only the rows that have a value in one column, which a change lacks.
    pub fn reread_column(&mut self, table: &Followed<L::Table>, name: &str, cause: &str) -> Result<()> {
        self.reread_rows(table, Stale::column(name), cause)
    }

    pub(super) fn reread_rows(&mut self, table: &Followed<L::Table>, rows: Stale, cause: &str) -> Result<()> {
        let id = &table.shape.id;
        let (mut due, has_begun) = match self.writer.streams()[table.stream].state()? {
            Some(State::Captured {}) => (Stale::default(), false),
            Some(State::Due(due)) => (due, false),
            Some(State::Scan(unfinished)) => (unfinished.rows, true),
            // Its first snapshot is still to come.
            _ => return Ok(()),
        };
        if self.options.snapshot == Snapshot::Never {
            if self.warn_once(table) {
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
        self.writer.set_state(table.stream, Some(&State::Due(due)))
    }

    /// Fails because some changes of a table cannot be read. A snapshot would not make up for a deletion among them.
    pub fn gap(&mut self, table: &Followed<L::Table>, cause: &str) -> Result<()> {
        let outcome = self.accept_loss(table, &format!("some changes cannot be read, because {cause}"));
        outcome.map_err(|error| error.context(format!("Stream {}", table.shape.id)))
    }

    /// Fails because the destination may hold rows that no change will remove, unless it holds none of the stream's
    /// or the user has chosen a new snapshot.
    pub(super) fn accept_loss(&mut self, table: &Followed<L::Table>, problem: &str) -> Result<()> {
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

    /// Tells of rows that went without a change each, as by TRUNCATE.
    pub fn emptied(&self, table: &Followed<L::Table>, how: &str) {
        log::warn!(
            "Stream {}: {how}. The log does not name the rows that went, so they stay in the destination. To drop \
             them, clear the stream there and here.",
            table.shape.id
        );
    }

    /// Tells that the log does not name some rows that may have left a table before its first snapshot.
    pub fn warn_of_unnamed_deletions(&mut self, table: &Followed<L::Table>) {
        if self.warn_once(table) {
            log::warn!(
                "Stream {}: some deletions from before its snapshot cannot be sent, because they were logged without \
                 its present key. If the destination has rows from an earlier sync, clear its table and reset the stream.",
                table.shape.id
            );
        }
    }

    /// Whether rows of a table may have been sent. If not, the stream is new, or the user has reset it.
    pub(super) fn has_delivered(&self, table: &Followed<L::Table>) -> Result<bool> {
        let state = self.writer.streams()[table.stream].state()?;
        Ok(matches!(
            state,
            Some(State::Due(_) | State::Scan(_) | State::Captured {})
        ))
    }

    fn warn_once(&mut self, table: &Followed<L::Table>) -> bool {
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
        if let Some(opening) = self.opening.take() {
            self.writer.checkpoint(&opening)?;
        }
        let full = std::mem::replace(&mut self.batch, self.writer.batch());
        self.addressee = None;
        self.writer.send(full).await
    }
}
