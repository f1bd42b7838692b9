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

use std::sync::Arc;

use dump::{Dump, Start};
pub(crate) use layout::Declared;
pub(crate) use offer::{problems, tracking};
use position::{Place, Position};
use serde_json::Value;
use server::Status;
pub(crate) use server::provider::detect as detect_provider;
use tidemark_protocol::{ConfiguredStream, Error, FieldType, Result, change_fields, json};
use tidemark_sql::cdc::{
    ChangeFields, ChangeWriter, CursorUnit, FollowedTable, LocationFields, Log, LogError, ServerClock,
};
use tidemark_table::basis::Basis;

use crate::read::OpenTable;
use crate::source::MySql;
use crate::table::Table;
use crate::{basis, read};

/// A table's layout at the saved position, if it is known.
type SavedTable = Option<Vec<Declared>>;

/// Where in the binlog a change lies.
#[derive(Clone, Copy)]
struct Location<'a> {
    file: &'a str,
    offset: u64,
}

impl LocationFields for Location<'_> {
    #[inline]
    fn write(&self, index: usize, out: &mut Vec<u8>) {
        match index {
            0 => json::string(out, self.file),
            _ => json::integer(out, self.offset.cast_signed()),
        }
    }
}

impl LocationFields for Position {
    fn write(&self, index: usize, out: &mut Vec<u8>) {
        let location = match &self.place {
            Some(place) => Location {
                file: &place.file,
                offset: place.offset,
            },
            None => Location { file: "", offset: 0 },
        };
        location.write(index, out);
    }
}

pub(crate) struct Binlog {
    source: Arc<MySql>,
    status: Status,
    clock: ServerClock,
}

impl Binlog {
    pub(crate) async fn open(source: Arc<MySql>) -> Result<Self> {
        let status = Status::ask(&source.database, &source.config.database)
            .await?
            .map_err(Error::all)?;
        let clock = ServerClock::new(server::now(&source.database).await?);
        Ok(Self {
            source,
            status,
            clock,
        })
    }
}

impl Log for Binlog {
    type Backend = OpenTable;
    type Position = Position;
    type Table = Table;
    type SavedTable = SavedTable;

    const FIELDS: ChangeFields = ChangeFields {
        cursor: change_fields::CURSOR,
        cursor_unit: CursorUnit::Nanoseconds,
        location: &[
            (change_fields::LOG_FILE, FieldType::String),
            (change_fields::LOG_POS, FieldType::Number),
        ],
    };

    fn clock(&self) -> ServerClock {
        self.clock
    }

    async fn tables(&self, streams: &[&ConfiguredStream]) -> Result<Vec<Result<FollowedTable<Table>>>> {
        let follow = |(table, configured): (Result<Table>, &&ConfiguredStream)| {
            let table = table?;
            offer::verify(&table)?;
            let followed = FollowedTable::new(configured, Self::FIELDS, table.common.clone(), table)?;
            let mut selected = followed
                .selected
                .iter()
                .map(|place| &followed.native.declared[*place]);
            match selected.find(|column| column.charset.as_deref() == Some(charsets::UNSUPPORTED)) {
                Some(Declared { name, .. }) => Err(Error::config(format!(
                    "column `{name}` is in {}, which cannot be read from the binlog. Deselect it, or convert it to utf8mb4.",
                    charsets::UNSUPPORTED
                ))),
                None => Ok(followed),
            }
        };
        let tables: Vec<_> = read::find_tables(&self.source, streams)
            .await?
            .into_iter()
            .zip(streams)
            .map(follow)
            .collect();
        let followed: Vec<_> = tables.iter().flatten().map(|table| &table.common.id).collect();
        offer::warn_of_cascades(&self.source.database, &followed).await?;
        Ok(tables)
    }

    fn saved_table(table: &Table) -> SavedTable {
        layout::of(table)
    }

    /// It says nothing of the table's storage, since the binlog shows when a table is replaced.
    async fn basis(&self, table: &FollowedTable<Table>, _: Option<&Basis>) -> Result<Basis> {
        Ok(basis::of_columns(
            &table.native,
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
            Err(LogError::Failed(error)) => return Err(error),
            Err(LogError::Lost(cause)) => {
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

    async fn read(
        &mut self,
        from: Position,
        tables: &[&FollowedTable<Table>],
        changes: &mut ChangeWriter<'_, Self>,
    ) -> Result<(), LogError> {
        follow::read(self, from, tables, changes).await
    }

    async fn wait_until_visible(&mut self) -> Result<()> {
        server::wait_for_commits(&self.source.database).await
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
