//! The `tidemark` runner.

mod backfill;
mod compass;
mod containers;
mod defaults;
mod destinations;
mod every;
mod faults;
mod globs;
mod locks;
mod logs;
mod monitoring;
mod postgres;
mod privileges;
mod recipes;
mod runs;
mod safety;
mod sources;
mod state;
mod stores;

use std::path::{Path, PathBuf};

use integration_tests::fakes::source::{FakeSource, Script};
use integration_tests::harness::runner::Project;
use serde_json::Value;

/// JSON that no parser gives back as it was.
const EXOTIC: &str = r#"{"z":123456789012345678901234567890, "a":[1.10,1e999,-0],"text":"\u00e9"}"#;

/// A project that has delivered ids 1 and 2 of stream `a`, and id 1 of `b`.
fn after_one_run() -> (Project, FakeSource) {
    let (project, source) = Project::fake(&["a", "b"]);
    source.on_read(Script::default().batch("a", 1..=2).batch("b", 1..=1));
    project.run(&[]).success();
    (project, source)
}

fn saved_states(project: &Project) -> Vec<Value> {
    project.checkpoint()["state"].as_array().unwrap().clone()
}

/// The id that a fake source's stream has saved, or 0.
fn saved_id(project: &Project, stream: &str) -> i64 {
    let states = saved_states(project);
    let own = states
        .iter()
        .find(|state| state["stream"]["stream_descriptor"]["name"] == stream);
    own.map_or(0, |state| state["stream"]["stream_state"]["id"].as_i64().unwrap())
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

fn python_tool(relative: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../target")
        .join(relative);
    assert!(path.exists(), "{relative} is not installed: run `make setup`");
    path
}
