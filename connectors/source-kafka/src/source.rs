//! The [`Source`] implementation, which runs the blocking [`Session`] on threads of its own.

use std::sync::Arc;

use tidemark_protocol::assets::Assets;
use tidemark_protocol::{Error, Result, Settings, Source, Stream, StreamKeys, StreamWriter};

use crate::config::{Config, StreamOptions};
use crate::read::{self, TopicState};
use crate::session::Session;

pub(crate) struct Kafka {
    session: Arc<Session>,
}

impl Kafka {
    /// Starts `work` at once on another thread, so that a signal is still handled while librdkafka blocks.
    pub(crate) fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Session) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        let session = self.session.clone();
        spawn_blocking(move || work(&session))
    }
}

fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = tokio::task::spawn_blocking(work);
    async { task.await.map_err(Error::unexpected)? }
}

impl Source for Kafka {
    const NAME: &'static str = "kafka";
    const STREAM_KEYS: Option<StreamKeys> = Some(StreamKeys::of::<StreamOptions>());
    type Config = Config;
    type State = TopicState;

    async fn connect(config: Config, settings: &Settings) -> Result<Self> {
        let settings = settings.clone();
        let session = spawn_blocking(|| Session::open(config, settings)).await?;
        Ok(Self {
            session: Arc::new(session),
        })
    }

    fn identity(&self) -> &str {
        &self.session.cluster.id
    }

    async fn check(&self) -> Vec<Error> {
        self.blocking(Session::check)
            .await
            .unwrap_or_else(|error| vec![error])
    }

    async fn discover(&self) -> Result<Vec<Stream>> {
        self.blocking(Session::discover).await
    }

    async fn read(&self, stream: &mut StreamWriter<TopicState>) -> Result<()> {
        read::stream(self, stream).await
    }

    fn assets(&self) -> Option<&impl Assets> {
        Some(self)
    }

    fn summarize(state: &TopicState) -> Option<String> {
        Some(state.summary())
    }
}
