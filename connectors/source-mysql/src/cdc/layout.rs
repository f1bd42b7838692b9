//! A table's columns as the catalog or a statement declares them, for a binlog that does not name them.

use serde::{Deserialize, Serialize};

use super::decode::statement::{Dialect, Lexer, Token};
use super::decode::table_map::StorageType;
use crate::table::Table;

/// The type of a column whose index is known, but whose values cannot be decoded.
pub(super) const UNKNOWN_TYPE: &str = "unknown";
/// Stands for the table's default character set, in a column whose definition names none.
pub(super) const TABLE_CHARSET: &str = "";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Saved", into = "Saved")]
pub(crate) struct DeclaredColumn {
    pub(crate) name: String,
    /// The type with its size, labels and attributes.
    pub(crate) full_type: String,
    pub(crate) charset: Option<String>,
}

/// The saved form is a tuple with no field names, because the state holds every column of every table.
type Saved = (String, String, Option<String>);

impl From<Saved> for DeclaredColumn {
    fn from((name, full_type, charset): Saved) -> Self {
        Self {
            name,
            full_type,
            charset,
        }
    }
}

impl From<DeclaredColumn> for Saved {
    fn from(column: DeclaredColumn) -> Self {
        (column.name, column.full_type, column.charset)
    }
}

impl DeclaredColumn {
    /// The type without its size or attributes.
    pub(super) fn kind(&self) -> &str {
        self.full_type.split(['(', ' ']).next().unwrap_or_default()
    }

    pub(super) fn is_known(&self) -> bool {
        self.kind() != UNKNOWN_TYPE
    }

    pub(super) fn is_named(&self, name: &str) -> bool {
        self.name.to_lowercase() == name.to_lowercase()
    }

    pub(super) fn is_unsigned(&self) -> bool {
        self.attributes().contains("unsigned")
    }

    /// `None` for a layout that 0.1.0 saved, which does not record nullability.
    pub(super) fn is_nullable(&self) -> Option<bool> {
        self.attributes()
            .ends_with(" null")
            .then(|| !self.attributes().ends_with(" not null"))
    }

    pub(super) fn with_nullability(mut self, is_nullable: bool) -> Self {
        self.full_type += if is_nullable { " null" } else { " not null" };
        self
    }

    fn attributes(&self) -> &str {
        self.full_type.rsplit(')').next().unwrap_or_default()
    }

    /// The numbers in the type's parentheses.
    pub(super) fn sizes(&self) -> Vec<u64> {
        let list = self.full_type.split(['(', ')']).nth(1).unwrap_or_default();
        list.split(',').map_while(|size| size.parse().ok()).collect()
    }

    /// The labels of an `ENUM` or a `SET`, in UTF-8 unless the column is binary.
    pub(crate) fn labels(&self) -> Vec<Vec<u8>> {
        let (mut labels, mut is_hex) = (Vec::new(), false);
        for token in Lexer::new(&self.full_type, Dialect::default()) {
            match &token {
                Token::Text(digits) if is_hex => {
                    let byte = |start| u8::from_str_radix(digits.get(start..start + 2)?, 16).ok();
                    labels.push((0..digits.len()).step_by(2).filter_map(byte).collect());
                }
                Token::Text(label) => labels.push(label.clone().into_bytes()),
                _ => {}
            }
            is_hex = matches!(token, Token::Word(word) if word == "x");
        }
        labels
    }

    /// The name of the column's character set, or `None` if it uses the table's default.
    pub(super) fn own_charset(&self) -> Option<&str> {
        match self.charset.as_deref() {
            Some(TABLE_CHARSET) => None,
            Some("utf8") => Some("utf8mb3"),
            other => Some(other.unwrap_or("binary")),
        }
    }

