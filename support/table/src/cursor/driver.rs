//! Runs one read by a cursor.
//!
//! No row is lost, because the steps keep the order that `tidemark_protocol::cursor` requires: the mark, then the
//! open transactions, then the rows.
//!
//! A checkpoint saves the whole delivery with its resume point, so a resumed read finishes under the window, mark and
//! transactions that it began with. Rows pass through the delivery in the order in which they are sent, so a
//! checkpoint holds the fingerprints of exactly the rows before it.
//!
//! A bookmark holds only for the table that it was made on. So the table is reviewed first, and its new basis is saved
//! only together with the bookmark that the review leaves valid. A kill therefore forgets no change.

use tidemark_protocol::cursor::Delivery;
use tidemark_protocol::{StreamSettings, StreamWriter};

use super::lookback::lookback_for;
use super::{CursorScan, CursorSource, CursorState, Highest, Pass};

/// Sends the rows that `state` does not cover, and saves the new state.
///
/// If the table changed during the read, the saved state [is outdated](CursorState::is_outdated), and the caller must
/// open the table and read again.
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
    /// Returns whether a sample has confirmed the delivered rows.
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
            if self.follow_falling_cursor(mark.highest, is_confirmed) {
                break mark.value;
            }
            // The bookmark is now empty, so this happens only once.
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

    /// Takes the bookmark back if the table ends below it, since new rows can then get values that count as delivered.
    ///
    /// Returns false if the rows below the bookmark may be new too.
    fn follow_falling_cursor(&mut self, highest: Highest, is_confirmed: bool) -> bool {
        let is_time = self.state.kind().is_time();
        let bookmark = &mut self.state.bookmark;
        match highest {
            Highest::Unknown => {}
            Highest::Empty => bookmark.fall_back_to(None),
            Highest::BelowBookmark => return is_time || bookmark.settled().is_none(),
            Highest::Value(value) if Some(&value) >= bookmark.settled() => {}
            // A clock does not restart. But another tool may have saved a time that no row has reached.
            Highest::Value(value) if is_time => {
                if self.state.is_inherited {
                    bookmark.fall_back_to(Some(value));
                }
            }
            // Only the newest rows were deleted.
            Highest::Value(value) if is_confirmed => bookmark.fall_back_to(Some(value)),
            Highest::Value(_) => return false,
        }
        true
    }

    /// Finds the buckets that are unchanged, among rows that were too many to remember one by one.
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
