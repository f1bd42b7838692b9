//! The columns and the key of a stream's table.

use serde::{Deserialize, Serialize};
use tidemark_protocol::change_fields::{self, CHANGE_TYPE, DELETED_AT};
use tidemark_protocol::{ColumnType, Error, FieldType, Result, WriteMode, assets};

use super::{DataType, PeriodColumn, Value, Values};
use crate::source::selection::{SelectedStream, Selection};

/// The column for the fields that a stream's schema does not list.
const OTHER_FIELDS: &str = "_tidemark_extra";

/// A longer value is cut short in a message.
const SHOWN_CHARACTERS: usize = 60;

/// Which records a table keeps. A table's label stores this, so the names must stay.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mode {
    /// The latest row of each key, unless it is deleted.
    Current,
    /// The latest row of each key. A deleted row stays, with the time of its deletion.
    CurrentWithDeleted,
    /// Every record.
    Append,
    /// Every record of the latest complete read.
    Overwrite,
}

impl Mode {
    pub(crate) fn of(stream: &SelectedStream) -> Self {
        match stream.configured.destination_sync_mode {
            WriteMode::AppendDedup => Self::Current,
            WriteMode::Overwrite => Self::Overwrite,
            _ if stream
                .period
                .as_ref()
                .is_some_and(|period| period.is_usually_overwritten) =>
            {
                Self::Overwrite
            }
            _ => Self::Append,
        }
    }

    pub(crate) fn merges_by_key(self) -> bool {
        matches!(self, Self::Current | Self::CurrentWithDeleted)
    }
}

#[derive(Clone)]
pub(crate) struct Column {
    pub(crate) name: String,
    /// The type as the source describes it.
    pub(crate) declared: ColumnType,
    pub(crate) data_type: DataType,
    /// Rewrites text that the sink spells otherwise than the source does.
    pub(crate) respell: Option<fn(&str) -> Option<String>>,
    pub(crate) is_change_field: bool,
}

#[derive(Clone)]
pub(crate) struct Layout {
    pub(crate) mode: Mode,
    pub(crate) columns: Vec<Column>,
    /// Indexes into `columns`, like the three fields below. It is empty if the stream has no key.
    pub(crate) key: Vec<usize>,
    /// The column that rises from one version of a row to the next.
    pub(crate) cursor: Option<usize>,
    /// The change field that holds the time of a deletion.
    pub(crate) deleted_at: Option<usize>,
    pub(super) other_fields: Option<usize>,
    /// Whether a record can be a deletion, which it cannot if the table has its own column of a change field's
    /// name.
    pub(crate) takes_deletions: bool,
    pub(crate) allows_null_keys: bool,
    /// Set if this run replaces the rows of a period.
    pub(crate) period: Option<PeriodColumn>,
    /// The fields of the stream's schema, in order.
    pub(super) fields: Vec<String>,
}

impl Layout {
    pub(crate) fn new(stream: &SelectedStream, selection: &Selection, mut mode: Mode) -> Result<Self> {
        if mode == Mode::CurrentWithDeleted && !stream.has_change_fields {
            mode = Mode::Current;
        }
        let mut columns = Vec::new();
        let mut fields = Vec::new();
        for field in stream.columns() {
            fields.push(field.name.to_owned());
            if !field.is_change_field {
                columns.push(Column::new(field.name, field.column_type, false));
            } else if !mode.merges_by_key() {
                let declared = change_field_type(field.name, selection).unwrap_or(field.column_type);
                columns.push(Column::new(field.name, declared, true));
            }
        }
        let mut other_fields = None;
        if may_have_other_fields(stream) {
            other_fields = Some(columns.len());
            columns.push(Column::new(OTHER_FIELDS, FieldType::Json.into(), false));
        }
        if mode == Mode::CurrentWithDeleted {
            columns.push(Column::new(DELETED_AT, FieldType::TimestampWithZone.into(), true));
        }
        let index_of = |name: &str| columns.iter().position(|column| column.name == name);
        let key: Vec<_> = stream
            .key()
            .into_iter()
            .map(index_of)
            .collect::<Option<_>>()
            .unwrap_or_default();
        if key.is_empty() && mode.merges_by_key() {
            return Err(Error::config(
                "its key is not made of top-level fields of its schema, so it cannot be a table's key. Give the \
                 stream another `primary_key`, or `write: append`.",
            ));
        }
        let has_own_marker = fields
            .iter()
            .any(|name| name == CHANGE_TYPE || name == DELETED_AT);
        Ok(Self {
            mode,
            key,
            cursor: match stream.configured.cursor() {
                [name] if stream.is_incremental() => index_of(name),
                _ => None,
            },
            deleted_at: index_of(DELETED_AT).filter(|index| columns[*index].is_change_field),
            other_fields,
            takes_deletions: stream.has_change_fields || (mode.merges_by_key() && !has_own_marker),
            allows_null_keys: false,
            period: None,
            fields,
            columns,
        })
    }

