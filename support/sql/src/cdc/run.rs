//! One run: the log, then the snapshots.
//!
//! The streams share one position, so it moves only while every stream that has joined can take its changes. One that
//! was away while it moved has missed changes, and fails.

use std::collections::HashMap;

use chrono::Utc;
use serde::de::IgnoredAny;
use tidemark_protocol::{ChangeType, Error, Result, Settings};

use super::cursors::Cursors;
use super::options::{OnLoss, Snapshot};
use super::{Changes, Fault, Flaw, Followed, Log, Member, Options, Stamp, Writer};
use crate::StreamOptions;
use crate::basis::{Doubt, Stale};
use crate::read::State;

/// Reads the writer's streams from a log.
pub async fn follow<L: Log>(
    mut log: L,
    options: &Options,
    (settings, entries): (&Settings, &[StreamOptions]),
    writer: &mut Writer<L>,
) -> Result<()> {
    let (saved, members) = writer
        .take_position()
        .map(|saved| ((saved.position, saved.cursor), saved.streams))
        .unzip();
    let mut members: HashMap<_, _> = members
        .into_iter()
        .flatten()
        .map(|member| (member.stream.clone(), member))
        .collect();
    let members: Vec<_> = writer
        .streams()
        .iter()
        .map(|stream| members.remove(stream.id()))
        .collect();
    let tables = open_tables(&log, options, (settings, entries), &members, writer).await?;
    if tables.is_empty() {
        return Ok(());
    }
    let (saved_position, saved_cursor) = saved.unzip();
    // A position that no stream has followed covers nothing.
    let is_followed = members.iter().any(Option::is_some) || options.snapshot == Snapshot::Never;
    let (position, is_resumed) = match saved_position {
        Some(position) if is_followed => (position, true),
        Some(_) => (oldest_or_end(&log).await?, false),
        None => (first_position(&log, options).await?, false),
    };
    let mut changes = Changes::<L> {
        options,
        cursors: Cursors::new(L::MARKS, log.clock(), saved_cursor.unwrap_or_default()),
        opening: None,
        is_joining: vec![false; members.len()],
        members,
        position,
        end: end_date(&tables, settings),
        is_resumed,
        batch: writer.batch(),
        writer,
        addressee: None,
        warned: Vec::new(),
    };
    let tables = changes.review_all(&log, tables).await?;
    if is_resumed {
        changes.opening = Some(changes.shared());
    }
    while let Some(cause) = changes.read_log(&mut log, &tables).await? {
        changes.start_again(&log, &tables, &cause).await?;
    }
    changes.take_snapshots(&mut log, &tables).await
}

async fn open_tables<L: Log>(
    log: &L,
    options: &Options,
    (settings, entries): (&Settings, &[StreamOptions]),
    members: &[Option<Member<L::Memo>>],
    writer: &mut Writer<L>,
) -> Result<Vec<Followed<L::Table>>> {
    let configured: Vec<_> = writer
        .streams()
        .iter()
        .map(|stream| stream.configured())
        .collect();
    let (mut tables, mut is_blocked) = (Vec::new(), false);
    for (stream, table) in log.tables(&configured).await?.into_iter().enumerate() {
        let table =
            table.and_then(
                |table| match StreamOptions::of(&table.shape.id, entries, settings).filter {
                    None => Ok(Followed { stream, ..table }),
                    Some(_) => Err(Error::config(
                        "a `filter` cannot be applied to a log. Remove it, or use full refresh.",
                    )),
                },
            );
        match table {
            Ok(table) => tables.push(table),
            Err(error) => {
                is_blocked |= members[stream].is_some();
                writer.fail(stream, error);
            }
        }
    }
    // With no state, any stream may have rows in the destination whose changes are still in the log.
    let reads_past_changes = log.oldest().is_some() || options.snapshot == Snapshot::Never;
    let is_partly_refused = !tables.is_empty() && tables.len() < members.len();
    if reads_past_changes && is_partly_refused && members.iter().all(Option::is_none) {
        is_blocked = true;
    }
    if is_blocked { Err(blocked()) } else { Ok(tables) }
}

