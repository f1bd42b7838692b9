//! The connector, as the protocol crate sees it.

use std::sync::Arc;

use tidemark_protocol::assets::Assets;
use tidemark_protocol::{ChangeLog, Error, Result, Settings, Source, Stream, StreamId, StreamWriter};
use tidemark_sql::StreamOptions;
use tidemark_sql::read::{OpenWriters, State, until_current};

use crate::config::Config;
use crate::database::Database;
use crate::{check, discover, read};

pub(crate) struct Postgres {
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) database: Arc<Database>,
    pub(crate) writers: OpenWriters,
}

impl Postgres {
    pub(crate) fn stream_options(&self, id: &StreamId) -> StreamOptions {
        StreamOptions::of(id, &self.config.streams, &self.settings)
    }
}

impl Source for Postgres {
    const NAME: &'static str = "postgres";
    type Config = Config;
    type State = State;

    async fn connect(config: Config, settings: &Settings) -> Result<Self> {
        let database = Arc::new(Database::open(&config).await?);
        Ok(Self {
            config,
            settings: settings.clone(),
            database,
            writers: OpenWriters::default(),
        })
    }

    fn identity(&self) -> &str {
        &self.database.facts.identity
    }

    async fn check(&self) -> Vec<Error> {
        check::problems(self).await.unwrap_or_else(|error| vec![error])
    }

    async fn discover(&self) -> Result<Vec<Stream>> {
        discover::streams(self).await
    }

    async fn denial(&self, stream: &StreamId) -> Result<Option<String>> {
        discover::denial(self, stream).await
    }

    async fn read(&self, stream: &mut StreamWriter<Self::State>) -> Result<()> {
        until_current(self, stream, None).await
    }

    fn assets(&self) -> Option<&impl Assets> {
        Some(self)
    }

    fn change_log(&self) -> Option<&impl ChangeLog<State>> {
        self.config.cdc().map(|_| self)
    }

    fn shrink_state(state: &mut Self::State, max_hashes: usize) {
        state.shrink(max_hashes);
    }

    fn summarize(state: &Self::State) -> Option<String> {
        Some(state.summary())
    }

    fn adopt_state(saved: &serde_json::Value) -> Option<Self::State> {
        read::inherited::from_airbyte(saved).map(State::Inherited)
    }

    async fn close(&self) {
        self.database.close().await;
    }
}
