//! Implements [`CursorSource`] for a SQL table.
//!
//! Chunks are separate transactions, so the table can be altered or reloaded between two of them. It is
//! therefore compared with its baseline after a pass too, before the pass is saved as done.

use std::sync::Arc;

use tidemark_protocol::cursor::{Cursor, Delivery, Observation, Ranges};
use tidemark_protocol::{Error, Result, StreamWriter};
use tidemark_table::AddedColumns;
use tidemark_table::cursor::{
    self, CursorDefinition, CursorScan, CursorSource, CursorState, Highest, Mark, Pass, TableReview,
    TrackedBatch, Writers,
};

use super::baseline::Settled;
use super::chunks::{ResumePoint, Selection};
use super::column_cursor::ColumnCursor;
use super::scan::{Hashing, Scan};
use super::state::{CursorExtra, Resend};
use super::tracking::Tracking;
use super::{CursorColumn, OpenWriters, Relation, SqlCursorState, StreamState};
use crate::backend::Backend;

/// Syncs a stream by the column `name`.
pub(super) async fn by_column<B: Backend>(
    relation: Arc<Relation<B>>,
    name: &str,
    writers: &OpenWriters,
    stream: &mut StreamWriter<StreamState<B>>,
) -> Result<()> {
    // Dates on the cursor itself need no filter, and the bookmark remembers which were delivered.
    let relation = if relation.options.window_column.as_deref() == Some(name) {
        relation
    } else {
        relation.filter_by_dates().await?
    };
    let cursor = ColumnCursor::open(&relation, writers, name).await?;
    let column = cursor.column.clone();
    let id = &relation.table.id;
    let definition = CursorDefinition {
        cursor: column.expression.clone(),
        kind: column.kind,
        filter: relation.options.filter.clone(),
        period: relation.period.clone(),
    };
    let state = match stream.state()? {
        Some(StreamState::Cursor(saved)) => saved.resume(definition, id),
        Some(StreamState::Inherited(inherited)) => {
            let now = cursor.now().await?;
            CursorState::inherit(definition, &inherited, cursor.plain_name(), now, id)?
        }
        _ => CursorState::new(definition),
    };
    read(&relation, column, Origin::Column(Box::new(cursor)), state, stream).await
}

/// Syncs a stream by a value that the server sets whenever it writes a row, such as `xmin`.
///
/// The caller must ensure that no transaction can still commit a row below `mark`.
pub async fn by_system_cursor<B: Backend>(
    relation: &Arc<Relation<B>>,
    column: CursorColumn,
    mark: Cursor,
    state: SqlCursorState<B>,
    stream: &mut StreamWriter<StreamState<B>>,
) -> Result<()> {
    read(relation, column, Origin::System { mark }, state, stream).await
}

async fn read<B: Backend>(
    relation: &Arc<Relation<B>>,
    column: CursorColumn,
    origin: Origin<'_, B>,
    mut state: SqlCursorState<B>,
    stream: &mut StreamWriter<StreamState<B>>,
) -> Result<()> {
    if stream.has_state_of_another_source() {
        // The state comes from another server, such as the one that this was restored from. There every table
        // and file had another id, so comparing them would resend everything.
        state.extra.baseline = None;
    }
    let mut table = CursorTable {
        relation,
        column,
        origin,
    };
    cursor::read(&mut table, state, &relation.settings, stream).await
}

/// How the rows in some ranges of the cursor are found.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// Through the cursor's index.
    Index,
    /// By walking the table in chunks.
    Table,
    /// By one scan of the table, since the rows are few.
    OneQuery,
}

/// Where a cursor's values come from.
enum Origin<'a, B> {
    Column(Box<ColumnCursor<'a, B>>),
    System { mark: Cursor },
}

struct CursorTable<'a, B> {
    relation: &'a Arc<Relation<B>>,
    column: CursorColumn,
    origin: Origin<'a, B>,
}

