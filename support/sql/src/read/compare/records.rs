//! The change fields of a comparison's records, and the records of deleted rows.

use tidemark_protocol::{Batch, ChangeType, Result, json};
use tidemark_table::row_index::{Key, KeyColumns};

use crate::cdc::{ChangeInfo, FieldEncoder, LocationFields};

/// The JSON that replaces a record's closing brace, for each kind of change. One pass sends at most one
/// deletion and then one row for a key, so all its records can share two cursors.
#[derive(Clone)]
pub(crate) struct Trailers {
    created: Vec<u8>,
    updated: Vec<u8>,
    deleted: Vec<u8>,
}

impl Trailers {
    /// `deletion` describes a deleted row. Other records get `row_cursor`, which must be higher: a
    /// destination may take a deleted key and a created one for the same, as with `1.0` and `1.00`.
    pub(crate) fn new<L: LocationFields + Clone>(
        fields: &FieldEncoder,
        deletion: ChangeInfo<L>,
        row_cursor: i64,
    ) -> Self {
        let trailer = |change, cursor| {
            let info = ChangeInfo {
                change,
                cursor,
                ..deletion.clone()
            };
            let mut text = Vec::new();
            fields.write(&info, &mut text);
            text
        };
        Self {
            created: trailer(ChangeType::Created, row_cursor),
            updated: trailer(ChangeType::Updated, row_cursor),
            deleted: trailer(ChangeType::Deleted, deletion.cursor),
        }
    }

    #[inline]
    pub(crate) fn of(&self, change: ChangeType) -> &[u8] {
        match change {
            ChangeType::Created => &self.created,
            ChangeType::Updated => &self.updated,
            ChangeType::Deleted => &self.deleted,
        }
    }
}

/// Writes a deleted row: its key, and null for every other column.
pub(super) struct DeletionEncoder {
    /// For each selected column, `"name":` and the column's index in the key.
    columns: Vec<(Vec<u8>, Option<usize>)>,
}

impl DeletionEncoder {
    pub(super) fn new<'a>(selected: impl Iterator<Item = &'a str>, key: &KeyColumns) -> Self {
        let column = |name: &str| {
            (
                json::label(name),
                key.names().iter().position(|part| part == name),
            )
        };
        Self {
            columns: selected.map(column).collect(),
        }
    }

    pub(super) fn push(&self, key: &Key, trailers: &Trailers, batch: &mut Batch) -> Result<()> {
        let values = key.values();
        batch.push(|record| {
            for (index, (label, key_index)) in self.columns.iter().enumerate() {
                record.data.push(if index == 0 { b'{' } else { b',' });
                record.data.extend_from_slice(label);
                match key_index.and_then(|index| values.get(index)) {
                    Some(value) => record.data.extend_from_slice(value),
                    None => record.data.extend_from_slice(b"null"),
                }
            }
            record.data.extend_from_slice(trailers.of(ChangeType::Deleted));
            Ok(())
        })?;
        Ok(())
    }
}
