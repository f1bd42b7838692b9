//! `_assets`: Meteor's entities and edges, and what counts as a change.

use integration_tests::Output;
use integration_tests::fakes::github::{GitHub, World};
use serde_json::{Value, json};

use super::{Syncs, populated};

const GUIDE: &str = "document:R_1/docs/guide.md";

fn urn(rest: &str) -> String {
    format!("urn:github:acme:{rest}")
}

/// Sorted, as `updated user:U_2`.
fn changes(output: &Output) -> Vec<String> {
    let mut changes: Vec<_> = output
        .changes("_assets", "urn")
        .iter()
        .map(|text| text.replace(&urn(""), "").replace('"', ""))
        .collect();
    changes.sort();
    changes
}

fn asset(output: &Output, rest: &str) -> Value {
    output
        .rows("_assets")
        .into_iter()
        .find(|row| row["urn"] == urn(rest))
        .unwrap_or_else(|| panic!("no {rest}: {output}"))
}

/// The populated fake, after a first read.
fn synced() -> (GitHub, Syncs) {
    let github = populated();
    let mut syncs = Syncs::new(github.connector(), "_assets");
    syncs.run();
    github.requests("");
    (github, syncs)
}

#[track_caller]
fn assert_changes(change: impl FnOnce(&mut World), expected: &[&str]) -> Output {
    let (github, mut syncs) = synced();
    change(&mut github.world());
    let output = syncs.run();
    assert_eq!(changes(&output), expected, "{output}");
    syncs.assert_idle();
    output
}

#[test]
fn entities_have_meteors_properties_and_edges() {
    let github = populated();
    let output = github.connector().read_all("_assets");
    assert_eq!(output.records().count(), 6);
    let to = |kind: &str, target: &str| json!({"type": kind, "target_urn": urn(target)});
    let from = |kind: &str, user: &str, target: &str| json!({"type": kind, "source_urn": urn(user), "target_urn": urn(target)});
    let access = |user: &str, permission: &str| {
        let mut edge = from("has_access_to", user, "repository:R_1");
        edge["properties"] = json!({"permission": permission});
        edge
    };
    let user = json!({
        "username": "ann", "full_name": "ANN", "email": "ann@example.com", "company": "Acme", "location": "Lisbon", "status": "active",
        "avatar_url": "https://api.github.example/users/ann/avatar", "html_url": "https://api.github.example/users/ann/html",
    });
    let repository = json!({
        "full_name": "acme/shop", "description": "The web shop", "html_url": "https://github.example/acme/shop", "language": "Rust",
        "visibility": "private", "default_branch": "main", "archived": false, "fork": false, "topics": ["retail"],
        "stargazers": 0, "forks": 0, "open_issues": 0,
    });
    let team = json!({
        "name": "CORE", "slug": "core", "description": "A team", "privacy": "closed", "permission": "pull",
        "html_url": "https://api.github.example/teams/4/html",
    });
    let document = json!({
        "path": "docs/guide.md", "file_name": "guide.md", "content": "# Guide", "repo": "acme/shop", "size": 7,
        "html_url": "https://github.example/acme/shop/blob/main/docs/guide.md", "sha": asset(&output, GUIDE)["properties"]["sha"].as_str().unwrap(),
    });
    for (rest, name, properties, edges) in [
        ("org:acme", "acme", json!({}), json!([])),
        ("user:U_2", "ann", user, json!([to("member_of", "org:acme")])),
        (
            "repository:R_1",
            "shop",
            repository,
            json!([
                to("owned_by", "org:acme"),
                access("user:U_2", "maintain"),
                access("user:U_3", "pull")
            ]),
        ),
        (
            "team:T_4",
            "core",
            team,
            json!([from("member_of", "user:U_2", "team:T_4")]),
        ),
        (
            GUIDE,
            "guide",
            document,
            json!([to("belongs_to", "repository:R_1")]),
        ),
    ] {
        let asset = asset(&output, rest);
        assert_eq!(
            [
                &asset["name"],
                &asset["properties"],
                &asset["edges"],
                &asset["_change_type"]
            ],
            [&json!(name), &properties, &edges, &json!("created")]
        );
    }
}