fn blocked() -> Error {
    Error::config(
        "No change is read while one of the log's streams fails, as that stream would miss its own. Fix it, or \
         take it out of the catalog.",
    )
}

/// Where a run with no state starts.
async fn first_position<L: Log>(log: &L, options: &Options) -> Result<L::Position> {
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

/// The streams share a position, so the earliest end stops them all.
fn end_date<T>(tables: &[Followed<T>], settings: &Settings) -> Option<i64> {
    let windows = || {
        tables
            .iter()
            .map(|table| &settings.stream(&table.shape.id).window)
    };
    if windows().any(|window| window.start().is_some()) {
        log::warn!(
            "`start_date` has no effect on change data capture, which sends every row and every change."
        );
    }
    windows()
        .filter_map(|window| window.end())
        .min()
        .map(|end| end.timestamp_micros())
}

impl<L: Log> Changes<'_, L> {
    /// Reviews each table, and gives those whose streams can go on.
    async fn review_all(
        &mut self,
        log: &L,
        tables: Vec<Followed<L::Table>>,
    ) -> Result<Vec<Followed<L::Table>>> {
        let (mut sound, mut is_blocked) = (Vec::new(), false);
        for table in tables {
            match self.review(log, &table).await {
                Ok(()) => sound.push(table),
                Err(error) => {
                    is_blocked |= self.members[table.stream].is_some();
                    self.writer.fail(table.stream, error);
                }
            }
        }
        if is_blocked { Err(blocked()) } else { Ok(sound) }
    }

    /// Compares a table with what the state says of it.
    async fn review(&mut self, log: &L, table: &Followed<L::Table>) -> Result<()> {
        let has_delivered = self.has_delivered(table)?;
        if let Some(member) = &mut self.members[table.stream] {
            let saved = member.basis.as_ref().filter(|_| has_delivered);
            let mut basis = log.basis(table, saved).await?;
            basis.verify_key(saved)?;
            let mut verdict = basis.compare(saved);
            let flaw = L::update_memo(table, member.basis.as_ref(), &mut member.memo);
            member.basis = Some(basis);
            match flaw {
                Some(Flaw::Gap(cause)) => {
                    self.accept_loss(table, &format!("some changes may be missing, because {cause}"))?
                }
                Some(Flaw::Outdated(cause)) => verdict.resend_all(cause),
                None => {}
            }
            if verdict.doubt == Doubt::Widened {
                verdict.resend_all("a selected column was rewritten for a new type");
            }
            if verdict.has_new_keys {
                let (key, cause) = (table.catalog_key.join(", "), &verdict.cause);
                let problem = format!(
                    "rows were delivered under values of the key ({key}) that they may no longer have, because {cause}. Refresh the catalog"
                );
                self.accept_loss(table, &problem)?;
            } else if !verdict.stale.is_empty() {
                self.reread_rows(table, verdict.stale, &verdict.cause)?;
            }
        } else {
            self.accept_loss(table, "some changes were missed, because the log was read for a time without it. Keep it in the catalog")?;
        }
        if self.options.snapshot == Snapshot::Never {
            self.join(log, table).await?;
            self.writer.set_state(table.stream, Some(&State::Captured {}))?;
        }
        Ok(())
    }

    async fn join(&mut self, log: &L, table: &Followed<L::Table>) -> Result<()> {
        if self.members[table.stream].is_none() {
            self.members[table.stream] = Some(Member {
                stream: self.writer.streams()[table.stream].id().clone(),
                basis: Some(log.basis(table, None).await?),
                memo: L::memo(&table.own),
                _columns_in_0_1_0: IgnoredAny,
            });
        }
        Ok(())
    }

    /// Reads the log to its end. Gives the cause if changes are lost that a stream needs.
    async fn read_log(&mut self, log: &mut L, tables: &[Followed<L::Table>]) -> Result<Option<String>> {
        let has_members = self.members.iter().any(Option::is_some);
        if log.oldest().is_some() {
            // Without a key, a deletion names no row.
            for table in tables.iter().filter(|table| !table.key.is_empty()) {
                self.is_joining[table.stream] = self.members[table.stream].is_none();
                self.join(log, table).await?;
            }
        }
        let followed: Vec<_> = tables
            .iter()
            .filter(|table| self.members[table.stream].is_some())
            .collect();
        if has_members {
            return match log.read(self.position.clone(), &followed, self).await {
                Ok(()) => Ok(None),
                Err(Fault::Lost(cause)) => Ok(Some(cause)),
                Err(Fault::Failed(error)) => Err(error),
            };
        }
        if log.oldest().is_some() {
            self.read_deletions(log, &followed).await?;
        }
        Ok(None)
    }

    /// Goes from the log's oldest position to its end, for tables that all joined in this run.
    async fn read_deletions(&mut self, log: &mut L, tables: &[&Followed<L::Table>]) -> Result<()> {
        if !tables.is_empty() {
            // The snapshots show the present, so `end_date` holds no deletion back.
            let end_date = self.end.take();
            let outcome = log.read(self.position.clone(), tables, self).await;
            self.end = end_date;
            match outcome {
                Ok(()) => return Ok(()),
                Err(Fault::Failed(error)) => return Err(error),
                // A first run meets this if its slot is older than its publication.
                Err(Fault::Lost(cause)) => log::warn!(
                    "The deletions after {} cannot be read, because {cause}. If the destination has rows from an \
                     earlier sync, clear its tables and the state.",
                    self.position
                ),
            }
        }
        self.position = log.end().await?;
        Ok(())
    }

    async fn start_again(&mut self, log: &L, tables: &[Followed<L::Table>], cause: &str) -> Result<()> {
        let lost = format!(
            "The changes after {} cannot be read, because {cause}.",
            self.position
        );
        if self.options.invalid_cdc_cursor_position_behavior == OnLoss::Fail
            || self.options.snapshot == Snapshot::Never
        {
            return Err(Error::config(format!(
                "{lost} Clear the state and the destination's tables. Or, to take a new snapshot that cannot report \
                 the rows deleted meanwhile, set `invalid_cdc_cursor_position_behavior` to \"Re-sync data\" and \
                 `snapshot` to initial."
            )));
        }
        log::warn!(
            "{lost} Every table is read again. Rows that were deleted meanwhile stay in the destination."
        );
        self.leap();
        self.position = oldest_or_end(log).await?;
        (self.is_resumed, self.opening) = (false, None);
        self.members.fill(None);
        tables
            .iter()
            .try_for_each(|table| self.writer.set_state(table.stream, None))
    }

    async fn take_snapshots(&mut self, log: &mut L, tables: &[Followed<L::Table>]) -> Result<()> {
        let mut due = Vec::new();
        for table in tables {
            match self.writer.streams()[table.stream].state()? {
                Some(State::Captured {}) => continue,
                Some(State::Due(_) | State::Scan(_)) => {}
                _ => self
                    .writer
                    .set_state(table.stream, Some(&State::Due(Stale::everything())))?,
            }
            self.join(log, table).await?;
            due.push(table);
        }
        if due.is_empty() {
            return Ok(());
        }
        // Saved before any row, so that a row that is sent and then deleted has its deletion sent too.
        let (cursor, position) = (self.reserve(L::cursor(&self.position), 1)?, self.position.clone());
        self.checkpoint(position.clone()).await?;
        if self.is_past_end(Utc::now().timestamp_micros()) {
            log::warn!("A snapshot shows its table as it is now, though `end_date` is earlier.");
        }
        log.settle().await?;
        for table in due {
            let (micros, mut trailer) = (Utc::now().timestamp_micros(), Vec::new());
            let stamp = Stamp {
                change: ChangeType::Created,
                cursor,
                micros,
                place: L::place(&position),
            };
            table.trailer.write(&stamp, &mut trailer);
            match log.snapshot(self.writer.stream(table.stream), &trailer).await {
                Ok(()) => self.writer.set_state(table.stream, Some(&State::Captured {}))?,
                Err(error) => self.writer.fail(table.stream, error),
            }
            if self.is_checkpoint_due(0) {
                self.checkpoint(position.clone()).await?;
            }
        }
        Ok(())
    }
}
