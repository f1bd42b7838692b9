//! Tells a deleted asset from one that a listing merely missed.
//!
//! Pages shift while they are read, and a denied listing counts as empty. So an asset is reported as deleted
//! only if the config still selects it and a direct lookup finds nothing, or a different object, under its
//! name. If the token may no longer look it up, the stream fails, because the copy of that asset would go
//! stale.

use serde_json::Value;
use tidemark_protocol::assets::AssetId;
use tidemark_protocol::{Error, Failure, Result};

use crate::api;
use crate::repositories::Repository;
use crate::source::GitHub;

impl GitHub {
    pub(crate) async fn is_gone(&self, id: &AssetId) -> Result<bool> {
        self.look_up(id).await.map_err(|error| match error.failure() {
            Failure::Config => Error::config(format!(
                "The {} {} was reported earlier and can no longer be read. {error} To go on without it, add \
                 it to `exclude`, or clear the state of `_assets`.",
                id.kind, id.name
            )),
            _ => error,
        })
    }

    async fn look_up(&self, id: &AssetId) -> Result<bool> {
        let name = id.name.name.as_str();
        let owner = id.name.namespace.as_deref().unwrap_or_default();
        let is_org_selected = self
            .selection()
            .await?
            .organizations
            .iter()
            .any(|org| org == owner);
        match id.kind.as_str() {
            "repository" => self.is_repository_gone(owner, name, &id.path).await,
            "team" if is_org_selected => {
                self.require_listing(&format!("orgs/{owner}/teams")).await?;
                let path = format!("orgs/{owner}/teams/{name}");
                self.is_absent(&path, "/node_id", &id.path).await
            }
            "user" if is_org_selected => {
                self.require_listing(&format!("orgs/{owner}/members")).await?;
                let path = format!("orgs/{owner}/memberships/{name}");
                self.is_absent(&path, "/user/node_id", &id.path).await
            }
            "document" => self.is_document_gone(&id.path, owner).await,
            _ => Ok(false),
        }
    }

    async fn is_repository_gone(&self, owner: &str, name: &str, node_id: &str) -> Result<bool> {
        if !self.is_selected(owner, name) {
            return Ok(false);
        }
        self.is_absent(&format!("repos/{owner}/{name}"), "/node_id", node_id)
            .await
    }

    /// `asset_path` is the repository's node id, a slash, and the file's path.
    async fn is_document_gone(&self, asset_path: &str, full_name: &str) -> Result<bool> {
        let (Some((node_id, path)), Some((owner, name))) =
            (asset_path.split_once('/'), full_name.split_once('/'))
        else {
            return Ok(false);
        };
        if !self.documents.is_document(name, path) {
            return Ok(false);
        }
        let repositories = &self.selection().await?.repositories;
        let Some(repository) = repositories
            .iter()
            .find(|repository| repository.node_id == node_id)
        else {
            return self.is_repository_gone(owner, name, node_id).await;
        };
        if self.is_unreadable(repository) {
            return Err(Error::config("Let the token read the repository's contents."));
        }
        self.is_absent(&repository.path(&format!("contents/{path}")), "/type", "file")
            .await
    }

    fn is_unreadable(&self, repository: &Repository) -> bool {
        self.unreadable
            .get()
            .is_some_and(|names| names.contains(&repository.full_name()))
    }

    /// Whether `path` does not exist, or holds an object whose field at `pointer` is not `expected`.
    async fn is_absent(&self, path: &str, pointer: &str, expected: &str) -> Result<bool> {
        let reply = self.client.call(&api::resource(&self.client, path)).await?;
        if reply.status == 404 {
            return Ok(true);
        }
        let object: Value = self.client.parse(&reply)?;
        Ok(object.pointer(pointer).is_none_or(|found| found != expected))
    }

    /// Without access to a listing, a 404 for one of its items proves nothing.
    async fn require_listing(&self, path: &str) -> Result<()> {
        let request = api::resource(&self.client, path).query("per_page", "1");
        let reply = self.client.call(&request).await?;
        if reply.status.is_success() {
            Ok(())
        } else {
            Err(self.client.refusal(&reply))
        }
    }
}
