//! Reads ahead to the binlog's current end, to find the schema changes between a position and the catalog.

use tidemark_sql::cdc::{FollowedTable, LogError};

use super::layouts::{self, Layouts};
use crate::cdc::decode::statement::{Alter, Effect, TableName};
use crate::cdc::dump::ended_early;
use crate::cdc::groups::{GroupReader, Step};
use crate::cdc::layout::{self, DeclaredColumn};
use crate::cdc::names::FollowedNames;
use crate::cdc::position::FilePosition;
use crate::cdc::{Binlog, server};
use crate::table::Table;

/// What the rest of the binlog holds. Each position in it is the start of a statement.
pub(super) struct Lookahead {
    /// An entry for each followed table.
    pub(super) tables: Vec<TableLookahead>,
    pub(super) last_dropped_trigger: Option<FilePosition>,
}

#[derive(Clone, Default)]
pub(super) struct TableLookahead {
    /// Whether applying the statements fails to produce the catalog's layout, as when one was not logged.
    pub(super) is_contradicted: bool,
    /// The last statement that replaced the table.
    last_replaced: Option<FilePosition>,
    /// The last statement that may have changed the table's default character set.
    pub(super) last_new_charset: Option<FilePosition>,
    /// Whether the table has changes past the run's end.
    pub(super) is_written_later: bool,
    alters: Vec<(FilePosition, Alter)>,
}

/// Whether a statement lies at or after a position.
pub(super) fn is_ahead(statement: Option<&FilePosition>, position: &FilePosition) -> bool {
    statement.is_some_and(|statement| statement.order(position).is_ge())
}

impl Lookahead {
    /// `layouts` are the layouts at `from`.
    pub(super) async fn read(
        binlog: &Binlog,
        names: &FollowedNames,
        tables: &[&FollowedTable<Table>],
        from: &FilePosition,
        mut layouts: Layouts,
    ) -> Result<Self, LogError> {
        let database = &binlog.source.database;
        let end = &binlog.status.end;
        let current_end = server::current_end(database).await?;
        let mut lookahead = Self {
            tables: vec![TableLookahead::default(); tables.len()],
            last_dropped_trigger: None,
        };
        // The catalog was read some time after the run's end was fixed, so it may match any layout from there
        // on.
        let mut is_confirmed = vec![false; tables.len()];
        let mut confirm = |layouts: &Layouts, index: usize| {
            let catalog = &tables[index].native.declared;
            is_confirmed[index] |= layouts
                .get(names.of(index))
                .is_none_or(|known| layout::is_prefix_of(known, catalog));
        };
        let mut groups = GroupReader::open_at(from, database, names).await?;
        while groups.dump.position.order(&current_end).is_lt() {
            let group = match groups.step().await? {
                Step::Group(group) => group,
                Step::Rows(rows) => {
                    lookahead.tables[rows.table].is_written_later |= groups.dump.position.order(end).is_gt();
                    continue;
                }
                Step::Between => continue,
                Step::End if groups.dump.position.order(end).is_lt() => return Err(ended_early().into()),
                Step::End => break,
            };
            if group.drops_trigger {
                lookahead.last_dropped_trigger = Some(group.start.clone());
            }
            for (name, effect) in &group.effects {
                let followed = names.find(name);
                if let Some(index) = followed
                    && group.start.order(end).is_ge()
                {
                    confirm(&layouts, index);
                }
                lookahead.follow(&mut layouts, name, followed, effect, &group.start);
            }
        }
        for index in 0..tables.len() {
            confirm(&layouts, index);
        }
        for (table, is_confirmed) in lookahead.tables.iter_mut().zip(is_confirmed) {
            table.is_contradicted |= !is_confirmed;
        }
        Ok(lookahead)
    }

    fn follow(
        &mut self,
        layouts: &mut Layouts,
        name: &TableName,
        followed: Option<usize>,
        effect: &Effect,
        position: &FilePosition,
    ) {
        let outcome = layouts.follow(name, effect);
        let Some(table) = followed.map(|index| &mut self.tables[index]) else {
            return;
        };
        table.is_contradicted |= outcome.is_err();
        match effect {
            Effect::Emptied | Effect::Refilled => {}
            Effect::Altered(alter) => {
                table.alters.push((position.clone(), alter.clone()));
                if alter.charset.is_some() {
                    table.last_new_charset = Some(position.clone());
                }
            }
            Effect::Dropped | Effect::Created(_) | Effect::CopyOf(_) => {
                table.last_replaced = Some(position.clone());
                table.last_new_charset = Some(position.clone());
            }
        }
    }
}

impl TableLookahead {
    /// The layout at a position, worked back from the catalog's.
    pub(super) fn layout_at(
        &self,
        position: &FilePosition,
        catalog: Vec<DeclaredColumn>,
    ) -> Option<Vec<DeclaredColumn>> {
        if is_ahead(self.last_replaced.as_ref(), position) {
            return None;
        }
        self.alters_after(position)
            .rev()
            .try_fold(catalog, |after, alter| layouts::before(&after, alter))
    }

    /// Whether the table is neither altered nor replaced after a position.
    pub(super) fn is_settled_at(&self, position: &FilePosition) -> bool {
        !is_ahead(self.last_replaced.as_ref(), position) && self.alters_after(position).next().is_none()
    }

    fn alters_after(&self, position: &FilePosition) -> impl DoubleEndedIterator<Item = &Alter> {
        self.alters
            .iter()
            .filter(move |(at, _)| at.order(position).is_ge())
            .map(|(_, alter)| alter)
    }
}
