//! Cuts a read into chunks, each read in a short transaction of its own.
//!
//! The chunks that follow a resume point together cover all the rows that it has left. So a read can stop and resume
//! between any two chunks.

use std::ops::Bound;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Result};
use tidemark_table::Saveable;

use super::keys::KeySpan;
use super::{CursorColumn, Relation};
use crate::backend::{Backend, Chunk, Pages, Queries};

/// The rows that a read is after.
#[derive(Clone)]
pub struct Selection {
    /// A condition that every row meets.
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
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ResumePoint<P> {
    /// Everything, in one unordered query.
    Whole,
    /// In key order.
    Keys(KeySpan),
    /// In the order of the table's files.
    Pages(P),
    /// In cursor order.
    Values(ValueSpan),
    /// In key order, the rows that share one cursor value, or NULL, since they are too many for a chunk.
    Tie {
        value: Option<String>,
        keys: KeySpan,
        then: Option<ValueSpan>,
    },
}

/// The cursor's values from a point in one of the selection's ranges on.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ValueSpan {
    /// An index into the selection's ranges. The one after the last stands for NULL.
    range: usize,
    from: Bound<String>,
    /// The highest value that was not in the future when the read began. Writers keep adding rows after it, so one
    /// chunk takes all of those.
    present: Option<String>,
    /// The highest value when the read began. It makes the read end.
    last: Option<String>,
}

pub(super) type PlannedChunk<B> = Chunk<<B as Queries>::Transaction, ResumePoint<<B as Pages>::PageSpan>>;

impl<P: Saveable> ResumePoint<P> {
    /// Starts a walk over the whole table, in the best order that the table offers.
    pub(super) async fn whole_table<B: Backend<PageSpan = P>>(relation: &Relation<B>) -> Result<Self> {
        let start = if relation.table.paging_key.is_empty() {
            relation.backend.first_pages().await?.map(Self::Pages)
        } else {
            KeySpan::start(relation).await?.map(Self::Keys)
        };
        Ok(start.unwrap_or(Self::Whole))
    }

    /// Starts a walk over the selection alone, through the cursor's index. A small selection is taken at once.
    pub(super) async fn through_index<B: Backend>(
        relation: &Relation<B>,
        selection: &Selection,
        cursor: &CursorColumn,
    ) -> Result<Self> {
        let present = relation.highest(&cursor.expression, &cursor.is_present, 0);
        let last = relation.highest(&cursor.expression, "true", 0);
        let rows = format!(
            "SELECT 1 FROM {} WHERE {}",
            relation.from.expression,
            selection.condition()
        );
        let row_past_first_chunk = B::limit(&rows, 1, relation.first_chunk_rows());
        let sql = format!("SELECT {present}, {last} FROM ({row_past_first_chunk}) AS many");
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

    /// Whether a saved point still stands for the same rows.
    pub(super) async fn can_resume<B: Backend<PageSpan = P>>(&self, relation: &Relation<B>) -> Result<bool> {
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

    /// Extends a walk in key order to the rows that were added at its end. A walk by pages always takes those.
    pub(super) async fn reach_present_end<B: Backend>(&mut self, relation: &Relation<B>) -> Result<()> {
        let Self::Keys(keys) = self else { return Ok(()) };
        keys.reach_present_end(relation).await
    }
}

/// Plans chunks of about `rows` rows.
pub(super) struct Planner<'a, B> {
    pub(super) relation: &'a Relation<B>,
    pub(super) selection: &'a Selection,
    pub(super) rows: u64,
}

impl<B: Backend> Planner<'_, B> {
    /// Takes a chunk off the front of what is left.
    pub(super) async fn next_chunk(&self, from: ResumePoint<B::PageSpan>) -> Result<PlannedChunk<B>> {
        match from {
            ResumePoint::Whole => self.in_one_query("true".to_owned(), None).await,
            ResumePoint::Keys(keys) => {
                let chunk = keys.cut(self.relation, self.selection, "true", self.rows).await?;
                Ok(map_rest(chunk, |rest| rest.map(ResumePoint::Keys)))
            }
            ResumePoint::Pages(pages) => {
                let chunk = self
                    .relation
                    .backend
                    .next_pages(pages, self.selection, self.rows)
                    .await?;
                Ok(map_rest(chunk, |rest| rest.map(ResumePoint::Pages)))
            }
            ResumePoint::Values(values) => self.values(values).await,
            ResumePoint::Tie { value, keys, then } => self.tie(value, Some(keys), then).await,
        }
    }

