//! Runs change data capture once: first the log, then the snapshots.
//!
//! All streams share one position in the log. If it moved while a stream was failing, that stream would miss
//! its changes. So no change is read while a stream that has joined the log fails. A stream that was left out
//! of a run has missed changes in this way, and fails when it comes back.

use std::collections::HashMap;

use chrono::Utc;
use serde::de::IgnoredAny;
use tidemark_protocol::{ChangeType, Error, Result, Settings};
use tidemark_table::StreamOptions;
use tidemark_table::basis::{Doubt, StaleRows};

use super::cursors::Cursors;
use super::options::{OnLoss, Snapshot};
use super::{
    CdcOptions, ChangeInfo, ChangeWriter, FollowedTable, JoinedStream, Log, LogError, LogProblem, Writer,
};
use crate::read::{ReadMode, StreamState};
use crate::{Connector, SqlSource};

/// Reads the writer's streams from a log. `source` takes the snapshots.
pub(crate) async fn follow<L: Log>(
    source: &SqlSource<impl Connector<Backend = L::Backend>>,
    mut log: L,
    options: &CdcOptions,
    writer: &mut Writer<L>,
) -> Result<()> {
    let settings = &source.settings;
    let mut saved_position = None;
    let mut saved_cursor = 0;
    let mut saved_streams = HashMap::new();
    if let Some(saved) = writer.take_position() {
        saved_position = Some(saved.position);
        saved_cursor = saved.cursor;
        for joined in saved.streams {
            saved_streams.insert(joined.stream.clone(), joined);
        }
    }
    let joined: Vec<_> = writer
        .streams()
        .iter()
        .map(|stream| saved_streams.remove(stream.id()))
        .collect();
    let tables = open_tables(&log, options, settings, &joined, writer).await?;
    if tables.is_empty() {
        return Ok(());
    }
    // The saved position matters only if a stream was following it. Otherwise snapshots cover everything.
    let is_followed = joined.iter().any(Option::is_some) || options.snapshot == Snapshot::Never;
    let (position, is_resumed) = match saved_position {
        Some(position) if is_followed => (position, true),
        Some(_) => (oldest_or_end(&log).await?, false),
        None => (first_position(&log, options).await?, false),
    };
    let mut changes = ChangeWriter::<L> {
        options,
        cursors: Cursors::new(L::FIELDS.cursor_unit, log.clock(), saved_cursor),
        initial_state: None,
        is_joining: vec![false; joined.len()],
        joined,
        position,
        end: end_date(&tables, settings),
        is_resumed,
        batch: writer.batch(),
        writer,
        batch_stream: None,
        warned: Vec::new(),
    };
    let tables = changes.review_all(&log, tables).await?;
    if is_resumed {
        changes.initial_state = Some(changes.log_state());
    }
    while let Some(cause) = changes.read_log(&mut log, &tables).await? {
        changes.restart_after_lost_log(&log, &tables, &cause).await?;
    }
    changes.take_snapshots(source, &mut log, &tables).await
}

/// Describes the tables, and fails the streams whose changes cannot be read. Fails the whole run if reading
/// on would make one of those streams miss changes.
async fn open_tables<L: Log>(
    log: &L,
    options: &CdcOptions,
    settings: &Settings,
    joined: &[Option<JoinedStream<L::SavedTable>>],
    writer: &mut Writer<L>,
) -> Result<Vec<FollowedTable<L::Table>>> {
    let configured: Vec<_> = writer
        .streams()
        .iter()
        .map(|stream| stream.configured())
        .collect();
    let mut tables = Vec::new();
    let mut is_blocked = false;
    for (stream, table) in log.tables(&configured).await?.into_iter().enumerate() {
        match table.and_then(|table| refuse_filter(table, settings)) {
            Ok(table) => tables.push(FollowedTable { stream, ..table }),
            Err(error) => {
                is_blocked |= joined[stream].is_some();
                writer.fail(stream, error);
            }
        }
    }
    // With no state, a refused stream may still have rows in the destination, and changes to them in the log.
    // Reading the log for the other streams would move past those changes.
    let reads_past_changes = log.oldest().is_some() || options.snapshot == Snapshot::Never;
    let is_partly_refused = !tables.is_empty() && tables.len() < joined.len();
    if reads_past_changes && is_partly_refused && joined.iter().all(Option::is_none) {
        is_blocked = true;
    }
    if is_blocked {
        Err(blocked_error())
    } else {
        Ok(tables)
    }
}

fn refuse_filter<T>(table: FollowedTable<T>, settings: &Settings) -> Result<FollowedTable<T>> {
    if StreamOptions::of(&table.common.id, settings)?.filter.is_some() {
        return Err(Error::config(
            "a `filter` cannot be applied to a log. Remove it, or use full refresh.",
        ));
    }
    Ok(table)
}

