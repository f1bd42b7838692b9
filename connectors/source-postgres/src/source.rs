//! The connector, as the protocol crate sees it.

use std::sync::Arc;

use tidemark_protocol::assets::Assets;
use tidemark_protocol::{Error, Result, Settings, Source, Stream, StreamId, StreamWriter};
use tidemark_sql::StreamOptions;

use crate::config::{Config, ReplicationMethod};
use crate::database::Database;
use crate::read::{self, OpenWriters};
use crate::{check, discover};

pub(crate) struct Postgres {
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) database: Arc<Database>,
    pub(crate) writers: OpenWriters,
}

impl Postgres {
    pub(crate) fn stream_options(&self, id: &StreamId) -> StreamOptions {
        self.settings
            .stream(id)
            .entry
            .and_then(|entry| self.config.streams.get(entry))
            .cloned()
            .unwrap_or_default()
    }
}

impl Source for Postgres {
    const NAME: &'static str = "postgres";
    type Config = Config;
    type State = read::State;

    async fn connect(config: Config, settings: &Settings) -> Result<Self> {
        if config.replication_method == ReplicationMethod::Cdc {
            return Err(Error::config(
                "`replication_method` CDC is not available. Use `Standard` or `Xmin`.",
            ));
        }
        let database = Arc::new(Database::open(&config).await?);
        Ok(Self { config, settings: settings.clone(), database, writers: OpenWriters::default() })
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

    async fn read(&self, stream: &mut StreamWriter<Self::State>) -> Result<()> {
        read::stream(self, stream).await
    }

    fn assets(&self) -> Option<&impl Assets> {
        Some(self)
    }

    fn summarize(state: &Self::State) -> Option<String> {
        Some(match state {
            read::State::Scan(_) => "in the middle of a full refresh".to_owned(),
            read::State::Cursor(position) => position.summary(),
            read::State::Inherited(_) => "as Airbyte left it".to_owned(),
        })
    }

    fn adopt_state(saved: &serde_json::Value) -> Option<Self::State> {
        read::Inherited::from_airbyte(saved).map(read::State::Inherited)
    }

    async fn close(&self) {
        self.database.close().await;
    }
}
