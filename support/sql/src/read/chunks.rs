//! Cuts a read into chunks, each read in a short transaction of its own.
//!
//! The conditions of the chunks, from any saved position on, together cover all that the position
//! has left, so a read can stop and resume between any two.

use std::ops::Bound;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidemark_protocol::{Error, Result};

use super::keys::KeySpan;
use super::{CursorColumn, Relation};
use crate::backend::Backend;

/// The rows that a read is after.
#[derive(Clone)]
pub struct Selection {
    /// A condition that all of them meet.
    pub(super) filter: String,
    /// Conditions for ranges of the cursor's values, in order.
    pub(super) ranges: Vec<String>,
    /// The condition for a NULL cursor, if those rows are wanted.
    pub(super) nulls: Option<String>,
    /// The cursor, if the rows are to be found through its index.
    pub(super) index: Option<CursorColumn>,
}

impl Selection {
    /// The rows that meet a condition, whatever their cursor.
    pub(super) fn of(filter: String) -> Self {
        Self {
            filter,
            ranges: vec!["true".to_owned()],
            nulls: None,
            index: None,
        }
    }

    /// The whole condition.
    pub fn condition(&self) -> String {
        let alternatives: Vec<_> = self.ranges.iter().chain(&self.nulls).cloned().collect();
        if alternatives.is_empty() {
            "false".to_owned()
        } else {
            format!("{} AND ({})", self.filter, alternatives.join(" OR "))
        }
    }

    /// Whether the rows are to be found through the cursor's index.
    pub fn is_through_index(&self) -> bool {
        self.index.is_some()
    }

    /// The rows with one cursor value, or with none.
    fn tie<B: Backend>(&self, value: Option<&str>) -> String {
        match (value, &self.index) {
            (Some(value), Some(cursor)) => {
                format!("{} = {}", cursor.expression, B::value(cursor.kind, value))
            }
            _ => self.nulls.clone().unwrap_or_else(|| "false".to_owned()),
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
    /// In the order of the table's files, as the backend sees fit.
    Pages(Value),
    Values(ValueSpan),
    /// The rows that share one cursor value, or NULL, in key order, since they are too many for a chunk.
    Tie {
        value: Option<String>,
        keys: KeySpan,
        then: Option<ValueSpan>,
    },
}

/// In cursor order, from a value in one of the selection's ranges, up to the highest at the start.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ValueSpan {
    range: usize,
    from: Bound<String>,
    /// Past this lie future rows and those that writers keep adding, so one chunk takes them all.
    present: Option<String>,
    last: Option<String>,
}

/// One query's worth of rows.
pub(super) struct Chunk<B: Backend> {
    pub(super) transaction: B::Transaction,
    /// What narrows the selection down to them.
    pub(super) condition: String,
    /// What is left once this chunk is sent.
    pub(super) remainder: Option<Remainder>,
}

impl Remainder {
    /// Walks the whole table in the best order that it offers.
    pub(super) async fn table<B: Backend>(relation: &Relation<B>) -> Result<Self> {
        Ok(match relation.table.paging_key.is_empty() {
            false => KeySpan::start(relation).await?.map_or(Self::Whole, Self::Keys),
            true => relation
                .backend
                .first_pages()
                .await?
                .map_or(Self::Whole, Self::Pages),
        })
    }

    /// Walks only the selection, through the cursor's index, or takes it at once if it is small.
    pub(super) async fn indexed<B: Backend>(
        relation: &Relation<B>,
        selection: &Selection,
        cursor: &CursorColumn,
    ) -> Result<Self> {
        let (table, few) = (&relation.name, relation.first_chunk_rows());
        let [present, last] =
            [&cursor.is_present, "true"].map(|condition| relation.highest(&cursor.expression, condition, 0));
        let sql = format!(
            "SELECT {present}, {last} FROM (SELECT 1 FROM {table} WHERE {} LIMIT 1 OFFSET {few}) AS many",
            selection.condition()
        );
        Ok(match relation.probe(selection, &sql).await?.as_deref() {
            Some([present, last]) => Self::Values(ValueSpan {
                range: 0,
                from: Bound::Unbounded,
                present: present.clone(),
                last: last.clone(),
            }),
            _ => Self::Whole,
        })
    }

    /// Whether a saved position still means the same rows.
    pub(super) async fn can_resume<B: Backend>(&self, relation: &Relation<B>) -> Result<bool> {
        match self {
            Self::Whole | Self::Values(_) => Ok(true),
            Self::Keys(keys) | Self::Tie { keys, .. } => Ok(keys.fits(&relation.table)),
            Self::Pages(pages) => relation.backend.pages_fit(pages).await,
        }
    }

    /// What a walk in key order has already taken.
    pub(super) fn keys_before(&self) -> Option<Self> {
        let Self::Keys(keys) = self else { return None };
        keys.before().map(Self::Keys)
    }

