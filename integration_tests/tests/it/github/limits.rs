//! Rate limits, outages, and where the token may go.

use chrono::Utc;
use integration_tests::Output;
use integration_tests::fakes::github::{Gate, GitHub, Kind, TOKENS};
use serde_json::{Value, json};

use super::{Syncs, numbers, range, with_items};

/// Two pages of issues, with a limit that starts between them.
fn limited(limit: fn(&mut Gate)) -> (GitHub, Syncs) {
    let github = with_items(Kind::Issue, 120);
    github
        .world()
        .gate
        .after(1, "/issues?", move |world| limit(&mut world.gate));
    let syncs = Syncs::new(github.connector(), "issues");
    (github, syncs)
}

/// When each reported quota is renewed.
fn resets(output: &Output) -> Vec<i64> {
    let reasons = output
        .traces("stream_status")
        .into_iter()
        .map(|status| &status["reasons"][0]);
    let limits = reasons.filter(|reason| reason["type"] == "RATE_LIMITED");
    limits
        .map(|reason| reason["rate_limited"]["quota_reset"].as_i64().unwrap())
        .collect()
}

/// The fake would refuse a request that came too early.
fn assert_waits(limit: fn(&mut Gate), status: u16) {
    let (github, mut syncs) = limited(limit);
    let output = syncs.run();
    assert_eq!(
        (numbers(&output), resets(&output).len()),
        (range(1, 120), 1),
        "{output}"
    );
    assert_eq!(
        github
            .requests("/issues?")
            .iter()
            .map(|exchange| exchange.status)
            .collect::<Vec<_>>(),
        [200, status, 200]
    );
}

#[test]
fn the_primary_limit_is_waited_out_by_githubs_clock() {
    assert_waits(|gate| gate.exhaust(TOKENS[0], 2), 403);
}

#[test]
fn retry_after_is_honoured_with_either_status() {
    assert_waits(|gate| gate.throttle(403, 1, true), 403);
    assert_waits(|gate| gate.throttle(429, 1, true), 429);
}

#[test]
fn a_secondary_limit_that_names_no_time_is_given_a_minute() {
    let (_github, syncs) = limited(|gate| gate.throttle(403, 60, false));
    let (start, mut running) = (Utc::now().timestamp_millis(), syncs.0.spawn());
    running.read_until(|message| {
        message
            .payload("trace")
            .is_some_and(|trace| trace["stream_status"]["reasons"].is_array())
    });
    let (reset, end) = (resets(&running.kill())[0], Utc::now().timestamp_millis());
    assert!((start..=end).contains(&(reset - 60_000)), "{reset} after {start}");
}

#[test]
fn the_next_token_takes_over_from_one_that_is_used_up() {
    let (github, mut syncs) = limited(|gate| gate.exhaust(TOKENS[0], 3_000));
    syncs.set("credentials", json!({"personal_access_token": TOKENS.join(", ")}));
    assert_eq!(syncs.numbers(), range(1, 120));
    let tokens: Vec<_> = github
        .requests("/issues?")
        .into_iter()
        .filter_map(|exchange| exchange.token)
        .collect();
    assert_eq!(tokens, [TOKENS[0], TOKENS[0], TOKENS[1]]);
}

#[test]
fn a_wait_past_max_waiting_time_is_left_to_the_next_run() {
    let (github, mut syncs) = limited(|gate| gate.exhaust(TOKENS[0], 3_000));
    syncs.set("max_waiting_time", 10);
    syncs
        .attempt()
        .assert_error("transient_error", &["rate limit", "max_waiting_time"]);
    github.world().gate = Gate::default();
    assert_eq!(syncs.numbers(), range(100, 120));
}

#[test]
fn a_transient_outage_is_retried() {
    let (github, mut syncs) = limited(|gate| gate.refusals.push(("/issues?", 502, "Server Error")));
    github
        .world()
        .gate
        .after(2, "/issues?", |world| world.gate.refusals.clear());
    let output = syncs.run();
    assert_eq!((numbers(&output), resets(&output)), (range(1, 120), vec![]));
    output.assert_warning(&["502"]);
}

