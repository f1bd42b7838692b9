//! Runs one incremental read by a cursor column.
//!
//! No row is lost, because the steps keep the order that `tidemark_protocol::cursor` requires: find the mark,
//! then list the open transactions, then read the rows.
//!
//! A checkpoint saves the whole [`Delivery`] with its resume point, so a resumed read finishes with the
//! window, mark and transactions that it began with. Rows pass through the delivery in the order in which
//! they are sent, so a checkpoint holds the fingerprints of exactly the rows before it.
//!
//! A bookmark is valid only for the table that it was made on. So the table is first checked for changes, and
//! its new basis is saved in the same checkpoint as the bookmark that was reset for them. A run that is
//! killed therefore cannot forget a change.

use tidemark_protocol::cursor::{Cursor, Delivery};
use tidemark_protocol::{StreamSettings, StreamWriter};

use super::lookback::lookback_for;
use super::{CursorScan, CursorSource, CursorState, Highest, Pass};

/// Sends the rows that `state` does not cover, and saves the new state.
///
/// If the table changed during the read, the saved state [is outdated](CursorState::is_outdated), and the
/// caller must open the table and read again.
pub async fn read<S: CursorSource>(
    source: &mut S,
    state: CursorState<S::Extra>,
    settings: &StreamSettings,
    stream: &mut StreamWriter<S::StreamState>,
) -> Result<(), S::Error> {
    let mut driver = Driver {
        source,
        state,
        stream,
    };
    let is_confirmed = driver.review().await?;
    driver.source.resend(&mut driver.state, driver.stream).await?;
    driver.finish_interrupted_read().await?;
    if driver.state.is_outdated {
        return Ok(());
    }
    driver.read_new_rows(settings, is_confirmed).await
}

struct Driver<'a, S: CursorSource> {
    source: &'a mut S,
    state: CursorState<S::Extra>,
    stream: &'a mut StreamWriter<S::StreamState>,
}

