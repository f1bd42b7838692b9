//! The made-up service that the example connector reads.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::Connector;
use crate::fakes::http::{Reply, Request, Service};

const PAGE: usize = 10;

pub struct HelpDesk(Service<Desk>);

#[derive(Default)]
struct Desk {
    /// Each ticket's update time. A ticket's id is its index.
    updated: Vec<DateTime<Utc>>,
    pages_served: usize,
}

impl HelpDesk {
    /// Starts with one ticket for each hour from the start of 2024.
    pub fn start(tickets: usize) -> Self {
        let desk = Self(Service::answering(answer));
        for _ in 0..tickets {
            desk.add_ticket();
        }
        desk
    }

    pub fn connector(&self) -> Connector {
        Connector::new(
            "source-example",
            json!({"api_url": self.0.url(), "token": "desk-token"}),
        )
    }

    pub fn add_ticket(&self) {
        let updated = &mut self.0.state().updated;
        let first = "2024-01-01T00:00:00Z".parse().expect("a time");
        updated.push(updated.last().map_or(first, |last| *last + TimeDelta::hours(1)));
    }

    /// The number of pages that were asked for since the last call.
    pub fn take_pages_served(&self) -> usize {
        std::mem::take(&mut self.0.state().pages_served)
    }
}

fn answer(desk: &mut Desk, request: &Request) -> Reply {
    if request.header("authorization") != Some("Bearer desk-token") {
        return Reply::json(401, json!({"message": "Unknown token"}));
    }
    if request.path() == "/account/id" {
        return Reply::json(200, json!("account-1"));
    }
    desk.pages_served += 1;
    let end = request
        .query("after")
        .map_or(desk.updated.len(), |id| id.parse().expect("an id"));
    let start = end.saturating_sub(PAGE);
    let ticket = |id| json!({"id": id, "subject": "Help", "status": "open", "updated_at": desk.updated[id]});
    let tickets: Vec<Value> = (start..end).rev().map(ticket).collect();
    Reply::json(
        200,
        json!({"tickets": tickets, "next": (start > 0).then(|| start.to_string())}),
    )
}
