//! Pages and databases as assets.
//!
//! Search lags, and skips what is edited while it is paged. So each asset that it lacks is looked up by its id.
//! It finds no databases, only the data sources in them.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use tidemark_protocol::assets::{Asset, AssetId, Assets, Edge, Listed};
use tidemark_protocol::{Result, StreamId};
use xxhash_rust::xxh3::xxh3_64;

use crate::api::{Object, each, text, time};
use crate::blocks::{self, plain};
use crate::listing::Listing;
use crate::properties;
use crate::source::Notion;
use crate::streams::{BLUR, unsign};

const DATABASE: &str = "database";

impl Assets for Notion {
    type Handle = ();

    fn default_scope(&self) -> String {
        self.workspace.clone()
    }

    async fn list(&self) -> Result<Vec<Listed<()>>> {
        let mut listing = Vec::new();
        let pages = Listing::new(self, Object::Page);
        pages
            .visit(|page, now| listing.push(listed(page, &BTreeSet::new(), now)))
            .await?;
        listing.extend(self.databases().await?);
        Ok(listing)
    }

    async fn describe(&self, listed: &[Listed<()>]) -> Result<Vec<Asset>> {
        each(listed.iter().map(|listed| self.asset(&listed.id)).collect()).await
    }

    /// What is no longer shared looks the same as what was purged.
    async fn confirm_gone(&self, missing: Vec<AssetId>) -> Result<Vec<AssetId>> {
        let look_up = |id: AssetId| async move { Ok(self.fetch(&id).await?.is_none().then_some(id)) };
        each(missing.into_iter().map(look_up).collect()).await
    }
}

impl Notion {
    /// Each is fetched, because its title and its place are not those of its data sources.
    async fn databases(&self) -> Result<Vec<Listed<()>>> {
        let mut found = BTreeMap::new();
        let note = |source: &Value, now| {
            if let Some(database) = source["parent"]["database_id"].as_str() {
                let (_, edits) = found.entry(database.to_owned()).or_insert((now, BTreeSet::new()));
                edits.extend(time(&source["last_edited_time"]));
            }
        };
        Listing::new(self, Object::DataSource).visit(note).await?;
        let look_up = |(id, (now, edits)): (String, _)| async move {
            let database = Object::Database.fetch(&self.client, &id).await?;
            if database.is_none() {
                log::warn!("Database {id} is left out, as it is in the trash or is not shared itself.");
            }
            Ok(database.map(|database| listed(&database, &edits, now)))
        };
        each(found.into_iter().map(look_up).collect()).await
    }

    async fn fetch(&self, id: &AssetId) -> Result<Option<Value>> {
        let is_database = id.name.namespace.as_deref() == Some(DATABASE);
        let object = if is_database {
            Object::Database
        } else {
            Object::Page
        };
        object.fetch(&self.client, &id.path).await
    }

    async fn asset(&self, id: &AssetId) -> Result<Option<Asset>> {
        let Some(item) = self.fetch(id).await? else {
            return Ok(None);
        };
        let Some(item) = properties::complete(&self.client, item).await? else {
            return Ok(None);
        };
        let (mut asset, parent) = (Asset::new(asset_id(&item)), &item["parent"]);
        (asset.create_time, asset.update_time) =
            (time(&item["created_time"]), time(&item["last_edited_time"]));
        asset
            .figures
            .insert("updated_at".to_owned(), item["last_edited_time"].clone());
        asset.set(json!({
            "created_at": item["created_time"],
            "archived": item["is_archived"] == true,
            "web_url": item["url"],
            "parent_id": parent[text(&parent["type"])].as_str(),
        }));
        asset
            .edges
            .extend(link("child_of", "document", &parent["page_id"]));
        asset
            .edges
            .extend(link("belongs_to", "document", &parent["database_id"]));
        let content = match item["object"] == DATABASE {
            true => self.add_schema(&mut asset, &item).await?,
            false => self.add_body(&mut asset, &item).await?,
        };
        asset.set(json!({"content_hash": hash(json!([content, item["icon"], item["cover"]]))}));
        Ok(Some(asset))
    }

