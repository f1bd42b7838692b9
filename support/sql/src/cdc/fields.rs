//! The fields that change data capture and Compare add to a row.

use tidemark_protocol::change_fields::{CHANGE_TYPE, DELETED_AT, UPDATED_AT};
use tidemark_protocol::{ChangeType, ConfiguredStream, Error, FieldType, Result, Stream, json};
use tidemark_table::Table;

use super::CursorUnit;

/// The fields of one log's records, as Airbyte's connector names them. Every log also has the change's type
/// and times.
#[derive(Clone, Copy)]
pub struct ChangeFields {
    /// The name of the cursor field.
    pub cursor: &'static str,
    /// What the cursor counts.
    pub cursor_unit: CursorUnit,
    /// The fields that say where in the log a change lies. [`LocationFields`] writes their values.
    pub location: &'static [(&'static str, FieldType)],
}

/// Where in the log a change lies.
pub trait LocationFields {
    /// Appends the JSON of the field with this index in [`ChangeFields::location`]. The default suits a log
    /// with none.
    fn write(&self, _index: usize, _out: &mut Vec<u8>) {}
}

impl LocationFields for () {}

/// The values of one record's change fields.
#[derive(Clone, Copy)]
pub struct ChangeInfo<L = ()> {
    /// What happened to the row.
    pub change: ChangeType,
    /// Higher than the cursor of every earlier record.
    pub cursor: i64,
    /// When the change was committed, in microseconds since 1970.
    pub micros: i64,
    /// Where in the log the change lies.
    pub location: L,
}

#[derive(Clone, Copy)]
enum Field {
    Cursor,
    Location(usize),
    UpdatedAt,
    DeletedAt,
    ChangeType,
}

impl ChangeFields {
    fn all(self) -> Vec<(&'static str, FieldType, Field)> {
        let mut fields = vec![(self.cursor, self.cursor_unit.field_type(), Field::Cursor)];
        for (index, (name, field_type)) in self.location.iter().enumerate() {
            fields.push((name, field_type.clone(), Field::Location(index)));
        }
        fields.push((UPDATED_AT, FieldType::String, Field::UpdatedAt));
        fields.push((DELETED_AT, FieldType::String, Field::DeletedAt));
        fields.push((CHANGE_TYPE, FieldType::String, Field::ChangeType));
        fields
    }

    /// Fails for a table that has a column with the name of one of these fields.
    pub fn require_free_names(self, table: &Table) -> Result<()> {
        for (name, ..) in self.all() {
            if table.column(name).is_some() {
                return Err(Error::config(format!(
                    "it has a column `{name}`, and the sync method adds a field of that name. Rename the \
                     column."
                )));
            }
        }
        Ok(())
    }

    /// Adds the fields to a stream's schema, and makes the cursor field its cursor.
    pub(crate) fn add_to(self, stream: &mut Stream) {
        stream.default_cursor_field = vec![self.cursor.to_owned()];
        for (name, field_type, _) in self.all() {
            stream.json_schema["properties"][name] = field_type.schema(true);
        }
    }
}

/// The change fields that one stream selects, each with the text that comes before its value.
pub(crate) struct FieldEncoder(Vec<(String, Field)>);

impl FieldEncoder {
    pub(super) fn new(fields: ChangeFields, configured: &ConfiguredStream) -> Result<Self> {
        if !configured.selects(DELETED_AT) && !configured.selects(CHANGE_TYPE) {
            return Err(Error::config(format!(
                "the catalog has neither `{DELETED_AT}` nor `{CHANGE_TYPE}`, so a deleted row would look \
                 like any other. Refresh the catalog, and select them."
            )));
        }
        Ok(Self::selecting(fields, |name| configured.selects(name)))
    }

    /// Like [`new`](Self::new), but a catalog that asks for the cursor field without listing it gets all
    /// fields. `discover` lists none for a view, whose key only the catalog knows.
    pub(crate) fn for_comparison(fields: ChangeFields, configured: &ConfiguredStream) -> Result<Self> {
        let lists_none = fields.all().iter().all(|(name, ..)| !configured.selects(name));
        if lists_none && configured.cursor_field == [fields.cursor] {
            return Ok(Self::selecting(fields, |_| true));
        }
        Self::new(fields, configured)
    }

    fn selecting(fields: ChangeFields, selects: impl Fn(&str) -> bool) -> Self {
        let mut selected = Vec::new();
        for (name, _, field) in fields.all() {
            if selects(name) {
                selected.push((format!(",\"{name}\":"), field));
            }
        }
        Self(selected)
    }

    /// Appends the fields and a closing brace to a record whose own closing brace was removed.
    #[inline]
    pub(crate) fn write(&self, info: &ChangeInfo<impl LocationFields>, out: &mut Vec<u8>) {
        for (prefix, field) in &self.0 {
            out.extend_from_slice(prefix.as_bytes());
            match field {
                Field::Cursor => json::integer(out, info.cursor),
                Field::Location(index) => info.location.write(*index, out),
                Field::DeletedAt if info.change != ChangeType::Deleted => out.extend_from_slice(b"null"),
                Field::UpdatedAt | Field::DeletedAt => json::epoch_micros(out, info.micros, true),
                Field::ChangeType => {
                    out.push(b'"');
                    out.extend_from_slice(info.change.as_str().as_bytes());
                    out.push(b'"');
                }
            }
        }
        out.push(b'}');
    }
}
