//! Fetches the values that the log lacks from the table: unchanged TOAST values and generated columns.
//!
//! The table may hold a newer value than the change did. In that case the log also has a later change of the
//! same key, so the last record of each key is always complete and right. Once a change waits for a lookup,
//! the stream's later changes queue behind it, which keeps the records in order.

use std::sync::Arc;

use tidemark_protocol::{ChangeType, Error, Result};
use tidemark_sql::cdc::{ChangeInfo, ChangeWriter, FollowedTable};

use super::Wal;
use super::binding::{Binding, Value};
use super::published::PublishedTable;
use crate::database::{Database, Row};
use crate::encode::{Fields, wire};
use crate::{quote, types};

/// A change that waits for a lookup, or is queued behind one that does.
pub(super) struct PendingChange {
    pub(super) binding: Arc<Binding>,
    pub(super) info: ChangeInfo,
    pub(super) values: Vec<Value<Vec<u8>>>,
    /// The key of the row to fetch missing values from. `None` if the change needs no lookup.
    pub(super) key: Option<Vec<String>>,
    /// Whether to drop the change if the table has no such row.
    pub(super) needs_row: bool,
}

impl PendingChange {
    /// Roughly the bytes of memory that the change holds.
    pub(super) fn size(&self) -> usize {
        let mut size = size_of::<Self>() + size_of_val(self.values.as_slice());
        for value in &self.values {
            if let Value::Known(Some(text)) = value {
                size += text.len();
            }
        }
        size
    }

    fn needs_lookup(&self, column: usize) -> bool {
        self.key.is_some()
            && matches!(self.values[column], Value::Missing)
            && self.binding.columns[column].may_look_up
    }

    /// Sends the record. `found` has the table's text for each selected column, if the row was found.
    fn send(
        &self,
        found: Option<&[Option<&[u8]>]>,
        table: &FollowedTable<PublishedTable>,
        changes: &mut ChangeWriter<'_, Wal>,
    ) -> Result<()> {
        if self.needs_row && found.is_none() {
            return Ok(());
        }
        let values = self
            .values
            .iter()
            .enumerate()
            .map(|(column, value)| match (value, found) {
                (Value::Known(text), _) => Value::Known(text.as_deref()),
                (Value::Missing, Some(found)) if self.needs_lookup(column) => Value::Known(found[column]),
                (Value::Missing, _) => Value::Missing,
            });
        changes.push(table, &self.info, |record| {
            self.binding
                .encode(values, self.info.change == ChangeType::Deleted, record)
        })
    }
}

/// Looks up the missing values of one table's pending changes in one query, and sends the changes in order.
pub(super) async fn send(
    database: &Database,
    table: &FollowedTable<PublishedTable>,
    pending: &[PendingChange],
    changes: &mut ChangeWriter<'_, Wal>,
) -> Result<()> {
    let mut transaction = database.begin().await?;
    // Lock the table first. COPY takes its snapshot before its lock, and a snapshot from before a table
    // rewrite sees no rows.
    transaction.queue(&format!(
        "SELECT FROM {} LIMIT 0",
        quote::relation(&table.common.id)
    ));
    let operators = transaction.query(&operators_query(table)).await?;
    let (_, mut copy) = transaction.copy(&query(table, pending, &operators)).await?;
    // The query returns a row for each key that it finds, led by the index of the change.
    let mut next = 0;
    while let Some(message) = copy.next().await? {
        let Some(mut fields) = Fields::of_message(message)? else {
            continue;
        };
        let index = wire::integer(fields.next()?.unwrap_or_default())? as usize;
        let found = table
            .selected
            .iter()
            .map(|_| fields.next())
            .collect::<Result<Vec<_>, _>>()?;
        let Some([not_found @ .., change]) = pending.get(next..=index) else {
            return Err(Error::system("The server sent looked-up rows out of order"));
        };
        for earlier in not_found {
            earlier.send(None, table, changes)?;
        }
        change.send(Some(&found), table, changes)?;
        changes.flush_if_full().await?;
        next = index + 1;
    }
    transaction.finish().await;
    for change in &pending[next..] {
        change.send(None, table, changes)?;
    }
    Ok(())
}

