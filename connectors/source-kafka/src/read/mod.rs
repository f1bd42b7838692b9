//! Reads a topic on a thread of its own, and writes its batches and checkpoints in order.
//!
//! | Module | Job |
//! |---|---|
//! | [`topic`] | Runs the read of one topic, and reacts to the outcome of each fetch |
//! | [`plan`], [`ends`] | Find where each partition starts and ends, and check the state against the log |
//! | [`fetch`], [`assignment`], [`fetch_size`], [`fetch_wait`] | Consume ranges of offsets |
//! | [`scan`], [`state`] | Decide which messages are sent, and what is saved |
//! | [`keyed`] | Guards streams that are keyed by `key_id` |
//! | [`sender`] | Passes batches and checkpoints from the reading thread to the writer |

mod assignment;
mod ends;
mod fetch;
mod fetch_size;
mod fetch_wait;
mod keyed;
mod plan;
mod scan;
mod sender;
mod state;
mod topic;

pub(crate) use fetch_size::FIRST_FETCH_BYTES;
pub(crate) use state::TopicState;
use tidemark_protocol::{Result, StreamWriter};

use self::sender::RecordSender;
use crate::record::Encoder;
use crate::source::Kafka;

pub(crate) async fn stream(kafka: &Kafka, writer: &mut StreamWriter<TopicState>) -> Result<()> {
    let saved = writer.state()?;
    let configured = writer.configured().clone();
    let batches = writer.batches();
    let (channel, mut received) = tokio::sync::mpsc::channel(2);
    let reading = kafka.blocking(move |session| {
        let name = &configured.stream.name;
        let policy = session.config.on_bad_message;
        let encoder = Encoder::new(
            &configured,
            session.decoders(name)?,
            policy,
            keyed::is_keyed(&configured),
        )?;
        let sender = RecordSender::new(encoder, batches, channel);
        topic::read(session, &configured, saved, sender)
            .inspect_err(|error| session.cluster.note_failure(Some(name), error))
    });
    while let Some((batch, state)) = received.recv().await {
        writer.send(batch).await?;
        if let Some(state) = state {
            writer.checkpoint(&state)?;
        }
    }
    reading.await
}
