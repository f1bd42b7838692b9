//! The whole source, against canned replies.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tidemark_http::{Api, Reply, Request, Verdict};
use tidemark_protocol::assets::AssetId;
use tidemark_protocol::testing::{self, Recording};
use tidemark_protocol::{Failure, Result, Source, StreamId};

use crate::records::to_airbyte_record;
use crate::source::GitHub;

/// Connects with a valid config to which `changes` is applied. Connecting sends no request.
async fn connect(changes: Value) -> Result<GitHub> {
    let mut config = json!({
        "credentials": {"personal_access_token": "a, b"}, "org": "acme", "api_url": "http://github.test",
    });
    for (key, value) in changes.as_object().unwrap() {
        config[key] = value.clone();
    }
    Ok(testing::connect(config).await?.0)
}

/// A source whose organization `acme` has the repositories `shop`, `shelf` and `wiki`. `reply_to` answers
/// every other request, and gets its path without `/repos/acme/`.
async fn github(
    changes: Value,
    reply_to: impl Fn(&str, &Request) -> Reply + Send + Sync + 'static,
) -> GitHub {
    let mut source = connect(changes).await.unwrap();
    source.client = source
        .client
        .with_canned_replies(move |request| match request.url().path() {
            "/orgs/acme/repos" => ok(json!([
                repository(1, "shop"),
                repository(2, "shelf"),
                repository(3, "wiki")
            ])),
            path => reply_to(path.trim_start_matches("/repos/acme/"), request),
        });
    source
}

fn only_shop() -> Value {
    json!({"repositories": ["acme/shop*"]})
}

fn repository(id: u32, name: &str) -> Value {
    json!({
        "id": id, "node_id": format!("R_{id}"), "name": name, "default_branch": "main", "updated_at": day(1),
        "owner": {"login": "acme", "type": "Organization"},
    })
}

fn day(day: u32) -> String {
    format!("2024-01-{day:02}T00:00:00Z")
}

fn ok(body: Value) -> Reply {
    Reply::canned(200, &[], &body)
}

fn error_reply(status: u16, message: &str) -> Reply {
    Reply::canned(status, &[], &json!({"message": message}))
}

/// A page of items, each given as its id and the day of its last update.
fn page(items: &[(u32, u32)], next_link: Option<&str>) -> Reply {
    let items = items
        .iter()
        .map(|(id, updated)| json!({"id": id, "updated_at": day(*updated)}))
        .collect();
    let link = next_link
        .map(|link| format!("<{link}>; rel=next"))
        .unwrap_or_default();
    Reply::canned(200, &[("link", &link)], &items)
}

async fn read(source: &GitHub, name: &str, state: &[Value]) -> Recording {
    let streams = source.discover().await.unwrap();
    let stream = streams.into_iter().find(|stream| stream.name == name).unwrap();
    testing::read(
        source,
        &testing::settings(&json!({})),
        vec![stream.configure()],
        state,
    )
    .await
}

/// One field of every record of a read that must have succeeded.
#[track_caller]
fn column(recording: &Recording, field: &str) -> Vec<Value> {
    assert_eq!(recording.errors, [""; 0]);
    recording
        .records
        .iter()
        .map(|record| record[field].clone())
        .collect()
}