fn blocked_error() -> Error {
    Error::config(
        "No change is read while one of the log's streams fails, as that stream would miss its own. Fix it, \
         or take it out of the catalog.",
    )
}

/// Where a run with no state starts.
async fn first_position<L: Log>(log: &L, options: &CdcOptions) -> Result<L::Position> {
    match (options.snapshot, options.start_position.as_deref()) {
        (Snapshot::Never, given) => log.start(given).await,
        (Snapshot::Initial, None) => oldest_or_end(log).await,
        (Snapshot::Initial, Some(_)) => Err(Error::config(
            "`start_position` applies only if `snapshot` is never. Set that, or remove the position.",
        )),
    }
}

async fn oldest_or_end<L: Log>(log: &L) -> Result<L::Position> {
    match log.oldest() {
        Some(position) => Ok(position),
        None => log.end().await,
    }
}

/// The earliest `end_date` of any stream, in microseconds. The streams share a position, so it stops them
/// all.
fn end_date<T>(tables: &[FollowedTable<T>], settings: &Settings) -> Option<i64> {
    let windows: Vec<_> = tables
        .iter()
        .map(|table| &settings.stream(&table.common.id).window)
        .collect();
    if windows.iter().any(|window| window.start().is_some()) {
        log::warn!(
            "`start_date` has no effect on change data capture, which sends every row and every change."
        );
    }
    let earliest = windows.iter().filter_map(|window| window.end()).min()?;
    Some(earliest.timestamp_micros())
}

