//! Listings that cannot be trusted to have ended.

use integration_tests::Output;
use integration_tests::fakes::notion::{Fault, Notion, Route};
use serde_json::{Value, json};

/// Reads a stream while the first searches give these replies.
fn read(stream: &str, replies: &[Value]) -> Output {
    let notion = Notion::start();
    let streams = [notion.connector().discover().by_own_cursor(stream)];
    for (index, reply) in replies.iter().enumerate() {
        notion
            .workspace()
            .traffic
            .fail(Route::Search, index + 1, Fault::Body(reply.clone()));
    }
    notion.connector().read(&streams, None)
}

fn leading_to(cursor: &str) -> Value {
    json!({"object": "list", "results": [], "has_more": true, "next_cursor": cursor})
}

#[test]
fn pages_that_lead_in_a_circle_are_an_error() {
    for stream in ["pages", "_assets"] {
        read(stream, &["a", "b", "a"].map(leading_to)).assert_error("transient_error", &["circle"]);
    }
}

#[test]
fn a_time_that_cannot_be_read_is_an_error() {
    let page =
        json!({"object": "page", "id": "1", "last_edited_time": "2024-06-01T10:00:00", "properties": {}});
    let reply = json!({"object": "list", "results": [page], "has_more": false});
    read("pages", &[reply]).assert_error("system_error", &["last_edited_time", "RFC 3339"]);
}
