//! Gathers records into batches, and passes them and the checkpoints to the task that writes them.

use std::time::Instant;

use rdkafka::message::BorrowedMessage;
use tidemark_protocol::{Batch, Batches, CheckpointTimer, Error, Result};
use tokio::sync::mpsc::Sender;

use super::TopicState;
use crate::record::Encoder;

const BATCH_BYTES: usize = 512 << 10;

/// Carries a batch, and perhaps the state to save once the batch is written.
type Channel = Sender<(Batch, Option<TopicState>)>;

pub(super) struct RecordSender {
    pub(super) encoder: Encoder,
    batches: Batches,
    batch: Batch,
    channel: Channel,
    timer: CheckpointTimer,
}

impl RecordSender {
    pub(super) fn new(encoder: Encoder, batches: Batches, channel: Channel) -> Self {
        Self {
            encoder,
            batch: batches.empty(),
            batches,
            channel,
            timer: CheckpointTimer::default(),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, message: &BorrowedMessage<'_>) -> Result<()> {
        self.encoder.push(message, &mut self.batch)?;
        self.timer.count(1);
        if self.batch.size() >= BATCH_BYTES {
            self.send(None)?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn is_checkpoint_due(&self, now: Instant) -> bool {
        self.timer.is_due_at(now, 0)
    }

    pub(super) fn checkpoint(&mut self, state: TopicState) -> Result<()> {
        self.send(Some(state))?;
        self.timer.reset();
        Ok(())
    }

    fn send(&mut self, state: Option<TopicState>) -> Result<()> {
        let batch = std::mem::replace(&mut self.batch, self.batches.empty());
        self.channel
            .blocking_send((batch, state))
            .map_err(|_| Error::transient("The read was abandoned."))
    }
}
