//! The second half of a run: reading the tables that the log alone cannot keep right.
//!
//! Everything here is sent at the position that the log was read to, once every commit before that position
//! is visible. Deletions get a lower cursor than rows, and both get a lower one than any later change.

use std::sync::Arc;

use chrono::Utc;
use futures_util::future::join_all;
use tidemark_protocol::{Batch, ChangeType, Error, LockedStreams, Readiness, Result};
use tidemark_table::basis::StaleRows;
use tidemark_table::row_index::{KeyColumns, SavedIndex, TooManyKeys};

use super::keys::{HAD_UNLOGGED_CHANGES, SavedKeys, SharedKeys, StreamKeys};
use super::{ChangeInfo, ChangeWriter, FollowedTable, Log};
use crate::backend::CompareSupport;
use crate::read::compare::{self, ComparedTable, Destination, Progress, Trailers};
use crate::read::{ReadMode, StreamState};
use crate::source::{MAX_PASSES, restless_table_error};
use crate::{Connector, SqlSource};

/// A table that must be read.
struct Job<'a, T> {
    table: &'a FollowedTable<T>,
    needs_snapshot: bool,
    /// Whether the stream had no state: it is new, or the user has reset it.
    is_new: bool,
}

impl<L: Log> ChangeWriter<'_, L> {
    /// Sends the deletions that the log does not name, takes the snapshots that are due, and compares the
    /// tables that can change without being logged.
    pub(super) async fn read_tables(
        &mut self,
        source: &SqlSource<impl Connector<Backend = L::Backend>>,
        log: &mut L,
        tables: &[FollowedTable<L::Table>],
    ) -> Result<()> {
        let mut jobs = Vec::new();
        for table in tables {
            jobs.extend(self.job_for(log, table).await?);
        }
        let position = self.position.clone();
        if !jobs.is_empty() {
            // The position is saved before any row is sent. If a sent row is then deleted, the next run finds
            // the deletion in the log.
            let cursor = self.reserve(L::cursor(&position), 2)?;
            self.checkpoint(position.clone()).await?;
            let sends_rows = jobs
                .iter()
                .any(|job| job.needs_snapshot || job.table.unlogged_changes.is_some());
            if sends_rows && self.is_past_end(Utc::now().timestamp_micros()) {
                log::warn!("A snapshot shows its table as it is now, though `end_date` is earlier.");
            }
            log.wait_until_visible().await?;
            self.run_unlocked_jobs_first(source, jobs, cursor).await?;
        }
        for (stream, keys) in self.keys.iter_mut().enumerate() {
            if let Some(keys) = keys
                && let Err(error) = keys.merge_notes_if_due().await
            {
                self.writer.fail(stream, error);
            }
        }
        if self.joined.iter().any(Option::is_some) {
            self.checkpoint(position).await?;
        }
        Ok(())
    }

    /// What must be read of a table, if anything. A table that needs a snapshot joins the log here.
    async fn job_for<'t>(
        &mut self,
        log: &L,
        table: &'t FollowedTable<L::Table>,
    ) -> Result<Option<Job<'t, L::Table>>> {
        let is_new = !self.has_delivered(table)?;
        self.undo_unexplained_read(table)?;
        let needs_snapshot = self.needs_snapshot(table.stream)?;
        if is_new {
            let due = StreamState::Due(StaleRows::everything());
            self.writer.set_state(table.stream, Some(&due))?;
        }
        self.join(log, table).await?;
        let mut needs_read = needs_snapshot;
        if let Some(keys) = &mut self.keys[table.stream] {
            if let Err(error) = keys.require_no_unsent_deletions() {
                self.writer.fail(table.stream, error);
                return Ok(None);
            }
            // This lasts until the snapshot has ended, since the state may lack the keys that it has sent.
            keys.saved.needs_scan |= needs_snapshot;
            needs_read |= keys.saved.comparison.is_some() || (keys.saved.needs_scan && keys.index.is_some());
            if is_new
                && keys.saved.comparison.is_some()
                && let Some(index) = &mut keys.index
            {
                index.forget_rows().await?;
            }
        }
        Ok(needs_read.then_some(Job {
            table,
            needs_snapshot,
            is_new,
        }))
    }

    /// Schedules a snapshot if a failed run has sent rows or deletions from the table. Its reason may be gone, as
    /// after a swap that was swapped back, and its records would then stay wrong.
    fn undo_unexplained_read(&mut self, table: &FollowedTable<L::Table>) -> Result<()> {
        if let Some(keys) = &mut self.keys[table.stream]
            && std::mem::take(&mut keys.saved.has_unexplained_read)
        {
            const CAUSE: &str = "a run whose state was lost has read its table";
            self.report_removal(table, CAUSE)?;
            self.reread(table, CAUSE)?;
        }
        Ok(())
    }

    /// Whether the log shows all that happens to a table from now on. With an `end_date` in the past, it may
    /// still hold changes that an unlogged one has overwritten.
    fn is_wholly_logged(&self, table: &FollowedTable<L::Table>) -> bool {
        table.unlogged_changes.is_none() && !self.is_past_end(Utc::now().timestamp_micros())
    }

    fn needs_snapshot(&self, stream: usize) -> Result<bool> {
        let state = self.writer.streams()[stream].state()?;
        Ok(!matches!(state, Some(StreamState::Captured {})))
    }

    /// Runs the jobs of the tables that are not locked, and then each of the others as its lock ends.
    async fn run_unlocked_jobs_first<'t>(
        &mut self,
        source: &SqlSource<impl Connector<Backend = L::Backend>>,
        jobs: Vec<Job<'t, L::Table>>,
        cursor: i64,
    ) -> Result<()> {
        // A single stream holds up no other, so it simply waits for a lock.
        if self.joined.len() == 1 {
            return self.run_jobs(source, jobs, cursor).await;
        }
        let probe = |job: &Job<'t, L::Table>| source.connector.probe(&job.table.common.id);
        let probes = join_all(jobs.iter().map(probe).collect::<Vec<_>>()).await;
        let (mut unlocked, mut locked) = (Vec::new(), Vec::new());
        for (job, readiness) in jobs.into_iter().zip(probes) {
            if readiness == Readiness::Locked {
                locked.push(job);
            } else {
                unlocked.push(job);
            }
        }
        self.run_jobs(source, unlocked, cursor).await?;
        let mut queue = LockedStreams::new(locked, &source.settings);
        while let Some(job) = queue.next().await {
            if probe(&job).await != Readiness::Locked {
                self.run_jobs(source, vec![job], cursor).await?;
            } else if let Some((job, error)) = queue.postpone(job) {
                self.writer.fail(job.table.stream, error);
            }
        }
        Ok(())
    }

    /// First settles the keys of every table, and then takes the snapshots. Deletions get `cursor`, and rows the
    /// next one.
    async fn run_jobs(
        &mut self,
        source: &SqlSource<impl Connector<Backend = L::Backend>>,
        jobs: Vec<Job<'_, L::Table>>,
        cursor: i64,
    ) -> Result<()> {
        let position = self.position.clone();
        let trailers = |table: &FollowedTable<L::Table>| {
            let deletion = ChangeInfo {
                change: ChangeType::Deleted,
                cursor,
                micros: Utc::now().timestamp_micros(),
                location: position.clone(),
            };
            Trailers::new(&table.fields, deletion, cursor + 1)
        };
        let mut snapshots = Vec::new();
        for job in jobs {
            let stream = job.table.stream;
            match self.settle_keys(source, &job, &trailers(job.table)).await {
                Ok(()) if self.needs_snapshot(stream)? => snapshots.push(job.table),
                Ok(()) => self.mark_read(stream),
                Err(error) => self.writer.fail(stream, error),
            }
            if self.is_checkpoint_due(0) {
                self.checkpoint(position.clone()).await?;
            }
        }
        if !snapshots.is_empty() {
            // This saves the listed keys, which a snapshot's own checkpoints do not.
            self.checkpoint(position.clone()).await?;
        }
        for table in snapshots {
            let change_fields = trailers(table).of(ChangeType::Created).to_vec();
            match self.take_snapshot(source, table.stream, change_fields).await {
                Ok(()) => self.mark_read(table.stream),
                Err(error) => self.writer.fail(table.stream, error),
            }
            if self.is_checkpoint_due(0) {
                self.checkpoint(position.clone()).await?;
            }
        }
        Ok(())
    }

    fn mark_read(&mut self, stream: usize) {
        if let Some(keys) = &mut self.keys[stream] {
            keys.saved.needs_scan = false;
        }
    }

    /// Sends a table's deletions, and leaves its index with the keys that it has now.
    async fn settle_keys(
        &mut self,
        source: &SqlSource<impl Connector<Backend = L::Backend>>,
        job: &Job<'_, L::Table>,
        trailers: &Trailers,
    ) -> Result<()> {
        let stream = job.table.stream;
        let Some(mut keys) = self.keys[stream].take() else {
            return Ok(());
        };
        let is_empty = keys.index.as_ref().is_some_and(|index| index.contents.is_empty());
        if is_empty && keys.is_complete() && self.is_wholly_logged(job.table) {
            // No delivered row can be wrong, and a comparison would fail if the keys do not fit.
            keys.saved.comparison = None;
        }
        let outcome = if keys.saved.comparison.is_some() {
            self.compare(source, job.table, &mut keys, trailers).await
        } else {
            self.delete_missing_keys(source, job, &mut keys, trailers).await
        };
        self.keys[stream] = Some(keys);
        outcome
    }

    async fn take_snapshot(
        &mut self,
        source: &SqlSource<impl Connector<Backend = L::Backend>>,
        stream: usize,
        change_fields: Vec<u8>,
    ) -> Result<()> {
        let shared = self.keys[stream].take().map(SharedKeys::new);
        let mode = ReadMode::Snapshot {
            change_fields,
            keys: shared.clone(),
        };
        let outcome = source.read_until_current(self.writer.stream(stream), &mode).await;
        if let Some(shared) = shared {
            self.keys[stream] = shared.take().await;
        }
        outcome?;
        if let Some(keys) = &mut self.keys[stream] {
            keys.merge_notes_in_state().await?;
        }
        self.writer.set_state(stream, Some(&StreamState::Captured {}))
    }

    async fn delete_missing_keys(
        &mut self,
        source: &SqlSource<impl Connector<Backend = L::Backend>>,
        job: &Job<'_, L::Table>,
        keys: &mut StreamKeys,
        trailers: &Trailers,
    ) -> Result<()> {
        let stream = job.table.stream;
        let Some(index) = &mut keys.index else {
            return Ok(());
        };
        // In files, a first snapshot's notes outlast an interruption.
        if job.is_new && index.contents.is_empty() && index.store().has_files() {
            return Ok(());
        }
        let mut progress = Progress::default();
        let table = self
            .open_table(source, stream, &keys.key, &progress, trailers)
            .await?;
        let mut destination = LogDestination {
            changes: self,
            stream,
            saved: &keys.saved,
        };
        match compare::delete_missing_keys(&table, index, &mut progress, &mut destination).await {
            Ok(has_respelled_key) => {
                keys.saved.mark_scanned();
                if has_respelled_key {
                    self.reread(job.table, "a removed row's key has come back in another spelling")?;
                }
            }
            Err(error) if error.find_cause::<TooManyKeys>().is_some() => keys.give_up(),
            Err(error) => return Err(error),
        }
        keys.require_no_unsent_deletions()
    }

    /// Compares a table with its row index. That also does a snapshot's work.
    async fn compare(
        &mut self,
        source: &SqlSource<impl Connector<Backend = L::Backend>>,
        followed: &FollowedTable<L::Table>,
        keys: &mut StreamKeys,
        trailers: &Trailers,
    ) -> Result<()> {
        let stream = followed.stream;
        let configured = self.writer.streams()[stream].configured().clone();
        let context = |error: Error| {
            if error.find_cause::<TooManyKeys>().is_none() {
                return error;
            }
            let cause = followed.unlogged_changes.unwrap_or(HAD_UNLOGGED_CHANGES);
            error.context(format!("it is compared as well as followed, because {cause}"))
        };
        for _ in 0..MAX_PASSES {
            let index = keys.index.as_mut().ok_or_else(|| context(TooManyKeys.into()))?;
            let mut progress = keys.saved.comparison.clone().unwrap_or_default();
            let table = self
                .open_table(source, stream, &keys.key, &progress, trailers)
                .await?;
            if table.can_respell_keys && keys.saved.has_unscanned_removal() {
                // The log may have delivered a row whose key is another spelling of one that is about to be deleted.
                index.forget_rows().await?;
            }
            let mut destination = LogDestination {
                changes: self,
                stream,
                saved: &keys.saved,
            };
            let outcome = compare::compare(
                Arc::new(table),
                &configured,
                index,
                &mut progress,
                &mut destination,
            )
            .await;
            let is_finished = !progress.is_unfinished;
            keys.saved.comparison = Some(progress);
            outcome.map_err(context)?;
            if is_finished {
                keys.saved.mark_scanned();
                if self.is_wholly_logged(followed) {
                    keys.saved.comparison = None;
                }
                return self.writer.set_state(stream, Some(&StreamState::Captured {}));
            }
        }
        Err(restless_table_error())
    }

    async fn open_table(
        &self,
        source: &SqlSource<impl Connector<Backend = L::Backend>>,
        stream: usize,
        key: &KeyColumns,
        progress: &Progress,
        trailers: &Trailers,
    ) -> Result<ComparedTable<L::Backend>> {
        let whole_table = ReadMode::Snapshot {
            change_fields: Vec::new(),
            keys: None,
        };
        let relation = source
            .open(&self.writer.streams()[stream], whole_table, 0)
            .await?;
        let facts = relation.backend.compare_facts(key.names()).await?;
        ComparedTable::open(relation, key.clone(), &facts, progress, trailers.clone()).await
    }
}

/// Sends a comparison's records between two of the log's transactions.
struct LogDestination<'a, 'w, L: Log> {
    changes: &'a mut ChangeWriter<'w, L>,
    stream: usize,
    saved: &'a SavedKeys,
}

impl<L: Log> Destination for LogDestination<'_, '_, L> {
    async fn send(&mut self, batch: Batch) -> Result<()> {
        self.changes.writer.send(batch).await
    }

    async fn checkpoint(&mut self, index: SavedIndex, progress: &Progress) -> Result<()> {
        // A note in the state must be saved before its records. Any other checkpoint can wait for a later one.
        let can_wait = index.is_in_files() || !progress.is_unfinished;
        if let Some(joined) = &mut self.changes.joined[self.stream] {
            joined.keys = Some(self.saved.with_index(index, progress));
        }
        if can_wait && self.changes.writer.is_checkpoint_too_soon() {
            return Ok(());
        }
        self.changes.checkpoint(self.changes.position.clone()).await
    }
}
