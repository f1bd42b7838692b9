//! The streams have the keys, cursors and fields of those of Airbyte's source-github 2.7.1.

use std::collections::BTreeSet;

use integration_tests::fakes::github::{GitHub, Kind};
use serde_json::{Value, json};

use super::{LISTINGS, Syncs, hourly, numbers, populated, range, with_items};

/// Each stream's name, key, cursor and fields. A `*` stands for `_url`.
const AIRBYTE: [(&str, &str, Option<&str>, &str); 8] = [
    ("repositories", "id", Some("updated_at"),
     "id forks_count stargazers_count watchers_count size open_issues_count forks open_issues watchers node_id name
      full_name html* description url archive* assignees* blobs* branches* collaborators* comments* commits* compare*
      contents* contributors* deployments* downloads* events* forks* git_commits* git_refs* git_tags* git*
      issue_comment* issue_events* issues* keys* labels* languages* merges* milestones* notifications* pulls*
      releases* ssh* stargazers* statuses* subscribers* subscription* tags* teams* trees* clone* mirror* hooks* svn*
      homepage language default_branch visibility organization owner license permissions security_and_analysis
      private fork is_template has_issues has_projects has_wiki has_pages has_downloads archived disabled
      allow_forking has_discussions web_commit_signoff_required topics pushed_at created_at updated_at"),
    ("issues", "id", Some("updated_at"),
     "repository node_id url repository* labels* comments* events* html* state title body active_lock_reason
      author_association timeline* state_reason id number user_id comments user assignee milestone pull_request
      reactions performed_via_github_app labels assignees locked draft closed_at created_at updated_at"),
    ("pull_requests", "id", Some("updated_at"),
     "repository url node_id html* diff* patch* issue* commits* review_comments* review_comment* comments* statuses*
      state title body active_lock_reason merge_commit_sha author_association id number locked draft user milestone
      assignee head base _links auto_merge labels assignees requested_reviewers requested_teams created_at
      updated_at closed_at merged_at"),
    ("comments", "id", Some("updated_at"),
     "repository node_id url html* body issue* author_association id user_id user reactions
      performed_via_github_app created_at updated_at"),
    ("commits", "sha", Some("created_at"), "repository branch url sha node_id html* comments* created_at commit author committer parents"),
    ("releases", "id", Some("created_at"),
     "repository url html* assets* upload* tarball* zipball* node_id tag_name target_commitish name body body_html id
      mentions_count draft prerelease created_at published_at updated_at author reactions assets"),
    ("teams", "id", None,
     "organization node_id url html* name slug description privacy notification_setting permission members*
      repositories* id parent"),
    ("users", "id", None,
     "organization login node_id avatar* gravatar_id url html* followers* following* gists* starred* subscriptions*
      organizations* repos* events* received_events* type id site_admin"),
];

#[test]
fn keys_cursors_and_fields_are_airbytes() {
    let github = populated();
    let catalog = github.connector().discover();
    assert_eq!(catalog.names().len(), AIRBYTE.len() + 1);
    for (name, key, cursor, fields) in AIRBYTE {
        let stream = catalog.stream(name);
        assert_eq!(stream["source_defined_primary_key"], json!([[key]]), "{name}");
        assert_eq!(stream["default_cursor_field"][0], json!(cursor), "{name}");
        let mut fields: BTreeSet<_> = fields
            .split_whitespace()
            .map(|field| field.replace('*', "_url"))
            .collect();
        assert_eq!(
            catalog.properties(name).keys().cloned().collect::<BTreeSet<_>>(),
            fields,
            "{name}"
        );

        // GitHub no longer returns this field.
        fields.remove("has_downloads");
        let output = github.connector().read_all(name);
        assert_eq!(
            output
                .records()
                .flat_map(|record| record.data.keys().cloned())
                .collect::<BTreeSet<_>>(),
            fields,
            "{name}"
        );
    }
}

#[test]
fn records_are_reshaped_as_airbyte_does() {
    let github = populated();
    let votes = [
        ("/reactions/plus_one", Some(json!(2))),
        ("/reactions/minus_one", Some(json!(1))),
        ("/reactions/+1", None),
    ];
    let is = |pointer: &'static str, value: Value| (pointer, Some(value));
    let (in_shop, in_acme) = (
        is("/repository", json!("acme/shop")),
        is("/organization", json!("acme")),
    );
    for (stream, expected) in [
        (
            "issues",
            [
                &votes[..],
                &[in_shop.clone(), is("/assignee/login", json!("octocat"))],
            ]
            .concat(),
        ),
        (
            "comments",
            [&votes[..], &[in_shop.clone(), is("/user_id", json!(583_231))]].concat(),
        ),
        (
            "releases",
            [
                &votes[..],
                &[
                    is("/assets/0/uploader_id", json!(583_231)),
                    ("/assets/0/uploader", None),
                ],
            ]
            .concat(),
        ),
        (
            "pull_requests",
            vec![
                is("/head/repo_id", json!(1)),
                ("/head/repo", None),
                is("/base/repo_id", json!(1)),
                is("/base/repo/name", json!("shop")),
            ],
        ),
        (
            "commits",
            vec![
                in_shop,
                is("/branch", json!("main")),
                is("/created_at", json!("2024-01-01T01:00:00Z")),
            ],
        ),
        ("repositories", vec![in_acme.clone()]),
        ("teams", vec![in_acme.clone(), is("/slug", json!("core"))]),
        ("users", vec![in_acme, is("/login", json!("ann"))]),
    ] {
        let row = &github.connector().read_all(stream).rows(stream)[0];
        for (pointer, value) in expected {
            assert_eq!(row.pointer(pointer), value.as_ref(), "{stream}{pointer}");
        }
    }
}

#[test]
fn listings_are_read_whole_at_every_size_around_a_page() {
    for (stream, kind) in LISTINGS {
        for count in [0, 100, 101, 200] {
            let github = with_items(kind, count);
            assert_eq!(
                numbers(&github.connector().read_all(stream)),
                range(1, count),
                "{count} {stream}"
            );
        }
    }
}

#[test]
fn an_organizations_listings_are_paged() {
    let github = GitHub::start();
    for name in (0..130).map(|number| format!("n{number}")) {
        let mut world = github.world();
        world.create("acme", &name);
        world.join(&name);
        world.team_up(&name, &[]);
    }
    for (stream, count) in [("repositories", 131), ("teams", 130), ("users", 130)] {
        let mut ids = github.connector().read_all(stream).integers("id");
        assert_eq!(ids.len(), count, "{stream}");
        ids.dedup();
        assert_eq!(ids.len(), count, "{stream}");
    }
}

#[test]
fn an_empty_repository_is_not_an_error() {
    let github = GitHub::start();
    for (stream, count) in [("commits", 0), ("_assets", 2)] {
        let output = github.connector().read_all(stream);
        assert_eq!(
            (output.records().count(), output.logs("WARN").len()),
            (count, 0),
            "{output}"
        );
    }
    assert_eq!(github.requests("/git/trees")[0].status, 409);
}

#[test]
fn a_repository_with_issues_turned_off_is_skipped() {
    let github = with_items(Kind::Issue, 2);
    github.world().create("acme", "wiki");
    github
        .world()
        .gate
        .refusals
        .push(("wiki/issues", 410, "Issues are disabled for this repo"));
    assert_eq!(numbers(&github.connector().read_all("issues")), [1, 2]);
}

#[test]
fn a_disabled_feature_is_skipped_and_loses_nothing_when_enabled_again() {
    for (stream, kind, path) in [
        ("pull_requests", Kind::Pull, "/pulls?"),
        ("issues", Kind::Issue, "/issues?"),
        ("comments", Kind::Comment, "/comments?"),
    ] {
        let github = with_items(kind, 250);
        let mut syncs = super::Syncs::new(github.connector(), stream);
        syncs.set("start_date", "2024-01-10");
        let mut copy = syncs.numbers();
        // The feature is off first while the older items are read, and then for a whole run.
        syncs.set("start_date", "2024-01-01");
        let flags = if kind == Kind::Pull {
            vec!["has_pull_requests"]
        } else {
            vec!["has_issues", "has_pull_requests"]
        };
        github
            .world()
            .gate
            .after(2, path, |world| world.shop().turned_off = flags);
        copy.extend(syncs.numbers());
        syncs.assert_idle();
        github.world().shop().turned_off.clear();
        copy.extend(syncs.numbers());
        copy.sort_unstable();
        copy.dedup();
        assert_eq!(copy, super::range(1, 250), "{stream}");
    }
}

#[test]
fn a_404_for_a_feature_that_is_on_fails_the_stream() {
    let github = with_items(Kind::Pull, 2);
    github.world().gate.refusals.push(("/pulls?", 404, "Not Found"));
    let mut syncs = super::Syncs::new(github.connector(), "pull_requests");
    syncs
        .attempt()
        .assert_error("config_error", &["acme/shop", "404"]);
}

#[test]
fn a_repository_that_refuses_fails_the_stream_after_the_others_are_read() {
    let github = with_items(Kind::Issue, 2);
    github.world().create("acme", "wiki").add(Kind::Issue, hourly(3));
    github.world().gate.refusals.push((
        "shop/issues",
        403,
        "Resource not accessible by personal access token",
    ));
    let mut syncs = Syncs::new(github.connector(), "issues");
    let output = syncs.attempt();
    output.assert_error(
        "config_error",
        &["acme/shop", "not accessible", "Let the token read"],
    );
    assert_eq!(numbers(&output), [1, 2, 3]);

    github.world().gate.refusals.clear();
    assert_eq!(syncs.numbers(), [1, 2]);
}

#[test]
fn releases_past_githubs_cap_fail_the_stream_in_every_run() {
    let github = with_items(Kind::Release, 1_001);
    let mut syncs = Syncs::new(github.connector(), "releases");
    for sent in [1_000, 0] {
        let output = syncs.attempt();
        output.assert_error(
            "config_error",
            &["acme/shop", "Only the first 1000", "`repositories`"],
        );
        assert_eq!(output.records().count(), sent);
    }
}