#[tokio::test]
async fn a_faulty_config_names_the_key_and_the_remedy() {
    for (changes, expected) in [
        (json!({"credentials": {}}), "`credentials` has no token"),
        (json!({"org": null}), "Set `org`, or list `repositories`"),
        (json!({"repositories": ["acme/../user"]}), "Write owner/name,"),
        (json!({"repositories": ["acme/.."]}), "Write owner/name,"),
        (json!({"branches": ["dev"]}), "Write owner/name/branch"),
        (json!({"docs": {"pattern": "["}}), "`docs.pattern`"),
        (json!({"access_token": "c"}), "Move it into `credentials`"),
        (
            json!({"repository": "acme/shop"}),
            "List its entries in `repositories`",
        ),
        (
            json!({"branch": "acme/shop/dev"}),
            "List its entries in `branches`",
        ),
    ] {
        let error = connect(changes).await.err().expect(expected);
        assert_eq!(error.failure(), Failure::Config);
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[tokio::test]
async fn repositories_are_selected_by_name_prefix_or_organization() {
    for (changes, expected) in [
        (json!({}), vec![1, 2, 3]),
        (json!({"org": "https://github.com/acme/"}), vec![1, 2, 3]),
        (json!({"repositories": ["acme/SH*", "acme/shop"]}), vec![1, 2]),
        (
            json!({"repositories": ["https://github.com/acme/wiki.git"]}),
            vec![3],
        ),
        // As Airbyte leaves a config that it has migrated.
        (
            json!({"repositories": ["acme/wiki"], "repository": "acme/shop"}),
            vec![3],
        ),
    ] {
        let source = github(changes, |_, _| ok(repository(3, "wiki"))).await;
        assert_eq!(column(&read(&source, "repositories", &[]).await, "id"), expected);
        assert_eq!(source.selection().await.unwrap().organizations, ["acme"]);
    }
}

#[tokio::test]
async fn secondary_rate_limits_double_the_wait_until_another_reply_arrives() {
    let source = connect(json!({})).await.unwrap();
    let judge = |status, message| source.client.api().judge(&error_reply(status, message));
    let minutes = |count| Verdict::Limited(Duration::from_mins(count));
    assert_eq!(judge(403, "You have exceeded a secondary rate limit"), minutes(1));
    assert_eq!(judge(429, ""), minutes(2));
    assert_eq!(judge(403, "Resource not accessible"), Verdict::Final);
    assert_eq!(judge(429, ""), minutes(1));
    assert_eq!(
        judge(500, "This diff is taking too long to generate"),
        Verdict::Final
    );
    assert_eq!(judge(502, ""), Verdict::Retry(None));
}

#[tokio::test]
async fn the_next_token_replaces_an_exhausted_one_without_a_wait() {
    let source = connect(json!({})).await.unwrap();
    let api = source.client.api();
    let headers = [
        ("date", "Thu, 01 Jan 1970 00:00:00 GMT"),
        ("x-ratelimit-remaining", "0"),
        ("x-ratelimit-reset", "3000"),
    ];
    assert_eq!(
        api.judge(&Reply::canned(403, &headers, &Value::Null)),
        Verdict::Limited(Duration::ZERO)
    );
    assert_eq!(api.authorization().await.unwrap().unwrap().expose(), "Bearer b");
}

#[test]
fn records_get_the_fields_that_airbyte_derives() {
    let item = json!({
        "user": {"id": 5}, "assignees": [{"id": 6}], "reactions": {"+1": 2, "-1": 0},
        "head": {"repo": {"id": 7}}, "base": {"repo": {"id": 8}}, "assets": [{"uploader": {"id": 9}}],
    });
    let expected = json!({
        "user": {"id": 5}, "assignees": [{"id": 6}], "reactions": {"plus_one": 2, "minus_one": 0},
        "head": {"repo_id": 7}, "base": {"repo": {"id": 8}, "repo_id": 8}, "assets": [{"uploader_id": 9}],
        "repository": "acme/shop", "user_id": 5, "assignee": {"id": 6},
    });
    assert_eq!(to_airbyte_record(item, "repository", "acme/shop"), expected);
}

#[tokio::test]
async fn an_ascending_listing_continues_from_its_last_time_and_not_from_a_page_number() {
    let source = github(only_shop(), |_, request| {
        assert_eq!(request.parameter("page"), None);
        match request.parameter("since").as_deref() {
            None => page(&[(1, 1), (2, 2)], Some("?page=2")),
            Some("2024-01-01T23:59:59Z") => page(&[(2, 2), (3, 2), (4, 3)], None),
            Some(since) => panic!("unexpected since={since}"),
        }
    })
    .await;
    assert_eq!(column(&read(&source, "issues", &[]).await, "id"), [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_descending_listing_reads_its_top_again_for_items_edited_meanwhile() {
    let first_page_reads = AtomicU32::new(0);
    let source = github(only_shop(), move |_, request| {
        if request.parameter("page").is_some() {
            return page(&[(3, 3), (1, 1)], None);
        }
        // Item 2 is edited after the first request, so it moves from the second page to the top.
        match first_page_reads.fetch_add(1, Ordering::SeqCst) {
            0 => page(&[(4, 4), (3, 3)], Some("?page=2")),
            _ => page(&[(2, 5), (4, 4)], Some("?page=2")),
        }
    })
    .await;
    let ids = column(&read(&source, "pull_requests", &[]).await, "id");
    assert!((1..=4).all(|id| ids.contains(&json!(id))), "{ids:?}");
}

#[tokio::test]
async fn a_410_is_skipped_only_if_the_feature_is_disabled() {
    let disabled = github(only_shop(), |_, _| {
        error_reply(410, "Issues are disabled for this repo")
    })
    .await;
    assert!(column(&read(&disabled, "issues", &[]).await, "id").is_empty());
    let retired = github(only_shop(), |_, _| {
        error_reply(410, "This API version is no longer supported")
    })
    .await;
    assert!(read(&retired, "issues", &[]).await.errors[0].contains("no longer supported"));
}

#[tokio::test]
async fn a_denied_repository_fails_the_stream_after_the_others_are_read() {
    let source = github(json!({}), |path, _| match path {
        "shop/issues" => error_reply(403, "Resource not accessible"),
        _ => page(&[(1, 1)], None),
    })
    .await;
    let recording = read(&source, "issues", &[]).await;
    assert_eq!(recording.records.len(), 2);
    assert!(
        recording.errors[0].contains("acme/shop: GitHub at"),
        "{recording:?}"
    );
}

/// A source whose `main` has these commits, newest first. Comparing two heads gets `comparison_status`.
async fn with_history(commits: &'static [&str], comparison_status: u16) -> GitHub {
    let commit = |sha: &&str| json!({"sha": sha, "commit": {"committer": {"date": day(1)}}});
    github(only_shop(), move |path, _| match path {
        "shop/branches/main" => ok(json!({"commit": {"sha": commits[0]}})),
        "shop/commits" => ok(commits.iter().map(commit).collect()),
        "shop/compare/a...b" => Reply::canned(
            comparison_status,
            &[],
            &json!({"ahead_by": 1, "total_commits": 1, "commits": [commit(&"b")]}),
        ),
        path => panic!("unexpected request for {path}"),
    })
    .await
}

#[tokio::test]
async fn a_new_head_sends_its_new_commits_or_all_if_it_cannot_be_compared() {
    let first = read(&with_history(&["a"], 200).await, "commits", &[]).await;
    assert_eq!(column(&first, "sha"), ["a"]);
    for (status, expected) in [(200, vec!["b"]), (404, vec!["b", "a"])] {
        let second = read(
            &with_history(&["b", "a"], status).await,
            "commits",
            &first.state(),
        )
        .await;
        assert_eq!(column(&second, "sha"), expected);
    }
}

#[tokio::test]
async fn documents_are_selected_by_repository_folder_and_name() {
    let docs = json!({"docs": {"repos": ["Shop"], "paths": ["./guides/"], "pattern": "*.rst"}});
    let documents = connect(docs).await.unwrap().documents;
    assert!(documents.is_document("shop", "guides/old/a.rst"));
    for (repository, path) in [
        ("wiki", "guides/a.rst"),
        ("shop", "guides2/a.rst"),
        ("shop", "guides/a.md"),
    ] {
        assert!(!documents.is_document(repository, path), "{repository} {path}");
    }
}

#[tokio::test]
async fn a_repository_is_gone_only_if_its_name_leads_to_nothing_or_to_another_one() {
    let source = github(json!({}), |path, _| match path {
        "kept" => ok(repository(7, "kept")),
        "replaced" => ok(repository(8, "replaced")),
        "blocked" => error_reply(451, "Repository access blocked"),
        _ => error_reply(404, "Not Found"),
    })
    .await;
    for (owner, name, expected) in [
        ("acme", "kept", Ok(false)),
        ("acme", "replaced", Ok(true)),
        ("acme", "deleted", Ok(true)),
        ("acme", "blocked", Err(Failure::Config)),
        ("unselected", "deleted", Ok(false)),
    ] {
        let stream_id = StreamId {
            name: name.to_owned(),
            namespace: Some(owner.to_owned()),
        };
        let outcome = source
            .is_gone(&AssetId::new("repository", "R_7".to_owned(), stream_id))
            .await;
        assert_eq!(
            outcome.map_err(|error| error.failure()),
            expected,
            "{owner}/{name}"
        );
    }
}
