//! Decides whether a stream goes on from its last checkpoint after a failure.

use std::time::Duration;

use tidemark_protocol::{Error, Failure, Result, StreamWriter};

use super::State;

/// Failures in a row, with no checkpoint between them, that are tried again.
const RETRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// The failures of one stream.
#[derive(Default)]
pub struct Retries {
    /// How many attempts in a row have failed. Chunks shrink with each, in case they timed out.
    pub(super) failures: u32,
    checkpoints: u64,
}

impl Retries {
    /// Waits before the next attempt, or gives the error back if there is to be none.
    pub async fn pause(&mut self, error: Error, stream: &StreamWriter<State>) -> Result<()> {
        if std::mem::replace(&mut self.checkpoints, stream.checkpoints()) < stream.checkpoints() {
            self.failures = 0;
        }
        // A retry past the checkpoint would hide duplicates in a run that succeeds.
        if error.failure() != Failure::Transient
            || self.failures == RETRIES
            || stream.is_ahead_of_checkpoint()
        {
            return Err(error);
        }
        log::warn!("Stream {} goes on from its last checkpoint after a failure: {error}", stream.id());
        tokio::time::sleep(FIRST_PAUSE * 2_u32.pow(self.failures)).await;
        self.failures += 1;
        Ok(())
    }
}
