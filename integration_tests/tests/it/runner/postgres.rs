//! Runs against a real database.

use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::postgres::{Database, PASSWORD};
use integration_tests::{binary, wait_until};
use serde_json::{Value, json};

use super::{saved_states, sorted};

const SHOP: &str = "
    CREATE TABLE orders (id integer PRIMARY KEY, status text, updated_at timestamptz NOT NULL);
    INSERT INTO orders VALUES (1, 'new', '2024-01-15'), (2, 'new', '2024-02-15'), (3, 'new', '2024-03-15');
    CREATE TABLE colors (id integer PRIMARY KEY);
    INSERT INTO colors VALUES (1), (2);";

fn shop() -> (Database, Project) {
    let database = Database::new(SHOP);
    let project = Project::new(json!({"name": "postgres", "config": database.config()}));
    let orders = json!({"name": "public.orders", "cursor": "updated_at"});
    project.set(
        "streams",
        json!([orders, {"name": "colors", "write": "overwrite"}, {"name": "_assets"}]),
    );
    (database, project)
}

fn changes(project: &Project) -> Vec<String> {
    let text = |asset: &Value, key: &str| asset[key].as_str().unwrap().to_owned();
    let assets = project.rows("_assets");
    assets
        .iter()
        .map(|asset| format!("{} {}", text(asset, "_change_type"), text(asset, "name")))
        .collect()
}

#[test]
fn a_second_run_sends_only_what_changed_and_overwrites_full_refreshes() {
    let (database, project) = shop();
    project.run(&[]).success();
    project.run(&[]).success();
    assert_eq!(project.ids("public.orders"), [1, 2, 3]);
    assert_eq!(project.ids("public.colors"), [1, 2]);

    database.execute("UPDATE orders SET updated_at = now() WHERE id = 2; DELETE FROM colors WHERE id = 1");
    project.run(&[]).success();
    assert_eq!(project.ids("public.orders"), [1, 2, 3, 2]);
    assert_eq!(project.ids("public.colors"), [2]);
    assert_eq!(project.checkpoint()["records"], 2);

    database.execute("DELETE FROM colors");
    project.run(&[]).success();
    assert_eq!(project.text("public.colors"), "");
}

#[test]
fn by_default_every_stream_is_read_with_new_tables_and_columns() {
    let (database, project) = shop();
    project.set("streams", Value::Null);
    project.run(&[]).success();
    assert_eq!(sorted(project.ids("public.orders")), [1, 2, 3]);
    assert_eq!(sorted(changes(&project)), ["created colors", "created orders"]);

    database.execute(
        "CREATE TABLE sizes AS SELECT 7 AS id;
         ALTER TABLE colors ADD name text;
         INSERT INTO colors VALUES (3, 'red')",
    );
    project.run(&[]).success();
    assert_eq!(project.ids("public.sizes"), [7]);
    assert_eq!(project.rows("public.colors").last().unwrap()["name"], "red");
}

#[test]
fn full_sends_the_deleted_assets_and_then_everything() {
    let (database, project) = shop();
    database.execute("CREATE TABLE old (id integer)");
    project.run(&[]).success();
    database.execute("DROP TABLE old; ALTER TABLE colors ADD name text");
    project.run(&["--full"]).success();
    project.run(&[]).success();

    let changes = changes(&project);
    assert_eq!(changes[3], "deleted old");
    assert_eq!(
        sorted(changes[4..].to_vec()),
        ["created colors", "created orders"]
    );
    assert_eq!(project.ids("public.orders"), [1, 2, 3, 1, 2, 3]);
}

#[test]
fn full_keeps_the_scope_of_the_assets_and_those_outside_the_filters() {
    let (database, project) = shop();
    project.set("streams", json!([{"name": "_assets"}]));
    let mut config = database.config();
    project.set(
        "source",
        json!({"name": "postgres", "scope": "first", "config": config}),
    );
    project.run(&[]).success();
    config["exclude"] = json!(["colors"]);
    project.set("source", json!({"name": "postgres", "config": config}));
    project.run(&["--full"]).success();
    database.execute("DROP TABLE colors");
    project.set("source", json!({"name": "postgres", "config": database.config()}));
    project.run(&[]).success();
    assert_eq!(changes(&project)[2..], ["created orders", "deleted colors"]);
    assert!(
        project
            .rows("_assets")
            .iter()
            .all(|asset| asset["urn"].as_str().unwrap().contains(":first:"))
    );
}

#[test]
fn a_restatement_sends_its_period_and_leaves_state_and_other_streams_alone() {
    let (_database, project) = shop();
    project.run(&[]).success();
    let before = project.checkpoint();
    let ended = project.run(&["--start-date", "2024-02-01", "--end-date", "2024-03-01"]);
    ended.exits(0, "Stream public.colors is skipped");
    assert_eq!(project.ids("public.orders"), [1, 2, 3, 2]);
    assert_eq!(project.ids("public.colors"), [1, 2]);
    assert_eq!(project.checkpoint(), before);
}

