//! The order in which the server sorts a table's rows into ranges.
//!
//! A row's place in the order depends on its key alone, so a row stays in its range for as long as it exists.

use tidemark_protocol::Result;
use tidemark_table::basis::{self, Basis};
use tidemark_table::row_index::KeyColumns;
use tidemark_table::{CursorKind, HashKey, Table};

use crate::backend::{Backend, TextRow};
use crate::read::probes::ProbeSchedule;
use crate::read::{Relation, Selection, keys};

/// A prime that keeps the sum of several columns' hashes within 32 bits.
const HASH_MODULUS: u32 = 10_000_019;

/// A place in the order: one value for each of its columns, as the server prints them.
pub(super) type Bound = Vec<String>;

pub(super) enum KeyOrder {
    /// The table's paging key, which is the stream's key or a part of it.
    Columns,
    /// A key that is one integer. Only the key of a view or a key that the user chose can be NULL.
    Integer {
        column: String,
        is_nullable: bool,
        is_indexed: bool,
    },
    /// A hash of a key that the server cannot read in ranges.
    Hash {
        expression: String,
        /// Set if a column of the key is private. The server's hash is easy to undo, so bounds are encrypted.
        hash_key: Option<HashKey>,
    },
}

impl KeyOrder {
    pub(super) fn of<B: Backend>(table: &Table, key: &KeyColumns) -> Self {
        let columns: Vec<_> = key.names().iter().filter_map(|name| table.column(name)).collect();
        let is_paged_by_key = !table.paging_key.is_empty()
            && table
                .columns_at(&table.paging_key)
                .all(|column| key.names().contains(&column.name));
        if let [column] = columns.as_slice()
            && column.plain_cursor() == Some(CursorKind::Integer)
        {
            return Self::Integer {
                column: B::name(&column.name),
                is_nullable: column.is_nullable,
                is_indexed: is_paged_by_key,
            };
        }
        if is_paged_by_key {
            return Self::Columns;
        }
        let hashes: Vec<_> = columns
            .iter()
            .map(|column| format!("MOD(COALESCE({}, 0), {HASH_MODULUS})", B::hash(column)))
            .collect();
        Self::Hash {
            expression: format!("({})", hashes.join(" + ")),
            hash_key: columns.iter().find_map(|column| column.hash_key()).cloned(),
        }
    }

    /// Changes whenever a row could move to another range. `collation` is the server's word on how it sorts.
    pub(super) fn signature(
        &self,
        table: &Table,
        basis: &Basis,
        key: &KeyColumns,
        collation: &str,
    ) -> String {
        let (kind, columns): (_, Vec<_>) = match self {
            Self::Integer { .. } => return "integer".to_owned(),
            Self::Columns => ("columns", table.columns_at(&table.paging_key).collect()),
            Self::Hash { .. } => (
                "hash",
                key.names().iter().filter_map(|name| table.column(name)).collect(),
            ),
        };
        let orderings: Vec<_> = columns
            .iter()
            .map(|column| (&column.name, column.saved_ordering()))
            .collect();
        let hash = basis::hash(serde_json::json!([orderings, collation]).to_string());
        let mut words = vec![kind, &hash];
        // A bound holds an enum's label, which a rename can give to another place in the order.
        for column in columns.iter().filter_map(|column| basis.column(&column.name)) {
            if !column.labels.is_empty() {
                words.push(&column.labels);
            }
        }
        words.join(" ")
    }

    /// Whether ranges that were cut under one [signature](Self::signature) still hold under another. A new label
    /// only makes its enum's word longer, and moves no row.
    pub(super) fn is_kept(saved: &str, present: &str) -> bool {
        let (saved, present) = (saved.split(' '), present.split(' '));
        saved.clone().count() == present.clone().count()
            && saved
                .zip(present)
                .all(|(saved, present)| !saved.is_empty() && present.starts_with(saved))
    }

    /// Whether a saved bound has the shape that this order gives. Only an edited state has another.
    pub(super) fn fits(&self, table: &Table, bound: &[String]) -> bool {
        match self {
            Self::Columns => keys::is_well_formed(table, bound),
            _ => self.number(bound).is_some(),
        }
    }

