//! Change data capture for Postgres: a logical replication slot, read through `pgoutput`.
//!
//! The server does not complain when it cannot serve a position; it starts later. So a saved position is used
//! only if the server's history contains it and the slot has not moved past it.

mod binding;
mod commits;
mod encoding;
mod lookups;
mod offer;
mod pgoutput;
pub(crate) mod provider;
mod published;
mod rows;
mod saved_table;
mod slot;
mod stream;

use std::fmt;
use std::sync::Arc;

pub(crate) use offer::{catalog, problems};
use published::PublishedTable;
use rows::RowRouter;
use saved_table::SavedTable;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slot::{Lsn, Slot};
use stream::SlotStream;
use tidemark_protocol::{ConfiguredStream, Error, Malformed, Result, change_fields, parse_text};
use tidemark_sql::cdc::{
    ChangeFields, ChangeWriter, CursorUnit, FollowedTable, LocationFields, Log, LogError, LogProblem,
    Provider, ServerClock,
};
use tidemark_table::basis::Basis;

use crate::basis::TableDefinition;
use crate::config::Cdc;
use crate::connect::Replication;
use crate::read::{self, OpenTable};
use crate::source::Postgres;

/// A position in the WAL. An LSN has meaning only within one cluster's timeline.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WalPosition {
    cluster: String,
    timeline: u32,
    lsn: Lsn,
}

impl fmt::Display for WalPosition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "LSN {}", self.lsn)
    }
}

impl WalPosition {
    /// Another LSN on the same timeline.
    fn at(&self, lsn: Lsn) -> Self {
        Self { lsn, ..self.clone() }
    }
}

impl LocationFields for WalPosition {}

pub(crate) struct Wal {
    source: Arc<Postgres>,
    cdc: Cdc,
    provider: Provider,
    slot: Slot,
    /// Where this run stops: the end of the WAL when the run began.
    end: WalPosition,
    /// The connection that identified the server, kept for the first read.
    connection: Option<Replication>,
}

impl Wal {
    pub(crate) async fn open(source: Arc<Postgres>) -> Result<Self> {
        let Some(cdc) = source.config.cdc().cloned() else {
            return Err(Error::system("There is no log to follow"));
        };
        let database = &source.database;
        let provider = provider::detect(database).await?;
        let (slot, connection) = tokio::join!(
            Slot::find(database, &cdc, provider),
            database.pool.server.replicate(provider)
        );
        let slot = slot?.map_err(Error::all)?;
        let mut connection = connection?;
        let system = connection.identify().await?;
        let [Some(cluster), Some(timeline), Some(lsn), ..] = system.as_slice() else {
            return Err(Malformed.into());
        };
        let lsn: Lsn = parse_text(lsn)?;
        // A standby's queries see only what it has replayed. A new slot may begin in WAL not yet flushed.
        let end = WalPosition {
            cluster: cluster.clone(),
            timeline: parse_text(timeline)?,
            lsn: slot.replayed.unwrap_or(lsn).max(slot.confirmed),
        };
        Ok(Self {
            source,
            cdc,
            provider,
            slot,
            end,
            connection: Some(connection),
        })
    }

    async fn connect(&self) -> Result<Replication> {
        self.source.database.pool.server.replicate(self.provider).await
    }

    /// Where a position's timeline ends in this server's history. `None` if the history lacks the timeline.
    async fn timeline_end(&self, from: &WalPosition, connection: &mut Replication) -> Result<Option<Lsn>> {
        if from.cluster != self.end.cluster || from.timeline > self.end.timeline {
            return Ok(None);
        }
        if from.timeline == self.end.timeline {
            return Ok(Some(self.end.lsn));
        }
        let row = connection
            .command(&format!("TIMELINE_HISTORY {}", self.end.timeline))
            .await?;
        let Some(Some(history)) = row.last() else {
            return Ok(None);
        };
        Ok(fork_point(history, from.timeline))
    }

    /// Fails unless the slot can send every change after a position.
    async fn verify(&self, from: &WalPosition, connection: &mut Replication) -> Result<(), LogError> {
        let timeline_end = self.timeline_end(from, connection).await?;
        if timeline_end.is_none_or(|end| from.lsn > end) {
            return Err(LogError::Lost(
                "the server's history lacks that position, as after a restore or a failover".to_owned(),
            ));
        }
        if self.slot.confirmed > from.lsn {
            return Err(LogError::Lost(format!(
                "the slot is already at {}: it was created again, another reader uses it, or this state is \
                 not the latest",
                self.slot.confirmed
            )));
        }
        Ok(())
    }

    /// Sends the changes from `from` to the end of the run, and returns the LSN that was reached.
    async fn send_changes(
        &self,
        mut connection: Replication,
        from: Lsn,
        tables: &[&FollowedTable<PublishedTable>],
        changes: &mut ChangeWriter<'_, Self>,
    ) -> Result<Lsn, LogError> {
        let database = &self.source.database;
        let mut rows = RowRouter::new(database, self.slot.money_decimals, tables);
        let mut may_restart = true;
        loop {
            let stream =
                SlotStream::start(connection, database, &self.cdc, from, changes.is_resumed()).await?;
            if let Some(reached) = stream
                .drain(from, &self.end, may_restart, &mut rows, changes)
                .await?
            {
                rows.flush(changes).await?;
                return Ok(reached);
            }
            connection = self.connect().await?;
            may_restart = false;
        }
    }
}

