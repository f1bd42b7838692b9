//! Listings are checked against GitHub's own counts.

use integration_tests::fakes::github::{GitHub, Kind, day};

use super::{Syncs, hourly, numbers, populated, range, with_items};

#[test]
fn more_new_commits_than_a_comparison_lists_all_arrive() {
    let github = GitHub::start();
    github.world().shop().commit("main", hourly(2));
    let mut syncs = Syncs::new(github.connector(), "commits");
    syncs.run();
    github
        .world()
        .shop()
        .commit("main", (0..10_050).map(|second| day(1) + second));
    github.requests("");
    let output = syncs.run();
    assert!(
        numbers(&output) == range(1, 10_052),
        "{} commits",
        output.records().count()
    );
    output.assert_warning(&["10050 commits"]);
    assert_eq!(github.requests("/compare/").len(), 1);
    syncs.assert_idle();
}

#[test]
fn a_listing_that_ends_before_its_last_page_is_an_error_and_loses_nothing() {
    for (stream, kind) in [
        ("pull_requests", Some(Kind::Pull)),
        ("releases", Some(Kind::Release)),
        ("commits", None),
    ] {
        for page in [1, 2] {
            let github = GitHub::start();
            match kind {
                Some(kind) => github.world().shop().add(kind, hourly(250)),
                None => github.world().shop().commit("main", hourly(250)),
            }
            github.world().dead_end = Some(page);
            let mut syncs = Syncs::new(github.connector(), stream);
            let failed = syncs.attempt();
            failed.assert_error("transient_error", &[&format!("3 pages ended at page {page}")]);
            github.world().dead_end = None;
            let mut copy = [numbers(&failed), syncs.numbers()].concat();
            copy.sort_unstable();
            assert_eq!(copy, range(1, 250), "{stream}");
        }
    }
}

#[test]
fn a_listing_that_shrinks_by_a_page_is_no_error() {
    let github = with_items(Kind::Pull, 201);
    github
        .world()
        .gate
        .after(1, "/pulls?", |world| _ = world.shop().items(Kind::Pull).remove(0));
    assert_eq!(
        Syncs::new(github.connector(), "pull_requests").numbers(),
        range(2, 201)
    );
}

#[test]
fn a_repository_deleted_during_the_listing_hides_no_other() {
    for request in 1..=4 {
        let github = GitHub::start();
        (2..=150).for_each(|number| _ = github.world().create("acme", &format!("r{number}")));
        let mut syncs = Syncs::new(github.connector(), "repositories");
        github
            .world()
            .gate
            .after(request, "/repos?", |world| _ = world.repositories.remove(0));
        assert_eq!(syncs.numbers(), range(1, 150), "after request {request}");
    }
}

#[test]
fn a_truncated_folder_or_file_is_an_error() {
    let github = populated();
    let mut syncs = Syncs::new(github.connector(), "_assets");
    github.world().shop().most_folder_entries = Some(1);
    syncs
        .attempt()
        .assert_error("config_error", &["only a part of the folder", "`docs.repos`"]);
    github.world().shop().most_folder_entries = None;
    github.world().shop().most_blob_bytes = Some(3);
    syncs
        .attempt()
        .assert_error("transient_error", &["3 of the 7 bytes", "docs/guide.md"]);
}
