//! Reads the rows that a bookmark does not cover, whatever the cursor is.
//!
//! A checkpoint saves the whole delivery along with the position, so a resumed read finishes under
//! the window, mark and open transactions that it began with. Rows pass through the delivery in the
//! order in which they are sent, so a checkpoint holds the fingerprints of exactly the rows before it.
//!
//! The bookmark holds only for the table that it was made on. So the table is checked against its baseline
//! before a read, which names delivered rows to send again, and after one, which may call for another pass.

use std::sync::Arc;

use tidemark_protocol::cursor::{Delivery, Ranges};
use tidemark_protocol::{Error, Result, StreamWriter};

use super::baseline::Settled;
use super::chunks::{Remainder, Selection};
use super::position::Resend;
use super::scan::{Hashing, Scan};
use super::tracking::Tracking;
use super::{CursorColumn, Position, Relation, State};
use crate::backend::Backend;

/// How the rows in some ranges of the cursor are found.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Through the cursor's index.
    Index,
    /// By walking the table in chunks.
    Table,
    /// By one scan: the rows are few, or the relation cannot be cut into chunks.
    OneQuery,
}

/// Sends the rows of deliveries.
pub struct Reader<'a, B> {
    /// The table.
    pub relation: &'a Arc<Relation<B>>,
    /// Its cursor.
    pub column: &'a CursorColumn,
    /// Whether a row gets a new cursor whenever it is stored anew, as under Xmin.
    pub sees_rewrites: bool,
    /// Where the rows go.
    pub stream: &'a mut StreamWriter<State>,
}

