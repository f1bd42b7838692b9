//! Sources that are not ours, or not on this machine's path.

use std::process::Command;

use integration_tests::harness::runner::Project;
use integration_tests::unique_name;
use serde_json::json;

use super::{python_tool, sorted};
use crate::image::{self, Shop, stdout_of};

#[test]
fn airbytes_faker_is_found_by_name_and_resumes_from_its_state() {
    let folder = python_tool("python-faker/bin/source-faker")
        .parent()
        .unwrap()
        .display()
        .to_string();
    let config = json!({"count": 20, "seed": 1, "parallelism": 1, "always_updated": false});
    let project = Project::new(json!({"name": "faker", "config": config}));
    let project = project.with_env("PATH", &folder).with_env("DO_NOT_TRACK", "1");
    project.run(&[]).success();
    let streams = || ["users", "products", "purchases"].map(|stream| project.ids(stream));
    let first = streams();
    assert_eq!(sorted(first[0].clone()), Vec::from_iter(1..=20));
    assert!(first.iter().all(|ids| !ids.is_empty()));
    project.run(&[]).success();
    assert_eq!(streams(), first);
}

#[test]
fn a_source_runs_from_its_image_and_leaves_no_container() {
    let Some(image) = image::build("source-postgres") else {
        return;
    };
    let (shop, label) = (Shop::start(), unique_name("run"));
    let docker_args = ["--network", &shop.network, "--label", &label, "--pull=never"];
    let project = Project::new(json!({"image": image, "docker_args": docker_args, "config": shop.config}));
    project.set("streams", json!([{"name": "orders", "cursor": "updated_at"}]));
    project.run(&[]).success();
    project.run(&[]).success();
    assert_eq!(project.ids("public.orders"), [1, 2, 3]);
    let list =
        || stdout_of(Command::new("docker").args(["ps", "-aq", "--filter", &format!("label={label}")]));
    integration_tests::wait_until("the containers are gone", || list().is_empty());

    project.set("source", json!({"image": label, "docker_args": docker_args}));
    project.run(&[]).exits(2, "Cannot start image");
}
