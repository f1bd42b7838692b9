//! Lists datasets and tables with their modified times, in few requests.
//!
//! `datasets.list` and `tables.list` do not return those times, so they come from queries. An asset that no
//! query covers is fetched in full, and its whole resource then serves as its version.

use std::collections::{BTreeMap, HashMap};

use chrono::DateTime;
use tidemark_protocol::assets::{AssetId, Listed};
use tidemark_protocol::{Error, Failure, Result};

use super::{CachedResource, concurrently, dataset_id, describe, table_id};
use crate::jobs::JOB_ID_PREFIX;
use crate::jobs::metadata::Row;
use crate::quote;
use crate::rest::ApiError;
use crate::rest::Found;
use crate::source::BigQuery;

/// A query may name 1,000 tables, but is slow to plan long before that.
const DATASETS_PER_QUERY: usize = 100;

/// `SCHEMATA` is billed as 10 MB and `datasets.get` is free, so up to this many datasets are just fetched.
const FEW_DATASETS: usize = 20;

#[derive(Default)]
struct Listing {
    timed: Vec<Listed<CachedResource>>,
    /// The assets that no query gave a time for.
    untimed: Vec<AssetId>,
    /// The datasets whose tables no query could list, and why.
    refused: Vec<(String, String)>,
}

impl BigQuery {
    pub(super) async fn list_assets(&self) -> Result<Vec<Listed<CachedResource>>> {
        let datasets = self.rest.datasets().await?;
        let mut by_location: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for dataset in &datasets {
            let name = dataset["datasetReference"]["datasetId"].as_str();
            let name = name.ok_or_else(|| Error::system("BigQuery listed a dataset without its id."))?;
            by_location
                .entry(dataset["location"].as_str())
                .or_default()
                .push(name);
        }

        let mut listing = Listing::default();
        for (location, names) in by_location {
            self.list_datasets(&names, location, &mut listing).await?;
            for names in names.chunks(DATASETS_PER_QUERY) {
                self.list_tables(names, location, &mut listing).await?;
            }
        }

        let Listing {
            mut timed,
            mut untimed,
            refused,
        } = listing;
        if let Some((first, reason)) = refused.first() {
            log::warn!(
                "The modified times of tables cannot be queried in {} of {} datasets, such as {first}, so \
                 each table there is fetched on every run. To avoid those requests, grant BigQuery Job User \
                 on the billing project and BigQuery Data Viewer on the datasets. {reason}",
                refused.len(),
                datasets.len()
            );
        }
        let tables = concurrently(
            refused
                .iter()
                .map(|(dataset, _)| self.table_ids(dataset))
                .collect(),
        )
        .await?;
        untimed.extend(tables.into_iter().flatten());
        untimed.retain(|id| self.settings.includes(&id.name));
        let fetched = concurrently(untimed.into_iter().map(|id| self.fetch(id)).collect()).await?;
        timed.extend(fetched.into_iter().flatten());
        // Leave out the connector's own result tables, which exist only during a run.
        timed.retain(|Listed { id, .. }| {
            let is_in_results =
                id.name.namespace.is_some() && id.name.namespace == self.config.results_dataset;
            !(is_in_results && id.name.name.starts_with(JOB_ID_PREFIX))
        });
        timed.sort_by(|a, b| a.id.path.cmp(&b.id.path));
        Ok(timed)
    }

    async fn list_datasets(
        &self,
        names: &[&str],
        location: Option<&str>,
        listing: &mut Listing,
    ) -> Result<()> {
        let mut times = HashMap::new();
        if names.len() > FEW_DATASETS
            && let Some(region) = location
        {
            let sql = format!(
                "SELECT schema_name, UNIX_MILLIS(creation_time), UNIX_MILLIS(last_modified_time) \
                 FROM {}.{}.INFORMATION_SCHEMA.SCHEMATA",
                quote::name(&self.rest.project),
                quote::name(&format!("region-{}", region.to_lowercase()))
            );
            // This query needs a role on the whole project, which many accounts lack. Their datasets are
            // fetched one by one.
            for row in self.try_query(&sql, location).await?.unwrap_or_default() {
                if let Ok([Some(name), Some(created), Some(modified)]) = <[_; 3]>::try_from(row) {
                    times.insert(name, (created, modified));
                }
            }
        }
        for name in names {
            let id = dataset_id(&self.rest.project, name);
            match times.get(*name) {
                Some((created, modified)) => listing.timed.push(listed_with_times(id, created, modified)),
                None => listing.untimed.push(id),
            }
        }
        Ok(())
    }

