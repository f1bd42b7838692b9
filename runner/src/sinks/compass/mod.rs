//! Keeps Compass's entities and edges in step with `_assets`.
//!
//! Records are sent in batches, one after another, and those of a batch in parallel. A batch holds no URN
//! twice, and either deletions or upserts, as a deletion also closes other assets' edges. A checkpoint
//! is durable once every batch before it has succeeded; after a failure, none is.

mod change;
mod edges;

use std::collections::HashSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use change::Change;
use serde_json::{Map, Value, json};
use tidemark_protocol::{Error, Result, assets};

use super::{Record, Sink};
use crate::compass::Client;
use crate::recipe::{CompassEntry, Recipe};
use crate::selection::Selection;
use crate::states::State;

const DEFAULT_CONCURRENCY: usize = 8;
const BATCH_RECORDS: usize = 256;
const BATCH_BYTES: usize = 4 << 20;

pub(super) struct Compass {
    client: Client,
    concurrency: usize,
    /// The place of `_assets` in the selection.
    stream: Option<usize>,
    batch: Vec<Change>,
    urns: HashSet<String>,
    bytes: usize,
    latest: u64,
    failure: OnceLock<Error>,
}

fn connect(recipe: &Recipe, entry: &CompassEntry) -> Result<Client> {
    let headers = entry
        .headers
        .iter()
        .map(|(name, value)| Ok((name.clone(), recipe.expand(value)?)));
    Client::new(
        &recipe.expand(&entry.host)?,
        &headers.collect::<Result<Vec<_>>>()?,
    )
    .map_err(|error| recipe.mistake("compass", error.to_string()))
}

pub(super) fn check(recipe: &Recipe, entry: &CompassEntry) -> Result<()> {
    require_api(&connect(recipe, entry)?)
}

/// Makes a read that finds nothing, which a Compass without entities and edges refuses.
fn require_api(client: &Client) -> Result<()> {
    let nothing = json!({"urn": "urn:tidemark:check", "current_only": true});
    client.call::<Map<String, Value>>("GetEdges", &nothing).map(drop)
}

impl Compass {
    pub(super) fn open(recipe: &Recipe, entry: &CompassEntry, selection: &Selection) -> Result<Self> {
        let stream = selection
            .streams
            .iter()
            .position(|stream| stream.id == assets::stream_id());
        let client = connect(recipe, entry)?;
        if stream.is_some() {
            require_api(&client)?;
        } else {
            log::warn!("Compass gets nothing from this run, which does not read `_assets`.");
        }
        Ok(Self {
            client,
            // Meteor's recipes say 0 for no limit.
            concurrency: entry
                .max_concurrency
                .filter(|limit| *limit > 0)
                .unwrap_or(DEFAULT_CONCURRENCY),
            stream,
            batch: Vec::new(),
            urns: HashSet::new(),
            bytes: 0,
            latest: 0,
            failure: OnceLock::new(),
        })
    }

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
        self.bytes = 0;
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl Sink for Compass {
    fn write(&mut self, record: &Record<'_>) -> Result<()> {
        if Some(record.stream) != self.stream {
            return Ok(());
        }
        let change = Change::parse(record.data)?;
        let is_full = self.batch.len() >= BATCH_RECORDS || self.bytes >= BATCH_BYTES;
        let must_wait = self.urns.contains(&change.urn)
            || self
                .batch
                .last()
                .is_some_and(|last| last.is_deletion() != change.is_deletion());
        if is_full || must_wait {
            self.flush()?;
        }
        self.bytes += record.data.len();
        self.urns.insert(change.urn.clone());
        self.batch.push(change);
        Ok(())
    }

    fn checkpoint(&mut self, number: u64, _: &State) -> Result<()> {
        self.latest = number;
        Ok(())
    }

    fn durable(&mut self) -> Result<u64> {
        self.flush().map(|()| self.latest)
    }

    fn finish(&mut self, _: &[bool]) -> Result<()> {
        self.flush()
    }
}
