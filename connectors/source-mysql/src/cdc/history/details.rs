//! What the catalog says of a table, beyond its layout, that matters only after an `ALTER TABLE`.

use tidemark_protocol::{Result, StreamId};

use crate::database::Database;
use crate::quote;

#[derive(Clone, Default)]
pub(super) struct Details {
    /// The character set of a column whose definition names none.
    pub(super) charset: String,
    pub(super) auto_increment: Option<String>,
    pub(super) generated: Vec<String>,
}

impl Details {
    pub(super) async fn ask(database: &Database, table: &StreamId) -> Result<Self> {
        let schema = quote::text(table.namespace.as_deref().unwrap_or_default());
        let wanted = format!("TABLE_SCHEMA = {schema} AND TABLE_NAME = {}", quote::text(&table.name));
        let sql = format!(
            "SELECT COLUMN_NAME, EXTRA LIKE '%auto_increment%', GENERATION_EXPRESSION <> '',
                    (SELECT max(SUBSTRING_INDEX(TABLE_COLLATION, '_', 1)) FROM information_schema.TABLES WHERE {wanted})
             FROM information_schema.COLUMNS WHERE {wanted}"
        );
        let mut details = Self::default();
        for row in database.query(&sql).await? {
            details.charset = row.text(3).into_owned();
            if row.flag(1) {
                details.auto_increment = Some(row.text(0).into_owned());
            }
            if row.flag(2) {
                details.generated.push(row.text(0).into_owned());
            }
        }
        Ok(details)
    }
}
