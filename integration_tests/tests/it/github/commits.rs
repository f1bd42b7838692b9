//! Commits are found by a branch's head, whatever their dates.

use integration_tests::fakes::github::{GitHub, day};

use super::{Syncs, hourly, numbers, range};

/// `count` commits on `main`, and the branch `topic/a` at the second commit.
fn history(count: i64) -> (GitHub, Syncs) {
    let github = GitHub::start();
    github.world().shop().commit("main", hourly(count));
    github.world().shop().branches.insert("topic/a".into(), 1);
    let syncs = Syncs::new(github.connector(), "commits");
    (github, syncs)
}

#[test]
fn old_commits_that_are_merged_late_arrive() {
    let (github, mut syncs) = history(5);
    github
        .world()
        .shop()
        .commit("topic/a", (0..150).map(|second| day(-30) + second));
    assert_eq!(syncs.numbers(), range(1, 5));
    github.requests("");
    syncs.assert_idle();
    assert_eq!(github.requests("/shop/").len(), 1);

    github.world().shop().merge("topic/a", day(100));
    assert_eq!(syncs.numbers(), range(6, 156));
    assert_eq!(github.requests("/compare/").len(), 2);
    syncs.assert_idle();
}

#[test]
fn a_forced_push_sends_the_new_commits_or_all_if_the_old_head_is_gone() {
    for (is_pruned, expected) in [(false, vec![6]), (true, vec![1, 2, 6])] {
        let (github, mut syncs) = history(5);
        syncs.run();
        github.world().shop().branches.insert("main".into(), 1);
        github.world().shop().commit("main", [day(1)]);
        if is_pruned {
            github.world().shop().prune();
        }
        let output = syncs.run();
        assert_eq!(
            (numbers(&output), output.logs("WARN").len()),
            (expected, usize::from(is_pruned)),
            "{output}"
        );
        syncs.assert_idle();
    }
}

#[test]
fn a_push_while_paging_repeats_and_loses_nothing() {
    let (github, mut syncs) = history(150);
    github
        .world()
        .gate
        .after(1, "/commits?", |world| world.shop().commit("main", [day(100)]));
    assert_eq!(syncs.numbers(), range(1, 150));
    assert_eq!(syncs.numbers(), [151]);
}

#[test]
fn an_unfinished_read_keeps_its_position_through_failed_runs() {
    let (github, mut syncs) = history(250);
    github
        .world()
        .gate
        .refusals
        .push(("&page=3", 501, "Not Implemented"));
    assert_eq!(numbers(&syncs.attempt()), range(51, 250));
    let again = syncs.attempt();
    assert!(!again.status.success() && again.records().count() == 0, "{again}");
    github.world().gate.refusals.clear();
    assert_eq!(syncs.numbers(), range(1, 50));
}

#[test]
fn named_branches_are_read_also_after_their_repository_is_renamed() {
    let (github, mut syncs) = history(5);
    syncs.set("repositories", vec!["acme/shop"]);
    syncs.set("branches", vec!["acme/shop/gone", "acme/shop/topic/a"]);
    let output = syncs.attempt();
    assert_eq!(numbers(&output), [1, 2]);
    assert_eq!(output.rows("commits")[0]["branch"], "topic/a");
    output.assert_error("config_error", &["acme/shop", "gone", "`branches`"]);
    syncs.set("branches", vec!["acme/shop/topic/a"]);

    github.world().shop().commit("topic/a", [day(9)]);
    github.world().shop().rename("acme", "store");
    assert_eq!(syncs.numbers(), [6]);
}