    /// Returns the page's properties and its outermost blocks.
    async fn add_body(&self, asset: &mut Asset, page: &Value) -> Result<Value> {
        let blocks = blocks::children(&self.client, text(&page["id"])).await?;
        let contents: Vec<_> = blocks.iter().map(|block| &block[text(&block["type"])]).collect();
        let body: String = contents
            .iter()
            .map(|content| plain(&content["rich_text"]) + "\n")
            .collect();
        add_authors(asset, page);
        asset.edges.extend(Edge::to_urns_in("documented_by", &body));
        asset.set(json!({"page_id": page["id"]}));
        Ok(json!([page["properties"], contents]))
    }

    /// Returns the properties of the database's data sources.
    async fn add_schema(&self, asset: &mut Asset, database: &Value) -> Result<Value> {
        let mut sources = Vec::new();
        for reference in database["data_sources"].as_array().into_iter().flatten() {
            sources.extend(
                Object::DataSource
                    .fetch(&self.client, text(&reference["id"]))
                    .await?,
            );
        }
        // A database has no authors, and its time does not cover its schemas.
        add_authors(asset, sources.first().unwrap_or(&Value::Null));
        asset.update_time = sources
            .iter()
            .map(|source| time(&source["last_edited_time"]))
            .fold(asset.update_time, Ord::max);
        let schemas = sources
            .iter()
            .filter_map(|source| source["properties"].as_object());
        let columns: BTreeSet<_> = schemas.clone().flat_map(|schema| schema.keys()).collect();
        let ids: Vec<_> = sources.iter().map(|source| &source["id"]).collect();
        asset.description = Some(plain(&database["description"])).filter(|text| !text.is_empty());
        asset.set(json!({"database_id": database["id"], "data_source_ids": ids, "columns": columns}));
        Ok(json!(schemas.collect::<Vec<_>>()))
    }
}

/// `edits` are the times of a database's data sources.
fn listed(item: &Value, edits: &BTreeSet<DateTime<Utc>>, now: DateTime<Utc>) -> Listed<()> {
    let (id, own) = (asset_id(item), time(&item["last_edited_time"]));
    let edited = own.max(edits.last().copied());
    // A move need not change the time.
    let version = json!([
        own,
        edits,
        id.name.name,
        item["parent"],
        item["data_sources"],
        item["is_archived"]
    ]);
    let mut listed = match edited < Some(now - BLUR) {
        true => Listed::new(id, (), version.to_string()),
        false => Listed::unversioned(id, ()),
    };
    listed.update_time = edited;
    listed
}

fn asset_id(item: &Value) -> AssetId {
    let mut properties = item["properties"]
        .as_object()
        .into_iter()
        .flat_map(|properties| properties.values());
    let title = &properties
        .find(|property| property["type"] == "title")
        .unwrap_or(item)["title"];
    let name = Some(plain(title))
        .filter(|title| !title.is_empty())
        .unwrap_or_else(|| "Untitled".to_owned());
    let namespace = Some(text(&item["object"]).to_owned());
    AssetId::new(
        "document",
        text(&item["id"]).to_owned(),
        StreamId { name, namespace },
    )
}

fn add_authors(asset: &mut Asset, item: &Value) {
    let who = |key: &str| item[key]["name"].as_str().or(item[key]["id"].as_str());
    asset.set(json!({"created_by": who("created_by"), "last_edited_by": who("last_edited_by")}));
    asset
        .edges
        .extend(link("owned_by", "user", &item["created_by"]["id"]));
}

fn link(relation: &str, kind: &str, id: &Value) -> Option<Edge> {
    Some(Edge::to(relation, AssetId::unnamed(kind, id.as_str()?)))
}

/// It makes an edit an update, which a new time alone is not.
fn hash(mut content: Value) -> String {
    unsign(&mut content);
    content.sort_all_objects();
    format!("{:016x}", xxh3_64(content.to_string().as_bytes()))
}
