//! Compass's REST routes for documents. They ignore the namespace header.

use serde_json::{Value, json};

use crate::fakes::http::{Reply, Request};
use crate::unique_name;

/// The route that filters has no paging.
const LISTING_LIMIT: usize = 50;

#[derive(Default)]
pub(super) struct Documents(pub(super) Vec<Value>);

fn error(status: u16, message: &str) -> Reply {
    Reply::json(status, json!({"error": message}))
}

fn decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text)
        .decode_utf8_lossy()
        .into_owned()
}

impl Documents {
    pub(super) fn serve(&mut self, request: &Request) -> Reply {
        let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
        let listing = |documents: Vec<&Value>| Reply::json(200, json!({"data": documents}));
        match (
            request.verb.as_str(),
            path.split('/').skip(1).collect::<Vec<_>>().as_slice(),
        ) {
            ("POST", ["v1", "documents"]) => self.upsert(request.body.clone()),
            ("GET", ["v1", "documents"]) => {
                let filters = query.split('&').filter_map(|pair| pair.split_once('='));
                let filters = filters
                    .filter(|(name, value)| ["entity_urn", "source"].contains(name) && !value.is_empty());
                let passes = |document: &&Value| {
                    filters
                        .clone()
                        .all(|(name, value)| document[name] == decode(&value.replace('+', " ")))
                };
                listing(self.0.iter().rev().filter(passes).take(LISTING_LIMIT).collect())
            }
            ("GET", ["v1", "entities", urn, "documents"]) => listing(
                self.0
                    .iter()
                    .filter(|document| document["entity_urn"] == decode(urn))
                    .collect(),
            ),
            ("DELETE", ["v1", "documents", id]) => {
                match self.0.extract_if(.., |document| document["id"] == *id).next() {
                    Some(_) => Reply::json(200, json!({"status": "deleted"})),
                    None => error(404, "no such document"),
                }
            }
            _ => error(404, "no such route"),
        }
    }

    fn upsert(&mut self, mut document: Value) -> Reply {
        let has = |field: &str| document[field].as_str().is_some_and(|text| !text.is_empty());
        if !["entity_urn", "title", "body"].into_iter().all(has) {
            return error(400, "a required field is empty");
        }
        if document
            .as_object()
            .into_iter()
            .flatten()
            .any(|(_, text)| text.as_str().is_some_and(|text| text.contains('\0')))
        {
            return error(500, "text cannot hold NUL");
        }
        // An empty `source_id` is stored as NULL, which equals nothing.
        let is_same = |old: &Value| {
            has("source_id")
                && ["entity_urn", "source", "source_id"]
                    .iter()
                    .all(|field| old[field] == document[field])
        };
        let index = self.0.iter().position(is_same).unwrap_or(self.0.len());
        if index == self.0.len() {
            self.0.push(json!({"id": unique_name("document")}));
        }
        document["id"] = self.0[index]["id"].clone();
        self.0[index] = document;
        Reply::json(200, json!({"id": self.0[index]["id"]}))
    }
}
