//! Cuts a table into ranges of its key.
//!
//! Each range starts where the one before ended, the bounds are real key values or integers between them,
//! and only the server compares text. So the ranges cover every row that keeps its key, whatever is written, moved or
//! rewritten between them.

use serde::{Deserialize, Serialize};
use tidemark_protocol::Result;

use super::{Relation, Selection};
use crate::backend::{Backend, TextRow};
use crate::{Column, CursorKind, Table};

/// How many ranges of a dense integer key are cut by counting before the next is probed. A probe costs
/// the server about a tenth of what the range does, and a gap in the keys only some empty queries.
const COUNTED_RANGES: u8 = 7;

/// The keys that are left to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct KeySpan {
    /// Each column's name and ordering.
    columns: Vec<(String, String)>,
    after: Option<Vec<String>>,
    /// The highest key when the read began. It makes the read end.
    last: Vec<String>,
    /// How many more ranges need no probe.
    #[serde(skip)]
    counted: u8,
}

fn key(table: &Table) -> impl Iterator<Item = &Column> {
    table.paging_key.iter().map(|place| &table.columns[*place])
}

/// A query for the key of the first row after `skipped`, in rising or falling order.
fn key_query<B: Backend>(relation: &Relation<B>, condition: &str, direction: &str, skipped: u64) -> String {
    let list =
        |spell: &dyn Fn(&Column) -> String| key(&relation.table).map(spell).collect::<Vec<_>>().join(", ");
    let (texts, order) = (
        list(&B::key_text),
        list(&|column| format!("{} {direction}", B::name(&column.name))),
    );
    format!(
        "SELECT {texts} FROM {} WHERE {condition} ORDER BY {order} LIMIT 1 OFFSET {skipped}",
        relation.name
    )
}

/// The value of a key that is one integer.
fn integer(table: &Table, values: &[String]) -> Option<i128> {
    let (column, [value]) = (key(table).next()?, values) else {
        return None;
    };
    value
        .parse()
        .ok()
        .filter(|_| column.cursor == Some(CursorKind::Integer))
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
        let columns = key(&relation.table)
            .map(|column| (column.name.clone(), column.ordering.clone()))
            .collect();
        let last = relation
            .probe(
                &Selection::of("true".to_owned()),
                &key_query(relation, "true", "DESC", 0),
            )
            .await?;
        Ok(last.map(|last| Self {
            columns,
            after: None,
            last: texts(last),
            counted: 0,
        }))
    }

    /// Whether the table still has the key that this span was cut by.
    pub(super) fn fits(&self, table: &Table) -> bool {
        let saved = self.columns.iter().map(|(name, ordering)| (name, ordering));
        !self.columns.is_empty()
            && key(table)
                .map(|column| (&column.name, &column.ordering))
                .eq(saved)
            && self
                .after
                .iter()
                .chain([&self.last])
                .all(|key| key.len() == self.columns.len())
    }

    /// The keys that were read before this span, if any were.
    pub(super) fn before(&self) -> Option<Self> {
        Some(Self {
            columns: self.columns.clone(),
            after: None,
            last: self.after.clone()?,
            counted: 0,
        })
    }

    /// Extends the span to the highest key that the table has now.
    pub(super) async fn reach_present_end<B: Backend>(&mut self, relation: &Relation<B>) -> Result<()> {
        if let Some(present) = Self::start(relation).await? {
            self.last = present.last;
        }
        Ok(())
    }

    /// Begins the transaction of the next range, which has up to `rows` rows that meet `among`. Gives its
    /// condition too, and what is left after it.
    pub(super) async fn cut<B: Backend>(
        mut self,
        relation: &Relation<B>,
        selection: &Selection,
        among: &str,
        rows: u64,
    ) -> Result<(B::Transaction, String, Option<Self>)> {
        let number = |values: &[String]| integer(&relation.table, values);
        let (after, rest) = (
            self.after.as_deref().and_then(number),
            self.up_to(relation, &self.last),
        );
        let (transaction, end) = if let (1.., Some(after)) = (self.counted, after) {
            self.counted -= 1;
            let end = Some(after + i128::from(rows)).filter(|end| Some(*end) < number(&self.last));
            (
                relation.backend.begin(selection, "").await?.0,
                end.map(|end| vec![end.to_string()]),
            )
        } else {
            let probe = key_query(relation, &format!("{among} AND {rest}"), "ASC", rows - 1);
            let (transaction, end) = relation.backend.begin(selection, &probe).await?;
            let end = end.map(texts).filter(|end| *end != self.last);
            let width = end
                .as_deref()
                .and_then(number)
                .zip(after)
                .map(|(end, after)| end - after);
            if width.is_some_and(|width| width <= i128::from(rows + rows / 4)) {
                self.counted = COUNTED_RANGES;
            }
            (transaction, end)
        };
        Ok(match end {
            Some(end) => (
                transaction,
                self.up_to(relation, &end),
                Some(Self {
                    after: Some(end),
                    ..self
                }),
            ),
            None => (transaction, rest, None),
        })
    }

    fn up_to<B: Backend>(&self, relation: &Relation<B>, end: &[String]) -> String {
        let pairs = |values: &[String]| pairs::<B>(&relation.table, values);
        let end = pairs(end);
        let Some(after) = self.after.as_deref().map(pairs) else {
            return compare::<B>(&end, "<=");
        };
        // An index scan stops early, and a planner estimates well, only by a comparison's first column.
        // So columns that the bounds share are fixed, and the next is bounded by itself too.
        let shared = after
            .iter()
            .zip(&end)
            .take(end.len() - 1)
            .take_while(|(low, high)| low == high)
            .count();
        let mut terms: Vec<_> = end[..shared]
            .chunks(1)
            .map(|column| compare::<B>(column, "="))
            .collect();
        terms.extend([
            compare::<B>(&after[shared..], ">"),
            compare::<B>(&end[shared..], "<="),
        ]);
        if shared + 1 < end.len() {
            terms.extend([
                compare::<B>(&after[shared..=shared], ">="),
                compare::<B>(&end[shared..=shared], "<="),
            ]);
        }
        terms.join(" AND ")
    }
}

/// Each column of the key, with a literal for its value.
fn pairs<B: Backend>(table: &Table, values: &[String]) -> Vec<(String, String)> {
    key(table)
        .zip(values)
        .map(|(column, value)| (B::name(&column.name), B::key_value(column, value)))
        .collect()
}

/// Compares the whole key with the values that the server printed for one row's.
pub(super) fn compare_key<B: Backend>(table: &Table, operator: &str, values: &[String]) -> String {
    compare::<B>(&pairs::<B>(table, values), operator)
}

/// The condition for a row that has one of these keys.
pub(super) fn is_among<B: Backend>(table: &Table, keys: &[Vec<String>]) -> String {
    let mut alternatives = vec!["false".to_owned()];
    for values in keys {
        let equalities: Vec<_> = pairs::<B>(table, values)
            .iter()
            .map(|(name, value)| format!("{name} = {value}"))
            .collect();
        alternatives.push(equalities.join(" AND "));
    }
    format!("({})", alternatives.join(" OR "))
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
