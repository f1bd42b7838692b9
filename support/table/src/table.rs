//! A table in the form that all database sources share, and the stream that `discover` offers for it.

use serde::{Deserialize, Serialize};
use tidemark_protocol::{ColumnSize, ColumnType, Concealment, FieldType, Result, Stream, StreamId, SyncMode};

use crate::row_index::KeyColumns;
use crate::{HashKey, Privacy};

/// The hex digits of an HMAC-SHA-256.
const HASH_LENGTH: u64 = 64;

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

/// The types that can be a cursor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CursorKind {
    /// A day.
    Date,
    /// A date and time without a zone.
    LocalTime,
    /// A date and time with a zone.
    Instant,
    /// A whole number.
    Integer,
    /// An exact decimal.
    Decimal,
    /// Text, ordered by its bytes.
    Text,
}

impl CursorKind {
    /// Whether date windows and lookbacks apply to this kind.
    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::LocalTime | Self::Instant)
    }
}

/// One column of a [`Table`].
#[derive(Clone, Debug)]
pub struct Column {
    /// The name as the database stores it, without quotes.
    pub name: String,
    /// The server's type and collation: all that decides how values are ordered. State saves this text, so a
    /// connector must keep its format.
    pub ordering: String,
    /// How values appear in records, and how the column was declared.
    pub column_type: ColumnType,
    /// The kind of cursor that the column makes, if any.
    pub cursor: Option<CursorKind>,
    /// Whether the column can hold NULL.
    pub is_nullable: bool,
    /// Whether the column can hold other values that are sent as null, such as NaN.
    pub may_be_nulled: bool,
    /// Whether the role may select the column.
    pub is_readable: bool,
    /// What the stream shows of the column.
    pub privacy: Privacy,
}

impl Column {
    /// Whether the config leaves the column out of its stream.
    pub fn is_left_out(&self) -> bool {
        matches!(self.privacy, Privacy::LeftOut)
    }

    /// The key that the column's values are hashed with, if they are.
    pub fn hash_key(&self) -> Option<&HashKey> {
        match &self.privacy {
            Privacy::Hashed(key) => Some(key),
            _ => None,
        }
    }

    /// The type of the column's field in records.
    pub fn sent_type(&self) -> ColumnType {
        if self.hash_key().is_none() {
            return self.column_type.clone();
        }
        ColumnType {
            size: Some(ColumnSize::Length(HASH_LENGTH)),
            ..FieldType::String.into()
        }
    }

    /// The kind of cursor that the column makes, unless its values must stay out of the state.
    pub fn plain_cursor(&self) -> Option<CursorKind> {
        self.cursor.filter(|_| matches!(self.privacy, Privacy::Plain))
    }

    /// All that a value in a state depends on: how the column sorts, and how the value is encrypted.
    pub fn saved_ordering(&self) -> String {
        match self.hash_key() {
            Some(key) => format!("{} {}", self.ordering, key.fingerprint()),
            None => self.ordering.clone(),
        }
    }

    /// A value, as the server prints it, in the form that a state may hold.
    pub fn conceal(&self, printed: String) -> String {
        match self.hash_key() {
            Some(key) => key.encrypt(&printed),
            None => printed,
        }
    }

    /// Undoes [`conceal`](Self::conceal). `None` if the state was edited.
    pub fn reveal(&self, saved: &str) -> Option<String> {
        match self.hash_key() {
            Some(key) => key.decrypt(saved),
            None => Some(saved.to_owned()),
        }
    }
}

/// A table or a view. Keys are indexes into `columns`.
#[derive(Clone, Debug)]
pub struct Table {
    /// The table's name and schema.
    pub id: StreamId,
    /// Whether the rows and indexes belong to other tables, as a view's do.
    pub is_derived: bool,
    /// All columns, in order.
    pub columns: Vec<Column>,
    /// Empty if there is no primary key, or the role may not read it.
    pub primary_key: Vec<usize>,
    /// Indexed columns that are never NULL, by which a read can be cut into chunks. Empty if there are none.
    pub paging_key: Vec<usize>,
    /// Whether the paging key depends on how the rows are stored. If so, saved fingerprints must not include
    /// it.
    pub has_unstable_paging_key: bool,
}

