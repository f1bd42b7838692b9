//! Search is sorted and has no filter on time. Comments have neither.

use integration_tests::fakes::notion::{Fault, Id, Kind, Route, Workspace};

use super::{Syncs, assert_covered};

/// A page an hour from January 1 on, so that February 1 begins at page 744.
fn hourly(workspace: &mut Workspace) -> Vec<Id> {
    workspace.add_pages(1000, 60)
}

#[test]
fn search_stops_after_the_window() {
    let (mut syncs, pages) = Syncs::of("pages", hourly);
    syncs.set("start_date", "2025-02-01");
    syncs.set("end_date", "2025-02-02");
    syncs.assert_sends(&pages[744..768]);
    assert_eq!(syncs.count(Route::Search), 3);
    syncs.assert_sends(&[]);
    assert_eq!(syncs.count(Route::Search), 0, "the window was delivered");
}

#[test]
fn a_wider_window_brings_only_what_was_missing() {
    let (mut syncs, pages) = Syncs::of("pages", hourly);
    syncs.set("start_date", "2025-02-01");
    syncs.assert_sends(&pages[744..]);
    syncs.set("start_date", "2025-01-31");
    syncs.assert_sends(&pages[720..744]);
}

#[test]
fn blocks_are_windowed_by_their_own_time_and_older_pages_are_not_opened() {
    let (mut syncs, blocks) = Syncs::of("blocks", |workspace| {
        let page = workspace.add_pages(150, 0)[0];
        ["Jan 2", "Jan 3", "Jan 4"].map(|text| {
            workspace.pass_minutes(24 * 60);
            workspace.write(page, text)
        })
    });
    syncs.set("start_date", "2025-01-03");
    syncs.set("end_date", "2025-01-04");
    syncs.assert_sends(&blocks[1..2]);
    assert_eq!(
        [Route::Search, Route::Children].map(|route| syncs.count(route)),
        [1, 1]
    );
    syncs.set("end_date", "");
    assert_covered(&[syncs.attempt().success()], &blocks[1..]);
}

/// A comment a day from January 2 on, on the oldest pages, which search gives last.
fn daily_comments(workspace: &mut Workspace) -> Vec<Id> {
    let pages = workspace.add_pages(250, 0);
    let comment = |page: &Id| {
        workspace.pass_minutes(24 * 60);
        workspace.add(Kind::Comment, Some(*page), "Hello")
    };
    pages.iter().step_by(50).map(comment).collect()
}

#[test]
fn comments_are_paged_to_the_end_and_filtered() {
    let (mut syncs, comments) = Syncs::of("comments", daily_comments);
    syncs.set("start_date", "2025-01-03");
    syncs.set("end_date", "2025-01-05");
    syncs.assert_sends(&comments[1..3]);
    assert_eq!(
        [Route::Search, Route::Comments].map(|route| syncs.count(route)),
        [3, 250]
    );
}

#[test]
fn a_failed_read_of_comments_skips_no_older_comment() {
    let (mut syncs, comments) = Syncs::of("comments", daily_comments);
    syncs.change(|workspace| {
        workspace
            .traffic
            .fail(Route::Search, 3, Fault::Error(403, "restricted_resource"))
    });
    let failed = syncs.attempt();
    assert!(
        !failed.status.success() && failed.records().count() == 4,
        "{failed}"
    );
    assert_covered(&[failed, syncs.attempt().success()], &comments);
}

#[test]
fn only_the_assets_in_a_window_are_fetched() {
    let (mut syncs, _) = Syncs::of("_assets", hourly);
    syncs.set("start_date", "2025-02-01");
    syncs.set("end_date", "2025-02-02");
    assert_eq!(syncs.rows().len(), 24);
    assert_eq!(
        [Route::Page, Route::Children].map(|route| syncs.count(route)),
        [24, 24]
    );
}
