//! Completes changes from the table: the log lacks unchanged TOAST values and generated columns.
//!
//! The table may be ahead of the change. Then a later change of the same key is in the log too, so the last record
//! of a key is always whole and right. Changes behind one that waits also wait, which keeps a stream in order.

use std::sync::Arc;

use tidemark_protocol::{ChangeType, Error, Result};
use tidemark_sql::cdc::{ChangeInfo, ChangeWriter, FollowedTable};

use super::Wal;
use super::binding::{Binding, Value};
use super::published::Published;
use crate::database::{Database, Row};
use crate::encode::{Fields, wire};
use crate::{quote, types};

/// A change that has yet to be sent.
pub(super) struct Waiting {
    pub(super) binding: Arc<Binding>,
    pub(super) info: ChangeInfo,
    pub(super) values: Vec<Value<Vec<u8>>>,
    /// The row to take lacking values from.
    pub(super) key: Option<Vec<String>>,
    /// Whether it is sent only if that row exists.
    pub(super) is_conditional: bool,
}

impl Waiting {
    pub(super) fn size(&self) -> usize {
        let text = |value: &Value<Vec<u8>>| {
            if let Value::Known(Some(text)) = value {
                text.len()
            } else {
                0
            }
        };
        size_of::<Self>()
            + self
                .values
                .iter()
                .map(|value| size_of_val(value) + text(value))
                .sum::<usize>()
    }

    fn wants(&self, column: usize) -> bool {
        self.key.is_some()
            && matches!(self.values[column], Value::Lacking)
            && self.binding.columns[column].may_look_up
    }

    /// `found` has the table's text for each selected column that was looked up.
    fn send(
        &self,
        found: Option<&[Option<&[u8]>]>,
        table: &FollowedTable<Published>,
        changes: &mut ChangeWriter<'_, Wal>,
    ) -> Result<()> {
        if self.is_conditional && found.is_none() {
            return Ok(());
        }
        let values = self
            .values
            .iter()
            .enumerate()
            .map(|(column, value)| match (value, found) {
                (Value::Known(text), _) => Value::Known(text.as_deref()),
                (Value::Lacking, Some(found)) if self.wants(column) => Value::Known(found[column]),
                (Value::Lacking, _) => Value::Lacking,
            });
        changes.push(table, &self.info, |record| {
            self.binding
                .encode(values, self.info.change == ChangeType::Deleted, record)
        })
    }
}

/// Sends one table's waiting changes, after one query for all of them.
pub(super) async fn send(
    database: &Database,
    table: &FollowedTable<Published>,
    waiting: &[Waiting],
    changes: &mut ChangeWriter<'_, Wal>,
) -> Result<()> {
    let mut transaction = database.begin().await?;
    // COPY takes its snapshot before its lock, and a snapshot from before a rewrite sees no rows.
    transaction.queue(&format!(
        "SELECT FROM {} LIMIT 0",
        quote::relation(&table.common.id)
    ));
    let operators = transaction.query(&operators_query(table)).await?;
    let mut copy = transaction.copy(&query(table, waiting, &operators)).await?;
    let mut next = 0;
    while let Some(message) = copy.next().await? {
        let Some(mut fields) = Fields::of_message(&message)? else {
            continue;
        };
        let index = wire::integer(fields.next()?.unwrap_or_default())? as usize;
        let found = table
            .selected
            .iter()
            .map(|_| fields.next())
            .collect::<Result<Vec<_>, _>>()?;
        let (change, earlier) = waiting
            .get(next..=index)
            .and_then(<[_]>::split_last)
            .ok_or_else(|| Error::system("The server sent looked-up rows out of order"))?;
        earlier
            .iter()
            .try_for_each(|change| change.send(None, table, changes))?;
        change.send(Some(&found), table, changes)?;
        changes.flush_if_full().await?;
        next = index + 1;
    }
    drop(copy);
    transaction.finish().await;
    waiting[next..]
        .iter()
        .try_for_each(|change| change.send(None, table, changes))
}

/// Lists the columns of the table's B-tree indexes, each with the equality operator that its index serves.
///
/// A plain `=` is looked up on the search path, where an extension's operator may be missing or stand behind that of
/// `text`. An operator can be named only with USAGE on its schema, and that of enums does not take a domain.
fn operators_query(table: &FollowedTable<Published>) -> String {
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

fn query(table: &FollowedTable<Published>, waiting: &[Waiting], operators: &[Row]) -> String {
    let name = quote::relation(&table.common.id);
    let key: Vec<_> = table.names(&table.key).map(quote::name).collect();
    let column = |(index, column): (usize, &str)| match waiting.iter().any(|change| change.wants(index)) {
        true => types::printed(&format!("t.{}", quote::name(column))),
        false => "NULL::text".to_owned(),
    };
    let columns: Vec<_> = table.names(&table.selected).enumerate().map(column).collect();
    // The first row gives the literals below it the types of the key's columns.
    let types: String = key
        .iter()
        .map(|column| format!(", (SELECT {column} FROM {name} LIMIT 0)"))
        .collect();
    let row = |(index, change): (usize, &Waiting)| {
        Some(format!(", ({index}, {})", quote::texts(change.key.as_ref()?)))
    };
    let rows: String = waiting.iter().enumerate().filter_map(row).collect();
    let wanted = format!("(SELECT * FROM (VALUES (-1{types}){rows}) keys ORDER BY 1) wanted");
    let (mut same, mut is_indexed) = (Vec::new(), true);
    for (index, column) in table.names(&table.key).enumerate() {
        let (stored, given) = (format!("t.{}", key[index]), format!("wanted.column{}", index + 2));
        match operators.iter().find(|operator| operator.text(0) == column) {
            Some(operator) => same.push(format!("{stored} {} {given}", operator.text(1))),
            // Arrays compare their items by the type's own equality, wherever that is defined.
            None => {
                same.push(format!("ARRAY[{stored}] = ARRAY[{given}]"));
                is_indexed = false;
            }
        }
    }
    let (columns, same) = (columns.join(", "), same.join(" AND "));
    if is_indexed {
        format!(
            "SELECT wanted.column1, found.* FROM {wanted}, \
             LATERAL (SELECT {columns} FROM {name} t WHERE {same} LIMIT 1) found ORDER BY 1"
        )
    } else {
        // A join can read the table once for all keys.
        format!(
            "SELECT DISTINCT ON (1) wanted.column1, {columns} FROM {wanted} JOIN {name} t ON {same} ORDER BY 1"
        )
    }
}
