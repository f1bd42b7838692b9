//! The `Source` implementation: connects, discovers tables, and hands each stream to [`read`].

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use tidemark_http::Endpoint;
use tidemark_protocol::assets::Assets;
use tidemark_protocol::{
    Error, Failure, Result, Settings, Source, Stream, StreamId, StreamKeys, StreamWriter,
};
use tidemark_table::{PrivateColumns, QueryStream, StreamOptions};

use crate::check;
use crate::config::Config;
use crate::credentials::Credentials;
use crate::read::{self, StreamState};
use crate::rest::{CONCURRENCY, Found, Rest};
use crate::storage::Storage;
use crate::table::{Table, TableId};

pub(crate) struct BigQuery {
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) rest: Arc<Rest>,
    pub(crate) storage: Option<Storage>,
    pub(crate) private_columns: PrivateColumns,
    pub(crate) queries: Vec<QueryStream>,
}

impl Source for BigQuery {
    const NAME: &'static str = "bigquery";
    const STREAM_KEYS: Option<StreamKeys> = Some(StreamKeys::of::<StreamOptions>());
    type Config = Config;
    type State = StreamState;

    async fn connect(config: Config, settings: &Settings) -> Result<Self> {
        let api = Endpoint::new(
            "api_endpoint",
            config
                .api_endpoint
                .as_deref()
                .unwrap_or("https://bigquery.googleapis.com"),
        )?;
        let storage = match (config.storage_endpoint.as_deref(), &config.api_endpoint) {
            _ if !config.use_storage_read_api => None,
            (Some(address), _) => Some(address),
            (None, None) => Some("https://bigquerystorage.googleapis.com"),
            (None, Some(_)) => {
                log::warn!(
                    "`api_endpoint` is set and `storage_endpoint` is not, so every table is read by a query."
                );
                None
            }
        };
        let storage = storage
            .map(|address| Endpoint::new("storage_endpoint", address))
            .transpose()?;
        // Plain HTTP is never sent credentials, so an emulator needs none.
        let needs_login = !api.is_plain() || storage.as_ref().is_some_and(|endpoint| !endpoint.is_plain());
        let credentials = if needs_login {
            Some(Arc::new(Credentials::new(&config)?))
        } else {
            None
        };
        Ok(Self {
            rest: Arc::new(Rest::new(&config, api, credentials.clone())?),
            storage: storage
                .map(|endpoint| Storage::new(&config, &endpoint, credentials))
                .transpose()?,
            private_columns: PrivateColumns::new(&config.hashing, settings)?,
            queries: QueryStream::list(settings, config.dataset_id.as_deref())?,
            settings: settings.clone(),
            config,
        })
    }

    fn identity(&self) -> &str {
        &self.config.project_id
    }

    async fn check(&self) -> Vec<Error> {
        check::problems(self).await.unwrap_or_else(|error| vec![error])
    }

    async fn discover(&self) -> Result<Vec<Stream>> {
        let mut tables = stream::iter(self.readable_tables().await?)
            .map(async |id| self.describe(&id).await)
            .buffered(CONCURRENCY);
        let mut described = Vec::new();
        while let Some(table) = tables.try_next().await? {
            described.extend(table.map(|table| table.to_common(&self.private_columns)));
        }
        let mut refused = Vec::new();
        for query in &self.queries {
            match self.describe_query(query).await {
                Ok(table) => described.push(table.to_common(&self.private_columns)),
                Err(error) => refused.push(query.refused(&error)),
            }
        }
        let refused_ids: Vec<_> = refused.iter().map(Stream::id).collect();
        self.private_columns.verify_entries(
            &described.iter().collect::<Vec<_>>(),
            &refused_ids,
            &self.settings,
        )?;

        let mut streams = Vec::new();
        for mut table in described {
            let applied = table.apply_entry(&self.options(&table.id)?, &self.private_columns);
            if let Some(mut stream) = table.with_problem(table.stream(false), applied) {
                // A read session can be resumed even if the table has no key.
                stream.is_resumable = true;
                streams.push(stream);
            }
        }
        streams.extend(refused);
        Ok(streams)
    }

    async fn verify_settings(&self, selected: &[StreamId]) -> Result<()> {
        if !self.private_columns.are_all_named_by(selected) {
            self.discover().await?;
        }
        Ok(())
    }

    async fn read(&self, stream: &mut StreamWriter<StreamState>) -> Result<()> {
        read::stream(self, stream).await
    }

    fn assets(&self) -> Option<&impl Assets> {
        Some(self)
    }

    fn shrink_state(state: &mut StreamState, max_hashes: usize) {
        if let StreamState::Cursor(state) = state {
            state.shrink(max_hashes);
        }
    }

    fn summarize(state: &StreamState) -> Option<String> {
        Some(state.summary())
    }

    fn adopt_state(saved: &Value) -> Option<StreamState> {
        StreamState::from_airbyte(saved)
    }

    async fn close(&self) {
        self.rest.cancel().await;
    }
}

impl BigQuery {
    pub(crate) fn options(&self, id: &StreamId) -> Result<StreamOptions> {
        StreamOptions::of(id, &self.settings)
    }

    /// The tables and views that the config selects, sorted by dataset and name.
    pub(crate) async fn readable_tables(&self) -> Result<Vec<TableId>> {
        let datasets = self.rest.datasets().await?;
        let names: Vec<_> = datasets
            .iter()
            .filter_map(|dataset| dataset["datasetReference"]["datasetId"].as_str())
            .map(str::to_owned)
            .collect();
        let listings = stream::iter(names).map(async |dataset| self.tables_in(&dataset).await);
        let mut ids: Vec<TableId> = listings.buffered(CONCURRENCY).try_concat().await?;
        let is_replaced = |id: &TableId| self.queries.iter().any(|query| query.id == id.stream());
        ids.retain(|id| self.settings.includes(&id.stream()) && !is_replaced(id));
        ids.sort_by_cached_key(|id| (id.dataset_id.clone(), id.table_id.clone()));
        Ok(ids)
    }

    /// A dataset that cannot be listed is skipped with a warning, unless the config names it.
    async fn tables_in(&self, dataset: &str) -> Result<Vec<TableId>> {
        let tables = match self.rest.tables(dataset).await {
            Ok(tables) => tables,
            Err(error) if error.failure() == Failure::Config && self.config.dataset_id.is_none() => {
                log::warn!("The dataset {dataset} is left out. {error}");
                return Ok(Vec::new());
            }
            Err(error) => return Err(error),
        };
        Ok(tables
            .iter()
            .filter_map(|table| TableId::deserialize(&table["tableReference"]).ok())
            .collect())
    }

    /// Fetches a table's metadata. Returns `None` if the table is gone or access to it is denied.
    pub(crate) async fn describe(&self, id: &TableId) -> Result<Option<Table>> {
        Ok(match self.rest.find(&id.path()).await? {
            Found::Present(table) => Some(table),
            Found::Missing => None,
            Found::Denied(error) => {
                log::warn!("The table {} is left out. {error}", id.stream());
                None
            }
        })
    }
}