    /// Whether an index finds a range. Without one, each query may read the whole table.
    pub(super) fn is_indexed(&self) -> bool {
        matches!(self, Self::Columns | Self::Integer { is_indexed: true, .. })
    }

    /// The most rows that a range can have, if its bounds show that.
    pub(super) fn width(&self, after: Option<&[String]>, last: &[String]) -> Option<i128> {
        match self {
            Self::Integer { .. } => Some(number(last)? - number(after?)?),
            _ => None,
        }
    }

    /// The condition for the rows after one bound, up to and including another.
    pub(super) fn between<B: Backend>(
        &self,
        table: &Table,
        after: Option<&[String]>,
        last: &[String],
    ) -> String {
        let Some(expression) = self.expression() else {
            return keys::between::<B>(table, after, last);
        };
        let up_to = format!("{expression} <= {}", self.literal(last));
        match (after, self) {
            (Some(after), _) => format!("{expression} > {} AND {up_to}", self.literal(after)),
            (
                None,
                Self::Integer {
                    is_nullable: true, ..
                },
            ) => format!("({up_to} OR {expression} IS NULL)"),
            (None, _) => up_to,
        }
    }

    /// The highest bound of any row above `after`, whether or not that row passes the filter.
    pub(super) async fn highest<B: Backend>(
        &self,
        relation: &Relation<B>,
        after: Option<&[String]>,
    ) -> Result<Option<Bound>> {
        let condition = match (after, self.expression()) {
            (None, _) => "true".to_owned(),
            (Some(after), Some(expression)) => format!("{expression} > {}", self.literal(after)),
            (Some(after), None) => keys::compare_key::<B>(&relation.table, ">", after),
        };
        let sql = self.query(relation, &condition, "DESC", 0);
        let highest = relation.probe(&Selection::of("true".to_owned()), &sql).await?;
        if highest.is_none()
            && after.is_none()
            && matches!(
                self,
                Self::Integer {
                    is_nullable: true,
                    ..
                }
            )
        {
            // A row whose key is NULL belongs to the first range, so there must be one.
            return Ok(Some(vec!["0".to_owned()]));
        }
        Ok(highest.map(|row| self.bound(&relation.table, row)))
    }

    /// Begins a transaction, and finds the bound of the row that follows `skipped` others in a range.
    pub(super) async fn bound_after<B: Backend>(
        &self,
        relation: &Relation<B>,
        range: &str,
        skipped: u64,
    ) -> Result<(B::Transaction, Option<Bound>)> {
        let sql = self.query(
            relation,
            &format!("{} AND {range}", relation.filter),
            "ASC",
            skipped,
        );
        let selection = Selection::of(relation.filter.clone());
        let (transaction, row) = relation.backend.begin(&selection, &sql).await?;
        Ok((transaction, row.map(|row| self.bound(&relation.table, row))))
    }

    fn query<B: Backend>(
        &self,
        relation: &Relation<B>,
        condition: &str,
        direction: &str,
        skipped: u64,
    ) -> String {
        let Some(expression) = self.expression() else {
            return keys::key_query(relation, condition, direction, skipped);
        };
        let mut condition = condition.to_owned();
        if matches!(
            self,
            Self::Integer {
                is_nullable: true,
                ..
            }
        ) {
            condition += &format!(" AND {expression} IS NOT NULL");
        }
        let from = &relation.from.expression;
        let sql = format!("SELECT {expression} FROM {from} WHERE {condition} ORDER BY 1 {direction}");
        B::limit(&sql, 1, skipped)
    }

    /// The number that rows are sorted by, if they are sorted by one.
    fn expression(&self) -> Option<&str> {
        match self {
            Self::Columns => None,
            Self::Integer { column, .. } => Some(column),
            Self::Hash { expression, .. } => Some(expression),
        }
    }

    fn hash_key(&self) -> Option<&HashKey> {
        match self {
            Self::Hash { hash_key, .. } => hash_key.as_ref(),
            _ => None,
        }
    }

    /// The bound that the server printed, in the form that a state may hold.
    fn bound(&self, table: &Table, row: TextRow) -> Bound {
        if matches!(self, Self::Columns) {
            return keys::saved_key(table, row);
        }
        let printed = row.into_iter().map(Option::unwrap_or_default);
        match self.hash_key() {
            Some(key) => printed.map(|text| key.encrypt(&text)).collect(),
            None => printed.collect(),
        }
    }

