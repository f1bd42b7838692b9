//! Reads ahead to the binlog's present end, to learn how a place in it relates to the catalog.

use tidemark_sql::cdc::{FollowedTable, LogError};

use super::layouts::{self, Layouts};
use crate::cdc::decode::statement::{Alter, Effect, Name};
use crate::cdc::dump::{Dump, Start, ended_early};
use crate::cdc::groups::{Groups, Step};
use crate::cdc::layout::{self, Declared};
use crate::cdc::names::Names;
use crate::cdc::position::Place;
use crate::cdc::{Binlog, server};
use crate::table::Table;

/// What lies ahead. Each place is the start of a statement.
pub(super) struct Outlook {
    /// One for each followed table.
    pub(super) tables: Vec<TableOutlook>,
    pub(super) last_dropped_trigger: Option<Place>,
}

#[derive(Clone, Default)]
pub(super) struct TableOutlook {
    /// Whether following the statements does not lead to the catalog's layout, as when one of them was not logged.
    pub(super) is_contradicted: bool,
    /// The last statement that put another table in its place.
    last_replaced: Option<Place>,
    /// The last one that may have changed its default character set.
    pub(super) last_new_charset: Option<Place>,
    /// Whether it has changes past the run's end.
    pub(super) is_written_later: bool,
    alters: Vec<(Place, Alter)>,
}

/// Whether a statement lies at or after a place.
pub(super) fn is_ahead(statement: Option<&Place>, place: &Place) -> bool {
    statement.is_some_and(|statement| statement.order(place).is_ge())
}

impl Outlook {
    /// `layouts` are those at `from`.
    pub(super) async fn read(
        binlog: &Binlog,
        (names, tables): (&Names, &[&FollowedTable<Table>]),
        from: &Place,
        mut layouts: Layouts,
    ) -> Result<Self, LogError> {
        let (database, end) = (&binlog.source.database, &binlog.status.end);
        let present = server::present(database).await?;
        let mut outlook = Self {
            tables: vec![TableOutlook::default(); tables.len()],
            last_dropped_trigger: None,
        };
        // The catalog was read at some time after the run's end was fixed, so any layout from there on may be its own.
        let mut is_confirmed = vec![false; tables.len()];
        let mut confirm = |layouts: &Layouts, index: usize| {
            let catalog = &tables[index].native.declared;
            is_confirmed[index] |= layouts
                .get(names.of(index))
                .is_none_or(|known| layout::starts(known, catalog));
        };
        let mut groups = Groups::new(Dump::open(database, Start::At(from)).await?, database, names);
        while groups.dump.place.order(&present).is_lt() {
            let group = match groups.step().await? {
                Step::Group(group) => group,
                Step::Rows(rows) => {
                    outlook.tables[rows.table].is_written_later |= groups.dump.place.order(end).is_gt();
                    continue;
                }
                Step::Between => continue,
                Step::End if groups.dump.place.order(end).is_lt() => return Err(ended_early().into()),
                Step::End => break,
            };
            if group.drops_trigger {
                outlook.last_dropped_trigger = Some(group.start.clone());
            }
            for (name, effect) in &group.effects {
                let followed = names.find(name);
                if let Some(index) = followed.filter(|_| group.start.order(end).is_ge()) {
                    confirm(&layouts, index);
                }
                outlook.follow(&mut layouts, (name, followed), effect, &group.start);
            }
        }
        (0..tables.len()).for_each(|index| confirm(&layouts, index));
        for (table, is_confirmed) in outlook.tables.iter_mut().zip(is_confirmed) {
            table.is_contradicted |= !is_confirmed;
        }
        Ok(outlook)
    }

    fn follow(
        &mut self,
        layouts: &mut Layouts,
        (name, followed): (&Name, Option<usize>),
        effect: &Effect,
        place: &Place,
    ) {
        let outcome = layouts.follow(name, effect);
        let Some(table) = followed.map(|index| &mut self.tables[index]) else {
            return;
        };
        table.is_contradicted |= outcome.is_err();
        match effect {
            Effect::Emptied | Effect::Refilled => {}
            Effect::Altered(alter) => {
                table.alters.push((place.clone(), alter.clone()));
                if alter.charset.is_some() {
                    table.last_new_charset = Some(place.clone());
                }
            }
            Effect::Dropped | Effect::Created(_) | Effect::CopyOf(_) => {
                (table.last_replaced, table.last_new_charset) = (Some(place.clone()), Some(place.clone()));
            }
        }
    }
}

impl TableOutlook {
    /// The layout at a place, worked back from the catalog's.
    pub(super) fn layout_at(&self, place: &Place, catalog: Vec<Declared>) -> Option<Vec<Declared>> {
        if is_ahead(self.last_replaced.as_ref(), place) {
            return None;
        }
        self.alters_after(place)
            .rev()
            .try_fold(catalog, |after, alter| layouts::before(&after, alter))
    }

    /// Whether the binlog has no statement on its columns after a place.
    pub(super) fn is_settled_at(&self, place: &Place) -> bool {
        !is_ahead(self.last_replaced.as_ref(), place) && self.alters_after(place).next().is_none()
    }

    fn alters_after(&self, place: &Place) -> impl DoubleEndedIterator<Item = &Alter> {
        self.alters
            .iter()
            .filter(move |(at, _)| at.order(place).is_ge())
            .map(|(_, alter)| alter)
    }
}
