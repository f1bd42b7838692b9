//! A project that refers to a model of another project.

use integration_tests::servers::dbt::{ASSETS, Target, altered, artifact};
use integration_tests::{Follower, Output};
use serde_json::json;

use super::{assert_idle, changes, synced};

const STUB: &str = "model.core.costs";

/// The targets of the edges of the model that has the reference.
fn parents(output: &Output) -> Vec<String> {
    let rows = output.rows("_assets");
    let margins = rows.iter().find(|row| row["name"] == "margins").unwrap();
    let edges = margins["edges"].as_array().unwrap();
    edges
        .iter()
        .map(|edge| edge["target_urn"].as_str().unwrap().to_owned())
        .collect()
}

/// A destination that has the stub as an asset, as version 0.1.0 sent it. To get there, the stub is first
/// given a file path, which makes it an ordinary model of a package.
fn with_stub_delivered(scope: Option<&str>) -> (Target, Follower) {
    let installed = |manifest: &mut serde_json::Value| {
        manifest["nodes"][STUB]["original_file_path"] = json!("models/costs.sql");
    };
    let target = Target::new(altered("meshed", installed));
    let follower = synced(target.connector().with("scope", scope));
    target.write("manifest", artifact("meshed"));
    (target, follower)
}

#[test]
fn the_other_projects_model_gets_an_edge_and_no_record() {
    for (scope, own, other) in [(None, "shop", "core"), (Some("prod"), "prod", "prod")] {
        let target = Target::new(artifact("meshed"));
        let connector = target.connector().with("scope", scope);
        let output = connector.read_all("_assets");
        let expected = [
            format!("urn:dbt:{own}:model:model.shop.orders"),
            format!("urn:dbt:{other}:model:{STUB}"),
        ];
        assert_eq!(parents(&output), expected);
        assert_eq!(output.records().count(), ASSETS + 1);

        // dbt gives a stub a new checksum in each parse.
        let mut follower = synced(connector);
        target.write("manifest", artifact("meshed_again"));
        assert_idle(&mut follower);
    }
}

#[test]
fn a_stub_that_was_delivered_in_this_projects_scope_is_deleted() {
    let (_target, mut follower) = with_stub_delivered(None);
    let output = follower.sync();
    assert_eq!(
        changes(&output),
        ["deleted model.core.costs", "updated model.shop.margins"]
    );
    assert_eq!(
        output.rows("_assets")[1]["urn"],
        format!("urn:dbt:shop:model:{STUB}")
    );
    assert_eq!(parents(&output)[1], format!("urn:dbt:core:model:{STUB}"));
}

#[test]
fn a_stub_that_was_delivered_in_a_shared_scope_is_left_to_its_project() {
    let (target, mut follower) = with_stub_delivered(Some("prod"));
    // The state remembers the scope.
    follower.connector = target.connector();
    assert_idle(&mut follower);
    target.write("manifest", artifact("edited"));
    assert_eq!(changes(&follower.sync()), ["deleted model.shop.margins"]);
}
