//! Cuts a table into ranges of its key.
//!
//! Each range starts where the one before ended, the bounds are real key values, and only the server
//! compares them. So the ranges cover every row that keeps its key, whatever is written, moved or
//! rewritten between them.

use serde::{Deserialize, Serialize};
use tidemark_protocol::Result;

use super::{Relation, Selection};
use crate::backend::{Backend, TextRow};
use crate::{Column, Table};

/// The keys that are left to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct KeySpan {
    /// Each column's name and ordering.
    columns: Vec<(String, String)>,
    after: Option<Vec<String>>,
    /// The highest key when the read began. It makes the read end.
    last: Vec<String>,
}

fn key(table: &Table) -> impl Iterator<Item = &Column> {
    table.paging_key.iter().map(|place| &table.columns[*place])
}

/// A query for the key of the first row after `skipped`, in rising or falling order.
fn key_query<B: Backend>(relation: &Relation<B>, condition: &str, direction: &str, skipped: u64) -> String {
    let list =
        |spell: &dyn Fn(&Column) -> String| key(&relation.table).map(spell).collect::<Vec<_>>().join(", ");
    let (texts, order) =
        (list(&B::key_text), list(&|column| format!("{} {direction}", B::name(&column.name))));
    format!(
        "SELECT {texts} FROM {} WHERE {condition} ORDER BY {order} LIMIT 1 OFFSET {skipped}",
        relation.name
    )
}

fn texts(row: TextRow) -> Vec<String> {
    row.into_iter().map(Option::unwrap_or_default).collect()
}

impl KeySpan {
    /// The whole table, unless it has no key or no rows.
    pub(super) async fn start<B: Backend>(relation: &Relation<B>) -> Result<Option<Self>> {
        if relation.table.paging_key.is_empty() {
            return Ok(None);
        }
        let columns =
            key(&relation.table).map(|column| (column.name.clone(), column.ordering.clone())).collect();
        let last = relation
            .probe(&Selection::of("true".to_owned()), &key_query(relation, "true", "DESC", 0))
            .await?;
        Ok(last.map(|last| Self { columns, after: None, last: texts(last) }))
    }

    /// Whether the table still has the key that this span was cut by.
    pub(super) fn fits(&self, table: &Table) -> bool {
        let saved = self.columns.iter().map(|(name, ordering)| (name, ordering));
        !self.columns.is_empty()
            && key(table).map(|column| (&column.name, &column.ordering)).eq(saved)
            && self.after.iter().chain([&self.last]).all(|key| key.len() == self.columns.len())
    }

    /// A query for the key that ends a range of `rows` rows that meet `condition`, if that many are left.
    pub(super) fn probe<B: Backend>(&self, relation: &Relation<B>, condition: &str, rows: u64) -> String {
        key_query(relation, &format!("{condition} AND {}", self.up_to(relation, &self.last)), "ASC", rows - 1)
    }

    /// The condition for the next range, given what the probe found, and what is left after it.
    pub(super) fn cut<B: Backend>(
        self,
        relation: &Relation<B>,
        end: Option<TextRow>,
    ) -> (String, Option<Self>) {
        match end.map(texts) {
            Some(end) if end != self.last => {
                (self.up_to(relation, &end), Some(Self { after: Some(end), ..self }))
            }
            _ => (self.up_to(relation, &self.last), None),
        }
    }

    fn up_to<B: Backend>(&self, relation: &Relation<B>, end: &[String]) -> String {
        let pairs = |values: &[String]| -> Vec<_> {
            key(&relation.table)
                .zip(values)
                .map(|(column, value)| (B::name(&column.name), B::key_value(column, value)))
                .collect()
        };
        let end = pairs(end);
        let Some(after) = self.after.as_deref().map(pairs) else { return compare::<B>(&end, "<=") };
        // An index scan stops early, and a planner estimates well, only by a comparison's first column.
        // So columns that the bounds share are fixed, and the next is bounded by itself too.
        let shared = after.iter().zip(&end).take(end.len() - 1).take_while(|(low, high)| low == high).count();
        let mut terms: Vec<_> = end[..shared].chunks(1).map(|column| compare::<B>(column, "=")).collect();
        terms.extend([compare::<B>(&after[shared..], ">"), compare::<B>(&end[shared..], "<=")]);
        if shared + 1 < end.len() {
            terms.extend([
                compare::<B>(&after[shared..=shared], ">="),
                compare::<B>(&end[shared..=shared], "<="),
            ]);
        }
        terms.join(" AND ")
    }
}

/// Compares columns with values as a whole, the first one first.
fn compare<B: Backend>(pairs: &[(String, String)], operator: &str) -> String {
    match pairs {
        [(name, value)] => format!("{name} {operator} {value}"),
        [(name, value), rest @ ..] if !B::COMPARES_ROWS => {
            format!(
                "({name} {} {value} OR {name} = {value} AND {})",
                &operator[..1],
                compare::<B>(rest, operator)
            )
        }
        _ => {
            let (names, values): (Vec<_>, Vec<_>) = pairs.iter().cloned().unzip();
            format!("({}) {operator} ({})", names.join(", "), values.join(", "))
        }
    }
}
