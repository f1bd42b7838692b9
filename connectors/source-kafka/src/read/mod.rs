//! Reads a topic on a thread of its own, and hands its batches and checkpoints to stdout in order.

mod assignment;
mod ends;
mod fetch;
mod fetcher;
mod keyed;
mod outbox;
mod position;
mod scan;
mod topic;

pub(crate) use position::State;
use tidemark_protocol::{Result, StreamWriter, SyncMode};

use self::outbox::Outbox;
use crate::config::StartFrom;
use crate::record::Encoder;
use crate::source::Kafka;

pub(crate) async fn stream(kafka: &Kafka, writer: &mut StreamWriter<State>) -> Result<()> {
    let (saved, configured, batches) = (writer.state()?, writer.configured().clone(), writer.batches());
    let (sender, mut parcels) = tokio::sync::mpsc::channel(2);
    let reading = kafka.blocking(move |session| {
        let name = &configured.stream.name;
        let settings = session.settings.stream(&configured.stream.id());
        if settings.lookback.is_some() {
            log::info!("`lookback` has no effect on the topic {name}: offsets find a late message whatever its timestamp.");
        }
        let needs_keys = keyed::is_keyed(&configured);
        let encoder = Encoder::new(&configured, session.decoders(name)?, session.config.on_bad_message, needs_keys)?;
        let window = scan::times(settings.window.start(), settings.window.end());
        // A full refresh that began at the group's offsets would overwrite the older messages with nothing.
        let starts_at_group = session.config.start_from == StartFrom::ConsumerGroup && configured.sync_mode == SyncMode::Incremental;
        let group = session.config.group_id.as_deref().filter(|_| starts_at_group);
        let outbox = Outbox::new(encoder, batches, sender);
        topic::read(session, &configured, window, (saved, group), outbox)
            .inspect_err(|error| session.cluster.note_failure(Some(name), error))
    });
    while let Some((batch, state)) = parcels.recv().await {
        writer.send(batch).await?;
        state.map_or(Ok(()), |state| writer.checkpoint(&state))?;
    }
    reading.await
}