/// Lists the columns of the table's B-tree indexes, each with the equality operator that its index supports.
///
/// A plain `=` is resolved on the search path, where an extension's operator may be absent or hidden by the
/// one for `text`. Two cases are left out: naming an operator takes USAGE on its schema, and the operator for
/// enums does not accept a domain.
fn operators_query(table: &FollowedTable<PublishedTable>) -> String {
    format!(
        "SELECT attname, format('OPERATOR(%I.%s)', nspname, oprname)
         FROM pg_index CROSS JOIN unnest(indkey::int2[], indclass::oid[]) k(attnum, class)
         JOIN pg_attribute a ON (attrelid, a.attnum) = (indrelid, k.attnum) JOIN pg_type t ON t.oid = atttypid
         JOIN pg_opclass c ON c.oid = k.class JOIN pg_am m ON m.oid = opcmethod AND amname = 'btree'
         JOIN pg_amop ON (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3)
         JOIN pg_operator o ON o.oid = amopopr JOIN pg_namespace n ON n.oid = oprnamespace
         WHERE indrelid = {}::regclass AND indisvalid AND has_schema_privilege(n.oid, 'USAGE')
           AND NOT (typtype = 'd' AND opcintype = 'anyenum'::regtype)
         ORDER BY indisprimary DESC, indisreplident DESC, indisunique DESC",
        quote::text(&quote::relation(&table.common.id))
    )
}

/// Selects the index of each change whose row exists, and the columns that any of the changes is missing.
fn query(table: &FollowedTable<PublishedTable>, pending: &[PendingChange], operators: &[Row]) -> String {
    let name = quote::relation(&table.common.id);
    let key: Vec<_> = table.names(&table.key).map(quote::name).collect();
    let mut columns = Vec::new();
    for (index, column) in table.names(&table.selected).enumerate() {
        if pending.iter().any(|change| change.needs_lookup(index)) {
            columns.push(types::printed(&format!("t.{}", quote::name(column))));
        } else {
            columns.push("NULL::text".to_owned());
        }
    }
    // A dummy first row of VALUES gives the literals below it the types of the key columns.
    let types: String = key
        .iter()
        .map(|column| format!(", (SELECT {column} FROM {name} LIMIT 0)"))
        .collect();
    let mut rows = String::new();
    for (index, change) in pending.iter().enumerate() {
        if let Some(key) = &change.key {
            rows += &format!(", ({index}, {})", quote::texts(key));
        }
    }
    let wanted = format!("(SELECT * FROM (VALUES (-1{types}){rows}) keys ORDER BY 1) wanted");
    let mut same = Vec::new();
    let mut is_indexed = true;
    for (index, column) in table.names(&table.key).enumerate() {
        let stored = format!("t.{}", key[index]);
        let given = format!("wanted.column{}", index + 2);
        match operators.iter().find(|operator| operator.text(0) == column) {
            Some(operator) => same.push(format!("{stored} {} {given}", operator.text(1))),
            // Arrays compare their items with the type's own equality operator, whatever its schema.
            None => {
                same.push(format!("ARRAY[{stored}] = ARRAY[{given}]"));
                is_indexed = false;
            }
        }
    }
    let columns = columns.join(", ");
    let same = same.join(" AND ");
    if is_indexed {
        format!(
            "SELECT wanted.column1, found.* FROM {wanted}, \
             LATERAL (SELECT {columns} FROM {name} t WHERE {same} LIMIT 1) found ORDER BY 1"
        )
    } else {
        // With no index, a join scans the table once for all keys instead of once for each.
        format!(
            "SELECT DISTINCT ON (1) wanted.column1, {columns} FROM {wanted} JOIN {name} t ON {same} ORDER BY 1"
        )
    }
}
