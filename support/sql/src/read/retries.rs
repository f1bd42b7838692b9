//! Has a stream go on from its last checkpoint after a transient failure.
//!
//! An attempt starts from that checkpoint as a new run would, and is made only if no record was sent after it.
//! So it skips no row and repeats none.

use std::time::Duration;

use tidemark_protocol::{Error, Failure, Result, StreamWriter};

use super::State;
use crate::pool::{Connect, Pool};

/// Failures in a row, with no checkpoint between them, that are tried again.
const RETRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// A source that can try to read a stream.
pub trait Attempt: Sync {
    /// Where its connections lead.
    type Server: Connect;

    /// Its connections.
    fn pool(&self) -> &Pool<Self::Server>;

    /// Opens the stream's table and reads it from the last checkpoint, after so many `failures` in a row.
    fn attempt(
        &self,
        stream: &mut StreamWriter<State>,
        failures: u32,
        trailer: Option<&[u8]>,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// Reads a stream until that succeeds or fails for good. With a `trailer`, it is a snapshot for change data capture.
pub(super) async fn with_retries(
    source: &impl Attempt,
    stream: &mut StreamWriter<State>,
    trailer: Option<&[u8]>,
) -> Result<()> {
    let mut retries = Retries::default();
    while let Err(error) = source.attempt(stream, retries.failures, trailer).await {
        retries.pause(error, stream, source.pool()).await?;
        drop(source.pool().take_idle());
    }
    Ok(())
}

#[derive(Default)]
struct Retries {
    failures: u32,
    /// How many the stream had made at the last failure.
    checkpoints: u64,
}

impl Retries {
    /// Waits before the next attempt, or gives the error back if there is to be none.
    async fn pause(
        &mut self,
        error: Error,
        stream: &StreamWriter<State>,
        pool: &Pool<impl Connect>,
    ) -> Result<()> {
        if std::mem::replace(&mut self.checkpoints, stream.checkpoints()) < stream.checkpoints() {
            self.failures = 0;
        }
        // A retry past the checkpoint would hide duplicates in a run that succeeds.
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
        tokio::time::sleep(FIRST_PAUSE * 2_u32.pow(self.failures)).await;
        self.failures += 1;
        Ok(())
    }
}
