//! The `airbyte` sink: only a state that the destination has echoed is saved.

use integration_tests::fakes::source::{FakeSource, Script};
use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::wait_until;
use serde_json::{Value, json};

use super::{EXOTIC, python_tool, saved_id};

/// A recipe with a destination written in shell, beside the `jsonl` sink. Its source sends three batches.
fn with_destination(code: &str) -> (Project, FakeSource) {
    let (project, source) = Project::fake(&["a", "b"]);
    project.write("destination.sh", code);
    let destination = json!({"name": "airbyte", "config": {"command": ["sh", "destination.sh"]}});
    project.set(
        "sinks",
        json!([{"name": "jsonl", "config": {"path": "out"}}, destination]),
    );
    source.on_read(
        Script::default()
            .batch("a", 1..=2)
            .batch("b", 1..=1)
            .batch("a", 3..=4),
    );
    (project, source)
}

fn saved(project: &Project) -> (i64, i64) {
    (saved_id(project, "a"), saved_id(project, "b"))
}

#[test]
fn a_destination_built_on_the_cdk_gets_the_records_and_confirms_them() {
    let (project, source) = with_destination("");
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/python/validators/cdk_destination.py"
    );
    let entry = json!({"command": [python_tool("python/bin/python"), script], "config": {"path": "loaded"}});
    project.set("sinks", json!([{"name": "airbyte", "config": entry}]));
    let project = project.with_env("DO_NOT_TRACK", "1");
    project.run(&[]).success();
    assert_eq!(project.read("loaded"), "a 1\na 2\nb 1\na 3\na 4\n");
    assert_eq!((saved(&project), source.reads().len()), ((4, 1), 1));
}

#[test]
fn state_waits_for_a_late_echo() {
    let (project, _source) = with_destination(
        "cat >received; touch drained
         until [ -e commit ]; do kill -0 $PPID || exit; sleep 0.05; done
         grep '\"STATE\"' received",
    );
    let run = project.spawn(&["run", RECIPE]);
    wait_until("the destination has everything", || {
        project.path("drained").exists()
    });
    assert_eq!(saved(&project), (0, 0));
    project.write("commit", "");
    run.wait().success();
    assert_eq!(saved(&project), (4, 1));

    let messages: Vec<Value> = project
        .read("received")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    let all = |pointer| {
        Value::from_iter(
            messages
                .iter()
                .filter_map(|message| message.pointer(pointer).cloned()),
        )
    };
    assert_eq!(all("/state/sourceStats/recordCount"), json!([2.0, 1.0, 2.0]));
    assert_eq!(
        all("/trace/stream_status/status"),
        json!(["COMPLETE", "COMPLETE"])
    );
}

#[test]
fn only_what_was_echoed_is_saved() {
    let refusal = r#"{"type":"TRACE","trace":{"type":"ERROR","emitted_at":1,"error":{"message":"No such bucket.","failure_type":"config_error"}}}"#;
    for (code, exit, words, expected) in [
        ("cat >/dev/null", 1, "without confirming", (0, 0)),
        (
            "grep '\"STATE\"' | sed -n 1p; echo Crashed >&2; exit 3",
            1,
            "code 3: Crashed",
            (2, 0),
        ),
        // An echo for one stream says nothing of the records of another.
        ("grep '\"STATE\"' | sed -n 2p", 1, "without confirming", (0, 0)),
        ("grep '\"STATE\"' | sed 1d", 0, "", (4, 1)),
        ("kill -KILL $$", 75, "was killed", (0, 0)),
        (&format!("echo '{refusal}'; exit 1"), 2, "No such bucket.", (0, 0)),
    ] {
        let (project, _source) = with_destination(code);
        project.run(&[]).exits(exit, words);
        assert_eq!(saved(&project), expected, "{code}");
    }
}

#[test]
fn a_destination_that_dies_in_mid_stream_is_reported_once() {
    let (project, source) = with_destination("echo Crashed >&2; exit 3");
    source.on_read(
        Script::default()
            .record("a", json!({"text": "x".repeat(500_000)}))
            .batch("a", 1..=1),
    );
    let log = project.run(&[]).exits(1, "code 3: Crashed").stderr;
    assert_eq!(
        (log.matches("ERROR").count(), saved(&project)),
        (1, (0, 0)),
        "{log}"
    );
}

#[test]
fn an_echo_without_its_number_confirms_no_state_that_differs_in_a_far_digit() {
    let (project, source) = with_destination(r#"sed -n '1s/,"id":1,/,/p'"#);
    let state = |data: &str| {
        format!(r#"{{"type":"STATE","state":{{"type":"GLOBAL","global":{{"shared_state":{data}}}}}}}"#)
    };
    let [first, second] =
        ["100000000000000000000001", "100000000000000000000002"].map(|lsn| format!(r#"{{"lsn":{lsn}}}"#));
    source.on_read(
        Script::default()
            .line(state(&first))
            .line(state(&second))
            .line(state(EXOTIC)),
    );
    project.run(&[]).exits(1, "without confirming");
    let shown = project.tidemark(&["state", "show", RECIPE]).success().stdout;
    assert!(shown.contains(&first), "{shown}");
}

#[test]
fn a_destination_hears_that_the_source_failed_and_its_overwrite_starts_again() {
    let (project, source) = with_destination("tee received | grep '\"STATE\"'");
    project.set("streams", json!([{"name": "a", "write": "overwrite"}]));
    source.on_read_number(
        0,
        Script::default()
            .batch("a", 1..=2)
            .fail("transient_error", "Gone."),
    );
    project.run(&[]).exits(75, "Gone.");
    assert!(project.read("received").contains("INCOMPLETE"));
    source.on_read(Script::default().batch("a", 1..=3));
    project.run(&[]).success();
    assert_eq!(
        (source.last_read().state, project.ids("a")),
        (None, vec![1, 2, 3])
    );
}
