//! Runs change data capture once: first the log, and then the tables that must be read.
//!
//! All streams share one position in the log. If it moved while a stream was failing, that stream would miss
//! its changes. So no change is read while a stream that has joined the log fails. A stream that was left out
//! of a run has missed changes in this way, and fails when it comes back.

use std::collections::HashMap;

use serde::de::IgnoredAny;
use tidemark_protocol::{Error, Result, Settings};
use tidemark_table::StreamOptions;
use tidemark_table::basis::{Doubt, StaleRows};

use super::changes::{BATCH_BYTES, BATCH_BYTES_WITH_FILES};
use super::cursors::Cursors;
use super::keys::{self, SavedKeys, StreamKeys};
use super::options::{OnLoss, Snapshot};
use super::{CdcOptions, ChangeWriter, FollowedTable, JoinedStream, Log, LogError, LogProblem, Writer};
use crate::read::StreamState;
use crate::row_indexes::RowIndexes;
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
    let mut left_out = Vec::new();
    if let Some(saved) = writer.take_position() {
        saved_position = Some(saved.position);
        saved_cursor = saved.cursor;
        left_out = saved.left_out;
        for joined in saved.streams {
            saved_streams.insert(joined.stream.clone(), joined);
        }
    }
    let joined: Vec<_> = writer
        .streams()
        .iter()
        .map(|stream| saved_streams.remove(stream.id()))
        .collect();
    left_out.extend(
        saved_streams
            .into_values()
            .filter_map(|joined| Some((joined.stream, joined.keys?))),
    );
    let tables = open_tables(&log, options, source, &joined, writer).await?;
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
        keys: joined.iter().map(|_| None).collect(),
        left_out: keys::worth_keeping(left_out),
        joined,
        position,
        end: end_date(&tables, settings),
        is_resumed,
        batch: writer.batch(),
        held: None,
        batch_bytes: if source.indexes.files.is_some() {
            BATCH_BYTES_WITH_FILES
        } else {
            BATCH_BYTES
        },
        writer,
        batch_stream: None,
        warned: Vec::new(),
    };
    changes.share_room(&source.indexes, &tables);
    let tables = changes.review_all(&log, &source.indexes, tables).await?;
    if is_resumed {
        changes.prepare_initial_state().await?;
    }
    while let Some(cause) = changes.read_log(&mut log, &tables).await? {
        changes.restart_after_lost_log(&log, &tables, &cause).await?;
    }
    changes.read_tables(source, &mut log, &tables).await
}

