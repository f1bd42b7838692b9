//! Retries a stream from its last checkpoint after a transient failure.
//!
//! An attempt starts from that checkpoint as a new run would, and is made only if no record was sent after
//! the checkpoint. So a retry skips no row and repeats none.

use std::time::Duration;

use tidemark_protocol::{Backoff, Error, Failure, Result, StreamWriter};

use super::{ReadMode, StreamState};
use crate::backend::Backend;
use crate::pool::{Connect, Pool};

/// How many failures in a row, with no checkpoint between them, are tried again.
const RETRIES: u32 = 4;
/// How often the count of failures may start again when a table is compared.
const COMPARE_RESTARTS: u32 = 20;
const FIRST_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Retries {
    failures: u32,
    backoff: Backoff,
    /// How many checkpoints the stream had made at the last failure.
    checkpoints: u64,
    /// How often a checkpoint may still start the count of failures again.
    restarts_left: u32,
}

impl Retries {
    pub(crate) fn new(mode: &ReadMode) -> Self {
        // Each attempt compares the table from its start. While rows are written it always makes a checkpoint,
        // even if it always fails at the same place.
        let restarts_left = match mode {
            ReadMode::Compare(_) => COMPARE_RESTARTS,
            _ => u32::MAX,
        };
        Self {
            failures: 0,
            backoff: Backoff::new(FIRST_PAUSE),
            checkpoints: 0,
            restarts_left,
        }
    }

    /// How many attempts in a row have failed.
    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }

    /// Waits before the next attempt, or returns the error if there must be none.
    pub(crate) async fn pause(
        &mut self,
        error: Error,
        stream: &StreamWriter<StreamState<impl Backend>>,
        pool: &Pool<impl Connect>,
    ) -> Result<()> {
        if stream.checkpoints() > self.checkpoints && self.restarts_left > 0 {
            self.checkpoints = stream.checkpoints();
            self.restarts_left -= 1;
            self.failures = 0;
            self.backoff = Backoff::new(FIRST_PAUSE);
        }
        // If records were sent after the checkpoint, a retry would repeat them in a run that then succeeds.
        if error.failure() != Failure::Transient || stream.is_ahead_of_checkpoint() || pool.has_given_up() {
            return Err(error);
        }
        if self.failures == RETRIES {
            // The other streams would each wait as long for the same server.
            if pool.is_unreachable() {
                pool.give_up(&error);
            }
            return Err(error);
        }
        log::warn!(
            "Stream {} goes on from its last checkpoint after a failure: {error}",
            stream.id()
        );
        self.backoff.wait().await;
        self.failures += 1;
        // The idle connections have probably failed too.
        pool.take_idle();
        Ok(())
    }
}