#[test]
fn a_restatement_of_a_full_refresh_appends() {
    let (database, project) = shop();
    let mut config = database.config();
    config["streams"] = json!([{"name": "orders", "window_column": "updated_at"}]);
    project.set("source", json!({"name": "postgres", "config": config}));
    project.set("streams", json!([{"name": "orders", "write": "overwrite"}]));
    project.run(&[]).success();
    project.run(&["--start-date", "2024-03-01"]).success();
    assert_eq!(project.ids("public.orders"), [1, 2, 3, 3]);
}

#[test]
fn a_row_that_moves_during_a_backfill_is_loaded_last() {
    let (database, project) = shop();
    database.execute("INSERT INTO orders VALUES (4, 'outside the period', now())");
    let backfill = |flags: &[&str]| {
        project.tidemark(
            &[
                &["backfill", RECIPE, "--from=2024-01-01", "--to=2024-04-01"],
                flags,
            ]
            .concat(),
        )
    };
    backfill(&["--index", "0"]).success();
    backfill(&["--finish"]).exits(75, "not done yet: 1, 2");
    // One row was already sent. The other leaves a window that is still to be read.
    database.execute("UPDATE orders SET status = 'paid', updated_at = now() WHERE id IN (1, 3)");
    backfill(&["--index", "2"]).success();
    backfill(&["--index", "1"]).success();
    assert_eq!(project.ids("public.orders"), [1, 2]);

    backfill(&["--finish"]).success();
    let last = project.rows("public.orders").split_off(2);
    assert_eq!(sorted(project.ids("public.orders").split_off(2)), [1, 3]);
    assert!(last.iter().all(|row| row["status"] == "paid"), "{last:?}");
}

/// Passes on a read up to its first checkpoint after a record, and then hangs, while `stall` exists.
const STALLING: &str = r#"
    if [ "$2" != read ] || [ ! -e stall ]; then exec "$@"; fi
    "$@" | sed '/"type":"RECORD"/,${/"type":"STATE"/q}'
    while kill -0 $PPID 2>/dev/null; do sleep 0.05; done"#;

#[test]
fn a_killed_overwrite_keeps_the_old_files_and_publishes_no_row_that_is_gone() {
    let database = Database::new("CREATE TABLE items (id integer PRIMARY KEY); INSERT INTO items VALUES (0)");
    let command = json!(["sh", "stalling.sh", binary("source-postgres")]);
    let project = Project::new(json!({"command": command, "config": database.config()}));
    project.write("stalling.sh", STALLING);
    project.set("streams", json!([{"name": "items", "write": "overwrite"}]));
    project.run(&[]).success();

    database.execute("TRUNCATE items; INSERT INTO items SELECT generate_series(1, 120000)");
    project.write("stall", "");
    let run = project.spawn(&["run", RECIPE]);
    wait_until("a checkpoint is saved", || !saved_states(&project).is_empty());
    run.kill();
    assert_eq!(project.ids("public.items"), [0]);

    std::fs::remove_file(project.path("stall")).unwrap();
    database.execute("DELETE FROM items; INSERT INTO items SELECT generate_series(200001, 201000)");
    project.run(&[]).success();
    assert_eq!(
        sorted(project.ids("public.items")),
        Vec::from_iter(200_001..=201_000)
    );
    assert!(!project.path("out/public.items/.overwrite").exists());
}

#[test]
fn init_writes_a_recipe_without_secrets_that_check_and_run_take() {
    let database = Database::new(SHOP);
    let project = Project::default();
    project.write("config.json", &database.config().to_string());
    let init = ["init", RECIPE, "--source", "postgres", "--config", "config.json"];
    project.tidemark(&init).exits(0, "export SOURCE_PASSWORD");
    let recipe = project.read(RECIPE);
    assert!(
        !recipe.contains(PASSWORD) && recipe.contains(r#"{name: "*"}"#),
        "{recipe}"
    );
    project.tidemark(&init).exits(2, "Name a new file");
    project
        .tidemark(&["check", RECIPE])
        .exits(2, "SOURCE_PASSWORD is not set");

    let project = project.with_env("SOURCE_PASSWORD", PASSWORD);
    let report = project.tidemark(&["check", RECIPE]).success().stdout;
    assert_eq!(
        report,
        "shop: source: ok\nshop: streams: ok\nshop: sink jsonl: ok\nshop: state store: ok\n"
    );
    project.run(&[]).success();
    assert_eq!(sorted(project.ids("public.orders")), [1, 2, 3]);
}
