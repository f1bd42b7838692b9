//! Cuts a table into ranges of its key.
//!
//! Each range starts where the one before ended, the bounds are real key values or integers between them,
//! and only the server compares text. So the ranges cover every row that keeps its key, whatever is written, moved or
//! rewritten between them.

use serde::{Deserialize, Serialize};
use tidemark_protocol::Result;
use tidemark_table::{Column, CursorKind, Table};

use super::{Relation, Selection};
use crate::backend::{Backend, Chunk, TextRow};

/// How many ranges of a dense integer key are cut by counting before the next is probed. A probe costs
/// the server about a tenth of what the range does, and a gap in the keys only some empty queries.
const COUNTED_RANGES: u8 = 7;

/// The keys that are left to read.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeySpan {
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
    table.columns_at(&table.paging_key)
}

/// A query for the key of the first row after `skipped`, in rising or falling order.
fn key_query<B: Backend>(relation: &Relation<B>, condition: &str, direction: &str, skipped: u64) -> String {
    let (mut texts, mut order) = (Vec::new(), Vec::new());
    for column in key(&relation.table) {
        texts.push(B::key_text(column));
        order.push(format!("{} {direction}", B::name(&column.name)));
    }
    let (texts, order) = (texts.join(", "), order.join(", "));
    let from = &relation.from.expression;
    B::limit(
        &format!("SELECT {texts} FROM {from} WHERE {condition} ORDER BY {order}"),
        1,
        skipped,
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

    /// Takes a range off the front that has up to `rows` rows which meet `among`.
    pub(super) async fn cut<B: Backend>(
        mut self,
        relation: &Relation<B>,
        selection: &Selection,
        among: &str,
        rows: u64,
    ) -> Result<Chunk<B::Transaction, Self>> {
        let number = |values: &[String]| integer(&relation.table, values);
        let after = self.after.as_deref().and_then(number);
        let all_that_is_left = format!("{among} AND {}", self.up_to(relation, &self.last));
        let (transaction, end);
        if let Some(after) = after
            && self.counted > 0
        {
            self.counted -= 1;
            (transaction, _) = relation.backend.begin(selection, "").await?;
            let counted_end = after + i128::from(rows);
            end = (Some(counted_end) < number(&self.last)).then(|| vec![counted_end.to_string()]);
        } else {
            let probe = key_query(relation, &all_that_is_left, "ASC", rows - 1);
            let last_row;
            (transaction, last_row) = relation.backend.begin(selection, &probe).await?;
            end = last_row.map(texts).filter(|end| *end != self.last);
            if let (Some(after), Some(end)) = (after, end.as_deref().and_then(number))
                && end - after <= i128::from(rows + rows / 4)
            {
                self.counted = COUNTED_RANGES;
            }
        }
        let Some(end) = end else {
            return Ok(Chunk {
                transaction,
                condition: all_that_is_left,
                rest: None,
            });
        };
        let condition = format!("{among} AND {}", self.up_to(relation, &end));
        self.after = Some(end);
        Ok(Chunk {
            transaction,
            condition,
            rest: Some(self),
        })
    }

    /// The condition for the span's keys up to and including `end`.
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

/// Compares several columns with as many values, as `(a, b) > (1, 2)` does.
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