    fn number(&self, bound: &[String]) -> Option<i128> {
        match self.hash_key() {
            Some(key) => number(&[key.decrypt(bound.first()?)?]),
            None => number(bound),
        }
    }

    /// A plain number compares with an integer of any width, so a bound outlasts a change of the key's type.
    fn literal(&self, bound: &[String]) -> i128 {
        self.number(bound).unwrap_or_default()
    }
}

fn number(bound: &[String]) -> Option<i128> {
    match bound {
        // No integer type is wider, and the limit keeps arithmetic on bounds from overflowing.
        [value] => value
            .parse()
            .ok()
            .filter(|number: &i128| number.unsigned_abs() <= u64::MAX.into()),
        _ => None,
    }
}

/// Cuts one range into parts, each with a transaction to read it in.
pub(super) struct Cutter {
    after: Option<Bound>,
    last: Bound,
    probes: ProbeSchedule,
    has_begun: bool,
    is_done: bool,
}

/// A part of a range.
pub(super) struct Part<T> {
    pub(super) transaction: T,
    pub(super) condition: String,
    pub(super) last: Bound,
    /// Whether this part begins the range.
    pub(super) is_first: bool,
    /// Whether this part ends the range.
    pub(super) is_last: bool,
}

impl Cutter {
    pub(super) fn new(after: Option<Bound>, last: Bound) -> Self {
        Self {
            after,
            last,
            probes: ProbeSchedule::default(),
            has_begun: false,
            is_done: false,
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_done
    }

    /// The next part, with at most `rows` rows. With no limit, it is all that is left.
    pub(super) async fn next<B: Backend>(
        &mut self,
        relation: &Relation<B>,
        order: &KeyOrder,
        rows: Option<u64>,
    ) -> Result<Part<B::Transaction>> {
        let (transaction, end) = match rows {
            Some(rows) if !self.probes.skip_probe() => self.probe(relation, order, rows).await?,
            _ => {
                let selection = Selection::of(relation.filter.clone());
                let (transaction, _) = relation.backend.begin(&selection, "").await?;
                (transaction, rows.and_then(|rows| self.step(rows)))
            }
        };
        self.is_done = end.is_none();
        let last = end.unwrap_or_else(|| self.last.clone());
        let condition = order.between::<B>(&relation.table, self.after.as_deref(), &last);
        self.after = Some(last.clone());
        Ok(Part {
            transaction,
            condition,
            last,
            is_first: !std::mem::replace(&mut self.has_begun, true),
            is_last: self.is_done,
        })
    }

    async fn probe<B: Backend>(
        &mut self,
        relation: &Relation<B>,
        order: &KeyOrder,
        rows: u64,
    ) -> Result<(B::Transaction, Option<Bound>)> {
        let after = self.after.as_deref();
        let left = order.between::<B>(&relation.table, after, &self.last);
        let (transaction, end) = order.bound_after(relation, &left, rows - 1).await?;
        let end = end.filter(|end| *end != self.last);
        let width = end.as_ref().and_then(|end| order.width(after, end));
        self.probes.note_probe(width, rows);
        Ok((transaction, end))
    }

    /// The bound that lies `rows` integers further, unless the range ends before.
    fn step(&self, rows: u64) -> Option<Bound> {
        let end = number(self.after.as_deref()?)? + i128::from(rows);
        (end < number(&self.last)?).then(|| vec![end.to_string()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_label_keeps_the_order() {
        let signature = |labels: &[&str]| format!("columns 0a1b2c3d {}", basis::labels(labels));
        let saved = signature(&["a", "b"]);
        assert!(KeyOrder::is_kept(&saved, &signature(&["a", "b", "c"])));
        assert!(!KeyOrder::is_kept(&saved, &signature(&["b", "a"])));
        assert!(!KeyOrder::is_kept(&saved, &signature(&["old", "b", "a"])));
        assert!(!KeyOrder::is_kept(&saved, "columns 0a1b2c3d"));
        assert!(!KeyOrder::is_kept("", "integer"));
    }
}
