//! Sends what a committed group did to the followed tables.
//!
//! A group is applied only once its end is known, so rows that were rolled back are never sent. Rows that
//! cannot be decoded, and a write to a followed table that was logged as a statement, are reported as gaps.

use tidemark_protocol::ChangeType;
use tidemark_sql::cdc::{ChangeInfo, ChangeWriter, FollowedTable, LogError};

use super::binding::{Binding, UnresolvedLabel};
use super::charsets::Charsets;
use super::decode::event::Action;
use super::decode::statement::Write;
use super::decode::table_map;
use super::dump::ended_early;
use super::groups::{Ending, Group, GroupReader, Step, TableRows};
use super::history::History;
use super::logged_write::LoggedWrites;
use super::names::FollowedNames;
use super::position::FilePosition;
use super::prepared::PreparedTransactions;
use super::{Binlog, Location, server};
use crate::table::Table;

pub(super) struct Applier<'a> {
    binlog: &'a Binlog,
    names: &'a FollowedNames,
    tables: &'a [&'a FollowedTable<Table>],
    /// For each table, the binding of its latest rows. It is reused until the table's layout changes.
    bindings: Vec<Option<Binding>>,
    charsets: Charsets,
    history: History<'a>,
    prepared: PreparedTransactions,
    logged_writes: LoggedWrites,
}

impl<'a> Applier<'a> {
    pub(super) fn new(
        binlog: &'a Binlog,
        names: &'a FollowedNames,
        tables: &'a [&'a FollowedTable<Table>],
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Self {
        Self {
            binlog,
            names,
            tables,
            bindings: tables.iter().map(|_| None).collect(),
            charsets: Charsets::default(),
            history: History::new(binlog, names, tables, changes),
            prepared: PreparedTransactions::default(),
            logged_writes: LoggedWrites::default(),
        }
    }

