//! Ties a stream's columns to the layout that its table had when a change was made.

use tidemark_protocol::{Malformed, Record, Result};
use tidemark_sql::cdc::FollowedTable;
use tidemark_table::RowEncoder;

use super::pgoutput::{Cell, Relation};
use super::published::Published;
use crate::database::Database;
use crate::encode::Codec;
use crate::types::Types;

pub(super) struct Binding {
    /// Which of the followed tables it is for.
    pub(super) table: usize,
    pub(super) columns: Vec<Bound>,
    /// The places of the key's columns in a logged row, if it has them all.
    pub(super) key: Option<Vec<usize>>,
    /// Whether a key from the log can be looked up in the table as it is now.
    pub(super) can_look_up: bool,
    /// Whether the replica identity lacked part of the key, so that an update may not show a change of key.
    pub(super) hides_old_key: bool,
    encoder: RowEncoder<Codec>,
}

/// A selected column.
pub(super) struct Bound {
    pub(super) name: String,
    /// Its place in a logged row.
    pub(super) place: Option<usize>,
    /// Whether the table's value may stand in for one that the log lacks.
    pub(super) may_look_up: bool,
    is_in_primary_key: bool,
    /// Whether it was logged with a type that spells values otherwise than its present one.
    is_respelled: bool,
    /// The labels that an enum has now.
    labels: Option<Vec<String>>,
}

impl Bound {
    /// Whether the table has since changed this logged value with no write.
    #[inline]
    pub(super) fn is_outdated(&self, logged: &[u8]) -> bool {
        self.is_respelled
            || self
                .labels
                .as_ref()
                .is_some_and(|labels| labels.iter().all(|label| label.as_bytes() != logged))
    }
}

/// A value for a selected column.
#[derive(Clone, Copy)]
pub(super) enum Value<T> {
    Known(Option<T>),
    Lacking,
}

impl Binding {
    pub(super) async fn new(
        database: &Database,
        money_decimals: u8,
        (table, followed): (usize, &FollowedTable<Published>),
        relation: &Relation<'_>,
    ) -> Result<Self> {
        let present = &followed.native.table.columns;
        let find = |place: usize| {
            relation
                .columns
                .iter()
                .position(|logged| logged.name == present[place].name)
        };
        let retyped = |place: usize| {
            find(place)
                .map(|index| &relation.columns[index])
                .filter(|logged| logged.type_oid != present[place].type_oid)
        };
        let former: Vec<_> = followed
            .selected
            .iter()
            .filter_map(|place| Some(retyped(*place)?.type_oid))
            .collect();
        let types = Types::load(database, former.into_iter()).await?;
        let codec = |place: usize| {
            let former = retyped(place).map(|logged| types.resolve(logged.type_oid, logged.modifier));
            former
                .as_ref()
                .unwrap_or(&present[place].kind)
                .text_codec(money_decimals)
        };
        let bound = |place: &usize| {
            let name = present[*place].name.clone();
            let may_look_up =
                retyped(*place).is_none() && (find(*place).is_some() || followed.native.is_generated(&name));
            let (column, former) = (
                &present[*place],
                retyped(*place).map(|logged| types.resolve(logged.type_oid, logged.modifier)),
            );
            let is_respelled = former.is_some_and(|former| former.family != column.kind.family);
            let labels =
                (column.kind.family == "enum").then(|| followed.native.definition.labels(column.number));
            let is_in_primary_key = followed.common.primary_key.contains(place);
            Bound {
                name,
                place: find(*place),
                may_look_up,
                is_in_primary_key,
                is_respelled,
                labels,
            }
        };
        let key: Option<Vec<_>> = followed.key.iter().map(|place| find(*place)).collect();
        Ok(Self {
            table,
            columns: followed.selected.iter().map(bound).collect(),
            can_look_up: key.as_ref().is_some_and(|key| !key.is_empty())
                && followed.key.iter().all(|place| retyped(*place).is_none()),
            hides_old_key: !followed.native.is_partitioned(relation.oid)
                && key
                    .iter()
                    .flatten()
                    .any(|place| !relation.columns[*place].is_identity),
            key,
            encoder: RowEncoder::new(&followed.common, &followed.selected, &followed.key, codec),
        })
    }

    /// The selected columns of a logged row.
    #[inline]
    pub(super) fn values<'a>(&'a self, row: &'a [Cell<'a>]) -> impl Iterator<Item = Value<&'a [u8]>> + Clone {
        self.columns
            .iter()
            .map(|column| match column.place.and_then(|place| row.get(place)) {
                Some(Cell::Text(text)) => Value::Known(Some(*text)),
                Some(Cell::Null) => Value::Known(None),
                Some(Cell::Unchanged | Cell::Unreadable) | None => Value::Lacking,
            })
    }

    /// The same with only the key and the primary key known, which a record's schema requires. It gives `None` if a
    /// column of the key is missing, or was of another kind then.
    pub(super) fn key_values<'a>(
        &'a self,
        row: &'a [Cell<'a>],
    ) -> Option<impl Iterator<Item = Value<&'a [u8]>> + Clone> {
        let key = self.key.as_ref()?;
        let is_key = move |column: &Bound| column.place.is_some_and(|place| key.contains(&place));
        let columns = self.columns.iter().zip(self.values(row));
        let is_unusable = |(column, value): (&Bound, Value<&[u8]>)| {
            let is_outside_identity = self.hides_old_key && matches!(value, Value::Known(None));
            is_key(column) && (column.is_respelled || is_outside_identity || matches!(value, Value::Lacking))
        };
        if columns.clone().any(is_unusable) {
            return None;
        }
        let is_sent =
            move |column: &Bound| is_key(column) || (column.is_in_primary_key && !column.is_respelled);
        Some(columns.map(move |(column, value)| if is_sent(column) { value } else { Value::Lacking }))
    }

    /// The key's values in a logged row, unless one is missing.
    pub(super) fn key_of<'a>(&self, row: &[Cell<'a>]) -> Option<Vec<&'a [u8]>> {
        let text = |place: &usize| {
            if let Some(Cell::Text(text)) = row.get(*place) {
                Some(*text)
            } else {
                None
            }
        };
        self.key.as_ref()?.iter().map(text).collect()
    }

    /// What is lacking becomes null, and is noted unless the row is gone.
    #[inline]
    pub(super) fn encode<'a>(
        &self,
        values: impl Iterator<Item = Value<&'a [u8]>> + Clone,
        is_deleted: bool,
        record: &mut Record<'_>,
    ) -> Result<()> {
        let (mut next, mut lacks_any) = (values.clone(), false);
        let next = || match next.next().ok_or(Malformed)? {
            Value::Known(text) => Ok(text),
            Value::Lacking => {
                lacks_any = true;
                Ok(None)
            }
        };
        self.encoder.encode(next, record)?;
        if lacks_any && !is_deleted {
            let lacking = self
                .columns
                .iter()
                .zip(values)
                .filter(|(_, value)| matches!(value, Value::Lacking));
            lacking.for_each(|(column, _)| record.note_unavailable(&column.name));
        }
        Ok(())
    }
}
