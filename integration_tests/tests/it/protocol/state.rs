//! State that depends on a real source or on the environment. The protocol crate tests the file's forms in
//! memory.

use integration_tests::servers::postgres::Database;

use serde_json::Value;

use crate::postgres::fixtures::THREE_ROWS;

#[test]
fn another_database_refuses_the_state() {
    let (db, copy) = (Database::new(THREE_ROWS), Database::new(THREE_ROWS));
    let streams = [db.connector().discover().incremental("public.t", "id")];
    let state = db.connector().read(&streams, None).success().state();
    copy.connector()
        .read(&streams, Some(&state))
        .assert_error("config_error", &["allow_source_change"]);
}

#[test]
fn another_name_for_the_host_is_the_same_source() {
    let db = Database::new(THREE_ROWS);
    let connector = db.connector();
    let streams = [connector.discover().incremental("public.t", "id")];
    let first = connector.read(&streams, None).success();
    let output = connector
        .with("host", "localhost")
        .read(&streams, Some(&first.state()))
        .success();
    assert_eq!(output.records().count(), 0);
}

#[test]
fn a_finished_full_refresh_starts_again_except_in_a_retry_of_its_job() {
    let db = Database::new(THREE_ROWS);
    let streams = [db.connector().discover().full_refresh("public.t")];
    let read = |job: Option<&str>, state: Option<&Value>| {
        let connector = job
            .iter()
            .fold(db.connector(), |c, job| c.with_env("WORKER_JOB_ID", job));
        connector.read(&streams, state).success()
    };
    let cases = [
        (None, None, 3),
        (Some("7"), None, 3),
        (Some("7"), Some("8"), 3),
        (Some("7"), Some("7"), 0),
    ];
    for (first_job, second_job, expected) in cases {
        let second = read(second_job, Some(&read(first_job, None).state()));
        assert_eq!(
            second.records().count(),
            expected,
            "{first_job:?}, then {second_job:?}"
        );
    }
}
