//! Turns logged rows into the records of the streams that follow their table.
//!
//! A row whose key changes is sent as a deletion and a creation. One that lacks values waits for a lookup, and
//! [`Rows::flush`] must come before every checkpoint, so that no position passes a change that still waits.

use std::collections::HashMap;
use std::sync::Arc;

use tidemark_protocol::{ChangeType, Result};
use tidemark_sql::cdc::{ChangeInfo, ChangeWriter, FollowedTable};

use super::binding::{Binding, Value};
use super::lookups::{self, Waiting};
use super::pgoutput::{Cell, Relation, Row};
use super::published::Published;
use super::{Wal, commits};
use crate::database::Database;
use crate::types::Oid;

/// An old row can make a deletion of its key, and a record of another row that has taken that key.
const CURSORS_PER_OLD_ROW: u64 = 2;

const WITHOUT_KEY: &str =
    "a change was logged without the key. Leave the key and the replica identity as they are now";

const MOST_WAITING: u64 = 2_000;
const MOST_WAITING_BYTES: usize = 4 << 20;

pub(super) struct Rows<'a> {
    database: &'a Database,
    money_decimals: u8,
    tables: &'a [&'a FollowedTable<Published>],
    /// A partition may be followed both by itself and through its parent.
    bindings: HashMap<Oid, Vec<Arc<Binding>>>,
    queues: Queues,
    is_settled: bool,
}

/// The changes that wait for a lookup, by table.
#[derive(Default)]
struct Queues {
    tables: HashMap<usize, Vec<Waiting>>,
    count: u64,
    bytes: usize,
}

impl<'a> Rows<'a> {
    pub(super) fn new(
        database: &'a Database,
        money_decimals: u8,
        tables: &'a [&'a FollowedTable<Published>],
    ) -> Self {
        Self {
            database,
            money_decimals,
            tables,
            bindings: HashMap::new(),
            queues: Queues::default(),
            is_settled: false,
        }
    }

    pub(super) async fn describe(
        &mut self,
        relation: &Relation<'_>,
        changes: &mut ChangeWriter<'_, Wal>,
    ) -> Result<()> {
        let mut bindings = Vec::new();
        for (index, table) in self.tables.iter().enumerate() {
            let id = &table.common.id;
            // A table that has since been replaced is known by its name alone.
            if table.native.oids().any(|oid| oid == relation.oid)
                || (id.namespace.as_deref() == Some(relation.schema) && id.name == relation.name)
                || changes
                    .saved_table(table)
                    .is_some_and(|saved| saved.former.contains(&relation.oid))
            {
                let binding =
                    Binding::new(self.database, self.money_decimals, (index, table), relation).await?;
                bindings.push(Arc::new(binding));
            }
        }
        self.bindings.insert(relation.oid, bindings);
        Ok(())
    }

    pub(super) fn truncate(&self, relations: &[Oid], changes: &ChangeWriter<'_, Wal>) {
        let bindings = || {
            relations
                .iter()
                .filter_map(|oid| self.bindings.get(oid))
                .flatten()
        };
        for (index, table) in self.tables.iter().enumerate() {
            if bindings().any(|binding| binding.table == index) {
                changes.warn_of_unlogged_deletions(table, "its table was truncated");
            }
        }
    }

    #[inline]
    pub(super) fn add(
        &mut self,
        mut row: Row<'_>,
        micros: i64,
        changes: &mut ChangeWriter<'_, Wal>,
    ) -> Result<()> {
        let old_cursors = if row.old.is_some() { CURSORS_PER_OLD_ROW } else { 0 };
        let cursor = changes.reserve(row.lsn.cast_signed(), old_cursors + u64::from(row.new.is_some()))?;
        if let (Some(old), Some(new)) = (&row.old, &mut row.new) {
            for (old, new) in old.iter().zip(new) {
                if let (Cell::Text(_), Cell::Unchanged) = (old, &new) {
                    *new = *old;
                }
            }
        }
        for binding in self.bindings.get(&row.relation).into_iter().flatten() {
            let (table, info) = (
                self.tables[binding.table],
                ChangeInfo {
                    change: ChangeType::Deleted,
                    cursor,
                    micros,
                    location: (),
                },
            );
            let mut sender = Sender {
                binding,
                table,
                queues: &mut self.queues,
                changes,
            };
            let key = binding.key.as_deref().unwrap_or_default();
            let is_left = |old: &&Vec<Cell<'_>>| {
                row.new
                    .as_ref()
                    .is_none_or(|new| key.iter().any(|place| old.get(*place) != new.get(*place)))
            };
            let left = row.old.as_ref().filter(is_left);
            if sender.changes.wants_only_deletions(table) {
                if !row.is_insert && (binding.key.is_none() || binding.hides_old_key) {
                    sender.changes.warn_of_unnamed_deletions(table);
                }
                if let Some(old) = left {
                    sender.delete_before_snapshot(old, info);
                }
                continue;
            }
            if binding.hides_old_key && !row.is_insert {
                sender.changes.report_gap(table, WITHOUT_KEY)?;
            } else if let Some(old) = left {
                sender.delete(old, info)?;
            }
            if let Some(new) = &row.new {
                let change = if row.is_insert || left.is_some() {
                    ChangeType::Created
                } else {
                    ChangeType::Updated
                };
                sender.upsert(
                    new,
                    ChangeInfo {
                        change,
                        cursor: cursor + old_cursors.cast_signed(),
                        ..info
                    },
                )?;
            }
        }
        Ok(())
    }

    /// How many changes wait.
    pub(super) fn waiting(&self) -> u64 {
        self.queues.count
    }

    pub(super) fn is_full(&self) -> bool {
        self.queues.count >= MOST_WAITING || self.queues.bytes >= MOST_WAITING_BYTES
    }

    /// Sends the changes that wait.
    pub(super) async fn flush(&mut self, changes: &mut ChangeWriter<'_, Wal>) -> Result<()> {
        for (table, waiting) in std::mem::take(&mut self.queues).tables {
            if !std::mem::replace(&mut self.is_settled, true) {
                commits::wait_until_visible(self.database).await?;
            }
            let table = self.tables[table];
            let sent = lookups::send(self.database, table, &waiting, changes).await;
            sent.map_err(|error| error.context(format!("Stream {}", table.common.id)))?;
        }
        Ok(())
    }
}

