//! The Storage Read API: its streams, its snapshots, and doing without it.

use super::*;

/// More than the rows between two checkpoints.
const MANY: i64 = 56_000;

#[test]
fn a_broken_stream_among_many_resumes_at_its_offset() {
    let fake = shop(json!({}), 800);
    fake.configure(json!({"rows_per_stream": 50, "rows_per_block": 10}));
    fake.trigger(json!({"method": "block", "containing": "streams/5", "skip": 3, "reason": "backendError"}));
    let output = fake.connector().with("max_db_connections", 8).read_all(EVENTS);
    assert_eq!(output.integers("id"), ids(0..800));
    let mut offsets: Vec<_> = fake
        .requests("ReadRows")
        .iter()
        .map(|call| call["body"]["offset"].as_u64().unwrap())
        .collect();
    // The retry may come before the first request of a slower stream.
    offsets.sort_unstable();
    assert_eq!(offsets, [0, 0, 0, 0, 0, 0, 0, 0, 30]);
}

#[test]
fn a_stream_that_is_closed_for_fairness_waits_as_asked_and_as_often_as_asked() {
    let fake = shop(json!({}), 300);
    let (connector, closed) = (fake.connector(), "rateLimitExceeded");
    let streams = in_full(&connector);
    fake.trigger(json!({"method": "block", "skip": 1, "times": 10, "reason": closed, "retry_ms": 300}));
    let start = std::time::Instant::now();
    assert_eq!(
        connector.read(&streams, None).success().integers("id"),
        ids(0..300)
    );
    assert!(start.elapsed().as_millis() >= 3000);
    assert_eq!(fake.requests("ReadRows").len(), 11);

    fake.trigger(json!({"method": "block", "reason": closed, "retry_ms": 3_600_000}));
    connector
        .read(&streams, None)
        .assert_error("transient_error", &["10 minutes"]);
}

#[test]
fn a_killed_read_resumes_without_repeats_unless_its_session_has_expired() {
    let fake = shop(json!({}), MANY);
    fake.configure(json!({"rows_per_block": 1000}));
    let [by_session, by_query] = both_paths(&fake);
    let interrupt = |connector: &Connector, streams: &[Stream]| {
        let mut running = connector.spawn_read(streams, None);
        running.read_to_checkpoint(1);
        let first = running.kill();
        let second = connector.read(streams, Some(&first.state())).success();
        let mut all = [first.integers("id"), second.integers("id")].concat();
        all.sort_unstable();
        assert!(
            second.records().count() > 0 && all == ids(0..MANY),
            "{first}\n{second}"
        );
        first.state()
    };
    let streams = in_full(&by_session).map(|stream| stream.select(&["id"]));
    interrupt(&by_session, &by_time(&by_session));
    fake.configure(json!({"page_size": 10_000}));
    interrupt(&by_query, &streams);
    assert_eq!(queries(&fake).len(), 1);

    let state = interrupt(&by_session, &streams);
    fake.command("expire_sessions", json!({}));
    let again = by_session.read(&streams, Some(&state)).success();
    again.assert_warning(&["starts again"]);
    assert!(again.integers("id") == ids(0..MANY), "{again}");
}

#[test]
fn an_interrupted_full_refresh_of_a_table_that_has_changed_resumes_only_in_its_own_job() {
    let fake = shop(json!({}), MANY);
    fake.configure(json!({"rows_per_block": 1000}));
    let connector = fake.connector();
    let writing = |mode: &str| {
        in_full(&connector).map(|stream| stream.select(&["id"]).with("destination_sync_mode", mode))
    };
    let mut running = connector.spawn_read(&writing("overwrite"), None);
    running.read_to_checkpoint(1);
    let killed = running.kill();
    let state = killed.state();
    fake.table(EVENTS, described(json!({})), events(0..3));

    connector
        .read(&writing("overwrite"), Some(&state))
        .assert_error("config_error", &["Discard the records"]);
    assert_eq!(
        connector
            .read(&writing("append"), Some(&state))
            .success()
            .integers("id"),
        ids(0..3)
    );
    let retry = connector
        .clone()
        .with_env("WORKER_JOB_ID", "7")
        .read(&writing("overwrite"), Some(&state))
        .success();
    assert_eq!(killed.records().count() + retry.records().count(), MANY as usize);
}

#[test]
fn a_session_that_expires_in_mid_run_is_not_paid_for_twice() {
    let fake = shop(json!({}), 5);
    fake.trigger(json!({"method": "ReadRows", "run": ["expire_sessions", {}]}));
    let connector = fake.connector();
    connector
        .read(&in_full(&connector), None)
        .assert_error("config_error", &["expired", "fewer dates"]);
    assert_eq!(fake.requests("CreateReadSession").len(), 1);
}

#[test]
fn a_role_that_may_open_a_session_but_not_read_it_gets_a_query() {
    let fake = shop(json!({}), 5);
    fake.fail("ReadRows", 100, "accessDenied");
    let output = fake.connector().read_all(EVENTS);
    output.assert_warning(&["BigQuery Read Session User"]);
    assert_eq!((output.integers("id"), queries(&fake).len()), (ids(0..5), 1));
}

#[test]
fn the_probe_and_the_rows_share_one_snapshot() {
    let fake = shop(json!({}), 5);
    let write = json!({"name": EVENTS, "metadata": {}, "rows": Value::from_iter(events(5..7))});
    fake.trigger(json!({"method": "CreateReadSession", "skip": 1, "run": ["insert", write]}));
    let connector = fake.connector();
    let streams = by_time(&connector);
    let first = connector.read(&streams, None).success();
    assert_eq!(first.integers("id"), ids(0..5));
    let times = sent(
        &fake,
        "CreateReadSession",
        "/readSession/tableModifiers/snapshotTime",
    );
    assert!(
        times.len() > 1 && times.iter().all(|time| !time.is_empty() && *time == times[0]),
        "{times:?}"
    );
    assert_eq!(
        connector
            .read(&streams, Some(&first.state()))
            .success()
            .integers("id"),
        [5, 6]
    );
}

#[test]
fn a_fast_local_clock_asks_for_no_snapshot_in_the_future() {
    let fake = shop(json!({}), 3);
    fake.command("advance", json!({"seconds": -3600}));
    let connector = fake.connector();
    assert_eq!(
        connector
            .read(&by_time(&connector), None)
            .success()
            .integers("id"),
        ids(0..3)
    );
    assert!(queries(&fake).is_empty());
}

#[test]
fn without_the_permission_for_sessions_one_query_serves_the_run() {
    let fake = shop(json!({}), 5);
    fake.configure(json!({"deny_sessions": true}));
    let connector = fake.connector();
    let output = connector.read(&by_time(&connector), None).success();
    output.assert_warning(&["BigQuery Read Session User"]);
    assert_eq!((output.integers("id"), queries(&fake).len()), (ids(0..5), 1));
    assert_eq!(connector.check(), Ok(()));

    fake.configure(json!({"deny_jobs": true}));
    let message = connector.check().unwrap_err();
    assert!(
        message.contains("readsessions.create") && message.contains("jobs.create"),
        "{message}"
    );
}
