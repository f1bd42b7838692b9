//! How a backfill shares out its windows. Its first read is the baseline, and its last the changes since.

use integration_tests::fakes::source::{FakeSource, Script};
use integration_tests::harness::runner::{Project, RECIPE};
use serde_json::json;

fn arguments<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    [
        &[
            "backfill",
            RECIPE,
            "--from",
            "2024-01-01",
            "--to",
            "2024-03-15",
            "--step",
            "1mo",
        ],
        flags,
    ]
    .concat()
}

/// The window of each read that has one, as days of 2024.
fn windows(source: &FakeSource) -> Vec<String> {
    let window = |config: serde_json::Value| {
        Some(format!(
            "{}..{}",
            &config["start_date"].as_str()?[5..10],
            &config["end_date"].as_str()?[5..10]
        ))
    };
    source
        .reads()
        .into_iter()
        .filter_map(|read| window(read.config))
        .collect()
}

#[test]
fn adjacent_windows_are_read_at_once_and_the_changes_since_come_last() {
    let (project, source) = Project::fake(&["a"]);
    source.on_read_number(0, Script::default().batch("a", 100..=100));
    for number in 1..=3 {
        let script = Script::default()
            .batch("a", number..=number)
            .pause(&number.to_string());
        source.on_read_number(number as usize, script);
    }
    source.on_read(Script::default().batch("a", 4..=4));
    let run = project.spawn(&arguments(&["--jobs", "3"]));
    ["1", "2", "3"]
        .into_iter()
        .for_each(|name| source.await_pause(name));
    ["1", "2", "3"].into_iter().for_each(|name| source.resume(name));
    run.wait().success();

    assert_eq!(
        super::sorted(windows(&source)),
        ["01-01..02-01", "02-01..03-01", "03-01..03-15"]
    );
    assert_eq!(source.last_read().position("a"), json!({"id": 100}));
    let ids = project.ids("a");
    assert_eq!(
        (ids.last().copied(), super::sorted(ids)),
        (Some(4), vec![1, 2, 3, 4])
    );
    project.tidemark(&["state", "show", RECIPE]).exits(2, "no state");
}

#[test]
fn a_rerun_does_only_the_rest() {
    let (project, source) = Project::fake(&["a"]);
    source.on_read_number(2, Script::default().fail("transient_error", "Gone."));
    project.tidemark(&arguments(&[])).exits(75, "window 1");
    let listed = project.tidemark(&arguments(&["--dry-run"])).success().stdout;
    let done: Vec<_> = listed
        .lines()
        .filter_map(|row| row.split_whitespace().last())
        .collect();
    assert_eq!(done, ["Done", "yes", "no", "yes"]);

    project.tidemark(&arguments(&[])).success();
    project.tidemark(&arguments(&[])).exits(0, "already finished");
    assert_eq!(windows(&source)[3..], ["02-01..03-01"]);
    project.tidemark(&arguments(&["--reset"])).success();
    assert_eq!(windows(&source).len(), 7);
}

#[test]
fn separate_processes_share_one_backfill() {
    let (project, source) = Project::fake(&["a"]);
    project.tidemark(&arguments(&["--finish"])).exits(2, "has begun");
    project
        .tidemark(&arguments(&["--index", "3"]))
        .exits(2, "must be below 3");
    for run in ["0", "1", "2"].map(|index| project.spawn(&arguments(&["--index", index]))) {
        run.wait().success();
    }
    project.tidemark(&arguments(&["--index", "1"])).success();
    project.tidemark(&arguments(&["--finish"])).success();
    assert_eq!(windows(&source).len(), 3);
}

#[test]
fn a_stream_that_would_miss_the_finished_windows_is_refused() {
    let (project, _source) = Project::fake(&["a", "b"]);
    project.set("streams", json!([{"name": "a"}]));
    project.tidemark(&arguments(&["--index", "0"])).success();
    project.set("streams", json!([{"name": "a"}, {"name": "b"}]));
    project
        .tidemark(&arguments(&[]))
        .exits(2, "b was not part of this backfill");
}
