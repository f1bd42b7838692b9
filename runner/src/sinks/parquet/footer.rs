//! What each file says of itself. No other file lists this, so it cannot disagree with the rows.

use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FileMetaData, KeyValue, ParquetMetaDataReader};
use serde::{Deserialize, Serialize};

use super::schema::FileColumn;

const METADATA_KEY: &str = "tidemark";

/// It is stored, so the names of its fields must stay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Footer {
    /// Higher than that of every file of the table that was written before.
    pub(super) sequence: u64,
    /// The lowest and the highest key, which are empty if there is no row. In a table that keeps every record, a
    /// row's key is its number.
    #[serde(with = "hex")]
    pub(super) first: Vec<u8>,
    #[serde(with = "hex")]
    pub(super) last: Vec<u8>,
    /// The memory that the rows take.
    pub(super) size: usize,
    pub(super) columns: Vec<FileColumn>,
}

impl Footer {
    /// How many bytes at the end of a file hold its metadata. `end` is any part of that.
    pub(super) fn length(end: &[u8]) -> usize {
        let length = end
            .last_chunk()
            .map_or(0, |[a, b, c, d, _, _, _, _]| u32::from_le_bytes([*a, *b, *c, *d]));
        length as usize + FOOTER_SIZE
    }

    /// Returns `None` for a file that Tidemark did not write.
    pub(super) fn parse(end: &[u8]) -> Option<Self> {
        let start = end.len().checked_sub(Self::length(end))?;
        let metadata = ParquetMetaDataReader::decode_metadata(&end[start..end.len() - FOOTER_SIZE]).ok()?;
        Self::of(metadata.file_metadata())
    }

    pub(super) fn of(metadata: &FileMetaData) -> Option<Self> {
        let entry = metadata
            .key_value_metadata()?
            .iter()
            .find(|entry| entry.key == METADATA_KEY)?;
        serde_json::from_str(entry.value.as_ref()?).ok()
    }

    pub(super) fn to_metadata(&self) -> KeyValue {
        KeyValue::new(METADATA_KEY.to_owned(), serde_json::json!(self).to_string())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.size == 0
    }

    pub(super) fn covers(&self, key: &[u8]) -> bool {
        *self.first <= *key && *key <= *self.last
    }
}
