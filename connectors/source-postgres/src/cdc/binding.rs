//! Maps a stream's columns to the layout that its table had when a change was logged.
//!
//! The table may have been altered since then, so columns are matched by name, and a logged value is decoded
//! with the type that it was logged with.

use std::collections::HashMap;

use tidemark_protocol::{Malformed, Record, Result};
use tidemark_sql::cdc::FollowedTable;
use tidemark_table::RowEncoder;

use super::pgoutput::{Cell, Relation};
use super::published::PublishedTable;
use crate::database::Database;
use crate::encode::Codec;
use crate::types::Types;

/// How to read one stream's columns from the rows that follow one `Relation` message.
pub(super) struct Binding {
    /// The stream's index among the followed tables.
    pub(super) table: usize,
    pub(super) columns: Vec<BoundColumn>,
    /// The indexes of the key columns in a logged row. `None` if the row lacks one of them.
    pub(super) key: Option<Vec<usize>>,
    /// Whether a key from the log can be looked up in the table as it is now.
    pub(super) can_look_up: bool,
    /// Whether the replica identity lacked part of the key. An update may then hide a change of key.
    pub(super) hides_old_key: bool,
    encoder: RowEncoder<Codec>,
}

/// A selected column, as it appears in logged rows.
pub(super) struct BoundColumn {
    pub(super) name: String,
    /// The column's index in a logged row, if the log has the column.
    logged_index: Option<usize>,
    /// Whether a value that is missing from the log may be fetched from the table.
    pub(super) may_look_up: bool,
    is_in_primary_key: bool,
    /// Whether the logged type encodes values differently from the column's current type.
    has_other_encoding: bool,
    /// The current labels, if the column is an enum.
    labels: Option<Vec<String>>,
}

impl BoundColumn {
    /// Whether DDL has changed this value since it was logged, by a new type or a renamed enum label.
    #[inline]
    pub(super) fn is_outdated(&self, logged: &[u8]) -> bool {
        self.has_other_encoding
            || self
                .labels
                .as_ref()
                .is_some_and(|labels| labels.iter().all(|label| label.as_bytes() != logged))
    }
}

/// A selected column's value in a change. `Known(None)` is NULL, and `Missing` was not logged.
#[derive(Clone, Copy)]
pub(super) enum Value<T> {
    Known(Option<T>),
    Missing,
}

impl Binding {
    pub(super) async fn new(
        database: &Database,
        money_decimals: u8,
        table: usize,
        followed: &FollowedTable<PublishedTable>,
        relation: &Relation<'_>,
    ) -> Result<Self> {
        let current = &followed.native.table.columns;
        let logged_index = |index: usize| {
            let name = &current[index].name;
            relation.columns.iter().position(|logged| logged.name == name)
        };

        // The selected and key columns that were logged with another type, by their index in the table.
        let mut retyped = HashMap::new();
        for &index in followed.selected.iter().chain(&followed.key) {
            if let Some(logged) = logged_index(index).map(|logged| &relation.columns[logged])
                && logged.type_oid != current[index].type_oid
            {
                retyped.insert(index, logged);
            }
        }
        let types = Types::load(database, retyped.values().map(|logged| logged.type_oid).collect()).await?;
        let logged_type = |index: usize| match retyped.get(&index) {
            Some(logged) => types.resolve(logged.type_oid, logged.modifier),
            None => current[index].data_type.clone(),
        };

        let mut columns = Vec::new();
        for &index in &followed.selected {
            let column = &current[index];
            let logged_index = logged_index(index);
            let existed = logged_index.is_some() || followed.native.is_generated(&column.name);
            let is_enum = column.data_type.family == "enum";
            columns.push(BoundColumn {
                name: column.name.clone(),
                logged_index,
                may_look_up: existed && !retyped.contains_key(&index),
                is_in_primary_key: followed.common.primary_key.contains(&index),
                has_other_encoding: logged_type(index).family != column.data_type.family,
                labels: is_enum.then(|| followed.native.definition.labels(column.number)),
            });
        }

        let key: Option<Vec<_>> = followed.key.iter().copied().map(logged_index).collect();
        let has_key = key.as_ref().is_some_and(|key| !key.is_empty());
        let is_key_retyped = followed.key.iter().any(|index| retyped.contains_key(index));
        let is_key_in_identity = key
            .iter()
            .flatten()
            .all(|index| relation.columns[*index].is_identity);
        let codec = |index: usize| logged_type(index).text_codec(money_decimals);
        Ok(Self {
            table,
            columns,
            key,
            can_look_up: has_key && !is_key_retyped,
            hides_old_key: !is_key_in_identity && !followed.native.is_partitioned(relation.oid),
            encoder: RowEncoder::new(&followed.common, &followed.selected, &followed.key, codec),
        })
    }

    /// The selected columns of a logged row.
    #[inline]
    pub(super) fn values<'a>(&'a self, row: &'a [Cell<'a>]) -> impl Iterator<Item = Value<&'a [u8]>> + Clone {
        self.columns.iter().map(
            |column| match column.logged_index.and_then(|index| row.get(index)) {
                Some(Cell::Text(text)) => Value::Known(Some(*text)),
                Some(Cell::Null) => Value::Known(None),
                Some(Cell::Unchanged | Cell::Unreadable) | None => Value::Missing,
            },
        )
    }

    /// Like [`values`](Self::values), but keeps only the stream's key and the primary key, which the record's
    /// schema requires. Returns `None` if a key column is missing or was logged in another encoding.
    pub(super) fn key_values<'a>(
        &'a self,
        row: &'a [Cell<'a>],
    ) -> Option<impl Iterator<Item = Value<&'a [u8]>> + Clone> {
        let key = self.key.as_ref()?;
        let is_key =
            move |column: &BoundColumn| column.logged_index.is_some_and(|index| key.contains(&index));
        let columns = self.columns.iter().zip(self.values(row));
        for (column, value) in columns.clone() {
            let is_missing = match value {
                Value::Missing => true,
                // The server logs a column outside the replica identity as NULL.
                Value::Known(None) => self.hides_old_key,
                Value::Known(Some(_)) => false,
            };
            if is_key(column) && (is_missing || column.has_other_encoding) {
                return None;
            }
        }
        Some(columns.map(move |(column, value)| {
            let is_sent = is_key(column) || (column.is_in_primary_key && !column.has_other_encoding);
            if is_sent { value } else { Value::Missing }
        }))
    }

    /// The key's values in a logged row, unless one is missing.
    pub(super) fn key_of<'a>(&self, row: &[Cell<'a>]) -> Option<Vec<&'a [u8]>> {
        self.key
            .as_ref()?
            .iter()
            .map(|index| row.get(*index)?.text())
            .collect()
    }

    /// Writes a record's fields. A missing value becomes null, and is noted unless the row was deleted.
    #[inline]
    pub(super) fn encode<'a>(
        &self,
        values: impl Iterator<Item = Value<&'a [u8]>> + Clone,
        is_deleted: bool,
        record: &mut Record<'_>,
    ) -> Result<()> {
        let mut remaining = values.clone();
        let mut has_missing = false;
        let next_value = || match remaining.next().ok_or(Malformed)? {
            Value::Known(text) => Ok(text),
            Value::Missing => {
                has_missing = true;
                Ok(None)
            }
        };
        self.encoder.encode(next_value, record)?;
        if has_missing && !is_deleted {
            for (column, value) in self.columns.iter().zip(values) {
                if matches!(value, Value::Missing) {
                    record.note_unavailable(&column.name);
                }
            }
        }
        Ok(())
    }
}
