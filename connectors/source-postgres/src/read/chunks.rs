//! Cuts a read into chunks, each read in a short transaction of its own.
//!
//! The conditions of the chunks, from any saved position on, together cover all that the position
//! has left, so a read can stop and resume between any two.

use std::ops::Bound;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Result};

use super::keys::KeySpan;
use super::pages::PageSpan;
use super::relation::Relation;
use super::storage::Storage;
use crate::database::{Row, Transaction};
use crate::quote;

/// The rows that a read is after.
#[derive(Clone)]
pub(super) struct Selection {
    /// A condition that all of them meet.
    pub(super) filter: String,
    /// The cursor's expression.
    pub(super) cursor: String,
    /// Conditions for ranges of the cursor's values, in order.
    pub(super) ranges: Vec<String>,
    /// Whether rows with a NULL cursor are wanted.
    pub(super) nulls: bool,
    /// Whether the rows are to be found through the cursor's index.
    pub(super) through_index: bool,
}

impl Selection {
    /// The rows that meet a condition, whatever their cursor.
    pub(super) fn of(filter: String) -> Self {
        Self {
            filter,
            cursor: String::new(),
            ranges: vec!["true".to_owned()],
            nulls: false,
            through_index: false,
        }
    }

    pub(super) fn condition(&self) -> String {
        let nulls = self.nulls.then(|| format!("{} IS NULL", self.cursor));
        let alternatives: Vec<_> = self.ranges.iter().cloned().chain(nulls).collect();
        if alternatives.is_empty() {
            "false".to_owned()
        } else {
            format!("{} AND ({})", self.filter, alternatives.join(" OR "))
        }
    }
}

/// What is left of a read, and the order in which it is taken.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Remainder {
    /// Everything, in one unordered query.
    Whole,
    Keys(KeySpan),
    Pages(PageSpan),
    /// In cursor order, from a value in one of the selection's ranges, up to the highest at the start.
    /// Past `present` lie future rows and those that writers keep adding, so one chunk takes them all.
    Values {
        range: usize,
        from: Bound<String>,
        present: Option<String>,
        last: Option<String>,
    },
    /// The rows that share one cursor value, or NULL, in key order, since they are too many for a chunk.
    Tie {
        value: Option<String>,
        keys: KeySpan,
        then: Option<Box<Remainder>>,
    },
}

/// One query's worth of rows.
pub(super) struct Chunk {
    /// It already holds the table's lock.
    pub(super) transaction: Transaction,
    pub(super) condition: String,
    /// What is left once this chunk is sent.
    pub(super) remainder: Option<Remainder>,
}

impl Remainder {
    /// Walks the whole table in the best order that it offers.
    pub(super) async fn table(relation: &Relation) -> Result<Self> {
        Ok(match relation.table.paging_key() {
            Some(_) => KeySpan::start(relation).await?.map_or(Self::Whole, Self::Keys),
            None => PageSpan::start(relation).await?.map_or(Self::Whole, Self::Pages),
        })
    }

    /// Walks only the selection, through the cursor's index, or takes it at once if it is small.
    pub(super) async fn indexed(
        relation: &Relation,
        selection: &Selection,
        is_present: &str,
    ) -> Result<Self> {
        let (table, cursor, condition) = (&relation.name, &selection.cursor, selection.condition());
        let (highest, few) = (
            format!("SELECT max({cursor}) FROM {table} WHERE {}", selection.filter),
            relation.size.first_chunk_rows,
        );
        let sql = format!(
            "SELECT ({highest} AND {is_present}), ({highest}) FROM (SELECT FROM {table} WHERE {condition} OFFSET {few} LIMIT 1) AS many"
        );
        let (transaction, mut many) = relation.lock(selection, &sql).await?;
        transaction.finish().await;
        Ok(match many.pop() {
            Some(row) => {
                let [present, last] = [0, 1].map(|index| row.get(index).map(str::to_owned));
                Self::Values { range: 0, from: Bound::Unbounded, present, last }
            }
            None => Self::Whole,
        })
    }

    /// Whether a saved position still means the same rows. If not, says that the read starts again.
    pub(super) async fn can_resume(&self, relation: &Relation) -> Result<bool> {
        let (fits, change) = match self {
            Self::Whole | Self::Values { .. } => return Ok(true),
            Self::Keys(keys) | Self::Tie { keys, .. } => (keys.fits(&relation.table), "its key has changed"),
            Self::Pages(pages) => {
                (pages.fits(&Storage::load(relation).await?), "it has no key and was rewritten")
            }
        };
        if !fits {
            log::warn!(
                "Stream {} starts its unfinished read again, because {change}. Rows may repeat.",
                relation.table.id
            );
        }
        Ok(fits)
    }

