//! `tidemark status`, the metrics and the alert rules.

use std::time::Duration;

use integration_tests::fakes::source::Script;
use integration_tests::harness::runner::{Ended, Project, RECIPE};
use integration_tests::servers::postgres::{Database, READER};
use integration_tests::{Sandbox, SandboxOptions, ServerImage};
use serde_json::json;

fn status(project: &Project, flags: &[&str]) -> Ended {
    project.tidemark(&[&["status", RECIPE], flags].concat())
}

fn two_tables() -> (Database, Project) {
    let source = Database::new(
        "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL); INSERT INTO a VALUES (1), (2)",
    );
    let project = Project::new(json!({"name": "postgres", "config": source.config()}));
    project.set("streams", json!(["a", "b"]));
    (source, project)
}

#[test]
fn status_follows_each_stream_through_a_failure_and_its_repair() {
    let (source, project) = two_tables();
    assert!(status(&project, &[]).exits(3, "").stdout.contains("never synced"));
    project.run(&[]).success();
    let first = status(&project, &["--json", "--max-age", "1h"]).success().json();
    assert_eq!(first["streams"][0]["created"], 2);

    source.execute(&format!(
        "REVOKE SELECT ON b FROM {READER}; DELETE FROM a WHERE id = 1"
    ));
    std::thread::sleep(Duration::from_millis(1100));
    assert_eq!(
        status(&project, &["--json", "--max-age", "1s"])
            .exits(3, "")
            .json()["status"],
        "stale"
    );
    project.run(&[]).exits(2, "permission denied");
    let streams = &status(&project, &["--json"]).exits(3, "").json()["streams"];
    assert_eq!(
        (&streams[0]["status"], &streams[0]["deleted"]),
        (&json!("ok"), &json!(1))
    );
    assert_eq!(streams[1]["status"], "failing");
    assert_eq!(streams[1]["last_success"], first["streams"][1]["last_success"]);
    assert!(streams[1]["lag_seconds"].as_u64() >= Some(1));
    assert!(status(&project, &[]).stdout.contains("GRANT SELECT"));

    source.execute(&format!("GRANT SELECT ON b TO {READER}"));
    project.run(&[]).success();
    status(&project, &[]).success();

    project.run(&["--stream", "mistyped"]).exits(2, "mistyped");
    status(&project, &[]).success();
}

#[test]
fn a_run_that_fails_before_it_reads_or_is_killed_shows_too() {
    let (project, source) = Project::fake(&["a"]);
    project.run(&[]).success();
    source.on_read(Script::default().pause("forever"));
    let run = project.spawn(&["run", RECIPE]);
    source.await_pause("forever");
    run.kill();
    source.resume("forever");
    assert!(
        status(&project, &[])
            .stdout
            .contains("still going, or was killed")
    );
    source.on_read(Script::default());
    project.run(&[]).success();
    assert!(
        status(&project, &[])
            .success()
            .stdout
            .contains("was killed, or lost its store")
    );

    let mut entry = source.entry();
    entry["config"] = json!({"password": "${UNSET}"});
    project.set("source", entry);
    project.run(&[]).exits(2, "UNSET");
    let report = status(&project, &["--json"]).exits(3, "").json();
    assert_eq!(report["streams"][0]["status"], "failing");
}

#[test]
fn promtool_accepts_the_metrics_and_the_alerts_fire() {
    let (source, project) = two_tables();
    project.run(&[]).success();
    source.execute("INSERT INTO a VALUES (3); DROP TABLE b");
    project
        .run(&["--metrics-file", "shop.prom"])
        .exits(2, "no stream `b`");

    let metrics = project.read("shop.prom");
    for line in [
        r#"tidemark_recipe_failing{recipe="shop"} 1"#,
        r#"tidemark_runs_total{outcome="success",recipe="shop"} 1"#,
        r#"tidemark_stream_failing{recipe="shop",stream="public.a"} 0"#,
        r#"tidemark_stream_failing{recipe="shop",stream="public.b"} 1"#,
        r#"tidemark_stream_records_total{change="created",recipe="shop",stream="public.a"} 3"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} in {metrics}");
    }
    let alerts = include_str!("../../../../deploy/prometheus/alerts.yaml");
    let words = alerts.split(|character: char| !character.is_ascii_lowercase() && character != '_');
    for name in words.filter(|word| word.starts_with("tidemark_")) {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}");
    }

    let sandbox = Sandbox::start(&ServerImage::build("promtool"), &SandboxOptions::default());
    sandbox.write("metrics", metrics);
    sandbox.write("alerts.yaml", alerts);
    sandbox.write("test.yaml", include_str!("../../../data/alerts-test.yaml"));
    let verdicts = sandbox.sh("promtool check metrics <metrics && promtool check rules alerts.yaml && TMPDIR=. promtool test rules test.yaml");
    assert_eq!(verdicts.matches("SUCCESS").count(), 2, "{verdicts}");
}

#[test]
fn the_metrics_show_a_failure_that_the_store_could_not_take() {
    let (project, _source) = Project::fake(&["a"]);
    project.write("state", "a file where the folder should be");
    assert_ne!(project.run(&["--metrics-file", "shop.prom"]).code, Some(0));
    assert!(
        project
            .read("shop.prom")
            .contains("tidemark_recipe_failing{recipe=\"shop\"} 1")
    );
}
