//! A run gives up on a server that keeps its connections open and says nothing.

use std::time::{Duration, Instant};

use integration_tests::binary;
use integration_tests::fakes::source::Script;
use integration_tests::harness::runner::{Project, RECIPE};
use serde_json::json;

use super::{in_compass, in_postgres, in_redis, in_s3, project_at, relay};

#[track_caller]
fn assert_gives_up(project: &Project) {
    let began = Instant::now();
    let output = project
        .command("timeout")
        .args(["-sKILL", "150"])
        .arg(binary("tidemark"))
        .args(["run", RECIPE])
        .output();
    let (output, took) = (output.unwrap(), began.elapsed());
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(75) && took < Duration::from_secs(120),
        "{} after {took:?}: {log}",
        output.status
    );
}

/// One test, so that the waits overlap.
#[test]
fn every_store_and_the_compass_sink_are_given_up_within_two_minutes() {
    let places: Vec<_> = [in_postgres(), in_redis(), in_compass()]
        .into_iter()
        .chain(in_s3())
        .collect();
    std::thread::scope(|scope| {
        for place in &places {
            let location = relay::falling_silent(&place.location, "watermark");
            scope.spawn(move || {
                let (project, source) = project_at(&location);
                source.on_read(Script::default().state("orders", json!({"watermark": 1})));
                assert_gives_up(&project);
            });
        }
        let port = relay::serve(|mut client| drop(std::io::copy(&mut client, &mut std::io::sink())));
        let (project, source) = Project::fake(&["_assets"]);
        project.set(
            "sinks",
            json!([{"name": "compass", "config": {"host": format!("http://127.0.0.1:{port}")}}]),
        );
        let asset =
            json!({"urn": "a", "type": "table", "name": "a", "source": "test", "_change_type": "created"});
        source.on_read(Script::default().record("_assets", asset));
        assert_gives_up(&project);
    });
}
