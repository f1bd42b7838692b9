//! Tables and views as assets.
//!
//! Postgres keeps no timestamps for DDL. But all DDL writes new versions of catalog rows, so the ids of the
//! transactions that wrote a table's catalog rows make a cheap version. Every role can see those catalogs in
//! full, and one query lists them, so a table that is missing from the listing has been dropped.

use serde::Deserialize;
use serde_json::{Map, Value};
use tidemark_protocol::assets::{Asset, AssetId, Assets, Edge, Listed};
use tidemark_protocol::{Result, StreamId};

use crate::quote;
use crate::source::{LOCK_PROBE, Postgres};
use crate::table::{self, READABLE_KINDS};
use crate::types::Oid;

/// Fixes the settings that affect how definitions are printed, so that changing one does not look like DDL.
const PLAIN_NAMES: &str = "SET LOCAL search_path = pg_catalog; SET LOCAL quote_all_identifiers = off; \
    SET LOCAL standard_conforming_strings = on";

/// A row of `describe.sql`.
#[derive(Deserialize)]
struct Description {
    description: Option<String>,
    properties: Map<String, Value>,
    #[serde(default)]
    edges: Vec<Link>,
}

#[derive(Deserialize)]
struct Link {
    kind: String,
    schema: String,
    name: String,
    #[serde(default)]
    properties: Map<String, Value>,
}

impl Postgres {
    fn asset_id(&self, schema: &str, name: &str) -> AssetId {
        // Without quotes, "a.b".c and a."b.c" would share a URN.
        let part = |part: &str| {
            if part.contains(['.', '"']) {
                quote::name(part)
            } else {
                part.to_owned()
            }
        };
        let path = [self.config.connection.database.as_str(), schema, name]
            .map(part)
            .join(".");
        AssetId::new("table", path, StreamId::new(schema, name))
    }
}

impl Assets for Postgres {
    type Handle = Oid;

    fn default_scope(&self) -> String {
        self.config.connection.host.clone()
    }

    async fn list(&self) -> Result<Vec<Listed<Oid>>> {
        let in_schemas = table::in_schemas(&self.config.schemas, &self.database.facts.platform);
        let wanted = format!("c.relkind IN {READABLE_KINDS} AND {in_schemas}");
        let sql = format!("{PLAIN_NAMES}; {} WHERE {wanted}", include_str!("list.sql"));
        let mut listed = Vec::new();
        for row in self.database.query(&sql).await? {
            let id = self.asset_id(row.text(1), row.text(2));
            listed.push(Listed::new(id, row.parse(0)?, row.text(3)));
        }
        Ok(listed)
    }

    async fn describe(&self, listed: &[Listed<Oid>]) -> Result<Vec<Asset>> {
        let oids = quote::oids(listed.iter().map(|listed| listed.handle));
        // Printing a definition waits for its table's lock, and would hold up the runs that follow.
        let lock_wait = if self.settings.repeats_soon() {
            LOCK_PROBE
        } else {
            ""
        };
        let sql = format!(
            "{PLAIN_NAMES}; {lock_wait}; {} WHERE c.oid = ANY ({oids})",
            include_str!("describe.sql")
        );
        let mut assets = Vec::new();
        for row in self.database.query(&sql).await? {
            let found: Description = row.json(2)?;
            let mut asset = Asset::new(self.asset_id(row.text(0), row.text(1)));
            asset.description = found.description;
            asset.properties = found.properties;
            if !self.private_columns.is_empty() {
                // A bound lists values of the partition key, which may be a private column.
                asset.properties.remove("partition_bound");
            }
            for link in found.edges {
                let mut edge = Edge::to(&link.kind, self.asset_id(&link.schema, &link.name));
                edge.properties = link.properties;
                asset.edges.push(edge);
            }
            assets.push(asset);
        }
        Ok(assets)
    }

    async fn confirm_gone(&self, mut missing: Vec<AssetId>) -> Result<Vec<AssetId>> {
        missing.retain(|id| {
            let schema = id.name.namespace.as_deref().unwrap_or_default();
            table::is_in_schemas(schema, &self.config.schemas, &self.database.facts.platform)
        });
        Ok(missing)
    }
}
