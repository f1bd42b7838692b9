//! dbt's nodes as assets.
//!
//! A model of another project is that project's asset, so only the edges to it are sent. By default each
//! project has its own URN scope. If the user sets a scope, all projects are assumed to share it.

use std::hash::{Hash, Hasher};

use serde_json::{Value, json};
use tidemark_protocol::assets::{Asset, AssetId, Assets, Edge, Listed};
use tidemark_protocol::{Result, Source, StreamId, json};
use xxhash_rust::xxh3::Xxh3;

use crate::manifest;
use crate::node::{Checksum, Column, Node, Test};
use crate::source::Dbt;

/// Increase this when the same files start to produce different assets. Otherwise a run that finds the files
/// unchanged would not send them.
const REVISION: u32 = 2;

impl Assets for Dbt {
    type Handle = Box<Node>;

    fn default_scope(&self) -> String {
        self.project.clone()
    }

    fn use_scope(&self, scope: &str) {
        self.scope.get_or_init(|| scope.to_owned());
    }

    /// Version 0.1.0 sent stubs as assets. In a shared scope, deleting one would delete the other project's
    /// model.
    fn is_foreign(&self, id: &AssetId) -> bool {
        self.has_shared_scope() && self.stubs.get().is_some_and(|stubs| stubs.contains(&id.path))
    }

    async fn version(&self) -> Result<Option<String>> {
        let catalog = match &self.catalog {
            Some(catalog) => catalog.version().await?,
            None => Some(String::new()),
        };
        match (self.manifest.version().await?, catalog) {
            (Some(manifest), Some(catalog)) => Ok(Some(format!("{REVISION} {manifest} {catalog}"))),
            _ => Ok(None),
        }
    }

    async fn list(&self) -> Result<Vec<Listed<Box<Node>>>> {
        let project = self.project.clone();
        let mut nodes = self
            .manifest
            .scan(move |scanner| manifest::read_nodes(scanner, &project))
            .await?;
        let stubs = manifest::remove_stubs(&mut nodes);
        self.stubs.get_or_init(|| stubs);
        if let Some(catalog) = &self.catalog {
            nodes = catalog
                .scan(|scanner| manifest::add_catalog(scanner, nodes))
                .await?;
        }
        let listed = |(id, node): (String, Box<Node>)| {
            let name = StreamId {
                name: node.name.to_string(),
                namespace: node
                    .source_name
                    .as_deref()
                    .or(node.package_name.as_deref())
                    .map(str::to_owned),
            };
            let mut hash = Xxh3::new();
            node.hash(&mut hash);
            Listed::new(
                AssetId::new(&node.resource_type, id, name),
                node,
                hash.finish().to_le_bytes(),
            )
        };
        Ok(nodes.into_iter().map(listed).collect())
    }

    async fn describe(&self, listed: &[Listed<Box<Node>>]) -> Result<Vec<Asset>> {
        let mut assets = Vec::with_capacity(listed.len());
        for Listed { id, handle: node, .. } in listed {
            let mut asset = to_asset(id.clone(), node);
            if let Some(depends_on) = &node.depends_on {
                for model in &depends_on.foreign {
                    asset
                        .edges
                        .push(Edge::to("derived_from", self.foreign_model(model)));
                }
            }
            assets.push(asset);
        }
        Ok(assets)
    }

    async fn confirm_gone(&self, missing: Vec<AssetId>) -> Result<Vec<AssetId>> {
        Ok(missing)
    }
}

impl Dbt {
    fn has_shared_scope(&self) -> bool {
        self.scope.get().is_some_and(|scope| *scope != self.project)
    }

    /// `id` is `model.PROJECT.NAME`.
    fn foreign_model(&self, id: &str) -> AssetId {
        if self.has_shared_scope() {
            return AssetId::unnamed("model", id);
        }
        let project = id.split('.').nth(1).unwrap_or_default();
        AssetId::unnamed("", &format!("urn:{}:{project}:model:{id}", Self::NAME))
    }
}

fn to_asset(id: AssetId, node: &Node) -> Asset {
    let mut asset = Asset::new(id);
    let relation = node.relation.as_ref();
    let meta = match &node.config {
        Some(config) if node.meta.get().is_null() => config.meta.get(),
        _ => node.meta.get(),
    };
    let descriptions = [
        node.description.as_deref(),
        relation.and_then(|relation| relation.comment.as_deref()),
    ];
    asset.description = descriptions
        .into_iter()
        .flatten()
        .find(|text| !text.is_empty())
        .map(str::to_owned);
    let owners = owners(node, meta);
    asset.set(json!({
        "database": node.database,
        "schema": node.schema,
        "alias": node.identifier.as_ref().or(node.alias.as_ref()),
        "package": node.package_name,
        "materialization": node.materialization(),
        "sql_path": node.original_file_path,
        "checksum": node.checksum.as_ref().and_then(Checksum::text),
        "language": node.language,
        "source_name": node.source_name,
        "loader": node.loader,
        "group": node.group,
        "access": node.access,
        "version": node.version.get(),
        "exposure_type": node.exposure_type,
        "label": node.label,
        "maturity": node.maturity,
        "url": node.url,
        "relation_type": relation.and_then(|relation| relation.kind.as_ref()),
        "relation_owner": relation.and_then(|relation| relation.owner.as_ref()),
        "tags": node.tags,
        "meta": meta,
        "owners": owners,
    }));
    if !node.columns.0.is_empty() {
        asset.properties.insert(
            "columns".to_owned(),
            node.columns.0.iter().map(column_json).collect(),
        );
    }
    if !node.tests.is_empty() {
        asset
            .properties
            .insert("tests".to_owned(), node.tests.iter().map(test_json).collect());
    }
    if let Some(depends_on) = &node.depends_on {
        for parent in &depends_on.nodes {
            // A `unique_id` starts with the node's type.
            let kind = parent.split('.').next().unwrap_or_default();
            asset.link("derived_from", kind, Some(parent));
        }
    }
    for owner in owners {
        asset.link("owned_by", "user", Some(owner));
    }
    asset
}

/// The exposure's or group's owner, by email address or else by name, plus everyone in `meta.owner`.
fn owners<'a>(node: &'a Node, meta: &'a Value) -> Vec<&'a str> {
    let mut owners = Vec::new();
    if let Some(owner) = &node.owner {
        owners = strings(owner.email.get());
        if owners.is_empty() {
            owners.extend(owner.name.as_deref());
        }
    }
    owners.extend(strings(&meta["owner"]));
    owners.sort_unstable();
    owners.dedup();
    owners
}

/// The strings in a value that is either one string or a list.
fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    }
}

fn column_json(column: &Column) -> Value {
    let mut fields = json::non_empty(json!({
        "name": column.name,
        "description": column.description,
        "data_type": column.data_type,
        "tags": column.tags,
    }));
    if !column.meta.get().is_null() {
        fields.insert("meta".to_owned(), column.meta.get().clone());
    }
    fields.into()
}

fn test_json(test: &Test) -> Value {
    json::non_empty(json!({
        "name": test.name,
        "type": test.kind,
        "column": test.column,
        "severity": test.severity,
    }))
    .into()
}
