//! Spaces, pages and blog posts as assets.
//!
//! Documents are listed by id, an order that no edit changes, and without their bodies. A move makes no new version,
//! so a document's place counts as part of its version here.

use std::collections::{HashMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tidemark_protocol::assets::{Asset, AssetId, Assets, Edge, Listed};
use tidemark_protocol::{Result, StreamId};

use crate::api::{self, Content, text};
use crate::source::Confluence;

const CONCURRENCY: usize = 4;
const SPACES_PER_LISTING: usize = 100;

pub(crate) enum Handle {
    Space(Box<Value>),
    Document(Content),
}

impl Assets for Confluence {
    type Handle = Handle;

    fn default_scope(&self) -> String {
        self.site.clone()
    }

    async fn list(&self) -> Result<Vec<Listed<Handle>>> {
        let spaces = self.spaces().await?;
        // Not an error here: what was known of such a space is reported as deleted.
        self.unknown_keys(&spaces)
            .for_each(|problem| log::warn!("{problem}"));
        let keys: HashMap<_, _> = spaces
            .iter()
            .map(|space| (text(&space["id"]), text(&space["key"])))
            .collect();
        let ids: Vec<_> = spaces.iter().map(|space| text(&space["id"])).collect();
        let filters = match self.keys.is_empty() {
            true => vec![None],
            false => ids
                .chunks(SPACES_PER_LISTING)
                .map(|ids| Some(ids.join(",")))
                .collect(),
        };
        let mut listing: Vec<_> = spaces.iter().map(listed_space).collect();
        for content in Content::ALL {
            for filter in &filters {
                let request = content.listing(&self.client).query("sort", "id");
                let request = filter
                    .iter()
                    .fold(request, |request, ids| request.query("space-id", ids));
                // A space that was made since the spaces were listed waits for the next run.
                let keep = |item: Value| {
                    listing.push(listed_document(&item, content, keys.get(text(&item["spaceId"]))?));
                    Some(())
                };
                self.client.list(request, keep).await?;
            }
        }
        api::verify_login(&self.client).await?;
        Ok(listing)
    }

    async fn describe(&self, listed: &[Listed<Handle>]) -> Result<Vec<Asset>> {
        let fetches: Vec<_> = listed.iter().map(|listed| self.asset(listed)).collect();
        let assets: Vec<_> = stream::iter(fetches).buffered(CONCURRENCY).try_collect().await?;
        Ok(assets.into_iter().flatten().collect())
    }

    /// What the account can no longer see looks the same as what was purged.
    async fn confirm_gone(&self, mut missing: Vec<AssetId>) -> Result<Vec<AssetId>> {
        self.retain_selected(&mut missing).await?;
        let paths = |kind: &str| -> Vec<_> {
            missing
                .iter()
                .filter(|id| id.kind == kind)
                .map(|id| id.path.clone())
                .collect()
        };
        let (spaces, documents) = (
            self.spaces_among(&paths("space")).await?,
            self.absent_documents(paths("document")).await?,
        );
        missing.retain(|id| match id.kind.as_str() {
            "space" => spaces.iter().all(|space| space["key"] != id.path),
            _ => documents.contains(&id.path),
        });
        if !missing.is_empty() {
            // The token may have been revoked since the run began.
            api::verify_login(&self.client).await?;
        }
        Ok(missing)
    }
}

impl Confluence {
    /// Keeps the assets of the spaces that the config names. Assets have a space's first key, and the config may not.
    async fn retain_selected(&self, assets: &mut Vec<AssetId>) -> Result<()> {
        let key_of = |id: &AssetId| id.name.namespace.clone().unwrap_or_else(|| id.path.clone());
        let is_named = |key: &str| self.keys.iter().any(|own| own.eq_ignore_ascii_case(key));
        if self.keys.is_empty() || assets.iter().all(|id| is_named(&key_of(id))) {
            return Ok(());
        }
        let selected = self.spaces().await?;
        let mut unselected: HashSet<_> = assets.iter().map(key_of).collect();
        unselected.retain(|key| !is_named(key) && !selected.iter().any(|space| api::has_key(space, key)));
        if self.unknown_keys(&selected).next().is_some() {
            // An alias goes with its space, so any space that has gone may be the one that the config names.
            let live = self
                .spaces_among(&Vec::from_iter(unselected.iter().cloned()))
                .await?;
            unselected.retain(|key| live.iter().any(|space| api::has_key(space, key)));
        }
        assets.retain(|id| !unselected.contains(&key_of(id)));
        Ok(())
    }

    /// A filtered listing cheaply finds those that have only left `spaces`. The rest are asked for one by one.
    async fn absent_documents(&self, ids: Vec<String>) -> Result<HashSet<String>> {
        let mut absent: HashSet<_> = ids.iter().cloned().collect();
        for content in Content::ALL {
            for ids in ids.chunks(api::LIMIT) {
                for found in self
                    .client
                    .all(content.listing(&self.client).query("id", &ids.join(",")))
                    .await?
                {
                    absent.remove(text(&found["id"]));
                }
            }
        }
        let lookups = absent
            .into_iter()
            .map(|id| async move { Ok((!api::has_document(&self.client, &id).await?).then_some(id)) });
        let absent: Result<Vec<_>> = stream::iter(lookups).buffered(CONCURRENCY).try_collect().await;
        Ok(absent?.into_iter().flatten().collect())
    }

    async fn asset(&self, Listed { id, handle, .. }: &Listed<Handle>) -> Result<Option<Asset>> {
        let mut asset = Asset::new(id.clone());
        match handle {
            Handle::Space(space) => {
                asset.description = space["description"]["plain"]["value"]
                    .as_str()
                    .filter(|text| !text.is_empty())
                    .map(str::to_owned);
                asset.create_time = text(&space["createdAt"]).parse().ok();
                asset.set(json!({
                    "space_key": space["key"],
                    "space_type": space["type"],
                    "status": space["status"],
                    "web_url": self.address(space),
                }));
            }
            Handle::Document(content) => match content.fetch(&self.client, &id.path).await? {
                Some(document) => self.describe_document(&mut asset, *content, &document),
                None => return Ok(None),
            },
        }
        Ok(Some(asset))
    }

    fn describe_document(&self, asset: &mut Asset, content: Content, document: &Value) {
        let (space, version) = (
            asset.id.name.namespace.clone().unwrap_or_default(),
            &document["version"],
        );
        (asset.create_time, asset.update_time) = (
            text(&document["createdAt"]).parse().ok(),
            text(&version["createdAt"]).parse().ok(),
        );
        asset.set(json!({
            "page_id": document["id"],
            "content_type": if content == Content::Page { "page" } else { "blog_post" },
            "space_key": space,
            "status": document["status"],
            "version": version["number"],
            "created_at": document["createdAt"],
            "updated_at": version["createdAt"],
            "labels": document["labels"],
            "web_url": self.address(document),
        }));
        let link = |relation: &str, kind: &str, path: &Value| {
            Some(Edge::to(relation, AssetId::unnamed(kind, path.as_str()?)))
        };
        // A folder or a whiteboard can be a parent too.
        let parent = document["parentType"]
            .as_str()
            .filter(|kind| *kind != "page")
            .unwrap_or("document");
        asset.edges.extend(link("belongs_to", "space", &space.into()));
        asset
            .edges
            .extend(link("child_of", parent, &document["parentId"]));
        asset
            .edges
            .extend(link("owned_by", "user", &document["authorId"]));
        asset.edges.extend(Edge::to_urns_in(
            "documented_by",
            text(&document["body"]["storage"]["value"]),
        ));
    }

    fn address(&self, item: &Value) -> Option<String> {
        Some(format!(
            "https://{}/wiki{}",
            self.site,
            item["_links"]["webui"].as_str()?
        ))
    }
}

fn listed_space(space: &Value) -> Listed<Handle> {
    let name = StreamId {
        name: text(&space["name"]).to_owned(),
        namespace: Some(text(&space["key"]).to_owned()),
    };
    let id = AssetId::new("space", text(&space["key"]).to_owned(), name);
    Listed::new(id, Handle::Space(Box::new(space.clone())), space.to_string())
}

fn listed_document(item: &Value, content: Content, space: &str) -> Listed<Handle> {
    let name = StreamId {
        name: text(&item["title"]).to_owned(),
        namespace: Some(space.to_owned()),
    };
    let version = json!([item["version"]["number"], item["status"], item["parentId"], name]).to_string();
    let mut listed = Listed::new(
        AssetId::new("document", text(&item["id"]).to_owned(), name),
        Handle::Document(content),
        version,
    );
    listed.update_time = text(&item["version"]["createdAt"]).parse().ok();
    listed
}
