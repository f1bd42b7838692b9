//! What a later run sends.

use std::collections::BTreeSet;

use integration_tests::Follower;
use integration_tests::servers::dbt::{ASSETS, Target, altered, artifact, grown};
use serde_json::{Value, json};

use super::{EDITS, assert_idle, changes, synced};

fn parsed() -> (Target, Follower) {
    let target = Target::new(artifact("parsed"));
    let follower = synced(target.connector());
    (target, follower)
}

#[test]
fn parsing_or_compiling_again_sends_nothing() {
    let (target, mut follower) = parsed();
    assert_idle(&mut follower);
    for step in ["parsed_again", "compiled"] {
        assert!(artifact(step) != artifact("parsed"));
        target.write("manifest", artifact(step));
        assert_idle(&mut follower);
    }
}

#[test]
fn edits_arrive_once_as_created_updated_and_deleted() {
    let (target, mut follower) = parsed();
    target.write("manifest", artifact("edited"));
    let output = follower.sync();
    assert_eq!(changes(&output), EDITS);
    let deleted = output.rows("_assets").pop().unwrap();
    assert!(
        deleted["name"] == "legacy" && deleted["_ab_cdc_deleted_at"].is_string(),
        "{deleted}"
    );
    assert_idle(&mut follower);
}

#[test]
fn a_move_is_an_update() {
    let (target, mut follower) = parsed();
    target.write("manifest", artifact("moved"));
    let output = follower.sync();
    assert_eq!(changes(&output), ["updated model.shop.revenue"]);
    assert_eq!(
        output.rows("_assets")[0]["properties"]["sql_path"],
        "models/marts/revenue.sql"
    );
}

#[test]
fn a_change_to_the_catalog_alone_arrives_unless_it_is_in_the_statistics() {
    let target = Target::new(artifact("compiled"));
    let mut follower = synced(
        target
            .connector()
            .with("catalog", target.write("catalog", artifact("catalog"))),
    );
    let catalog = altered("catalog", |catalog| {
        catalog["nodes"]["model.shop.revenue"]["columns"]["total"]["type"] = json!("BIGINT");
        catalog["nodes"]["model.shop.orders"]["stats"]["row_count"] = json!({"value": 7});
    });
    target.write("catalog", catalog);
    assert_eq!(changes(&follower.sync()), ["updated model.shop.revenue"]);
}

#[test]
fn no_window_hides_a_node_as_none_has_a_time() {
    for (key, date) in [("end_date", "2001-01-01"), ("start_date", "2999-01-01")] {
        let target = Target::new(artifact("parsed"));
        let connector = target.connector().with(key, date);
        let rows = connector.read_all("_assets").rows("_assets");
        assert_eq!(
            rows.iter().filter(|row| row["update_time"].is_null()).count(),
            ASSETS
        );
        let mut follower = synced(connector);
        target.write("manifest", artifact("edited"));
        assert_eq!(changes(&follower.sync()), EDITS);
    }
}

#[test]
fn a_filter_deletes_nothing_and_a_wider_one_catches_up_on_the_same_file() {
    let (target, mut follower) = parsed();
    let first = target
        .connector()
        .with("include", json!(["raw.*"]))
        .read_all("_assets");
    assert_eq!(changes(&first), ["created source.shop.raw.orders"]);

    target.write("manifest", artifact("edited"));
    follower.connector = target.connector().with("exclude", json!(["shop.*"]));
    assert_idle(&mut follower);
    follower.connector = target.connector();
    assert_eq!(changes(&follower.sync()), EDITS);
}

#[test]
fn a_new_scope_renames_every_asset_of_the_same_file() {
    let (target, mut follower) = parsed();
    follower.connector = target.connector().with("scope", "prod");
    let sent = follower.sync().changes("_assets", "urn");
    let count = |start: &str| sent.iter().filter(|change| change.starts_with(start)).count();
    assert_eq!(
        [count("created \"urn:dbt:prod:"), count("deleted \"urn:dbt:shop:")],
        [ASSETS; 2]
    );
}

#[test]
fn the_manifest_of_another_project_is_refused() {
    let (target, follower) = parsed();
    target.write(
        "manifest",
        altered("edited", |manifest| {
            manifest["metadata"]["project_name"] = json!("hr")
        }),
    );
    let output = follower.read();
    output.assert_error("config_error", &["another source", "allow_source_change"]);
    assert_eq!(output.records().count(), 0);
}

#[test]
fn a_first_read_resumes_after_a_kill() {
    const COPIES: usize = 2_100;
    let target = Target::new(grown(&[("parsed", COPIES)]));
    let connector = target.connector();
    let streams = [connector.discover().by_own_cursor("_assets").select(&["urn"])];
    let mut running = connector.spawn_read(&streams, None);
    running.read_to_checkpoint(1);
    let killed = running.kill();
    let resumed = connector.read(&streams, Some(&killed.state())).success();

    let urns: Vec<_> = killed
        .records()
        .chain(resumed.records())
        .map(|record| record.raw("urn"))
        .collect();
    assert_ne!(resumed.records().count(), 0, "the only checkpoint came last");
    assert_eq!(
        [urns.len(), BTreeSet::from_iter(urns).len()],
        [COPIES * ASSETS; 2]
    );
    assert_eq!(
        connector
            .read(&streams, Some(&resumed.state()))
            .success()
            .rows("_assets"),
        [Value::Null; 0]
    );
}

#[test]
fn a_seed_keeps_its_materialization_when_dbt_2_leaves_it_out() {
    let (target, mut follower) = parsed();
    let manifest = altered("parsed", |manifest| {
        let config = manifest["nodes"]["seed.shop.countries"]["config"]
            .as_object_mut()
            .unwrap();
        assert_eq!(config.remove("materialized"), Some(json!("seed")));
    });
    target.write("manifest", manifest);
    assert_idle(&mut follower);
}
