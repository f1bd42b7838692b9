//! What every store must do.

use std::sync::atomic::Ordering::SeqCst;

use integration_tests::fakes::source::{FakeSource, Script};
use integration_tests::harness::runner::{Project, RECIPE, Spawned};
use serde_json::{Value, json};

use super::{TestStore, project_at, relay};

const LOCKED: &str = "Another run holds the lock";

pub(super) fn names(project: &Project) -> Vec<String> {
    let listed = project
        .tidemark(&["state", "list", RECIPE, "--json"])
        .success()
        .json();
    listed
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["name"].as_str().unwrap().to_owned())
        .collect()
}

/// Runs again, and gives the position that the source was handed.
pub(super) fn resumed_from(project: &Project, source: &FakeSource) -> Value {
    project.run(&[]).success();
    source.last_read().position("orders")
}

/// Starts the first run, and waits until it has saved the position 1. Once resumed it sends the id 2.
pub(super) fn held_run(project: &Project, source: &FakeSource) -> Spawned {
    source.on_read_number(
        0,
        Script::default()
            .batch("orders", 1..=1)
            .pause("held")
            .batch("orders", 2..=2),
    );
    let run = project.spawn(&["run", RECIPE]);
    source.await_pause("held");
    integration_tests::wait_until("the first position is saved", || {
        project.checkpoint()["records"] == 1
    });
    run
}

pub(super) fn a_run_resumes_where_the_last_one_ended(place: &TestStore) {
    let (project, source) = place.project();
    project.tidemark(&["check", RECIPE]).success();
    assert_eq!(resumed_from(&project, &source), Value::Null);
    source.on_read(
        Script::default()
            .batch("orders", 4..=5)
            .fail("transient_error", "The source went away."),
    );
    project.run(&[]).exits(75, "went away");
    source.on_read(Script::default());
    let next = project.run(&[]).success();
    assert!(
        !next.stderr.contains("lock"),
        "a run that failed left its lock: {next}"
    );
    assert_eq!(source.last_read().position("orders"), json!({"id": 5}));
    assert_eq!(project.ids("orders"), [1, 2, 3, 4, 5]);
}

pub(super) fn state_is_listed_shown_deleted_and_imported(place: &TestStore) {
    let (project, source) = place.project();
    assert_eq!(names(&project), [""; 0]);
    project.run(&[]).success();
    assert_eq!(names(&project), ["shop"]);
    let shown = project.checkpoint();
    assert!(
        shown["records"] == 3 && shown["last_success"].is_string(),
        "{shown}"
    );

    project.tidemark(&["state", "delete", RECIPE]).success();
    assert_eq!(names(&project), [""; 0]);
    project
        .tidemark(&["state", "show", RECIPE])
        .exits(2, "no state for `shop`");

    project.write("saved.json", &shown.to_string());
    project
        .tidemark(&["state", "import", RECIPE, "saved.json"])
        .success();
    assert_eq!(resumed_from(&project, &source), json!({"id": 3}));
}

pub(super) fn odd_names_are_kept_apart(place: &TestStore) {
    let (project, source) = place.project();
    let mut odd = [
        "../up",
        "a/b",
        "a%2Fb",
        "a b+c",
        "A B+C",
        "it's $$ \"x\" \\",
        "*?[a]#&=",
        "größe 潮 🌊",
        "a\nb\0",
    ];
    for name in odd {
        project.set("name", name);
        source.on_read(Script::default().state("orders", json!({"of": name})));
        assert_eq!(resumed_from(&project, &source), Value::Null, "{name}");
    }
    source.on_read(Script::default());
    for name in odd {
        project.set("name", name);
        assert_eq!(resumed_from(&project, &source), json!({"of": name}));
    }
    odd.sort_unstable();
    assert_eq!(names(&project), odd);
}

pub(super) fn a_large_state_comes_back_whole(place: &TestStore) {
    let (project, source) = place.project();
    let position = json!({"hashes": (0..400_000).map(|id| format!("é\\{id:012}")).collect::<Vec<_>>()});
    assert!(position.to_string().len() > 7_000_000);
    source.on_read_number(0, Script::default().state("orders", position.clone()));
    project.run(&[]).success();
    assert!(resumed_from(&project, &source) == position);
}