    /// Has a walk in key order take the rows that were added at its end. A walk by pages always does.
    pub(super) async fn reach_present_end<B: Backend>(&mut self, relation: &Relation<B>) -> Result<()> {
        let Self::Keys(keys) = self else { return Ok(()) };
        keys.reach_present_end(relation).await
    }

    /// Takes a chunk of about `rows` rows off the front.
    pub(super) async fn next_chunk<B: Backend>(
        self,
        relation: &Relation<B>,
        selection: &Selection,
        rows: u64,
    ) -> Result<Chunk<B>> {
        let cutter = Cutter {
            relation,
            selection,
            rows,
        };
        match self {
            Self::Whole => cutter.whole("true".to_owned(), None).await,
            Self::Keys(keys) => cutter.keys(keys, "true", |left| left.map(Self::Keys)).await,
            Self::Pages(pages) => {
                let (transaction, condition, left) =
                    relation.backend.next_pages(&pages, selection, rows).await?;
                Ok(Chunk {
                    transaction,
                    condition,
                    remainder: left.map(Self::Pages),
                })
            }
            Self::Values(values) => cutter.values(values).await,
            Self::Tie { value, keys, then } => cutter.tie(value, Some(keys), then).await,
        }
    }
}

struct Cutter<'a, B> {
    relation: &'a Relation<B>,
    selection: &'a Selection,
    rows: u64,
}

impl<B: Backend> Cutter<'_, B> {
    async fn whole(&self, condition: String, remainder: Option<Remainder>) -> Result<Chunk<B>> {
        let (transaction, _) = self.relation.backend.begin(self.selection, "").await?;
        Ok(Chunk {
            transaction,
            condition,
            remainder,
        })
    }

    async fn keys(
        &self,
        keys: KeySpan,
        among: &str,
        then: impl FnOnce(Option<KeySpan>) -> Option<Remainder>,
    ) -> Result<Chunk<B>> {
        let (transaction, range, left) = keys.cut(self.relation, self.selection, among, self.rows).await?;
        Ok(Chunk {
            transaction,
            condition: format!("{among} AND {range}"),
            remainder: then(left),
        })
    }

    async fn tie(
        &self,
        value: Option<String>,
        keys: Option<KeySpan>,
        then: Option<ValueSpan>,
    ) -> Result<Chunk<B>> {
        let tied = self.selection.tie::<B>(value.as_deref());
        let Some(keys) = keys else {
            return self.whole(tied, then.map(Remainder::Values)).await;
        };
        let rest = |left: Option<KeySpan>| match left {
            Some(keys) => Some(Remainder::Tie { value, keys, then }),
            None => then.map(Remainder::Values),
        };
        self.keys(keys, &tied, rest).await
    }

    async fn values(&self, span: ValueSpan) -> Result<Chunk<B>> {
        let Self {
            relation,
            selection,
            rows,
        } = self;
        let (Some(in_range), Some(last)) = (selection.ranges.get(span.range), &span.last) else {
            return self.tie(None, KeySpan::start(relation).await?, None).await;
        };
        let column = selection
            .index
            .as_ref()
            .ok_or_else(|| Error::system("A read in cursor order has no cursor"))?;
        let compare = |operator: &str, value: &str| {
            format!(
                "{} {operator} {}",
                column.expression,
                B::value(column.kind, value)
            )
        };
        let (lower, is_first) = match &span.from {
            Bound::Unbounded => ("true".to_owned(), "false".to_owned()),
            Bound::Included(value) => (compare(">=", value), compare("=", value)),
            Bound::Excluded(value) => (compare(">", value), "false".to_owned()),
        };
        let left = format!("{in_range} AND {lower} AND {}", compare("<=", last));
        let probe = format!(
            "SELECT {}, CASE WHEN {is_first} THEN 1 END FROM {} WHERE {} AND {left} AND {} ORDER BY 1 LIMIT 1 OFFSET {rows}",
            column.expression,
            relation.name,
            selection.filter,
            compare("<=", span.present.as_ref().unwrap_or(last))
        );
        let (transaction, end) = relation.backend.begin(selection, &probe).await?;
        let (condition, next) = match end.as_deref() {
            Some([Some(value), Some(_is_first)]) => {
                B::finish(transaction).await;
                let then = ValueSpan {
                    from: Bound::Excluded(value.clone()),
                    ..span
                };
                return self
                    .tie(Some(value.clone()), KeySpan::start(relation).await?, Some(then))
                    .await;
            }
            Some([Some(value), None]) => (
                format!("{left} AND {}", compare("<", value)),
                Some(ValueSpan {
                    from: Bound::Included(value.clone()),
                    ..span
                }),
            ),
            _ => {
                let has_more = span.range + 1 < selection.ranges.len() || selection.nulls.is_some();
                (
                    left,
                    has_more.then_some(ValueSpan {
                        range: span.range + 1,
                        from: Bound::Unbounded,
                        ..span
                    }),
                )
            }
        };
        Ok(Chunk {
            transaction,
            condition,
            remainder: next.map(Remainder::Values),
        })
    }
}