#[test]
fn a_run_without_changes_fetches_only_listings_in_full() {
    let (github, mut syncs) = synced();
    github.world().shop().stars += 1;
    syncs.assert_idle();
    let (unchanged, full): (Vec<_>, Vec<_>) = github
        .requests("")
        .into_iter()
        .partition(|exchange| exchange.status == 304);
    // Repositories, teams, members and a tree. Two profiles, and the people of a team and of a repository.
    assert_eq!((full.len(), unchanged.len()), (4, 4), "{full:?}");
}

#[test]
fn a_change_that_no_listing_shows_is_updated() {
    let change = |world: &mut World| {
        world.users[0].bio = Some("New".into());
        world.teams[0].members.push(3);
        world.shop().collaborators[1].1 = "admin";
    };
    let output = assert_changes(
        change,
        &["updated repository:R_1", "updated team:T_4", "updated user:U_2"],
    );
    assert_eq!(asset(&output, "user:U_2")["properties"]["bio"], "New");
}

#[test]
fn a_change_on_a_later_page_of_people_is_updated() {
    let (github, mut syncs) = synced();
    let people: Vec<_> = (0..99)
        .map(|number| (github.world().join(&format!("n{number}")), "push"))
        .collect();
    github.world().shop().collaborators.extend(people);
    syncs.run();
    github.world().shop().collaborators[100].1 = "admin";
    assert_eq!(changes(&syncs.run()), ["updated repository:R_1"]);
}

#[test]
fn a_rename_or_a_move_is_updated() {
    let rename = |world: &mut World| {
        world.shop().rename("acme", "store");
        (world.teams[0].slug, world.users[1].login) = ("platform".into(), "rob".into());
    };
    assert_changes(
        rename,
        &[
            &format!("updated {GUIDE}"),
            "updated repository:R_1",
            "updated team:T_4",
            "updated user:U_3",
        ],
    );
    let nest = |world: &mut World| world.teams[0].parent = Some(world.team_up("all", &[]));
    let output = assert_changes(nest, &["created team:T_5", "updated team:T_4"]);
    assert_eq!(
        asset(&output, "team:T_4")["edges"][0],
        json!({"type": "child_of", "target_urn": urn("team:T_5")})
    );
}

#[test]
fn a_named_repository_is_updated_by_a_transfer_and_can_then_be_deleted() {
    let (github, mut syncs) = synced();
    syncs.set("repositories", vec!["acme/shop"]);
    github.world().shop().rename("labs", "shop");
    let output = syncs.run();
    assert_eq!(
        changes(&output),
        [
            "created org:labs",
            &format!("updated {GUIDE}"),
            "updated repository:R_1"
        ]
    );
    assert_eq!(
        asset(&output, "repository:R_1")["edges"][0]["target_urn"],
        urn("org:labs")
    );
    output.assert_warning(&["acme/shop is now labs/shop", "`repositories`"]);

    github.world().repositories.clear();
    syncs.set("repositories", vec!["labs/shop"]);
    assert_eq!(
        changes(&syncs.run()),
        [&format!("deleted {GUIDE}"), "deleted repository:R_1"]
    );
}

#[test]
fn what_is_gone_is_deleted() {
    let remove = |world: &mut World| {
        world.repositories.clear();
        world.teams.clear();
        world.users[1].is_member = false;
    };
    let output = assert_changes(
        remove,
        &[
            &format!("deleted {GUIDE}"),
            "deleted repository:R_1",
            "deleted team:T_4",
            "deleted user:U_3",
        ],
    );
    assert!(output.records().all(|record| record.is_deletion()));
}

#[test]
fn a_new_repository_under_an_old_name_is_another_asset() {
    let replace = |world: &mut World| {
        world.repositories.clear();
        world.create("acme", "shop");
    };
    assert_changes(
        replace,
        &[
            "created repository:R_5",
            &format!("deleted {GUIDE}"),
            "deleted repository:R_1",
        ],
    );
}

#[test]
fn what_a_listing_skips_is_looked_up_and_not_deleted() {
    let (github, mut syncs) = synced();
    github.world().unlisted = vec![1, 3, 4];
    syncs.assert_idle();
    let requests = github.requests("");
    for target in [
        "/repos/acme/shop",
        "/orgs/acme/memberships/bob",
        "/orgs/acme/teams/core",
    ] {
        assert!(
            requests.iter().any(|exchange| exchange.target == target),
            "{target} in {requests:?}"
        );
    }
}

