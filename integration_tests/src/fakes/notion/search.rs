//! Searches and queries of data sources, and the cap on their results.

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::routes::{VERSIONS, bad_cursor, invalid, list};
use super::{Id, Item, Kind, Workspace};
use crate::fakes::http::{Reply, Request};

const INCOMPLETE: &str =
    r#","request_status":{"type":"incomplete","incomplete_reason":"query_result_limit_reached"}"#;

/// Which replies of a capped listing have `query_result_limit_reached`. Notion's SDK checks every reply.
#[derive(Clone, Copy, Debug)]
pub enum CapNotice {
    First,
    Last,
    Never,
}

impl Workspace {
    /// Supports only a search for one kind of object, sorted by the time of the last edit.
    pub(super) fn search(&self, request: &Request) -> Result<String, Reply> {
        let body = &request.body;
        let kind = match (
            body["filter"]["property"].as_str(),
            body["filter"]["value"].as_str(),
        ) {
            (Some("object"), Some("page")) => Kind::Page,
            (Some("object"), Some("data_source")) => Kind::DataSource,
            _ => {
                return Err(invalid(
                    "body.filter.value should be `\"page\"` or `\"data_source\"`.",
                ));
            }
        };
        let sorted =
            |direction| body["sort"] == json!({"timestamp": "last_edited_time", "direction": direction});
        require(sorted("descending") || sorted("ascending"))?;
        require_keys(body, &["sort", "filter"])?;
        let sort_key = |cursor: &str| {
            let known = Id::parse(cursor).and_then(|id| Some((kind, self.indexed.get(&id)?.edited, id)));
            known.ok_or_else(|| bad_cursor(cursor))
        };
        let cursor = body["start_cursor"].as_str().map(sort_key).transpose()?;
        let lowest = (kind, DateTime::UNIX_EPOCH, Id(0));
        let highest = (kind, self.now, Id(usize::MAX));
        let (passed, rest): (_, Box<dyn Iterator<Item = _>>) = if sorted("ascending") {
            let first = cursor.unwrap_or(lowest);
            (
                self.order.range(lowest..=first),
                Box::new(self.order.range(first..=highest)),
            )
        } else {
            let first = cursor.unwrap_or(highest);
            (
                self.order.range(first..=highest),
                Box::new(self.order.range(lowest..=first).rev()),
            )
        };
        // Counting takes long in a large workspace.
        let is_capped = self.result_limit < self.order.len()
            && self.result_limit < self.order.range(lowest..=highest).count();
        let skipped = is_capped.then(|| passed.count().saturating_sub(1));
        self.results(request, rest.map(|entry| entry.2), skipped, |id| {
            &self.indexed[&id]
        })
    }

    /// Supports only a query for pages sorted by creation time, with an optional lower bound.
    pub(super) fn query(&self, data_source: Id, request: &Request) -> Result<String, Reply> {
        let body = &request.body;
        require(body["sorts"] == json!([{"timestamp": "created_time", "direction": "ascending"}]))?;
        require_keys(body, &["sorts", "filter", "is_archived", "result_type"])?;
        if !self.sets_archive_apart && !body["is_archived"].is_null() {
            return Err(invalid(
                "body failed validation: body.is_archived should be not present.",
            ));
        }
        let from = body["filter"]["created_time"]["on_or_after"].as_str();
        let from: Option<DateTime<Utc>> = from.and_then(|time| time.parse().ok());
        require(
            body["filter"].is_null() || (body["filter"]["timestamp"] == "created_time" && from.is_some()),
        )?;
        let mut rows = self.inside(data_source, |kind| kind == Kind::Page);
        rows.retain(|id| {
            let row = &self.items[id.0];
            let is_wanted = !self.sets_archive_apart || row.is_archived == (body["is_archived"] == true);
            row.is_shared && is_wanted && Some(row.created) >= from
        });
        let start = match body["start_cursor"].as_str() {
            Some(cursor) => rows
                .iter()
                .position(|id| Some(*id) == Id::parse(cursor))
                .ok_or_else(|| bad_cursor(cursor))?,
            None => 0,
        };
        let skipped = (self.result_limit < rows.len()).then_some(start);
        self.results(request, rows[start..].iter().copied(), skipped, |id| {
            &self.items[id.0]
        })
    }

    /// A page of results from a cursor on. In a capped listing, `skipped` counts the earlier results.
    fn results<'a>(
        &self,
        request: &Request,
        rest: impl Iterator<Item = Id>,
        skipped: Option<usize>,
        item: impl Fn(Id) -> &'a Item,
    ) -> Result<String, Reply> {
        let size = self.page_size(request.body["page_size"].as_u64())?;
        let room = skipped.map_or(usize::MAX, |skipped| self.result_limit.saturating_sub(skipped));
        let ids: Vec<_> = rest.take(room.min(size + 1)).collect();
        let has_notice = match self.cap_notice {
            CapNotice::First => skipped == Some(0),
            CapNotice::Last => room <= size,
            CapNotice::Never => false,
        };
        let has_properties = request.header("notion-version") == Some(VERSIONS[0]);
        let result = |id: Id| match item(id) {
            item if item.is_partial => {
                let object = if item.kind == Kind::Page {
                    "page"
                } else {
                    "data_source"
                };
                json!({"object": object, "id": id.to_string()}).to_string()
            }
            item => self.object(id, item, has_properties),
        };
        Ok(list(
            "page_or_data_source",
            &ids,
            size,
            result,
            if has_notice { INCOMPLETE } else { "" },
        ))
    }
}

fn require_keys(body: &Value, own: &[&str]) -> Result<(), Reply> {
    let is_known = |key: &String| {
        own.iter()
            .chain(&["start_cursor", "page_size"])
            .any(|known| known == key)
    };
    require(body.as_object().is_some_and(|body| body.keys().all(is_known)))
}

fn require(is_valid: bool) -> Result<(), Reply> {
    if is_valid {
        Ok(())
    } else {
        Err(invalid("body failed validation."))
    }
}
