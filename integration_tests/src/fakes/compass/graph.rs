//! Entities and edges of one namespace, behind Compass's Connect methods.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::fakes::http::Reply;

/// The live entities and edges, in the format of replies. The real Compass also keeps deleted entities.
#[derive(Default)]
pub(super) struct Graph {
    pub(super) entities: BTreeMap<String, Value>,
    pub(super) edges: Vec<Value>,
    pub(super) longest_page: Option<usize>,
    closed_edges: Vec<Value>,
    ids: u64,
}

pub(super) fn error(status: u16, code: &str, message: &str) -> Reply {
    Reply::json(status, json!({"code": code, "message": message}))
}

/// Like Compass's own internal error, this does not name the cause.
pub(super) fn internal_error() -> Reply {
    error(500, "internal", "Internal Server Error - ref (1)")
}

impl Graph {
    pub(super) fn call(&mut self, method: &str, body: &Value) -> Reply {
        let text = |field: &str| body[field].as_str().unwrap_or_default();
        let required: &[&str] = match method {
            "UpsertEntity" => &["urn", "type", "name"],
            "UpsertEdge" | "DeleteEdge" => &["source_urn", "target_urn", "type"],
            "DeleteEntity" | "GetEdges" => &["urn"],
            "GetAllEntities" => &[],
            _ => return error(404, "unimplemented", "no such method"),
        };
        if let Some(field) = required.iter().find(|field| text(field).is_empty()) {
            return error(
                400,
                "invalid_argument",
                &format!("validation error: {field} is empty"),
            );
        }
        if body.to_string().contains(r"\u0000") {
            return internal_error();
        }
        self.ids += 1;
        let urn = text("urn");
        let id = self.ids.to_string();
        let link = [
            ("sourceUrn", text("source_urn")),
            ("targetUrn", text("target_urn")),
            ("type", text("type")),
        ];
        let row = |fields: &[(&str, &str)]| {
            let mut row: Map<_, _> = fields
                .iter()
                .map(|(name, value)| ((*name).into(), json!(value)))
                .collect();
            row.extend([("id".into(), json!(id)), ("source".into(), json!(text("source")))]);
            row.insert("properties".into(), through_doubles(&body["properties"]));
            without_empty(row.into())
        };
        let reply = match method {
            "UpsertEntity" => {
                let fields = ["urn", "type", "name", "description"].map(|field| (field, text(field)));
                self.entities.insert(urn.into(), row(&fields));
                json!({"id": id})
            }
            "DeleteEntity" => {
                if self.entities.remove(urn).is_none() {
                    return internal_error();
                }
                self.close(|edge| edge["sourceUrn"] == urn || edge["targetUrn"] == urn)
            }
            "UpsertEdge" => {
                self.edges.push(row(&link));
                json!({})
            }
            "DeleteEdge" => self.close(|edge| link.iter().all(|(field, value)| edge[field] == *value)),
            "GetEdges" => {
                json!({"data": self.edges_of(urn, text("direction"), body["current_only"] == true)})
            }
            _ => {
                let size = body["size"].as_u64().filter(|size| *size > 0).unwrap_or(50);
                let found = self.search(text("q"));
                let size = self.longest_page.unwrap_or(size as usize).min(found.len());
                json!({"data": found[..size], "total": found.len()})
            }
        };
        Reply::json(200, without_empty(reply))
    }

    fn close(&mut self, matches: impl Fn(&Value) -> bool) -> Value {
        self.closed_edges
            .extend(self.edges.extract_if(.., |edge| matches(edge)));
        json!({})
    }

    fn edges_of(&self, urn: &str, direction: &str, current_only: bool) -> Vec<&Value> {
        let ends = [("outgoing", "sourceUrn"), ("incoming", "targetUrn")].into_iter();
        let ends = ends.filter(|(name, _)| ["", "both", name].contains(&direction));
        let all = self
            .edges
            .iter()
            .chain(self.closed_edges.iter().filter(|_| !current_only));
        ends.flat_map(|(_, end)| all.clone().filter(move |edge| edge[end] == urn))
            .collect()
    }

    /// Newest first. The text is part of a LIKE pattern. The fake handles escapes, but not wildcards.
    fn search(&self, pattern: &str) -> Vec<&Value> {
        let text = pattern
            .split(r"\\")
            .map(|part| part.replace('\\', ""))
            .collect::<Vec<_>>()
            .join("\\");
        let text = text.to_lowercase();
        let mut found: Vec<_> = self
            .entities
            .iter()
            .filter(|(urn, _)| urn.to_lowercase().contains(&text))
            .map(|(_, entity)| entity)
            .collect();
        found.sort_by_key(|entity| entity["id"].as_str().and_then(|id| id.parse::<u64>().ok()));
        found.into_iter().rev().collect()
    }
}

/// Protobuf's JSON leaves out empty fields.
fn without_empty(mut message: Value) -> Value {
    let empty = [Value::Null, json!(""), json!([]), json!({})];
    message
        .as_object_mut()
        .expect("an object")
        .retain(|_, value| !empty.contains(value));
    message
}

/// Numbers are rounded to doubles, and whole ones come back without a fraction.
fn through_doubles(value: &Value) -> Value {
    match value {
        Value::Number(number) => number
            .as_f64()
            .and_then(|double| double.to_string().parse().ok())
            .expect("a finite number"),
        Value::Array(items) => items.iter().map(through_doubles).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| (name.clone(), through_doubles(value)))
            .collect(),
        _ => value.clone(),
    }
}