impl Table {
    /// The stream that `discover` offers, with all columns or only the readable ones. `None` if there is no
    /// such column.
    pub fn stream(&self, only_readable: bool) -> Option<Stream> {
        let mut offered = Vec::new();
        let mut fields = Vec::new();
        for (index, column) in self.columns.iter().enumerate() {
            if (column.is_readable || !only_readable) && !column.is_left_out() {
                let is_nullable =
                    column.is_nullable || (column.may_be_nulled && !self.primary_key.contains(&index));
                fields.push((column.name.clone(), column.sent_type().field.schema(is_nullable)));
                offered.push(column);
            }
        }
        if offered.is_empty() {
            return None;
        }
        let mut stream = Stream::new(self.id.clone(), fields);
        if !self.columns_at(&self.primary_key).any(Column::is_left_out) {
            for column in self.columns_at(&self.primary_key) {
                stream.source_defined_primary_key.push(vec![column.name.clone()]);
            }
        }
        for column in &offered {
            stream
                .column_types
                .insert(column.name.clone(), column.sent_type());
        }
        for column in &self.columns {
            let concealment = match &column.privacy {
                Privacy::Plain => continue,
                Privacy::Hashed(key) => Concealment::Hashed(key.fingerprint()),
                Privacy::LeftOut => Concealment::LeftOut,
            };
            stream.private_columns.insert(column.name.clone(), concealment);
        }
        stream.is_resumable = !self.paging_key.is_empty();
        if offered.iter().any(|column| column.plain_cursor().is_some()) {
            stream.supported_sync_modes.push(SyncMode::Incremental);
        }
        // A view's change time may come from only one of the tables that the view joins.
        if !self.is_derived {
            stream.default_cursor_field.extend(change_time_column(&offered));
        }
        Some(stream)
    }

    /// Adds the outcome of [`apply_entry`](Self::apply_entry) to the table's stream. A table with a problem is
    /// offered even if no column is left, so that the problem is seen.
    pub fn with_problem(&self, stream: Option<Stream>, applied: Result<()>) -> Option<Stream> {
        let Err(error) = applied else { return stream };
        let mut stream = stream.unwrap_or_else(|| Stream::new(self.id.clone(), []));
        stream.set_problem(&error);
        Some(stream)
    }

    /// The column with exactly this name.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The columns at some indexes, such as those of a key.
    pub fn columns_at<'a>(&'a self, indexes: &'a [usize]) -> impl Iterator<Item = &'a Column> {
        indexes.iter().map(|index| &self.columns[*index])
    }

    /// The named columns as the key of a row index.
    pub fn key_columns(&self, names: Vec<String>) -> KeyColumns {
        let mut key = KeyColumns::new(names);
        for name in key.names().to_vec() {
            if let Some(hash_key) = self.column(&name).and_then(Column::hash_key) {
                key.note_hashing(&name, hash_key);
            }
        }
        key
    }

    /// Whether the primary key keeps any two rows from having the same values in the named columns.
    pub fn is_unique(&self, names: &[String]) -> bool {
        !self.primary_key.is_empty()
            && self
                .columns_at(&self.primary_key)
                .all(|column| names.contains(&column.name))
    }
}

/// The name of the time column that most likely says when a row last changed.
fn change_time_column(columns: &[&Column]) -> Option<String> {
    let mut ranked = Vec::new();
    for column in columns {
        if column.plain_cursor().is_some_and(CursorKind::is_time) {
            let plain = column.name.replace('_', "").to_lowercase();
            if let Some(rank) = CHANGE_TIME_NAMES.iter().position(|name| *name == plain) {
                ranked.push((rank, &column.name));
            }
        }
    }
    ranked.into_iter().min().map(|(_, name)| name.clone())
}

#[cfg(test)]
mod tests {
    use tidemark_protocol::{ColumnSize, FieldType};

    use super::*;

    fn column(name: &str, field: FieldType, cursor: CursorKind) -> Column {
        Column {
            name: name.to_owned(),
            ordering: String::new(),
            column_type: field.into(),
            cursor: Some(cursor),
            is_nullable: false,
            may_be_nulled: false,
            is_readable: true,
            privacy: Privacy::Plain,
        }
    }

    fn orders() -> Table {
        let mut total = column("total", FieldType::Number, CursorKind::Decimal);
        total.column_type.size = Some(ColumnSize::Decimal {
            precision: Some(38),
            scale: Some(9),
        });
        total.column_type.source_type = Some("numeric(38,9)".to_owned());
        let time = |name| column(name, FieldType::Timestamp, CursorKind::LocalTime);
        let hidden = Column {
            is_readable: false,
            ..time("updated_at")
        };
        Table {
            id: StreamId {
                name: "orders".to_owned(),
                namespace: None,
            },
            is_derived: false,
            columns: vec![total, time("last_update"), time("ModifiedAt"), hidden],
            primary_key: Vec::new(),
            paging_key: Vec::new(),
            has_unstable_paging_key: false,
        }
    }

    #[test]
    fn a_stream_has_the_type_of_each_offered_column_and_its_schema_shows_no_size() {
        let stream = orders().stream(true).unwrap();
        assert_eq!(
            Vec::from_iter(stream.column_types.keys()),
            ["ModifiedAt", "last_update", "total"]
        );
        assert_eq!(stream.column_types["total"], orders().columns[0].column_type);
        assert_eq!(
            stream.json_schema["properties"]["total"],
            serde_json::json!({"type": "number"})
        );
    }

    #[test]
    fn the_default_cursor_is_the_best_named_time_on_offer() {
        assert_eq!(
            orders().stream(true).unwrap().default_cursor_field,
            ["ModifiedAt"]
        );
        assert_eq!(
            orders().stream(false).unwrap().default_cursor_field,
            ["updated_at"]
        );
        let view = Table {
            is_derived: true,
            ..orders()
        };
        assert!(view.stream(true).unwrap().default_cursor_field.is_empty());
    }
}
