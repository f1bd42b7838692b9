//! The endpoints, with their paging and their errors.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::objects::user;
use super::{Id, Kind, TOKEN, Workspace, references};
use crate::fakes::http::{Reply, Request};

/// The API versions that the fake serves. In the later one, a search gives only a page's title.
pub(super) const VERSIONS: [&str; 2] = ["2026-03-11", "2026-12-01"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Search,
    Query,
    Page,
    Property,
    Database,
    DataSource,
    Block,
    Children,
    Comments,
    Users,
    Me,
}

/// What the fake sends instead of the normal reply.
pub enum Fault {
    /// A status and a `code`.
    Error(u16, &'static str),
    /// Refuses every request for this many seconds.
    RateLimit(u64),
    /// Redirects to this origin.
    Redirect(String),
    /// A success with this body.
    Body(Value),
}

type Hook = Box<dyn FnOnce(&mut Workspace) -> Option<Fault> + Send>;

/// Counts of the requests so far, and the hooks and faults set for later requests.
#[derive(Default)]
pub struct Traffic {
    /// The number of all requests, with or without a token.
    pub total: usize,
    /// The number of requests that came while a rate limit was in force.
    pub too_early: usize,
    counts: BTreeMap<Route, usize>,
    hooks: BTreeMap<(Route, usize), Hook>,
    limited_until: Option<Instant>,
}

impl Traffic {
    pub fn count(&self, route: Route) -> usize {
        self.counts.get(&route).copied().unwrap_or_default()
    }

    pub fn reset_counts(&mut self) {
        self.counts.clear();
    }

    /// Acts just before the `nth` request on a route is answered, counted from 1 since the last reset.
    pub fn before(&mut self, route: Route, nth: usize, act: impl FnOnce(&mut Workspace) + Send + 'static) {
        let hook = |workspace: &mut Workspace| {
            act(workspace);
            None
        };
        self.hooks.insert((route, nth), Box::new(hook));
    }

    pub fn fail(&mut self, route: Route, nth: usize, fault: Fault) {
        self.hooks.insert((route, nth), Box::new(|_| Some(fault)));
    }
}

pub(super) fn answer(workspace: &mut Workspace, request: &Request) -> Reply {
    workspace.traffic.total += 1;
    let mut reply = match workspace.serve(request) {
        Ok(body) => Reply {
            status: 200,
            header: None,
            body,
        },
        Err(refusal) => refusal,
    };
    let date = format!("Date: {}", workspace.now.format("%a, %d %b %Y %T GMT"));
    reply.header = Some(match reply.header {
        Some(header) => format!("{header}\r\n{date}"),
        None => date,
    });
    reply
}

impl Workspace {
    fn serve(&mut self, request: &Request) -> Result<String, Reply> {
        let path: Vec<_> = request.path().split('/').skip(1).collect();
        let (route, id) = match (request.verb.as_str(), path.as_slice()) {
            ("POST", ["v1", "search"]) => (Route::Search, ""),
            ("POST", ["v1", "data_sources", id, "query"]) => (Route::Query, *id),
            ("GET", ["v1", "pages", id]) => (Route::Page, *id),
            ("GET", ["v1", "pages", id, "properties", _]) => (Route::Property, *id),
            ("GET", ["v1", "databases", id]) => (Route::Database, *id),
            ("GET", ["v1", "data_sources", id]) => (Route::DataSource, *id),
            ("GET", ["v1", "blocks", id]) => (Route::Block, *id),
            ("GET", ["v1", "blocks", id, "children"]) => (Route::Children, *id),
            ("GET", ["v1", "comments"]) => (Route::Comments, ""),
            ("GET", ["v1", "users"]) => (Route::Users, ""),
            ("GET", ["v1", "users", "me"]) => (Route::Me, ""),
            _ => return Err(error(400, "invalid_request_url", "Invalid request URL.")),
        };
        self.admit(route, request)?;
        let whole = |id: Id| self.object(id, &self.items[id.0], true);
        let one = |kind| self.shared(id, |found| found == kind).map(whole);
        match route {
            Route::Search => self.search(request),
            Route::Query => self.query(self.shared(id, |kind| kind == Kind::DataSource)?, request),
            Route::Page => one(Kind::Page),
            Route::Property => {
                let page = &self.items[self.shared(id, |kind| kind == Kind::Page)?.0];
                let start = request
                    .query("start_cursor")
                    .and_then(|start| start.parse().ok())
                    .unwrap_or(0);
                let reply = references::page(&page.references, path[4], start, self.longest_page);
                reply
                    .map(|reply| reply.to_string())
                    .ok_or_else(|| invalid("No such property."))
            }
            Route::Database => one(Kind::Database),
            Route::DataSource => one(Kind::DataSource),
            Route::Block => self.shared(id, |kind| matches!(kind, Kind::Block(_))).map(whole),
            Route::Me => Ok(user(0)),
            Route::Comments | Route::Users if !self.has_capabilities => Err(error(
                403,
                "restricted_resource",
                "Insufficient permissions for this endpoint.",
            )),
            Route::Users => self.paged(request, "user", (0..=self.people).map(Id).collect(), |id| {
                user(id.0)
            }),
            Route::Comments => {
                let id = request
                    .query("block_id")
                    .ok_or_else(|| invalid("block_id should be defined."))?;
                let comments = self.inside(self.shared(&id, |_| true)?, |kind| kind == Kind::Comment);
                self.paged(request, "comment", comments, whole)
            }
            Route::Children => {
                let parent = self.shared(id, |_| true)?;
                let blocks = self.inside(parent, |kind| {
                    matches!(kind, Kind::Block(_) | Kind::Page | Kind::Database)
                });
                if blocks
                    .iter()
                    .any(|id| self.items[id.0].kind == Kind::Block("ai_block"))
                    || self.items[parent.0].kind == Kind::Block("unsupported")
                {
                    return Err(invalid(
                        "Block type ai_block is not supported via the API for your bot type.",
                    ));
                }
                self.paged(request, "block", blocks, |id| self.block(id))
            }
        }
    }

