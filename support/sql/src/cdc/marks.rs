//! The fields that change data capture adds to a row.

use tidemark_protocol::{ChangeType, ConfiguredStream, Error, FieldType, Result, Stream, SyncMode, json};

use crate::Table;

const UPDATED_AT: &str = "_ab_cdc_updated_at";
const DELETED_AT: &str = "_ab_cdc_deleted_at";
const CHANGE_TYPE: &str = "_change_type";
const LSN: &str = "_ab_cdc_lsn";
const CURSOR: &str = "_ab_cdc_cursor";
const FILE: &str = "_ab_cdc_log_file";
const OFFSET: &str = "_ab_cdc_log_pos";

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Which fields a log's records have, as Airbyte names them.
#[derive(Clone, Copy)]
pub enum Marks {
    /// Postgres's.
    Wal,
    /// MySQL's.
    Binlog,
}

/// The values of those fields.
#[derive(Clone, Copy)]
pub struct Stamp<'a> {
    /// What happened.
    pub change: ChangeType,
    /// Higher than that of every earlier record.
    pub cursor: i64,
    /// When it was committed, in microseconds since 1970.
    pub micros: i64,
    /// The file and offset, in a log that has them.
    pub place: (&'a str, u64),
}

pub(crate) fn is_mark(name: &str) -> bool {
    [UPDATED_AT, DELETED_AT, CHANGE_TYPE, LSN, CURSOR, FILE, OFFSET].contains(&name)
}

impl Marks {
    /// The cursor comes first.
    fn fields(self) -> Vec<(&'static str, FieldType)> {
        let own = match self {
            Self::Wal => vec![(LSN, FieldType::Number)],
            Self::Binlog => {
                vec![
                    (CURSOR, FieldType::Integer),
                    (FILE, FieldType::String),
                    (OFFSET, FieldType::Number),
                ]
            }
        };
        own.into_iter()
            .chain([UPDATED_AT, DELETED_AT, CHANGE_TYPE].map(|name| (name, FieldType::String)))
            .collect()
    }

    /// Fails for a table that has such a field already.
    pub fn fit(self, table: &Table) -> Result<()> {
        let is_taken = |(name, _): &(&str, _)| table.columns.iter().any(|column| column.name == *name);
        self.fields().into_iter().find(is_taken).map_or(Ok(()), |(name, _)| {
            Err(Error::config(format!(
                "it has a column `{name}`, and change data capture adds a field of that name. Rename the column."
            )))
        })
    }

    /// A table's stream. It is incremental only if the log holds its changes.
    pub fn stream(self, table: &Table, only_readable: bool, is_captured: bool) -> Option<Stream> {
        let mut table = table.clone();
        // A deletion may carry only the key.
        for (place, column) in table.columns.iter_mut().enumerate() {
            column.is_nullable |= is_captured && !table.primary_key.contains(&place);
        }
        let mut stream = table.stream(only_readable)?;
        stream.supported_sync_modes = vec![SyncMode::FullRefresh];
        stream.default_cursor_field.clear();
        if is_captured {
            let fields = self.fields();
            stream.supported_sync_modes.push(SyncMode::Incremental);
            stream.source_defined_cursor = true;
            stream.default_cursor_field.push(fields[0].0.to_owned());
            for (name, kind) in fields {
                stream.json_schema["properties"][name] = kind.schema(true);
            }
        }
        Some(stream)
    }
}

#[derive(Clone, Copy)]
enum Mark {
    Cursor,
    File,
    Offset,
    UpdatedAt,
    DeletedAt,
    Change,
}

/// The selected fields of one stream, each with the text that comes before its value.
pub(super) struct Trailer(Vec<(String, Mark)>);

impl Trailer {
    pub(super) fn new(marks: Marks, configured: &ConfiguredStream) -> Result<Self> {
        let is_selected = |name: &str| {
            configured
                .selection()
                .is_none_or(|fields| fields.contains_key(name))
        };
        if !is_selected(DELETED_AT) && !is_selected(CHANGE_TYPE) {
            return Err(Error::config(format!(
                "the catalog has neither `{DELETED_AT}` nor `{CHANGE_TYPE}`, so a deleted row would look like any \
                 other. Refresh the catalog, and select them."
            )));
        }
        let field = |name: &str| {
            let mark = match name {
                FILE => Mark::File,
                OFFSET => Mark::Offset,
                UPDATED_AT => Mark::UpdatedAt,
                DELETED_AT => Mark::DeletedAt,
                CHANGE_TYPE => Mark::Change,
                _ => Mark::Cursor,
            };
            (format!(",\"{name}\":"), mark)
        };
        Ok(Self(
            marks
                .fields()
                .into_iter()
                .map(|(name, _)| name)
                .filter(|name| is_selected(name))
                .map(field)
                .collect(),
        ))
    }

    /// Writes what takes the place of a row's closing brace.
    #[inline]
    pub(super) fn write(&self, stamp: &Stamp<'_>, out: &mut Vec<u8>) {
        for (label, mark) in &self.0 {
            out.extend_from_slice(label.as_bytes());
            match mark {
                Mark::Cursor => json::integer(out, stamp.cursor),
                Mark::File => json::string(out, stamp.place.0),
                Mark::Offset => json::integer(out, stamp.place.1.cast_signed()),
                Mark::DeletedAt if stamp.change != ChangeType::Deleted => out.extend_from_slice(b"null"),
                Mark::UpdatedAt | Mark::DeletedAt => {
                    let of_day = stamp.micros.rem_euclid(MICROS_PER_DAY).unsigned_abs();
                    json::timestamp(out, stamp.micros.div_euclid(MICROS_PER_DAY), of_day, true);
                }
                Mark::Change => out.extend_from_slice(match stamp.change {
                    ChangeType::Created => b"\"created\"",
                    ChangeType::Updated => b"\"updated\"",
                    ChangeType::Deleted => b"\"deleted\"",
                }),
            }
        }
        out.push(b'}');
    }
}
