//! Organizations, repositories, teams, users and documents as assets.
//!
//! No listing shows that a repository's collaborators, a team's members or a user's profile have changed. So
//! each run requests them with their saved ETag, which costs no quota while they are unchanged.

use serde_json::{Value, json};
use tidemark_protocol::assets::{Asset, AssetId, Assets, Edge, Listed};
use tidemark_protocol::json::text;
use tidemark_protocol::{Error, Result, StreamId};

use crate::api;
use crate::documents::File;
use crate::source::GitHub;

/// Highest first.
const PERMISSIONS: [&str; 5] = ["admin", "maintain", "push", "triage", "pull"];

/// Saved instead of an ETag when a listing of users fills a page, since an ETag covers only one page. It
/// records that the listing was readable.
const NO_ETAG: &str = "none";

pub(crate) enum Handle {
    Organization,
    /// The repository's index in the selection.
    Repository(usize),
    Team(Box<Value>),
    /// The organizations that the user belongs to.
    User(Vec<String>),
    /// The repository's index in the selection, and the file.
    Document(usize, File),
}

fn asset_id(kind: &str, item: &Value, namespace: &str, name_field: &str) -> AssetId {
    let name = StreamId::new(namespace, text(&item[name_field]));
    AssetId::new(kind, text(&item["node_id"]).to_owned(), name)
}

impl Assets for GitHub {
    type Handle = Handle;

    fn default_scope(&self) -> String {
        self.config.org().unwrap_or(&self.patterns[0].owner).to_owned()
    }

    async fn list(&self) -> Result<Vec<Listed<Handle>>> {
        let selection = self.selection().await?;
        let mut listing = Vec::new();
        for org in &selection.organizations {
            self.list_organization(org, &mut listing).await?;
        }
        let mut unreadable = Vec::new();
        for (index, repository) in selection.repositories.iter().enumerate() {
            let item = repository.item();
            let id = asset_id("repository", &item, &repository.owner, "name");
            let mut listed = Listed::unversioned(id, Handle::Repository(index));
            listed.update_time = text(&item["updated_at"]).parse().ok();
            listing.push(listed);

            let full_name = repository.full_name();
            let Some(files) = self.documents.list(&self.client, repository).await? else {
                unreadable.push(full_name);
                continue;
            };
            for file in files {
                let version = format!("{} {full_name} {}", file.sha, repository.default_branch);
                listing.push(Listed::new(
                    file.id(repository),
                    Handle::Document(index, file),
                    version,
                ));
            }
        }
        if let Some(first) = unreadable.first() {
            let repositories = match unreadable.len() {
                1 => first.clone(),
                count => format!("{count} repositories, such as {first},"),
            };
            log::warn!(
                "The documents of {repositories} are left out. Let the token read repository contents."
            );
        }
        // A run lists its assets only once, so the cell is empty.
        let _ = self.unreadable.set(unreadable);
        Ok(listing)
    }

    async fn describe(&self, listed: &[Listed<Handle>]) -> Result<Vec<Asset>> {
        let repositories = &self.selection().await?.repositories;
        let mut assets = Vec::new();
        for listed in listed {
            assets.extend(match &listed.handle {
                Handle::Organization => Some(Asset::new(listed.id.clone())),
                Handle::Repository(index) => {
                    self.describe_repository(listed, &repositories[*index].item())
                        .await?
                }
                Handle::Team(team) => self.describe_team(listed, team).await?,
                Handle::User(orgs) => self.describe_user(listed, orgs).await?,
                Handle::Document(index, file) => {
                    Some(file.describe(&self.client, &repositories[*index]).await?)
                }
            });
        }
        Ok(assets)
    }

    /// A private repository or secret team that the token can no longer see looks like a deleted one.
    async fn confirm_gone(&self, missing: Vec<AssetId>) -> Result<Vec<AssetId>> {
        let mut gone = Vec::new();
        for id in missing {
            if self.is_gone(&id).await? {
                gone.push(id);
            }
        }
        Ok(gone)
    }
}

impl GitHub {
    /// Adds an organization, its teams and its members. A member of several organizations is listed once.
    async fn list_organization(&self, org: &str, listing: &mut Vec<Listed<Handle>>) -> Result<()> {
        listing.push(Listed::new(
            AssetId::new("org", org.to_owned(), StreamId::bare(org)),
            Handle::Organization,
            org,
        ));
        for team in self.list_if_permitted(&format!("orgs/{org}/teams")).await? {
            let id = asset_id("team", &team, org, "slug");
            listing.push(Listed::unversioned(id, Handle::Team(Box::new(team))));
        }
        let listed_before = listing.len();
        for member in self.list_if_permitted(&format!("orgs/{org}/members")).await? {
            let id = asset_id("user", &member, org, "login");
            let known = listing[..listed_before]
                .iter_mut()
                .find(|listed| listed.id.path == id.path);
            match known.map(|listed| &mut listed.handle) {
                Some(Handle::User(orgs)) => orgs.push(org.to_owned()),
                _ => listing.push(Listed::unversioned(id, Handle::User(vec![org.to_owned()]))),
            }
        }
        Ok(())
    }

