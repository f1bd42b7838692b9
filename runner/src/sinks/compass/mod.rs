//! Keeps Compass's entities and edges in step with `_assets`.
//!
//! Records are sent in batches, one after another, and those of a batch in parallel. A batch holds no URN
//! twice, and either deletions or upserts, as a deletion also closes other assets' edges. A checkpoint
//! is durable once every batch before it has succeeded; after a failure, none is.

mod asset;
mod edges;

use std::collections::{BTreeMap, HashSet};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use asset::AssetChange;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidemark_protocol::{Error, Result, assets};

use super::{Record, Sink, SinkConfig};
use crate::common::compass::Client;
use crate::recipe::Recipe;
use crate::source::selection::Selection;
use crate::state::RawState;

const DEFAULT_CONCURRENCY: usize = 8;
const BATCH_RECORDS: usize = 256;
const BATCH_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys such as `host` and `headers`")]
pub(crate) struct Config {
    host: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    max_concurrency: Option<usize>,
}

impl Config {
    fn connect(&self, recipe: &Recipe) -> Result<Client> {
        let mut headers = Vec::new();
        for (name, value) in &self.headers {
            headers.push((name.clone(), recipe.expand(value)?));
        }
        Client::new(&recipe.expand(&self.host)?, &headers)
            .map_err(|error| recipe.error_at("compass", error.to_string()))
    }
}

impl SinkConfig for Config {
    fn check(&self, recipe: &Recipe, _: &Selection) -> Result<()> {
        require_api(&self.connect(recipe)?)
    }

    fn open(&self, recipe: &Recipe, selection: &Selection) -> Result<Box<dyn Sink>> {
        let assets_index = selection.ids().position(|id| *id == assets::stream_id());
        let client = self.connect(recipe)?;
        if assets_index.is_some() {
            require_api(&client)?;
        } else {
            log::warn!("Compass gets nothing from this run, which does not read `_assets`.");
        }
        Ok(Box::new(CompassSink {
            client,
            // Meteor's recipes say 0 for no limit.
            concurrency: self
                .max_concurrency
                .filter(|limit| *limit > 0)
                .unwrap_or(DEFAULT_CONCURRENCY),
            assets_index,
            batch: Vec::new(),
            urns: HashSet::new(),
            batch_bytes: 0,
            latest_checkpoint: 0,
            failure: OnceLock::new(),
        }))
    }

    fn takes_only_assets(&self) -> bool {
        true
    }
}

struct CompassSink {
    client: Client,
    concurrency: usize,
    /// The index of `_assets` in the selection.
    assets_index: Option<usize>,
    batch: Vec<AssetChange>,
    /// The URNs in the batch.
    urns: HashSet<String>,
    batch_bytes: usize,
    latest_checkpoint: u64,
    /// The first error. It is returned from then on, so that no later checkpoint counts as durable.
    failure: OnceLock<Error>,
}

/// Makes a read that finds nothing, which a Compass without entities and edges refuses.
fn require_api(client: &Client) -> Result<()> {
    let nothing = json!({"urn": "urn:tidemark:check", "current_only": true});
    client.call::<Map<String, Value>>("GetEdges", &nothing).map(drop)
}

impl CompassSink {
    fn flush(&mut self) -> Result<()> {
        let next = AtomicUsize::new(0);
        let work = || {
            while self.failure.get().is_none()
                && let Some(change) = self.batch.get(next.fetch_add(1, Ordering::Relaxed))
            {
                if let Err(error) = change.apply(&self.client) {
                    self.failure.get_or_init(|| error.context(&change.urn));
                }
            }
        };
        thread::scope(|scope| {
            for _ in 0..self.concurrency.min(self.batch.len()) {
                scope.spawn(work);
            }
        });
        self.batch.clear();
        self.urns.clear();
        self.batch_bytes = 0;
        match self.failure.get() {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }
}

impl Sink for CompassSink {
    fn write(&mut self, record: &Record<'_>) -> Result<()> {
        if Some(record.stream_index) != self.assets_index {
            return Ok(());
        }
        let change = AssetChange::parse(record)?;
        let is_full = self.batch.len() >= BATCH_RECORDS || self.batch_bytes >= BATCH_BYTES;
        let must_wait = self.urns.contains(&change.urn)
            || self
                .batch
                .last()
                .is_some_and(|last| last.is_deletion != change.is_deletion);
        if is_full || must_wait {
            self.flush()?;
        }
        self.batch_bytes += record.data.len();
        self.urns.insert(change.urn.clone());
        self.batch.push(change);
        Ok(())
    }

    fn checkpoint(&mut self, number: u64, _: &RawState) -> Result<()> {
        self.latest_checkpoint = number;
        Ok(())
    }

    fn durable(&mut self) -> Result<u64> {
        self.flush()?;
        Ok(self.latest_checkpoint)
    }

    fn finish(&mut self, _: &[bool]) -> Result<()> {
        self.flush()
    }
}