impl<L: Log> ChangeWriter<'_, L> {
    /// Checks each table for changes, and returns the tables whose streams can go on.
    async fn review_all(
        &mut self,
        log: &L,
        tables: Vec<FollowedTable<L::Table>>,
    ) -> Result<Vec<FollowedTable<L::Table>>> {
        let mut usable = Vec::new();
        let mut is_blocked = false;
        for table in tables {
            match self.review(log, &table).await {
                Ok(()) => usable.push(table),
                Err(error) => {
                    is_blocked |= self.joined[table.stream].is_some();
                    self.writer.fail(table.stream, error);
                }
            }
        }
        if is_blocked {
            Err(blocked_error())
        } else {
            Ok(usable)
        }
    }

    /// Compares a table with its saved basis, and schedules a snapshot of any stale rows.
    async fn review(&mut self, log: &L, table: &FollowedTable<L::Table>) -> Result<()> {
        let has_delivered = self.has_delivered(table)?;
        if let Some(joined) = &mut self.joined[table.stream] {
            let saved = joined.basis.as_ref().filter(|_| has_delivered);
            let mut basis = log.basis(table, saved).await?;
            basis.verify_key(saved)?;
            let mut comparison = basis.compare(saved);
            let problem = L::update_saved_table(table, joined.basis.as_ref(), &mut joined.saved_table);
            joined.basis = Some(basis);
            match problem {
                Some(LogProblem::Gap(cause)) => {
                    self.handle_loss(table, &format!("some changes may be missing, because {cause}"))?
                }
                Some(LogProblem::Outdated(cause)) => comparison.resend_all(cause),
                None => {}
            }
            if comparison.doubt == Doubt::Widened {
                comparison.resend_all("a selected column was rewritten for a new type");
            }
            if let Some(problem) = comparison.orphaned_rows(&table.catalog_key) {
                self.handle_loss(table, &format!("{problem}. Refresh the catalog"))?;
            } else if !comparison.stale.is_empty() {
                self.reread_rows(table, comparison.stale, &comparison.cause)?;
            }
        } else {
            // A stream that has sent rows, yet is not in the log's state, was left out of a run.
            self.handle_loss(
                table,
                "some changes were missed, because the log was read for a time without it. Keep it in the \
                 catalog",
            )?;
        }
        if self.options.snapshot == Snapshot::Never {
            self.join(log, table).await?;
            self.writer
                .set_state(table.stream, Some(&StreamState::Captured {}))?;
        }
        Ok(())
    }

    /// Adds a stream to the log's state, unless it is already there.
    async fn join(&mut self, log: &L, table: &FollowedTable<L::Table>) -> Result<()> {
        if self.joined[table.stream].is_none() {
            self.joined[table.stream] = Some(JoinedStream {
                stream: self.writer.streams()[table.stream].id().clone(),
                basis: Some(log.basis(table, None).await?),
                saved_table: L::saved_table(&table.native),
                _columns_in_0_1_0: IgnoredAny,
            });
        }
        Ok(())
    }

    /// Reads the log to its end. If the log no longer holds changes that a stream needs, returns the reason.
    async fn read_log(&mut self, log: &mut L, tables: &[FollowedTable<L::Table>]) -> Result<Option<String>> {
        let has_joined_streams = self.joined.iter().any(Option::is_some);
        if log.oldest().is_some() {
            // New streams join early, to get the deletions that the log still holds. That is of no use
            // without a key, since a deletion then identifies no row.
            for table in tables.iter().filter(|table| !table.key.is_empty()) {
                self.is_joining[table.stream] = self.joined[table.stream].is_none();
                self.join(log, table).await?;
            }
        }
        let followed: Vec<_> = tables
            .iter()
            .filter(|table| self.joined[table.stream].is_some())
            .collect();
        if has_joined_streams {
            return match log.read(self.position.clone(), &followed, self).await {
                Ok(()) => Ok(None),
                Err(LogError::Lost(cause)) => Ok(Some(cause)),
                Err(LogError::Failed(error)) => Err(error),
            };
        }
        if log.oldest().is_some() {
            self.read_deletions(log, &followed).await?;
        }
        Ok(None)
    }

    /// Reads the deletions from the log's oldest position to its end, when every table has joined in this
    /// run.
    async fn read_deletions(&mut self, log: &mut L, tables: &[&FollowedTable<L::Table>]) -> Result<()> {
        if !tables.is_empty() {
            // The snapshots will show the present, so the deletions after `end_date` are needed too.
            let end_date = self.end.take();
            let outcome = log.read(self.position.clone(), tables, self).await;
            self.end = end_date;
            match outcome {
                Ok(()) => return Ok(()),
                Err(LogError::Failed(error)) => return Err(error),
                // This happens in a first run if the Postgres slot is older than the publication.
                Err(LogError::Lost(cause)) => log::warn!(
                    "The deletions after {} cannot be read, because {cause}. If the destination has rows \
                     from an earlier sync, clear its tables and the state.",
                    self.position
                ),
            }
        }
        self.position = log.end().await?;
        Ok(())
    }

    /// Discards every stream's state so that new snapshots are taken, if the user has allowed that. Otherwise
    /// fails.
    async fn restart_after_lost_log(
        &mut self,
        log: &L,
        tables: &[FollowedTable<L::Table>],
        cause: &str,
    ) -> Result<()> {
        let lost = format!(
            "The changes after {} cannot be read, because {cause}.",
            self.position
        );
        if self.options.invalid_cdc_cursor_position_behavior == OnLoss::Fail
            || self.options.snapshot == Snapshot::Never
        {
            return Err(Error::config(format!(
                "{lost} Clear the state and the destination's tables. Or, to take a new snapshot that cannot \
                 report the rows deleted meanwhile, set `invalid_cdc_cursor_position_behavior` to \"Re-sync \
                 data\" and `snapshot` to initial."
            )));
        }
        log::warn!(
            "{lost} Every table is read again. Rows that were deleted meanwhile stay in the destination."
        );
        self.skip_cursors_ahead();
        self.position = oldest_or_end(log).await?;
        self.is_resumed = false;
        self.initial_state = None;
        self.joined.fill(None);
        for table in tables {
            self.writer.set_state(table.stream, None)?;
        }
        Ok(())
    }

    /// Takes the snapshots that are due, at the position that the log was read to.
    async fn take_snapshots(
        &mut self,
        source: &SqlSource<impl Connector<Backend = L::Backend>>,
        log: &mut L,
        tables: &[FollowedTable<L::Table>],
    ) -> Result<()> {
        let mut due = Vec::new();
        for table in tables {
            match self.writer.streams()[table.stream].state()? {
                Some(StreamState::Captured {}) => continue,
                Some(StreamState::Due(_) | StreamState::Scan(_)) => {}
                _ => self
                    .writer
                    .set_state(table.stream, Some(&StreamState::Due(StaleRows::everything())))?,
            }
            self.join(log, table).await?;
            due.push(table);
        }
        if due.is_empty() {
            return Ok(());
        }
        // The position is saved before any row is sent. If a sent row is then deleted, the next run finds the
        // deletion in the log.
        let position = self.position.clone();
        let cursor = self.reserve(L::cursor(&position), 1)?;
        self.checkpoint(position.clone()).await?;
        if self.is_past_end(Utc::now().timestamp_micros()) {
            log::warn!("A snapshot shows its table as it is now, though `end_date` is earlier.");
        }
        log.wait_until_visible().await?;
        for table in due {
            let info = ChangeInfo {
                change: ChangeType::Created,
                cursor,
                micros: Utc::now().timestamp_micros(),
                location: position.clone(),
            };
            let mut change_fields = Vec::new();
            table.fields.write(&info, &mut change_fields);
            let mode = ReadMode::Snapshot { change_fields };
            match source
                .read_until_current(self.writer.stream(table.stream), &mode)
                .await
            {
                Ok(()) => self
                    .writer
                    .set_state(table.stream, Some(&StreamState::Captured {}))?,
                Err(error) => self.writer.fail(table.stream, error),
            }
            if self.is_checkpoint_due(0) {
                self.checkpoint(position.clone()).await?;
            }
        }
        Ok(())
    }
}
