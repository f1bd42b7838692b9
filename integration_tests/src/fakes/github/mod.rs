//! A fake of GitHub's REST API, based on its published description and docs for 2026-03-10 and 2022-11-28.
//!
//! The fake's clock moves only when a test moves it. Only rate limits end in real time.

mod bodies;
mod gate;
mod git;
mod paging;
mod routes;
mod world;

use std::sync::MutexGuard;

pub use gate::{Exchange, Gate};
use serde_json::json;
pub use world::{Item, Kind, Repository, Team, User, World, day, timestamp};

use crate::Connector;
use crate::fakes::http::Service;

/// The tokens that the fake accepts.
pub const TOKENS: [&str; 2] = ["ghp_first0secret", "ghp_second0secret"];

/// An installation on loopback. Stops when dropped.
pub struct GitHub(Service<World>);

impl GitHub {
    /// Starts with the organizations `acme` and `labs`, and the empty repository `acme/shop`.
    pub fn start() -> Self {
        let github = Self(Service::answering(gate::answer));
        github.world().now = day(150);
        github.world().create("acme", "shop");
        github
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    /// No request is answered while this is held.
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.state()
    }

    /// A connector for all of `acme`.
    pub fn connector(&self) -> Connector {
        let credentials = json!({"personal_access_token": TOKENS[0]});
        Connector::new(
            "source-github",
            json!({"api_url": self.url(), "credentials": credentials, "org": "acme"}),
        )
    }

    /// The requests since the last call whose targets contain `text`.
    pub fn requests(&self, text: &str) -> Vec<Exchange> {
        let mut requests = std::mem::take(&mut self.world().gate.log);
        requests.retain(|exchange| exchange.target.contains(text));
        requests
    }
}
