//! Gathers records into batches, and says when a checkpoint is due.

use std::time::{Duration, Instant};

use rdkafka::message::BorrowedMessage;
use tidemark_protocol::{Batch, Batches, Error, Result};
use tokio::sync::mpsc::Sender;

use super::State;
use crate::record::Encoder;

const BATCH_BYTES: usize = 512 << 10;
const CHECKPOINT_RECORDS: u64 = 50_000;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);

/// Records, and the state that holds once they are written.
type Parcel = (Batch, Option<State>);

pub(super) struct Outbox {
    pub(super) encoder: Encoder,
    batches: Batches,
    batch: Batch,
    sender: Sender<Parcel>,
    unsaved: u64,
    saved_at: Instant,
}

impl Outbox {
    pub(super) fn new(encoder: Encoder, batches: Batches, sender: Sender<Parcel>) -> Self {
        Self {
            encoder,
            batch: batches.empty(),
            batches,
            sender,
            unsaved: 0,
            saved_at: Instant::now(),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, message: &BorrowedMessage<'_>) -> Result<()> {
        self.encoder.push(message, &mut self.batch)?;
        self.unsaved += 1;
        if self.batch.size() >= BATCH_BYTES {
            self.send(None)
        } else {
            Ok(())
        }
    }

    #[inline]
    pub(super) fn is_checkpoint_due(&self, now: Instant) -> bool {
        self.unsaved >= CHECKPOINT_RECORDS || now >= self.saved_at + CHECKPOINT_INTERVAL
    }

    pub(super) fn checkpoint(&mut self, state: State) -> Result<()> {
        self.send(Some(state))?;
        (self.unsaved, self.saved_at) = (0, Instant::now());
        Ok(())
    }

    fn send(&mut self, state: Option<State>) -> Result<()> {
        let batch = std::mem::replace(&mut self.batch, self.batches.empty());
        self.sender
            .blocking_send((batch, state))
            .map_err(|_| Error::transient("The read was abandoned."))
    }
}
