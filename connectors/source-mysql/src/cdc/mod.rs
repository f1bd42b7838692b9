//! MySQL's side of change data capture: the binlog.

mod apply;
mod binding;
mod charsets;
mod decode;
mod dump;
mod follow;
mod groups;
mod history;
mod layout;
mod logged_write;
mod names;
mod offer;
mod position;
mod prepared;
mod server;

use dump::{Dump, Start};
pub(crate) use layout::Declared;
pub(crate) use offer::{problems, stream};
use position::{Place, Position};
use serde_json::Value;
use server::Status;
pub(crate) use server::provider::detect as detect_provider;
use tidemark_protocol::{ChangeLog, ConfiguredStream, Error, LogWriter, Result, StreamWriter};
use tidemark_sql::basis::Basis;
use tidemark_sql::cdc::{self, Changes, Clock, Fault, Followed, Log, Marks, Shared};
use tidemark_sql::read::{State, until_current};

use crate::source::MySql;
use crate::table::Table;
use crate::{basis, read};

/// A table's layout at the saved position, if it is known.
type Memo = Option<Vec<Declared>>;

impl ChangeLog<State> for MySql {
    type Position = Shared<Position, Memo>;

    async fn follow(&self, writer: &mut LogWriter<State, Self::Position>) -> Result<()> {
        let cdc = self
            .config
            .cdc()
            .ok_or_else(|| Error::system("There is no log to follow"))?;
        let status = Status::ask(&self.database, &self.config.database)
            .await?
            .map_err(Error::all)?;
        let clock = Clock::new(server::now(&self.database).await?);
        cdc::follow(
            Binlog {
                source: self,
                status,
                clock,
            },
            &cdc.options,
            (&self.settings, &self.config.streams),
            writer,
        )
        .await
    }

    fn summarize(position: &Self::Position) -> String {
        position.summary()
    }

    fn migration(saved: &Value) -> String {
        let offset = saved["mysql_cdc_offset"]
            .as_object()
            .and_then(|offsets| offsets.values().next()?.as_str());
        let offset: Value = offset
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        let position = offset["file"]
            .as_str()
            .map_or("where it stopped".to_owned(), |file| {
                format!("{file}:{}", offset["pos"])
            });
        format!(
            "To go on without a reload, set `snapshot` to never and `start_position` to {position} under `replication_method`."
        )
    }
}

struct Binlog<'a> {
    source: &'a MySql,
    status: Status,
    clock: Clock,
}

impl Log for Binlog<'_> {
    type Position = Position;
    type Table = Table;
    type Memo = Memo;

    const MARKS: Marks = Marks::Binlog;

    fn clock(&self) -> Clock {
        self.clock
    }

    async fn tables(&self, streams: &[&ConfiguredStream]) -> Result<Vec<Result<Followed<Table>>>> {
        let follow = |(table, configured): (Result<Table>, &&ConfiguredStream)| {
            let table = table?;
            offer::verify(&table)?;
            let followed = Followed::new(configured, Self::MARKS, table.shape.clone(), table)?;
            let mut selected = followed
                .selected
                .iter()
                .map(|place| &followed.own.declared[*place]);
            match selected.find(|column| column.charset.as_deref() == Some(charsets::UNSUPPORTED)) {
                Some(Declared { name, .. }) => Err(Error::config(format!(
                    "column `{name}` is in {}, which cannot be read from the binlog. Deselect it, or convert it to utf8mb4.",
                    charsets::UNSUPPORTED
                ))),
                None => Ok(followed),
            }
        };
        let tables: Vec<_> = read::find_tables(self.source, streams)
            .await?
            .into_iter()
            .zip(streams)
            .map(follow)
            .collect();
        let followed: Vec<_> = tables.iter().flatten().map(|table| &table.own).collect();
        offer::warn_of_cascades(&self.source.database, &followed).await?;
        Ok(tables)
    }

    fn memo(table: &Table) -> Memo {
        layout::of(table)
    }

    /// It says nothing of the table's storage, since the binlog shows when a table is replaced.
    async fn basis(&self, table: &Followed<Table>, _: Option<&Basis>) -> Result<Basis> {
        Ok(basis::of_columns(
            &table.own,
            &table.selected,
            table.catalog_key.clone(),
        ))
    }

    async fn end(&self) -> Result<Position> {
        let Status {
            server, end, gtids, ..
        } = &self.status;
        let created = match Dump::open(&self.source.database, Start::At(end)).await {
            Ok(dump) => dump.created,
            Err(Fault::Failed(error)) => return Err(error),
            Err(Fault::Lost(cause)) => {
                return Err(Error::transient(format!(
                    "The binlog's end cannot be read: {cause}. Run the sync again."
                )));
            }
        };
        Ok(Position {
            server: server.clone(),
            place: Some(end.clone()),
            created,
            gtids: gtids.clone(),
        })
    }

    async fn start(&self, given: Option<&str>) -> Result<Position> {
        let Some(given) = given else {
            return self.end().await;
        };
        let (place, gtids) = (
            Place::parse(given),
            given.parse().ok().filter(|_| self.status.gtids.is_some()),
        );
        if place.is_none() && gtids.is_none() {
            return Err(Error::config(
                "`start_position` is not a position on this server. Write it like binlog.000007:154, or as a GTID set if the server has those.",
            ));
        }
        Ok(Position {
            server: self.status.server.clone(),
            place,
            created: None,
            gtids,
        })
    }

    fn cursor(position: &Position) -> i64 {
        position.place.as_ref().map_or(1, Place::cursor)
    }

    fn place(position: &Position) -> (&str, u64) {
        position
            .place
            .as_ref()
            .map_or(("", 0), |place| (&place.file, place.offset))
    }

    async fn read(
        &mut self,
        from: Position,
        tables: &[&Followed<Table>],
        changes: &mut Changes<'_, Self>,
    ) -> Result<(), Fault> {
        follow::read(self, from, tables, changes).await
    }

    async fn settle(&mut self) -> Result<()> {
        server::wait_for_commits(&self.source.database).await
    }

    async fn snapshot(&self, stream: &mut StreamWriter<State>, trailer: &[u8]) -> Result<()> {
        until_current(self.source, stream, Some(trailer)).await
    }
}
