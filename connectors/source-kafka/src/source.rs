//! The connector, as the protocol crate sees it.

use std::sync::Arc;

use tidemark_protocol::assets::Assets;
use tidemark_protocol::{Error, Result, Settings, Source, Stream, StreamWriter};

use crate::config::Config;
use crate::read::{self, State};
use crate::session::Session;

pub(crate) struct Kafka(pub(crate) Arc<Session>);

impl Kafka {
    /// Starts work on a thread of its own, so that a signal is still answered while the client blocks.
    pub(crate) fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Session) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        let session = self.0.clone();
        on_thread(move || work(&session))
    }
}

fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let thread = tokio::task::spawn_blocking(work);
    async { thread.await.map_err(Error::system)? }
}

impl Source for Kafka {
    const NAME: &'static str = "kafka";
    type Config = Config;
    type State = State;

    async fn connect(config: Config, settings: &Settings) -> Result<Self> {
        let settings = settings.clone();
        on_thread(|| Session::open(config, settings))
            .await
            .map(|session| Self(Arc::new(session)))
    }

    fn identity(&self) -> &str {
        &self.0.cluster.id
    }

    async fn check(&self) -> Vec<Error> {
        self.blocking(Session::problems)
            .await
            .unwrap_or_else(|error| vec![error])
    }

    async fn discover(&self) -> Result<Vec<Stream>> {
        self.blocking(Session::discover).await
    }

    async fn read(&self, stream: &mut StreamWriter<State>) -> Result<()> {
        read::stream(self, stream).await
    }

    fn assets(&self) -> Option<&impl Assets> {
        Some(self)
    }

    fn summarize(state: &State) -> Option<String> {
        Some(state.summary())
    }
}
