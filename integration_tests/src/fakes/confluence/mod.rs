//! A fake of Confluence Cloud, based on Atlassian's OpenAPI description of version 2 of the REST API.
//!
//! The description has no error bodies, and gives a bad token a 401. For errors the fake follows replies that
//! other projects have recorded.

mod api;
mod site;

use std::sync::MutexGuard;

use serde_json::{Value, json};
pub use site::{Document, Requests, Site, Space, minute};

use crate::Connector;
use crate::fakes::http::Service;

pub const TOKEN: &str = "ATATT-secret";
/// The email address and the token, encoded for basic authentication.
const AUTHORIZATION: &str = "Basic YWRhQGV4YW1wbGUuY29tOkFUQVRULXNlY3JldA==";

/// A site on loopback. Stops when dropped.
pub struct Confluence(Service<Site>);

impl Confluence {
    /// A site with the spaces ENG and OPS. ENG has the pages 1 to `pages`, each edited at that [`minute`].
    pub fn with_pages(pages: u64) -> Self {
        let confluence = Self(Service::answering(api::answer));
        let mut site = confluence.site();
        site.spaces = vec![Space::new(1, "ENG"), Space::new(2, "OPS")];
        for id in 1..=pages {
            site.add(id, |_| ());
        }
        drop(site);
        confluence
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    /// No request is answered while this is held.
    pub fn site(&self) -> MutexGuard<'_, Site> {
        self.0.state()
    }

    pub fn config(&self) -> Value {
        json!({"domain_name": "acme.example", "email": "ada@example.com", "api_token": TOKEN, "api_url": self.url()})
    }

    pub fn connector(&self) -> Connector {
        Connector::new("source-confluence", self.config())
    }
}
