//! Runs real `meltanolabs-target-postgres`.

use std::fs;
use std::path::Path;
use std::process::Command;

use integration_tests::servers::postgres::{Database, PASSWORD, SUPERUSER};
use serde_json::{Value, json};

use super::Printed;

/// Loads the taps' output into the schema `melty`, under the target's defaults and these settings.
pub(super) fn try_load(db: &Database, settings: Value, runs: &[&Printed]) -> Printed {
    let mut config = settings;
    config["host"] = "127.0.0.1".into();
    config["port"] = db.server().port().host.into();
    config["database"] = db.name().into();
    config["user"] = SUPERUSER.into();
    config["password"] = PASSWORD.into();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    fs::write(
        folder.path().join("messages"),
        runs.iter().map(|run| &*run.stdout).collect::<String>(),
    )
    .unwrap();

    let program =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/python-target-postgres/bin/target-postgres");
    let mut command = Command::new(program);
    command
        .args(["--config", "config.json", "--input", "messages"])
        .current_dir(&folder);
    Printed::of(command.env_clear().env("PGTZ", "UTC"))
}

#[track_caller]
pub(super) fn load(db: &Database, runs: &[&Printed]) {
    try_load(db, json!({}), runs).success();
}

/// The rows of a table of the target that are not marked as deleted, for a FROM clause.
pub(super) fn live(table: &str) -> String {
    format!("(SELECT * FROM melty.{table} WHERE _sdc_deleted_at IS NULL)")
}
