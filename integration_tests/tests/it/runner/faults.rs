//! Kills, signals and full disks repeat records at worst.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use integration_tests::fakes::source::Script;
use integration_tests::harness::runner::{Ended, Project, RECIPE, Spawned};
use integration_tests::{binary, number_from_env, wait_until};
use serde_json::json;

use super::{after_one_run, saved_id};

/// Runs where no file can grow past 64 KiB.
fn run_on_a_small_disk(project: &Project) -> Ended {
    let mut bash = project.command("bash");
    bash.args(["-c", "trap '' XFSZ; ulimit -f 64; exec \"$0\" run \"$1\""])
        .arg(binary("tidemark"))
        .arg(RECIPE);
    Spawned::start(&mut bash).wait()
}

#[test]
fn a_full_output_disk_leaves_the_state_and_no_broken_file() {
    // The first size fails when the file is closed, the second while it is written.
    for size in [100_000, 1_000_000] {
        let (project, source) = after_one_run();
        source.on_read(
            Script::default()
                .record("a", json!({"id": 3, "text": "x".repeat(size)}))
                .batch("a", 4..=4),
        );
        run_on_a_small_disk(&project).exits(75, "free space");
        assert_eq!((saved_id(&project, "a"), project.files("out/a").len()), (2, 1));
        project.run(&[]).success();
        assert_eq!(project.ids("a"), [1, 2, 3, 4]);
    }
}

#[test]
fn a_full_state_disk_leaves_the_earlier_state_whole() {
    let (project, source) = after_one_run();
    source.on_read(
        Script::default()
            .records("a", 3..=3)
            .state("a", json!({"id": 3, "text": "x".repeat(100_000)})),
    );
    run_on_a_small_disk(&project).exits(75, "the state folder");
    assert_eq!(saved_id(&project, "a"), 2);
    project.run(&[]).success();
    assert_eq!((project.ids("a"), saved_id(&project, "a")), (vec![1, 2, 3, 3], 3));
}

#[test]
fn an_unwritable_stdout_holds_back_the_state_of_every_sink() {
    let (project, source) = after_one_run();
    project.set(
        "sinks",
        json!([{"name": "jsonl", "config": {"path": "out"}}, {"name": "stdout"}]),
    );
    source.on_read(Script::default().batch("a", 3..=3));
    let mut shell = project.command("sh");
    shell
        .args(["-c", "exec \"$0\" run \"$1\" >/dev/full"])
        .arg(binary("tidemark"))
        .arg(RECIPE);
    Spawned::start(&mut shell)
        .wait()
        .exits(75, "Cannot write to stdout");
    assert_eq!(saved_id(&project, "a"), 2);
}

#[test]
fn a_failed_overwrite_keeps_the_old_files_and_starts_again() {
    let (project, source) = after_one_run();
    project.set("streams", json!([{"name": "a", "write": "overwrite"}]));
    source.on_read(
        Script::default()
            .batch("a", 7..=7)
            .records("a", 8..=8)
            .fail("transient_error", "Gone."),
    );
    project.run(&[]).exits(75, "Gone.");
    assert_eq!((source.last_read().state, project.ids("a")), (None, vec![1, 2]));

    source.on_read(Script::default().batch("a", 8..=9));
    project.run(&[]).success();
    assert_eq!((source.last_read().state, project.ids("a")), (None, vec![8, 9]));
    assert_eq!(project.files("out/a").len(), 1);
}

#[test]
fn sigterm_stops_the_source_and_saves_what_was_delivered() {
    let (project, source) = Project::fake(&["a"]);
    let script = Script::default().shell("trap 'touch stopped; exit 0' TERM");
    source.on_read(
        script
            .batch("a", 1..=2)
            .records("a", 3..=3)
            .line("Waiting")
            .pause("here"),
    );
    let run = project.spawn(&["run", RECIPE]);
    wait_until("the runner has read every line", || {
        run.stderr().contains("Waiting")
    });
    project.run(&[]).exits(75, "Another run holds the lock");
    run.signal("TERM");
    run.wait().exits(143, "interrupted");
    assert!(project.path("stopped").exists() && project.checkpoint()["last_success"].is_null());
    assert!(project.ids("a").starts_with(&[1, 2]));
    assert_eq!(saved_id(&project, "a"), 2);
}