    /// Counts a request, and refuses it if it lacks a header or meets a fault.
    fn admit(&mut self, route: Route, request: &Request) -> Result<(), Reply> {
        if request
            .header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "))
            != Some(TOKEN)
        {
            return Err(error(401, "unauthorized", "API token is invalid."));
        }
        if !request
            .header("notion-version")
            .is_some_and(|version| VERSIONS.contains(&version))
        {
            return Err(error(
                400,
                "missing_version",
                "Notion-Version header failed validation.",
            ));
        }
        let limited = |seconds| Reply {
            header: Some(format!("Retry-After: {seconds}")),
            ..error(429, "rate_limited", "You have been rate limited.")
        };
        if let Some(left) = self
            .traffic
            .limited_until
            .and_then(|end| end.checked_duration_since(Instant::now()))
        {
            self.traffic.too_early += 1;
            return Err(limited(left.as_secs() + 1));
        }
        *self.traffic.counts.entry(route).or_default() += 1;
        let hook = self.traffic.hooks.remove(&(route, self.traffic.count(route)));
        let Some(fault) = hook.and_then(|hook| hook(self)) else {
            return Ok(());
        };
        Err(match fault {
            Fault::Error(status, code) => error(status, code, code),
            Fault::Body(body) => Reply::json(200, body),
            Fault::Redirect(origin) => {
                let header = Some(format!("Location: {origin}{}", request.target));
                Reply {
                    status: 307,
                    header,
                    body: String::new(),
                }
            }
            Fault::RateLimit(seconds) => {
                self.traffic.limited_until = Some(Instant::now() + Duration::from_secs(seconds));
                limited(seconds)
            }
        })
    }

    /// Finds an item. One that is not shared gets the same 404 as one that does not exist.
    fn shared(&self, id: &str, wanted: impl Fn(Kind) -> bool) -> Result<Id, Reply> {
        let is_there = |id: &Id| {
            self.items
                .get(id.0)
                .is_some_and(|item| item.is_shared && wanted(item.kind))
        };
        let message = || format!("Could not find {id}. Make sure that it is shared with your integration.");
        Id::parse(id)
            .filter(is_there)
            .ok_or_else(|| error(404, "object_not_found", &message()))
    }

    fn paged(
        &self,
        request: &Request,
        kind: &str,
        ids: Vec<Id>,
        encode: impl Fn(Id) -> String,
    ) -> Result<String, Reply> {
        let start = match request.query("start_cursor") {
            Some(cursor) => ids
                .iter()
                .position(|id| id.to_string() == cursor)
                .ok_or_else(|| bad_cursor(&cursor))?,
            None => 0,
        };
        let size = self.page_size(request.query("page_size").map(|size| size.parse().unwrap_or(0)))?;
        Ok(list(kind, &ids[start..], size, encode, ""))
    }

    pub(super) fn page_size(&self, asked: Option<u64>) -> Result<usize, Reply> {
        match asked.unwrap_or(100) {
            size @ 1..=100 => Ok(self.longest_page.min(size as usize)),
            _ => Err(invalid("page_size should be between 1 and 100.")),
        }
    }
}

pub(super) fn list(kind: &str, ids: &[Id], size: usize, encode: impl Fn(Id) -> String, more: &str) -> String {
    let results = ids
        .iter()
        .copied()
        .take(size)
        .map(encode)
        .collect::<Vec<_>>()
        .join(",");
    let next = Value::from(ids.get(size).map(Id::to_string));
    let paging = format!(r#""next_cursor":{next},"has_more":{}"#, next.is_string());
    format!(r#"{{"object":"list","results":[{results}],{paging},"type":"{kind}","{kind}":{{}}{more}}}"#)
}

fn error(status: u16, code: &str, message: &str) -> Reply {
    Reply::json(
        status,
        json!({"object": "error", "status": status, "code": code, "message": message}),
    )
}

pub(super) fn invalid(message: &str) -> Reply {
    error(400, "validation_error", message)
}

pub(super) fn bad_cursor(cursor: &str) -> Reply {
    invalid(&format!("The start_cursor provided is invalid: {cursor}"))
}