impl<S: CursorSource> Driver<'_, S> {
    /// Checks the table for changes, and resets the bookmark if every row is stale. Returns whether a sample
    /// has shown that the delivered rows are unchanged.
    async fn review(&mut self) -> Result<bool, S::Error> {
        let review = self.source.review(&mut self.state).await?;
        review.comparison.require_same_keys(&review.key)?;
        self.state.is_outdated = false;
        if review.comparison.stale.is_everything() {
            self.state.start_again(self.stream.id(), &review.comparison.cause);
        }
        Ok(review.is_confirmed)
    }

    async fn finish_interrupted_read(&mut self) -> Result<(), S::Error> {
        let Some((delivery, from)) = self.state.take_unfinished() else {
            return Ok(());
        };
        let Some(scan) = self.source.resume(&self.state, &delivery, from).await? else {
            return Ok(());
        };
        log::info!(
            "Stream {} first finishes its interrupted read, in that read's window.",
            self.stream.id()
        );
        self.send(delivery, scan).await
    }

    async fn read_new_rows(&mut self, settings: &StreamSettings, is_confirmed: bool) -> Result<(), S::Error> {
        let mark = loop {
            let Some(mark) = self.source.find_mark(&mut self.state).await? else {
                return Ok(self.state.save(self.stream)?);
            };
            if self.lower_bookmark(mark.highest, is_confirmed) {
                break mark.value;
            }
            // This empties the bookmark, so the loop runs at most twice.
            self.state.start_again(
                self.stream.id(),
                "its highest cursor is below the bookmark, as after a restart of the numbering",
            );
        };
        let writers = self.source.observe(&mut self.state, mark).await?;
        let lookback = lookback_for(settings.lookback, writers.are_hidden, self.state.kind());
        let mut delivery = self
            .state
            .bookmark
            .begin(&settings.window.ranges(), lookback, writers.seen);
        self.survey(&mut delivery).await?;
        let scan = self
            .source
            .scan(&self.state, Pass::Deliver(&delivery), self.stream)
            .await?;
        self.send(delivery, scan).await
    }

    /// Lowers the bookmark if the table's highest cursor is below it. Otherwise new rows could get values
    /// that count as delivered, and be skipped.
    ///
    /// Returns false if the numbering may have restarted, in which case the rows below the bookmark are new
    /// too.
    fn lower_bookmark(&mut self, highest: Highest, is_confirmed: bool) -> bool {
        let is_time = self.state.kind().is_time();
        let Some(settled) = self.state.bookmark.settled().cloned() else {
            if highest == Highest::Empty {
                self.state.bookmark.fall_back_to(None);
            }
            return true;
        };
        let highest = match highest {
            Highest::Value(value) if value < settled => value,
            Highest::Value(_) | Highest::Unknown => return true,
            Highest::BelowBookmark => return is_time,
            Highest::Empty => {
                self.state.bookmark.fall_back_to(None);
                return true;
            }
        };
        match (is_time, self.state.is_inherited) {
            // Time does not restart, so new rows still come after our own bookmark.
            (true, false) => return true,
            // Another tool may have saved a time that no row has reached yet.
            (true, true) => {}
            // The sample shows that the newest rows were deleted, and the rest left alone.
            (false, false) if is_confirmed => {}
            (false, false) => return false,
            // Another tool's state has no sample, so only the size of the drop tells a deletion from a
            // restart. That tool had no filter, and with one the highest value can be low for no other
            // reason.
            (false, true) if !self.state.has_filter() && is_less_than_half(&highest, &settled) => {
                return false;
            }
            (false, true) => log::warn!(
                "Stream {}: the inherited bookmark, {settled}, is above every row, so the stream goes on \
                 from {highest}. That is right if the newest rows were deleted or do not pass the `filter`. \
                 If the table was emptied and numbered again, clear the stream's state.",
                self.stream.id()
            ),
        }
        self.state.bookmark.fall_back_to(Some(highest));
        true
    }

    /// Where the last run had too many rows to remember one by one, it saved a hash for each bucket of them.
    /// This reads those rows without sending any, to find the buckets that are unchanged and can be skipped.
    async fn survey(&mut self, delivery: &mut Delivery) -> Result<(), S::Error> {
        let Some(mut survey) = delivery.survey() else {
            return Ok(());
        };
        let ranges = survey.ranges();
        let mut scan = self
            .source
            .scan(&self.state, Pass::Survey(&ranges), self.stream)
            .await?;
        while let Some(rows) = scan.next().await? {
            for row in &rows.tracked {
                survey.add(row.cursor.as_ref(), row.fingerprint);
            }
            self.stream.batches().discard(rows.batch);
        }
        survey.finish();
        Ok(())
    }

    /// Sends the rows that were not sent before, and then moves the bookmark.
    async fn send(&mut self, mut delivery: Delivery, mut scan: S::Scan) -> Result<(), S::Error> {
        while let Some(mut rows) = scan.next().await? {
            let mut repeats = Vec::new();
            for row in rows.tracked {
                if !delivery.admit(row.cursor.as_ref(), row.fingerprint) {
                    repeats.push(row.span);
                }
            }
            rows.batch.remove(&repeats);
            self.stream.send(rows.batch).await?;
            if let Some(resume_point) = scan.checkpoint(self.stream.is_ahead_of_checkpoint()) {
                self.state
                    .save_unfinished(delivery.clone(), resume_point, self.stream)?;
            }
        }
        self.state.bookmark.finish(delivery);
        self.source.finish(&mut self.state, &scan, self.stream).await?;
        self.state.save(self.stream)?;
        scan.close().await;
        Ok(())
    }
}

/// False for text, which has no magnitude.
fn is_less_than_half(value: &Cursor, whole: &Cursor) -> bool {
    match (value, whole) {
        (Cursor::Integer(value), Cursor::Integer(whole)) => *whole > 0 && *value < whole / 2,
        (Cursor::Decimal(value), Cursor::Decimal(whole)) => value.abs().double() < *whole,
        _ => false,
    }
}
