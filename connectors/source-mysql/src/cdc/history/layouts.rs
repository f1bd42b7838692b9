//! Applies schema changes to tables' layouts, forwards and backwards.

use std::collections::HashMap;

use crate::cdc::decode::statement::{Alter, ColumnPosition, Edit, Effect, TableName};
use crate::cdc::layout::{DeclaredColumn, TABLE_CHARSET, UNKNOWN_TYPE};

/// The layouts that are known at one position in the binlog.
///
/// Tables that are created during a run are kept too, since an online migration renames one to a followed
/// table.
#[derive(Clone, Default)]
pub(super) struct Layouts(HashMap<TableName, Vec<DeclaredColumn>>);

/// A statement does not fit a layout, which shows that the layout was wrong.
pub(super) struct Mismatch;

impl Layouts {
    pub(super) fn get(&self, table: &TableName) -> Option<&Vec<DeclaredColumn>> {
        self.0.get(table)
    }

    pub(super) fn set(&mut self, table: &TableName, layout: Option<Vec<DeclaredColumn>>) {
        match layout {
            Some(layout) => self.0.insert(table.clone(), layout),
            None => self.0.remove(table),
        };
    }

    /// Applies a statement's effect. After a mismatch, the table's layout is unknown.
    pub(super) fn follow(&mut self, table: &TableName, effect: &Effect) -> Result<(), Mismatch> {
        let layout = match effect {
            Effect::Emptied | Effect::Refilled => return Ok(()),
            Effect::Dropped => None,
            Effect::Created(columns) => columns.clone(),
            Effect::CopyOf(other) => self.0.get(other).cloned(),
            Effect::Altered(alter) => self.0.remove(table).map(|old| altered(&old, alter)).transpose()?,
        };
        self.set(table, layout);
        Ok(())
    }
}

/// As in the server, all clauses first act on the old columns at once. Columns are then added and moved one
/// by one.
fn altered(old: &[DeclaredColumn], alter: &Alter) -> Result<Vec<DeclaredColumn>, Mismatch> {
    let mut kept: Vec<_> = old.iter().cloned().map(Some).collect();
    if alter.charset.is_some() && !alter.converts {
        // These columns took the table's old default character set, which can no longer be looked up.
        for column in kept
            .iter_mut()
            .flatten()
            .filter(|column| column.own_charset().is_none())
        {
            column.full_type = UNKNOWN_TYPE.to_owned();
        }
    }
    // The columns to insert or move, each with whether it is new.
    let mut placed = Vec::new();
    for change in &alter.changes {
        let name = match &change.edit {
            Edit::Add(added) => &added.column.name,
            Edit::Drop(from) | Edit::Rename { from, .. } | Edit::Redefine { from, .. } => from,
        };
        match (&change.edit, find(old, name).ok()) {
            (Edit::Add(_), Some(_)) if change.is_conditional => {}
            (Edit::Add(added), _) => placed.push((added, true)),
            (_, None) if change.is_conditional => {}
            (Edit::Drop(_), Some(index)) => kept[index] = None,
            (Edit::Rename { to, .. }, Some(index)) => {
                kept[index].as_mut().ok_or(Mismatch)?.name.clone_from(to)
            }
            (Edit::Redefine { to, .. }, Some(index)) => {
                kept[index] = Some(to.column.clone());
                placed.push((to, false));
            }
            // MariaDB lets a statement modify a column that it adds.
            (Edit::Redefine { to, .. }, None) => placed.push((to, false)),
            (Edit::Drop(_) | Edit::Rename { .. }, None) => return Err(Mismatch),
        }
    }
    let mut columns: Vec<_> = kept.into_iter().flatten().collect();
    for (definition, is_new) in placed {
        let present = find(&columns, &definition.column.name).ok();
        if is_new == present.is_some() {
            return Err(Mismatch);
        }
        if let Some(index) = present {
            columns.remove(index);
        }
        let index = match &definition.position {
            Some(ColumnPosition::First) => 0,
            Some(ColumnPosition::After(other)) => find(&columns, other)? + 1,
            None => present.unwrap_or(columns.len()),
        };
        columns.insert(index, definition.column.clone());
    }
    if alter.converts {
        for column in columns
            .iter_mut()
            .filter(|column| column.own_charset() != Some("binary"))
        {
            column.charset = Some(TABLE_CHARSET.to_owned());
        }
    }
    Ok(columns)
}

