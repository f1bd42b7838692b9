//! A table whose changes a stream wants.

use tidemark_protocol::{ConfiguredStream, Result};
use tidemark_table::Table;

use super::ChangeFields;
use super::fields::FieldEncoder;

/// A table, and what its stream selects of it.
pub struct FollowedTable<T> {
    /// The table in the form that all sources share.
    pub common: Table,
    /// The connector's own description of the table.
    pub native: T,
    /// The indexes of the columns to send.
    pub selected: Vec<usize>,
    /// The indexes of the columns that identify a row in the destination. There may be none.
    pub key: Vec<usize>,
    /// The names of the key's columns, if the catalog has a key.
    pub catalog_key: Vec<String>,
    /// Set if the table can change without being logged, so that it must be compared too. It is worded to
    /// follow "because".
    pub unlogged_changes: Option<&'static str>,
    /// Whether the log may lack a TRUNCATE of the table, or of a part of it.
    pub hides_truncation: bool,
    /// The stream's index among the log's streams.
    pub(super) stream: usize,
    pub(super) fields: FieldEncoder,
}

impl<T> FollowedTable<T> {
    /// Checks a stream against its table.
    pub fn new(
        configured: &ConfiguredStream,
        fields: ChangeFields,
        common: Table,
        native: T,
    ) -> Result<Self> {
        fields.require_free_names(&common)?;
        let key = common.merge_key(configured);
        for column in common.columns_at(&key).filter(|column| column.is_left_out()) {
            common.require(&column.name, "key")?;
        }
        Ok(Self {
            selected: common.select(configured)?,
            fields: FieldEncoder::new(fields, configured)?,
            key,
            catalog_key: common.destination_key(configured)?,
            unlogged_changes: None,
            hides_truncation: false,
            stream: 0,
            common,
            native,
        })
    }

    /// The names of the columns at some indexes.
    pub fn names<'a>(&'a self, indexes: &'a [usize]) -> impl Iterator<Item = &'a str> {
        self.common.columns_at(indexes).map(|column| column.name.as_str())
    }
}