/// Finds where a timeline was left. Each line of a history file has a timeline, an LSN and a reason.
fn fork_point(history: &str, timeline: u32) -> Option<Lsn> {
    let prefix = format!("{timeline}\t");
    let line = history.lines().find_map(|line| line.strip_prefix(&prefix))?;
    line.split('\t').next()?.parse().ok()
}

impl Log for Wal {
    type Backend = OpenTable;
    type Position = WalPosition;
    type Table = PublishedTable;
    type SavedTable = SavedTable;

    const FIELDS: ChangeFields = ChangeFields {
        cursor: change_fields::LSN,
        cursor_unit: CursorUnit::Microseconds,
        location: &[],
    };

    fn clock(&self) -> ServerClock {
        self.slot.clock
    }

    async fn tables(
        &self,
        streams: &[&ConfiguredStream],
    ) -> Result<Vec<Result<FollowedTable<PublishedTable>>>> {
        let found = read::find_tables(&self.source, streams).await?;
        let database = &self.source.database;
        let tables: Vec<_> = found.iter().flatten().collect();
        let copies = tables.iter().copied().cloned().collect();
        // Has one entry for each table that was found, in the same order.
        let mut published = PublishedTable::list(database, &self.cdc.publication, copies)
            .await?
            .into_iter();
        let definitions = TableDefinition::load(database, &tables).await?;
        let follow = |(found, configured): (Result<_>, &&ConfiguredStream)| {
            found?;
            let mut table = published.next().ok_or(Malformed)?;
            table.definition = definitions.get(&table.table.oid).cloned().unwrap_or_default();
            table.verify()?;
            let mut followed = FollowedTable::new(configured, Self::FIELDS, table.to_common(), table)?;
            followed.hides_truncation = followed.native.hides_truncation();
            PublishedTable::verify_selection(&followed)?;
            Ok(followed)
        };
        Ok(found.into_iter().zip(streams).map(follow).collect())
    }

    fn saved_table(table: &PublishedTable) -> SavedTable {
        SavedTable::of(table)
    }

    async fn basis(&self, table: &FollowedTable<PublishedTable>, saved: Option<&Basis>) -> Result<Basis> {
        PublishedTable::basis(&self.source.database, table, saved).await
    }

    fn update_saved_table(
        table: &FollowedTable<PublishedTable>,
        basis: Option<&Basis>,
        saved: &mut SavedTable,
    ) -> Option<LogProblem> {
        saved.update(table, basis)
    }

    async fn end(&self) -> Result<WalPosition> {
        Ok(self.end.clone())
    }

    fn oldest(&self) -> Option<WalPosition> {
        Some(self.end.at(self.slot.confirmed))
    }

    async fn start(&self, given: Option<&str>) -> Result<WalPosition> {
        let lsn = match given {
            None => self.slot.confirmed,
            Some(text) => text.parse().map_err(|_| {
                Error::config(
                    "`start_position` is not an LSN. Write it like 0/16B3748, or remove it to start at the \
                     slot's position.",
                )
            })?,
        };
        if !(self.slot.confirmed..=self.end.lsn).contains(&lsn) {
            return Err(Error::config(format!(
                "`start_position` is {lsn}, and the slot holds the changes from {} to {}. Pick an LSN in \
                 that range, or remove the key.",
                self.slot.confirmed, self.end.lsn
            )));
        }
        Ok(self.end.at(lsn))
    }

    fn cursor(position: &WalPosition) -> i64 {
        position.lsn.0.cast_signed()
    }

    async fn read(
        &mut self,
        from: WalPosition,
        tables: &[&FollowedTable<PublishedTable>],
        changes: &mut ChangeWriter<'_, Self>,
    ) -> Result<(), LogError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        self.verify(&from, &mut connection).await?;
        let mut lsn = from.lsn;
        if from.timeline != self.end.timeline {
            // Records from the abandoned timeline may have been delivered, with higher cursors than the
            // state's.
            changes.skip_cursors_ahead();
            changes.checkpoint(self.end.at(lsn)).await?;
        }
        if self.slot.confirmed < self.end.lsn {
            lsn = self.send_changes(connection, lsn, tables, changes).await?;
        }
        if lsn >= self.end.lsn {
            // The partitions that were gone when the run began can have no later changes.
            for table in tables {
                if let Some(saved) = changes.saved_table(table) {
                    saved.former_partitions.clear();
                }
            }
        }
        Ok(changes.checkpoint(self.end.at(lsn)).await?)
    }

    async fn wait_until_visible(&mut self) -> Result<()> {
        self.connection = None;
        commits::wait_until_visible(&self.source.database).await
    }

    fn migration(_: &Value) -> String {
        "To go on without a reload, keep the slot, and set `snapshot` to never under `replication_method`."
            .to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeline_ends_where_the_history_file_says() {
        let history = "1\t0/3000000\tno recovery target\n\n12\t1/A0\tno recovery target\n";
        let end = |timeline| fork_point(history, timeline).map(|lsn| lsn.0);
        assert_eq!(end(1), Some(0x300_0000));
        assert_eq!(end(12), Some(0x1_0000_00a0));
        assert_eq!(end(2), None);
    }
}
