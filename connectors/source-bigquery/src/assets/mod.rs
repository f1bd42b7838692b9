//! Datasets, tables and views as assets.
//!
//! A listing omits whatever the role may not see, so an asset is reported as deleted only once BigQuery
//! answers "not found" for it or for its dataset. If BigQuery denies access instead, the stream fails,
//! because the copy of that asset would go stale.

mod describe;
mod lineage;
mod list;
mod tokens;

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tidemark_protocol::assets::{Asset, AssetId, Assets, Listed};
use tidemark_protocol::{Error, Result, StreamId};

use crate::rest::{CONCURRENCY, Found};
use crate::source::BigQuery;

/// An asset's REST resource, if the listing had to fetch it. It is kept as text, which takes a fraction of
/// the memory of a parsed value.
type CachedResource = Option<Box<str>>;

fn dataset_id(project: &str, dataset: &str) -> AssetId {
    AssetId::new("dataset", format!("{project}:{dataset}"), StreamId::bare(dataset))
}

fn table_id(project: &str, dataset: &str, table: &str) -> AssetId {
    AssetId::new(
        "table",
        format!("{project}:{dataset}.{table}"),
        StreamId::new(dataset, table),
    )
}

/// The dataset that contains an asset. For a dataset, its own name.
fn dataset_of(id: &AssetId) -> &str {
    id.name.namespace.as_deref().unwrap_or(&id.name.name)
}

/// Runs requests concurrently, and returns their results in order.
async fn concurrently<T>(requests: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(requests).buffered(CONCURRENCY).try_collect().await
}

/// Fails if any asset was denied. One error covers them all, because a lost role can deny thousands of
/// tables.
fn require_access(denied: &[(&AssetId, &Error)]) -> Result<()> {
    let Some(((id, error), others)) = denied.split_first() else {
        return Ok(());
    };
    let others = if others.is_empty() {
        String::new()
    } else {
        format!(" and {} more", others.len())
    };
    Err(Error::config(format!(
        "Access to {} {}{others} is denied, so changes there cannot be reported. {error} Or leave it out \
         with `exclude`, which takes `dataset` and `dataset.*`.",
        id.kind, id.name
    )))
}

impl BigQuery {
    async fn resource(&self, id: &AssetId) -> Result<Found<Value>> {
        match &id.name.namespace {
            Some(dataset) => {
                self.rest
                    .find(&["datasets", dataset, "tables", &id.name.name])
                    .await
            }
            None => self.rest.find(&["datasets", &id.name.name]).await,
        }
    }

    async fn fetched_resource(&self, listed: &Listed<CachedResource>) -> Result<Found<Value>> {
        match &listed.handle {
            Some(text) => serde_json::from_str(text)
                .map(Found::Present)
                .map_err(|error| Error::system("A cached resource is not valid JSON").with_cause(error)),
            None => self.resource(&listed.id).await,
        }
    }

    /// Whether an asset exists. The resource is dropped, to save memory.
    async fn presence(&self, id: &AssetId) -> Result<Found<()>> {
        Ok(match self.resource(id).await? {
            Found::Present(_) => Found::Present(()),
            Found::Missing => Found::Missing,
            Found::Denied(error) => Found::Denied(error),
        })
    }
}

impl Assets for BigQuery {
    type Handle = CachedResource;

    fn default_scope(&self) -> String {
        self.rest.project.clone()
    }

    async fn list(&self) -> Result<Vec<Listed<CachedResource>>> {
        self.list_assets().await
    }

    async fn describe(&self, listed: &[Listed<CachedResource>]) -> Result<Vec<Asset>> {
        let resources = concurrently(
            listed
                .iter()
                .map(|listed| self.fetched_resource(listed))
                .collect(),
        )
        .await?;
        let (mut assets, mut denied) = (Vec::new(), Vec::new());
        for (Listed { id, .. }, resource) in listed.iter().zip(&resources) {
            match resource {
                Found::Present(resource) => assets.push(describe::asset(&self.rest.project, id, resource)),
                Found::Denied(error) => denied.push((id, error)),
                Found::Missing => {}
            }
        }
        require_access(&denied)?;
        Ok(assets)
    }

    async fn confirm_gone(&self, missing: Vec<AssetId>) -> Result<Vec<AssetId>> {
        let mut by_dataset: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for id in &missing {
            if self
                .config
                .dataset_id
                .as_deref()
                .is_none_or(|only| only == dataset_of(id))
            {
                by_dataset.entry(dataset_of(id)).or_default().push(id);
            }
        }

        // Ask about datasets first: one that is missing or denied answers for all its tables.
        let datasets: Vec<_> = by_dataset
            .keys()
            .map(|name| dataset_id(&self.rest.project, name))
            .collect();
        let answers = concurrently(datasets.iter().map(|id| self.presence(id)).collect()).await?;
        let (mut gone, mut denied, mut tables) = (Vec::new(), Vec::new(), Vec::new());
        for (ids, answer) in by_dataset.into_values().zip(&answers) {
            match answer {
                Found::Missing => gone.extend(ids.into_iter().cloned()),
                Found::Denied(error) => denied.extend(ids.into_iter().map(|id| (id, error))),
                Found::Present(()) => tables.extend(ids.into_iter().filter(|id| id.name.namespace.is_some())),
            }
        }

        let answers = concurrently(tables.iter().map(|id| self.presence(id)).collect()).await?;
        for (id, answer) in tables.into_iter().zip(&answers) {
            match answer {
                Found::Missing => gone.push(id.clone()),
                Found::Denied(error) => denied.push((id, error)),
                Found::Present(()) => {}
            }
        }
        require_access(&denied)?;
        Ok(gone)
    }
}
