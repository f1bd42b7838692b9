//! Tables and views as assets.
//!
//! Postgres keeps no times for DDL. But any DDL writes new versions of catalog rows, so the ids of the
//! transactions that wrote a table's rows make a cheap version. Every role sees those catalogs whole,
//! and one query lists them, so a table that is missing from the listing is gone.

use serde::Deserialize;
use serde_json::{Map, Value};
use tidemark_protocol::assets::{Asset, AssetId, Assets, Edge, Listed};
use tidemark_protocol::{Error, Result, StreamId};

use crate::quote;
use crate::source::Postgres;
use crate::table::{self, READABLE_KINDS};
use crate::types::Oid;

/// These settings decide how definitions spell names and text, which must not look like a change.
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
        let path = [self.config.database.as_str(), schema, name].map(part).join(".");
        AssetId::new(
            "table",
            path,
            StreamId {
                name: name.to_owned(),
                namespace: Some(schema.to_owned()),
            },
        )
    }
}

impl Assets for Postgres {
    type Handle = Oid;

    fn default_scope(&self) -> String {
        self.config.host.clone()
    }

    async fn list(&self) -> Result<Vec<Listed<Oid>>> {
        let in_schemas = table::in_schemas(&self.config.schemas, &self.database.facts.platform);
        let wanted = format!("c.relkind IN {READABLE_KINDS} AND {in_schemas}");
        let rows = self
            .database
            .query(&format!(
                "{PLAIN_NAMES}; {} WHERE {wanted}",
                include_str!("list.sql")
            ))
            .await?;
        rows.iter()
            .map(|row| {
                Ok(Listed::new(
                    self.asset_id(row.text(1), row.text(2)),
                    row.parse(0)?,
                    row.text(3),
                ))
            })
            .collect()
    }

    async fn describe(&self, listed: &[Listed<Oid>]) -> Result<Vec<Asset>> {
        let oids: Vec<_> = listed.iter().map(|listed| listed.handle.to_string()).collect();
        let sql = format!(
            "{PLAIN_NAMES}; {} WHERE c.oid = ANY ('{{{}}}')",
            include_str!("describe.sql"),
            oids.join(",")
        );
        let mut assets = Vec::new();
        for row in self.database.query(&sql).await? {
            let found: Description = serde_json::from_str(row.text(2)).map_err(Error::system)?;
            let mut asset = Asset::new(self.asset_id(row.text(0), row.text(1)));
            (asset.description, asset.properties) = (found.description, found.properties);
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