    async fn list_tables(
        &self,
        datasets: &[&str],
        location: Option<&str>,
        listing: &mut Listing,
    ) -> Result<()> {
        let mut groups = vec![datasets];
        while let Some(datasets) = groups.pop() {
            match self.table_times(datasets, location).await? {
                Ok(rows) => {
                    for row in &rows {
                        listing.add_table(&self.rest.project, row)?;
                    }
                }
                // One denied dataset fails the whole query, so split the group to find it. That is pointless
                // if the account may not run jobs at all.
                Err(error)
                    if datasets.len() > 1 && !error.find_cause().is_some_and(ApiError::denies_jobs) =>
                {
                    groups.extend(datasets.chunks(datasets.len().div_ceil(2)).rev());
                }
                Err(error) => {
                    listing.refused.extend(
                        datasets
                            .iter()
                            .map(|name| ((*name).to_owned(), error.to_string())),
                    );
                }
            }
        }
        Ok(())
    }

    /// `__TABLES__` is free, and unlike `INFORMATION_SCHEMA.TABLES` it has the modified time.
    async fn table_times(&self, datasets: &[&str], location: Option<&str>) -> Result<Result<Vec<Row>>> {
        let project = quote::name(&self.rest.project);
        let select = |dataset: &&str| {
            let dataset = quote::name(dataset);
            format!(
                "SELECT dataset_id, table_id, creation_time, last_modified_time FROM \
                 {project}.{dataset}.__TABLES__"
            )
        };
        let sql = datasets
            .iter()
            .map(select)
            .collect::<Vec<_>>()
            .join(" UNION ALL ");
        self.try_query(&sql, location).await
    }

    /// The inner error is a refusal, after which the caller tries another way. The outer error is an outage,
    /// which fails the listing.
    async fn try_query(&self, sql: &str, location: Option<&str>) -> Result<Result<Vec<Row>>> {
        match self.rest.metadata_query(sql, location).await {
            Err(error) if error.failure() == Failure::Transient => Err(error),
            answer => Ok(answer),
        }
    }

    async fn table_ids(&self, dataset: &str) -> Result<Vec<AssetId>> {
        let tables = match self.rest.tables(dataset).await {
            Err(error) if error.failure() == Failure::Config => {
                log::warn!("The tables of dataset {dataset} cannot be listed, and are left out: {error}");
                return Ok(Vec::new());
            }
            tables => tables?,
        };
        let names = tables
            .iter()
            .filter_map(|table| table["tableReference"]["tableId"].as_str());
        Ok(names
            .map(|name| table_id(&self.rest.project, dataset, name))
            .collect())
    }

    async fn fetch(&self, id: AssetId) -> Result<Option<Listed<CachedResource>>> {
        Ok(match self.resource(&id).await? {
            Found::Present(resource) => {
                let text = resource.to_string();
                let mut listed = Listed::new(id, Some(text.as_str().into()), &text);
                listed.update_time = describe::time(&resource["lastModifiedTime"]);
                Some(listed)
            }
            // Listed, so that `describe` reports the denial.
            Found::Denied(_) => Some(Listed::new(id, None, "denied")),
            Found::Missing => None,
        })
    }
}

impl Listing {
    fn add_table(&mut self, project: &str, row: &Row) -> Result<()> {
        let [Some(dataset), Some(table), created, modified] = row.as_slice() else {
            return Err(Error::system("BigQuery listed a table without its name."));
        };
        let id = table_id(project, dataset, table);
        match created.as_ref().zip(modified.as_ref()) {
            Some((created, modified)) => self.timed.push(listed_with_times(id, created, modified)),
            None => self.untimed.push(id),
        }
        Ok(())
    }
}

/// Lists an asset whose version is its creation and modified times, both in milliseconds.
fn listed_with_times(id: AssetId, created: &str, modified: &str) -> Listed<CachedResource> {
    let mut listed = Listed::new(id, None, format!("{created} {modified}"));
    listed.update_time = modified.parse().ok().and_then(DateTime::from_timestamp_millis);
    listed
}
