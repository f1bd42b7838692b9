//! Turns logged rows into the records of the streams that follow their table.
//!
//! A change of key is sent as a deletion and a creation. A change with missing values is queued for a lookup.
//! [`RowRouter::flush`] must run before every checkpoint, so that no saved position is past a queued change.

use std::collections::HashMap;
use std::sync::Arc;

use tidemark_protocol::{ChangeType, Result};
use tidemark_sql::cdc::{ChangeInfo, ChangeWriter, FollowedTable};

use super::binding::{Binding, Value};
use super::lookups::{self, PendingChange};
use super::pgoutput::{Cell, Relation, Row};
use super::published::PublishedTable;
use super::{Wal, commits};
use crate::database::Database;
use crate::types::Oid;

/// An old row can yield two records: the deletion of its key, and another row that now holds that key.
const CURSORS_PER_OLD_ROW: u64 = 2;

const WITHOUT_KEY: &str =
    "a change was logged without the key. Leave the key and the replica identity as they are now";

const MAX_PENDING: u64 = 2_000;
const MAX_PENDING_BYTES: usize = 4 << 20;

pub(super) struct RowRouter<'a> {
    database: &'a Database,
    money_decimals: u8,
    tables: &'a [&'a FollowedTable<PublishedTable>],
    /// By relation id. A partition has several if it is followed both directly and through its parent.
    bindings: HashMap<Oid, Vec<Arc<Binding>>>,
    queues: Queues,
    /// Whether this run has waited for the logged commits to become visible, which lookups need.
    are_commits_visible: bool,
}

/// The pending changes, by the index of their table.
#[derive(Default)]
struct Queues {
    tables: HashMap<usize, Vec<PendingChange>>,
    count: u64,
    bytes: usize,
}

impl<'a> RowRouter<'a> {
    pub(super) fn new(
        database: &'a Database,
        money_decimals: u8,
        tables: &'a [&'a FollowedTable<PublishedTable>],
    ) -> Self {
        Self {
            database,
            money_decimals,
            tables,
            bindings: HashMap::new(),
            queues: Queues::default(),
            are_commits_visible: false,
        }
    }

    /// Binds a `Relation` message to each stream that follows the relation.
    pub(super) async fn bind(
        &mut self,
        relation: &Relation<'_>,
        changes: &mut ChangeWriter<'_, Wal>,
    ) -> Result<()> {
        let mut bindings = Vec::new();
        for (index, table) in self.tables.iter().enumerate() {
            let id = &table.common.id;
            let is_part = table.native.oids().any(|oid| oid == relation.oid);
            // A table that was replaced since the change has another id, and only its name matches.
            let has_same_name = id.namespace.as_deref() == Some(relation.schema) && id.name == relation.name;
            let was_part = changes
                .saved_table(table)
                .is_some_and(|saved| saved.former_partitions.contains(&relation.oid));
            if !is_part && (has_same_name || was_part) {
                // The rows that follow are in a table that the stream no longer has.
                changes.suspect_removal(table);
            }
            if is_part || has_same_name || was_part {
                let binding =
                    Binding::new(self.database, self.money_decimals, index, table, relation).await?;
                bindings.push(Arc::new(binding));
            }
        }
        self.bindings.insert(relation.oid, bindings);
        Ok(())
    }

    pub(super) fn report_truncation(
        &self,
        relations: &[Oid],
        changes: &mut ChangeWriter<'_, Wal>,
    ) -> Result<()> {
        for (index, table) in self.tables.iter().enumerate() {
            let mut bindings = relations
                .iter()
                .filter_map(|oid| self.bindings.get(oid))
                .flatten();
            if bindings.any(|binding| binding.table == index) {
                changes.report_removal(table, "its table was truncated")?;
            }
        }
        Ok(())
    }

    /// Sends or queues the records for one logged row. `micros` is the commit time.
    #[inline]
    pub(super) fn add(
        &mut self,
        mut row: Row<'_>,
        micros: i64,
        changes: &mut ChangeWriter<'_, Wal>,
    ) -> Result<()> {
        let old_cursors = if row.old.is_some() { CURSORS_PER_OLD_ROW } else { 0 };
        let cursor = changes.reserve(row.lsn.cast_signed(), old_cursors + u64::from(row.new.is_some()))?;
        // The old row may have a TOAST value that the new row leaves out.
        if let (Some(old), Some(new)) = (&row.old, &mut row.new) {
            for (old, new) in old.iter().zip(new) {
                if let (Cell::Text(_), Cell::Unchanged) = (old, &new) {
                    *new = *old;
                }
            }
        }
        let deletion = ChangeInfo {
            change: ChangeType::Deleted,
            cursor,
            micros,
            location: (),
        };
        for binding in self.bindings.get(&row.relation).into_iter().flatten() {
            let mut sender = Sender {
                binding,
                table: self.tables[binding.table],
                queues: &mut self.queues,
                changes,
            };
            sender.send_row(&row, deletion, cursor + old_cursors.cast_signed())?;
        }
        Ok(())
    }

    pub(super) fn pending(&self) -> u64 {
        self.queues.count
    }

    pub(super) fn is_full(&self) -> bool {
        self.queues.count >= MAX_PENDING || self.queues.bytes >= MAX_PENDING_BYTES
    }

    /// Runs the lookups, and sends all pending changes.
    pub(super) async fn flush(&mut self, changes: &mut ChangeWriter<'_, Wal>) -> Result<()> {
        for (index, pending) in std::mem::take(&mut self.queues).tables {
            if !self.are_commits_visible {
                commits::wait_until_visible(self.database).await?;
                self.are_commits_visible = true;
            }
            let table = self.tables[index];
            lookups::send(self.database, table, &pending, changes)
                .await
                .map_err(|error| error.context(format!("Stream {}", table.common.id)))?;
        }
        Ok(())
    }
}