/// Sends the ten records of `a` that follow its state, each with a checkpoint.
const NEXT_TEN: &str = r#"
    id=$(sed -n 's/.*"name":"a"},"stream_state":{"id":\([0-9]*\).*/\1/p' "$given/state" 2>/dev/null)
    for _ in 0 1 2 3 4 5 6 7 8 9; do
        id=$((${id:-0} + 1))
        echo '{"type":"RECORD","record":{"stream":"a","data":{"id":'$id'},"emitted_at":1}}'
        echo '{"type":"STATE","state":{"type":"STREAM","stream":{"stream_descriptor":{"name":"a"},"stream_state":{"id":'$id'}}}}'
    done"#;

#[test]
fn kills_at_random_points_lose_nothing() {
    let seed = number_from_env("SEED", 1).unwrap();
    let mut random = fastrand::Rng::with_seed(seed);
    let (project, source) = Project::fake(&["a", "whole"]);
    project.set(
        "streams",
        json!([{"name": "a"}, {"name": "whole", "write": "overwrite"}]),
    );
    source.on_read(
        Script::default()
            .records("whole", 1..=2)
            .shell(NEXT_TEN)
            .records("whole", 3..=3),
    );
    let began = Instant::now();
    project.run(&[]).success();
    let (mut span, mut kills) = (began.elapsed(), 0);
    while kills < 60 {
        let run = project.spawn(&["run", RECIPE]);
        sleep(span.mul_f64(0.5 + random.f64() / 2.0));
        let ended = run.kill();
        // Keeps the kills near the end of a run, where it renames and saves, on a machine of any speed.
        if ended.code.is_none() {
            (span, kills) = (span.mul_f64(1.05), kills + 1);
        } else {
            ended.success();
            span = span.mul_f64(0.85);
        }
        let delivered = BTreeSet::from_iter(project.ids("a"));
        assert!(
            (1..=saved_id(&project, "a")).all(|id| delivered.contains(&id)),
            "SEED={seed}"
        );
        assert!(project.ids("whole").ends_with(&[1, 2, 3]), "SEED={seed}");
    }
    project.run(&[]).success();
    assert!(
        BTreeSet::from_iter(project.ids("a"))
            .into_iter()
            .eq(1..=saved_id(&project, "a")),
        "SEED={seed}"
    );
    assert_eq!(project.ids("whole"), [1, 2, 3]);
    let files = project.files("out");
    assert!(
        files.iter().all(|path| path.extension().unwrap() == "jsonl"),
        "{files:?}"
    );
}

#[test]
fn a_stream_that_starts_and_never_completes_replaces_nothing() {
    let (project, source) = after_one_run();
    project.set("streams", json!([{"name": "a", "write": "overwrite"}]));
    let status = json!({"stream_descriptor": {"name": "a"}, "status": "STARTED"});
    let started = json!({"type": "TRACE", "trace": {"type": "STREAM_STATUS", "emitted_at": 1, "stream_status": status}});
    source.on_read(Script::default().line(started).records("a", 7..=7));
    project.run(&[]).exits(1, "incomplete");
    assert_eq!(project.ids("a"), [1, 2]);
}

#[test]
fn a_mistyped_store_is_not_taken_for_a_folder() {
    let (project, _source) = Project::fake(&["a"]);
    for typed in [
        "postgres:/u:hunter22@127.0.0.1/a",
        "host=127.0.0.1 password=hunter22",
    ] {
        let ended = project.run(&["--state", typed]).exits(2, "no URL");
        assert!(!ended.stderr.contains("hunter22"));
    }
}