#[test]
fn a_lost_privilege_fails_the_stream_and_changes_nothing() {
    for status in [403, 404] {
        for (path, name) in [
            ("/orgs/acme/teams", "team acme.core"),
            ("/orgs/acme/members", "user acme.ann"),
            ("/git/", "document acme/shop.guide"),
            ("/collaborators", "people of acme.shop"),
        ] {
            let (github, mut syncs) = synced();
            github.world().gate.refusals.push((path, status, "Refused"));
            let output = syncs.attempt();
            output.assert_error("config_error", &[name, "clear the state"]);
            assert_eq!(output.records().count(), 0, "{output}");

            Syncs::new(github.connector(), "_assets").run();
            github.world().gate.refusals.clear();
            syncs.assert_idle();
        }
    }
}

#[test]
fn a_repository_whose_collaborators_were_never_shown_says_so() {
    let github = populated();
    github
        .world()
        .gate
        .refusals
        .push(("/collaborators", 403, "Must have push access"));
    let mut syncs = Syncs::new(github.connector(), "_assets");
    assert_eq!(
        asset(&syncs.run(), "repository:R_1")["properties"]["people_withheld"],
        true
    );
    syncs.assert_idle();

    github.world().gate.refusals.clear();
    let shown = asset(&syncs.run(), "repository:R_1");
    assert_eq!(
        (
            shown["properties"].get("people_withheld"),
            shown["edges"].as_array().unwrap().len()
        ),
        (None, 3)
    );
}

#[test]
fn a_narrower_selection_or_a_failed_listing_deletes_nothing() {
    for (key, value) in [
        ("repositories", json!(["labs/*"])),
        ("docs", json!({"paths": []})),
        ("exclude", json!(["acme.*"])),
    ] {
        let (github, mut syncs) = synced();
        github.world().create("labs", "rocket");
        syncs.set(key, value);
        let output = syncs.run();
        assert!(
            output.records().all(|record| !record.is_deletion()),
            "{key}: {:?}",
            changes(&output)
        );
    }
    let (github, mut syncs) = synced();
    github
        .world()
        .gate
        .refusals
        .push(("/orgs/acme/repos", 404, "Not Found"));
    let output = syncs.attempt();
    assert!(
        !output.status.success() && output.records().count() == 0,
        "{output}"
    );
}

#[test]
fn only_the_documents_that_changed_are_fetched() {
    let (github, mut syncs) = synced();
    let write = |path: &str, text: &str| github.world().shop().files.insert(path.into(), text.into());
    let long = "Größe ".repeat(40);
    write("docs/a b/#1.md", &long);
    write("docs/logo.png", "no document");
    let output = syncs.run();
    assert_eq!(changes(&output), ["created document:R_1/docs/a b/#1.md"]);
    assert_eq!(output.rows("_assets")[0]["properties"]["content"], long);
    assert_eq!(github.requests("/git/blobs/").len(), 1);

    write("docs/guide.md", "# New");
    github.world().shop().files.remove("docs/a b/#1.md");
    assert_eq!(
        changes(&syncs.run()),
        ["deleted document:R_1/docs/a b/#1.md", &format!("updated {GUIDE}")]
    );
    assert_eq!(github.requests("/git/blobs/").len(), 1);
}

#[test]
fn a_truncated_tree_is_walked() {
    let grow = |world: &mut World| {
        world.shop().most_tree_entries = Some(2);
        world
            .shop()
            .files
            .extend(["app/a.md", "docs/x/y/z.md"].map(|path| (path.into(), path.into())));
    };
    assert_changes(grow, &["created document:R_1/docs/x/y/z.md"]);
}

#[test]
fn docs_chooses_folders_and_names() {
    let github = populated();
    let output = github
        .connector()
        .with(
            "docs",
            json!({"repos": ["shop"], "paths": ["/"], "pattern": "READ*"}),
        )
        .read_all("_assets");
    let documents: Vec<_> = changes(&output)
        .into_iter()
        .filter(|change| change.contains("document"))
        .collect();
    assert_eq!(documents, ["created document:R_1/README.md"]);
}
