//! Organizations, repositories, teams, users and documents as assets.
//!
//! Nothing in a listing shows that a collaborator, a member or a profile has changed. Those are asked for in each run
//! with their ETag, which costs no quota while they are unchanged.

use serde_json::{Value, json};
use tidemark_protocol::assets::{Asset, AssetId, Assets, Edge, Listed};
use tidemark_protocol::{Error, Result, StreamId};

use crate::api::{self, PER_PAGE, text};
use crate::documents::File;
use crate::source::GitHub;

/// From the highest.
const PERMISSIONS: [&str; 5] = ["admin", "maintain", "push", "triage", "pull"];

/// Kept in place of an ETag for people who were listed on several pages, to remember that they could be listed.
const NO_ETAG: &str = "none";

pub(crate) enum Handle {
    Organization,
    /// Its place in the selection.
    Repository(usize),
    Team(Box<Value>),
    /// The organizations that it belongs to.
    User(Vec<String>),
    Document(usize, File),
}

fn id(kind: &str, item: &Value, namespace: &str, name: &str) -> AssetId {
    let name = StreamId {
        name: text(&item[name]).to_owned(),
        namespace: Some(namespace.to_owned()),
    };
    AssetId::new(kind, text(&item["node_id"]).to_owned(), name)
}

impl Assets for GitHub {
    type Handle = Handle;

    fn default_scope(&self) -> String {
        self.config.org().unwrap_or(&self.patterns[0].owner).to_owned()
    }

    async fn list(&self) -> Result<Vec<Listed<Handle>>> {
        let (selection, mut listing) = (self.selection().await?, Vec::<Listed<Handle>>::new());
        for org in &selection.organizations {
            let name = StreamId {
                name: org.clone(),
                namespace: None,
            };
            listing.push(Listed::new(
                AssetId::new("org", org.clone(), name),
                Handle::Organization,
                org,
            ));
            for team in self.visible(&format!("orgs/{org}/teams")).await? {
                listing.push(Listed::unversioned(
                    id("team", &team, org, "slug"),
                    Handle::Team(Box::new(team)),
                ));
            }
            let earlier = listing.len();
            for member in self.visible(&format!("orgs/{org}/members")).await? {
                let id = id("user", &member, org, "login");
                match listing[..earlier]
                    .iter_mut()
                    .find(|listed| listed.id.path == id.path)
                    .map(|listed| &mut listed.handle)
                {
                    Some(Handle::User(orgs)) => orgs.push(org.clone()),
                    _ => listing.push(Listed::unversioned(id, Handle::User(vec![org.clone()]))),
                }
            }
        }
        let mut unreadable = Vec::new();
        for (place, repository) in selection.repositories.iter().enumerate() {
            let item = repository.item();
            let mut listed = Listed::unversioned(
                id("repository", &item, &repository.owner, "name"),
                Handle::Repository(place),
            );
            listed.update_time = text(&item["updated_at"]).parse().ok();
            listing.push(listed);
            let files = self.documents.list(&self.client, repository).await?;
            unreadable.extend(files.is_none().then(|| repository.full_name()));
            for file in files.into_iter().flatten() {
                let version = format!(
                    "{} {} {}",
                    file.sha,
                    repository.full_name(),
                    repository.default_branch
                );
                listing.push(Listed::new(
                    file.id(repository),
                    Handle::Document(place, file),
                    version,
                ));
            }
        }
        if let Some(first) = unreadable.first() {
            log::warn!(
                "The documents of {} repositories, such as {first}, are left out. Let the token read their contents.",
                unreadable.len()
            );
        }
        // A run lists once.
        let _ = self.unreadable.set(unreadable);
        Ok(listing)
    }

    async fn describe(&self, listed: &[Listed<Handle>]) -> Result<Vec<Asset>> {
        let (repositories, mut assets) = (&self.selection().await?.repositories, Vec::new());
        for listed in listed {
            assets.extend(match &listed.handle {
                Handle::Organization => Some(Asset::new(listed.id.clone())),
                Handle::Repository(place) => self.repository(listed, &repositories[*place].item()).await?,
                Handle::Team(team) => self.team(listed, team).await?,
                Handle::User(orgs) => self.user(listed, orgs).await?,
                Handle::Document(place, file) => {
                    Some(file.describe(&self.client, &repositories[*place]).await?)
                }
            });
        }
        Ok(assets)
    }

