//! Looks up the `ENUM` and `SET` labels that the catalog may show wrongly.
//!
//! The catalog shows `?` for a character beyond U+FFFF. MariaDB can be made to print any label, but in
//! MySQL only a row that holds the label gives its text. That lookup can scan the table, so it is made only
//! when a change needs it.

use tidemark_protocol::{ByteReader, Result};

use crate::cdc::layout::{self, DeclaredColumn};
use crate::database::Database;
use crate::quote;
use crate::table::Table;

/// A label that the catalog shows with a `?`, which may be a real question mark or another character.
pub(super) struct AmbiguousLabel {
    /// The column's index in the catalog.
    pub(super) column: usize,
    /// The column's index in a logged row.
    pub(super) logged_index: usize,
    /// The label's index among the column's labels.
    pub(super) index: usize,
    is_of_set: bool,
    catalog_text: String,
}

impl AmbiguousLabel {
    pub(super) fn list(declared: &DeclaredColumn, column: usize, logged_index: usize) -> Vec<Self> {
        let is_wide = matches!(
            declared.own_charset(),
            Some("utf8mb4" | "utf16" | "utf16le" | "utf32" | "binary")
        );
        let is_of_set = declared.kind() == "set";
        (declared.labels().iter().enumerate())
            .filter(|(_, label)| is_wide && label.contains(&b'?'))
            .map(|(index, label)| Self {
                column,
                logged_index,
                index,
                is_of_set,
                catalog_text: layout::as_in_catalog(label),
            })
            .collect()
    }

    pub(super) fn is_in(&self, row: &[Option<&[u8]>]) -> bool {
        let stored = row[self.logged_index]
            .and_then(|raw| ByteReader(raw).little_endian(raw.len()).ok())
            .unwrap_or_default();
        if self.is_of_set {
            stored & self.bit() != 0
        } else {
            stored == self.index as u64 + 1
        }
    }

    /// The label's exact text, or `None` if the server cannot give it.
    pub(super) async fn look_up(&self, database: &Database, table: &Table) -> Result<Option<Vec<u8>>> {
        let name = quote::name(&table.declared[self.column].name);
        let relation = quote::relation(&table.common.id);
        let number = if self.is_of_set {
            self.bit()
        } else {
            self.index as u64 + 1
        };
        // Each query returns a list of labels, and the index of the wanted label in that list.
        let sql = if database.is_mariadb {
            // The first part gives the result the column's type, in which the second stores the label's
            // number.
            format!(
                "WITH RECURSIVE `typed labels` (label, step) AS (
                   SELECT source.{name}, 0 FROM (SELECT 1) one LEFT JOIN {relation} source ON FALSE
                   UNION ALL SELECT {number}, 1 FROM `typed labels` WHERE step = 0)
                 SELECT label, 0 FROM `typed labels` WHERE step = 1"
            )
        } else if self.is_of_set {
            let earlier = number.saturating_sub(1);
            format!(
                "SELECT {name}, BIT_COUNT({name} & {earlier}) FROM {relation} WHERE {name} & {number} LIMIT 1"
            )
        } else {
            format!("SELECT {name}, 0 FROM {relation} WHERE {name} = {number} LIMIT 1")
        };
        let label = database.query(&sql).await?.pop().and_then(|row| {
            let mut labels = row.bytes(0)?.split(|byte| self.is_of_set && *byte == b',');
            Some(labels.nth(row.number(1)? as usize)?.to_vec())
        });
        Ok(label.filter(|label| layout::as_in_catalog(label) == self.catalog_text))
    }

    fn bit(&self) -> u64 {
        1_u64.checked_shl(self.index as u32).unwrap_or_default()
    }
}
