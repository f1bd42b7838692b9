//! The REST API: where jobs run, slow ones, pages and quotas.

use integration_tests::wait_until;

use super::*;

#[test]
fn jobs_and_sessions_belong_to_the_billing_project_and_the_datas_location() {
    let fake = shop(json!({}), 0);
    fake.dataset("shop", json!({"location": "europe-west3"}));
    fake.table(EVENTS, described(json!({})), events(0..3));
    fake.configure(json!({"billing_project": "payer", "slow_polls": 2}));
    for connector in both_paths(&fake) {
        let message = connector.check().unwrap_err();
        assert!(message.contains("billing project"), "{message}");
        let output = connector.with("job_project_id", "payer").read_all(EVENTS);
        assert_eq!((output.integers("id"), output.logs("WARN")), (ids(0..3), vec![]));
    }

    let [_, connector] = both_paths(&fake).map(|connector| connector.with("job_project_id", "payer"));
    let misplaced = connector
        .clone()
        .with("location", "US")
        .read(&in_full(&connector), None);
    misplaced.assert_error("config_error", &["`location`"]);
}

#[test]
fn rate_limits_and_outages_are_waited_out() {
    let fake = shop(json!({}), 3);
    for method in [
        "datasets.list",
        "tables.list",
        "tables.get",
        "jobs.insert",
        "CreateReadSession",
    ] {
        fake.fail(method, 1, "rateLimitExceeded");
    }
    fake.fail("tabledata.list", 1, "backendError");
    for connector in both_paths(&fake) {
        assert_eq!(connector.read_all(EVENTS).integers("id"), ids(0..3));
    }
    assert_eq!(fake.requests("tabledata.list").len(), 2);
}

#[test]
fn a_spent_quota_is_transient_and_hides_no_table() {
    let fake = shop(json!({"type": "VIEW"}), 3);
    let connector = fake.connector();
    for method in ["tables.list", "tables.get"] {
        fake.fail(method, 1, "quotaExceeded");
        connector
            .run_with_config(&["discover"])
            .assert_error("transient_error", &["quota"]);
    }
    fake.fail("jobs.insert", 1, "quotaExceeded");
    connector
        .read(&in_full(&connector), None)
        .assert_error("transient_error", &["quota"]);
}

#[test]
fn a_slow_job_is_polled_and_its_rows_are_paged_to_the_end() {
    let fake = shop(json!({}), 25);
    fake.configure(json!({"slow_polls": 3, "page_size": 10}));
    let [_, connector] = both_paths(&fake);
    assert_eq!(connector.read_all(EVENTS).integers("id"), ids(0..25));
    assert_eq!(fake.requests("jobs.get").len(), 4);
    assert_eq!(fake.requests("tabledata.list").len(), 3);
    assert_eq!(
        connector
            .read(&by_time(&connector), None)
            .success()
            .integers("id"),
        ids(0..25)
    );
    assert_eq!(queries(&fake).len(), 2);
}

#[test]
fn a_job_whose_reply_was_lost_runs_once() {
    let fake = shop(json!({"type": "VIEW", "location": "asia-east1"}), 3);
    fake.fail("jobs.insert reply", 1, "backendError");
    assert_eq!(fake.connector().read_all(EVENTS).integers("id"), ids(0..3));
    let jobs = sent(&fake, "jobs.insert", "/jobReference/jobId");
    assert!(jobs.len() == 2 && jobs[0] == jobs[1], "{jobs:?}");
}

#[test]
fn a_job_that_ends_in_a_rate_limit_is_run_again() {
    let fake = shop(json!({"type": "VIEW"}), 3);
    fake.fail("job", 1, "rateLimitExceeded");
    assert_eq!(fake.connector().read_all(EVENTS).integers("id"), ids(0..3));
    let jobs = sent(&fake, "jobs.insert", "/jobReference/jobId");
    assert!(jobs.len() == 2 && jobs[0] != jobs[1], "{jobs:?}");
}

