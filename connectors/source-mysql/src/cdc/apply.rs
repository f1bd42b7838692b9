//! Sends what a committed group did to the followed tables.
//!
//! A group is applied only once its end is known, so rows that were rolled back are never sent. Rows that cannot be
//! decoded, and a write to a followed table that was logged as a statement, are reported as gaps.

use tidemark_protocol::ChangeType;
use tidemark_sql::cdc::{ChangeInfo, ChangeWriter, FollowedTable, LogError};

use super::binding::{Binding, UnfoundLabel};
use super::charsets::Charsets;
use super::decode::event::Action;
use super::decode::statement::Write;
use super::decode::table_map;
use super::dump::{Dump, Start, ended_early};
use super::groups::{Ending, Group, Groups, Step, TableRows};
use super::history::History;
use super::logged_write::LoggedWrites;
use super::names::Names;
use super::position::Place;
use super::prepared::Prepared;
use super::{Binlog, Location, server};
use crate::table::Table;

pub(super) struct Applier<'a> {
    binlog: &'a Binlog,
    names: &'a Names,
    tables: &'a [&'a FollowedTable<Table>],
    /// Each table's latest.
    bindings: Vec<Option<Binding>>,
    charsets: Charsets,
    history: History<'a>,
    prepared: Prepared,
    logged_writes: LoggedWrites,
}

