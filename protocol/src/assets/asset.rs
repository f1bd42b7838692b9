//! An asset, as a connector lists and describes it.

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::StreamId;

/// What names an asset. It is all that is left of one after its deletion.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AssetId {
    /// The URN's type, such as `table`.
    pub kind: String,
    /// The URN's last part, which is unique within the type: `shop.public.orders`.
    pub path: String,
    /// Its name, and the schema or space that holds it. `include` and `exclude` apply to these.
    pub name: StreamId,
}

impl AssetId {
    /// Names an asset.
    pub fn new(kind: &str, path: String, name: StreamId) -> Self {
        Self { kind: kind.to_owned(), path, name }
    }
}

/// An asset as a listing shows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listed<H> {
    /// Its name.
    pub id: AssetId,
    /// What the connector needs to describe it.
    pub handle: H,
    /// When it last changed, if the source knows. Date windows apply to this.
    pub update_time: Option<DateTime<Utc>>,
    pub(super) version: u64,
}

impl<H> Listed<H> {
    /// `version` is a number, time or hash that moves whenever the description does. It may also move
    /// when nothing changed, which only costs a `describe`.
    pub fn new(id: AssetId, handle: H, version: impl AsRef<[u8]>) -> Self {
        Self { id, handle, update_time: None, version: xxh3_64(version.as_ref()) }
    }
}

/// An asset in full.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Asset {
    /// Its name.
    pub id: AssetId,
    /// Its comment or summary.
    pub description: Option<String>,
    /// Its details. A change in them is an update.
    pub properties: Map<String, Value>,
    /// Details that drift, such as row counts. They are sent among the properties, but are no update.
    pub figures: Map<String, Value>,
    /// Its links to other assets.
    pub edges: Vec<Edge>,
    /// When it was made, if the source knows.
    pub create_time: Option<DateTime<Utc>>,
    /// When it last changed, if the source knows.
    pub update_time: Option<DateTime<Utc>>,
}

impl Asset {
    /// An asset with no details yet.
    pub fn new(id: AssetId) -> Self {
        let (properties, figures) = (Map::new(), Map::new());
        Self {
            id,
            description: None,
            properties,
            figures,
            edges: Vec::new(),
            create_time: None,
            update_time: None,
        }
    }

    /// A hash of what makes an update. The order of keys and of edges does not.
    pub(super) fn content_hash(&self) -> u64 {
        let canonical = |mut value: Value| {
            value.sort_all_objects();
            value.to_string()
        };
        let mut edges: Vec<_> = self.edges.iter().map(|edge| canonical(json!(edge))).collect();
        edges.sort();
        xxh3_64(canonical(json!([self.id.name, self.description, self.properties, edges])).as_bytes())
    }
}

/// A link between the described asset and another of the same source.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Edge {
    /// The relation, such as `references`.
    pub kind: String,
    /// The asset at the other end.
    pub other: AssetId,
    /// Whether the link starts at the other asset, not at the described one.
    pub is_inbound: bool,
    /// Its details.
    pub properties: Map<String, Value>,
}

impl Edge {
    /// A link from the described asset to `target`.
    pub fn to(kind: &str, target: AssetId) -> Self {
        Self { kind: kind.to_owned(), other: target, is_inbound: false, properties: Map::new() }
    }
}
