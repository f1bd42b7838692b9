//! Compare under `tidemark run`.

use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::postgres::{PASSWORD, SUPERUSER};
use serde_json::{Value, json};

use super::index_files::s3_url;
use super::{Db, Server, TOO_MANY_ROWS};

fn project_of(db: &Db) -> Project {
    Project::new(json!({"name": "postgres", "config": db.connector().config()}))
}

/// A store with no room for files.
fn postgres_store(db: &Db) -> String {
    let Server::Postgres(database) = &db.server else {
        unreachable!()
    };
    let port = database.server().port().host;
    format!(
        "postgres://{SUPERUSER}:{PASSWORD}@127.0.0.1:{port}/{}",
        database.name()
    )
}

/// Runs the recipe, and returns the changes that it wrote of `t`, sorted.
#[track_caller]
fn changes_of_run(project: &Project, flags: &[&str]) -> Vec<String> {
    let before = project.rows("public.t").len();
    project.run(flags).success();
    let describe = |row: &Value| format!("{} {}", row["_change_type"].as_str().unwrap(), row["id"]);
    let mut changes: Vec<_> = project.rows("public.t")[before..].iter().map(describe).collect();
    changes.sort();
    changes
}

#[test]
fn every_kind_of_store_gets_its_deletions_also_from_a_full_run() {
    let store_db = Db::postgres();
    let mut stores = vec![
        ("state".to_owned(), "in files"),
        (postgres_store(&store_db), "in the state"),
    ];
    stores.extend(s3_url().map(|url| (url, "in files")));
    for (store, place) in stores {
        let db = Db::postgres();
        db.create_t(3);
        let project = project_of(&db);
        project.set("state", &*store);
        assert_eq!(
            changes_of_run(&project, &[]),
            ["created 1", "created 2", "created 3"]
        );
        let shown = project.tidemark(&["state", "show", RECIPE]).success().stdout;
        assert!(shown.contains(&format!("3 rows, row index {place}")), "{shown}");

        db.execute("DELETE FROM t WHERE id = 1; UPDATE t SET note = 'new' WHERE id = 2");
        assert_eq!(changes_of_run(&project, &["--dry-run"]), [""; 0]);
        assert_eq!(changes_of_run(&project, &[]), ["deleted 1", "updated 2"]);
        db.execute("DELETE FROM t WHERE id = 2");
        assert_eq!(changes_of_run(&project, &["--full"]), ["created 3", "deleted 2"]);
        assert_eq!(changes_of_run(&project, &[]), [""; 0]);
        assert_eq!(
            project
                .tidemark(&["state", "list", RECIPE, "--json"])
                .success()
                .json()[1],
            Value::Null
        );
    }
}

#[test]
fn a_first_dry_run_leaves_no_file() {
    let db = Db::postgres();
    db.create_t(3);
    let project = project_of(&db);
    project.run(&["--dry-run"]).success();
    assert_eq!(project.files(""), [project.path(RECIPE)]);
}

#[test]
fn keys_that_the_store_has_no_room_for_get_a_full_refresh() {
    let (db, store_db) = (Db::postgres(), Db::postgres());
    db.create_t_with_random_keys(TOO_MANY_ROWS);
    let project = project_of(&db);
    project.set("state", postgres_store(&store_db));
    project
        .run(&[])
        .exits(0, "public.t gets a full refresh: its keys would not fit");
    db.execute("DELETE FROM t WHERE note > 1");
    project.run(&[]).success();
    assert_eq!(project.rows("public.t").len(), 1);
    assert!(project.rows("public.t")[0].get("_change_type").is_none());
}

#[test]
fn a_key_in_the_recipe_has_a_view_compared() {
    let db = Db::postgres();
    db.execute("CREATE TABLE base AS SELECT generate_series(1, 2) AS id; CREATE VIEW t AS TABLE base");
    let project = project_of(&db);
    project.set("streams", json!([{"name": "t", "primary_key": "id"}]));
    assert_eq!(changes_of_run(&project, &[]), ["created 1", "created 2"]);
    db.execute("DELETE FROM base WHERE id = 1");
    assert_eq!(changes_of_run(&project, &[]), ["deleted 1"]);
    project.set("streams", json!([{"name": "t"}]));
    project.run(&[]).exits(2, "can no longer be compared");
}

#[test]
fn streams_that_have_state_go_on_as_they_were_until_they_are_switched() {
    for is_old_checkpoint in [false, true] {
        let db = Db::postgres();
        db.execute(
            "CREATE TABLE t (id int PRIMARY KEY, updated_at timestamptz); INSERT INTO t VALUES (1, '2024-01-01');
             CREATE TABLE colors (id int PRIMARY KEY); INSERT INTO colors VALUES (1), (2)",
        );
        // This method picks what version 0.1.0 picked when the config named none.
        let standard = db
            .connector()
            .with("replication_method", json!({"method": "Standard"}));
        let project = Project::new(json!({"name": "postgres", "config": standard.config()}));
        project.run(&[]).success();
        if is_old_checkpoint {
            let mut checkpoint: Value = project.read("state/recipe.shop.json").parse().unwrap();
            checkpoint.as_object_mut().unwrap().remove("streams").unwrap();
            project.write("state/recipe.shop.json", &checkpoint.to_string());
        }
        project.set(
            "source",
            json!({"name": "postgres", "config": db.connector().config()}),
        );
        db.execute("INSERT INTO t VALUES (2, '2024-01-02'); DELETE FROM colors WHERE id = 1");
        for _ in 0..2 {
            project.run(&[]).success();
            assert_eq!(
                (project.ids("public.t"), project.rows("public.colors")),
                (vec![1, 2], vec![json!({"id": 2})])
            );
        }
        project.run(&["--start-date", "2024-01-02"]).success();
        assert_eq!(project.ids("public.t"), [1, 2, 2]);

        project.set("streams", json!([{"name": "t", "cursor": "_ab_cdc_cursor"}]));
        project.run(&[]).exits(2, "run --overwrite --stream public.t");
        project.run(&["--overwrite", "--stream", "t"]).success();
        assert_eq!(project.ids("public.t"), [1, 2]);
        db.execute("DELETE FROM t WHERE id = 1");
        assert_eq!(changes_of_run(&project, &[]), ["deleted 1"]);
    }
}