/// Describes the tables, and fails the streams whose changes cannot be read. Fails the whole run if reading
/// on would make one of those streams miss changes.
async fn open_tables<L: Log>(
    log: &L,
    options: &CdcOptions,
    source: &SqlSource<impl Connector>,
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
        match table.and_then(|table| check_entry(table, source)) {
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

/// Checks the table's entry under `streams`.
fn check_entry<T>(table: FollowedTable<T>, source: &SqlSource<impl Connector>) -> Result<FollowedTable<T>> {
    source.connector.private_columns().verify(&table.common)?;
    if StreamOptions::of(&table.common.id, &source.settings)?
        .filter
        .is_some()
    {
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
        .map(|table| settings.stream(&table.common.id).window)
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
    fn share_room(&self, indexes: &RowIndexes, tables: &[FollowedTable<L::Table>]) {
        let mut sizes = Vec::new();
        for table in tables {
            let saved = self.joined[table.stream]
                .as_ref()
                .and_then(|joined| joined.keys.as_ref());
            sizes.push((
                self.writer.streams()[table.stream].id().clone(),
                saved.map(SavedKeys::size),
            ));
        }
        indexes.room.expect(sizes);
    }

    /// Checks each table for changes, and returns the tables whose streams can go on.
    async fn review_all(
        &mut self,
        log: &L,
        indexes: &RowIndexes,
        tables: Vec<FollowedTable<L::Table>>,
    ) -> Result<Vec<FollowedTable<L::Table>>> {
        let mut usable = Vec::new();
        let mut is_blocked = false;
        for table in tables {
            let outcome = match self.open_keys(indexes, &table).await {
                Ok(()) => self.review(log, &table).await,
                failure => failure,
            };
            match outcome {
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

    async fn open_keys(&mut self, indexes: &RowIndexes, table: &FollowedTable<L::Table>) -> Result<()> {
        let id = self.writer.streams()[table.stream].id();
        let has_delivered = self.has_delivered(table)?;
        let saved = match &mut self.joined[table.stream] {
            Some(joined) => joined.keys.take(),
            None => {
                let earlier = self.left_out.iter().find(|(stream, _)| stream == id);
                earlier.map(|(_, keys)| keys.clone())
            }
        };
        let may_compare = self.options.snapshot != Snapshot::Never;
        let keys = StreamKeys::open(id, table, saved, has_delivered, may_compare, indexes).await?;
        if let Some(cause) = table.unlogged_changes.filter(|_| keys.is_none() || !may_compare) {
            log::warn!(
                "Stream {id} misses some changes, because {cause}. To get them, give the stream a key, and \
                 leave `snapshot` at initial. Or use a full refresh."
            );
        }
        self.keys[table.stream] = keys;
        Ok(())
    }

    /// Compares a table with its saved basis, and schedules a snapshot of any stale rows.
    async fn review(&mut self, log: &L, table: &FollowedTable<L::Table>) -> Result<()> {
        let has_delivered = self.has_delivered(table)?;
        if let Some(joined) = &mut self.joined[table.stream] {
            let saved = joined.basis.as_ref().filter(|_| has_delivered);
            let mut basis = log.basis(table, saved).await?;
            basis.verify_key(saved)?;
            let mut comparison = basis.compare(saved);
            if saved.is_none() && has_delivered {
                comparison = basis.compare_with_unknown();
            }
            let problem = L::update_saved_table(table, joined.basis.as_ref(), &mut joined.saved_table);
            let removal = saved.and_then(|saved| basis.removal_since(saved));
            let has_new_files = saved.is_some_and(|saved| basis.has_new_files_since(saved));
            joined.basis = Some(basis);
            if let Some(cause) = removal {
                self.report_removal(table, cause)?;
            } else if has_new_files && (table.hides_truncation || comparison.stale.is_everything()) {
                self.report_removal(
                    table,
                    "its table was emptied or rewritten in a way that the log does not show",
                )?;
            } else if has_new_files {
                self.suspect_removal(table);
            }
            match problem {
                Some(LogProblem::Gap(cause)) => {
                    self.handle_loss(table, &format!("some changes may be missing, because {cause}"))?
                }
                Some(LogProblem::Removal(cause)) => self.report_removal(table, cause)?,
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
            if !has_delivered && let Some(keys) = &mut self.keys[table.stream] {
                keys.assume_unknown_rows();
            }
        }
        Ok(())
    }

    /// Adds a stream to the log's state, unless it is already there.
    pub(super) async fn join(&mut self, log: &L, table: &FollowedTable<L::Table>) -> Result<()> {
        if self.joined[table.stream].is_none() {
            self.joined[table.stream] = Some(JoinedStream {
                stream: self.writer.streams()[table.stream].id().clone(),
                basis: Some(log.basis(table, None).await?),
                keys: None,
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
            return match self.read_changes(log, &followed).await {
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

    /// Reads the log from the last checkpoint. What was held when the read failed is still sent.
    async fn read_changes(
        &mut self,
        log: &mut L,
        tables: &[&FollowedTable<L::Table>],
    ) -> Result<(), LogError> {
        let outcome = log.read(self.position.clone(), tables, self).await;
        self.send_held().await?;
        outcome
    }

    /// Reads the deletions from the log's oldest position to its end, when every table has joined in this
    /// run.
    async fn read_deletions(&mut self, log: &mut L, tables: &[&FollowedTable<L::Table>]) -> Result<()> {
        if !tables.is_empty() {
            // The snapshots will show the present, so the deletions after `end_date` are needed too.
            let end_date = self.end.take();
            let outcome = self.read_changes(log, tables).await;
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

    /// Schedules a new snapshot of every table, if the user has allowed that. Otherwise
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
                "{lost} To take new snapshots and send the deletions that were missed, set \
                 `invalid_cdc_cursor_position_behavior` to \"Re-sync data\" and `snapshot` to initial. Or \
                 clear the state and the destination's tables."
            )));
        }
        log::warn!("{lost} Every table is read again.");
        self.skip_cursors_ahead();
        self.position = oldest_or_end(log).await?;
        self.is_resumed = false;
        self.initial_state = None;
        self.joined.fill(None);
        for table in tables {
            if self.has_delivered(table)? {
                self.report_removal(table, "some of the log was lost")?;
                let due = StreamState::Due(StaleRows::everything());
                self.writer.set_state(table.stream, Some(&due))?;
            }
        }
        Ok(())
    }
}
