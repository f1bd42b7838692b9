//! A fake of Notion's API, based on the reference at developers.notion.com and the JavaScript SDK's types.
//!
//! Where those are silent, the fake assumes the harder case: a comment or a move does not change a page's
//! edit time, and a cursor is only the id of the next result.

mod objects;
mod references;
mod routes;
mod search;
mod workspace;

use std::sync::MutexGuard;

use serde_json::{Value, json};

pub use routes::{Fault, Route, Traffic};
pub use search::CapNotice;
pub use workspace::{Id, Item, Kind, Workspace};

use crate::Connector;
use crate::fakes::http::Service;

pub const TOKEN: &str = "ntn_fake0123456789";
pub const WORKSPACE: &str = "aaaaaaaa-0000-4000-8000-000000000000";
/// The person who made everything.
pub const AUTHOR: &str = "bbbbbbbb-0000-4000-8000-000000000000";

/// The service, on loopback.
pub struct Notion(Service<Workspace>);

impl Notion {
    pub fn start() -> Self {
        Self(Service::answering(routes::answer))
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    /// No request is answered while this is held.
    pub fn workspace(&self) -> MutexGuard<'_, Workspace> {
        self.0.state()
    }

    pub fn config(&self) -> Value {
        json!({"api_url": self.url(), "credentials": {"auth_type": "token", "token": TOKEN}})
    }

    pub fn connector(&self) -> Connector {
        Connector::new("source-notion", self.config())
    }
}
