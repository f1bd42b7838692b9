//! Pages and databases as assets.
//!
//! Search lags behind edits, and can skip an item that is edited during paging. So an asset that search lacks
//! is looked up by id before it is reported as deleted. Databases are found through their data sources,
//! because search does not return databases.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use tidemark_protocol::assets::{Asset, AssetId, Assets, Edge, Listed};
use tidemark_protocol::json::text;
use tidemark_protocol::{Result, StreamId, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::api::{Object, fetch_all, time};
use crate::blocks::{self, plain_text};
use crate::listing::Listing;
use crate::properties;
use crate::source::Notion;
use crate::streams::{SETTLE_TIME, remove_url_signatures};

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
        fetch_all(listed.iter().map(|listed| self.asset(&listed.id)).collect()).await
    }

    /// An object that is no longer shared is indistinguishable from a purged one.
    async fn confirm_gone(&self, missing: Vec<AssetId>) -> Result<Vec<AssetId>> {
        let look_up = |id: AssetId| async move { Ok(self.fetch(&id).await?.is_none().then_some(id)) };
        fetch_all(missing.into_iter().map(look_up).collect()).await
    }
}

impl Notion {
    /// Each database is fetched, because its title and parent differ from those of its data sources.
    async fn databases(&self) -> Result<Vec<Listed<()>>> {
        let mut found = BTreeMap::new();
        let record_database = |source: &Value, now| {
            if let Some(database) = source["parent"]["database_id"].as_str() {
                let (_, edits) = found.entry(database.to_owned()).or_insert((now, BTreeSet::new()));
                edits.extend(time(&source["last_edited_time"]));
            }
        };
        Listing::new(self, Object::DataSource)
            .visit(record_database)
            .await?;
        let look_up = |(id, (now, edits)): (String, _)| async move {
            let database = Object::Database.fetch(&self.client, &id).await?;
            if database.is_none() {
                log::warn!("Database {id} is left out, as it is in the trash or is not shared itself.");
            }
            Ok(database.map(|database| listed(&database, &edits, now)))
        };
        fetch_all(found.into_iter().map(look_up).collect()).await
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
        let parent = &item["parent"];
        let mut asset = Asset::new(asset_id(&item));
        asset.create_time = time(&item["created_time"]);
        asset.update_time = time(&item["last_edited_time"]);
        asset
            .figures
            .insert("updated_at".to_owned(), item["last_edited_time"].clone());
        asset.set(json!({
            "created_at": item["created_time"],
            "archived": item["is_archived"] == true,
            "web_url": item["url"],
            "parent_id": parent[text(&parent["type"])].as_str(),
        }));
        asset.link("child_of", "document", parent["page_id"].as_str());
        asset.link("belongs_to", "document", parent["database_id"].as_str());
        let content = if item["object"] == DATABASE {
            self.add_schema(&mut asset, &item).await?
        } else {
            self.add_body(&mut asset, &item).await?
        };
        asset.set(json!({"content_hash": content_hash(json!([content, item["icon"], item["cover"]]))}));
        Ok(Some(asset))
    }

    /// Adds what comes from the page's body. Returns the content to hash: properties and top-level blocks.
    async fn add_body(&self, asset: &mut Asset, page: &Value) -> Result<Value> {
        let blocks = blocks::children(&self.client, text(&page["id"])).await?;
        let contents: Vec<_> = blocks.iter().map(|block| &block[text(&block["type"])]).collect();
        let body: String = contents
            .iter()
            .map(|content| plain_text(&content["rich_text"]) + "\n")
            .collect();
        add_authors(asset, page);
        asset.edges.extend(Edge::to_urns_in("documented_by", &body));
        asset.set(json!({"page_id": page["id"]}));
        Ok(json!([page["properties"], contents]))
    }

    /// Adds what comes from the database's data sources. Returns the content to hash: their properties.
    async fn add_schema(&self, asset: &mut Asset, database: &Value) -> Result<Value> {
        let mut sources = Vec::new();
        for reference in json::items(&database["data_sources"]) {
            sources.extend(
                Object::DataSource
                    .fetch(&self.client, text(&reference["id"]))
                    .await?,
            );
        }
        // A database has no authors of its own, and a schema change does not move its edit time.
        add_authors(asset, sources.first().unwrap_or(&Value::Null));
        for source in &sources {
            asset.update_time = asset.update_time.max(time(&source["last_edited_time"]));
        }
        let schemas = sources
            .iter()
            .filter_map(|source| source["properties"].as_object());
        let columns: BTreeSet<_> = schemas.clone().flat_map(|schema| schema.keys()).collect();
        let ids: Vec<_> = sources.iter().map(|source| &source["id"]).collect();
        asset.description = Some(plain_text(&database["description"])).filter(|text| !text.is_empty());
        asset.set(json!({"database_id": database["id"], "data_source_ids": ids, "columns": columns}));
        Ok(json!(schemas.collect::<Vec<_>>()))
    }
}

/// `data_source_edits` holds the edit times of a database's data sources, and is empty for a page.
fn listed(item: &Value, data_source_edits: &BTreeSet<DateTime<Utc>>, now: DateTime<Utc>) -> Listed<()> {
    let id = asset_id(item);
    let own_edit = time(&item["last_edited_time"]);
    let latest_edit = own_edit.max(data_source_edits.last().copied());
    let mut listed = if latest_edit < Some(now - SETTLE_TIME) {
        // A move may leave the edit time as it is, so the parent is part of the version.
        let version = json!([
            own_edit,
            data_source_edits,
            id.name.name,
            item["parent"],
            item["data_sources"],
            item["is_archived"]
        ]);
        Listed::new(id, (), version.to_string())
    } else {
        Listed::unversioned(id, ())
    };
    listed.update_time = latest_edit;
    listed
}

fn asset_id(item: &Value) -> AssetId {
    // A page's title is one of its properties. A database has it at the top level.
    let title_property = item["properties"]
        .as_object()
        .and_then(|properties| properties.values().find(|property| property["type"] == "title"));
    let mut name = plain_text(&title_property.unwrap_or(item)["title"]);
    if name.is_empty() {
        name = "Untitled".to_owned();
    }
    AssetId::new(
        "document",
        text(&item["id"]).to_owned(),
        StreamId::new(text(&item["object"]), &name),
    )
}

fn add_authors(asset: &mut Asset, item: &Value) {
    let user = |key: &str| item[key]["name"].as_str().or(item[key]["id"].as_str());
    asset.set(json!({"created_by": user("created_by"), "last_edited_by": user("last_edited_by")}));
    asset.link("owned_by", "user", item["created_by"]["id"].as_str());
}

/// An asset counts as updated when its properties change, not when only its time does. This hash makes
/// every edit change a property.
fn content_hash(mut content: Value) -> String {
    remove_url_signatures(&mut content);
    content.sort_all_objects();
    format!("{:016x}", xxh3_64(content.to_string().as_bytes()))
}