/// Sends one stream's records for one logged row.
struct Sender<'a, 'b> {
    binding: &'a Arc<Binding>,
    table: &'a FollowedTable<PublishedTable>,
    queues: &'a mut Queues,
    changes: &'a mut ChangeWriter<'b, Wal>,
}

impl Sender<'_, '_> {
    /// `deletion` describes the record for the old row, and `new_cursor` is the cursor of the new row's.
    #[inline]
    fn send_row(&mut self, row: &Row<'_>, deletion: ChangeInfo, new_cursor: i64) -> Result<()> {
        let Self { binding, table, .. } = *self;
        let key = binding.key.as_deref().unwrap_or_default();
        // The old row, if its key is gone: the row was deleted, or its key changed.
        let removed = match (&row.old, &row.new) {
            (Some(old), Some(new)) if key.iter().all(|index| old.get(*index) == new.get(*index)) => None,
            (old, _) => old.as_ref(),
        };
        if self.changes.wants_only_deletions(table) {
            if !row.is_insert && (binding.key.is_none() || binding.hides_old_key) {
                self.changes.warn_of_unnamed_deletions(table);
            }
            if let Some(old) = removed {
                self.delete_before_snapshot(old, deletion);
            }
            return Ok(());
        }
        if binding.hides_old_key && !row.is_insert {
            self.changes.report_gap(table, WITHOUT_KEY)?;
        } else if let Some(old) = removed {
            self.delete(old, deletion)?;
        }
        if let Some(new) = &row.new {
            let change = if row.is_insert || removed.is_some() {
                ChangeType::Created
            } else {
                ChangeType::Updated
            };
            self.upsert(
                new,
                ChangeInfo {
                    change,
                    cursor: new_cursor,
                    ..deletion
                },
            )?;
        }
        Ok(())
    }

    fn delete(&mut self, old: &[Cell<'_>], info: ChangeInfo) -> Result<()> {
        let Self { binding, table, .. } = *self;
        // A row with an unreadable key was never sent, so there is nothing to delete.
        if self.has_unreadable_key(old) {
            return Ok(());
        }
        // A NULL in the key is a real value only if the key has a nullable column.
        let is_required = |index: &usize| !table.native.table.columns[*index].is_nullable;
        if binding.key_of(old).is_none() && (binding.key.is_none() || table.key.iter().all(is_required)) {
            return self.changes.report_gap(table, WITHOUT_KEY);
        }
        self.send(old, info, None)?;
        // With a deferrable key, another row may hold this key by now and may already have been sent. The
        // deletion would remove that row from the destination, so the row is looked up and sent again.
        if table.native.has_deferrable_key()
            && let Some(key) = self.lookup_key(old)
        {
            let info = ChangeInfo {
                change: ChangeType::Updated,
                cursor: info.cursor + 1,
                ..info
            };
            let values = vec![Value::Missing; binding.columns.len()];
            self.queue(PendingChange {
                binding: binding.clone(),
                info,
                values,
                key: Some(key),
                needs_row: true,
            });
        }
        Ok(())
    }

    /// Sends a deletion for a stream whose snapshot is still to come. The row may predate the stream, so it
    /// must not fail the run: only its keys are sent, and only if the stream could have delivered such a key.
    fn delete_before_snapshot(&mut self, old: &[Cell<'_>], info: ChangeInfo) {
        let Self { binding, table, .. } = *self;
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
            // The new snapshot fails for as long as the table holds that key.
            return self
                .changes
                .reread(self.table, "a changed row's key cannot be converted to UTF-8");
        }
        let binding = self.binding;
        let mut key = None;
        for (column, value) in binding.columns.iter().zip(binding.values(new)) {
            if matches!(value, Value::Known(Some(text)) if column.is_outdated(text)) {
                let cause = format!(
                    "column `{}` had another type or label when a change was made",
                    column.name
                );
                self.changes.reread_column(self.table, &column.name, &cause)?;
            } else if matches!(value, Value::Missing) {
                if key.is_none() {
                    key = self.lookup_key(new);
                }
                if key.is_none() || !column.may_look_up {
                    let cause = format!("a change lacks column `{}`", column.name);
                    self.changes.reread_column(self.table, &column.name, &cause)?;
                }
            }
        }
        self.send(new, info, key)
    }

    /// Writes the record at once, unless it needs a lookup by `key` or earlier changes of its table are
    /// queued.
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
            Value::Missing => Value::Missing,
        });
        self.queue(PendingChange {
            binding: binding.clone(),
            info,
            values: values.collect(),
            key,
            needs_row: false,
        });
        Ok(())
    }

    fn has_unreadable_key(&self, row: &[Cell<'_>]) -> bool {
        self.binding
            .key
            .iter()
            .flatten()
            .any(|index| matches!(row.get(*index), Some(Cell::Unreadable)))
    }

    /// The key to find a logged row by in the table, if the row can be looked up.
    fn lookup_key(&self, row: &[Cell<'_>]) -> Option<Vec<String>> {
        if !self.binding.can_look_up {
            return None;
        }
        let key = self.binding.key_of(row)?;
        Some(
            key.iter()
                .map(|text| String::from_utf8_lossy(text).into_owned())
                .collect(),
        )
    }

    fn queue(&mut self, change: PendingChange) {
        self.queues.count += 1;
        self.queues.bytes += change.size();
        self.queues
            .tables
            .entry(self.binding.table)
            .or_default()
            .push(change);
    }
}
