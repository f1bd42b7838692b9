//! One `_assets` record, and the requests that apply it. Applying it twice changes nothing more.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidemark_http::StatusCode;
use tidemark_protocol::{Error, Failure, Result};

use super::edges::{self, DeclaredEdge};
use crate::common::compass::{Attempt, Client, retry};
use crate::sinks::{Operation, Record};

/// How many entities a search for one URN may return.
const SEARCH_SIZE: usize = 100;

/// A double holds every integer up to this one.
const MAX_EXACT_INTEGER: u128 = 1 << 53;

#[derive(Deserialize)]
pub(super) struct AssetChange {
    pub(super) urn: String,
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    source: Option<String>,
    description: Option<String>,
    properties: Option<Map<String, Value>>,
    edges: Option<Vec<DeclaredEdge>>,
    create_time: Option<String>,
    update_time: Option<String>,
    #[serde(skip)]
    pub(super) is_deletion: bool,
}

/// Parsed only to make sure that the reply is a success.
#[derive(Deserialize)]
struct Upserted {
    #[serde(rename = "id")]
    _id: String,
}

/// The first page of a search.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SearchPage {
    data: Vec<Value>,
    /// Compass gives 0 if it fails to count.
    total: usize,
}

impl SearchPage {
    fn is_complete(&self) -> bool {
        self.data.len() < SEARCH_SIZE && self.data.len() >= self.total
    }
}

impl AssetChange {
    pub(super) fn parse(record: &Record<'_>) -> Result<Self> {
        let invalid = |cause| {
            let message = format!(
                "A record of `_assets` is not an asset ({cause}). Report this to the source's authors."
            );
            Error::new(Failure::System, message)
        };
        let mut data = serde_json::from_str(record.data).map_err(invalid)?;
        make_storable(&mut data);
        let mut change: Self = serde_json::from_value(data).map_err(invalid)?;
        change.is_deletion = record.operation()? == Operation::Delete;
        Ok(change)
    }

    pub(super) fn apply(&self, client: &Client) -> Result<()> {
        let declared = if self.is_deletion {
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
        // Compass sets an entity's own times, so the asset's go among the properties.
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
        let failed = match delete() {
            Err(failed) if failed.status == Some(StatusCode::INTERNAL_SERVER_ERROR) => failed,
            outcome => return outcome,
        };
        match self.search(client) {
            Ok(found) if found.data.iter().any(|entity| entity["urn"] == self.urn) => return Err(failed),
            Ok(found) if found.is_complete() => return Ok(()),
            Err(failed) if !failed.is_too_large => return Err(failed),
            _ => {}
        }
        // The entity may be on a later page, and pages shift under other writers. So it is created: once it
        // surely exists, only a real failure can refuse its deletion.
        client.call_once::<Upserted>("UpsertEntity", &self.entity())?;
        delete()
    }

    /// The entities whose URN or name contains this URN. No method gets one by its URN alone.
    fn search(&self, client: &Client) -> Attempt<SearchPage> {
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
                .is_some_and(|whole| whole.unsigned_abs() > MAX_EXACT_INTEGER) =>
        {
            *value = number.to_string().into();
        }
        Value::String(text) if text.contains('\0') => *text = text.replace('\0', "\u{fffd}"),
        Value::Array(items) => items.iter_mut().for_each(make_storable),
        Value::Object(fields) => fields.values_mut().for_each(make_storable),
        _ => {}
    }
}
