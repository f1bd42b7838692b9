//! One `_assets` record, and the requests that apply it. Applying it twice changes nothing more.

use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidemark_protocol::{Error, Failure, Result};

use super::edges::{self, Declared};
use crate::compass::{Attempt, Client, retry};

/// How many entities a search for one URN may return.
const SEARCH_SIZE: usize = 100;

/// Up to here a double holds every integer.
const LARGEST_EXACT: u128 = 1 << 53;

#[derive(Deserialize)]
pub(super) struct Change {
    pub(super) urn: String,
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    source: Option<String>,
    description: Option<String>,
    properties: Option<Map<String, Value>>,
    edges: Option<Vec<Declared>>,
    create_time: Option<String>,
    update_time: Option<String>,
    #[serde(rename = "_change_type")]
    change_type: Option<String>,
}

#[derive(Deserialize)]
struct Upserted {
    #[serde(rename = "id")]
    _id: String,
}

/// The first page of a search.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Found {
    data: Vec<Value>,
    /// Compass gives 0 if it fails to count.
    total: usize,
}

impl Found {
    fn is_complete(&self) -> bool {
        self.data.len() < SEARCH_SIZE && self.data.len() >= self.total
    }
}

impl Change {
    pub(super) fn parse(data: &str) -> Result<Self> {
        let storable = |mut record| {
            make_storable(&mut record);
            serde_json::from_value(record)
        };
        serde_json::from_str(data).and_then(storable).map_err(|cause| {
            let message =
                format!("A record of `_assets` is no asset ({cause}). Report this to the source's authors.");
            Error::new(Failure::System, message)
        })
    }

    pub(super) fn is_deletion(&self) -> bool {
        self.change_type.as_deref() == Some("deleted")
    }

    pub(super) fn apply(&self, client: &Client) -> Result<()> {
        let declared = if self.is_deletion() {
            retry(|_| self.delete(client))?;
            // Compass closes the edges too, but reports success even if that part failed.
            &[]
        } else {
            client.call::<Upserted>("UpsertEntity", &self.entity())?;
            self.edges.as_deref().unwrap_or_default()
        };
        edges::reconcile(
            client,
            &self.urn,
            self.source.as_deref().unwrap_or_default(),
            declared,
        )
    }

    fn entity(&self) -> Value {
        let mut properties = self.properties.clone().unwrap_or_default();
        // An entity's own times are Compass's to set.
        for (key, time) in [
            ("create_time", &self.create_time),
            ("update_time", &self.update_time),
        ] {
            if let Some(time) = time {
                properties.entry(key).or_insert_with(|| json!(time));
            }
        }
        json!({
            "urn": self.urn,
            "type": self.kind,
            // Compass refuses an empty name, and a page may have no title.
            "name": self.name.as_ref().filter(|name| !name.is_empty()).unwrap_or(&self.urn),
            "description": self.description,
            "source": self.source,
            "properties": properties,
        })
    }

    /// Compass answers for an unknown URN just as for a broken database, so a search must tell them apart.
    fn delete(&self, client: &Client) -> Attempt<()> {
        let delete = || {
            client
                .call_once::<Map<_, _>>("DeleteEntity", &json!({"urn": self.urn}))
                .map(drop)
        };
        let fault = match delete() {
            Err(fault) if fault.status == Some(StatusCode::INTERNAL_SERVER_ERROR) => fault,
            outcome => return outcome,
        };
        match self.search(client) {
            Ok(found) if found.data.iter().any(|entity| entity["urn"] == self.urn) => return Err(fault),
            Ok(found) if found.is_complete() => return Ok(()),
            Err(fault) if !fault.is_too_large => return Err(fault),
            _ => {}
        }
        // It may be among those that were not given, and pages shift under other writers. Once it surely exists,
        // only a real fault can fail its deletion.
        client.call_once::<Upserted>("UpsertEntity", &self.entity())?;
        delete()
    }

    /// The entities whose URN or name contains this URN. No method gets one by its URN alone.
    fn search(&self, client: &Client) -> Attempt<Found> {
        // The text becomes part of a SQL LIKE pattern.
        let text = self
            .urn
            .replace('\\', r"\\")
            .replace('%', r"\%")
            .replace('_', r"\_");
        client.call_once("GetAllEntities", &json!({"q": text, "size": SEARCH_SIZE}))
    }
}

/// Compass keeps numbers as doubles, and text in Postgres, which refuses NUL.
fn make_storable(value: &mut Value) {
    match value {
        Value::Number(number)
            if number
                .as_i128()
                .is_some_and(|whole| whole.unsigned_abs() > LARGEST_EXACT) =>
        {
            *value = number.to_string().into();
        }
        Value::String(text) if text.contains('\0') => *text = text.replace('\0', "\u{fffd}"),
        Value::Array(items) => items.iter_mut().for_each(make_storable),
        Value::Object(fields) => fields.values_mut().for_each(make_storable),
        _ => {}
    }
}
