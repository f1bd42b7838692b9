//! Turns tables into the streams that `discover` offers.

use tidemark_protocol::{FieldType, Result, Stream, SyncMode};

use crate::config::ReplicationMethod;
use crate::read::CursorKind;
use crate::source::Postgres;
use crate::table::{self, Column, Table};

/// Names that mean "when the row last changed", without case or underscores, best first.
const CHANGE_TIME_NAMES: [&str; 8] = [
    "updatedat",
    "modifiedat",
    "lastupdatedat",
    "lastmodifiedat",
    "lastupdated",
    "lastmodified",
    "lastupdate",
    "updatetime",
];

pub(crate) async fn streams(source: &Postgres) -> Result<Vec<Stream>> {
    let condition = table::in_schemas(&source.config.schemas);
    let tables = Table::list(&source.database, &condition, |id| source.settings.includes(id)).await?;
    let streams: Vec<_> = tables.iter().filter_map(|table| stream(table, source)).collect();
    for schema in &source.config.schemas {
        if !streams.is_empty() && !streams.iter().any(|stream| stream.namespace.as_ref() == Some(schema)) {
            log::warn!(
                "No stream was found in schema `{schema}`. Run `check` to see if it exists and may be read."
            );
        }
    }
    Ok(streams)
}

fn stream(table: &Table, source: &Postgres) -> Option<Stream> {
    let is_offered =
        |column: &&Column| !source.config.check_privileges || (table.is_readable && column.is_readable);
    let columns: Vec<_> = table.columns.iter().filter(is_offered).collect();
    if columns.is_empty() {
        return None;
    }
    let key: Vec<_> = table.primary_key().iter().map(|column| vec![column.name.clone()]).collect();
    let fields = columns.iter().map(|column| {
        let is_key = key.iter().any(|path| path[0] == column.name);
        let nullable = column.is_nullable || (column.kind.codec.may_be_nulled() && !is_key);
        (column.name.clone(), column.kind.field.schema(nullable))
    });
    let mut stream = Stream::new(table.id.clone(), fields);
    stream.source_defined_primary_key = key;
    stream.is_resumable = table.paging_key().is_some()
        || (table.has_system_columns() && source.database.facts.version >= 14_00_00);
    if source.config.replication_method == ReplicationMethod::Xmin {
        stream.source_defined_cursor = table.has_system_columns();
        stream.supported_sync_modes.extend(stream.source_defined_cursor.then_some(SyncMode::Incremental));
    } else if columns.iter().any(|column| CursorKind::of(column).is_some()) {
        stream.supported_sync_modes.push(SyncMode::Incremental);
        stream.default_cursor_field = change_time(&columns).into_iter().collect();
    }
    Some(stream)
}

fn change_time(columns: &[&Column]) -> Option<String> {
    let is_time = |column: &&&Column| {
        matches!(column.kind.field, FieldType::Date | FieldType::Timestamp | FieldType::TimestampWithZone)
    };
    let ranked = columns.iter().filter(is_time).filter_map(|column| {
        let plain = column.name.replace('_', "").to_lowercase();
        Some((CHANGE_TIME_NAMES.iter().position(|name| *name == plain)?, &column.name))
    });
    ranked.min().map(|(_, name)| name.clone())
}
