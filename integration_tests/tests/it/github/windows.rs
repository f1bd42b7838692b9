//! Windows over the three kinds of listing. Item 241 is the first of January 11th.

use integration_tests::fakes::github::{GitHub, Kind, day};
use serde_json::Value;

use super::{LISTINGS, Syncs, hourly, numbers, range, with_items};

fn windowed(github: &GitHub, stream: &str, start: &str, end: &str) -> Syncs {
    Syncs::new(
        github.connector().with("start_date", start).with("end_date", end),
        stream,
    )
}

#[test]
fn commits_are_filtered_on_both_ends_so_only_the_window_is_asked_for() {
    for is_since_exclusive in [false, true] {
        let github = GitHub::start();
        github.world().is_since_exclusive = is_since_exclusive;
        github.world().shop().commit("main", hourly(1_000));
        let mut syncs = windowed(&github, "commits", "2024-01-11", "2024-01-13");
        assert_eq!(syncs.numbers(), range(241, 288));
        let requests = github.requests("/commits?");
        assert!(
            requests.len() == 1
                && requests[0]
                    .target
                    .ends_with("since=2024-01-10T23:59:59Z&until=2024-01-13T00:00:00Z"),
            "{requests:?}"
        );

        syncs.set("start_date", "2024-01-10");
        assert_eq!(syncs.numbers(), range(217, 240));
        assert_eq!(github.requests("/commits?").len(), 1);
        syncs.assert_idle();
        assert_eq!(github.requests("/commits?").len(), 0);
    }
}

#[test]
fn dates_outside_gits_range_are_not_used_as_filters() {
    let github = GitHub::start();
    github.world().shop().commit("main", hourly(3));
    assert_eq!(
        windowed(&github, "commits", "1970-01-01", "2999-01-01").numbers(),
        [1, 2, 3]
    );
}

#[test]
fn a_start_at_the_epoch_hides_nothing() {
    let github = super::populated();
    for start in ["1969-07-20", "1970-01-01", "1970-01-01T00:00:01Z"] {
        for (stream, count) in [("issues", 6), ("comments", 3), ("commits", 3)] {
            let numbers = windowed(&github, stream, start, "2999-01-01").numbers();
            assert_eq!(numbers, range(1, count), "{stream} from {start}");
        }
    }
}

#[test]
fn a_commit_that_is_pushed_outside_the_window_arrives_when_that_widens() {
    let github = GitHub::start();
    github.world().shop().commit("main", [day(20)]);
    let mut syncs = Syncs::new(github.connector(), "commits");
    syncs.run();
    github.world().shop().commit("main", [day(1), day(21)]);
    syncs.set("start_date", "2024-01-11");
    assert_eq!(syncs.numbers(), [3]);
    syncs.set("start_date", Value::Null);
    assert_eq!(syncs.numbers(), [2]);
}

#[test]
fn an_ascending_listing_starts_at_the_window_and_stops_after_it() {
    for (stream, kind) in [("issues", Kind::Issue), ("comments", Kind::Comment)] {
        let github = with_items(kind, 1_000);
        assert_eq!(
            windowed(&github, stream, "2024-01-11", "2024-01-17").numbers(),
            range(241, 384)
        );
        assert_eq!(github.requests("/issues").len(), 2, "{stream}");
    }
}

#[test]
fn a_descending_listing_stops_after_the_window() {
    let github = with_items(Kind::Pull, 1_000);
    assert_eq!(
        windowed(&github, "pull_requests", "2024-02-05", "2024-02-07").numbers(),
        range(841, 888)
    );
    assert_eq!(github.requests("/pulls").len(), 2);
}

#[test]
fn a_listing_with_no_order_is_paged_to_its_end_and_filtered() {
    let github = with_items(Kind::Release, 450);
    assert_eq!(
        windowed(&github, "releases", "2024-01-11", "2024-01-13").numbers(),
        range(241, 288)
    );
    assert_eq!(github.requests("/releases").len(), 5);
}

#[test]
fn a_listing_that_fails_midway_moves_no_bookmark_past_what_it_has_not_sent() {
    for (stream, kind) in [("releases", Kind::Release), ("pull_requests", Kind::Pull)] {
        let github = with_items(kind, 350);
        github
            .world()
            .gate
            .refusals
            .push(("&page=3", 501, "Not Implemented"));
        let mut syncs = windowed(&github, stream, "2024-01-02", "2024-03-01");
        let failed = syncs.attempt();
        assert!(
            !failed.status.success() && failed.records().count() > 100,
            "{failed}"
        );
        github.world().gate.refusals.clear();
        let mut both = [numbers(&failed), syncs.numbers()].concat();
        both.sort_unstable();
        assert_eq!(both, range(25, 350), "{stream}");
    }
}

#[test]
fn a_wider_window_sends_only_what_is_missing() {
    for (stream, kind) in LISTINGS {
        let github = with_items(kind, 300);
        let mut syncs = windowed(&github, stream, "2024-01-11", "2024-01-13");
        assert_eq!(syncs.numbers(), range(241, 288), "{stream}");
        syncs.set("start_date", Value::Null);
        syncs.set("end_date", Value::Null);
        assert_eq!(
            syncs.numbers(),
            [range(1, 240), range(289, 300)].concat(),
            "{stream}"
        );
    }
}

#[test]
fn repositories_are_windowed_by_their_last_update() {
    let github = GitHub::start();
    github.world().create("acme", "old").updated = day(3);
    assert_eq!(
        windowed(&github, "repositories", "2024-01-01", "2024-02-01").numbers(),
        [2]
    );
    let assets = windowed(&github, "_assets", "2024-01-01", "2024-02-01")
        .run()
        .rows("_assets");
    assert_eq!(
        assets.iter().map(|asset| &asset["name"]).collect::<Vec<_>>(),
        ["acme", "old"]
    );
}
