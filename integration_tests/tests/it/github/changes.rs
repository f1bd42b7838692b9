//! Only what changed is sent, and no edit is lost.

use std::collections::BTreeMap;

use integration_tests::Output;
use integration_tests::fakes::github::{GitHub, Kind, day};

use super::{LISTINGS, Syncs, numbers, range, with_items};

const SORTED: [(&str, Kind, &str); 3] = [
    ("issues", Kind::Issue, "/issues?"),
    ("comments", Kind::Comment, "/comments?"),
    ("pull_requests", Kind::Pull, "/pulls?"),
];

#[test]
fn a_run_sends_what_was_added_or_edited() {
    for (stream, kind) in LISTINGS {
        let github = with_items(kind, 130);
        let mut syncs = Syncs::new(github.connector(), stream);
        assert_eq!(syncs.numbers(), range(1, 130), "{stream}");
        syncs.assert_idle();
        github.world().edit(kind, 5);
        github.world().shop().add(kind, [day(149)]);
        assert_eq!(syncs.numbers(), [5, 131], "{stream}");
        syncs.assert_idle();
    }
}

#[test]
fn an_unchanged_listing_costs_one_conditional_request() {
    for (stream, kind) in LISTINGS {
        let github = with_items(kind, if kind == Kind::Release { 99 } else { 130 });
        let mut syncs = Syncs::new(github.connector(), stream);
        syncs.run();
        syncs.assert_idle();
        github.requests("");
        syncs.assert_idle();
        let statuses: Vec<_> = github
            .requests("/shop/")
            .iter()
            .map(|exchange| exchange.status)
            .collect();
        assert_eq!(statuses, [304], "{stream}");
    }
}

#[test]
fn an_item_that_follows_a_full_page_is_not_hidden_by_its_etag() {
    for (stream, kind) in LISTINGS {
        let github = GitHub::start();
        github
            .world()
            .shop()
            .add(kind, (-1..99).map(|second| day(1) + second));
        let mut syncs = Syncs::new(github.connector().with("start_date", "2024-01-02"), stream);
        assert_eq!(syncs.numbers(), range(2, 100), "{stream}");
        github.world().shop().add(kind, [day(2)]);
        assert_eq!(syncs.numbers(), [101], "{stream}");
    }
}

#[test]
fn two_edits_in_one_second_and_an_item_that_is_listed_late_arrive() {
    for (stream, kind, _) in SORTED {
        let github = with_items(kind, 3);
        let mut syncs = Syncs::new(github.connector(), stream);
        github.world().shop().edit(kind, 2, day(150));
        syncs.run();
        github.world().shop().edit(kind, 2, day(150));
        github.world().shop().add(kind, [day(150) - 600]);
        assert_eq!(syncs.numbers(), [2, 4], "{stream}");
    }
}

#[test]
fn a_full_refresh_has_the_items_that_are_edited_while_it_pages() {
    for (stream, kind, path) in SORTED {
        let github = with_items(kind, 250);
        github.world().gate.after(1, path, move |world| {
            [1, 2, 120, 249]
                .into_iter()
                .for_each(|number| world.edit(kind, number))
        });
        let mut found = numbers(&github.connector().read_all(stream));
        found.dedup();
        assert_eq!(found, range(1, 250), "{stream}");
    }
}

#[test]
fn a_deletion_while_paging_hides_no_other_item() {
    for (stream, kind, path) in &SORTED[..2] {
        let (github, kind) = (with_items(*kind, 250), *kind);
        github
            .world()
            .gate
            .after(1, path, move |world| drop(world.shop().items(kind).drain(..10)));
        assert_eq!(
            Syncs::new(github.connector(), stream).numbers(),
            range(1, 250),
            "{stream}"
        );
    }
}

#[test]
fn edits_between_any_two_pages_lose_nothing_even_within_long_ties() {
    for (seed, (stream, kind, path)) in (0..6).zip(SORTED.into_iter().cycle()) {
        let (github, mut random) = (GitHub::start(), fastrand::Rng::with_seed(seed));
        let mut world = github.world();
        world.is_since_exclusive = seed >= 3;
        world.shop().add(
            kind,
            (0..420).map(|number| {
                if (40..360).contains(&number) {
                    day(40)
                } else {
                    day(0) + 8640 * number * (1 + number / 360)
                }
            }),
        );
        for request in 1..=8 {
            let edited: Vec<_> = (0..5).map(|_| random.u64(1..=420)).collect();
            world.gate.after(request, path, move |world| {
                edited.into_iter().for_each(|number| world.edit(kind, number))
            });
        }
        drop(world);
        let (mut syncs, mut bodies) = (Syncs::new(github.connector(), stream), BTreeMap::new());
        let mut keep = |output: Output| {
            let number = |row: &serde_json::Value| row.get("number").unwrap_or(&row["id"]).as_u64().unwrap();
            bodies.extend(
                output
                    .rows(stream)
                    .iter()
                    .map(|row| (number(row), row["body"].as_str().unwrap().to_owned())),
            );
            output.records().count()
        };
        while keep(syncs.run()) > 0 {}
        // The last run may have been followed by one more round of edits.
        github.world().gate = Default::default();
        keep(syncs.run());
        let mut world = github.world();
        let expected = world
            .shop()
            .items(kind)
            .iter()
            .map(|item| (item.number, format!("version {}", item.version)));
        assert_eq!(bodies, expected.collect(), "{stream}, seed {seed}");
    }
}

#[test]
fn stars_and_downloads_change_no_pull_request_or_release() {
    for (stream, kind) in [("pull_requests", Kind::Pull), ("releases", Kind::Release)] {
        let github = with_items(kind, 2);
        let mut syncs = Syncs::new(github.connector(), stream);
        assert_eq!(syncs.numbers(), [1, 2]);
        github.world().shop().stars += 1;
        github.world().shop().items(kind)[1].downloads += 1;
        syncs.assert_idle();
    }
}

#[test]
fn a_repository_is_sent_when_it_changes() {
    let github = GitHub::start();
    github.world().create("acme", "wiki");
    let mut syncs = Syncs::new(
        github
            .connector()
            .with("repositories", ["acme/shop", "acme/wiki"].as_slice()),
        "repositories",
    );
    assert_eq!(syncs.numbers(), [1, 2]);
    syncs.assert_idle();
    github.world().shop().description = Some("New".into());
    assert_eq!(syncs.numbers(), [1]);
}

#[test]
fn a_renamed_repository_keeps_its_position_even_under_its_old_name() {
    for repositories in ["acme/*", "acme/shop"] {
        let github = with_items(Kind::Issue, 5);
        let mut syncs = Syncs::new(
            github.connector().with("repositories", vec![repositories]),
            "issues",
        );
        syncs.run();
        github.world().edit(Kind::Issue, 2);
        github.world().shop().rename("acme", "store");
        let output = syncs.run();
        // The newest item is within the lookback, and its URLs have changed.
        assert_eq!(numbers(&output), [2, 5], "{repositories}");
        assert_eq!(output.rows("issues")[0]["repository"], "acme/store");
    }
}

#[test]
fn a_repository_that_is_renamed_while_paging_is_followed() {
    let github = with_items(Kind::Issue, 150);
    github
        .world()
        .gate
        .after(1, "/issues?", |world| world.shop().rename("labs", "store"));
    assert_eq!(numbers(&github.connector().read_all("issues")), range(1, 150));
    assert_eq!(
        github
            .requests("/issues?")
            .iter()
            .map(|exchange| exchange.status)
            .collect::<Vec<_>>(),
        [200, 301, 200]
    );
}
