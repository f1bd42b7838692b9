//! The connector, as the protocol crate sees it.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use tidemark_http::Endpoint;
use tidemark_protocol::assets::Assets;
use tidemark_protocol::{
    Error, Failure, Result, Settings, Source, Stream, StreamId, StreamKeys, StreamWriter,
};
use tidemark_table::StreamOptions;

use crate::check;
use crate::config::Config;
use crate::credentials::Credentials;
use crate::read::{self, State};
use crate::rest::{CONCURRENCY, Found, Rest};
use crate::storage::Storage;
use crate::table::{Table, TableId};

pub(crate) struct BigQuery {
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) rest: Arc<Rest>,
    pub(crate) storage: Option<Storage>,
}

impl Source for BigQuery {
    const NAME: &'static str = "bigquery";
    const STREAM_KEYS: Option<StreamKeys> = Some(StreamKeys::of::<StreamOptions>());
    type Config = Config;
    type State = State;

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
        let credentials = match storage.iter().chain([&api]).all(Endpoint::is_plain) {
            true => None,
            false => Some(Arc::new(Credentials::new(&config)?)),
        };
        Ok(Self {
            rest: Arc::new(Rest::new(&config, api, credentials.clone())?),
            storage: storage
                .map(|endpoint| Storage::new(&config, &endpoint, credentials))
                .transpose()?,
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
        let described = stream::iter(self.readable_tables().await?)
            .map(async |id| self.describe(&id).await)
            .buffered(CONCURRENCY);
        let streams = described.try_filter_map(async |table| {
            let stream = table.and_then(|table| table.to_common().stream(false));
            Ok(stream.map(|mut stream| {
                stream.is_resumable = true;
                stream
            }))
        });
        streams.try_collect().await
    }

    async fn read(&self, stream: &mut StreamWriter<State>) -> Result<()> {
        read::stream(self, stream).await
    }

    fn assets(&self) -> Option<&impl Assets> {
        Some(self)
    }

    fn shrink_state(state: &mut State, max_hashes: usize) {
        state.shrink(max_hashes);
    }

    fn summarize(state: &State) -> Option<String> {
        Some(state.summary())
    }

    fn adopt_state(saved: &Value) -> Option<State> {
        State::from_airbyte(saved)
    }

    async fn close(&self) {
        self.rest.cancel().await;
    }
}

impl BigQuery {
    pub(crate) fn options(&self, id: &StreamId) -> Result<StreamOptions> {
        StreamOptions::of(id, &self.settings)
    }

    /// The tables and views that the config lets through, in order.
    pub(crate) async fn readable_tables(&self) -> Result<Vec<TableId>> {
        let datasets = self.rest.datasets().await?;
        let names: Vec<_> = datasets
            .iter()
            .filter_map(|dataset| dataset["datasetReference"]["datasetId"].as_str())
            .map(str::to_owned)
            .collect();
        let listings = stream::iter(names).map(async |dataset| match self.rest.tables(&dataset).await {
            Err(error) if error.failure() == Failure::Config && self.config.dataset_id.is_none() => {
                log::warn!("The dataset {dataset} is left out. {error}");
                Ok(Vec::new())
            }
            listing => listing.map(|tables| {
                tables
                    .iter()
                    .filter_map(|table| TableId::deserialize(&table["tableReference"]).ok())
                    .collect()
            }),
        });
        let mut ids: Vec<TableId> = listings.buffered(CONCURRENCY).try_concat().await?;
        ids.retain(|id| self.settings.includes(&id.stream()));
        ids.sort_by_cached_key(|id| (id.dataset_id.clone(), id.table_id.clone()));
        Ok(ids)
    }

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
