//! Knows which layout a table had at a place in the binlog, and what its statements did to the table's rows.
//!
//! The state has each table's layout at the saved position, and every statement that changes one is applied to it.
//! A layout that differs from the catalog's is used only after reading ahead has shown that the remaining statements
//! do not lead it elsewhere. If it is unknown, it is worked back from the catalog. Rows are never guessed at.

mod layouts;
mod outlook;
mod rewrites;

use std::cmp::Ordering;

use layouts::Layouts;
use outlook::{Outlook, TableOutlook, is_ahead};
use tidemark_protocol::{Error, Result};
use tidemark_sql::cdc::{ChangeWriter, FollowedTable, LogError};

use super::Binlog;
use super::decode::statement::{Effect, Name};
use super::decode::table_map::Logged;
use super::layout::{self, Declared, UNKNOWN_TYPE};
use super::names::Names;
use super::position::Place;
use crate::quote;
use crate::table::Table;

pub(super) struct History<'a> {
    binlog: &'a Binlog,
    names: &'a Names,
    tables: &'a [&'a FollowedTable<Table>],
    layouts: Layouts,
    /// For each table, whether rows were decoded with a layout that only the catalog vouched for.
    is_unchecked: Vec<bool>,
    /// For each table, whether this run has seen another take its place.
    is_replaced: Vec<bool>,
    /// These are fetched only when they matter.
    charsets: Vec<Option<String>>,
    outlook: Option<Outlook>,
}

impl<'a> History<'a> {
    pub(super) fn new(
        binlog: &'a Binlog,
        names: &'a Names,
        tables: &'a [&'a FollowedTable<Table>],
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Self {
        let mut layouts = Layouts::default();
        for (index, table) in tables.iter().enumerate() {
            layouts.set(
                names.of(index),
                changes.saved_table(table).and_then(|saved| saved.clone()),
            );
        }
        let count = tables.len();
        let (is_unchecked, is_replaced, charsets) =
            (vec![false; count], vec![false; count], vec![None; count]);
        Self {
            binlog,
            names,
            tables,
            layouts,
            is_unchecked,
            is_replaced,
            charsets,
            outlook: None,
        }
    }

