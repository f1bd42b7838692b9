//! Hashes a row's record.

use tidemark_protocol::Record;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::RowHash;
use crate::AddedColumns;
use crate::cursor::without_fields;

/// Hashes the JSON of rows, so that a row has the same hash whichever way it was read.
#[derive(Clone, Default)]
pub struct RowHasher {
    added: AddedColumns,
}

impl RowHasher {
    /// `first` names the columns that the stream began with. A NULL in any other `selected` column is left
    /// out of the hash, so that adding a column does not make every row look changed.
    pub fn new<'a>(first: &[String], selected: impl Iterator<Item = &'a str>) -> Self {
        let added = selected.filter(|name| first.iter().all(|first| first != name));
        Self {
            added: AddedColumns::new(added),
        }
    }

    /// The hash of a record whose data begins at `start`, and has no change fields yet.
    #[inline]
    pub fn hash(&self, record: &Record<'_>, start: usize) -> RowHash {
        let data = &record.data[start..];
        let mut hash = xxh3_64(&without_fields(data, &self.added.nulls_in(data)));
        // NaN and NULL are both sent as null, and differ only in the record's `meta`.
        for (field, value) in record.replaced_values() {
            hash = xxh3_64_with_seed(field.as_bytes(), hash);
            hash = xxh3_64_with_seed(value.as_bytes(), hash);
        }
        RowHash::of(hash)
    }
}
