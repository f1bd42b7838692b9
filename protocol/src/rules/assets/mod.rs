//! The `_assets` stream: what a source holds, and what was created, updated or deleted since the last run.
//!
//! A connector opts in by implementing [`Assets`]. It lists cheaply, and describes only what may have changed.

mod asset;
mod inventory;
mod sync;

pub use asset::{Asset, AssetId, Edge, Listed};
pub(crate) use inventory::Inventory;
pub(crate) use sync::{read, stream};

use crate::{Result, StreamId};

/// The id of the `_assets` stream.
pub fn stream_id() -> StreamId {
    StreamId {
        name: "_assets".to_owned(),
        namespace: None,
    }
}

/// The tables, topics, models or pages of a source.
pub trait Assets: Sync {
    /// What `describe` needs to fetch a listed asset, such as the server's own id for it.
    type Handle: Send + Sync;

    /// The scope part of URNs, unless the config sets one: the host, project, organisation or cluster.
    fn default_scope(&self) -> String;

    /// Gives the scope that is in use, before anything is listed.
    fn use_scope(&self, _scope: &str) {}

    /// Whether a known asset that the listing lacks has turned out to be another source's, under the same URN. It is
    /// forgotten without a deletion.
    fn is_foreign(&self, _id: &AssetId) -> bool {
        false
    }

    /// A value that moves whenever any asset does, such as the hash of the file that has them all. While it stays,
    /// nothing is listed. It must not be given by a source whose assets have an `update_time`.
    fn version(&self) -> impl Future<Output = Result<Option<String>>> + Send {
        async { Ok(None) }
    }

    /// Lists every asset. A listing that is cut short must be an error: what it lacks is taken as deleted.
    fn list(&self) -> impl Future<Output = Result<Vec<Listed<Self::Handle>>>> + Send;

    /// Fetches the details of some listed assets. One that has vanished, or still has its [ETag](Asset::etag_in), is left out.
    fn describe(&self, listed: &[Listed<Self::Handle>]) -> impl Future<Output = Result<Vec<Asset>>> + Send;

    /// Of the known assets that the listing lacked, gives those that are really gone, and not merely
    /// hidden by a lost privilege or by one of the connector's own filters.
    fn confirm_gone(&self, missing: Vec<AssetId>) -> impl Future<Output = Result<Vec<AssetId>>> + Send;
}

/// Stands for the assets of a source that has none.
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
