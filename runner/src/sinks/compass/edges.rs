//! Makes an asset's edges in Compass those of its record.
//!
//! `UpsertEdge` always adds, so every write follows a read. An edge names the asset that declared it,
//! since either end may have, and only a record of that asset removes it.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidemark_protocol::Result;

use crate::common::compass::{Attempt, Client, retry};

const DECLARED_BY: &str = "_declared_by";

/// An edge as a record has it.
#[derive(Deserialize)]
pub(super) struct DeclaredEdge {
    #[serde(rename = "type")]
    kind: String,
    source_urn: Option<String>,
    target_urn: String,
    properties: Option<Map<String, Value>>,
}

/// Compass deletes edges by this key. Several edges may share one.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct EdgeKey {
    #[serde(alias = "sourceUrn")]
    source_urn: String,
    #[serde(alias = "targetUrn")]
    target_urn: String,
    #[serde(rename = "type")]
    kind: String,
}

/// An edge as Compass has it.
#[derive(Deserialize)]
struct StoredEdge {
    id: String,
    #[serde(flatten)]
    key: EdgeKey,
    #[serde(default)]
    properties: Value,
}

/// The properties of the edges that share one key.
#[derive(Default)]
struct Comparison {
    /// What the record declares.
    wanted: Vec<Value>,
    /// What Compass holds from earlier records of this asset.
    own: Vec<Value>,
    /// Whether another writer has an edge with this key.
    has_others: bool,
}

pub(super) fn reconcile(client: &Client, urn: &str, source: &str, declared: &[DeclaredEdge]) -> Result<()> {
    for (key, comparison) in compare(client, urn, declared)? {
        let Comparison {
            wanted,
            mut own,
            has_others,
        } = comparison;
        let up_to_date = wanted
            .iter()
            .filter(|properties| own.contains(properties))
            .count();
        // Any further edge is outdated, or a duplicate.
        if own.len() > up_to_date {
            if has_others {
                let EdgeKey {
                    source_urn,
                    target_urn,
                    kind,
                } = key;
                log::warn!(
                    "The `{kind}` edge from {source_urn} to {target_urn} is out of date, but Compass could remove it \
                     only along with another writer's. Delete both there, and run with --full."
                );
                continue;
            }
            client.call::<Map<_, _>>("DeleteEdge", &key.request())?;
            own.clear();
        }
        for properties in wanted.iter().filter(|properties| !own.contains(properties)) {
            key.add(client, source, properties)?;
        }
    }
    Ok(())
}

fn compare(client: &Client, urn: &str, declared: &[DeclaredEdge]) -> Result<BTreeMap<EdgeKey, Comparison>> {
    let mut comparisons = BTreeMap::<EdgeKey, Comparison>::new();
    for edge in declared {
        let key = EdgeKey {
            source_urn: edge.source_urn.clone().unwrap_or_else(|| urn.to_owned()),
            target_urn: edge.target_urn.clone(),
            kind: edge.kind.clone(),
        };
        let mut properties = json!(edge.properties.clone().unwrap_or_default());
        properties[DECLARED_BY] = json!(urn);
        to_doubles(&mut properties);
        let wanted = &mut comparisons.entry(key).or_default().wanted;
        if !wanted.contains(&properties) {
            wanted.push(properties);
        }
    }
    for edge in retry(|_| stored(client, urn, "both"))? {
        let comparison = comparisons.entry(edge.key).or_default();
        if edge.properties[DECLARED_BY] == urn {
            comparison.own.push(edge.properties);
        } else {
            comparison.has_others = true;
        }
    }
    Ok(comparisons)
}

fn stored(client: &Client, urn: &str, direction: &str) -> Attempt<Vec<StoredEdge>> {
    #[derive(Deserialize)]
    struct Reply {
        #[serde(default)]
        data: Vec<StoredEdge>,
    }
    let Reply { mut data } = client.call_once(
        "GetEdges",
        &json!({"urn": urn, "direction": direction, "current_only": true}),
    )?;
    // An edge from an asset to itself is listed once for each direction.
    let mut ids = HashSet::new();
    data.retain(|edge| ids.insert(edge.id.clone()));
    for edge in &mut data {
        to_doubles(&mut edge.properties);
    }
    Ok(data)
}

impl EdgeKey {
    fn request(&self) -> Value {
        json!({"source_urn": self.source_urn, "target_urn": self.target_urn, "type": self.kind})
    }

    fn add(&self, client: &Client, source: &str, properties: &Value) -> Result<()> {
        let mut request = self.request();
        request["source"] = json!(source);
        request["properties"] = properties.clone();
        let is_this = |edge: &StoredEdge| edge.key == *self && edge.properties == *properties;
        retry(|is_repeat| {
            if is_repeat && stored(client, &self.source_urn, "outgoing")?.iter().any(is_this) {
                return Ok(());
            }
            client.call_once::<Map<_, _>>("UpsertEdge", &request).map(drop)
        })
    }
}

/// Lets `1` equal `1.0`, as it does in Compass.
fn to_doubles(value: &mut Value) {
    match value {
        Value::Number(number) => *value = json!(number.as_f64()),
        Value::Array(items) => items.iter_mut().for_each(to_doubles),
        Value::Object(fields) => fields.values_mut().for_each(to_doubles),
        _ => {}
    }
}
