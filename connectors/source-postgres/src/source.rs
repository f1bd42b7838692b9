//! The connector, as the protocol crate sees it.

use std::sync::Arc;

use tidemark_protocol::{Error, Result, Settings, Source, Stream, StreamWriter};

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

impl Source for Postgres {
    const NAME: &'static str = "postgres";
    type Config = Config;
    type State = read::State;

    async fn connect(config: Config, settings: &Settings) -> Result<Self> {
        if !matches!(config.replication_method, ReplicationMethod::Standard) {
            return Err(Error::config("This `replication_method` is not available. Use `Standard`."));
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

    async fn close(&self) {
        self.database.close().await;
    }
}