/// Sends one stream's records for one logged row.
struct Sender<'a, 'b> {
    binding: &'a Arc<Binding>,
    table: &'a FollowedTable<Published>,
    queues: &'a mut Queues,
    changes: &'a mut ChangeWriter<'b, Wal>,
}

impl Sender<'_, '_> {
    fn delete(&mut self, old: &[Cell<'_>], info: ChangeInfo) -> Result<()> {
        let Self { binding, table, .. } = *self;
        // A row with such a key was never sent.
        if self.has_unreadable_key(old) {
            return Ok(());
        }
        let is_required = |place: &usize| !table.native.table.columns[*place].is_nullable;
        if binding.key_of(old).is_none() && (binding.key.is_none() || table.key.iter().all(is_required)) {
            return self.changes.report_gap(table, WITHOUT_KEY);
        }
        self.send(old, info, None)?;
        // Another row may hold the key by now, and may have been sent before this deletion.
        if let Some(key) = self.key(old).filter(|_| table.native.has_deferrable_key()) {
            let info = ChangeInfo {
                change: ChangeType::Updated,
                cursor: info.cursor + 1,
                ..info
            };
            let values = vec![Value::Lacking; binding.columns.len()];
            self.queue(Waiting {
                binding: binding.clone(),
                info,
                values,
                key: Some(key),
                is_conditional: true,
            });
        }
        Ok(())
    }

    /// The row may be older than the stream, so it must not fail the run. Only its keys are sent, and only if the
    /// stream could have delivered such a key.
    fn delete_before_snapshot(&mut self, old: &[Cell<'_>], info: ChangeInfo) {
        let (binding, table) = (self.binding, self.table);
        let Some(values) = binding.key_values(old) else {
            return self.changes.warn_of_unnamed_deletions(table);
        };
        if let Err(error) = self
            .changes
            .push(table, &info, |record| binding.encode(values, true, record))
        {
            log::debug!("A deletion is left out, as no row with its key was sent. {error}");
        }
    }

    #[inline]
    fn upsert(&mut self, new: &[Cell<'_>], info: ChangeInfo) -> Result<()> {
        if self.has_unreadable_key(new) {
            // The snapshot fails for as long as the table holds that key.
            return self
                .changes
                .reread(self.table, "a changed row's key cannot be converted to UTF-8");
        }
        let (binding, mut key) = (self.binding, None);
        for (column, value) in binding.columns.iter().zip(binding.values(new)) {
            if matches!(value, Value::Known(Some(text)) if column.is_outdated(text)) {
                let cause = format!(
                    "column `{}` had another type or label when a change was made",
                    column.name
                );
                self.changes.reread_column(self.table, &column.name, &cause)?;
            } else if matches!(value, Value::Lacking) {
                key = key.or_else(|| self.key(new));
                if key.is_none() || !column.may_look_up {
                    let cause = format!("a change lacks column `{}`", column.name);
                    self.changes.reread_column(self.table, &column.name, &cause)?;
                }
            }
        }
        self.send(new, info, key)
    }

    #[inline]
    fn send(&mut self, row: &[Cell<'_>], info: ChangeInfo, key: Option<Vec<String>>) -> Result<()> {
        let binding = self.binding;
        if key.is_none() && !self.queues.tables.contains_key(&binding.table) {
            let is_deleted = info.change == ChangeType::Deleted;
            return self.changes.push(self.table, &info, |record| {
                binding.encode(binding.values(row), is_deleted, record)
            });
        }
        let values = binding.values(row).map(|value| match value {
            Value::Known(text) => Value::Known(text.map(<[u8]>::to_vec)),
            Value::Lacking => Value::Lacking,
        });
        self.queue(Waiting {
            binding: binding.clone(),
            info,
            values: values.collect(),
            key,
            is_conditional: false,
        });
        Ok(())
    }

    fn has_unreadable_key(&self, row: &[Cell<'_>]) -> bool {
        self.binding
            .key
            .iter()
            .flatten()
            .any(|place| matches!(row.get(*place), Some(Cell::Unreadable)))
    }

    fn key(&self, row: &[Cell<'_>]) -> Option<Vec<String>> {
        let key = self.binding.key_of(row).filter(|_| self.binding.can_look_up)?;
        Some(
            key.into_iter()
                .map(|text| String::from_utf8_lossy(text).into_owned())
                .collect(),
        )
    }

    fn queue(&mut self, waiting: Waiting) {
        self.queues.count += 1;
        self.queues.bytes += waiting.size();
        self.queues
            .tables
            .entry(self.binding.table)
            .or_default()
            .push(waiting);
    }
}
