//! Postgres's side of change data capture: a logical slot, read through `pgoutput`.
//!
//! A position is followed only if the slot has not moved past it and the server's history contains it.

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
use published::Published;
use rows::Rows;
use saved_table::SavedTable;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slot::{Lsn, Slot};
use stream::Stream;
use tidemark_protocol::{ConfiguredStream, Error, Malformed, Result, change_fields};
use tidemark_sql::cdc::{
    ChangeFields, ChangeWriter, CursorUnit, FollowedTable, LocationFields, Log, LogError, LogProblem,
    Provider, ServerClock,
};
use tidemark_table::basis::Basis;

use crate::basis::Definition;
use crate::config::Cdc;
use crate::connect::Replication;
use crate::read::{self, OpenTable};
use crate::source::Postgres;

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

impl LocationFields for WalPosition {}

pub(crate) struct Wal {
    source: Arc<Postgres>,
    cdc: Cdc,
    provider: Provider,
    slot: Slot,
    end: WalPosition,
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
        let (timeline, lsn) = timeline
            .parse()
            .ok()
            .zip(lsn.parse::<Lsn>().ok())
            .ok_or(Malformed)?;
        // A standby's queries see only what it has replayed, and a new slot may begin in WAL that is not flushed yet.
        let end = WalPosition {
            cluster: cluster.clone(),
            timeline,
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

    /// Fails unless the slot will send all that follows a position.
    async fn verify(&self, from: &WalPosition, connection: &mut Replication) -> Result<(), LogError> {
        let mut history_end = Some(self.end.lsn)
            .filter(|_| from.cluster == self.end.cluster && from.timeline <= self.end.timeline);
        if history_end.is_some() && from.timeline < self.end.timeline {
            let history = connection
                .command(&format!("TIMELINE_HISTORY {}", self.end.timeline))
                .await?;
            let fork = |line: &str| {
                line.strip_prefix(&format!("{}\t", from.timeline))?
                    .split('\t')
                    .next()?
                    .parse()
                    .ok()
            };
            history_end = history
                .last()
                .into_iter()
                .flatten()
                .flat_map(|file| file.lines())
                .find_map(fork);
        }
        if history_end.is_none_or(|end| from.lsn > end) {
            return Err(LogError::Lost(
                "the server's history lacks that position, as after a restore or a failover".to_owned(),
            ));
        }
        if self.slot.confirmed > from.lsn {
            return Err(LogError::Lost(format!(
                "the slot is already at {}: it was created again, another reader uses it, or this state is not the latest",
                self.slot.confirmed
            )));
        }
        Ok(())
    }
}

impl Log for Wal {
    type Backend = OpenTable;
    type Position = WalPosition;
    type Table = Published;
    type SavedTable = SavedTable;

    const FIELDS: ChangeFields = ChangeFields {
        cursor: change_fields::LSN,
        cursor_unit: CursorUnit::Microseconds,
        location: &[],
    };

    fn clock(&self) -> ServerClock {
        self.slot.clock
    }

    async fn tables(&self, streams: &[&ConfiguredStream]) -> Result<Vec<Result<FollowedTable<Published>>>> {
        let found = read::find_tables(&self.source, streams).await?;
        let (database, tables) = (&self.source.database, found.iter().flatten().collect::<Vec<_>>());
        let copies = tables.iter().copied().cloned().collect();
        let mut published = Published::list(database, &self.cdc.publication, copies)
            .await?
            .into_iter();
        let definitions = Definition::load(database, &tables).await?;
        let follow = |(found, configured): (Result<_>, &&ConfiguredStream)| {
            let mut table = found.map(|_| published.next())?.ok_or(Malformed)?;
            table.definition = definitions.get(&table.table.oid).cloned().unwrap_or_default();
            table.verify()?;
            let followed = FollowedTable::new(configured, Self::FIELDS, table.to_common(), table)?;
            Published::verify_selection(&followed).map(|()| followed)
        };
        Ok(found.into_iter().zip(streams).map(follow).collect())
    }

    fn saved_table(table: &Published) -> SavedTable {
        SavedTable::of(table)
    }

    async fn basis(&self, table: &FollowedTable<Published>, saved: Option<&Basis>) -> Result<Basis> {
        Published::basis(&self.source.database, table, saved).await
    }

    fn update_saved_table(
        table: &FollowedTable<Published>,
        basis: Option<&Basis>,
        saved: &mut SavedTable,
    ) -> Option<LogProblem> {
        saved.update(table, basis)
    }

    async fn end(&self) -> Result<WalPosition> {
        Ok(self.end.clone())
    }

    fn oldest(&self) -> Option<WalPosition> {
        Some(WalPosition {
            lsn: self.slot.confirmed,
            ..self.end.clone()
        })
    }

    async fn start(&self, given: Option<&str>) -> Result<WalPosition> {
        let lsn = given.map_or(Ok(self.slot.confirmed), str::parse).map_err(|_| {
            Error::config("`start_position` is not an LSN. Write it like 0/16B3748, or remove it to start at the slot's.")
        })?;
        if !(self.slot.confirmed..=self.end.lsn).contains(&lsn) {
            return Err(Error::config(format!(
                "`start_position` is {lsn}, and the slot holds the changes from {} to {}. Pick one of those, or remove it.",
                self.slot.confirmed, self.end.lsn
            )));
        }
        Ok(WalPosition {
            lsn,
            ..self.end.clone()
        })
    }

    fn cursor(position: &WalPosition) -> i64 {
        position.lsn.0.cast_signed()
    }

    async fn read(
        &mut self,
        from: WalPosition,
        tables: &[&FollowedTable<Published>],
        changes: &mut ChangeWriter<'_, Self>,
    ) -> Result<(), LogError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        self.verify(&from, &mut connection).await?;
        let mut lsn = from.lsn;
        if from.timeline != self.end.timeline {
            changes.skip_cursors_ahead();
            changes
                .checkpoint(WalPosition {
                    lsn,
                    ..self.end.clone()
                })
                .await?;
        }
        if self.slot.confirmed < self.end.lsn {
            let mut rows = Rows::new(&self.source.database, self.slot.money_decimals, tables);
            let mut may_repeat = true;
            lsn = loop {
                let stream = Stream::start(
                    connection,
                    &self.source.database,
                    &self.cdc,
                    lsn,
                    changes.is_resumed(),
                )
                .await?;
                if let Some(reached) = stream
                    .drain((lsn, &self.end), may_repeat, &mut rows, changes)
                    .await?
                {
                    break reached;
                }
                (connection, may_repeat) = (self.connect().await?, false);
            };
            rows.flush(changes).await?;
        }
        for table in tables.iter().filter(|_| lsn >= self.end.lsn) {
            changes
                .saved_table(table)
                .into_iter()
                .for_each(|saved| saved.former.clear());
        }
        Ok(changes
            .checkpoint(WalPosition {
                lsn,
                ..self.end.clone()
            })
            .await?)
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
