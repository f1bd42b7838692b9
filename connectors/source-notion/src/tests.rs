//! The whole source, against canned replies.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tidemark_http::{Client, Endpoint, Reply, Request};
use tidemark_protocol::testing::{self, Recording};
use tidemark_protocol::{Failure, Source, Stream, assets};

use crate::api::{NotionApi, Object};
use crate::source::Notion;
use crate::streams::remove_url_signatures;

/// `reply_to` gets each request, and its path without `/v1/`.
fn notion(reply_to: impl Fn(&str, &Request) -> Reply + Send + Sync + 'static) -> Notion {
    let endpoint = Endpoint::new("api_url", "http://notion.test").unwrap();
    let client = Client::new(endpoint, NotionApi(tidemark_http::bearer("token"))).unwrap();
    Notion {
        client: client.with_canned_replies(move |request| {
            reply_to(request.url().path().trim_start_matches("/v1/"), request)
        }),
        workspace: "acme".to_owned(),
        root_pages: Vec::new(),
    }
}

/// Page `pN` was last edited on day N.
fn page(day: u32) -> Value {
    json!({
        "object": "page", "id": format!("p{day}"), "last_edited_time": format!("2024-01-{day:02}T00:00:00Z"),
        "in_trash": false, "parent": {"type": "page_id", "page_id": "p1"}, "created_by": {"id": "ann"},
        "properties": {"Name": {"type": "title", "title": [{"plain_text": "A "}, {"plain_text": "page"}]}},
    })
}

fn ok(body: Value) -> Reply {
    Reply::canned(200, &[], &body)
}

fn results(items: impl IntoIterator<Item = Value>) -> Reply {
    ok(json!({"results": Value::from_iter(items), "has_more": false}))
}

fn not_found(code: &str) -> Reply {
    Reply::canned(404, &[], &json!({"code": code}))
}

/// A workspace whose search gives at most three results. Its root `p1` holds the pages from `p2` to `pCOUNT`.
fn capped(count: u32) -> Notion {
    notion(move |path, request| match (path, request.json()) {
        ("search", Some(body)) if body["filter"]["value"] == "page" => {
            let mut pages: Vec<_> = (1..=count).map(page).collect();
            pages[0]["parent"] = json!({"type": "workspace"});
            if body["sort"]["direction"] == "descending" {
                pages.reverse();
            }
            ok(json!({"results": pages[..3], "has_more": false, "request_status": {"type": "incomplete"}}))
        }
        ("blocks/p1/children", _) => {
            results((2..=count).map(|day| json!({"type": "child_page", "id": format!("p{day}")})))
        }
        _ => match path.strip_prefix("pages/p") {
            Some(day) => ok(page(day.parse().unwrap())),
            None => results([]),
        },
    })
}

async fn read(source: &Notion, name: &str) -> Recording {
    let mut streams = source.discover().await.unwrap();
    streams.push(Stream::new(assets::stream_id(), []));
    let stream = streams.into_iter().find(|stream| stream.name == name).unwrap();
    testing::read(
        source,
        &testing::settings(&json!({})),
        vec![stream.configure()],
        &[],
    )
    .await
}

/// The sorted ids from a read that must have succeeded.
#[track_caller]
fn ids(recording: &Recording) -> Vec<&str> {
    assert_eq!(recording.errors, [""; 0]);
    let mut ids: Vec<_> = recording
        .records
        .iter()
        .map(|record| record["id"].as_str().unwrap())
        .collect();
    ids.sort_unstable();
    ids
}

#[tokio::test]
async fn a_token_outside_credentials_is_refused() {
    let config = json!({"access_token": "token", "api_url": "http://notion.test"});
    let error = testing::connect::<Notion>(config).await.err().unwrap();
    assert_eq!(error.failure(), Failure::Config);
    assert!(error.to_string().contains("`credentials` is missing"), "{error}");
}

#[tokio::test]
async fn a_capped_search_is_finished_from_its_oldest_end() {
    assert_eq!(ids(&read(&capped(4), "pages").await), ["p1", "p2", "p3", "p4"]);
}

#[tokio::test]
async fn a_gap_between_the_two_ends_needs_root_pages() {
    let mut source = capped(7);
    let recording = read(&source, "pages").await;
    assert!(
        recording.errors[0].contains("It lacks at least p1."),
        "{recording:?}"
    );

    source.root_pages = vec!["p1".to_owned()];
    assert_eq!(
        ids(&read(&source, "pages").await),
        ["p1", "p2", "p3", "p4", "p5", "p6", "p7"]
    );
}

