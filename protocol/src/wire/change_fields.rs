//! The fields that say how a record changed. The `_ab_cdc_` names are Airbyte's, and its destinations act on
//! them.

use serde::{Deserialize, Serialize};

/// Holds a [`ChangeType`].
pub const CHANGE_TYPE: &str = "_change_type";
/// When the change was committed.
pub const UPDATED_AT: &str = "_ab_cdc_updated_at";
/// When the record was deleted. It is null in every other record.
pub const DELETED_AT: &str = "_ab_cdc_deleted_at";
/// A number that is higher than that of every earlier change.
pub const CURSOR: &str = "_ab_cdc_cursor";
/// The same number, under the name that Airbyte's Postgres source gives it.
pub const LSN: &str = "_ab_cdc_lsn";
/// The log file that holds the change.
pub const LOG_FILE: &str = "_ab_cdc_log_file";
/// The offset of the change in that file.
pub const LOG_POS: &str = "_ab_cdc_log_pos";

/// Whether `name` is one of these fields, rather than a column of the source.
pub fn contains(name: &str) -> bool {
    [
        CHANGE_TYPE,
        UPDATED_AT,
        DELETED_AT,
        CURSOR,
        LSN,
        LOG_FILE,
        LOG_POS,
    ]
    .contains(&name)
}

/// What happened to a row or an asset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeType {
    /// It was inserted, given this key, or found by a snapshot.
    Created,
    /// It was changed, and kept its key.
    Updated,
    /// It was deleted, or given another key.
    Deleted,
}

impl ChangeType {
    /// The value of the [`CHANGE_TYPE`] field.
    #[inline]
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Deleted => "deleted",
        }
    }
}