    async fn in_one_query(&self, condition: String, rest: Option<ValueSpan>) -> Result<PlannedChunk<B>> {
        let (transaction, _) = self.relation.backend.begin(self.selection, "").await?;
        Ok(Chunk {
            transaction,
            condition,
            rest: rest.map(ResumePoint::Values),
        })
    }

    /// A chunk of the rows that share one value. With no key to cut them by, it has them all.
    async fn tie(
        &self,
        value: Option<String>,
        keys: Option<KeySpan>,
        then: Option<ValueSpan>,
    ) -> Result<PlannedChunk<B>> {
        let is_tied = self.selection.tie::<B>(value.as_deref());
        let Some(keys) = keys else {
            return self.in_one_query(is_tied, then).await;
        };
        let chunk = keys
            .cut(self.relation, self.selection, &is_tied, self.rows)
            .await?;
        Ok(map_rest(chunk, |rest| match rest {
            Some(keys) => Some(ResumePoint::Tie { value, keys, then }),
            None => then.map(ResumePoint::Values),
        }))
    }

    /// A chunk in cursor order. It ends just before a value, so that no tie is split.
    async fn values(&self, mut span: ValueSpan) -> Result<PlannedChunk<B>> {
        let Self {
            relation,
            selection,
            rows,
        } = *self;
        let (Some(in_range), Some(last)) = (selection.ranges.get(span.range), &span.last) else {
            // Only the rows with a NULL cursor are left.
            return self.tie(None, KeySpan::start(relation).await?, None).await;
        };
        let Some(column) = &selection.index else {
            return Err(Error::system("A read in cursor order has no cursor"));
        };
        let cursor = &column.expression;
        let compare =
            |operator: &str, value: &str| format!("{cursor} {operator} {}", B::value(column.kind, value));
        let (lower, is_first_value) = match &span.from {
            Bound::Unbounded => ("true".to_owned(), "false".to_owned()),
            Bound::Included(value) => (compare(">=", value), compare("=", value)),
            Bound::Excluded(value) => (compare(">", value), "false".to_owned()),
        };
        let mut condition = format!("{in_range} AND {lower} AND {}", compare("<=", last));
        let in_order = format!(
            "SELECT {cursor}, CASE WHEN {is_first_value} THEN 1 END FROM {} WHERE {} AND {condition} AND {} ORDER BY 1",
            relation.from.expression,
            selection.filter,
            compare("<=", span.present.as_ref().unwrap_or(last))
        );
        let (transaction, first_row_after) = relation
            .backend
            .begin(selection, &B::limit(&in_order, 1, rows))
            .await?;
        let rest = match first_row_after.as_deref() {
            // The span's first value alone fills more than a chunk.
            Some([Some(value), Some(_)]) => {
                B::finish(transaction).await;
                span.from = Bound::Excluded(value.clone());
                return self
                    .tie(Some(value.clone()), KeySpan::start(relation).await?, Some(span))
                    .await;
            }
            Some([Some(value), None]) => {
                condition = format!("{condition} AND {}", compare("<", value));
                span.from = Bound::Included(value.clone());
                Some(span)
            }
            // The rest of this range fits.
            _ => {
                span.range += 1;
                span.from = Bound::Unbounded;
                let has_more = span.range < selection.ranges.len() || selection.nulls.is_some();
                has_more.then_some(span)
            }
        };
        Ok(Chunk {
            transaction,
            condition,
            rest: rest.map(ResumePoint::Values),
        })
    }
}

fn map_rest<T, A, B>(chunk: Chunk<T, A>, map: impl FnOnce(Option<A>) -> Option<B>) -> Chunk<T, B> {
    Chunk {
        transaction: chunk.transaction,
        condition: chunk.condition,
        rest: map(chunk.rest),
    }
}