#[test]
fn a_sink_that_lacks_earlier_records_is_refused_until_full_has_filled_it() {
    let (project, source) = after_one_run();
    let folder = |path| json!({"name": "jsonl", "config": {"path": path}});
    project.set("sinks", json!([folder("./out/"), folder("second")]));
    project
        .run(&[])
        .exits(2, "saved with other sinks")
        .exits(2, "--full");
    source.on_read_number(1, Script::default().fail("transient_error", "Gone."));
    project.run(&["--full"]).exits(75, "Gone.");
    project.run(&[]).exits(2, "saved with other sinks");
    project.run(&["--full"]).success();
    project.run(&[]).success();

    // A sink that sat out a run has a gap.
    project.set("sinks", json!([folder("out")]));
    project.run(&[]).success();
    project.set("sinks", json!([folder("out"), folder("second")]));
    project.run(&[]).exits(2, "saved with other sinks");
}

#[test]
fn a_failed_full_run_fills_no_sink_under_a_saved_legacy_state() {
    let (project, source) = after_one_run();
    let mut checkpoint: serde_json::Value = project.read("state/recipe.shop.json").parse().unwrap();
    checkpoint["state"] = json!([{"type": "LEGACY", "data": {"at": 2}}]);
    project.write("state/recipe.shop.json", &checkpoint.to_string());
    project.set("sinks", json!([{"name": "jsonl", "config": {"path": "second"}}]));
    source.on_read(Script::default().fail("transient_error", "Gone."));
    project.run(&["--full"]).exits(75, "Gone.");
    project.run(&[]).exits(2, "saved with other sinks");
}

#[test]
fn a_recipe_does_not_go_on_from_the_state_of_its_namesake_in_another_folder() {
    let (project, source) = Project::fake(&["a"]);
    source.on_read(Script::default().batch("a", 1..=2));
    project.set("state", json!(null));
    project.run(&[]).success();
    project.write("other/shop.yaml", &project.read("shop.yaml"));
    project
        .tidemark(&["run", "other/shop.yaml"])
        .exits(2, "a `name` of its own");
    project.run(&[]).success();
    project.tidemark(&["run", "other/shop.yaml", "--full"]).success();
    project.run(&[]).exits(2, "a `name` of its own");

    // A project that has moved is no namesake.
    std::fs::rename(project.path("other"), project.path("moved")).unwrap();
    project.tidemark(&["run", "moved/shop.yaml"]).success();
}

#[test]
fn sigterm_ends_a_run_whose_sink_reads_nothing() {
    let destination = "trap '' TERM; while kill -0 $PPID; do sleep 0.1; done; touch outlived";
    let destination = json!({"name": "airbyte", "config": {"command": ["sh", "-c", destination]}});
    std::thread::scope(|scope| {
        for sink in [json!({"name": "stdout"}), destination] {
            scope.spawn(move || {
                let (project, source) = Project::fake(&["a"]);
                project.set("sinks", json!([sink]));
                let large = json!({"text": "x".repeat(600_000)});
                source.on_read(
                    Script::default()
                        .record("a", large)
                        .batch("a", 1..=1)
                        .pause("sent"),
                );
                let mut command = project.command(binary("tidemark"));
                let mut run = command
                    .args(["run", RECIPE])
                    .stdout(Stdio::piped())
                    .stderr(Stdio::null())
                    .spawn()
                    .unwrap();
                source.await_pause("sent");
                sleep(Duration::from_secs(1));
                let kill = Command::new("sh")
                    .args(["-c", &format!("kill {}", run.id())])
                    .status();
                assert!(kill.unwrap().success());
                wait_until("the run ends", || run.try_wait().unwrap().is_some());
                assert_eq!(
                    (run.wait().unwrap().code(), saved_id(&project, "a")),
                    (Some(143), 0)
                );
                assert!(!project.path("outlived").exists());
            });
        }
    });
}