    /// Takes a chunk of about `rows` rows off the front.
    pub(super) async fn next_chunk(
        self,
        relation: &Relation,
        selection: &Selection,
        rows: u64,
    ) -> Result<Chunk> {
        let selected = selection.condition();
        let lock = async |probe: &str| -> Result<(Transaction, Option<Row>)> {
            let (transaction, mut found) = relation.lock(selection, probe).await?;
            Ok((transaction, found.pop()))
        };
        let chunk = |transaction, range: String, remainder| Chunk {
            transaction,
            condition: format!("{selected} AND {range}"),
            remainder,
        };
        let cursor = &selection.cursor;
        let mut remainder = self;
        loop {
            // An arm either returns a chunk, or turns the remainder into a finer one.
            let (value, then) = match remainder {
                Self::Whole => return Ok(chunk(lock("").await?.0, "true".to_owned(), None)),
                Self::Keys(keys) => {
                    let (transaction, end) = lock(&keys.probe(relation, "true", rows)).await?;
                    let (range, left) = keys.cut(end.as_ref().map(Row::texts));
                    return Ok(chunk(transaction, range, left.map(Self::Keys)));
                }
                Self::Pages(pages) => {
                    let (transaction, row) = lock(&Storage::query(relation)).await?;
                    let storage = row.map(|row| Storage::from_row(relation, &row)).transpose()?;
                    let storage = storage.filter(|storage| pages.fits(storage)).ok_or_else(|| {
                        Error::transient("the table was rewritten during the read. Run the sync again.")
                    })?;
                    let (range, left) = pages.cut(&storage, rows);
                    return Ok(chunk(transaction, range, left.map(Self::Pages)));
                }
                Self::Tie { value, keys, then } => {
                    let tied = tie(cursor, value.as_deref());
                    let (transaction, end) = lock(&keys.probe(relation, &tied, rows)).await?;
                    let (range, left) = keys.cut(end.as_ref().map(Row::texts));
                    let remainder = match left {
                        Some(keys) => Some(Self::Tie { value, keys, then }),
                        None => then.map(|then| *then),
                    };
                    return Ok(chunk(transaction, format!("{tied} AND {range}"), remainder));
                }
                Self::Values { range, from, present, last } => match (selection.ranges.get(range), &last) {
                    (Some(in_range), Some(highest)) => {
                        let (lower, is_first) = match &from {
                            Bound::Unbounded => ("true".to_owned(), "false".to_owned()),
                            Bound::Included(value) => {
                                (format!("{cursor} >= {}", quote::text(value)), tie(cursor, Some(value)))
                            }
                            Bound::Excluded(value) => {
                                (format!("{cursor} > {}", quote::text(value)), "false".to_owned())
                            }
                        };
                        let left = format!("{in_range} AND {lower} AND {cursor} <= {}", quote::text(highest));
                        let probe = format!(
                            "SELECT {cursor}, {is_first} FROM {} WHERE {} AND {left} AND {cursor} <= {} ORDER BY 1 OFFSET {rows} LIMIT 1",
                            relation.name,
                            selection.filter,
                            quote::text(present.as_ref().unwrap_or(highest))
                        );
                        let (transaction, end) = lock(&probe).await?;
                        let Some(end) = end else {
                            let next =
                                Self::Values { range: range + 1, from: Bound::Unbounded, present, last };
                            let more = range + 1 < selection.ranges.len() || selection.nulls;
                            return Ok(chunk(transaction, left, more.then_some(next)));
                        };
                        let value = end.text(0).to_owned();
                        if !end.flag(1) {
                            let below = format!("{left} AND {cursor} < {}", quote::text(&value));
                            let next = Self::Values { range, from: Bound::Included(value), present, last };
                            return Ok(chunk(transaction, below, Some(next)));
                        }
                        transaction.finish().await;
                        (
                            Some(value.clone()),
                            Some(Self::Values { range, from: Bound::Excluded(value), present, last }),
                        )
                    }
                    _ => (None, None),
                },
            };
            remainder = match KeySpan::start(relation).await? {
                Some(keys) => Self::Tie { value, keys, then: then.map(Box::new) },
                None => return Ok(chunk(lock("").await?.0, tie(cursor, value.as_deref()), then)),
            };
        }
    }
}

fn tie(cursor: &str, value: Option<&str>) -> String {
    value.map_or_else(|| format!("{cursor} IS NULL"), |value| format!("{cursor} = {}", quote::text(value)))
}