#[tokio::test]
async fn cursors_that_form_a_cycle_are_an_error() {
    for stream in ["pages", "_assets"] {
        let requests = AtomicUsize::new(0);
        let source = notion(move |_, _| {
            let cursor = ["a", "b"][requests.fetch_add(1, Ordering::SeqCst) % 2];
            ok(json!({"results": [], "has_more": true, "next_cursor": cursor}))
        });
        assert_eq!(read(&source, stream).await.errors.len(), 1, "{stream}");
    }
}

#[tokio::test]
async fn a_reply_that_cannot_be_trusted_is_an_error() {
    let mut undated = page(1);
    undated["last_edited_time"] = "2024-06-01T10:00:00".into();
    for (body, expected) in [
        (json!({"results": [], "has_more": true}), "gave no cursor"),
        (json!({"has_more": false}), "not as documented"),
        (json!({"results": [undated], "has_more": false}), "RFC 3339"),
    ] {
        let recording = read(&notion(move |_, _| ok(body.clone())), "pages").await;
        assert!(recording.errors[0].contains(expected), "{recording:?}");
    }
}

#[tokio::test]
async fn an_object_is_gone_only_if_it_is_in_the_trash_or_notion_says_so() {
    let source = notion(|path, _| match path {
        "pages/live" => ok(page(1)),
        "pages/trashed" => ok(json!({"last_edited_time": "2024-01-01T00:00:00Z", "in_trash": true})),
        "pages/withheld" => ok(json!({"id": "withheld"})),
        "pages/purged" => not_found("object_not_found"),
        _ => not_found("invalid_request_url"),
    });
    for (id, expected) in [
        ("live", Ok(false)),
        ("trashed", Ok(true)),
        ("purged", Ok(true)),
        ("withheld", Err(Failure::Config)),
        ("misrouted", Err(Failure::Config)),
    ] {
        let outcome = Object::Page.fetch(&source.client, id).await;
        assert_eq!(
            outcome
                .map(|page| page.is_none())
                .map_err(|error| error.failure()),
            expected,
            "{id}"
        );
    }
}

#[tokio::test]
async fn a_truncated_relation_is_fetched_whole_and_properties_become_a_list() {
    let source = notion(|path, request| match (path, request.parameter("start_cursor")) {
        ("search", _) => {
            let mut page = page(1);
            page["properties"] =
                json!({"Tasks": {"id": "t%3F", "type": "relation", "relation": [], "has_more": true}});
            results([page])
        }
        ("pages/p1/properties/t%3F", None) => {
            ok(json!({"results": [{"relation": {"id": "a"}}], "has_more": true, "next_cursor": "next"}))
        }
        ("pages/p1/properties/t%3F", Some(_)) => results([json!({"relation": {"id": "b"}})]),
        _ => panic!("unexpected request for {path}"),
    });
    let record = &read(&source, "pages").await.records[0];
    let value =
        json!({"id": "t%3F", "type": "relation", "relation": [{"id": "a"}, {"id": "b"}], "has_more": false});
    assert_eq!(record["properties"], json!([{"name": "Tasks", "value": value}]));
    assert_eq!(record["archived"], false);
}

#[tokio::test]
async fn a_page_asset_has_its_title_and_edges_to_its_parent_and_author() {
    let source = notion(|path, request| match (path, request.json()) {
        ("search", Some(body)) if body["filter"]["value"] == "page" => results([page(2)]),
        ("pages/p2", _) => ok(page(2)),
        _ => results([]),
    });
    let asset = &read(&source, "_assets").await.records[0];
    assert_eq!(asset["name"], "A page");
    let edges = asset["edges"].as_array().unwrap();
    let targets: Vec<_> = edges.iter().map(|edge| &edge["target_urn"]).collect();
    assert_eq!(
        targets,
        ["urn:notion:acme:document:p1", "urn:notion:acme:user:ann"]
    );
}

#[test]
fn only_expiring_urls_lose_their_query() {
    let mut value = json!([{"url": "a?signature=1", "expiry_time": "soon"}, {"url": "b?page=2"}]);
    remove_url_signatures(&mut value);
    assert_eq!(value, json!([{"url": "a"}, {"url": "b?page=2"}]));
}
