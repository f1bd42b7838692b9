//! An asset, as a connector lists and describes it.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::{StreamId, json};

/// Identifies an asset. A deletion carries nothing else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AssetId {
    /// The URN's type, such as `table`. If it is empty, `path` is a whole URN.
    pub kind: String,
    /// The URN's last part, which is unique within the type: `shop.public.orders`.
    pub path: String,
    /// The asset's name, and the schema or space that holds it. `include` and `exclude` apply to these.
    pub name: StreamId,
}

impl AssetId {
    /// An id from its three parts.
    pub fn new(kind: &str, path: String, name: StreamId) -> Self {
        Self {
            kind: kind.to_owned(),
            path,
            name,
        }
    }

    /// An id for the other end of an edge, where only the URN matters.
    pub fn unnamed(kind: &str, path: &str) -> Self {
        Self::new(kind, path.to_owned(), StreamId::bare(""))
    }
}

/// An asset as a listing shows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listed<H> {
    /// The asset's id.
    pub id: AssetId,
    /// What the connector needs in order to describe the asset.
    pub handle: H,
    /// When the asset last changed, if the source knows. Date windows apply to this.
    pub update_time: Option<DateTime<Utc>>,
    /// The ETag that was saved with the asset's last description.
    pub(super) tag: Option<String>,
    pub(super) version: Option<u64>,
}

impl<H> Listed<H> {
    /// `version` is a number, time or hash that changes whenever the description does. If it changes
    /// needlessly, that only costs a `describe`.
    pub fn new(id: AssetId, handle: H, version: impl AsRef<[u8]>) -> Self {
        Self {
            version: Some(xxh3_64(version.as_ref())),
            ..Self::unversioned(id, handle)
        }
    }

    /// An asset that may have changed with no sign in the listing. It is described in this run and the next.
    pub fn unversioned(id: AssetId, handle: H) -> Self {
        Self {
            id,
            handle,
            update_time: None,
            tag: None,
            version: None,
        }
    }
}

/// An asset in full.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Asset {
    /// The asset's id.
    pub id: AssetId,
    /// The asset's comment or summary.
    pub description: Option<String>,
    /// Details such as columns or an owner. A change in them is reported as an update.
    pub properties: Map<String, Value>,
    /// Details that drift, such as row counts. They are sent with the properties, but a change in them is not
    /// an update.
    pub figures: Map<String, Value>,
    /// Links to other assets.
    pub edges: Vec<Edge>,
    /// When the asset was created, if the source knows.
    pub create_time: Option<DateTime<Utc>>,
    /// When the asset last changed, if the source knows.
    pub update_time: Option<DateTime<Utc>>,
    pub(super) tag: Option<String>,
}

impl Asset {
    /// An asset with no details yet.
    pub fn new(id: AssetId) -> Self {
        Self {
            id,
            description: None,
            properties: Map::new(),
            figures: Map::new(),
            edges: Vec::new(),
            create_time: None,
            tag: None,
            update_time: None,
        }
    }

    /// Adds an object's fields to the properties, except those that are null or empty.
    pub fn set(&mut self, properties: Value) {
        self.properties.extend(json::non_empty(properties));
    }

    /// Adds an edge to the asset of this `kind` and `path`, if there is a path.
    pub fn link(&mut self, relation: &str, kind: &str, path: Option<&str>) {
        self.edges
            .extend(path.map(|path| Edge::to(relation, AssetId::unnamed(kind, path))));
    }

    /// The ETag that an earlier run saved with [`keep_etag`](Self::keep_etag). Returns `None` if the fields
    /// filled in so far have changed since, as the asset must then be fetched in full.
    pub fn etag_in<'a, H>(&self, listed: &'a Listed<H>) -> Option<&'a str> {
        listed
            .tag
            .as_ref()?
            .strip_prefix(&format!("{:x} ", self.content_hash()))
    }

    /// Saves the ETag of the resource that supplies the rest of this asset. Call it before adding those
    /// fields.
    pub fn keep_etag(&mut self, etag: Option<&str>) {
        self.tag = etag.map(|etag| format!("{:x} {etag}", self.content_hash()));
    }

    /// A hash of everything whose change is an update. The order of keys and of edges does not count.
    pub(super) fn content_hash(&self) -> u64 {
        let edges = self
            .edges
            .iter()
            .map(|edge| json::content_hash(&json!(edge)))
            .fold(0, u64::wrapping_add);
        json::content_hash(&json!([
            self.id.name,
            self.description,
            json::object_hash(&self.properties),
            edges
        ]))
    }
}

/// A link between the described asset and another.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Edge {
    /// The relation, such as `references`.
    pub kind: String,
    /// The asset at the other end.
    pub other: AssetId,
    /// Whether the link starts at the other asset, not at the described one.
    pub is_inbound: bool,
    /// Details of the link.
    pub properties: Map<String, Value>,
}

impl Edge {
    /// A link from the described asset to `target`.
    pub fn to(kind: &str, target: AssetId) -> Self {
        Self {
            kind: kind.to_owned(),
            other: target,
            is_inbound: false,
            properties: Map::new(),
        }
    }

    /// A link from `source` to the described asset.
    pub fn from(kind: &str, source: AssetId) -> Self {
        Self {
            is_inbound: true,
            ..Self::to(kind, source)
        }
    }

    /// A link to each asset, of any source, whose full URN appears in `text`.
    pub fn to_urns_in(kind: &str, text: &str) -> Vec<Self> {
        let words =
            text.split(|character: char| !character.is_ascii_alphanumeric() && !"_-./:".contains(character));
        let urns = words.filter_map(|word| Some(word[word.find("urn:")?..].trim_end_matches(['.', ':'])));
        let urns: BTreeSet<_> = urns
            .filter(|urn| urn.splitn(5, ':').filter(|part| !part.is_empty()).count() == 5)
            .collect();
        urns.into_iter()
            .map(|urn| Self::to(kind, AssetId::unnamed("", urn)))
            .collect()
    }
}