impl<B: Backend> Reader<'_, B> {
    /// Checks the table against the position, sends the stale rows again, and finishes an interrupted read.
    ///
    /// It says whether a sample has shown that delivered rows are still there, and unchanged.
    pub async fn catch_up(&mut self, position: &mut Position) -> Result<bool> {
        let id = &self.relation.table.id;
        if self.stream.has_state_of_another_source() {
            // A restore gives every table and file a new id.
            position.baseline = None;
        }
        let review = self
            .relation
            .review(position.baseline.as_ref(), &self.settled(position))
            .await?;
        let (stale, cause) = (review.verdict.stale, review.verdict.cause);
        if review.verdict.has_new_keys {
            return Err(Error::config(format!(
                "rows were delivered under values of the key ({}) that they may no longer have, because {cause}. Clear \
                 the stream's state, and its table in the destination.",
                self.relation.key.join(", ")
            )));
        }
        if let Some(resend) = &mut position.resend {
            resend.rows.keep_parts_of(&review.baseline.basis);
        }
        (position.baseline, position.is_outdated) = (Some(review.baseline), false);
        if stale.is_everything() {
            log::warn!("Stream {id} starts again from the beginning, because {cause}.");
            position.start_again();
        } else if !stale.is_empty() {
            log::info!("Stream {id} sends the rows again that are affected, because {cause}.");
            let mut rows = position.resend.take().unwrap_or_default().rows;
            rows.add(stale);
            // An unfinished read has sent stale rows that no delivered range covers, so it starts again.
            (position.resend, position.unfinished) = (
                Some(Resend {
                    rows,
                    remainder: None,
                }),
                None,
            );
        }
        self.resend(position).await?;
        self.finish_interrupted(position).await?;
        Ok(review.is_confirmed)
    }

    async fn resend(&mut self, position: &mut Position) -> Result<()> {
        let Some(Resend { rows, remainder }) = position.resend.take() else {
            return Ok(());
        };
        // Stale rows outside the window may not be sent now. They count as undelivered until it takes them in.
        position
            .bookmark
            .forget_outside(&self.relation.settings.window.ranges());
        if position.bookmark.delivered().is_empty() {
            return Ok(());
        }
        let from = match remainder {
            Some(remainder) if remainder.can_resume(self.relation).await? => remainder,
            _ => Remainder::table(self.relation).await?,
        };
        let selection = self
            .column
            .select::<B>(&self.relation.stale_rows(&rows), position.bookmark.delivered());
        let mut scan = Scan::start(self.relation, selection, Hashing::None, from);
        while let Some(piece) = scan.next().await? {
            self.stream.send(piece.batch).await?;
            if piece.remainder.is_some() && scan.checkpoint_due(self.stream.is_ahead_of_checkpoint()) {
                let resend = Resend {
                    rows: rows.clone(),
                    remainder: piece.remainder,
                };
                Position {
                    resend: Some(resend),
                    ..position.clone()
                }
                .save(self.stream)?;
            }
        }
        self.confirm(position).await?;
        position.save(self.stream)
    }

    /// Finishes the read that an earlier run left, if there is one and it can go on.
    async fn finish_interrupted(&mut self, position: &mut Position) -> Result<()> {
        let Some((delivery, remainder)) = position.unfinished.take() else {
            return Ok(());
        };
        let id = &self.relation.table.id;
        if !remainder.can_resume(self.relation).await? {
            log::warn!(
                "Stream {id} starts its unfinished read again, because its key has changed, or it has none and was \
                 rewritten. Rows may repeat."
            );
            return Ok(());
        }
        log::info!("Stream {id} first finishes its interrupted read, in that read's window.");
        let through_index = matches!(remainder, Remainder::Values(_) | Remainder::Tie { .. });
        let selection = self.select(delivery.pending(), through_index);
        self.send(position, delivery, selection, remainder).await?;
        position.save(self.stream)
    }

    /// Sends a new delivery's rows, and moves the bookmark. The caller saves the position.
    pub async fn deliver(
        &mut self,
        position: &mut Position,
        mut delivery: Delivery,
        access: Access,
    ) -> Result<()> {
        if let Some(mut survey) = delivery.survey() {
            let ranges = survey.ranges();
            let (selection, remainder) = self.plan(&ranges, access).await?;
            let mut scan = Scan::start(
                self.relation,
                selection,
                self.fingerprints(position, ranges),
                remainder,
            );
            while let Some(piece) = scan.next().await? {
                piece
                    .tracked
                    .iter()
                    .for_each(|row| survey.add(row.cursor.as_ref(), row.fingerprint));
                self.relation.batches.discard(piece.batch);
            }
            survey.finish();
        }
        if *delivery.pending() == Ranges::all() {
            self.relation.estimate(self.stream);
        }
        let (selection, remainder) = self.plan(delivery.pending(), access).await?;
        self.send(position, delivery, selection, remainder).await
    }

    fn select(&self, ranges: &Ranges, through_index: bool) -> Selection {
        Selection {
            index: through_index.then(|| self.column.clone()),
            ..self.column.select::<B>(&self.relation.filter, ranges)
        }
    }

    async fn plan(&self, ranges: &Ranges, access: Access) -> Result<(Selection, Remainder)> {
        // Key order is the faster way through a whole table, and a row that changes keeps its place in it.
        let through_index = access == Access::Index && *ranges != Ranges::all();
        let selection = self.select(ranges, through_index);
        let remainder = match access {
            _ if through_index => Remainder::indexed(self.relation, &selection, self.column).await?,
            Access::OneQuery if *ranges != Ranges::all() => Remainder::Whole,
            _ => Remainder::table(self.relation).await?,
        };
        Ok((selection, remainder))
    }

    async fn send(
        &mut self,
        position: &mut Position,
        mut delivery: Delivery,
        selection: Selection,
        from: Remainder,
    ) -> Result<()> {
        let is_one_query = matches!(from, Remainder::Whole);
        let mut scan = Scan::start(
            self.relation,
            selection,
            self.fingerprints(position, delivery.tracked()),
            from,
        );
        while let Some(mut piece) = scan.next().await? {
            let repeats = piece
                .tracked
                .into_iter()
                .filter(|row| !delivery.admit(row.cursor.as_ref(), row.fingerprint));
            piece
                .batch
                .remove(&repeats.map(|row| row.span).collect::<Vec<_>>());
            self.stream.send(piece.batch).await?;
            if let Some(remainder) = piece.remainder
                && scan.checkpoint_due(self.stream.is_ahead_of_checkpoint())
            {
                Position {
                    unfinished: Some((delivery.clone(), remainder)),
                    ..position.clone()
                }
                .save(self.stream)?;
            }
        }
        position.bookmark.finish(delivery);
        if is_one_query && !self.stream.is_ahead_of_checkpoint() {
            Ok(())
        } else {
            self.confirm(position).await
        }
    }

    /// Calls for another pass if the table changed during a read. It comes before the read is saved as done.
    ///
    /// The baseline stays as it is, so the next pass, in this run or a later one, finds the same change.
    async fn confirm(&self, position: &mut Position) -> Result<()> {
        let Some(baseline) = &position.baseline else {
            return Ok(());
        };
        let verdict = self
            .relation
            .review_again(self.stream.configured(), baseline, &self.settled(position))
            .await?;
        if verdict.is_reordered {
            log::warn!(
                "Stream {} starts again from the beginning, because its key was changed during the read.",
                self.relation.table.id
            );
            position.start_again();
        }
        position.is_outdated |= verdict.is_reordered || !verdict.stale.is_empty();
        Ok(())
    }

    fn settled(&self, position: &Position) -> Settled {
        if self.sees_rewrites {
            return Settled::Nothing;
        }
        let ranges = position.settled_ranges();
        let condition = self
            .column
            .select::<B>(&self.relation.filter, &ranges)
            .condition();
        // With nothing settled, every row has a fingerprint, and the sample need not be strict.
        if self.column.kind.is_time() || ranges.is_empty() {
            Settled::Stamped(condition)
        } else {
            Settled::Numbered(condition)
        }
    }

    fn fingerprints(&self, position: &Position, ranges: Ranges) -> Hashing {
        let added = position
            .baseline
            .iter()
            .flat_map(|baseline| baseline.basis.added_columns());
        Hashing::Fingerprints(Tracking::new(self.column.clone(), ranges, added))
    }
}