    async fn describe_repository(&self, listed: &Listed<Handle>, item: &Value) -> Result<Option<Asset>> {
        let mut asset = Asset::new(listed.id.clone());
        asset.description = item["description"].as_str().map(str::to_owned);
        asset.create_time = text(&item["created_at"]).parse().ok();
        asset.update_time = listed.update_time;
        copy_fields(
            &mut asset,
            item,
            "full_name description html_url language visibility default_branch archived fork topics",
        );
        for (name, field) in [
            ("stargazers", "stargazers_count"),
            ("forks", "forks_count"),
            ("open_issues", "open_issues_count"),
        ] {
            asset.figures.insert(name.to_owned(), item[field].clone());
        }
        let (kind, id_field) = if item["owner"]["type"] == "Organization" {
            ("org", "login")
        } else {
            ("user", "node_id")
        };
        asset.link("owned_by", kind, Some(text(&item["owner"][id_field])));
        let access = |user: &Value| {
            let mut edge = Edge::from("has_access_to", AssetId::unnamed("user", text(&user["node_id"])));
            let permission = PERMISSIONS
                .into_iter()
                .find(|permission| user["permissions"][permission] == true);
            edge.properties
                .insert("permission".to_owned(), permission.unwrap_or("pull").into());
            edge
        };
        let path = format!("repos/{}/collaborators", text(&item["full_name"]));
        self.with_user_edges(asset, listed, &path, access).await
    }

    async fn describe_team(&self, listed: &Listed<Handle>, team: &Value) -> Result<Option<Asset>> {
        let mut asset = Asset::new(listed.id.clone());
        asset.description = team["description"].as_str().map(str::to_owned);
        copy_fields(
            &mut asset,
            team,
            "name slug description privacy permission html_url",
        );
        asset.link("child_of", "team", team["parent"]["node_id"].as_str());
        let path = format!(
            "orgs/{}/teams/{}/members",
            listed.id.name.namespace.as_deref().unwrap_or_default(),
            listed.id.name.name
        );
        self.with_user_edges(asset, listed, &path, |user| {
            Edge::from("member_of", AssetId::unnamed("user", text(&user["node_id"])))
        })
        .await
    }

    async fn describe_user(&self, listed: &Listed<Handle>, orgs: &[String]) -> Result<Option<Asset>> {
        let mut asset = Asset::new(listed.id.clone());
        for org in orgs {
            asset.link("member_of", "org", Some(org));
        }
        let request = api::resource(&self.client, &format!("users/{}", listed.id.name.name))
            .if_none_match(asset.etag_in(listed));
        let reply = self.client.call(&request).await?;
        if reply.status == 304 || reply.status == 404 {
            return Ok(None);
        }
        let profile: Value = self.client.parse(&reply)?;
        asset.keep_etag(reply.header("etag"));
        asset.create_time = text(&profile["created_at"]).parse().ok();
        copy_fields(
            &mut asset,
            &profile,
            "email company location bio avatar_url html_url",
        );
        asset.set(json!({"username": profile["login"], "full_name": profile["name"], "status": "active"}));
        Ok(Some(asset))
    }

    /// Adds an edge for each user listed at `path`. Returns `None` if neither the asset nor that listing
    /// changed.
    async fn with_user_edges(
        &self,
        mut asset: Asset,
        listed: &Listed<Handle>,
        path: &str,
        edge: impl Fn(&Value) -> Edge,
    ) -> Result<Option<Asset>> {
        let request = api::listing(&self.client, path);
        let saved_etag = asset.etag_in(listed);
        let conditional = request
            .clone()
            .if_none_match(saved_etag.filter(|etag| *etag != NO_ETAG));
        let reply = self.client.call(&conditional).await?;
        if api::is_denied(&reply) && saved_etag.is_some() {
            return Err(Error::config(format!(
                "The people of {} were reported earlier and can no longer be listed. {} To go on without \
                 them, clear the state of `_assets`.",
                listed.id.name,
                self.client.refusal(&reply)
            )));
        }
        if api::is_denied(&reply) {
            asset.set(json!({"people_withheld": true}));
            log::warn!(
                "{} is described without its people: {}",
                listed.id.name,
                self.client.refusal(&reply)
            );
            return Ok(Some(asset));
        }
        let page = self.client.parse_page(&reply, &request, None)?;
        if page.is_unchanged {
            return Ok(None);
        }
        let etag = match &page.tag {
            Some(etag) if api::etag_covers_listing(&page) => etag,
            _ => NO_ETAG,
        };
        asset.keep_etag(Some(etag));
        let users = self.client.collect_pages(page, request).await?;
        asset.edges.extend(users.iter().map(edge));
        Ok(Some(asset))
    }

    /// Fetches a whole listing. A listing that the token may not see is empty, with a warning.
    async fn list_if_permitted(&self, path: &str) -> Result<Vec<Value>> {
        let request = api::listing(&self.client, path);
        let reply = self.client.call(&request).await?;
        if api::is_denied(&reply) {
            log::warn!("{path} is left out: {}", self.client.refusal(&reply));
            return Ok(Vec::new());
        }
        let page = self.client.parse_page(&reply, &request, None)?;
        self.client.collect_pages(page, request).await
    }
}

/// Copies the space-separated `fields` of `item` into the asset's properties.
fn copy_fields(asset: &mut Asset, item: &Value, fields: &str) {
    asset.set(
        fields
            .split(' ')
            .map(|field| (field, item[field].clone()))
            .collect(),
    );
}
