//! The `--state` file.

use integration_tests::servers::postgres::Database;
use integration_tests::{Connector, Output, Stream};
use serde_json::{Value, json};

use crate::postgres::fixtures::THREE_ROWS;

/// A table of three rows, synced once by cursor.
struct Synced {
    db: Database,
    connector: Connector,
    streams: [Stream; 1],
    first: Output,
}

impl Synced {
    fn new() -> Self {
        let db = Database::new(THREE_ROWS);
        let connector = db.connector();
        let streams = [connector.discover().incremental("public.t", "id")];
        let first = connector.read(&streams, None).success();
        Self {
            db,
            connector,
            streams,
            first,
        }
    }

    fn read(&self, state: &str) -> Output {
        let (config, catalog) = (self.connector.config(), Stream::catalog(&self.streams));
        let (config, catalog) = (config.to_string(), catalog.to_string());
        self.connector.run(
            &["read"],
            &[("config", &config), ("catalog", &catalog), ("state", state)],
        )
    }

    /// The saved state, with the value at `pointer` in its one element replaced.
    fn state_with(&self, pointer: &str, value: Value) -> String {
        let mut state = self.first.state();
        *state[0].pointer_mut(pointer).unwrap() = value;
        state.to_string()
    }
}

#[test]
fn every_spelling_of_no_state_reads_everything() {
    let synced = Synced::new();
    let of_stream = [json!({}), Value::Null].map(|empty| synced.state_with("/stream/stream_state", empty));
    let of_another = synced.state_with("/stream/stream_descriptor/name", json!("another"));
    for state in [
        "",
        " \n",
        "[]",
        "{}",
        "null",
        &of_stream[0],
        &of_stream[1],
        &of_another,
    ] {
        assert_eq!(synced.read(state).success().integers("id"), [1, 2, 3], "{state}");
    }
}

#[test]
fn every_spelling_of_a_saved_state_reads_only_what_is_new() {
    let synced = Synced::new();
    synced.db.execute("INSERT INTO t VALUES (4, 'd')");
    let saved = synced.first.state();
    let as_jsonb: String = synced.db.value(&format!("SELECT $json${saved}$json$::jsonb"));
    let from_pyairbyte =
        json!([{"type": "STREAM", "stream": saved[0]["stream"], "global_": null, "data": null, "id": 1}]);
    let spellings = [
        saved.to_string(),
        format!("\u{feff}{saved:#}"),
        as_jsonb,
        from_pyairbyte.to_string(),
        synced.first.stdout.clone(),
        format!("{}{{\"type\":\"STATE\",\"sta", synced.first.stdout),
    ];
    for state in spellings {
        assert_eq!(synced.read(&state).success().integers("id"), [4], "{state}");
    }
}

#[test]
fn damaged_or_newer_state_is_refused_and_not_taken_as_empty() {
    let synced = Synced::new();
    let cases = [
        (r#"[{"type": "STREAM", "#.to_owned(), "JSON"),
        ("42".to_owned(), "clear"),
        (json!({"cursor": 3}).to_string(), "clear"),
        (
            json!([{"type": "GLOBAL", "global_": {"stream_states": []}}]).to_string(),
            "GLOBAL",
        ),
        (
            synced.state_with("/stream/stream_state", json!({"cursor": 3})),
            "clear",
        ),
        (synced.state_with("/stream/stream_state", json!("text")), "clear"),
        (
            synced.state_with("/stream/stream_state/format", json!(999)),
            "newer",
        ),
    ];
    for (state, word) in cases {
        let output = synced.read(&state);
        output.assert_error("config_error", &["state.json", word]);
        assert_eq!(
            (output.records().count(), output.state()),
            (0, json!([])),
            "{state}"
        );
    }
}

#[test]
fn another_database_refuses_the_state_unless_allowed() {
    let synced = Synced::new();
    let state = synced.first.state();
    let copy = Database::new(&format!("{THREE_ROWS} INSERT INTO t VALUES (4, 'd')"));

    let refused = copy.connector().read(&synced.streams, Some(&state));
    refused.assert_error("config_error", &["allow_source_change"]);
    let allowed = copy
        .connector()
        .with("allow_source_change", true)
        .read(&synced.streams, Some(&state));
    assert_eq!(allowed.success().integers("id"), [4]);
}

#[test]
fn another_name_for_the_host_is_the_same_source() {
    let Synced {
        db: _db,
        connector,
        streams,
        first,
    } = Synced::new();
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