impl<B: Backend> CursorSource for CursorTable<'_, B> {
    type Extra = CursorExtra<B::PageSpan, B::Lineage>;
    type StreamState = StreamState<B>;
    type Error = Error;
    type Scan = CursorPass<B>;

    async fn review(&mut self, state: &mut SqlCursorState<B>) -> Result<TableReview> {
        let settled = self.settled(state);
        let mut review = self
            .relation
            .review(state.extra.baseline.as_ref(), &settled)
            .await?;
        if state.extra.baseline.is_none() && !state.bookmark.delivered().is_empty() {
            review.comparison = review.baseline.basis.compare_with_unknown();
        }
        if let Some(resend) = &mut state.extra.resend {
            resend.rows.keep_parts_of(&review.baseline.basis);
        }
        state.extra.baseline = Some(review.baseline);
        let comparison = review.comparison;
        if !comparison.stale.is_empty() && !comparison.stale.is_everything() {
            let (id, cause) = (&self.relation.table.id, &comparison.cause);
            log::info!("Stream {id} sends the rows again that are affected, because {cause}.");
            let mut rows = comparison.stale.clone();
            if let Some(earlier) = state.extra.resend.take() {
                rows.add(earlier.rows);
            }
            state.extra.resend = Some(Resend {
                rows,
                resume_point: None,
            });
            // An interrupted read may have sent stale rows too. They are in no delivered range, so the resend
            // would miss them. That read is dropped, and its rows are read again.
            state.take_unfinished();
        }
        Ok(TableReview {
            comparison,
            key: self.relation.key.clone(),
            is_confirmed: review.is_confirmed,
        })
    }

    async fn resend(
        &mut self,
        state: &mut SqlCursorState<B>,
        stream: &mut StreamWriter<StreamState<B>>,
    ) -> Result<()> {
        let Some(Resend { rows, resume_point }) = state.extra.resend.take() else {
            return Ok(());
        };
        // Stale rows outside the window must not be sent now. They count as undelivered, so a later window
        // that includes them sends them.
        state
            .bookmark
            .forget_outside(&self.relation.settings.window.ranges());
        if state.bookmark.delivered().is_empty() {
            return Ok(());
        }
        let from = match resume_point {
            Some(saved) if saved.can_resume(self.relation).await? => saved,
            _ => ResumePoint::whole_table(self.relation).await?,
        };
        let selection = self
            .column
            .select::<B>(&self.relation.stale_rows(&rows), state.bookmark.delivered());
        let mut scan = Scan::start(self.relation, selection, Hashing::None, from);
        while let Some(piece) = scan.next().await? {
            stream.send(piece.records.batch).await?;
            if let Some(resume_point) = scan.checkpoint(stream.is_ahead_of_checkpoint()) {
                let mut checkpoint = state.clone();
                checkpoint.extra.resend = Some(Resend {
                    rows: rows.clone(),
                    resume_point: Some(resume_point),
                });
                checkpoint.save(stream)?;
            }
        }
        self.check_after_read(state, stream).await?;
        state.save(stream)
    }

    async fn find_mark(&mut self, state: &mut SqlCursorState<B>) -> Result<Option<Mark>> {
        let mark = match &mut self.origin {
            Origin::Column(cursor) => cursor.find_mark(&state.bookmark).await?,
            Origin::System { mark } => Mark {
                value: Some(mark.clone()),
                highest: Highest::Unknown,
            },
        };
        Ok(Some(mark))
    }

    async fn observe(&mut self, state: &mut SqlCursorState<B>, mark: Option<Cursor>) -> Result<Writers> {
        if let Origin::Column(cursor) = &self.origin {
            return cursor.observe(state, mark).await;
        }
        Ok(Writers {
            seen: Observation {
                mark,
                ..Observation::default()
            },
            are_hidden: false,
        })
    }

    async fn scan(
        &mut self,
        state: &SqlCursorState<B>,
        pass: Pass<'_>,
        stream: &StreamWriter<StreamState<B>>,
    ) -> Result<CursorPass<B>> {
        let (ranges, tracked) = match pass {
            Pass::Survey(ranges) => (ranges, ranges.clone()),
            Pass::Deliver(delivery) => (delivery.pending(), delivery.tracked()),
        };
        let is_everything = *ranges == Ranges::all();
        if is_everything && matches!(pass, Pass::Deliver(_)) {
            self.relation.estimate(stream);
        }
        let access = match &self.origin {
            // A whole table is read in key order. That is faster, and an update does not move a row in that
            // order.
            Origin::Column(cursor) if !is_everything => cursor.access(),
            _ => Access::Table,
        };
        let selection = self.select(ranges, access == Access::Index);
        let from = match access {
            Access::Index => ResumePoint::through_index(self.relation, &selection, &self.column).await?,
            Access::Table => ResumePoint::whole_table(self.relation).await?,
            Access::OneQuery => ResumePoint::Whole,
        };
        Ok(self.start(state, selection, tracked, from))
    }

    async fn resume(
        &mut self,
        state: &SqlCursorState<B>,
        delivery: &Delivery,
        from: ResumePoint<B::PageSpan>,
    ) -> Result<Option<CursorPass<B>>> {
        if !from.can_resume(self.relation).await? {
            log::warn!(
                "Stream {} starts its unfinished read again, because its key has changed, or it has none and \
                 was rewritten. Rows may repeat.",
                self.relation.table.id
            );
            return Ok(None);
        }
        let through_index = matches!(from, ResumePoint::Values(_) | ResumePoint::Tie { .. });
        let selection = self.select(delivery.pending(), through_index);
        Ok(Some(self.start(state, selection, delivery.tracked(), from)))
    }

    async fn finish(
        &mut self,
        state: &mut SqlCursorState<B>,
        pass: &CursorPass<B>,
        stream: &StreamWriter<StreamState<B>>,
    ) -> Result<()> {
        if pass.is_one_query && !stream.is_ahead_of_checkpoint() {
            // Nothing was sent, so the check can wait for the next run. That saves a quiet run its queries.
            return Ok(());
        }
        self.check_after_read(state, stream).await
    }
}

