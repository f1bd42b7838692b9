//! Cuts a table into ranges of its key.
//!
//! Each range starts where the one before ended, the bounds are real key values, and only the server
//! compares them. So the ranges cover every row that keeps its key, whatever is written, moved or
//! rewritten between them.

use serde::{Deserialize, Serialize};
use tidemark_protocol::Result;

use super::relation::Relation;
use crate::quote;
use crate::table::Table;

/// The keys that are left to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub(super) struct KeySpan {
    columns: Vec<KeyColumn>,
    after: Option<Vec<String>>,
    /// The highest key when the read began. It makes the read end.
    last: Vec<String>,
}

/// A column's name, type and collation: all that decides its order.
type KeyColumn = (String, u32, u32);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Unchecked {
    columns: Vec<KeyColumn>,
    after: Option<Vec<String>>,
    last: Vec<String>,
}

impl TryFrom<Unchecked> for KeySpan {
    type Error = &'static str;

    fn try_from(Unchecked { columns, after, last }: Unchecked) -> Result<Self, Self::Error> {
        let fits = after.iter().chain([&last]).all(|key| key.len() == columns.len());
        if fits { Ok(Self { columns, after, last }) } else { Err("a key does not fit its columns") }
    }
}

fn key_columns(table: &Table) -> Option<Vec<KeyColumn>> {
    Some(
        table
            .paging_key()?
            .iter()
            .map(|column| (column.name.clone(), column.type_oid, column.collation))
            .collect(),
    )
}

impl KeySpan {
    /// The whole table, unless it has no key or no rows.
    pub(super) async fn start(relation: &Relation) -> Result<Option<Self>> {
        let Some(columns) = key_columns(&relation.table) else { return Ok(None) };
        let mut span = Self { columns, after: None, last: Vec::new() };
        let names = span.names();
        let sql = format!(
            "SELECT {} FROM {} ORDER BY {} DESC LIMIT 1",
            names.join(", "),
            relation.name,
            names.join(" DESC, ")
        );
        let Some(last) = relation.database.query(&sql).await?.pop() else { return Ok(None) };
        span.last = last.texts();
        Ok(Some(span))
    }

    /// Whether the table still has the key that this span was cut by.
    pub(super) fn fits(&self, table: &Table) -> bool {
        key_columns(table).is_some_and(|columns| columns == self.columns)
    }

    /// A query for the key that ends a range of `rows` rows that meet `condition`, if that many are left.
    pub(super) fn probe(&self, relation: &Relation, condition: &str, rows: u64) -> String {
        let (key, left) = (self.names().join(", "), self.up_to(&self.last));
        format!(
            "SELECT {key} FROM {} WHERE {condition} AND {left} ORDER BY {key} OFFSET {} LIMIT 1",
            relation.name,
            rows - 1
        )
    }

    /// The condition for the next range, given what the probe found, and what is left after it.
    pub(super) fn cut(self, end: Option<Vec<String>>) -> (String, Option<Self>) {
        match end {
            Some(end) if end != self.last => (self.up_to(&end), Some(Self { after: Some(end), ..self })),
            _ => (self.up_to(&self.last), None),
        }
    }

    fn up_to(&self, end: &[String]) -> String {
        let names = self.names();
        let compare = |operator: &str, columns: std::ops::Range<usize>, key: &[String]| {
            format!("({}) {operator} ({})", names[columns.clone()].join(", "), quote::texts(&key[columns]))
        };
        let Some(after) = &self.after else { return compare("<=", 0..names.len(), end) };
        // An index scan stops early, and the planner estimates well, only by a row comparison's first
        // column. So columns that the bounds share are fixed, and the next is bounded by itself too.
        let shared =
            after.iter().zip(end).take(names.len() - 1).take_while(|(low, high)| low == high).count();
        let mut terms: Vec<_> = (0..shared).map(|index| compare("=", index..index + 1, end)).collect();
        terms.extend([compare(">", shared..names.len(), after), compare("<=", shared..names.len(), end)]);
        if shared + 1 < names.len() {
            terms.extend([compare(">=", shared..shared + 1, after), compare("<=", shared..shared + 1, end)]);
        }
        terms.join(" AND ")
    }

    fn names(&self) -> Vec<String> {
        self.columns.iter().map(|(name, ..)| quote::name(name)).collect()
    }
}
