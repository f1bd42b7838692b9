//! Tells an asset that was deleted from one that a listing merely lacked.
//!
//! Pages shift, and a listing that is denied counts as empty. So an asset is gone only if the config still selects
//! it, and asking for it by name finds nothing or something else. If the token may no longer ask, the stream
//! fails, since the copy of that asset would go stale.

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
                "The {} {} was reported earlier and can no longer be read. {error} To go on without it, add it to \
                 `exclude`, or clear the state of `_assets`.",
                id.kind, id.name
            )),
            _ => error,
        })
    }

    async fn look_up(&self, id: &AssetId) -> Result<bool> {
        let (selection, name) = (self.selection().await?, id.name.name.as_str());
        let owner = id.name.namespace.as_deref().unwrap_or_default();
        let is_read = selection.organizations.iter().any(|org| org == owner);
        match (id.kind.as_str(), id.path.split_once('/'), owner.split_once('/')) {
            ("repository", ..) if self.is_selected(owner, name) => {
                self.is_absent(&format!("repos/{owner}/{name}"), "/node_id", &id.path)
                    .await
            }
            ("team", ..) if is_read => {
                self.require_listing(&format!("orgs/{owner}/teams")).await?;
                self.is_absent(&format!("orgs/{owner}/teams/{name}"), "/node_id", &id.path)
                    .await
            }
            ("user", ..) if is_read => {
                self.require_listing(&format!("orgs/{owner}/members")).await?;
                self.is_absent(
                    &format!("orgs/{owner}/memberships/{name}"),
                    "/user/node_id",
                    &id.path,
                )
                .await
            }
            ("document", Some((node_id, path)), Some((owner, name))) if self.documents.has(name, path) => {
                match selection
                    .repositories
                    .iter()
                    .find(|repository| repository.node_id == node_id)
                {
                    Some(repository) if self.is_unreadable(repository) => {
                        Err(Error::config("Let the token read the repository's contents."))
                    }
                    Some(repository) => {
                        self.is_absent(&repository.path(&format!("contents/{path}")), "/type", "file")
                            .await
                    }
                    None => Ok(self.is_selected(owner, name)
                        && self
                            .is_absent(&format!("repos/{owner}/{name}"), "/node_id", node_id)
                            .await?),
                }
            }
            _ => Ok(false),
        }
    }

    fn is_unreadable(&self, repository: &Repository) -> bool {
        self.unreadable
            .get()
            .is_some_and(|names| names.contains(&repository.full_name()))
    }

    /// Whether there is no such resource, or another in its place.
    async fn is_absent(&self, path: &str, pointer: &str, expected: &str) -> Result<bool> {
        let reply = self.client.call(&api::resource(&self.client, path)).await?;
        if reply.status == 404 {
            return Ok(true);
        }
        Ok(self
            .client
            .parse::<Value>(&reply)?
            .pointer(pointer)
            .is_none_or(|found| found != expected))
    }

    /// Without access to a listing, a 404 for one of its items proves nothing.
    async fn require_listing(&self, path: &str) -> Result<()> {
        let reply = self
            .client
            .call(&api::resource(&self.client, path).query("per_page", "1"))
            .await?;
        if reply.status.is_success() {
            Ok(())
        } else {
            Err(self.client.refusal(&reply))
        }
    }
}
