//! What a recipe leaves unsaid deletes nothing, hides nothing, and reads each row once.

use integration_tests::binary;
use integration_tests::harness::runner::{Project, RECIPE, Spawned};
use integration_tests::servers::postgres::{Database, PASSWORD};
use serde_json::{Value, json};

use super::sorted;

const ORDERS: &str = "
    CREATE TABLE orders (id int PRIMARY KEY, updated_at timestamptz NOT NULL);
    INSERT INTO orders VALUES (1, '2024-01-01'), (2, '2024-01-02'), (3, '2024-01-03');
    CREATE TABLE colors AS SELECT 1 AS id;";

const PARTITIONS: &str = "
    CREATE TABLE events (id int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF events FOR VALUES FROM (0) TO (2);
    CREATE TABLE rest PARTITION OF events DEFAULT PARTITION BY HASH (id);
    CREATE TABLE rest0 PARTITION OF rest FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    INSERT INTO events VALUES (1), (2);";

fn project_of(database: &Database) -> Project {
    Project::new(json!({"name": "postgres", "config": database.config()}))
}

/// A project whose streams follow the cursors that the source has guessed.
fn synced(setup: &str) -> (Database, Project) {
    let database = Database::new(setup);
    let project = Project::new(json!({"name": "postgres", "config": database.standard_connector().config()}));
    project.run(&[]).success();
    (database, project)
}

/// Leaves in the checkpoint only what 0.1.0 kept.
fn downgrade_checkpoint(project: &Project) {
    let mut checkpoint: Value = project.read("state/recipe.shop.json").parse().unwrap();
    checkpoint.as_object_mut().unwrap().remove("streams").unwrap();
    project.write("state/recipe.shop.json", &checkpoint.to_string());
}

fn tables_written(project: &Project) -> Vec<String> {
    let folder = |file: &std::path::PathBuf| {
        file.parent()?
            .file_name()?
            .to_str()?
            .strip_prefix("public.")
            .map(str::to_owned)
    };
    let mut tables: Vec<_> = project.files("out").iter().filter_map(folder).collect();
    tables.dedup();
    tables
}

#[test]
fn a_stream_whose_cursor_is_renamed_fails_and_keeps_its_files() {
    for (new_name, is_old_checkpoint) in [("changed", false), ("changed", true), ("modified_at", true)] {
        let (database, project) = synced(ORDERS);
        if is_old_checkpoint {
            downgrade_checkpoint(&project);
        }
        database.execute(&format!(
            "DELETE FROM orders WHERE id < 3; ALTER TABLE orders RENAME updated_at TO {new_name}; UPDATE colors SET id = 2"
        ));
        project
            .tidemark(&["check", RECIPE])
            .exits(2, "`updated_at` is gone");
        project
            .run(&[])
            .exits(2, "public.orders")
            .exits(2, "`updated_at` is gone");
        project.set("streams", json!([{"name": "orders"}]));
        project.run(&[]).exits(2, "`updated_at` is gone");
        assert_eq!(
            (sorted(project.ids("public.orders")), project.ids("public.colors")),
            (vec![1, 2, 3], vec![2])
        );

        project.set("streams", json!([{"name": "orders", "mode": "full_refresh"}]));
        project.run(&[]).success();
        assert_eq!(project.ids("public.orders"), [3]);
    }
}

#[test]
fn a_view_keeps_the_cursor_of_its_saved_state() {
    for is_old_checkpoint in [false, true] {
        let database = Database::new(&format!(
            "{ORDERS} CREATE VIEW recent AS SELECT id, updated_at AS at FROM orders"
        ));
        let project = project_of(&database);
        project.set("streams", json!([{"name": "recent", "cursor": "at"}]));
        project.run(&[]).success();
        if is_old_checkpoint {
            downgrade_checkpoint(&project);
        }
        project.set("streams", Value::Null);
        database.execute("DELETE FROM orders; INSERT INTO orders VALUES (4, '2024-01-04')");
        project.run(&[]).success();
        assert_eq!(sorted(project.ids("public.recent")), [1, 2, 3, 4]);
    }
}

#[test]
fn a_full_refresh_stays_one_when_its_table_gains_a_cursor() {
    let (database, project) = synced(ORDERS);
    database.execute("ALTER TABLE colors ADD updated_at timestamptz DEFAULT now(); UPDATE colors SET id = 2");
    project.run(&[]).exits(0, "public.colors stays a full refresh");
    assert_eq!(project.ids("public.colors"), [2]);
}

#[test]
fn a_dropped_table_is_reported_once_and_keeps_its_mode_if_it_returns() {
    let (database, project) = synced(ORDERS);
    database.execute("DROP TABLE orders");
    project.run(&[]).exits(0, "no longer offers public.orders");
    assert!(!project.run(&[]).success().stderr.contains("public.orders"));
    database.execute("CREATE TABLE orders AS SELECT 9 AS id");
    project.run(&[]).exits(2, "`updated_at` is gone");
    assert_eq!(sorted(project.ids("public.orders")), [1, 2, 3]);
}

#[test]
fn selecting_no_table_fails() {
    let database = Database::new(ORDERS);
    let mut config = database.config();
    config["include"] = json!(["flim*"]);
    let project = Project::new(json!({"name": "postgres", "config": config}));
    project.run(&[]).exits(2, "no stream of data");
    project.write("config.json", &config.to_string());
    project
        .tidemark(&["init", "--source", "postgres", "--config", "config.json"])
        .exits(2, "no stream of data");
}

#[test]
fn a_first_run_succeeds_and_reads_each_row_once_with_or_without_init() {
    let database = Database::new(&format!(
        r#"{PARTITIONS}
           CREATE TABLE cities AS SELECT 1 AS id; CREATE TABLE capitals () INHERITS (cities); INSERT INTO capitals VALUES (2);
           CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE "t " AS SELECT 2 AS id; CREATE TABLE "a: #b, ""c" AS SELECT 3 AS id;
           CREATE MATERIALIZED VIEW later AS TABLE t WITH NO DATA; CREATE VIEW over_later AS TABLE later;
           CREATE EXTENSION postgres_fdw; CREATE SERVER unmapped FOREIGN DATA WRAPPER postgres_fdw;
           CREATE FOREIGN TABLE remote (id int) SERVER unmapped;
           CREATE EXTENSION pg_stat_statements;"#
    ));
    let initialized = Project::default().with_env("SOURCE_PASSWORD", PASSWORD);
    initialized.write("config.json", &database.config().to_string());
    initialized
        .tidemark(&["init", RECIPE, "--source", "postgres", "--config", "config.json"])
        .success();
    assert!(initialized.read(RECIPE).contains("REFRESH MATERIALIZED VIEW"));
    for project in [initialized, project_of(&database)] {
        project.run(&[]).success();
        let mut tables = tables_written(&project);
        tables.retain(|table| !table.starts_with("pg_stat"));
        assert_eq!(tables, ["a%3A #b, %22c", "cities", "events", "t", "t "]);
        for table in ["public.cities", "public.events"] {
            assert_eq!(sorted(project.ids(table)), [1, 2]);
        }
        assert_eq!(project.ids("public.t "), [2]);
    }
    let project = Project::default();
    project.write("config.json", &database.config().to_string());
    let mut discover = project.command(binary("source-postgres"));
    discover.args(["discover", "--config", "config.json", "--configured"]);
    let catalog = Spawned::start(&mut discover).wait().success().json();
    let names: Vec<_> = catalog["streams"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| &entry["stream"]["name"])
        .collect();
    assert!(
        names.contains(&&json!("events")) && !names.contains(&&json!("rest0")),
        "{names:?}"
    );
}

#[test]
fn a_partition_is_read_by_name_without_its_parent_and_where_it_was_read_before() {
    let database = Database::new(PARTITIONS);
    let named = project_of(&database);
    named.set("streams", json!([{"name": "rest0"}]));
    named.run(&[]).success();
    assert_eq!(named.ids("public.rest0"), [2]);

    let mut config = database.config();
    config["exclude"] = json!(["events"]);
    let orphans = Project::new(json!({"name": "postgres", "config": config}));
    orphans.run(&[]).success();
    assert_eq!(tables_written(&orphans), ["low", "rest"]);

    downgrade_checkpoint(&named);
    named.set("streams", Value::Null);
    named.run(&[]).success();
    database.execute("INSERT INTO events VALUES (3)");
    named.run(&[]).success();
    assert_eq!(sorted(named.ids("public.rest0")), [2, 3]);
}

#[test]
fn init_sets_nested_keys() {
    let database = Database::new(ORDERS);
    let project = Project::default().with_env("SOURCE_PASSWORD", PASSWORD);
    project.write("config.json", &database.config().to_string());
    let init = ["init", RECIPE, "--source", "postgres", "--config", "config.json"];
    let ended = project
        .tidemark(&[&init[..], &["--set", "replication_method.method=Xmin"]].concat())
        .success();
    assert!(!ended.stderr.contains("WARN"), "{ended}");
    project.run(&[]).success();
    database.execute("UPDATE orders SET id = 4 WHERE id = 1");
    project.run(&[]).success();
    assert_eq!(sorted(project.ids("public.orders")), [1, 2, 3, 4]);
}
