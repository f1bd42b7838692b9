//! Limits, errors, redirects and kills.

use integration_tests::fakes::notion::{Fault, Notion, Route, TOKEN};
use serde_json::json;

use super::{Syncs, assert_covered, ids_in, sorted_ids};

#[test]
fn retry_after_is_honoured_and_reported() {
    let (mut syncs, pages) = Syncs::of("pages", |workspace| {
        workspace.traffic.fail(Route::Search, 2, Fault::RateLimit(1));
        workspace.add_pages(150, 1)
    });
    let output = syncs.attempt().success();
    assert_eq!(ids_in(&output), sorted_ids(&pages));
    assert_eq!(syncs.change(|workspace| workspace.traffic.too_early), 0);
    let statuses = output.traces("stream_status");
    let reasons: Vec<_> = statuses
        .iter()
        .filter_map(|status| status.pointer("/reasons/0"))
        .collect();
    assert!(
        matches!(reasons[..], [reason] if reason["type"] == "RATE_LIMITED"),
        "{statuses:?}"
    );
    assert!(reasons[0]["rate_limited"]["quota_reset"].is_i64());
}

#[test]
fn a_wait_of_over_an_hour_is_left_to_the_next_run() {
    let (mut syncs, ()) = Syncs::of("pages", |workspace| {
        workspace.traffic.fail(Route::Search, 1, Fault::RateLimit(7200))
    });
    syncs
        .attempt()
        .assert_error("transient_error", &["429", "Run again later"]);
}

#[test]
fn transient_errors_are_retried() {
    let (mut syncs, pages) = Syncs::of("pages", |workspace| workspace.add_pages(2, 1));
    syncs.change(|workspace| {
        workspace.longest_page = 1;
        workspace
            .traffic
            .fail(Route::Me, 1, Fault::Error(503, "service_unavailable"));
        workspace
            .traffic
            .fail(Route::Search, 1, Fault::Error(409, "conflict_error"));
        workspace
            .traffic
            .fail(Route::Search, 3, Fault::Error(529, "service_overload"));
    });
    syncs.assert_sends(&pages);
    assert_eq!(syncs.count(Route::Search), 4);
}

#[test]
fn a_redirect_does_not_take_the_token_to_another_host() {
    let other = Notion::start();
    for route in [Route::Me, Route::Search, Route::Children] {
        let (mut syncs, _) = Syncs::of("blocks", |workspace| workspace.add_page("Secret"));
        syncs.change(|workspace| workspace.traffic.fail(route, 1, Fault::Redirect(other.url())));
        let output = syncs.attempt();
        output.assert_error("config_error", &["not followed", "`api_url`"]);
        assert!(!output.stdout.contains(TOKEN));
    }
    assert_eq!(other.workspace().traffic.total, 0);
}

#[test]
fn a_cursor_that_is_an_address_is_not_followed() {
    let other = Notion::start();
    let reply = json!({"object": "list", "results": [], "has_more": true, "next_cursor": other.url()});
    let (mut syncs, ()) = Syncs::of("pages", |workspace| {
        workspace.traffic.fail(Route::Search, 1, Fault::Body(reply))
    });
    syncs.attempt().assert_error("config_error", &["start_cursor"]);
    assert_eq!(other.workspace().traffic.total, 0);
}

#[test]
fn a_wrong_token_is_named_and_not_shown() {
    let notion = Notion::start();
    let connector = notion.connector().with(
        "credentials",
        json!({"auth_type": "token", "token": "ntn_mistaken"}),
    );
    let message = connector.check().unwrap_err();
    assert!(
        message.contains("401") && message.contains("`credentials`") && !message.contains("mistaken"),
        "{message}"
    );
}

#[test]
fn a_missing_capability_is_a_warning_in_check_and_an_error_of_its_stream() {
    let (mut syncs, _) = Syncs::of("comments", |workspace| {
        workspace.has_capabilities = false;
        workspace.add_page("Quiet")
    });
    let check = syncs.connector.run_with_config(&["check"]);
    assert_eq!(check.only("connectionStatus")["status"], "SUCCEEDED");
    check.assert_warning(&["comments", "403"]);
    check.assert_warning(&["users", "403"]);
    syncs
        .attempt()
        .assert_error("config_error", &["403", "deselect the stream"]);
}

#[test]
fn the_state_of_another_workspace_is_refused() {
    let (mut syncs, page) = Syncs::of("pages", |workspace| workspace.add_page("Ours"));
    syncs.assert_sends(&[page]);
    let bot = json!({"object": "user", "id": "x", "type": "bot", "bot": {"workspace_id": "another"}});
    syncs.change(|workspace| workspace.traffic.fail(Route::Me, 1, Fault::Body(bot)));
    syncs
        .attempt()
        .assert_error("config_error", &["allow_source_change"]);
}

/// Kills a first read at its first checkpoint, and keeps that state.
fn kill(syncs: &mut Syncs) -> integration_tests::Output {
    let mut running = syncs
        .connector
        .spawn_read(std::slice::from_ref(&syncs.stream), None);
    running.read_to_checkpoint(1);
    let killed = running.kill();
    syncs.state = Some(killed.state());
    killed
}

#[test]
fn a_first_read_resumes_after_a_kill() {
    for stream in ["pages", "blocks"] {
        let (mut syncs, ids) = Syncs::of(stream, |workspace| {
            let add = |_| {
                let page = workspace.add_page("Note");
                let block = workspace.write(page, "Text");
                workspace.pass_minutes(5);
                if stream == "pages" { page } else { block }
            };
            (0..1500).map(add).collect::<Vec<_>>()
        });
        let killed = kill(&mut syncs);
        let left = ids.len() - killed.records().count();
        assert!(left > 0, "{killed}");
        syncs.assert_sends(&ids[..left]);
        syncs.assert_sends(&[]);
    }
}

#[test]
fn a_saved_cursor_that_has_become_invalid_starts_the_read_again() {
    let (mut syncs, mut pages) = Syncs::of("pages", |workspace| workspace.add_pages(1500, 5));
    let killed = kill(&mut syncs);
    let next = pages.remove(pages.len() - killed.records().count() - 1);
    syncs.change(|workspace| workspace.edit(next, |page| page.in_trash = true));
    let resumed = syncs.attempt().success();
    resumed.assert_warning(&["starts its unfinished read again"]);
    assert_covered(&[killed, resumed], &pages);
}
