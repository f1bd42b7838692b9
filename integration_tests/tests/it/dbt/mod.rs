//! source-dbt, on the files that real dbt writes.

mod assets;
mod changes;
mod conformance;
mod files;
mod mesh;
mod validators;
mod web;

use integration_tests::{Connector, Follower, Output};

/// What the step `edited` does to the project.
const EDITS: [&str; 5] = [
    "created model.shop.refunds",
    "deleted model.shop.legacy",
    "updated model.shop.orders",
    "updated model.shop.stg_orders",
    "updated seed.shop.countries",
];

/// A destination that has had its first sync.
fn synced(connector: Connector) -> Follower {
    let mut follower = Follower::new(connector, &["_assets"]);
    // With a primary key, the follower would merge the records as rows of a change log.
    follower.streams[0].0["stream"]["source_defined_primary_key"].take();
    assert_ne!(follower.sync().records().count(), 0);
    follower
}

/// Each record's change type and `unique_id`, sorted.
fn changes(output: &Output) -> Vec<String> {
    let rows = output.rows("_assets");
    let id = |urn: &str| urn.rsplit(':').next().unwrap().to_owned();
    let change = |row: &serde_json::Value| {
        format!(
            "{} {}",
            row["_change_type"].as_str().unwrap(),
            id(row["urn"].as_str().unwrap())
        )
    };
    let mut changes: Vec<_> = rows.iter().map(change).collect();
    changes.sort();
    changes
}

#[track_caller]
fn assert_idle(follower: &mut Follower) {
    assert_eq!(changes(&follower.sync()), [""; 0]);
}
