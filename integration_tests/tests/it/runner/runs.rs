//! The flags of `run`, its exit codes and what it shows.

use integration_tests::fakes::source::Script;
use integration_tests::harness::runner::{Project, RECIPE, Spawned};
use integration_tests::{binary, wait_until};
use serde_json::json;

use super::{after_one_run, saved_id};

#[test]
fn a_checkpoint_holds_the_last_run_the_last_success_and_the_count() {
    let (project, source) = after_one_run();
    let first = project.checkpoint();
    assert_eq!(first["records"], 3);
    assert!(
        first["last_run"].is_string() && first["last_success"].is_string(),
        "{first}"
    );
    assert_eq!(source.last_read().state, None);

    source.on_read(
        Script::default()
            .batch("a", 3..=3)
            .records("a", 4..=5)
            .fail("system_error", "Broken."),
    );
    project.run(&[]).exits(1, "Broken.");
    let second = project.checkpoint();
    assert_eq!(source.last_read().position("a"), json!({"id": 2}));
    assert_eq!(
        (&second["records"], &second["last_success"]),
        (&json!(1), &first["last_success"])
    );
    assert_ne!(second["last_run"], first["last_run"]);
    assert_eq!((project.ids("a"), saved_id(&project, "a")), (vec![1, 2, 3], 3));
}

#[test]
fn full_replaces_the_state_only_on_success() {
    let (project, source) = after_one_run();
    source.on_read(
        Script::default()
            .batch("a", 1..=1)
            .fail("transient_error", "Gone."),
    );
    project.run(&["--full"]).exits(75, "Gone.");
    assert_eq!((source.last_read().state, saved_id(&project, "a")), (None, 2));

    source.on_read(Script::default().batch("a", 1..=5));
    project.run(&["--full"]).success();
    assert_eq!((saved_id(&project, "a"), saved_id(&project, "b")), (5, 0));
}

#[test]
fn reset_deletes_the_state_first_even_if_the_run_fails_or_the_state_is_damaged() {
    let (project, source) = after_one_run();
    source.on_read(Script::default().fail("transient_error", "Gone."));
    project.run(&["--reset"]).exits(75, "Gone.");
    assert_eq!(
        (source.last_read().state, &project.checkpoint()["state"]),
        (None, &json!([]))
    );

    project.write("state/recipe.shop.json", "{\"format\": 1, \"sta");
    source.on_read(Script::default().batch("a", 1..=1));
    project.run(&[]).exits(2, "damaged");
    project.run(&["--reset"]).success();
    assert_eq!(saved_id(&project, "a"), 1);
}

#[test]
fn stream_leaves_the_state_of_the_others_alone() {
    let (project, source) = after_one_run();
    for (last, flags) in [(3, &[][..]), (4, &["--reset"]), (5, &["--full"])] {
        source.on_read(Script::default().batch("a", last..=last));
        project.run(&[&["--stream", "a"], flags].concat()).success();
        let read = source.last_read();
        assert_eq!(read.catalog["streams"].as_array().unwrap().len(), 1);
        assert_eq!(read.state.is_some(), flags.is_empty());
        assert_eq!((saved_id(&project, "a"), saved_id(&project, "b")), (last, 1));
    }
    project.run(&["--stream", "aa"]).exits(2, "Did you mean `a`?");
}

#[test]
fn a_run_of_some_streams_is_no_success_of_the_recipe() {
    let (project, source) = after_one_run();
    let before = project.checkpoint()["last_success"].clone();
    source.on_read(Script::default());
    project.run(&["--stream", "a"]).success();
    assert_eq!(project.checkpoint()["last_success"], before);
    project.run(&["--stream", "a", "--stream", "b"]).success();
    assert_ne!(project.checkpoint()["last_success"], before);
}

