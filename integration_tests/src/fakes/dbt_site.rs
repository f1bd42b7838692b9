//! A web server that publishes dbt's files.

use std::sync::MutexGuard;

use serde_json::json;

use crate::Connector;
use crate::fakes::http::{Reply, Request, Service};
use crate::servers::dbt::artifact;

/// Serves `/manifest.json`, `/catalog.json` and `/moved`.
pub struct Site(Service<Published>);

#[derive(Default)]
pub struct Published {
    pub manifest: String,
    pub etag: Option<&'static str>,
    /// The URL to which `/moved` redirects.
    pub location: String,
    /// `(requests, seconds)`: after this many requests, one is refused with this `Retry-After`.
    pub limit: Option<(usize, u32)>,
    pub requests: Vec<Request>,
}

impl Site {
    /// Returns the site and a connector that reads its manifest.
    pub fn start() -> (Self, Connector) {
        let site = Self(Service::answering(answer));
        site.state().manifest = artifact("parsed").to_owned();
        let config = json!({"manifest": format!("{}/manifest.json", site.url())});
        (site, Connector::new("source-dbt", config))
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    pub fn state(&self) -> MutexGuard<'_, Published> {
        self.0.state()
    }
}

fn answer(site: &mut Published, request: &Request) -> Reply {
    let limit = site.limit.filter(|(after, _)| *after == site.requests.len());
    site.requests.push(request.clone());
    let (status, header, body) = match (limit, request.path()) {
        (Some((_, seconds)), _) => (429, Some(format!("Retry-After: {seconds}")), ""),
        (_, "/manifest.json") => (
            200,
            site.etag.map(|etag| format!("ETag: \"{etag}\"")),
            &*site.manifest,
        ),
        (_, "/catalog.json") => (200, None, artifact("catalog")),
        (_, "/moved") => (302, Some(format!("Location: {}", site.location)), ""),
        _ => (404, None, ""),
    };
    Reply {
        status,
        header,
        body: body.to_owned(),
    }
}
