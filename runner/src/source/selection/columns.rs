//! A stream's typed columns and key, for sinks that create tables.

use std::fmt;

use tidemark_protocol::{ColumnType, ConfiguredStream, FieldType, SyncMode, change_fields};

use super::SelectedStream;

/// One top-level field of a stream's records.
#[derive(Debug, PartialEq)]
pub(crate) struct Column<'a> {
    pub(crate) name: &'a str,
    /// The type that the source declared, or else the one that the field's JSON Schema describes.
    pub(crate) column_type: ColumnType,
    /// Whether the field says how the record changed, and so is no column of the source's table.
    pub(crate) is_change_field: bool,
}

impl SelectedStream {
    /// The columns in the source's order. This builds the list, so a sink calls it once, when it opens.
    pub(crate) fn columns(&self) -> Vec<Column<'_>> {
        let declared = &self.configured.stream.column_types;
        let fields = self.configured.selection().into_iter().flatten();
        let columns = fields.map(|(name, schema)| Column {
            name,
            column_type: declared
                .get(name)
                .cloned()
                .unwrap_or_else(|| FieldType::from_schema(schema).into()),
            is_change_field: self.has_change_fields && change_fields::contains(name),
        });
        columns.collect()
    }

    /// The key's columns in order. It is empty if the stream has no key, or if a part of the key is a nested
    /// field.
    pub(crate) fn key(&self) -> Vec<&str> {
        let paths = &self.configured.primary_key;
        if paths.iter().any(|path| path.len() != 1) {
            return Vec::new();
        }
        paths.iter().map(|path| path[0].as_str()).collect()
    }
}

/// Whether a stream's change fields were set by the source. A table that Airbyte once loaded has columns of
/// the same names, which are only data. So they count where the stream is compared, follows a change log, or
/// is no table of a database.
pub(super) fn has_change_fields(configured: &ConfiguredStream) -> bool {
    let stream = &configured.stream;
    let has_field = |name: &str| stream.json_schema["properties"].get(name).is_some();
    let has_change_cursor = configured.sync_mode == SyncMode::Incremental
        && matches!(configured.cursor(), [cursor] if change_fields::contains(cursor) && stream.default_cursor_field == [cursor.as_str()]);
    has_change_cursor
        || stream.id() == tidemark_protocol::assets::stream_id()
        || (stream.namespace.is_none() && has_field(change_fields::DELETED_AT))
}

impl fmt::Display for Column<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.column_type.source_type {
            _ if self.is_change_field => write!(formatter, "{} (change field)", self.name),
            Some(source_type) => write!(formatter, "{} {source_type}", self.name),
            None => write!(formatter, "{} {:?}", self.name, self.column_type.field),
        }
    }
}