    /// Sends a group's changes, or sets the group aside if it only prepares an XA transaction.
    pub(super) async fn apply(
        &mut self,
        mut group: Group,
        group_end: &FilePosition,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<(), LogError> {
        let database = &self.binlog.source.database;
        // The rows of an XA transaction take the time and the cursor of its commit, not of its prepare.
        let micros = group.micros;
        let lowest_cursor = group.start.cursor();
        match std::mem::take(&mut group.ending) {
            Ending::Commit => {}
            Ending::CommitPrepared(xid) => {
                group = self
                    .prepared
                    .take(&xid, &group.start, database, self.names)
                    .await?
            }
            Ending::Prepare(xid) => {
                self.prepared.add(xid, group);
                return Ok(());
            }
            Ending::RollBackPrepared(xid) => {
                self.prepared.forget(&xid);
                return Ok(());
            }
        }
        if !(group.effects.is_empty() && group.writes.is_empty() && group.uncertain_rollbacks.is_empty()) {
            Box::pin(self.apply_statements(&group, group_end, changes)).await?;
        }
        let cursor = changes.reserve(lowest_cursor, group.size)?;
        let first = ChangeInfo {
            change: ChangeType::Created,
            cursor,
            micros,
            location: Location {
                file: &group.start.file,
                offset: 0,
            },
        };
        if let Some(buffered) = &group.buffered {
            for rows in buffered {
                self.send(rows, &group, group_end, first, changes).await?;
            }
            return Ok(());
        }
        // The rows were too many to buffer, so the group is fetched a second time.
        let mut reader = GroupReader::open_at(&group.start, database, self.names).await?;
        loop {
            match reader.step().await? {
                Step::Rows(rows) => self.send(&rows, &group, group_end, first, changes).await?,
                Step::Group(_) => return Ok(()),
                Step::Between => {}
                Step::End => return Err(ended_early().into()),
            }
        }
    }

    /// Saves the catalog's layouts, once the binlog has been read to its end.
    pub(super) async fn catch_up(&mut self, changes: &mut ChangeWriter<'_, Binlog>) -> Result<(), LogError> {
        self.history.catch_up(changes).await
    }

    /// Applies the group's schema changes, and reports a gap for each table whose rows it may have left out.
    async fn apply_statements(
        &mut self,
        group: &Group,
        group_end: &FilePosition,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<(), LogError> {
        for (name, effect) in &group.effects {
            self.history.follow(name, effect, changes).await?;
            if let Some(index) = self.names.find(name) {
                self.bindings[index] = None;
            }
        }
        for index in &group.uncertain_rollbacks {
            changes.report_gap(
                self.tables[*index],
                "a savepoint was named both with and without accents. Name savepoints without accents",
            )?;
        }
        for (write, reachable) in &group.writes {
            const REMEDY: &str = "Have every writer leave binlog_format ROW";
            if reachable.is_empty() {
                continue;
            }
            for index in write.targets.iter().filter_map(|name| self.names.find(name)) {
                changes.report_gap(
                    self.tables[index],
                    &format!("a writer logged a statement, not its rows. {REMEDY}"),
                )?;
            }
            if let Some(reason) = self.indirect_write(write, group_end).await? {
                let FilePosition { file, offset } = &group.start;
                let cause = format!(
                    "at {file}:{offset} a writer logged, in place of rows, \
                     a statement that {reason}. {REMEDY}"
                );
                for index in reachable {
                    changes.report_gap(self.tables[*index], &cause)?;
                }
            }
        }
        Ok(())
    }

    /// How a write that was logged as a statement may have reached tables that it does not name.
    async fn indirect_write(
        &mut self,
        write: &Write,
        group_end: &FilePosition,
    ) -> Result<Option<String>, LogError> {
        let reason = self
            .logged_writes
            .indirect_write(&self.binlog.source.database, write)
            .await?;
        let may_have_triggers = write.targets.iter().any(|target| target.schema != "mysql");
        if reason.is_none() && may_have_triggers && self.history.is_trigger_dropped_after(group_end).await? {
            return Ok(Some("may have fired a trigger that was dropped since".to_owned()));
        }
        Ok(reason)
    }

    /// Sends one event's rows unless they were rolled back. `first` describes the start of their group.
    #[inline]
    async fn send(
        &mut self,
        rows: &TableRows,
        group: &Group,
        group_end: &FilePosition,
        first: ChangeInfo<Location<'_>>,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<(), LogError> {
        if group
            .rolled_back
            .iter()
            .any(|rolled_back| rolled_back.contains(&rows.row_offset))
        {
            return Ok(());
        }
        if self.bindings[rows.table]
            .as_ref()
            .is_none_or(|binding| binding.layout != rows.layout)
        {
            self.bindings[rows.table] = Box::pin(self.bind(rows, group_end, changes)).await?;
        }
        if self.bindings[rows.table]
            .as_ref()
            .is_some_and(Binding::has_ambiguous_labels)
        {
            Box::pin(self.look_up_labels(rows, group_end, changes)).await?;
        }
        if let Some(binding) = &self.bindings[rows.table] {
            let first = ChangeInfo {
                cursor: first.cursor + rows.row_offset.cast_signed(),
                location: Location {
                    offset: rows.at,
                    ..first.location
                },
                ..first
            };
            binding.send(self.tables[rows.table], &rows.rows, first, changes)?;
        }
        Ok(changes.flush_if_full().await?)
    }

    /// Works out how to decode these rows. If they cannot be decoded, reports a gap and returns `None`.
    async fn bind(
        &mut self,
        rows: &TableRows,
        group_end: &FilePosition,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<Option<Binding>, LogError> {
        let (database, table) = (&*self.binlog.source.database, self.tables[rows.table]);
        let Some(logged) = table_map::columns(&rows.layout, database.is_mariadb)? else {
            changes.report_gap(
                table,
                "a column has a storage format that is not supported. Rebuild the table with ALTER TABLE … \
                 FORCE",
            )?;
            return Ok(None);
        };
        let is_named = logged.iter().all(|column| column.name.is_some());
        let declared = if is_named {
            None
        } else {
            self.history
                .layout(rows.table, &logged, group_end, changes)
                .await?
        };
        let cause = if is_named || declared.is_some() {
            let layout = rows.layout.clone();
            match Binding::new(
                database,
                &mut self.charsets,
                table,
                layout,
                &logged,
                declared.as_deref(),
            )
            .await?
            {
                Some(binding) => return Ok(Some(binding)),
                None => "a change lacks the key's columns. Leave the key as it is now".to_owned(),
            }
        } else {
            let obstacle = if table.native.has_all_columns {
                "its statements do not show what they were"
            } else {
                "the user may not read them all"
            };
            format!(
                "the binlog does not name its columns, and {obstacle}. {}",
                self.metadata_remedy()
            )
        };
        // The snapshot of a replaced table makes up for new rows, but not for a key that was deleted or
        // changed.
        if rows.rows.action != Action::Insert || !self.history.is_replaced(rows.table) {
            changes.report_gap(table, &cause)?;
        }
        Ok(None)
    }

    /// Resolves the ambiguous `ENUM` and `SET` labels in these rows, and reports those that cannot be
    /// resolved.
    async fn look_up_labels(
        &mut self,
        rows: &TableRows,
        group_end: &FilePosition,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<(), LogError> {
        const CAUSE: &str = "a change has a label whose exact text is in neither the catalog nor any row";
        let table = self.tables[rows.table];
        let Some(binding) = &mut self.bindings[rows.table] else {
            return Ok(());
        };
        match binding
            .look_up_labels(&self.binlog.source.database, table, &rows.rows)
            .await?
        {
            Some(UnresolvedLabel::InKey) => {
                changes.report_gap(table, &format!("{CAUSE}. {}", self.metadata_remedy()))?
            }
            // No row has the label any more, so the row was changed again. If that change lies before the
            // run's end, its record replaces this one. Otherwise the table must be read again.
            Some(UnresolvedLabel::InValue)
                if self.history.is_written_later(rows.table, group_end).await? =>
            {
                changes.reread(table, CAUSE)?
            }
            Some(UnresolvedLabel::InValue) | None => {}
        }
        Ok(())
    }

    fn metadata_remedy(&self) -> String {
        let remedy = server::set_remedy(&self.binlog.source.database, "binlog_row_metadata", "FULL");
        format!("{remedy} That prevents it for later changes")
    }
}
