//! Lists datasets and tables, page by page. A list of tables is checked against BigQuery's own count.

use std::time::Duration;

use serde_json::Value;
use tidemark_protocol::{Error, Result};

use crate::rest::Rest;

/// A new table can be counted before it is listed, so a short list is requested again after each of these
/// delays.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

struct Listing {
    items: Vec<Value>,
    /// The lowest total that a page gave. Tables may come and go between pages.
    total: Option<u64>,
}

impl Rest {
    /// The REST resources of the datasets to read.
    pub(crate) async fn datasets(&self) -> Result<Vec<Value>> {
        if let Some(dataset) = &self.dataset {
            return Ok(vec![
                self.get(self.url(&self.project, &["datasets", dataset], &[]))
                    .await?,
            ]);
        }
        // Without `all`, BigQuery leaves out datasets whose names start with an underscore.
        let mut datasets = self
            .list(&["datasets"], "datasets", &[("all", "true")])
            .await?
            .items;
        datasets.retain(|dataset| {
            !dataset["datasetReference"]["datasetId"]
                .as_str()
                .is_some_and(is_anonymous)
        });
        Ok(datasets)
    }

    pub(crate) async fn tables(&self, dataset: &str) -> Result<Vec<Value>> {
        let mut pauses = RETRY_DELAYS.into_iter();
        loop {
            let Listing { items, total } = self.list(&["datasets", dataset, "tables"], "tables", &[]).await?;
            let Some(total) = total.filter(|total| *total > items.len() as u64) else {
                return Ok(items);
            };
            let Some(pause) = pauses.next() else {
                return Err(Error::transient(format!(
                    "BigQuery listed {} of the {} that it counts in the dataset {dataset}. Run \
                     again later.",
                    items.len(),
                    tidemark_protocol::counted(total, "table")
                )));
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn list(&self, path: &[&str], key: &str, parameters: &[(&str, &str)]) -> Result<Listing> {
        let mut listing = Listing {
            items: Vec::new(),
            total: None,
        };
        let mut token: Option<String> = None;
        loop {
            let mut query = [parameters, &[("maxResults", "1000")]].concat();
            if let Some(token) = &token {
                query.push(("pageToken", token));
            }
            let mut page: Value = self.get(self.url(&self.project, path, &query)).await?;
            if let Some(location) = page["unreachable"].get(0) {
                return Err(Error::transient(format!(
                    "BigQuery cannot list the datasets in {location} just now. Run again later."
                )));
            }
            if let Some(Value::Array(found)) = page.get_mut(key) {
                listing.items.append(found);
            }
            if let Some(total) = page["totalItems"].as_u64() {
                listing.total = Some(listing.total.unwrap_or(total).min(total));
            }
            token = page["nextPageToken"]
                .as_str()
                .filter(|token| !token.is_empty())
                .map(str::to_owned);
            if token.is_none() {
                return Ok(listing);
            }
        }
    }
}

/// Whether BigQuery made a dataset itself, for cached query results or a script's temporary tables. It names
/// those `_` or `_script`, and then 40 hexadecimal digits.
fn is_anonymous(dataset: &str) -> bool {
    let digits = dataset
        .strip_prefix("_script")
        .or_else(|| dataset.strip_prefix('_'));
    digits.is_some_and(|digits| digits.len() == 40 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