impl<'a> Applier<'a> {
    pub(super) fn new(
        binlog: &'a Binlog,
        names: &'a Names,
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
            prepared: Prepared::default(),
            logged_writes: LoggedWrites::default(),
        }
    }

    /// `after` is the group's end.
    pub(super) async fn apply(
        &mut self,
        mut group: Group,
        after: &Place,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<(), LogError> {
        let (database, micros, lowest) = (&self.binlog.source.database, group.micros, group.start.cursor());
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
        if !(group.effects.is_empty() && group.writes.is_empty() && group.unclear.is_empty()) {
            Box::pin(self.take_statements(&group, after, changes)).await?;
        }
        let cursor = changes.reserve(lowest, group.size)?;
        let first = ChangeInfo {
            change: ChangeType::Created,
            cursor,
            micros,
            location: Location {
                file: &group.start.file,
                offset: 0,
            },
        };
        if let Some(held) = &group.held {
            for rows in held {
                self.send(rows, (&group, after), first, changes).await?;
            }
            return Ok(());
        }
        let mut again = Groups::new(
            Dump::open(database, Start::At(&group.start)).await?,
            database,
            self.names,
        );
        loop {
            match again.step().await? {
                Step::Rows(rows) => self.send(&rows, (&group, after), first, changes).await?,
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

    async fn take_statements(
        &mut self,
        group: &Group,
        after: &Place,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<(), LogError> {
        for (name, effect) in &group.effects {
            self.history.follow(name, effect, changes).await?;
            if let Some(index) = self.names.find(name) {
                self.bindings[index] = None;
            }
        }
        for index in &group.unclear {
            changes.report_gap(
                self.tables[*index],
                "a savepoint was spelled in two ways. Name savepoints without accents",
            )?;
        }
        for (write, reachable) in group.writes.iter().filter(|(_, reachable)| !reachable.is_empty()) {
            const REMEDY: &str = "Have every writer leave binlog_format ROW";
            for index in write.targets.iter().filter_map(|name| self.names.find(name)) {
                changes.report_gap(
                    self.tables[index],
                    &format!("a writer logged a statement, not its rows. {REMEDY}"),
                )?;
            }
            if let Some(doubt) = self.doubt(write, after).await? {
                let Place { file, offset } = &group.start;
                let cause = format!(
                    "at {file}:{offset} a writer logged, in place of rows, a statement that {doubt}. {REMEDY}"
                );
                reachable
                    .iter()
                    .try_for_each(|index| changes.report_gap(self.tables[*index], &cause))?;
            }
        }
        Ok(())
    }

    /// How a write that was logged as a statement may have reached tables that it does not name.
    async fn doubt(&mut self, write: &Write, after: &Place) -> Result<Option<String>, LogError> {
        let doubt = self
            .logged_writes
            .doubt(&self.binlog.source.database, write)
            .await?;
        let may_have_triggers = write.targets.iter().any(|target| target.schema != "mysql");
        if doubt.is_none() && may_have_triggers && self.history.is_trigger_dropped_after(after).await? {
            return Ok(Some("may have fired a trigger that was dropped since".to_owned()));
        }
        Ok(doubt)
    }

    #[inline]
    async fn send(
        &mut self,
        rows: &TableRows,
        (group, after): (&Group, &Place),
        first: ChangeInfo<Location<'_>>,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<(), LogError> {
        if group.undone.iter().any(|undone| undone.contains(&rows.rank)) {
            return Ok(());
        }
        if self.bindings[rows.table]
            .as_ref()
            .is_none_or(|binding| binding.layout != rows.layout)
        {
            self.bindings[rows.table] = Box::pin(self.bind(rows, after, changes)).await?;
        }
        if self.bindings[rows.table]
            .as_ref()
            .is_some_and(Binding::has_unsure_labels)
        {
            Box::pin(self.look_up_labels(rows, after, changes)).await?;
        }
        if let Some(binding) = &self.bindings[rows.table] {
            let first = ChangeInfo {
                cursor: first.cursor + rows.rank.cast_signed(),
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

    /// Reports rows that cannot be read, and gives no binding for them.
    async fn bind(
        &mut self,
        rows: &TableRows,
        after: &Place,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<Option<Binding>, LogError> {
        let (database, table) = (&*self.binlog.source.database, self.tables[rows.table]);
        let Some(logged) = table_map::columns(&rows.layout, database.is_mariadb)? else {
            changes.report_gap(table, "a column has a storage format that is not supported. Rebuild the table with ALTER TABLE … FORCE")?;
            return Ok(None);
        };
        let is_named = logged.iter().all(|column| column.name.is_some());
        let declared = match is_named {
            true => None,
            false => self.history.layout(rows.table, &logged, after, changes).await?,
        };
        let cause = if is_named || declared.is_some() {
            let layout = (rows.layout.clone(), logged.as_slice());
            match Binding::new((database, &mut self.charsets), table, layout, declared.as_deref()).await? {
                Some(binding) => return Ok(Some(binding)),
                None => "a change lacks the key's columns. Leave the key as it is now".to_owned(),
            }
        } else if table.native.is_whole {
            format!(
                "the binlog does not name its columns, and its statements do not show what they were. {}",
                self.advice()
            )
        } else {
            format!(
                "the binlog does not name its columns, and the user may not read them all. {}",
                self.advice()
            )
        };
        // The snapshot of a replaced table makes up for new rows, but not for a key that was deleted or changed.
        if rows.rows.action != Action::Insert || !self.history.is_replaced(rows.table) {
            changes.report_gap(table, &cause)?;
        }
        Ok(None)
    }

    async fn look_up_labels(
        &mut self,
        rows: &TableRows,
        after: &Place,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<(), LogError> {
        const CAUSE: &str = "a change has a label that neither the catalog nor any row spells out";
        let (Some(binding), table) = (&mut self.bindings[rows.table], self.tables[rows.table]) else {
            return Ok(());
        };
        match binding
            .look_up_labels(&self.binlog.source.database, table, &rows.rows)
            .await?
        {
            Some(UnfoundLabel::InKey) => changes.report_gap(table, &format!("{CAUSE}. {}", self.advice()))?,
            // The row has changed again. Unless that was past the run's end, a later record replaces this one.
            Some(UnfoundLabel::InValue) if self.history.is_written_later(rows.table, after).await? => {
                changes.reread(table, CAUSE)?
            }
            Some(UnfoundLabel::InValue) | None => {}
        }
        Ok(())
    }

    fn advice(&self) -> String {
        let remedy = server::set_remedy(&self.binlog.source.database, "binlog_row_metadata", "FULL");
        format!("{remedy} That prevents it for later changes")
    }
}
