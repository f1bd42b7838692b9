//! What the warehouse has in the place of each stream's table.

use serde::Deserialize;
use tidemark_postgres::quote;
use tidemark_protocol::Result;

use super::client::Client;
use super::names::TableName;
use crate::sinks::tables::Label;

/// The label is the comment on a constraint of this name. So it is dumped, restored and dropped with its table,
/// and the table's own comment is left to its users.
pub(super) const LABEL_CONSTRAINT: &str = "_tidemark_label";

#[derive(Deserialize)]
pub(super) struct Place {
    pub(super) has_schema: bool,
    /// Whether the role may create tables in the schema, or else the schema itself.
    pub(super) may_create: bool,
    /// Whether an interrupted overwrite has left its rows.
    pub(super) has_staging: bool,
    pub(super) table: Option<ExistingTable>,
}

#[derive(Deserialize)]
pub(super) struct ExistingTable {
    pub(super) is_table: bool,
    pub(super) is_owned: bool,
    label: Option<String>,
    /// Each column's name and type.
    pub(super) columns: Vec<(String, String)>,
    pub(super) key_constraint: Option<String>,
    pub(super) key: Vec<String>,
    /// The foreign keys through which a deletion here would change another table.
    pub(super) cascades: Vec<String>,
}

impl ExistingTable {
    pub(super) fn label(&self) -> Option<Label> {
        serde_json::from_str(self.label.as_ref()?).ok()
    }

    pub(super) fn type_of(&self, column: &str) -> Option<&str> {
        let (_, sql_type) = self.columns.iter().find(|(name, _)| name == column)?;
        Some(sql_type)
    }
}

/// Describes the places in one query, in their order, and leaves the transaction open.
pub(super) fn describe(client: &mut Client, names: &[&TableName]) -> Result<Vec<Place>> {
    let wanted: Vec<_> = names
        .iter()
        .map(|table| [table.schema.clone(), table.name.clone(), table.staging().name])
        .collect();
    let wanted = quote::text(&serde_json::json!(wanted).to_string());
    client.query(&format!(
        "SELECT json_build_object(
           'has_schema', n.oid IS NOT NULL,
           'may_create', CASE WHEN n.oid IS NULL THEN has_database_privilege(current_database(), 'CREATE')
                         ELSE has_schema_privilege(n.oid, 'USAGE') AND has_schema_privilege(n.oid, 'CREATE') END,
           'has_staging', staging.oid IS NOT NULL,
           'table', CASE WHEN c.oid IS NOT NULL THEN json_build_object(
             'is_table', c.relkind IN ('r', 'p'),
             'is_owned', pg_has_role(c.relowner, 'USAGE'),
             'label', (SELECT obj_description(oid, 'pg_constraint') FROM pg_constraint
                       WHERE conrelid = c.oid AND conname = '{LABEL_CONSTRAINT}'),
             'columns', ARRAY(SELECT json_build_array(attname, format_type(atttypid, atttypmod)) FROM pg_attribute
                              WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
             'cascades', ARRAY(SELECT format('%I of %s', conname, conrelid::regclass) FROM pg_constraint
                               WHERE confrelid = c.oid AND confdeltype IN ('c', 'n', 'd')),
             'key_constraint', key.conname,
             'key', ARRAY(SELECT attname FROM unnest(key.conkey) WITH ORDINALITY AS part(attnum, place)
                          JOIN pg_attribute USING (attnum) WHERE attrelid = c.oid ORDER BY place)) END)
         FROM json_array_elements({wanted}) WITH ORDINALITY AS wanted(names, place)
         LEFT JOIN pg_namespace n ON n.nspname = (names ->> 0)::name
         LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = (names ->> 1)::name
         LEFT JOIN pg_class staging ON staging.relnamespace = n.oid AND staging.relname = (names ->> 2)::name
         LEFT JOIN pg_constraint key ON key.conrelid = c.oid AND key.contype = 'p'
         ORDER BY wanted.place"
    ))
}