#[test]
fn a_job_that_ends_in_an_internal_error_is_run_again_but_not_for_ever() {
    let fake = shop(json!({"type": "VIEW"}), 3);
    let connector = fake.connector();
    fake.fail("job", 1, "internalError");
    fake.fail("job", 1, "jobInternalError");
    assert_eq!(connector.read_all(EVENTS).integers("id"), ids(0..3));
    assert_eq!(queries(&fake).len(), 3);
    fake.fail("job", 100, "internalError");
    connector
        .read(&in_full(&connector), None)
        .assert_error("transient_error", &["internalError"]);
}

#[test]
fn a_query_of_metadata_that_fails_at_once_or_later_is_run_again() {
    for slow_polls in [0, 2] {
        let fake = shop(json!({}), 0);
        fake.configure(json!({"slow_polls": slow_polls}));
        fake.fail("job", 1, "jobInternalError");
        let connector = fake.connector();
        let output = connector
            .read(&[connector.discover().by_own_cursor("_assets")], None)
            .success();
        assert_eq!(
            (output.records().count(), fake.requests("jobs.query").len()),
            (2, 2),
            "{output}"
        );
    }
}

#[test]
fn hidden_datasets_are_read_but_not_those_that_bigquery_makes_for_results() {
    let fake = shop(json!({"type": "VIEW"}), 3);
    fake.table("_staging.events", described(json!({})), events(0..2));
    fake.table(
        &format!("_script{}.temporary", "0a".repeat(20)),
        described(json!({})),
        [],
    );
    let connector = fake.connector();
    // The view's query leaves a table in an anonymous dataset.
    connector.read_all(EVENTS);
    assert_eq!(connector.discover().tables(), ["_staging.events", EVENTS]);
    assert_eq!(connector.read_all("_staging.events").integers("id"), ids(0..2));
    let assets = connector
        .read(&[connector.discover().by_own_cursor("_assets")], None)
        .success();
    assert_eq!(assets.records().count(), 4, "{assets}");
}

#[test]
fn a_view_whose_schema_is_out_of_date_is_refused() {
    let fake = Fake::start();
    let view = |members: [&str; 2]| {
        let members = members.map(|name| json!({"name": name, "type": "STRING"}));
        json!({"type": "VIEW", "schema": {"fields": [{"name": "pair", "type": "RECORD", "fields": members}]}})
    };
    let rows = [json!({"pair": {"a": "A", "b": "B"}})];
    fake.table(EVENTS, view(["a", "b"]), rows.clone());
    let reordered = json!({"name": EVENTS, "metadata": view(["b", "a"]), "rows": rows});
    fake.trigger(json!({"method": "jobs.insert", "run": ["put_table", reordered]}));
    let connector = fake.connector();
    connector
        .read(&in_full(&connector), None)
        .assert_error("config_error", &["`pair`", "CREATE OR REPLACE VIEW"]);
}

#[test]
fn check_finds_what_would_keep_a_view_from_being_read() {
    let fake = shop(json!({"type": "VIEW"}), 3);
    fake.configure(json!({"deny_jobs": true}));
    let message = fake
        .connector()
        .with("results_dataset", "scratch")
        .check()
        .unwrap_err();
    assert!(
        message.contains("jobs.create") && message.contains("`results_dataset`:"),
        "{message}"
    );
}

#[test]
fn a_stopped_run_cancels_its_job() {
    let fake = shop(json!({"type": "VIEW"}), 3);
    fake.configure(json!({"slow_polls": 1_000_000}));
    let connector = fake.connector();
    let running = connector.spawn_read(&in_full(&connector), None);
    wait_until("the job is polled", || !fake.requests("jobs.get").is_empty());
    running.terminate();
    assert_eq!(fake.requests("jobs.cancel").len(), 1);
}

#[test]
fn datasets_and_tables_are_paged_to_the_end() {
    let fake = Fake::start();
    fake.configure(json!({"page_size": 2}));
    fake.dataset("empty", json!({}));
    let names: Vec<_> = (0..25)
        .map(|index| format!("d{}.t{}", index / 5, index % 5))
        .collect();
    for name in &names {
        fake.table(name, described(json!({})), []);
    }
    assert_eq!(fake.connector().discover().tables(), names);
}
