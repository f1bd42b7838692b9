//! `tidemark run` with a recipe that follows the log.

use std::collections::BTreeMap;

use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::postgres::Database;
use serde_json::json;

use super::{SECOND_TABLE, T, THREE_ROWS, U};

/// A recipe of every stream, run once.
fn synced() -> (Database, Project) {
    let db = Database::new(&format!("{THREE_ROWS} {SECOND_TABLE}"));
    db.publish("FOR ALL TABLES");
    let project = Project::new(json!({"name": "postgres", "config": db.cdc_connector().config()}));
    project.run(&[]).success();
    (db, project)
}

#[test]
fn a_second_run_sends_only_the_changes() {
    let (db, project) = synced();
    db.execute("DELETE FROM t WHERE id = 2");
    project.run(&["--dry-run"]).success();
    project.run(&[]).success();
    project.run(&[]).success();
    assert_eq!((project.ids(T), project.ids(U)), (vec![1, 2, 3, 2], vec![1, 2]));
    assert_eq!(project.rows(T)[3]["_change_type"], "deleted");
    assert_eq!(project.rows("_assets").len(), 2);
    let shown = project.tidemark(&["state", "show", RECIPE]).success();
    assert!(shown.stdout.contains("changes up to LSN"), "{shown}");
    project.run(&["--stream", "t"]).exits(2, "--stream");
}

/// The ids that are left when the record with the highest cursor wins.
fn copy_of(project: &Project, stream: &str) -> Vec<i64> {
    let mut rows = project.rows(stream);
    rows.sort_by_key(|row| row["_ab_cdc_lsn"].as_i64().unwrap());
    let latest: BTreeMap<_, _> = rows
        .iter()
        .map(|row| (row["id"].as_i64().unwrap(), row["_change_type"] != "deleted"))
        .collect();
    latest
        .into_iter()
        .filter_map(|(id, exists)| exists.then_some(id))
        .collect()
}

#[test]
fn a_full_run_sends_pending_deletions_and_all_rows_and_then_follows_the_log() {
    let (db, project) = synced();
    db.execute("DELETE FROM t WHERE id = 2");
    project.run(&["--full", "--dry-run"]).success();
    project.run(&["--full"]).success();
    db.execute("INSERT INTO t VALUES (5)");
    project.run(&[]).success();
    assert_eq!(
        (project.ids(T), copy_of(&project, T)),
        (vec![1, 2, 3, 2, 1, 3, 5], vec![1, 3, 5])
    );
    assert!(
        project
            .rows(T)
            .iter()
            .map(|row| row["_ab_cdc_lsn"].as_i64())
            .is_sorted()
    );
    assert_eq!(project.rows("_assets").len(), 4);
}

#[test]
fn a_full_run_fails_on_a_gap_in_the_log() {
    let (db, project) = synced();
    db.execute("DELETE FROM t WHERE id = 2");
    db.drop_slot();
    db.create_slot();
    project.run(&["--full"]).exits(2, "cannot be read");
}

#[test]
fn deleting_the_state_of_the_last_stream_keeps_its_pending_deletions() {
    let (db, project) = synced();
    db.execute("DELETE FROM t WHERE id = 2");
    project
        .tidemark(&[
            "state",
            "delete",
            RECIPE,
            "--stream=t",
            "--stream=u",
            "--stream=_assets",
        ])
        .success();
    project.run(&[]).success();
    assert_eq!(copy_of(&project, T), [1, 3]);
}

#[test]
fn a_first_run_of_one_stream_leaves_the_others_their_snapshots() {
    let db = Database::new(&format!("{THREE_ROWS} {SECOND_TABLE}"));
    db.publish("FOR ALL TABLES");
    let mut config = db.cdc_connector().config().clone();
    let project = Project::new(json!({"name": "postgres", "config": config}));
    config["replication_method"]["snapshot"] = json!("never");
    Project::new(json!({"name": "postgres", "config": config}))
        .run(&["--stream", "t"])
        .exits(2, "--stream");
    project.run(&["--stream", "t"]).success();
    db.execute("DELETE FROM t WHERE id = 2; DELETE FROM u WHERE id = 1");
    project.run(&[]).success();
    assert_eq!(
        (copy_of(&project, T), copy_of(&project, U)),
        (vec![1, 3], vec![2])
    );
}

#[test]
fn a_table_that_leaves_its_publication_fails_and_keeps_its_files() {
    let db = Database::new(&format!("{THREE_ROWS} {SECOND_TABLE}"));
    db.publish("FOR TABLE t, u");
    let project = Project::new(json!({"name": "postgres", "config": db.cdc_connector().config()}));
    project.run(&[]).success();
    let publication = db.cdc_method()["publication"].as_str().unwrap().to_owned();
    db.execute(&format!(
        "ALTER PUBLICATION {publication} DROP TABLE t; DELETE FROM t"
    ));
    let before = project.checkpoint()["state"].clone();
    project.run(&[]).exits(2, "public.t was read incrementally");
    assert_eq!(
        (project.ids(T), &project.checkpoint()["state"]),
        (vec![1, 2, 3], &before)
    );
}

#[test]
fn a_stream_that_is_left_out_keeps_its_state() {
    let (db, project) = synced();
    project.set("streams", json!([{"name": "t"}]));
    db.execute("DELETE FROM u WHERE id = 1");
    project.run(&[]).success();
    project.run(&["--full"]).success();
    let shown = project.tidemark(&["state", "show", RECIPE]).success().stdout;
    assert!(
        shown
            .lines()
            .any(|line| line.starts_with(U) && line.contains("following the log")),
        "{shown}"
    );
}

#[test]
fn dates_on_the_command_line_restate_no_log_and_leave_its_state_alone() {
    let (db, project) = synced();
    let before = project.checkpoint();
    db.execute("INSERT INTO t VALUES (4)");
    let ended = project.run(&["--start-date", "2024-01-01", "--end-date", "2999-01-01"]);
    ended
        .exits(2, "Stream public.t is skipped")
        .exits(2, "No stream can take the dates");
    assert_eq!(project.checkpoint(), before);
    project.run(&[]).success();
    assert_eq!(project.ids(T), [1, 2, 3, 4]);
}

#[test]
fn a_recipe_that_followed_a_cursor_can_change_to_the_log() {
    let db = Database::new(THREE_ROWS);
    db.publish("FOR ALL TABLES");
    let project = Project::new(json!({"name": "postgres", "config": db.connector().config()}));
    project.run(&[]).success();
    assert_eq!(project.checkpoint()["state"][0]["type"], "STREAM");
    project.set(
        "source",
        json!({"name": "postgres", "config": db.cdc_connector().config()}),
    );
    project.run(&[]).success();
    assert_eq!(project.checkpoint()["state"][0]["type"], "GLOBAL");
}