#[test]
fn jsonl_keeps_the_changes_of_the_records_that_have_any() {
    let (project, source) = Project::fake(&["a"]);
    let meta = r#"{"changes":[{"field":"to","change":"NULLED","value":"infinity"}]}"#;
    let fields = [
        r#""data":{"id":1}"#.to_owned(),
        format!(r#""data":{{"to":null}},"meta":{meta}"#),
        format!(r#""meta":{meta},"data":{{}}"#),
        format!(r#""meta":{meta},"data":{{}}"#),
        r#""data":{"id":2},"meta":{"changes":[]}"#.to_owned(),
    ];
    let record = |fields| format!(r#"{{"type":"RECORD","record":{{"stream":"a",{fields}}}}}"#);
    source.on_read(fields.iter().map(record).fold(Script::default(), Script::line));
    project.run(&[]).success();
    let meta: serde_json::Value = meta.parse().unwrap();
    let alone = json!({"_tidemark_meta": meta});
    let expected = [
        json!({"id": 1}),
        json!({"to": null, "_tidemark_meta": meta}),
        alone.clone(),
        alone,
        json!({"id": 2}),
    ];
    assert_eq!(project.rows("a"), expected);
}

#[test]
fn a_dry_run_counts_from_the_saved_state_and_changes_nothing() {
    let (project, source) = after_one_run();
    let snapshot = || (project.files(""), project.checkpoint());
    let before = snapshot();
    source.on_read(Script::default().batch("a", 3..=9));
    project.run(&["--dry-run"]).exits(0, "a: 7 records");
    assert_eq!(source.last_read().position("a"), json!({"id": 2}));
    project.run(&["--dry-run", "--reset"]).success();
    project.run(&["--dry-run", "--full"]).success();
    assert_eq!(snapshot(), before);
}

#[test]
fn a_source_without_dates_cannot_restate() {
    let (project, source) = Project::fake(&["a"]);
    project.run(&["--start-date", "soon"]).exits(2, "--start-date");
    source.answer(
        "spec",
        json!({"type": "SPEC", "spec": {"connectionSpecification": {}}}),
    );
    project
        .run(&["--start-date", "2024-01-01"])
        .exits(2, "cannot restate");
    assert!(source.reads().is_empty());
}

#[test]
fn without_sinks_or_state_records_go_to_stdout_and_state_to_the_home_folder() {
    let (project, source) = Project::fake(&["a"]);
    project.write(RECIPE, &json!({"source": source.entry()}).to_string());
    source.on_read(Script::default().batch("a", 1..=1));
    assert_eq!(
        project.run(&[]).success().json()["record"]["data"],
        json!({"id": 1})
    );
    assert!(project.path(".tidemark/state/recipe.shop.json").exists());
}

#[test]
fn exit_codes_tell_the_kinds_of_failure_apart() {
    let (project, source) = Project::fake(&["a"]);
    let script = Script::default;
    for (script, code, words) in [
        (
            script().fail("config_error", "Wrong password."),
            2,
            "Wrong password.",
        ),
        (script().fail("transient_error", "No answer."), 75, "No answer."),
        (script().fail("system_error", "A bug."), 1, "A bug."),
        (
            script().fail("a_newer_kind", "Something new."),
            1,
            "Something new.",
        ),
        (
            script().shell("echo Traceback >&2; exit 3"),
            1,
            "exited with code 3: Traceback",
        ),
        (script().shell("kill -KILL $$"), 75, "was killed"),
        (script().records("other", 1..=1), 1, "was not asked for"),
        (
            script().line(r#"{"type":"RECORD","rec"#).batch("a", 1..=1),
            1,
            "cannot be read",
        ),
        (script().line("Plain words"), 0, "Plain words"),
    ] {
        source.on_read(script);
        project.run(&[]).exits(code, words);
    }
    assert_eq!(project.checkpoint()["state"], json!([]));
    project.run(&["--no-such-flag"]).exits(2, "--no-such-flag");
}

#[test]
fn a_failing_recipe_or_a_missing_stream_does_not_stop_the_rest() {
    let (project, source) = Project::fake(&["a"]);
    source.on_read(Script::default().batch("a", 1..=1));
    project
        .tidemark(&["run", "absent.yaml", RECIPE])
        .exits(2, "absent.yaml");
    project.set("streams", json!([{"name": "dropped"}, {"name": "a"}]));
    project.run(&[]).exits(2, "no stream `dropped`");
    assert_eq!(project.ids("a"), [1, 1]);
}

#[test]
fn check_reports_every_part_that_fails() {
    let (project, source) = Project::fake(&["a"]);
    let status = json!({"status": "FAILED", "message": "Wrong password."});
    source.answer(
        "check",
        json!({"type": "CONNECTION_STATUS", "connectionStatus": status}),
    );
    project.write("out", "a file");
    project.write("state", "a file");
    let ended = project.tidemark(&["check", RECIPE]).exits(2, "Wrong password.");
    assert_eq!(
        ended.stdout,
        "shop: source: failed\nshop: sink jsonl: failed\nshop: state store: failed\n"
    );
}

#[test]
fn bash_completes_commands_and_flags() {
    let project = Project::default();
    project.write(
        "completions",
        &project.tidemark(&["completions", "bash"]).success().stdout,
    );
    let script = ". ./completions; COMP_WORDS=(tidemark run --fu); COMP_CWORD=2; _tidemark tidemark --fu run";
    let mut bash = project.command("bash");
    bash.args(["-c", &format!("{script}; echo \"${{COMPREPLY[@]}}\"")]);
    assert_eq!(Spawned::start(&mut bash).wait().success().stdout, "--full\n");
}

fn with_estimate() -> Script {
    let estimate = json!({"name": "orders", "type": "STREAM", "row_estimate": 2000});
    let trace = json!({"type": "ESTIMATE", "emitted_at": 1, "estimate": estimate});
    Script::default()
        .line(json!({"type": "TRACE", "trace": trace}))
        .batch("orders", 1..=3)
}

#[test]
fn a_terminal_gets_bars_and_a_closing_table() {
    let (project, source) = Project::fake(&["orders"]);
    source.on_read(with_estimate().pause("drawn"));
    let line = format!(
        "stty cols 120 rows 40; '{}' run {RECIPE}",
        binary("tidemark").display()
    );
    let mut script = project.command("script");
    let run = Spawned::start(script.env("TERM", "xterm").args(["-qefc", &line, "screen"]));
    let screen = || std::fs::read_to_string(project.path("screen")).unwrap_or_default();
    wait_until("a bar shows", || screen().contains("3 of about 2,000 records"));
    source.resume("drawn");
    let shown = run.wait().success().stdout;
    assert!(shown.lines().last().unwrap().contains("succeeded"), "{shown}");
    let last: Vec<_> = shown.lines().nth_back(1).unwrap().split_whitespace().collect();
    assert!(
        shown.contains("Outcome") && matches!(last[..], ["orders", "3", _, "s", "complete"]),
        "{shown}"
    );
}

#[test]
fn column_types_are_asked_for_in_the_environment_and_are_not_passed_back() {
    let (project, source) = Project::fake(&["a"]);
    let types = json!([{"stream": {"name": "a"}, "columns": {"id": {"field": "integer", "source_type": "smallint"}}}]);
    let stream = integration_tests::fakes::source::FakeSource::stream("a");
    source.answer(
        "discover",
        json!({"type": "CATALOG", "catalog": {"streams": [stream], "column_types": types}}),
    );
    source.on_read(Script::default().shell("echo \"Asked: $TIDEMARK_COLUMN_TYPES\""));
    project
        .with_env("LOG_LEVEL", "debug")
        .run(&[])
        .exits(0, "Asked: 1")
        .exits(
            0,
            "the key (id) and the columns id smallint, updated_at TimestampWithZone",
        );
    let read = source.last_read();
    assert_eq!(read.config, json!({}));
    assert!(!read.catalog.to_string().contains("smallint"));
}

#[test]
fn a_log_gets_plain_lines() {
    let (project, source) = Project::fake(&["orders"]);
    source.on_read(with_estimate());
    let log = project.run(&[]).exits(0, "INFO  shop: orders: 3 records").stderr;
    assert!(log.lines().count() == 2 && !log.contains(['\x1b', '\r']), "{log}");
}
