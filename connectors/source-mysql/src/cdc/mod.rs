//! MySQL's side of change data capture: the binlog.
//!
//! `follow` drives a read. `dump` fetches events, `decode` parses them, `groups` gathers them into
//! transactions, and `apply` sends the committed ones. `history` knows which columns a table had when a row
//! was logged, and `binding` turns the row into a record.

mod apply;
mod binding;
mod charsets;
mod decode;
mod dump;
mod eligibility;
mod follow;
mod groups;
mod history;
mod layout;
mod logged_write;
mod names;
mod position;
mod prepared;
mod server;

use std::sync::Arc;

use dump::{Dump, DumpStart};
pub(crate) use eligibility::{problems, tracking};
pub(crate) use layout::DeclaredColumn;
use position::{BinlogPosition, FilePosition};
use serde_json::Value;
use server::BinlogStatus;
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
type SavedTable = Option<Vec<DeclaredColumn>>;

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

impl LocationFields for BinlogPosition {
    fn write(&self, index: usize, out: &mut Vec<u8>) {
        let location = match &self.file_position {
            Some(at) => Location {
                file: &at.file,
                offset: at.offset,
            },
            None => Location { file: "", offset: 0 },
        };
        location.write(index, out);
    }
}

pub(crate) struct Binlog {
    source: Arc<MySql>,
    status: BinlogStatus,
    clock: ServerClock,
}

impl Binlog {
    pub(crate) async fn open(source: Arc<MySql>) -> Result<Self> {
        let status = BinlogStatus::ask(&source.database, &source.config.database)
            .await?
            .map_err(Error::all)?;
        let clock = ServerClock::new(source.database.now_micros().await?);
        Ok(Self {
            source,
            status,
            clock,
        })
    }
}

impl Log for Binlog {
    type Backend = OpenTable;
    type Position = BinlogPosition;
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
        let found = read::find_tables(&self.source, streams).await?;
        let mut tables: Vec<_> = found
            .into_iter()
            .zip(streams)
            .map(|(table, configured)| eligibility::follow(table?, configured))
            .collect();
        let ids: Vec<_> = tables.iter().flatten().map(|table| &table.common.id).collect();
        let causes = eligibility::unlogged_changes(&self.source.database, &ids).await?;
        for (table, cause) in tables.iter_mut().flatten().zip(causes) {
            table.unlogged_changes = cause;
        }
        Ok(tables)
    }

    fn saved_table(table: &Table) -> SavedTable {
        layout::of(table)
    }

    /// The basis leaves out the table's storage, since the binlog itself shows when a table is replaced.
    async fn basis(&self, table: &FollowedTable<Table>, _: Option<&Basis>) -> Result<Basis> {
        Ok(basis::of_columns(
            &table.native,
            &table.selected,
            table.catalog_key.clone(),
        ))
    }

    async fn end(&self) -> Result<BinlogPosition> {
        let BinlogStatus {
            server, end, gtids, ..
        } = &self.status;
        let created = match Dump::open(&self.source.database, DumpStart::At(end)).await {
            Ok(dump) => dump.created,
            Err(LogError::Failed(error)) => return Err(error),
            Err(LogError::Lost(cause)) => {
                return Err(Error::transient(format!(
                    "The binlog's end cannot be read: {cause}. Run the sync again."
                )));
            }
        };
        Ok(BinlogPosition {
            server: server.clone(),
            file_position: Some(end.clone()),
            created,
            gtids: gtids.clone(),
        })
    }

    async fn start(&self, given: Option<&str>) -> Result<BinlogPosition> {
        let Some(given) = given else {
            return self.end().await;
        };
        let file_position = FilePosition::parse(given);
        let gtids = given.parse().ok().filter(|_| self.status.gtids.is_some());
        if file_position.is_none() && gtids.is_none() {
            return Err(Error::config(
                "`start_position` is not a position on this server. Write it like binlog.000007:154, \
                 or as a GTID set if the server has those.",
            ));
        }
        Ok(BinlogPosition {
            server: self.status.server.clone(),
            file_position,
            created: None,
            gtids,
        })
    }

    fn cursor(position: &BinlogPosition) -> i64 {
        position.file_position.as_ref().map_or(1, FilePosition::cursor)
    }

    async fn read(
        &mut self,
        from: BinlogPosition,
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
            "To go on without a reload, set `snapshot` to never and `start_position` to {position} under \
             `replication_method`."
        )
    }
}