    /// A private repository or a secret team that the token may no longer see looks the same as a deleted one.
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
    async fn repository(&self, listed: &Listed<Handle>, item: &Value) -> Result<Option<Asset>> {
        let mut asset = Asset::new(listed.id.clone());
        asset.description = item["description"].as_str().map(str::to_owned);
        (asset.create_time, asset.update_time) = (text(&item["created_at"]).parse().ok(), listed.update_time);
        copy(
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
        let (kind, path) = if item["owner"]["type"] == "Organization" {
            ("org", "login")
        } else {
            ("user", "node_id")
        };
        asset.edges.push(Edge::to(
            "owned_by",
            AssetId::unnamed(kind, text(&item["owner"][path])),
        ));
        let access = |user: &Value| {
            let mut edge = Edge::from("has_access_to", AssetId::unnamed("user", text(&user["node_id"])));
            let permission = PERMISSIONS
                .into_iter()
                .find(|permission| user["permissions"][permission] == true);
            edge.properties
                .insert("permission".to_owned(), permission.unwrap_or("pull").into());
            edge
        };
        self.with_people(
            asset,
            listed,
            &format!("repos/{}/collaborators", text(&item["full_name"])),
            access,
        )
        .await
    }

    async fn team(&self, listed: &Listed<Handle>, team: &Value) -> Result<Option<Asset>> {
        let mut asset = Asset::new(listed.id.clone());
        asset.description = team["description"].as_str().map(str::to_owned);
        copy(
            &mut asset,
            team,
            "name slug description privacy permission html_url",
        );
        asset.edges.extend(
            team["parent"]["node_id"]
                .as_str()
                .map(|parent| Edge::to("child_of", AssetId::unnamed("team", parent))),
        );
        let path = format!(
            "orgs/{}/teams/{}/members",
            listed.id.name.namespace.as_deref().unwrap_or_default(),
            listed.id.name.name
        );
        self.with_people(asset, listed, &path, |user| {
            Edge::from("member_of", AssetId::unnamed("user", text(&user["node_id"])))
        })
        .await
    }

    async fn user(&self, listed: &Listed<Handle>, orgs: &[String]) -> Result<Option<Asset>> {
        let mut asset = Asset::new(listed.id.clone());
        asset.edges.extend(
            orgs.iter()
                .map(|org| Edge::to("member_of", AssetId::unnamed("org", org))),
        );
        let request = api::resource(&self.client, &format!("users/{}", listed.id.name.name))
            .unless(asset.etag_in(listed));
        let reply = self.client.call(&request).await?;
        if reply.status == 304 || reply.status == 404 {
            return Ok(None);
        }
        let profile: Value = self.client.parse(&reply)?;
        asset.keep_etag(reply.header("etag"));
        asset.create_time = text(&profile["created_at"]).parse().ok();
        copy(
            &mut asset,
            &profile,
            "email company location bio avatar_url html_url",
        );
        asset.set(json!({"username": profile["login"], "full_name": profile["name"], "status": "active"}));
        Ok(Some(asset))
    }

    /// Adds an edge for each user in a listing. There is no asset if neither it nor the listing has changed.
    async fn with_people(
        &self,
        mut asset: Asset,
        listed: &Listed<Handle>,
        path: &str,
        edge: impl Fn(&Value) -> Edge,
    ) -> Result<Option<Asset>> {
        let request = api::listing(&self.client, path);
        let earlier = asset.etag_in(listed);
        let reply = self
            .client
            .call(&request.clone().unless(earlier.filter(|tag| *tag != NO_ETAG)))
            .await?;
        if api::is_denied(&reply) && earlier.is_some() {
            return Err(Error::config(format!(
                "The people of {} were reported earlier and can no longer be listed. {} To go on without them, \
                 clear the state of `_assets`.",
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
        let page = self.client.page_in(&reply, &request, None)?;
        if page.is_unchanged {
            return Ok(None);
        }
        let tag = page
            .tag
            .as_deref()
            .filter(|_| page.next.is_none() && page.items.len() < PER_PAGE);
        asset.keep_etag(Some(tag.unwrap_or(NO_ETAG)));
        asset
            .edges
            .extend(self.client.rest_of(page, request).await?.iter().map(edge));
        Ok(Some(asset))
    }

    /// An organization's listing, which is empty if the token may not see it.
    async fn visible(&self, path: &str) -> Result<Vec<Value>> {
        let request = api::listing(&self.client, path);
        let reply = self.client.call(&request).await?;
        if api::is_denied(&reply) {
            log::warn!("{path} is left out: {}", self.client.refusal(&reply));
            return Ok(Vec::new());
        }
        self.client
            .rest_of(self.client.page_in(&reply, &request, None)?, request)
            .await
    }
}

fn copy(asset: &mut Asset, item: &Value, fields: &str) {
    asset.set(
        fields
            .split(' ')
            .map(|field| (field, item[field].clone()))
            .collect(),
    );
}
