//! A fake of Confluence Cloud, after Atlassian's OpenAPI description of version 2 of its REST API.
//!
//! That has no error bodies, and gives a bad token a 401. Those follow replies that other projects have recorded.

mod api;
mod site;

use std::sync::MutexGuard;

use serde_json::{Value, json};
pub use site::{Document, Requests, Site, Space, minute};

use crate::Connector;
use crate::fakes::http::Service;

pub const TOKEN: &str = "ATATT-secret";
/// The email address and the token, as HTTP spells them.
const AUTHORIZATION: &str = "Basic YWRhQGV4YW1wbGUuY29tOkFUQVRULXNlY3JldA==";

/// A site on loopback. It stops when dropped.
pub struct Confluence(Service<Site>);

impl Confluence {
    /// Has the spaces ENG and OPS, and in ENG the pages from 1 to `pages`, each last edited at that [`minute`].
    pub fn with_pages(pages: u64) -> Self {
        let confluence = Self(Service::answering(api::answer));
        let mut site = confluence.site();
        site.spaces = vec![Space::new(1, "ENG"), Space::new(2, "OPS")];
        (1..=pages).for_each(|id| site.add(id, |_| ()));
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
