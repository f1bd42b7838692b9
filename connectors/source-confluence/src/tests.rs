//! The whole source, against canned replies.

use serde_json::{Value, json};
use tidemark_http::{Client, Endpoint, Reply, Request};
use tidemark_protocol::assets::{AssetId, Assets};
use tidemark_protocol::testing::{self, Recording};
use tidemark_protocol::{Failure, Source, StreamId, assets};

use crate::api::{ConfluenceApi, ContentType};
use crate::source::Confluence;

/// A site with the space `ENG`, whose alias is `DEV`, and its pages 1 and 2. `overrides` may answer first.
fn site(space_keys: &[&str], overrides: fn(&str) -> Option<Reply>) -> Confluence {
    let endpoint = Endpoint::new("api_url", "http://confluence.test").unwrap();
    let client = Client::new(endpoint, ConfluenceApi(tidemark_http::basic("ann", "token"))).unwrap();
    Confluence {
        client: client.with_canned_replies(move |request| {
            let path = request.url().path().trim_start_matches("/wiki/api/v2/");
            overrides(path).unwrap_or_else(|| reply_to(path, request))
        }),
        site: "confluence.test".to_owned(),
        space_keys: space_keys.iter().map(|key| key.to_string()).collect(),
    }
}

fn reply_to(path: &str, request: &Request) -> Reply {
    let space = json!({"id": "7", "key": "ENG", "currentActiveAlias": "DEV", "name": "Engineering"});
    ok(match (path, request.parameter("cursor").as_deref()) {
        ("/wiki/rest/api/user/current", _) => json!({"type": "known"}),
        ("spaces", _) if request.parameter("keys").is_none_or(|keys| keys == "ENG") => {
            json!({"results": [space]})
        }
        ("spaces" | "blogposts", _) => json!({"results": []}),
        ("pages", None) => json!({"results": [page(2)], "_links": {"next": "/pages?cursor=a+b"}}),
        ("pages", Some("a+b")) => json!({"results": [page(1)]}),
        ("pages/1", _) => page(1),
        ("pages/2", _) => page(2),
        _ => return not_found("Cannot find a page with this id"),
    })
}

fn page(id: u32) -> Value {
    json!({
        "id": id.to_string(), "title": format!("Page {id}"), "status": "current", "spaceId": "7",
        "parentId": "9", "parentType": "folder", "authorId": "ann",
        "version": {"number": 1, "createdAt": format!("2024-01-0{id}T00:00:00Z")},
        "labels": {"results": [{"name": "b"}, {"name": "a"}]},
    })
}

fn ok(body: Value) -> Reply {
    Reply::canned(200, &[], &body)
}

fn not_found(title: &str) -> Reply {
    Reply::canned(404, &[], &json!({"errors": [{"title": title}]}))
}

fn anonymous(path: &str) -> Option<Reply> {
    path.ends_with("user/current")
        .then(|| ok(json!({"type": "anonymous"})))
}

async fn read_pages(source: &Confluence, state: &[Value]) -> Recording {
    let streams = source.discover().await.unwrap();
    let pages = streams.into_iter().find(|stream| stream.name == "pages").unwrap();
    testing::read(
        source,
        &testing::settings(&json!({})),
        vec![pages.configure()],
        state,
    )
    .await
}

fn document(id: &str, space_key: &str) -> AssetId {
    let name = StreamId {
        name: "A page".to_owned(),
        namespace: Some(space_key.to_owned()),
    };
    AssetId::new("document", id.to_owned(), name)
}

#[tokio::test]
async fn pages_get_a_cursor_and_sorted_labels_and_are_sent_once() {
    let source = site(&[], |_| None);
    let first = read_pages(&source, &[]).await;
    let fields: Vec<_> = first
        .records
        .iter()
        .map(|record| json!([record["id"], record["updatedAt"], record["labels"]]))
        .collect();
    assert_eq!(
        fields,
        [
            json!(["2", "2024-01-02T00:00:00Z", ["a", "b"]]),
            json!(["1", "2024-01-01T00:00:00Z", ["a", "b"]])
        ]
    );
    let second = read_pages(&source, &first.state()).await;
    assert!(
        second.records.is_empty() && second.errors.is_empty(),
        "{second:?}"
    );
}

#[tokio::test]
async fn a_space_is_selected_by_its_key_or_its_alias() {
    for key in ["ENG", "dev"] {
        let recording = read_pages(&site(&[key], |_| None), &[]).await;
        assert_eq!((recording.records.len(), recording.errors.len()), (2, 0), "{key}");
    }
    let recording = read_pages(&site(&["OPS"], |_| None), &[]).await;
    assert!(recording.records.is_empty());
    assert!(
        recording.errors[0].contains("No space has the key `OPS`"),
        "{recording:?}"
    );
}

#[tokio::test]
async fn an_anonymous_login_sends_nothing_and_deletes_nothing() {
    let source = site(&[], anonymous);
    let recording = read_pages(&source, &[]).await;
    assert!(recording.records.is_empty());
    assert!(recording.errors[0].contains("anonymous"), "{recording:?}");
    let error = source.confirm_gone(vec![document("3", "ENG")]).await.unwrap_err();
    assert_eq!(error.failure(), Failure::Config);
}

#[tokio::test]
async fn only_a_404_that_names_the_page_means_that_it_is_gone() {
    let source = site(&[], |path| (path == "pages/1").then(|| not_found("Not Found")));
    assert_eq!(ContentType::Page.fetch(&source.client, "3").await.unwrap(), None);
    let error = ContentType::Page.fetch(&source.client, "1").await.unwrap_err();
    assert_eq!(error.failure(), Failure::Config);
}

#[tokio::test]
async fn a_missing_document_is_gone_only_if_a_lookup_does_not_find_it() {
    let missing = vec![document("1", "ENG"), document("3", "ENG")];
    let gone = site(&["DEV"], |_| None).confirm_gone(missing).await.unwrap();
    assert_eq!(gone.iter().map(|id| &id.path).collect::<Vec<_>>(), ["3"]);
}

#[tokio::test]
async fn a_page_has_edges_to_its_space_parent_and_author() {
    let stream = tidemark_protocol::Stream::new(assets::stream_id(), []).configure();
    let recording = testing::read(
        &site(&[], |_| None),
        &testing::settings(&json!({})),
        vec![stream],
        &[],
    )
    .await;
    assert_eq!(recording.records.len(), 3, "{recording:?}");
    let page = recording
        .records
        .iter()
        .find(|asset| asset["name"] == "Page 1")
        .unwrap();
    let edges = page["edges"].as_array().unwrap();
    let targets: Vec<_> = edges
        .iter()
        .map(|edge| edge["target_urn"].as_str().unwrap())
        .collect();
    assert_eq!(
        targets,
        ["space:ENG", "folder:9", "user:ann"].map(|rest| format!("urn:confluence:confluence.test:{rest}"))
    );
}