pub(super) fn a_second_run_is_refused_while_the_first_lives(place: &TestStore) {
    let (project, source) = place.project();
    let first = held_run(&project, &source);
    let (second, deletion) = (
        project.spawn(&["run", RECIPE]),
        project.spawn(&["state", "delete", RECIPE]),
    );
    second.wait().exits(75, LOCKED);
    deletion.wait().exits(75, LOCKED);
    assert_eq!(source.reads().len(), 1);
    source.resume("held");
    first.wait().success();
    assert_eq!(resumed_from(&project, &source), json!({"id": 2}));
}

/// The processes race to create the store, and then to change one key.
pub(super) fn parallel_windows_are_all_recorded(place: &TestStore) {
    let (project, _source) = place.project();
    let backfill = ["backfill", RECIPE, "--from", "2020-01-01", "--to", "2020-07-01"];
    let with = |flags: &[&str]| project.spawn(&[&backfill, flags].concat());
    for window in ["0", "1", "2", "3", "4", "5"].map(|index| with(&["--index", index])) {
        window.wait().success();
    }
    with(&["--finish"]).wait().exits(0, "Windows done: 6 of 6");
}

pub(super) fn damaged_and_newer_checkpoints_are_refused(place: &TestStore) {
    let (project, source) = place.project();
    project.run(&[]).success();
    for (text, words) in [
        (r#"{"format":1,"rec"#, "damaged"),
        ("", "damaged"),
        (r#"{"format":99}"#, "newer"),
    ] {
        (place.plant)(text);
        project.run(&[]).exits(2, words);
    }
    assert_eq!(source.reads().len(), 1);
    project.run(&["--reset"]).success();
    assert_eq!(resumed_from(&project, &source), json!({"id": 3}));
}

pub(super) fn a_paused_run_keeps_its_lock_and_a_killed_one_loses_it_at_once(place: &TestStore) {
    let (project, source) = place.project();
    let first = held_run(&project, &source);
    first.signal("STOP");
    project.run(&[]).exits(75, LOCKED);
    first.kill();
    assert_eq!(resumed_from(&project, &source), json!({"id": 1}));
}

/// Two cases in one test, so that they share the wait.
pub(super) fn the_locks_of_a_killed_and_a_paused_run_expire_and_the_paused_one_overwrites_nothing(
    place: &TestStore,
) {
    let both = [place.project(), place.project()];
    let [(project, source), (other, other_source)] = &both;
    other.set("name", "killed");
    let paused = held_run(project, source);
    paused.signal("STOP");
    held_run(other, other_source).kill();

    source.on_read_number(1, Script::default().batch("orders", 2..=9).pause("successor"));
    let successor = project.spawn(&["run", RECIPE]);
    other.run(&[]).exits(0, "has expired");
    source.await_pause("successor");
    for (_, source) in &both {
        assert_eq!(source.last_read().position("orders"), json!({"id": 1}));
    }

    paused.signal("CONT");
    source.resume("held");
    paused.wait().exits(75, "Another run has taken over recipe.shop");
    // It has not released its successor's lock either.
    project.run(&[]).exits(75, LOCKED);
    source.resume("successor");
    successor.wait().success();
    assert_eq!(resumed_from(project, source), json!({"id": 9}));
}

fn assert_fails(location: &str, code: i32, words: &str) {
    let (project, source) = project_at(location);
    let project = project.with_env("LOG_LEVEL", "trace");
    let ended = project.run(&[]).exits(code, words);
    assert!(!ended.to_string().contains("s3cret"), "{ended}");
    assert!(source.reads().is_empty());
}

pub(super) fn wrong_credentials_are_a_config_error_and_are_not_shown(place: &TestStore) {
    assert_fails(&place.location.replace(place.secret, "wrong-s3cret"), 2, "Check");
}

pub(super) fn a_server_that_does_not_answer_is_a_transient_error(place: &TestStore) {
    let port = relay::serve(drop);
    assert_fails(
        &relay::redirect(&place.location, port),
        75,
        &format!("127.0.0.1:{port}"),
    );
}

pub(super) fn a_write_whose_reply_is_lost_is_no_conflict(place: &TestStore) {
    // The first write creates the lock, and the second replaces the checkpoint.
    for marker in ["renewed", "watermark"] {
        let (location, was_lost) = relay::losing_reply(&place.location, marker);
        let (project, source) = project_at(&location);
        source.on_read(Script::default().state("orders", json!({"watermark": marker})));
        project.run(&[]).success();
        assert!(was_lost.load(SeqCst));
        assert_eq!(resumed_from(&project, &source), json!({"watermark": marker}));
    }
}