    #[inline]
    pub(crate) fn write_key(&self, row: Values<'_>, out: &mut Vec<u8>) {
        for column in &self.key {
            row.get(*column).write_key(out);
        }
    }

    pub(crate) fn key_names(&self) -> Vec<String> {
        self.key
            .iter()
            .map(|index| self.columns[*index].name.clone())
            .collect()
    }

    /// Whether a stored row stands for a deletion.
    #[inline]
    pub(crate) fn is_deletion(&self, row: Values<'_>) -> bool {
        self.deleted_at
            .is_some_and(|column| row.get(column) != Value::Null)
    }

    /// Names a row for people, as `id = 7`.
    pub(crate) fn describe_row(&self, row: Values<'_>) -> String {
        self.describe_by(|index| row.get(index).json(&self.columns[index].data_type))
    }

    /// Names a row by its key, or by its first columns if there is no key.
    pub(super) fn describe_by(&self, json_of: impl Fn(usize) -> String) -> String {
        let first_columns: Vec<_> = (0..self.columns.len().min(3)).collect();
        let shown = if self.key.is_empty() {
            &first_columns
        } else {
            &self.key
        };
        let mut parts = Vec::new();
        for index in shown {
            let mut json = json_of(*index);
            if let Some((end, _)) = json.char_indices().nth(SHOWN_CHARACTERS) {
                json.replace_range(end.., "…");
            }
            parts.push(format!("{} = {json}", self.columns[*index].name));
        }
        parts.join(", ")
    }

    /// The error for a value that a sink cannot hold. `row` is from [`describe_row`](Self::describe_row).
    pub(crate) fn unfit(&self, row: &str, column: usize, cause: &str) -> Error {
        Error::config(format!(
            "column `{}` cannot hold its value in the row with {row} ({cause}). Correct the row, or leave it out \
             with a `filter`. Or list the column under the sink's `text_columns`, and use `run --overwrite`.",
            self.columns[column].name
        ))
    }
}

impl Column {
    fn new(name: &str, declared: ColumnType, is_change_field: bool) -> Self {
        Self {
            name: name.to_owned(),
            data_type: DataType::of(&declared),
            declared,
            respell: None,
            is_change_field,
        }
    }
}

/// The schemas of Tidemark's change fields follow Airbyte's, which hides their real types.
fn change_field_type(name: &str, selection: &Selection) -> Option<ColumnType> {
    match name {
        _ if !selection.is_tidemark_source => None,
        change_fields::UPDATED_AT | DELETED_AT => Some(FieldType::TimestampWithZone.into()),
        change_fields::LSN => Some(FieldType::Integer.into()),
        _ => None,
    }
}

/// A source that declares column types lists every field.
fn may_have_other_fields(stream: &SelectedStream) -> bool {
    let offered = &stream.configured.stream;
    offered.column_types.is_empty()
        && offered.json_schema["additionalProperties"] != false
        && offered.json_schema["properties"].get(OTHER_FIELDS).is_none()
        && stream.id != assets::stream_id()
}