#[test]
fn neither_a_next_link_nor_a_redirect_takes_the_token_to_another_host() {
    let elsewhere = with_items(Kind::Pull, 120);
    for (repository, word) in [("acme/store", "next page"), ("acme/shop", "redirect")] {
        let github = with_items(Kind::Pull, 120);
        let mut syncs = Syncs::new(github.connector(), "pull_requests");
        github.world().shop().rename("acme", "store");
        github.world().gate.origin = Some(elsewhere.url());
        syncs.set("repositories", vec![repository]);
        let output = syncs.attempt();
        output.assert_error("config_error", &[word, &elsewhere.url(), "api_url"]);
        assert!(!output.stdout.contains(TOKENS[0]));
    }
    assert_eq!(elsewhere.requests("").len(), 0);
}

#[test]
fn a_saved_link_does_not_take_the_token_to_another_host() {
    let (github, elsewhere) = (with_items(Kind::Pull, 120), GitHub::start());
    github
        .world()
        .gate
        .refusals
        .push(("&page=2", 501, "Not Implemented"));
    let mut syncs = Syncs::new(github.connector(), "pull_requests");
    let state = syncs.attempt().state().to_string();
    assert!(state.contains(&github.url()), "{state}");
    syncs.0.state =
        Some(serde_json::from_str::<Value>(&state.replace(&github.url(), &elsewhere.url())).unwrap());
    github.world().gate.refusals.clear();
    let output = syncs.run();
    output.assert_warning(&["starts its unfinished read again"]);
    assert!(numbers(&output).starts_with(&range(1, 20)));
    assert_eq!(elsewhere.requests("").len(), 0);
}

#[test]
fn a_limit_that_is_too_long_to_wait_for_is_reported_and_stops_the_other_streams() {
    let github = with_items(Kind::Issue, 120);
    github
        .world()
        .gate
        .after(1, "/issues?", |world| world.gate.throttle(429, 600, true));
    let catalog = github.connector().discover();
    let streams = ["issues", "comments"].map(|name| catalog.by_own_cursor(name));
    let output = github
        .connector()
        .with("max_waiting_time", 1)
        .read(&streams, None);
    output.assert_error("transient_error", &["comments", "has not ended"]);
    assert_eq!(
        (resets(&output).len(), github.requests("/comments?").len()),
        (1, 0)
    );
}

#[test]
fn a_token_that_expires_in_a_resumed_read_keeps_its_position() {
    let github = with_items(Kind::Issue, 350);
    let mut syncs = Syncs::new(github.connector(), "issues");
    let mut sent = Vec::new();
    for _ in 0..2 {
        github.world().gate = Gate::default();
        github.world().gate.after(1, "/issues?", |world| {
            world.gate.refusals.push(("/issues?", 401, "Bad credentials"))
        });
        let output = syncs.attempt();
        output.assert_error("config_error", &["Bad credentials"]);
        sent.extend(numbers(&output));
    }
    github.world().gate = Gate::default();
    sent.extend(syncs.numbers());
    assert_eq!(sent, range(1, 350));
}

#[test]
fn a_resumed_read_keeps_to_a_window_that_has_narrowed() {
    let github = with_items(Kind::Issue, 350);
    github.world().gate.after(1, "/issues?", |world| {
        world.gate.refusals.push(("/issues?", 401, "Bad credentials"))
    });
    let mut syncs = Syncs::new(github.connector(), "issues");
    assert_eq!(numbers(&syncs.attempt()), range(1, 99));
    github.world().gate = Gate::default();
    syncs.set("start_date", "2024-01-11");
    syncs.set("end_date", "2024-01-12");
    assert_eq!(syncs.numbers(), range(241, 264));
}

#[test]
fn a_diff_that_is_too_large_resends_the_commits() {
    let github = GitHub::start();
    github.world().shop().commit("main", super::hourly(2));
    let mut syncs = Syncs::new(github.connector(), "commits");
    let first = syncs.numbers();
    github.world().shop().commit("main", super::hourly(1));
    github.world().gate.refusals.push((
        "/compare/",
        500,
        "Server Error: Sorry, this diff is taking too long to generate.",
    ));
    assert_eq!((first.len(), syncs.numbers().len()), (2, 3));
}
