//! Cuts a table into ranges of its key.
//!
//! Each range starts where the one before ended, its bounds are real key values or integers between them, and
//! only the server compares text. So the ranges cover every row that keeps its key, whatever is written,
//! moved or rewritten during the read.

use serde::{Deserialize, Serialize};
use tidemark_protocol::Result;
use tidemark_table::{Column, CursorKind, Table};

use super::probes::ProbeSchedule;
use super::{Relation, Selection};
use crate::backend::{Backend, Chunk, TextRow};

/// The keys that are left to read.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeySpan {
    /// Each column's name and ordering.
    columns: Vec<(String, String)>,
    /// The last key that was read. `None` at the start.
    after: Option<Vec<String>>,
    /// The highest key when the read began. The read stops there, so that it ends however fast rows are
    /// added.
    last: Vec<String>,
    #[serde(skip)]
    probes: ProbeSchedule,
}

fn key(table: &Table) -> impl Iterator<Item = &Column> {
    table.columns_at(&table.paging_key)
}

fn key_columns(table: &Table) -> Vec<(String, String)> {
    key(table)
        .map(|column| (column.name.clone(), column.saved_ordering()))
        .collect()
}

/// A query for the key of the first row after `skipped`, in rising or falling order.
pub(super) fn key_query<B: Backend>(
    relation: &Relation<B>,
    condition: &str,
    direction: &str,
    skipped: u64,
) -> String {
    let mut texts = Vec::new();
    let mut order = Vec::new();
    for column in key(&relation.table) {
        texts.push(B::key_text(column));
        order.push(sort_term::<B>(column, direction));
    }
    let texts = texts.join(", ");
    let order = order.join(", ");
    let from = &relation.from.expression;
    B::limit(
        &format!("SELECT {texts} FROM {from} WHERE {condition} ORDER BY {order}"),
        1,
        skipped,
    )
}

/// A key column in an `ORDER BY` that reads the key's index forwards with `ASC`, or backwards with `DESC`.
pub(super) fn sort_term<B: Backend>(column: &Column, direction: &str) -> String {
    let direction = match (B::is_reversed(column), direction) {
        (false, _) => direction,
        (true, "ASC") => "DESC",
        (true, _) => "ASC",
    };
    format!("{} {direction}", B::name(&column.name))
}

/// The value of a key that is one integer.
fn integer(table: &Table, values: &[String]) -> Option<i128> {
    match values {
        [value] if key(table).next()?.plain_cursor() == Some(CursorKind::Integer) => value.parse().ok(),
        _ => None,
    }
}

/// A key that the server printed, in the form that a state may hold. Only `pairs` takes it out of that form.
pub(super) fn saved_key(table: &Table, row: TextRow) -> Vec<String> {
    let conceal = |(column, text): (&Column, Option<String>)| column.conceal(text.unwrap_or_default());
    key(table).zip(row).map(conceal).collect()
}

/// Whether a saved key has a value for each column. Only that of an edited state does not.
pub(super) fn is_well_formed(table: &Table, values: &[String]) -> bool {
    values.len() == table.paging_key.len()
        && key(table)
            .zip(values)
            .all(|(column, value)| column.reveal(value).is_some())
}

impl KeySpan {
    /// The whole table, unless it has no key or no rows.
    pub(super) async fn start<B: Backend>(relation: &Relation<B>) -> Result<Option<Self>> {
        if relation.table.paging_key.is_empty() {
            return Ok(None);
        }
        let columns = key_columns(&relation.table);
        let last = relation
            .probe(
                &Selection::of("true".to_owned()),
                &key_query(relation, "true", "DESC", 0),
            )
            .await?;
        Ok(last.map(|last| Self {
            columns,
            after: None,
            last: saved_key(&relation.table, last),
            probes: ProbeSchedule::default(),
        }))
    }

    /// Whether the table still has the key that this span was cut by.
    pub(super) fn fits(&self, table: &Table) -> bool {
        !self.columns.is_empty()
            && self.columns == key_columns(table)
            && self
                .after
                .iter()
                .chain([&self.last])
                .all(|key| is_well_formed(table, key))
    }