impl<B: Backend> CursorTable<'_, B> {
    fn select(&self, ranges: &Ranges, through_index: bool) -> Selection {
        Selection {
            index: through_index.then(|| self.column.clone()),
            ..self.column.select::<B>(&self.relation.filter, ranges)
        }
    }

    fn start(
        &self,
        state: &SqlCursorState<B>,
        selection: Selection,
        tracked: Ranges,
        from: ResumePoint<B::PageSpan>,
    ) -> CursorPass<B> {
        let added = state
            .extra
            .baseline
            .iter()
            .flat_map(|baseline| baseline.basis.added_columns());
        let hashing = Hashing::Fingerprints(Tracking {
            column: self.column.clone(),
            ranges: tracked,
            added: AddedColumns::new(added),
        });
        CursorPass {
            is_one_query: matches!(from, ResumePoint::Whole),
            scan: Scan::start(self.relation, selection, hashing, from),
        }
    }

    /// Marks the state as outdated if the table changed during the read, so that the caller reads it again.
    ///
    /// The baseline is not updated, so the next pass, in this run or a later one, finds the same change.
    async fn check_after_read(
        &self,
        state: &mut SqlCursorState<B>,
        stream: &StreamWriter<StreamState<B>>,
    ) -> Result<()> {
        let Some(baseline) = &state.extra.baseline else {
            return Ok(());
        };
        let settled = self.settled(state);
        let comparison = self
            .relation
            .review_after_read(stream.configured(), baseline, &settled)
            .await?;
        if comparison.is_reordered {
            state.start_again(&self.relation.table.id, "its key was changed during the read");
        }
        state.is_outdated |= comparison.is_reordered || !comparison.stale.is_empty();
        Ok(())
    }

    fn settled(&self, state: &SqlCursorState<B>) -> Settled {
        if let Origin::System { .. } = self.origin {
            return Settled::Nothing;
        }
        let ranges = state.settled_ranges();
        let condition = self
            .column
            .select::<B>(&self.relation.filter, &ranges)
            .condition();
        // With no settled range every row has a fingerprint, so the more lenient test for times is enough.
        if self.column.kind.is_time() || ranges.is_empty() {
            Settled::ByTime(condition)
        } else {
            Settled::ByNumber(condition)
        }
    }
}

struct CursorPass<B: Backend> {
    scan: Scan<B>,
    is_one_query: bool,
}

impl<B: Backend> CursorScan for CursorPass<B> {
    type ResumePoint = ResumePoint<B::PageSpan>;
    type Error = Error;

    async fn next(&mut self) -> Result<Option<TrackedBatch>> {
        Ok(self.scan.next().await?.map(|piece| piece.records))
    }

    fn checkpoint(&mut self, has_unsaved_records: bool) -> Option<Self::ResumePoint> {
        self.scan.checkpoint(has_unsaved_records)
    }
}
