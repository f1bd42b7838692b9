//! A workspace of 100,000 pages, ten of which change.

use std::sync::mpsc;

use integration_tests::fakes::notion::{Notion, Route};
use integration_tests::{Connector, Output, Stream, number_from_env};
use serde_json::{Value, json};

const PAGES: usize = 100_000;

/// Reads a stream in 96 MiB. A later stream keeps the process alive while it is measured.
fn read(notion: &Notion, connector: &Connector, stream: &Stream, state: Option<&Value>) -> Output {
    let streams = [stream.clone(), connector.discover().full_refresh("users")];
    let (release, held) = mpsc::channel::<()>();
    notion.workspace().traffic.reset_counts();
    notion
        .workspace()
        .traffic
        .before(Route::Users, 1, move |_| _ = held.recv());
    let mut running = connector.spawn_read(&streams, state);
    running.read_until(|message| {
        message
            .payload("trace")
            .is_some_and(|trace| trace["stream_status"]["stream_descriptor"]["name"] == "users")
    });
    let peak = running.peak_memory();
    drop(release);
    let output = running.finish().success();
    println!(
        "{}: {} records in {} MiB",
        stream.name(),
        output.records_of(&stream.name()).count(),
        peak >> 20
    );
    assert!(peak <= 96 << 20, "{peak} bytes");
    output
}

/// Reads the newest `known` pages first. Returns the second read's numbers of searches and body fetches.
fn requests_for_ten_changes(name: &str, key: &str, known: usize) -> [usize; 2] {
    let notion = Notion::start();
    let mut pages = notion.workspace().add_pages(PAGES - known, 2);
    let start = notion.workspace().now.format("%FT%R:00Z").to_string();
    pages.extend(notion.workspace().add_pages(known, 2));
    notion.workspace().pass_minutes(5);
    let connector = notion.connector().with("start_date", start);
    let stream = connector
        .discover()
        .by_own_cursor(name)
        .select(&[key, "last_edited_time", "_detected_at"]);
    let first = read(&notion, &connector, &stream, None);
    assert_eq!(
        first.records_of(name).count(),
        if name == "blocks" { 0 } else { known }
    );

    for page in pages.iter().step_by(PAGES / 10) {
        notion.workspace().write(*page, "News");
    }
    let states = first.payloads("state");
    let state = states
        .iter()
        .rfind(|state| state["stream"]["stream_descriptor"]["name"] == name);
    assert_eq!(
        read(&notion, &connector, &stream, Some(&json!([state])))
            .records_of(name)
            .count(),
        10
    );
    [Route::Search, Route::Children].map(|route| notion.workspace().traffic.count(route))
}

/// A first read fetches each page's body, which for all of them takes minutes.
fn known_bodies() -> usize {
    number_from_env("NOTION_BODIES", 500).unwrap()
}

#[test]
fn ten_changed_pages_take_one_search() {
    assert_eq!(requests_for_ten_changes("pages", "id", PAGES), [1, 0]);
}

#[test]
fn their_blocks_take_one_search_and_ten_bodies() {
    assert_eq!(requests_for_ten_changes("blocks", "id", known_bodies()), [1, 10]);
}

/// Only a whole listing shows what is gone. One more search is for databases.
#[test]
fn their_assets_take_one_listing_and_ten_bodies() {
    assert_eq!(
        requests_for_ten_changes("_assets", "urn", known_bodies()),
        [PAGES / 100 + 1, 10]
    );
}