    /// The keys that were read before this span, if any were.
    pub(super) fn before(&self) -> Option<Self> {
        Some(Self {
            columns: self.columns.clone(),
            after: None,
            last: self.after.clone()?,
            probes: ProbeSchedule::default(),
        })
    }

    /// Extends the span to the highest key that the table has now.
    pub(super) async fn extend_to_highest_key<B: Backend>(&mut self, relation: &Relation<B>) -> Result<()> {
        if let Some(present) = Self::start(relation).await? {
            self.last = present.last;
        }
        Ok(())
    }

    /// Plans the next chunk: a range of keys with up to `rows` rows that meet the condition `among`.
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
        // `end` is the chunk's last key, or `None` if the chunk takes all that is left.
        let (transaction, end) = if let Some(after) = after
            && self.probes.skip_probe()
        {
            let (transaction, _) = relation.backend.begin(selection, "").await?;
            let end = after + i128::from(rows);
            match number(&self.last) {
                Some(last) if end < last => (transaction, Some(vec![end.to_string()])),
                _ => (transaction, None),
            }
        } else {
            let probe = key_query(relation, &all_that_is_left, "ASC", rows - 1);
            let (transaction, last_row) = relation.backend.begin(selection, &probe).await?;
            let end = last_row
                .map(|row| saved_key(&relation.table, row))
                .filter(|end| *end != self.last);
            // Most keys begin near zero. If these do not, the next probe finds out how dense they are.
            let width = end
                .as_deref()
                .and_then(number)
                .map(|end| end - after.unwrap_or(0));
            self.probes.note_probe(width, rows);
            (transaction, end)
        };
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
        between::<B>(&relation.table, self.after.as_deref(), end)
    }
}

/// The condition for the keys above `after`, up to and including `end`.
pub(super) fn between<B: Backend>(table: &Table, after: Option<&[String]>, end: &[String]) -> String {
    let pairs = |values: &[String]| pairs::<B>(table, values);
    let end = pairs(end);
    let Some(after) = after.map(pairs) else {
        return compare::<B>(&end, "<=");
    };
    // Servers use only the first column of a row comparison to end an index scan and to estimate rows. So
    // leading columns in which both bounds agree are compared with `=`, and the next column also gets
    // bounds of its own.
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

/// A column of the key, and a literal for its value.
#[derive(PartialEq)]
struct Pair {
    name: String,
    value: String,
    is_reversed: bool,
}

impl Pair {
    /// `operator` compares places in the key's order.
    fn compare(&self, operator: &str) -> String {
        let operator = match (self.is_reversed, operator) {
            (true, "<" | "<=") => operator.replace('<', ">"),
            (true, _) => operator.replace('>', "<"),
            (false, _) => operator.to_owned(),
        };
        format!("{} {operator} {}", self.name, self.value)
    }
}

fn pairs<B: Backend>(table: &Table, values: &[String]) -> Vec<Pair> {
    key(table)
        .zip(values)
        .map(|(column, value)| {
            let printed = column.reveal(value).unwrap_or_default();
            Pair {
                name: B::name(&column.name),
                value: B::key_value(column, &printed),
                is_reversed: B::is_reversed(column),
            }
        })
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
            .map(|pair| pair.compare("="))
            .collect();
        alternatives.push(equalities.join(" AND "));
    }
    format!("({})", alternatives.join(" OR "))
}

/// Compares several columns with as many values, as `(a, b) > (1, 2)` does.
fn compare<B: Backend>(pairs: &[Pair], operator: &str) -> String {
    match pairs {
        [only] => only.compare(operator),
        [first, rest @ ..] if !B::COMPARES_ROWS => {
            let (is_beyond, is_equal) = (first.compare(&operator[..1]), first.compare("="));
            format!("({is_beyond} OR {is_equal} AND {})", compare::<B>(rest, operator))
        }
        _ => {
            let names: Vec<_> = pairs.iter().map(|pair| pair.name.as_str()).collect();
            let values: Vec<_> = pairs.iter().map(|pair| pair.value.as_str()).collect();
            format!("({}) {operator} ({})", names.join(", "), values.join(", "))
        }
    }
}
