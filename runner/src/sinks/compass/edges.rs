//! Makes an asset's edges in Compass those of its record.
//!
//! `UpsertEdge` always adds, so every write follows a read. An edge names the asset that declared it,
//! since either end may have, and only a record of that asset removes it.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidemark_protocol::Result;

use crate::compass::{Attempt, Client, retry};

const OWNER: &str = "_declared_by";

/// An edge as a record has it.
#[derive(Deserialize)]
pub(super) struct Declared {
    #[serde(rename = "type")]
    kind: String,
    source_urn: Option<String>,
    target_urn: String,
    properties: Option<Map<String, Value>>,
}

/// What Compass deletes edges by. Several edges may share one.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Link {
    #[serde(alias = "sourceUrn")]
    source_urn: String,
    #[serde(alias = "targetUrn")]
    target_urn: String,
    #[serde(rename = "type")]
    kind: String,
}

/// An edge as Compass has it.
#[derive(Deserialize)]
struct Stored {
    id: String,
    #[serde(flatten)]
    link: Link,
    #[serde(default)]
    properties: Value,
}

/// The properties of the edges on one link.
#[derive(Default)]
struct Comparison {
    wanted: Vec<Value>,
    own: Vec<Value>,
    has_others: bool,
}

pub(super) fn reconcile(client: &Client, urn: &str, source: &str, declared: &[Declared]) -> Result<()> {
    for (
        link,
        Comparison {
            wanted,
            mut own,
            has_others,
        },
    ) in compare(client, urn, declared)?
    {
        // Anything more is outdated, or a duplicate.
        if own.len()
            > wanted
                .iter()
                .filter(|properties| own.contains(properties))
                .count()
        {
            if has_others {
                let Link {
                    source_urn,
                    target_urn,
                    kind,
                } = link;
                log::warn!(
                    "The `{kind}` edge from {source_urn} to {target_urn} is out of date, but Compass could remove it \
                     only along with another writer's. Delete both there, and run with --full."
                );
                continue;
            }
            client.call::<Map<_, _>>("DeleteEdge", &link.request())?;
            own.clear();
        }
        for properties in wanted.iter().filter(|properties| !own.contains(properties)) {
            link.add(client, source, properties)?;
        }
    }
    Ok(())
}

fn compare(client: &Client, urn: &str, declared: &[Declared]) -> Result<BTreeMap<Link, Comparison>> {
    let mut links = BTreeMap::<Link, Comparison>::new();
    for edge in declared {
        let link = Link {
            source_urn: edge.source_urn.clone().unwrap_or_else(|| urn.to_owned()),
            target_urn: edge.target_urn.clone(),
            kind: edge.kind.clone(),
        };
        let mut properties = json!(edge.properties.clone().unwrap_or_default());
        properties[OWNER] = json!(urn);
        to_doubles(&mut properties);
        let wanted = &mut links.entry(link).or_default().wanted;
        if !wanted.contains(&properties) {
            wanted.push(properties);
        }
    }
    for edge in retry(|_| stored(client, urn, "both"))? {
        let comparison = links.entry(edge.link).or_default();
        if edge.properties[OWNER] == urn {
            comparison.own.push(edge.properties);
        } else {
            comparison.has_others = true;
        }
    }
    Ok(links)
}

fn stored(client: &Client, urn: &str, direction: &str) -> Attempt<Vec<Stored>> {
    #[derive(Deserialize)]
    struct Reply {
        #[serde(default)]
        data: Vec<Stored>,
    }
    let Reply { mut data } = client.call_once(
        "GetEdges",
        &json!({"urn": urn, "direction": direction, "current_only": true}),
    )?;
    // An edge from an asset to itself is listed once for each direction.
    let mut ids = HashSet::new();
    data.retain(|edge| ids.insert(edge.id.clone()));
    data.iter_mut().for_each(|edge| to_doubles(&mut edge.properties));
    Ok(data)
}

impl Link {
    fn request(&self) -> Value {
        json!({"source_urn": self.source_urn, "target_urn": self.target_urn, "type": self.kind})
    }

    fn add(&self, client: &Client, source: &str, properties: &Value) -> Result<()> {
        let mut request = self.request();
        (request["source"], request["properties"]) = (json!(source), properties.clone());
        let is_this = |edge: &Stored| edge.link == *self && edge.properties == *properties;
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