    /// Takes in what a statement did to any table.
    pub(super) async fn follow(
        &mut self,
        name: &Name,
        effect: &Effect,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<()> {
        let Some(index) = self.names.find(name) else {
            // A mismatch leaves the layout unknown, and no row was decoded with it.
            let _ = self.layouts.follow(name, effect);
            return Ok(());
        };
        let table = self.tables[index];
        match effect {
            Effect::Emptied => changes.warn_of_unlogged_deletions(
                table,
                "its table or a partition was truncated or dropped, or ALTER IGNORE may have dropped rows",
            ),
            Effect::Altered(alter) => {
                let charset = self.table_charset(index).await?;
                if let Some(cause) = rewrites::cause(alter, self.layouts.get(name), table, &charset) {
                    changes.reread(table, &cause)?;
                }
            }
            Effect::Refilled | Effect::Dropped | Effect::Created(_) | Effect::CopyOf(_) => {
                self.is_replaced[index] = true;
                changes.reread(table, "its table was replaced by another")?
            }
        }
        if self.layouts.follow(name, effect).is_err() && self.is_unchecked[index] {
            changes.reread(table, "its columns were altered while it joined the log")?;
        }
        self.save(index, self.layouts.get(name).cloned(), changes);
        Ok(())
    }

    /// The layout of rows that the binlog does not name the columns of. `place` is the end of their group.
    pub(super) async fn layout(
        &mut self,
        index: usize,
        logged: &[Logged<'_>],
        place: &Place,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<Option<Vec<Declared>>, LogError> {
        let Some(catalog) = layout::of(&self.tables[index].native) else {
            return Ok(None);
        };
        // Rows may end with the hidden columns of indexes.
        let fits = |layout: &Vec<Declared>| {
            layout.len() <= logged.len()
                && layout
                    .iter()
                    .zip(logged)
                    .all(|(ours, theirs)| ours.fits(theirs.stored))
        };
        let followed = self.layouts.get(self.names.of(index)).cloned().filter(fits);
        if followed
            .as_ref()
            .is_some_and(|followed| layout::is_same(followed, &catalog))
        {
            self.is_unchecked[index] = true;
            return Ok(Some(catalog));
        }
        let outlook = self.outlook(place).await?.tables[index].clone();
        let worked_back = outlook.layout_at(place, catalog).filter(fits);
        // The catalog has the types that a statement leaves open.
        let is_complete = worked_back
            .as_ref()
            .is_some_and(|layout| layout.iter().all(Declared::is_known));
        let chosen = match (followed, worked_back) {
            (_, worked_back) if !outlook.is_contradicted && is_complete => worked_back,
            (followed, worked_back) if !outlook.is_contradicted => followed.or(worked_back),
            (None, worked_back) => worked_back,
            // A statement is missing from the binlog, and only the number of columns shows on which side a row lies.
            (Some(followed), Some(worked_back)) => match followed.len().cmp(&worked_back.len()) {
                Ordering::Less => Some(worked_back),
                Ordering::Equal => None,
                Ordering::Greater => Some(followed),
            },
            (Some(followed), None) => outlook.is_settled_at(place).then_some(followed),
        };
        let Some(chosen) = chosen else { return Ok(None) };
        self.save(index, Some(chosen.clone()), changes);
        Ok(Some(
            self.with_charsets(index, chosen, logged, &outlook, place).await?,
        ))
    }

    /// Saves the catalog's layouts, once the binlog has been read to the run's end.
    pub(super) async fn catch_up(&mut self, changes: &mut ChangeWriter<'_, Binlog>) -> Result<(), LogError> {
        let end = &self.binlog.status.end;
        for (index, table) in self.tables.iter().enumerate() {
            let Some(catalog) = layout::of(&table.native) else {
                continue;
            };
            // After a statement that lies past the end, the catalog may be ahead of the position.
            if self.layouts.get(self.names.of(index)) != Some(&catalog)
                && self.outlook(end).await?.tables[index].is_settled_at(end)
            {
                self.save(index, Some(catalog), changes);
            }
        }
        Ok(())
    }

    pub(super) fn is_replaced(&self, index: usize) -> bool {
        self.is_replaced[index]
    }

    /// Whether a trigger that the catalog lacks may have existed at a place.
    pub(super) async fn is_trigger_dropped_after(&mut self, place: &Place) -> Result<bool, LogError> {
        Ok(is_ahead(
            self.outlook(place).await?.last_dropped_trigger.as_ref(),
            place,
        ))
    }

    /// Whether a table has changes past the run's end. `place` is the one that the run has reached.
    pub(super) async fn is_written_later(&mut self, index: usize, place: &Place) -> Result<bool, LogError> {
        Ok(self.outlook(place).await?.tables[index].is_written_later)
    }

    fn save(&mut self, index: usize, layout: Option<Vec<Declared>>, changes: &mut ChangeWriter<'_, Binlog>) {
        if let Some(saved) = changes.saved_table(self.tables[index]) {
            saved.clone_from(&layout);
        }
        self.layouts.set(self.names.of(index), layout);
    }

    /// Names the character sets of the columns that have their table's, unless the binlog does.
    async fn with_charsets(
        &mut self,
        index: usize,
        mut layout: Vec<Declared>,
        logged: &[Logged<'_>],
        outlook: &TableOutlook,
        place: &Place,
    ) -> Result<Vec<Declared>> {
        for (column, logged) in layout.iter_mut().zip(logged) {
            if column.own_charset().is_some() || logged.collation.is_some() {
                continue;
            }
            if is_ahead(outlook.last_new_charset.as_ref(), place) {
                column.full_type = UNKNOWN_TYPE.to_owned();
            } else {
                column.charset = Some(self.table_charset(index).await?);
            }
        }
        Ok(layout)
    }

    /// The character set that a table now gives a column whose definition names none.
    async fn table_charset(&mut self, index: usize) -> Result<String> {
        if let Some(charset) = &self.charsets[index] {
            return Ok(charset.clone());
        }
        let id = &self.tables[index].common.id;
        let sql = format!(
            "SELECT max(SUBSTRING_INDEX(TABLE_COLLATION, '_', 1)) FROM information_schema.TABLES
             WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {}",
            quote::text(id.namespace.as_deref().unwrap_or_default()),
            quote::text(&id.name)
        );
        let Some(charset) = self
            .binlog
            .source
            .database
            .query_one(&sql)
            .await?
            .get(0)
            .map(String::from)
        else {
            return Err(Error::transient(format!(
                "Stream {id}: its table was dropped during the run. Run the sync again."
            )));
        };
        Ok(self.charsets[index].insert(charset).clone())
    }

    /// It is read once, from the first place that needs it. Every statement before that place has been followed.
    async fn outlook(&mut self, place: &Place) -> Result<&Outlook, LogError> {
        let outlook = match self.outlook.take() {
            Some(outlook) => outlook,
            None => {
                Outlook::read(
                    self.binlog,
                    (self.names, self.tables),
                    place,
                    self.layouts.clone(),
                )
                .await?
            }
        };
        Ok(self.outlook.insert(outlook))
    }
}
