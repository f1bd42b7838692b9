//! Spaces, pages and blog posts as assets.
//!
//! Documents are listed without their bodies and by id, so an edit during paging cannot reorder them. Moving
//! a document does not raise its version number, so its parent and space are part of the version used here.

use std::collections::{HashMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tidemark_protocol::assets::{Asset, AssetId, Assets, Edge, Listed};
use tidemark_protocol::json::text;
use tidemark_protocol::{Result, StreamId};

use crate::api::{self, ContentType};
use crate::source::Confluence;

const CONCURRENCY: usize = 4;
const SPACES_PER_LISTING: usize = 100;

pub(crate) enum Handle {
    Space(Box<Value>),
    Document(ContentType),
}

impl Assets for Confluence {
    type Handle = Handle;

    fn default_scope(&self) -> String {
        self.site.clone()
    }

    async fn list(&self) -> Result<Vec<Listed<Handle>>> {
        let spaces = self.spaces().await?;
        // Only a warning, so that the assets of a deleted space can be reported as deleted.
        for problem in self.unknown_key_errors(&spaces) {
            log::warn!("{problem}");
        }
        let keys_by_id: HashMap<_, _> = spaces
            .iter()
            .map(|space| (text(&space["id"]), text(&space["key"])))
            .collect();
        let space_ids: Vec<_> = spaces.iter().map(|space| text(&space["id"])).collect();
        let mut listing: Vec<_> = spaces.iter().map(listed_space).collect();
        for content in ContentType::ALL {
            let unfiltered = content.listing(&self.client).query("sort", "id");
            let requests = if self.space_keys.is_empty() {
                vec![unfiltered]
            } else {
                space_ids
                    .chunks(SPACES_PER_LISTING)
                    .map(|ids| unfiltered.clone().query("space-id", &ids.join(",")))
                    .collect()
            };
            for request in requests {
                let to_listed = |item: Value| {
                    // Documents in a space that was created after the spaces were listed wait for the next
                    // run.
                    let space_key = keys_by_id.get(text(&item["spaceId"]))?;
                    Some(listed_document(&item, content, space_key))
                };
                listing.extend(self.client.list(request, to_listed).await?);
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

    /// An asset that the account can no longer see is indistinguishable from a purged one.
    async fn confirm_gone(&self, mut missing: Vec<AssetId>) -> Result<Vec<AssetId>> {
        self.retain_in_selected_spaces(&mut missing).await?;
        let paths = |kind: &str| -> Vec<_> {
            missing
                .iter()
                .filter(|id| id.kind == kind)
                .map(|id| id.path.clone())
                .collect()
        };
        let live_spaces = self.spaces_with_keys(&paths("space")).await?;
        let absent_documents = self.absent_documents(paths("document")).await?;
        missing.retain(|id| match id.kind.as_str() {
            "space" => live_spaces.iter().all(|space| space["key"] != id.path),
            _ => absent_documents.contains(&id.path),
        });
        if !missing.is_empty() {
            // The token may have been revoked since the run began.
            api::verify_login(&self.client).await?;
        }
        Ok(missing)
    }
}

impl Confluence {
    /// Keeps the assets of the configured spaces. An asset has its space's original key, while the config may
    /// have the alias.
    async fn retain_in_selected_spaces(&self, assets: &mut Vec<AssetId>) -> Result<()> {
        let key_of = |id: &AssetId| id.name.namespace.clone().unwrap_or_else(|| id.path.clone());
        let is_named = |key: &str| {
            self.space_keys
                .iter()
                .any(|named| named.eq_ignore_ascii_case(key))
        };
        if self.space_keys.is_empty() || assets.iter().all(|id| is_named(&key_of(id))) {
            return Ok(());
        }
        let selected = self.spaces().await?;
        let mut unselected: HashSet<_> = assets.iter().map(key_of).collect();
        unselected.retain(|key| !is_named(key) && !selected.iter().any(|space| api::has_key(space, key)));
        if !self.unknown_key_errors(&selected).is_empty() {
            // A deleted space's alias cannot be looked up, so any deleted space may be the configured one.
            let live = self
                .spaces_with_keys(&Vec::from_iter(unselected.iter().cloned()))
                .await?;
            unselected.retain(|key| live.iter().any(|space| api::has_key(space, key)));
        }
        assets.retain(|id| !unselected.contains(&key_of(id)));
        Ok(())
    }

    /// The ids that no document has. A listing filtered by id cheaply finds the documents that only moved out
    /// of the configured spaces. The rest are looked up one by one.
    async fn absent_documents(&self, ids: Vec<String>) -> Result<HashSet<String>> {
        let mut absent: HashSet<_> = ids.iter().cloned().collect();
        for content in ContentType::ALL {
            for ids in ids.chunks(api::MAX_PAGE_SIZE) {
                let request = content.listing(&self.client).query("id", &ids.join(","));
                for found in self.client.all(request).await? {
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
                    "web_url": self.web_url(space),
                }));
            }
            Handle::Document(content) => match content.fetch(&self.client, &id.path).await? {
                Some(document) => self.describe_document(&mut asset, *content, &document),
                None => return Ok(None),
            },
        }
        Ok(Some(asset))
    }

    fn describe_document(&self, asset: &mut Asset, content: ContentType, document: &Value) {
        let space = asset.id.name.namespace.clone().unwrap_or_default();
        let version = &document["version"];
        asset.create_time = text(&document["createdAt"]).parse().ok();
        asset.update_time = text(&version["createdAt"]).parse().ok();
        asset.set(json!({
            "page_id": document["id"],
            "content_type": if content == ContentType::Page { "page" } else { "blog_post" },
            "space_key": space,
            "status": document["status"],
            "version": version["number"],
            "created_at": document["createdAt"],
            "updated_at": version["createdAt"],
            "labels": document["labels"],
            "web_url": self.web_url(document),
        }));
        // A folder or a whiteboard can be a parent too.
        let parent_kind = document["parentType"]
            .as_str()
            .filter(|kind| *kind != "page")
            .unwrap_or("document");
        asset.link("belongs_to", "space", Some(&space));
        asset.link("child_of", parent_kind, document["parentId"].as_str());
        asset.link("owned_by", "user", document["authorId"].as_str());
        asset.edges.extend(Edge::to_urns_in(
            "documented_by",
            text(&document["body"]["storage"]["value"]),
        ));
    }

    fn web_url(&self, item: &Value) -> Option<String> {
        Some(format!(
            "https://{}/wiki{}",
            self.site,
            item["_links"]["webui"].as_str()?
        ))
    }
}

fn listed_space(space: &Value) -> Listed<Handle> {
    let name = StreamId::new(text(&space["key"]), text(&space["name"]));
    let id = AssetId::new("space", text(&space["key"]).to_owned(), name);
    Listed::new(id, Handle::Space(Box::new(space.clone())), space.to_string())
}

fn listed_document(item: &Value, content: ContentType, space: &str) -> Listed<Handle> {
    let name = StreamId::new(space, text(&item["title"]));
    let version = json!([item["version"]["number"], item["status"], item["parentId"], name]).to_string();
    let mut listed = Listed::new(
        AssetId::new("document", text(&item["id"]).to_owned(), name),
        Handle::Document(content),
        version,
    );
    listed.update_time = text(&item["version"]["createdAt"]).parse().ok();
    listed
}