    /// Whether this column's values can be decoded as those of the catalog's column `now`. A column of
    /// unknown type matches by its name alone.
    fn matches(&self, now: &Self) -> bool {
        // The server picks among the text types by their length in bytes, and has two names for a geometry
        // collection.
        let is_same_kind = self.kind() == now.kind()
            || (self.is_string() && now.is_string())
            || (self.kind().ends_with("collection") && now.kind().ends_with("collection"));
        let labels: Vec<_> = self.labels().iter().map(|label| as_in_catalog(label)).collect();
        let labels_now: Vec<_> = now.labels().iter().map(|label| as_in_catalog(label)).collect();
        let is_same_type = is_same_kind
            && self.is_unsigned() == now.is_unsigned()
            && self
                .own_charset()
                .is_none_or(|charset| Some(charset) == now.own_charset())
            && labels_now.starts_with(&labels);
        self.is_named(&now.name) && (is_same_type || !self.is_known())
    }

    pub(super) fn is_string(&self) -> bool {
        ["char", "binary", "text", "blob"]
            .iter()
            .any(|end| self.kind().ends_with(end))
    }

    /// Whether a column of this type can have that storage type.
    pub(super) fn fits(&self, stored: StorageType) -> bool {
        let kind = self.kind();
        match stored {
            _ if !self.is_known() => true,
            StorageType::Integer { bytes } => [
                ("tinyint", 1),
                ("smallint", 2),
                ("mediumint", 3),
                ("int", 4),
                ("bigint", 8),
            ]
            .contains(&(kind, bytes)),
            StorageType::Year => kind == "year",
            StorageType::Float => kind == "float",
            StorageType::Double => kind == "double",
            StorageType::Decimal { .. } => kind == "decimal",
            StorageType::Bit { .. } => kind == "bit",
            StorageType::Date => kind == "date",
            StorageType::Time { .. } => kind == "time",
            StorageType::DateTime { .. } => kind == "datetime",
            StorageType::Timestamp { .. } => kind == "timestamp",
            StorageType::Enum { .. } => kind == "enum",
            StorageType::Set { .. } => kind == "set",
            StorageType::Json { .. } => kind == "json",
            StorageType::Padded { .. } => ["char", "binary", "uuid", "inet4", "inet6"].contains(&kind),
            StorageType::Varying { .. } => ["varchar", "varbinary", "text", "blob", "vector"]
                .iter()
                .any(|end| kind.ends_with(end)),
            StorageType::Geometry { .. } => ["geom", "point", "linestring", "polygon"]
                .iter()
                .any(|part| kind.contains(part)),
            StorageType::Opaque { .. } => kind == "vector",
        }
    }
}

/// The catalog's layout of a table, unless the catalog hides some of its columns.
pub(super) fn of(table: &Table) -> Option<Vec<DeclaredColumn>> {
    let columns = table.layout()?.into_iter().zip(&table.common.columns);
    Some(
        columns
            .map(|(declared, column)| declared.with_nullability(column.is_nullable))
            .collect(),
    )
}

/// Whether a layout matches the catalog's, or its first columns.
pub(super) fn is_prefix_of(layout: &[DeclaredColumn], catalog: &[DeclaredColumn]) -> bool {
    layout.len() <= catalog.len()
        && layout
            .iter()
            .zip(catalog)
            .all(|(column, now)| column.matches(now))
}

/// Whether a layout is fully known and matches all of the catalog's.
pub(super) fn is_same(layout: &[DeclaredColumn], catalog: &[DeclaredColumn]) -> bool {
    let is_exact = |column: &DeclaredColumn| column.is_known() && column.own_charset().is_some();
    layout.len() == catalog.len() && layout.iter().all(is_exact) && is_prefix_of(layout, catalog)
}

/// A label as the catalog shows it: with `?` for a character beyond U+FFFF and, in MariaDB, for a byte that
/// is not UTF-8.
pub(super) fn as_in_catalog(label: &[u8]) -> String {
    String::from_utf8_lossy(label).replace(|character| character >= char::REPLACEMENT_CHARACTER, "?")
}
