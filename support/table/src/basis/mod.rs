//! Detects changes of a table that alter its rows without writing them.
//!
//! A row's value can change with no write to the row: a column is added with a default, an enum label is
//! renamed, or another table takes the name. No cursor or log shows that. So the state saves a [`Basis`], a
//! summary of the table's definition and storage. Every sync mode compares the saved basis with the present
//! one before it trusts its position, and again after a read. The [`Comparison`] names the rows to send
//! again.
//!
//! No change is lost to a killed run, because callers save a new basis only in the same checkpoint as the
//! [`StaleRows`] that the comparison named.

mod compare;
mod stale;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use compare::{Comparison, Doubt};
use serde::{Deserialize, Serialize};
pub use stale::StaleRows;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Column, Table};

/// Starts the [`kind`](ColumnBasis::kind) of a hashed column.
const HASHED: &str = "hashed:";

/// The identity, key, selected columns and storage of a table at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Basis {
    /// The table's identity. It changes when the name refers to other rows: another table, view definition or
    /// row policy. Empty if the server reports no such identity.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub table: String,
    /// The columns that identify a row in the destination.
    pub key: Vec<String>,
    /// Whether the table's primary key makes the key unique.
    pub is_key_unique: bool,
    /// A hash of the paging key: the names of its columns, and how they sort.
    order: String,
    /// The selected columns.
    pub columns: Vec<ColumnBasis>,
    /// Where the rows are stored: in the table itself, or in its partitions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    /// How far the server's writes had come, such as a transaction id, for the connector's own use.
    /// [`compare`](Self::compare) ignores it.
    #[serde(rename = "moment", skip_serializing_if = "String::is_empty")]
    pub server_position: String,
    /// Columns that are no longer selected. Delivered rows still hold their values.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    dropped: BTreeSet<String>,
    /// Columns that the stream's first rows were delivered without.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    added: BTreeSet<String>,
    /// The columns that the config leaves out. Not saved.
    #[serde(skip)]
    left_out: Vec<String>,
}

/// A selected column.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "SavedColumn", into = "SavedColumn")]
pub struct ColumnBasis {
    /// The column's name.
    pub name: String,
    /// The type without its width. Two types of the same kind encode a value as the same JSON. If two kinds
    /// share only their first word, converting a key from one to the other leaves its rows under the same
    /// key.
    pub kind: String,
    /// Larger for a type that holds more values, as `bigint` does beside `integer`.
    pub width: u64,
    /// Changes when another column takes the name, or when the server computes the values in another way.
    pub identity: String,
    /// Changes whenever the column is altered, on a server where an `ALTER` can compute new values.
    pub version: String,
    /// The labels of an enum, as [`labels`] gives them.
    pub labels: String,
}

/// The state holds every column of every stream, so each is saved as a list, without field names.
type SavedColumn = (String, String, u64, String, String, String);

impl From<SavedColumn> for ColumnBasis {
    fn from((name, kind, width, identity, version, labels): SavedColumn) -> Self {
        Self {
            name,
            kind,
            width,
            identity,
            version,
            labels,
        }
    }
}

impl From<ColumnBasis> for SavedColumn {
    fn from(column: ColumnBasis) -> Self {
        (
            column.name,
            column.kind,
            column.width,
            column.identity,
            column.version,
            column.labels,
        )
    }
}

/// A table or a partition that stores rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "SavedPart", into = "SavedPart")]
pub struct Part {
    /// The server's name or number for the part.
    pub id: String,
    /// Changes when the part is rewritten or emptied.
    pub files: String,
    /// Changes when the part leaves the table and comes back.
    pub membership: String,
    /// What the connector knows of the rows, if the part is new or has new files. Not saved.
    pub contents: PartContents,
}

type SavedPart = (String, String, String);

impl From<SavedPart> for Part {
    fn from((id, files, membership): SavedPart) -> Self {
        Self {
            id,
            files,
            membership,
            contents: PartContents::Unknown,
        }
    }
}

impl From<Part> for SavedPart {
    fn from(part: Part) -> Self {
        (part.id, part.files, part.membership)
    }
}

/// What is known of the rows in a new part, or in new files.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PartContents {
    /// The part may hold any rows.
    #[default]
    Unknown,
    /// The rows were rewritten, most likely by a tool that only copies them.
    Copied,
    /// Each row was there before, or came by an ordinary write. This includes a part with no rows.
    Unchanged,
}

impl Basis {
    /// The basis of some columns of a table. The connector adds what it knows of the table's identity and
    /// parts.
    pub fn new(table: &Table, key: Vec<String>, mut columns: Vec<ColumnBasis>) -> Self {
        for column in &mut columns {
            if let Some(hash_key) = table.column(&column.name).and_then(Column::hash_key) {
                // This is one word, since any change of a value's text gives it another hash.
                column.kind = format!(
                    "{HASHED}{}:{}",
                    hash_key.fingerprint(),
                    column.kind.replace(' ', "_")
                );
            }
        }
        let left_out = table.columns.iter().filter(|column| column.is_left_out());
        let order: Vec<_> = table
            .columns_at(&table.paging_key)
            .map(|column| (&column.name, &column.ordering))
            .collect();
        let is_key_unique = table.is_unique(&key);
        Self {
            key,
            is_key_unique,
            order: hash(serde_json::json!(order).to_string()),
            columns,
            left_out: left_out.map(|column| column.name.clone()).collect(),
            ..Self::default()
        }
    }

    /// The part with this id.
    pub fn part(&self, id: &str) -> Option<&Part> {
        self.parts.iter().find(|part| part.id == id)
    }

    /// The columns that the stream's first rows were delivered without.
    ///
    /// A row is unchanged as long as it has NULL in those columns, so a fingerprint must leave such a NULL
    /// out.
    pub fn added_columns(&self) -> impl Iterator<Item = &str> {
        self.added.iter().map(String::as_str)
    }

    /// The selected column with this name.
    pub fn column(&self, name: &str) -> Option<&ColumnBasis> {
        self.columns.iter().find(|column| column.name == name)
    }
}

/// A short hash of a definition, for state that only needs to notice when the definition changes.
pub fn hash(definition: impl AsRef<[u8]>) -> String {
    format!("{:08x}", xxh3_64(definition.as_ref()) as u32)
}

/// Hashes an enum's labels, given oldest first. Adding a label only appends to the result, so a result that
/// does not start with the saved one means that a label was renamed or removed.
pub fn labels(labels: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    labels.into_iter().map(hash).collect()
}
