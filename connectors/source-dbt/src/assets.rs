//! Nodes as assets.
//!
//! A model of another project is that project's asset, so only the edges to it are sent. By default each project is
//! its own scope. A scope that the user chose is taken to be shared by the projects, and so are the URNs in it.

use std::hash::{Hash, Hasher};

use serde_json::{Map, Value, json};
use tidemark_protocol::assets::{Asset, AssetId, Assets, Edge, Listed};
use tidemark_protocol::{Result, Source, StreamId};
use xxhash_rust::xxh3::Xxh3;

use crate::manifest;
use crate::node::{Checksum, Column, Node, Test};
use crate::source::Dbt;

/// Raise it when the same files give other assets, or a run that finds the files unchanged would not send those.
const REVISION: u32 = 2;

impl Assets for Dbt {
    type Handle = Box<Node>;

    fn default_scope(&self) -> String {
        self.project.clone()
    }

    fn use_scope(&self, scope: &str) {
        self.scope.get_or_init(|| scope.to_owned());
    }

    /// 0.1.0 sent the stubs. In a shared scope, deleting one would delete the other project's model.
    fn is_foreign(&self, id: &AssetId) -> bool {
        self.has_shared_scope() && self.stubs.get().is_some_and(|stubs| stubs.contains(&id.path))
    }

    async fn version(&self) -> Result<Option<String>> {
        let catalog = match &self.catalog {
            Some(catalog) => catalog.version().await?,
            None => Some(String::new()),
        };
        Ok(self
            .manifest
            .version()
            .await?
            .zip(catalog)
            .map(|(manifest, catalog)| format!("{REVISION} {manifest} {catalog}")))
    }

    async fn list(&self) -> Result<Vec<Listed<Box<Node>>>> {
        let project = self.project.clone();
        let mut nodes = self
            .manifest
            .scan(move |scanner| manifest::nodes(scanner, &project))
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
        let describe = |Listed { id, handle: node, .. }: &Listed<Box<Node>>| {
            let mut asset = asset(id.clone(), node);
            let foreign = node.depends_on.iter().flat_map(|depends_on| &depends_on.foreign);
            asset
                .edges
                .extend(foreign.map(|id| Edge::to("derived_from", self.foreign_model(id))));
            asset
        };
        Ok(listed.iter().map(describe).collect())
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

fn asset(id: AssetId, node: &Node) -> Asset {
    let (mut asset, config, relation) = (Asset::new(id), node.config.as_ref(), node.relation.as_ref());
    let meta = Some(node.meta.get())
        .filter(|meta| !meta.is_null())
        .or(config.map(|config| config.meta.get()))
        .unwrap_or(&Value::Null);
    let described = [
        node.description.as_deref(),
        relation.and_then(|relation| relation.comment.as_deref()),
    ];
    asset.description = described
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
    let lists = [
        ("columns", node.columns.0.iter().map(column).collect::<Vec<_>>()),
        ("tests", node.tests.iter().map(test).collect()),
    ];
    asset.properties.extend(
        lists
            .into_iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(name, items)| (name.to_owned(), items.into())),
    );
    let parent = |id: &str| AssetId::unnamed(id.split('.').next().unwrap_or_default(), id);
    let parents = node.depends_on.iter().flat_map(|depends_on| &depends_on.nodes);
    asset
        .edges
        .extend(parents.map(|id| Edge::to("derived_from", parent(id))));
    asset.edges.extend(
        owners
            .into_iter()
            .map(|owner| Edge::to("owned_by", AssetId::unnamed("user", owner))),
    );
    asset
}

/// Those in `meta.owner`, and the exposure's or the group's, by address or else by name.
fn owners<'a>(node: &'a Node, meta: &'a Value) -> Vec<&'a str> {
    let texts = |value: &'a Value| {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
            .iter()
            .filter_map(Value::as_str)
    };
    let mut owners: Vec<_> = node
        .owner
        .iter()
        .flat_map(|owner| texts(owner.email.get()))
        .collect();
    if owners.is_empty() {
        owners.extend(node.owner.as_ref().and_then(|owner| owner.name.as_deref()));
    }
    owners.extend(texts(&meta["owner"]));
    owners.sort_unstable();
    owners.dedup();
    owners
}

fn column(column: &Column) -> Value {
    let mut fields = texts([
        ("name", Some(&*column.name)),
        ("description", column.description.as_deref()),
        ("data_type", column.data_type.as_deref()),
    ]);
    fields.extend(
        column
            .tags
            .as_ref()
            .filter(|tags| !tags.is_empty())
            .map(|tags| ("tags".to_owned(), json!(tags))),
    );
    fields.extend(
        Some(column.meta.get())
            .filter(|meta| !meta.is_null())
            .map(|meta| ("meta".to_owned(), meta.clone())),
    );
    fields.into()
}

fn test(test: &Test) -> Value {
    texts([
        ("name", Some(&*test.name)),
        ("type", Some(&*test.kind)),
        ("column", test.column.as_deref()),
        ("severity", test.severity.as_deref()),
    ])
    .into()
}

fn texts<const N: usize>(fields: [(&str, Option<&str>); N]) -> Map<String, Value> {
    fields
        .into_iter()
        .filter_map(|(name, text)| Some((name.to_owned(), text.filter(|text| !text.is_empty())?.into())))
        .collect()
}