/// Undoes a statement. Returns `None` if it dropped or moved a column, converted text, or had a conditional
/// clause. A column that it redefined gets an unknown type.
pub(super) fn before(after: &[DeclaredColumn], alter: &Alter) -> Option<Vec<DeclaredColumn>> {
    if alter.converts {
        return None;
    }
    let mut columns: Vec<_> = after.iter().cloned().map(Some).collect();
    for change in &alter.changes {
        match &change.edit {
            _ if change.is_conditional => return None,
            // The catalog lacks a column that was added after it was read.
            Edit::Add(added) => {
                if let Ok(index) = find(after, &added.column.name) {
                    columns[index] = None;
                }
            }
            Edit::Rename { from, to } => columns[find(after, to).ok()?].as_mut()?.name.clone_from(from),
            Edit::Redefine { from, to } if to.position.is_none() => {
                let unknown = DeclaredColumn {
                    name: from.clone(),
                    full_type: UNKNOWN_TYPE.to_owned(),
                    charset: None,
                };
                *columns[find(after, &to.column.name).ok()?].as_mut()? = unknown;
            }
            Edit::Redefine { .. } | Edit::Drop(_) => return None,
        }
    }
    Some(columns.into_iter().flatten().collect())
}

fn find(columns: &[DeclaredColumn], name: &str) -> Result<usize, Mismatch> {
    columns
        .iter()
        .position(|column| column.is_named(name))
        .ok_or(Mismatch)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cdc::decode::statement::{Dialect, Statement};

    fn names_after(statements: &str) -> Option<String> {
        let mut layouts = Layouts::default();
        for sql in format!("CREATE TABLE t (a int, b int, c int, KEY (a)); {statements}").split(';') {
            for (table, effect) in Statement::parse(sql, "s", Dialect::default()).effects {
                layouts.follow(&table, &effect).ok()?;
            }
        }
        let layout = layouts.get(&TableName {
            schema: "s".into(),
            table: "t".into(),
        })?;
        Some(layout.iter().map(|column| column.name.as_str()).collect())
    }

    #[test]
    fn columns_end_up_where_the_server_puts_them() {
        for (statements, expected) in [
            (
                "ALTER TABLE t ADD x int AFTER a, ADD y int AFTER a, ADD z int FIRST",
                Some("zayxbc"),
            ),
            (
                "ALTER TABLE t CHANGE a b int, CHANGE b a int AFTER c, ADD d int AFTER b",
                Some("bdca"),
            ),
            (
                "ALTER TABLE t DROP a, ADD a text, MODIFY c int AFTER a",
                Some("bac"),
            ),
            (
                "ALTER TABLE t RENAME COLUMN a TO b, RENAME COLUMN b TO a",
                Some("bac"),
            ),
            (
                "ALTER TABLE t ADD (x int, INDEX (x), y decimal(9,2))",
                Some("abcxy"),
            ),
            (
                "ALTER TABLE t ADD IF NOT EXISTS c int FIRST, DROP IF EXISTS x",
                Some("abc"),
            ),
            (
                "CREATE TABLE g LIKE t; ALTER TABLE g DROP b; RENAME TABLE t TO o, g TO t",
                Some("ac"),
            ),
            ("RENAME TABLE t TO o, unseen TO t", None),
            ("ALTER TABLE t DROP x", None),
            ("ALTER TABLE t ADD a int", None),
        ] {
            assert_eq!(names_after(statements).as_deref(), expected, "{statements}");
        }
    }
}
