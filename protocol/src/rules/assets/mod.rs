//! The `_assets` stream: what a source holds, and what was created, updated or deleted since the last run.
//!
//! A connector opts in by implementing [`Assets`]. It lists cheaply, and describes only what may have
//! changed.

mod asset;
mod inventory;
mod sync;

pub use asset::{Asset, AssetId, Edge, Listed};
pub(crate) use inventory::Inventory;
pub(crate) use sync::{read, stream};

use crate::{Result, StreamId};

/// The id of the `_assets` stream.
pub fn stream_id() -> StreamId {
    StreamId::bare("_assets")
}

/// The tables, topics, models or pages of a source.
pub trait Assets: Sync {
    /// What `describe` needs to fetch a listed asset, such as the server's own id for it.
    type Handle: Send + Sync;

    /// The scope part of URNs, unless the config sets one: the host, project, organisation or cluster.
    fn default_scope(&self) -> String;

    /// Tells the connector which scope is in use. Called before anything is listed.
    fn use_scope(&self, _scope: &str) {}

    /// Whether an asset that is missing from the listing turned out to belong to another source, under the
    /// same URN. Such an asset is forgotten, and no deletion is sent.
    fn is_foreign(&self, _id: &AssetId) -> bool {
        false
    }

    /// A value that changes whenever any asset does, such as the hash of a file that holds them all. While it
    /// stays the same, nothing is listed. A source whose assets have an `update_time` must return `None`,
    /// since a window may have skipped some of them.
    fn version(&self) -> impl Future<Output = Result<Option<String>>> + Send {
        async { Ok(None) }
    }

    /// Lists every asset. An incomplete listing must be an error, because a missing asset counts as deleted.
    fn list(&self) -> impl Future<Output = Result<Vec<Listed<Self::Handle>>>> + Send;

    /// Fetches the details of some listed assets. One that has vanished, or still has its
    /// [ETag](Asset::etag_in), is left out.
    fn describe(&self, listed: &[Listed<Self::Handle>]) -> impl Future<Output = Result<Vec<Asset>>> + Send;

    /// Of the known assets that the listing lacked, gives those that are really gone, and not merely
    /// hidden by a lost privilege or by one of the connector's own filters.
    fn confirm_gone(&self, missing: Vec<AssetId>) -> impl Future<Output = Result<Vec<AssetId>>> + Send;
}

/// The `Assets` type of a source that has none.
pub(crate) enum NoAssets {}

impl Assets for NoAssets {
    type Handle = ();

    fn default_scope(&self) -> String {
        match *self {}
    }

    async fn list(&self) -> Result<Vec<Listed<()>>> {
        match *self {}
    }

    async fn describe(&self, _: &[Listed<()>]) -> Result<Vec<Asset>> {
        match *self {}
    }

    async fn confirm_gone(&self, _: Vec<AssetId>) -> Result<Vec<AssetId>> {
        match *self {}
    }
}
