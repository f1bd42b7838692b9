//! Cuts a read into chunks, each read in a short transaction of its own.
//!
//! The chunks planned from a resume point cover exactly the rows that it has left. So a read can stop and
//! resume between any two chunks.

use std::ops::Bound;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Result};
use tidemark_table::Saveable;

use super::keys::KeySpan;
use super::{CursorColumn, Relation};
use crate::backend::{Backend, Chunk, Pages, Queries};

/// The rows that a read must return.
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
    pub(crate) fn of(filter: String) -> Self {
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

    /// The condition for the rows with one cursor value. `None` stands for NULL.
    fn tie_condition<B: Backend>(&self, value: Option<&str>) -> String {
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
    /// The rows that share one cursor value, or NULL, in key order, because they are too many for one chunk.
    /// The read then goes on with `then`.
    Tie {
        value: Option<String>,
        keys: KeySpan,
        then: Option<ValueSpan>,
    },
}

/// What is left of a read in cursor order: the rest of one of the selection's ranges, and the ranges after
/// it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ValueSpan {
    /// An index into the selection's ranges. An index past the last range stands for the rows with a NULL
    /// cursor.
    range: usize,
    from: Bound<String>,
    /// The highest value that was not in the future when the read began. Writers keep adding rows above it,
    /// so those rows are read in one chunk rather than chased.
    present: Option<String>,
    /// The highest value when the read began. The read stops there, so that it ends however fast rows are
    /// added.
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

    /// Starts a walk over the selection alone, through the cursor's index. A small selection is taken at
    /// once.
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

    /// Whether a saved resume point is still valid for the table.
    pub(super) async fn can_resume<B: Backend<PageSpan = P>>(&self, relation: &Relation<B>) -> Result<bool> {
        match self {
            Self::Whole | Self::Values(_) => Ok(true),
            Self::Keys(keys) | Self::Tie { keys, .. } => Ok(keys.fits(&relation.table)),
            Self::Pages(pages) => relation.backend.pages_fit(pages).await,
        }
    }

    /// The keys that a read in key order has already covered.
    pub(super) fn keys_before(&self) -> Option<Self> {
        let Self::Keys(keys) = self else { return None };
        keys.before().map(Self::Keys)
    }

    /// Extends a read in key order to the rows that were added at its end. A read by pages always includes
    /// those.
    pub(super) async fn extend_to_highest_key<B: Backend>(&mut self, relation: &Relation<B>) -> Result<()> {
        let Self::Keys(keys) = self else { return Ok(()) };
        keys.extend_to_highest_key(relation).await
    }
}

/// Plans chunks of about `rows` rows.
pub(super) struct Planner<'a, B> {
    pub(super) relation: &'a Relation<B>,
    pub(super) selection: &'a Selection,
    pub(super) rows: u64,
}

impl<B: Backend> Planner<'_, B> {
    /// Plans the next chunk from a resume point.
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
            ResumePoint::Values(values) => self.value_chunk(values).await,
            ResumePoint::Tie { value, keys, then } => self.tie_chunk(value, Some(keys), then).await,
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

    /// Plans a chunk of the rows that share one cursor value. If there is no key to split them by, it has
    /// them all.
    async fn tie_chunk(
        &self,
        value: Option<String>,
        keys: Option<KeySpan>,
        then: Option<ValueSpan>,
    ) -> Result<PlannedChunk<B>> {
        let is_tied = self.selection.tie_condition::<B>(value.as_deref());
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

    /// Plans a chunk in cursor order. The chunk ends just before a value, so that rows with the same value
    /// stay together.
    async fn value_chunk(&self, mut span: ValueSpan) -> Result<PlannedChunk<B>> {
        let Self {
            relation,
            selection,
            rows,
        } = *self;
        let (Some(in_range), Some(last)) = (selection.ranges.get(span.range), &span.last) else {
            // Only the rows with a NULL cursor are left.
            return self.tie_chunk(None, KeySpan::start(relation).await?, None).await;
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
            "SELECT {cursor}, CASE WHEN {is_first_value} THEN 1 END FROM {} WHERE {} AND {condition} AND {} \
             ORDER BY 1",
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
                    .tie_chunk(Some(value.clone()), KeySpan::start(relation).await?, Some(span))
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
